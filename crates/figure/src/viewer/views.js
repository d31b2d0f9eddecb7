// From the choices to all that is drawn: each side's view, and their difference.
/* global SOURCE, DATA, pattern, describe, selected, inBlocks, minus, shareMoved, remembered, inWords */
/* global attentionScales, differenceScales, nearest, roundedOut, highestOf */
/* exported viewsOf, mismatch */

const TILE_BLOCKS = 40;

/** What `measure` gives for each head, by layer. */
function everyHead({ layers, heads }, measure) {
  const ofLayer = (layer) => Array.from({ length: heads }, (_, at) => measure({ layer, head: at + 1 }));
  return Array.from({ length: layers }, (_, at) => ofLayer(at + 1));
}

/** The part of a choice that all heads share. */
function forAnyHead(choice) {
  return { ...choice, layer: 0, head: 0, score: null };
}

/** Every head's pattern in small. */
const tiles = remembered((choice, order, kept) =>
  everyHead(DATA.runs[choice.run], (head) => inBlocks(selected(pattern({ ...choice, ...head }, order), kept), TILE_BLOCKS)),
);

/** How much every head differs between two choices. Tiles are too coarse to tell. */
const changes = remembered((choices, order, kept) =>
  everyHead(DATA.runs[choices[0].run], (head) =>
    shareMoved(...choices.map((choice) => selected(pattern({ ...choice, ...head }, order), kept))),
  ),
);

function resolve(choice, { order, hidesSpecial }) {
  const [run, view] = [DATA.runs[choice.run], describe(choice, order)];
  const all = [...view.labels.keys()];
  const ordinary = all.filter((at) => !view.special[at] && !(at === 0 && run.causal && run.reads_text));
  const kept = hidesSpecial && ordinary.length ? ordinary : all;
  // A run's scores come from its log, which has nothing at the start or within an epoch.
  const { step } = view.epochs[nearest(view.epochs, view.point.step)] ?? view.point;
  return {
    ...view,
    order,
    kept,
    rows: selected(pattern(choice, order), kept),
    labels: kept.map((at) => view.labels[at]),
    hidden: all.length - kept.length,
    borders: run.borders.map((border) => kept.filter((at) => at < border).length),
    // Under a causal mask every row has a uniform level of its own.
    uniform: run.causal ? null : 1 / all.length,
    tiles: tiles(forAnyHead(choice), order, kept),
    ranking: {
      lead: step === view.point.step ? "Highest:" : `Highest at step ${step}:`,
      name: inWords(choice.score ?? "score"),
      values: everyHead(run, (head) => SOURCE.score(view, head) ?? NaN),
    },
  };
}

/** Why two views have no difference cell by cell; null if they have one. */
function mismatch([first, second]) {
  if (first.input !== second.input) return "The sides show different inputs.";
  const isAlike = JSON.stringify([first.labels, first.kept]) === JSON.stringify([second.labels, second.kept]);
  return isAlike ? null : "The sides show the same input, but cut it into different tokens.";
}

function difference([first, second], fit) {
  const isOneShape = first.run.layers === second.run.layers && first.run.heads === second.run.heads;
  const tilesOfLayer = (layer, at) => layer.map((tile, head) => minus(tile, second.tiles[at][head]));
  const choices = [first, second].map(({ choice }) => forAnyHead(choice));
  const view = {
    ...first,
    rows: minus(first.rows, second.rows),
    tiles: isOneShape ? first.tiles.map(tilesOfLayer) : [],
    ranking: { lead: "Most changed:", name: "change", values: isOneShape ? changes(choices, first.order, first.kept) : [] },
    uniform: null,
    charts: [],
    title: "The difference: A minus B",
    caption: "On the same input, red is where A attends more, and blue where B does.",
    about: "",
    isDifference: true,
  };
  view.ranking.top = highestOf([view]);
  return { ...view, ...differenceScales(view, [first, second], fit) };
}

function viewsOf(choices, settings) {
  const views = choices.map((choice) => resolve({ ...choice }, settings));
  // Charts of one name share their axis, so that a height means the same on each side.
  const charts = views.flatMap((view) => view.charts);
  for (const chart of charts) {
    const alike = charts.filter(({ name }) => name === chart.name);
    chart.top = roundedOut(Math.max(...alike.map((other) => other.top)));
    chart.bottom = roundedOut(Math.min(...alike.map((other) => other.bottom ?? 0)));
  }
  const scales = attentionScales(views, settings.fit);
  for (const view of views) {
    Object.assign(view, scales);
    view.ranking.top = highestOf(views.filter(({ ranking }) => ranking.name === view.ranking.name));
  }
  if (views.length > 1 && settings.showsDifference && !mismatch(views)) views.push(difference(views, settings.fit));
  if (views.length > 1) views.forEach((view, index) => (view.letter = `${"ABC"[index]}. `));
  return views;
}
