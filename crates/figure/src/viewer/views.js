// From the choices to all that is drawn: each side's view, their difference, and the scales that they share.
/* global DATA, pattern, describe, combined, selected, inBlocks, roundedUp, remembered */
/* exported viewsOf, mismatch */

const TILE_BLOCKS = 40;

/** Every head's pattern in small, by layer. */
const tiles = remembered((choice, order, kept) => {
  const { layers, heads } = DATA.runs[choice.run];
  const tile = (layer, head) => inBlocks(selected(pattern({ ...choice, layer, head }, order), kept), TILE_BLOCKS);
  return Array.from({ length: layers }, (_, layer) => Array.from({ length: heads }, (_, at) => tile(layer + 1, at + 1)));
});

/** Each cell's least and greatest value over all points, so that a fitted scale stays while time moves. */
const envelope = remembered((choice, order, kept, size) => {
  const { points } = DATA.runs[choice.run];
  // The test set may change with time, and its inputs may then have another length.
  const alike = points.map((_, point) => pattern({ ...choice, point }, order)).filter((rows) => rows.length === size);
  const all = alike.map((rows) => selected(rows, kept));
  return [Math.min, Math.max].map((end) => all.reduce((found, rows) => combined(found, rows, end)));
});

function resolve(choice, { order, hidesSpecial }) {
  const [run, view] = [DATA.runs[choice.run], describe(choice, order)];
  const all = [...view.labels.keys()];
  const ordinary = all.filter((at) => !view.special[at]);
  const kept = hidesSpecial && ordinary.length ? ordinary : all;
  return {
    ...view,
    rows: selected(pattern(choice, order), kept),
    labels: kept.map((at) => view.labels[at]),
    positions: kept.map((at) => at + 1),
    hidden: all.length - kept.length,
    borders: run.borders.map((border) => kept.filter((at) => at < border).length),
    // Under a causal mask every row has a uniform level of its own.
    uniform: run.causal ? null : 1 / all.length,
    tiles: tiles({ ...choice, layer: 0, head: 0 }, order, kept),
    envelope: envelope({ ...choice, point: 0 }, order, kept, all.length),
  };
}

/** Why two views have no difference cell by cell; null if they have one. */
function mismatch([first, second]) {
  if (first.input !== second.input) return "The sides show different inputs.";
  const isAlike = JSON.stringify(first.labels) === JSON.stringify(second.labels);
  return isAlike ? null : "The sides show the same input, but cut it into different tokens.";
}

function difference([first, second]) {
  const minus = (left, right) => combined(left, right, (own, other) => own - other);
  const reach = [...minus(first.envelope[1], second.envelope[0]), ...minus(second.envelope[1], first.envelope[0])];
  const top = roundedUp(reach, 0.01);
  const isOneShape = first.run.layers === second.run.layers && first.run.heads === second.run.heads;
  const tilesOfLayer = (layer, at) => layer.map((tile, head) => minus(tile, second.tiles[at][head]));
  return {
    ...first,
    rows: minus(first.rows, second.rows),
    tiles: isOneShape ? first.tiles.map(tilesOfLayer) : [],
    scale: { bottom: -top, top, unit: "difference in attention" },
    uniform: null,
    charts: [],
    title: "The difference: A minus B",
    caption: "On the same input, red is where A attends more, and blue where B does.",
    about: "",
    isDifference: true,
  };
}

/** The sides share their scales, so that a colour or a height means the same in each. */
function viewsOf(choices, settings) {
  const views = choices.map((choice) => resolve({ ...choice }, settings));
  const top = settings.isFitted ? roundedUp(views.flatMap((view) => view.envelope[1]), 0.01) : 1;
  const charts = views.flatMap((view) => view.charts);
  for (const chart of charts) {
    const alike = charts.filter(({ name }) => name === chart.name);
    chart.top = Math.max(...alike.map((other) => other.top));
    chart.bottom = Math.min(...alike.map((other) => other.bottom ?? 0));
  }
  for (const view of views) view.scale = { bottom: 0, top, unit: "attention" };
  if (views.length > 1 && settings.showsDifference && !mismatch(views)) views.push(difference(views));
  if (views.length > 1) views.forEach((view, index) => (view.letter = `${"ABC"[index]}. `));
  return views;
}
