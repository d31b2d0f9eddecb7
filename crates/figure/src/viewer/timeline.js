// Reading a timeline: the choices that it offers, and the numbers and words for each choice.
/* global DATA, unpack, indices, zeros, numbered, withMean, layerNumber, headNumber, headWords, quoted, inWords */
/* global firstReported */
/* exported SOURCE, moment, setAt, shownSetOf, scoreOffers, pattern, offers, describe */

/** How a page of models on texts behaves. The script of another kind of page replaces some of these. */
const SOURCE = {
  heading: "Attention",
  time: "checkpoint",
  /** Whether heads go by the names that papers give them, such as L9H9. */
  namesHeads: true,
  /** Whether the axis of time shows the points' names, and not their steps. */
  namesMoments: false,
  /** A menu of the orders in which positions can be arranged. The value "shown" is the input's own order. */
  orders: { label: "", options: [] },
  /** Sentences that explain a heatmap's borders, the curves of layers, and the page's terms. */
  explanations: { borders: "", curves: "", terms: "" },
  opensFitted: () => DATA.runs.some(({ sets }) => sets[0].inputs[0].labels.length > 64),
  opening: (run) => ({ point: 0, head: 1, ...firstReported(run) }),
  /** Menus that are added to those of `offers`, or replace them. */
  offers: ({ scores }) => scoreOffers([...new Set(scores.flatMap(Object.keys))]),
  /** A head's value of the chosen score, by which the heads are ranked. */
  score: ({ run, choice }, { layer, head }) => run.scores[choice.input - 1][choice.score]?.[(layer - 1) * run.heads + head - 1],
  /** Fields that replace those of `describe`. */
  describe: () => ({}),
};

function moment({ step, epoch, trained_on, snapshot }) {
  const training = (epoch === null ? "" : `, epoch ${epoch}`) + (trained_on === null ? "" : `, experience ${trained_on}`);
  return `${SOURCE.time} ${step}${training}${snapshot ? ` (${snapshot})` : ""}`;
}

/** The index of the chosen set. With none chosen, it is at each moment the set that was then being trained. */
function setAt({ sets, experiences }, choice, { trained_on }) {
  const wanted = choice.set || (experiences?.[trained_on - 1] ?? String(trained_on));
  return sets.length === 1 ? 0 : sets.findIndex(({ name }) => name === wanted);
}

/** The index of the set that a choice's heatmap shows. `shownSet` overrides the chosen set, but not for the curves. */
function shownSetOf(choice) {
  const run = DATA.runs[choice.run];
  return setAt(run, { set: choice.shownSet ?? choice.set }, run.points[choice.point]);
}

/** Where each of an input's positions is drawn. */
function placesOf({ labels, places }, order) {
  return places && order !== "shown" ? places : [...labels.keys()];
}

/** The mean of the chosen heads and inputs, as rows of queries. */
function pattern(choice, order) {
  const run = DATA.runs[choice.run];
  const set = run.sets[shownSetOf(choice)];
  const [inputs, heads] = [indices(choice.input, set.inputs.length), indices(choice.head, run.heads)];
  const size = set.inputs[inputs[0]].labels.length;
  const rows = zeros(size);
  for (const input of inputs) {
    const places = placesOf(set.inputs[input], order);
    const cellsBefore = set.inputs.slice(0, input).reduce((sum, { labels }) => sum + labels.length ** 2, 0);
    for (const head of heads) {
      const first = cellsBefore * run.layers * run.heads + ((choice.layer - 1) * run.heads + head) * size * size;
      unpack(set.attention[choice.point], first, size * size).forEach((share, cell) => {
        rows[places[Math.floor(cell / size)]][places[cell % size]] += share / (inputs.length * heads.length);
      });
    }
  }
  return rows;
}

function scoreOffers(names, wordsOf = inWords) {
  return names.length ? { score: names.map((name) => [wordsOf(name), name]) } : {};
}

function offers(run) {
  return {
    layer: numbered(run.layers, layerNumber),
    head: withMean(run.heads, "mean", headNumber),
    input: run.sets[0].inputs.map(({ text }, index) => [quoted(text, 40), index + 1]),
    ...SOURCE.offers(run),
  };
}

/** All that is drawn and said of a choice, besides its pattern. */
function describe(choice, order) {
  const run = DATA.runs[choice.run];
  const point = run.points[choice.point];
  const set = run.sets[shownSetOf(choice)];
  const inputs = indices(choice.input, set.inputs.length).map((at) => set.inputs[at]);
  const places = placesOf(inputs[0], order);
  const arranged = (values) => values.map((_, at) => values[places.indexOf(at)]);
  const view = {
    run,
    choice,
    point,
    labels: arranged(inputs[0].labels),
    special: arranged(inputs[0].special),
    arranged: "",
    input: inputs.map(({ text }) => text).join("; "),
    set: set.name,
    epochs: [],
    charts: [],
    title: `${point.snapshot}: attention in ${headWords(run, choice)}`,
    caption: `The input is ${quoted(inputs[0].text)}.`,
    about: run.about,
    file: `${run.run}-text`,
  };
  return { ...view, ...SOURCE.describe(view, order) };
}
