// Words that the page and the saved figure share.
/* global SOURCE */
/* exported number, quoted, inWords, numbered, withMean, layerNumber, headNumber, layerWords, headWords, reading, usage */

function number(value, digits = 3) {
  return Number.isFinite(value) ? value.toFixed(digits).replace(/^-(?=[0.]+$)/, "") : "–";
}

function quoted(text, most = Infinity) {
  const letters = [...text];
  return `“${letters.length > most ? `${letters.slice(0, most).join("")}…` : text}”`;
}

function inWords(name) {
  return name.replaceAll("_", " ");
}

/** A menu's words and values, from 1. */
function numbered(count, wordsOf) {
  return Array.from({ length: count }, (_, at) => [wordsOf(at + 1), at + 1]);
}

/** The same after the mean of all, whose value is 0. */
function withMean(count, mean, wordsOf) {
  return count > 1 ? [[mean, 0], ...numbered(count, wordsOf)] : [[wordsOf(1), 0]];
}

/** Names such as L9H9 count from 0, and plain numbers from 1. A page uses only one of the two. */
function layerNumber(layer) {
  return SOURCE.namesHeads ? `L${layer - 1}` : String(layer);
}

function headNumber(head) {
  return SOURCE.namesHeads ? `H${head - 1}` : String(head);
}

function layerWords(layer) {
  return SOURCE.namesHeads ? layerNumber(layer) : `layer ${layer}`;
}

function headWords({ heads }, { layer, head }) {
  if (heads > 1 && !head) return `${layerWords(layer)}, mean over heads`;
  if (SOURCE.namesHeads) return layerNumber(layer) + headNumber(head || 1);
  return heads > 1 ? `layer ${layer}, head ${head}` : `layer ${layer}`;
}

function sentences(...optional) {
  return optional.filter(Boolean).join(" ");
}

/** How to read the figure, for those who cannot point at it. */
function reading(views) {
  const has = (test) => views.some(test);
  return sentences(
    has(({ hidden }) => hidden)
      ? "Each row is one query. Some tokens are hidden, and the attention that they get is not spread over the others."
      : "Each row is one query and sums to 1.",
    has(({ borders }) => borders.length) && SOURCE.explanations.borders,
    has(({ uniform }) => uniform) && "The arrow on the colour bar marks uniform attention.",
    has(({ charts }) => charts.length) && "In the curves, the dark upright line marks the heatmap's moment.",
    has(({ charts }) => charts.some(({ others }) => others)) && SOURCE.explanations.curves,
  );
}

/** How to use the parts that the page now shows. */
function usage(views) {
  const has = (test) => views.some(test);
  return sentences(
    "Point at a token to light up what it attends to.",
    has(({ tiles }) => tiles.flat().length > 1) &&
      "The overview has a tile for each head, and a click opens that head. Orange shows the head's score: as a bar " +
        "below its pattern or, where tiles are too small for patterns, as the tile's shade.",
    has(({ isDifference, tiles }) => isDifference && tiles.length) &&
      "In the difference, orange shows the head's change: the mean share of a query's attention that moved to other keys.",
    has(({ run }) => run.reads_text) && "To learn what a head does, click its tile a second time, or press Inspect.",
    has(({ run }) => run.reports?.length) && "A blue corner marks a head whose report is in this page.",
    has(({ charts }) => charts.length) && "A click on a curve goes to that moment.",
    "Tab moves between the controls and the figures, where the arrow keys read values.",
    has(({ run }) => run.points.length > 1) && "There, Page Up and Page Down move through training.",
  );
}
