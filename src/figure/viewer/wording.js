// What the page and the saved figure say about a view.
/* exported SIGNATURE_NAMES, number, title, about, moment, caption, reading */

const SIGNATURE_NAMES = {
  previous_clause_mass: "previous-clause mass",
  first_clause_mass: "first-clause mass",
  first_clause_concentration: "first-clause concentration",
};

function number(value, digits = 3) {
  return Number.isFinite(value) ? value.toFixed(digits) : "–";
}

function title({ run, choice }) {
  const head = choice.head ? `, head ${choice.head}` : ", mean over heads";
  return `${run.run} (${run.arch.toUpperCase()}): attention in layer ${choice.layer}${run.heads > 1 ? head : ""}`;
}

function about(run) {
  const model = `Layers ${run.layers}, heads ${run.heads}, ${run.encoding} encoding; aids: ${run.aids}.`;
  return run.finished ? model : `${model} Training is unfinished.`;
}

function moment({ step, epoch, trained_on, snapshot }) {
  return `step ${step}, epoch ${epoch}, experience ${trained_on}${snapshot ? ` (${snapshot})` : ""}`;
}

function caption({ run, point, choice, setName, masses }) {
  const source = choice.input || run.inputs === 1 ? `Chain ${choice.input || 1}` : `Mean over ${run.inputs} chains`;
  const found = Object.entries(masses)
    .filter(([kind]) => run.uniform[kind] !== null)
    .map(([kind, value]) => `${SIGNATURE_NAMES[kind]} ${number(value)} (uniform ${number(run.uniform[kind])})`);
  const [scored, traced] = run.logged_inputs;
  const tested = choice.set ? "the same set" : "the set then being trained";
  const curves = run.curves.epochs.length
    ? ` The curves are of ${tested}, over ${scored} chains for accuracy and ${traced} for the signatures.`
    : "";
  return `${source} of test set ${setName} at ${moment(point)}: ${found.join(", ")}.${curves}`;
}

/** How to read the figure, for those who cannot point at it. */
function reading(views) {
  const heatmap =
    "Each row is one query and sums to 1. White lines are clause borders, and any arrow on the colour bar marks " +
    "uniform attention.";
  const curves =
    " In the curves, the dark upright line marks the heatmap's step, at which the legends' values are taken; dotted " +
    "ones mark a change of experience, and pale curves are the other layers.";
  return views.some(({ run }) => run.curves.epochs.length) ? heatmap + curves : heatmap;
}
