// Words that the page and the saved figure share.
/* global SOURCE */
/* exported number, quoted, numbered, withMean, headWords, reading */

function number(value, digits = 3) {
  return Number.isFinite(value) ? value.toFixed(digits).replace(/^-(?=[0.]+$)/, "") : "–";
}

function quoted(text, most) {
  const letters = [...text];
  return `“${letters.length > most ? `${letters.slice(0, most).join("")}…` : text}”`;
}

/** A menu's words and values, from 1. */
function numbered(count, prefix = "") {
  return Array.from({ length: count }, (_, at) => [prefix + (at + 1), at + 1]);
}

/** The same after the mean of all, whose value is 0. */
function withMean(count, mean, prefix) {
  return count > 1 ? [[mean, 0], ...numbered(count, prefix)] : [[`${prefix}1`, 0]];
}

/** A pretrained model's head also gets the name that papers give it, which counts from 0. */
function headWords({ heads }, { layer, head }) {
  if (heads === 1) return `layer ${layer}`;
  if (!head) return `layer ${layer}, mean over heads`;
  return `layer ${layer}, head ${head}${SOURCE.namesHeads ? ` (L${layer - 1}H${head - 1})` : ""}`;
}

/** How to read the figure, for those who cannot point at it. */
function reading(views) {
  const has = (test) => views.some(test);
  return [
    has(({ hidden }) => hidden)
      ? "Each row is one query. Special tokens are hidden, and the attention that they get is not spread over the others."
      : "Each row is one query and sums to 1.",
    has(({ borders }) => borders.length) && SOURCE.explanations.borders,
    has(({ uniform }) => uniform) && "The arrow on the colour bar marks uniform attention.",
    has(({ charts }) => charts.length) && "In the curves, the dark upright line marks the heatmap's moment.",
    has(({ charts }) => charts.some(({ others }) => others)) && SOURCE.explanations.curves,
  ]
    .filter(Boolean)
    .join(" ");
}
