// What a run on text adds to the viewer: its examples, and the curves of accuracy, loss and one signature.
/* global SOURCE, COLORS, numbered, withMean, quoted, inWords, headWords, moment, shownSetOf, scoreOffers */
/* global followed, signatureChart, setOffers */

const SCORES = ["accuracy", "train_accuracy", "chance", "loss", "train_loss"];
const example = (number) => `example ${number}`;

/** Every test set has a curve, so that forgetting shows. The chosen set's training examples have one too. */
function scoreChart(run, choice, name) {
  const curve = (set, column) => run.curves.scores[set][SCORES.indexOf(column)].map((value) => value ?? NaN);
  const ofChosen = (column) => followed(run, choice, (set) => curve(set, column));
  const tests = run.sets.map(({ name: set }, at) => ({
    name: set,
    readAs: `${name} on ${set}`,
    color: COLORS.sets[at % COLORS.sets.length],
    values: curve(at, name),
  }));
  const training = { name: "training", readAs: `training ${name}`, color: COLORS.training, values: ofChosen(`train_${name}`) };
  const series = [...tests, training];
  if (name === "accuracy") return { name, series, top: 1, level: { name: "chance", values: ofChosen("chance") } };
  const highest = series.flatMap(({ values }) => values).reduce((top, value) => (value > top ? value : top), 0.1);
  return { name, series, top: highest };
}

function runCharts(run, choice) {
  const { epochs, kinds, uniform } = run.curves;
  if (!epochs.length) return [];
  const signature = (kind) => signatureChart(run, choice, kind, inWords(kind), (set) => uniform[set][kinds.indexOf(kind)]);
  const chosen = kinds.filter((kind) => kind === choice.score);
  return [scoreChart(run, choice, "accuracy"), scoreChart(run, choice, "loss"), ...chosen.map(signature)];
}

function runCaption(run, choice, source) {
  const [scored, watched] = run.logged_inputs;
  const tested = choice.set ? "the same set" : "the set then being trained";
  const curves = run.curves.epochs.length
    ? ` Accuracy and loss are over up to ${scored} test examples of each set. The training curves and the signature ` +
      `are of ${tested}, the signature over up to ${watched} test examples.`
    : "";
  return `${source} at ${moment(run.points[choice.point])}.${curves}`;
}

Object.assign(SOURCE, {
  explanations: {
    borders: "",
    curves:
      "Dotted upright lines mark a change of experience, dashed lines chance or uniform attention, and pale curves the " +
      "other layers.",
    terms:
      "An experience is one stage of training, with examples of its own. A snapshot holds the model's weights; a frame " +
      "holds only its attention on a few examples, and fills the time between snapshots. A score is the share of some " +
      "tokens' attention that goes to others: from one named span to another, or to the previous token, and so on.",
  },

  offers: (run) => ({
    set: setOffers(run),
    input: run.mean_labels ? withMean(run.inputs, `mean of ${run.inputs}`, example) : numbered(run.inputs, example),
    ...scoreOffers(run.curves.kinds),
  }),

  describe({ run, choice, point, labels, input, set }) {
    const isMean = !choice.input && run.inputs > 1;
    const source = isMean ? `Mean over ${run.inputs} examples` : `Example ${choice.input || 1}, ${quoted(input)},`;
    return {
      labels: isMean ? run.mean_labels[shownSetOf(choice)] : labels,
      epochs: run.curves.epochs,
      charts: runCharts(run, choice),
      title: `${run.run}, ${point.snapshot ?? `step ${point.step}`}: attention in ${headWords(run, choice)}`,
      caption: runCaption(run, choice, `${source} of test set ${set},`),
      file: `${run.run}-step${point.step}-on-${set}${choice.score ? `-${choice.score}` : ""}`,
    };
  },
});
