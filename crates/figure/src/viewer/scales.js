// The colour scales of heatmaps and overviews. The sides share them, so that a colour means the same in each.
/* global DATA, pattern, selected, combined, minus, roundedUp, remembered */
/* exported attentionScales, differenceScales */

const LEAST_TOP = 0.01;

/** Each cell's least and greatest value over all points, and over all sets if the set changes with time. */
const envelope = remembered((choice, order, kept, size) => {
  const { points, sets } = DATA.runs[choice.run];
  const shownSets = choice.set ? [choice.set] : sets.map(({ name }) => name);
  const patterns = shownSets.flatMap((shownSet) => points.map((_, point) => pattern({ ...choice, point, shownSet }, order)));
  // Another set's inputs may have another length.
  const all = patterns.filter((rows) => rows.length === size).map((rows) => selected(rows, kept));
  return [Math.min, Math.max].map((end) => all.reduce((found, rows) => combined(found, rows, end)));
});

function envelopeOf({ choice, order, kept, hidden }) {
  return envelope({ ...choice, point: 0, shownSet: null, score: null }, order, kept, kept.length + hidden);
}

/** A decoder's first query can only attend to itself, and on text its first key is a sink. Neither sets a scale. */
function fittable(rows, { run, kept }) {
  if (!run.causal || kept[0] !== 0) return rows;
  return rows.slice(1).map((row) => (run.reads_text ? row.slice(1) : row));
}

/** `fit` is "whole", "fitted" to the values shown, or fitted to all of "training". */
function attentionScales(views, fit) {
  const scale = (patternsOf) => {
    const rows = () => views.flatMap((view) => patternsOf(view).flatMap((one) => fittable(one, view)));
    return { bottom: 0, top: fit === "whole" ? 1 : roundedUp(rows(), LEAST_TOP), unit: "attention" };
  };
  return {
    scale: scale((view) => [fit === "training" ? envelopeOf(view)[1] : view.rows]),
    tileScale: scale(({ tiles }) => tiles.flat()),
  };
}

/** Unless it is fitted to the values shown, the heatmap's scale holds every difference between two moments. */
function differenceScales({ rows, tiles }, sides, fit) {
  const scale = (lists) => {
    const top = roundedUp(lists.map((values) => values.map(Math.abs)), LEAST_TOP);
    return { bottom: -top, top, unit: "difference in attention" };
  };
  const reach = ([first, second]) => [...minus(first[1], second[0]), ...minus(second[1], first[0])];
  return { scale: scale(fit === "fitted" ? rows : reach(sides.map(envelopeOf))), tileScale: scale(tiles.flat(2)) };
}
