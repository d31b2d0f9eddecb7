// Making SVG elements. All styling is in attributes, so that a saved figure needs no style sheet.
/* global COLORS */
/* exported LABEL, SMALL, shape, text, line, moved, canvas, textWidth, shortened, wrapped */

const FONT = "DejaVu Sans, Verdana, sans-serif";
const LABEL = 12;
const SMALL = 11;

function shape(name, attributes = {}, children = []) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) {
    node.setAttribute(key, typeof value === "number" ? Number(value.toFixed(3)) : value);
  }
  for (const child of children) node.append(child);
  return node;
}

/** Text whose middle is at `y`, or at `x` if it is upright. Editors disagree on baselines, so none is set. */
function text(words, x, y, { size = SMALL, anchor = "middle", upright = false, ...attributes } = {}) {
  const place = upright ? { transform: `translate(${x + 0.35 * size} ${y}) rotate(-90)` } : { x, y: y + 0.35 * size };
  // XML has no way to write most control characters.
  const legal = words.replace(/[\p{Cc}\ufffe\uffff]/gu, "\ufffd");
  return shape("text", { ...place, "font-size": size, "text-anchor": anchor, ...attributes }, [legal]);
}

function line(x1, y1, x2, y2, stroke, attributes = {}) {
  return shape("line", { x1, y1, x2, y2, stroke, ...attributes });
}

function moved(x, y, children) {
  return shape("g", { transform: `translate(${x} ${y})` }, children);
}

function canvas(width, height, children) {
  const viewBox = `0 0 ${width} ${height}`;
  return shape("svg", { width, height, viewBox, "font-family": FONT, fill: COLORS.ink }, children);
}

const ruler = document.createElement("canvas").getContext("2d");

function textWidth(words, size) {
  ruler.font = `${size}px ${FONT}`;
  return ruler.measureText(words).width;
}

/** How many of the characters fit a width; at least one. */
function fitting(characters, size, width) {
  let count = characters.length;
  while (count > 1 && textWidth(characters.slice(0, count).join(""), size) > width) count--;
  return count;
}

function shortened(words, size, width) {
  if (textWidth(words, size) <= width) return words;
  return `${[...words].slice(0, fitting([...words], size, width - size)).join("")}…`;
}

/** Breaks text at spaces, and inside a word only if it is longer than a line. */
function wrapped(words, size, width) {
  const lines = [];
  for (const word of words.split(" ")) {
    if (lines.length && textWidth(`${lines.at(-1)} ${word}`, size) <= width) {
      lines.push(`${lines.pop()} ${word}`);
      continue;
    }
    for (const rest = [...word]; rest.length; ) lines.push(rest.splice(0, fitting(rest, size, width)).join(""));
  }
  return lines;
}
