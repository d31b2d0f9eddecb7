// What LEGO adds to the viewer: means over chains, clause signatures, and the curves of a run's training.
/* global SOURCE, DATA, COLORS, unpack, number, withMean, headWords, moment, pattern, scoreOffers */
/* global followed, signatureChart, setOffers */

const SIGNATURE_NAMES = {
  previous_clause_mass: "previous-clause mass",
  first_clause_mass: "first-clause mass",
  first_clause_concentration: "first-clause concentration",
};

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

/** The signatures that a run has. Where a clause is one token, its concentration is its mass. */
function signatureKinds({ uniform, borders }) {
  const repeats = (kind) => kind === "first_clause_concentration" && borders[1] - borders[0] === 1;
  return Object.keys(uniform).filter((kind) => uniform[kind] !== null && !repeats(kind));
}

function runCharts(run, choice) {
  const { epochs, positions } = run.curves;
  const joined = (curveOn) => followed(run, choice, curveOn);
  const accuracy = {
    name: "accuracy",
    level: { name: "chance", values: joined((set) => epochs.map(() => run.chances[set])) },
    top: 1,
    series: positions.map((position, index) => ({
      name: `a${position}`,
      readAs: `a${position}`,
      color: COLORS.positions[index],
      values: joined((set) => accuracyCurve(run, set, index)),
    })),
  };
  const signature = (kind) => signatureChart(run, choice, kind, SIGNATURE_NAMES[kind], () => run.uniform[kind]);
  // The chosen signature comes first, since a narrow side has only two charts in sight.
  const kinds = signatureKinds(run).sort((first, second) => (second === choice.score) - (first === choice.score));
  return epochs.length ? [accuracy, ...kinds.map(signature)] : [];
}

function runCaption(run, choice, source) {
  const rows = pattern(choice, "chain");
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
  return `${source} at ${moment(run.points[choice.point])}: ${found.join(", ")}.${curves}`;
}

Object.assign(SOURCE, {
  namesHeads: false,
  orders: { label: "Clause order", options: [["chain order", "chain"], ["as shown", "shown"]] },
  explanations: {
    borders: "White lines are clause borders.",
    curves:
      "Dotted upright lines mark a change of experience, dashed lines chance or uniform attention, and pale curves the " +
      "other layers. a4 is the chain's fourth variable, and so on.",
    terms:
      "An experience is one stage of training, with a task of its own. A snapshot holds the model's weights; a frame " +
      "holds only its attention on a few chains, and fills the time between snapshots. Previous-clause mass is the " +
      "share of a clause's attention that goes to the clause whose variable it uses, and first-clause mass that to " +
      "the chain's root.",
  },
  // Spread over many tokens, attention would be all dark on a scale up to 1.
  opensFitted: () => DATA.runs.some(({ encoding }) => encoding !== "compact"),

  offers: (run) => ({
    set: setOffers(run),
    input: withMean(run.inputs, `mean of ${run.inputs}`, (at) => `chain ${at}`),
    ...scoreOffers(signatureKinds(run), (kind) => SIGNATURE_NAMES[kind]),
  }),

  describe({ run, choice, point, labels, input, set }, order) {
    const isMean = !choice.input && run.inputs > 1;
    const source = isMean ? `Mean over ${run.inputs} chains` : `Chain ${choice.input || 1} (${input})`;
    const when = point.snapshot ?? `step ${point.step}`;
    return {
      labels: isMean ? run.mean_labels[order] : labels,
      arranged: order === "chain" ? ", in chain order" : ", as shown",
      epochs: run.curves.epochs,
      charts: runCharts(run, choice),
      title: `${run.run} (${run.arch.toUpperCase()}), ${when}: attention in ${headWords(run, choice)}`,
      caption: runCaption(run, choice, `${source} of test set ${set}`),
      file: `${run.run}-step${point.step}-on-${set}${order === "chain" ? "" : "-shown"}`,
    };
  },
});
