// A page of LEGO runs: the choices that it offers, and the numbers and words for each.
/* global DATA, COLORS, unpack, indices, zeros, roundedUp, number, numbered, withMean, headWords */
/* exported RUNS */

const SIGNATURE_NAMES = {
  previous_clause_mass: "previous-clause mass",
  first_clause_mass: "first-clause mass",
  first_clause_concentration: "first-clause concentration",
};

/** With no set chosen, it is at each moment the one then being trained. */
function setAt(run, choice, { trained_on }) {
  return run.tested_on.indexOf(choice.set || String(trained_on));
}

/** The mean of the chosen heads and chains, as rows of queries. */
function chainPattern(choice, order) {
  const run = DATA.runs[choice.run];
  const set = run.sets[setAt(run, choice, run.points[choice.point])];
  const size = set.chains[0].places.length;
  const rows = zeros(size);
  const [inputs, heads] = [indices(choice.input, run.inputs), indices(choice.head, run.heads)];
  for (const input of inputs) {
    const places = set.chains[input].places.map((place, shown) => (order === "chain" ? place : shown));
    for (const head of heads) {
      const map = (input * run.layers + choice.layer - 1) * run.heads + head;
      unpack(set.attention[choice.point], map * size * size, size * size).forEach((share, cell) => {
        rows[places[Math.floor(cell / size)]][places[cell % size]] += share / (inputs.length * heads.length);
      });
    }
  }
  return rows;
}

function chainLabels(look, chain, order) {
  if (!chain) return look.mean_labels[order];
  return order === "shown" ? chain.labels : chain.labels.map((_, at) => chain.labels[chain.places.indexOf(at)]);
}

/** The mean attention that clauses, from some index on, give to another, in a pattern in chain order. */
function mass(rows, borders, first, target) {
  const queries = rows.slice(borders[first], borders.at(-1));
  const given = queries.map((row, index) => {
    const clause = target(borders.findLastIndex((border) => border <= borders[first] + index));
    return row.slice(borders[clause], borders[clause + 1]).reduce((sum, share) => sum + share);
  });
  return given.reduce((sum, share) => sum + share, 0) / given.length;
}

function accuracyCurve({ curves }, set, position) {
  const epochs = curves.epochs.length;
  return unpack(curves.accuracy, (set * curves.positions.length + position) * epochs, epochs);
}

function signatureCurve(run, set, kind, layer, head) {
  const [epochs, kinds] = [run.curves.epochs.length, Object.keys(run.uniform)];
  const first = ((set * kinds.length + kinds.indexOf(kind)) * run.layers + layer) * run.heads;
  const heads = indices(head, run.heads).map((at) => unpack(run.curves.signatures, (first + at) * epochs, epochs));
  return heads[0].map((_, epoch) => heads.reduce((sum, curve) => sum + curve[epoch], 0) / heads.length);
}

/** Whether there is a choice of sets, among them that of every experience. */
function canFollowTraining({ tested_on, points, curves }) {
  const held = ({ trained_on }) => tested_on.includes(String(trained_on));
  return tested_on.length > 1 && points.every(held) && curves.epochs.every(held);
}

function runCharts(run, choice) {
  const { epochs, positions } = run.curves;
  const colors = DATA.looks[choice.run].layer_colors;
  const joined = (curveOn) => {
    const curves = [];
    return epochs.map((epoch) => setAt(run, choice, epoch)).map((set, at) => (curves[set] ??= curveOn(set))[at]);
  };
  const accuracy = {
    name: "accuracy",
    level: { name: "chance", values: joined((set) => epochs.map(() => run.sets[set].chance)) },
    top: 1,
    series: positions.map((position, index) => ({
      name: `a${position}`,
      color: COLORS.positions[index],
      values: joined((set) => accuracyCurve(run, set, index)),
    })),
  };
  const signature = (kind) => {
    const layers = colors.map((_, layer) => joined((set) => signatureCurve(run, set, kind, layer, choice.head)));
    return {
      name: SIGNATURE_NAMES[kind],
      level: { name: "uniform", values: epochs.map(() => run.uniform[kind]) },
      top: roundedUp([[run.uniform[kind]], ...layers], 0.1),
      others: layers.filter((_, index) => index + 1 !== choice.layer),
      series: [{ name: `layer ${choice.layer}`, color: colors[choice.layer - 1], values: layers[choice.layer - 1] }],
    };
  };
  // Where a clause is one token, its concentration is its mass.
  const repeats = (kind) => kind === "first_clause_concentration" && run.borders[1] - run.borders[0] === 1;
  const kinds = Object.keys(run.uniform).filter((kind) => run.uniform[kind] !== null && !repeats(kind));
  return epochs.length ? [accuracy, ...kinds.map(signature)] : [];
}

function runMoment({ step, epoch, trained_on, snapshot }) {
  return `step ${step}, epoch ${epoch}, experience ${trained_on}${snapshot ? ` (${snapshot})` : ""}`;
}

function runCaption(run, choice, source) {
  const rows = chainPattern(choice, "chain");
  const masses = {
    previous_clause_mass: mass(rows, run.borders, 1, (clause) => clause - 1),
    first_clause_mass: mass(rows, run.borders, 2, () => 0),
  };
  const found = Object.entries(masses)
    .filter(([kind]) => run.uniform[kind] !== null)
    .map(([kind, value]) => `${SIGNATURE_NAMES[kind]} ${number(value)} (uniform ${number(run.uniform[kind])})`);
  const [scored, traced] = run.logged_inputs;
  const tested = choice.set ? "the same set" : "the set then being trained";
  const curves = run.curves.epochs.length
    ? ` The curves are of ${tested}, over ${scored} chains for accuracy and ${traced} for the signatures.`
    : "";
  return `${source} at ${runMoment(run.points[choice.point])}: ${found.join(", ")}.${curves}`;
}

const RUNS = {
  heading: "Attention over training",
  time: "step",
  points: (run) => run.points,
  moment: runMoment,
  pattern: chainPattern,
  // Spread over many tokens, attention would be all dark on a scale up to 1.
  opensFitted: () => DATA.runs.some(({ encoding }) => encoding !== "compact"),

  /** The end of a run. A single run is compared with the end of its first experience. */
  opening(run, isOwn) {
    const earlier = Math.max(0, run.points.findIndex(({ snapshot }) => snapshot === "after-1"));
    return { point: isOwn ? run.points.length - 1 : earlier };
  },

  offers: (run) => ({
    layer: numbered(run.layers),
    head: withMean(run.heads, "mean", ""),
    set: [...(canFollowTraining(run) ? [["being trained", ""]] : []), ...run.tested_on.map((name) => [name, name])],
    input: withMean(run.inputs, `mean of ${run.inputs}`, "chain "),
  }),

  describe(choice, order) {
    const run = DATA.runs[choice.run];
    const point = run.points[choice.point];
    const set = setAt(run, choice, point);
    const chains = indices(choice.input, run.inputs).map((input) => run.sets[set].chains[input]);
    const one = chains.length === 1 ? chains[0] : null;
    const source = one ? `Chain ${choice.input || 1} (${one.text})` : `Mean over ${run.inputs} chains`;
    const labels = chainLabels(DATA.looks[choice.run], one, order);
    const model = `Layers ${run.layers}, heads ${run.heads}, ${run.encoding} encoding; aids: ${run.aids}.`;
    const when = point.snapshot ?? `step ${point.step}`;
    return {
      labels,
      special: labels.map((_, at) => at < run.borders[0] || at >= run.borders.at(-1)),
      borders: run.borders,
      arranged: order === "chain" ? ", in chain order" : ", as shown",
      input: chains.map(({ text }) => text).join("; "),
      set: run.tested_on[set],
      epochs: run.curves.epochs,
      charts: runCharts(run, choice),
      title: `${run.run} (${run.arch.toUpperCase()}), ${when}: attention in ${headWords(run, choice)}`,
      caption: runCaption(run, choice, `${source} of test set ${run.tested_on[set]}`),
      about: run.finished ? model : `${model} Training is unfinished.`,
      file: `step${point.step}-on-${run.tested_on[set]}${order === "chain" ? "" : "-shown"}`,
    };
  },
};
