// Reading a timeline: the choices that it offers, and the numbers and words for each choice.
/* global DATA, unpack, indices, zeros, numbered, withMean, headWords, quoted */
/* exported SOURCE, moment, setAt, pattern, offers, describe */

/** How a page of models on texts behaves. The script of another kind of page replaces some of these. */
const SOURCE = {
  heading: "Attention",
  time: "checkpoint",
  /** Whether a head also gets the name that papers give it, such as L9H9. */
  namesHeads: true,
  /** A menu of the orders in which positions can be arranged. The value "shown" is the input's own order. */
  orders: { label: "", options: [] },
  /** Sentences that explain a heatmap's borders, the curves of layers, and the page's terms. */
  explanations: { borders: "", curves: "", terms: "" },
  opensFitted: () => DATA.runs.some(({ sets }) => sets[0].inputs[0].labels.length > 64),
  opening: () => ({ point: 0, head: 1 }),
  /** Menus that are added to those of `offers`, or replace them. */
  offers: () => ({}),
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

/** Where each of an input's positions is drawn. */
function placesOf({ labels, places }, order) {
  return places && order !== "shown" ? places : [...labels.keys()];
}

/** The mean of the chosen heads and inputs, as rows of queries. */
function pattern(choice, order) {
  const run = DATA.runs[choice.run];
  const set = run.sets[setAt(run, choice, run.points[choice.point])];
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

function offers(run) {
  return {
    layer: numbered(run.layers),
    head: withMean(run.heads, "mean", ""),
    input: run.sets[0].inputs.map(({ text }, index) => [quoted(text, 40), index + 1]),
    ...SOURCE.offers(run),
  };
}

/** All that is drawn and said of a choice, besides its pattern. */
function describe(choice, order) {
  const run = DATA.runs[choice.run];
  const point = run.points[choice.point];
  const set = run.sets[setAt(run, choice, point)];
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
    caption: `The input is ${quoted(inputs[0].text, 160)}.`,
    about: run.about,
    file: `${run.run}-text`,
  };
  return { ...view, ...SOURCE.describe(view, order) };
}
