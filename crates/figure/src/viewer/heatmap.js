// One pattern, with its labels, clause borders and colour bar.
/* global COLORS, LABEL, SMALL, shape, text, line, textWidth, shortened, clamp, number */
/* exported drawHeatmap, colorOf */

const BAR = { gap: 12, width: 11, room: 88, steps: 64 };
const SMALLEST_LABEL = 7;
const SMALLEST_NUMBERED_CELL = 26;

/** A value's colour on a scale, and that of ink which can be read on it. */
function colorOf(value, { bottom, top }) {
  const { shades, inks } = bottom < 0 ? COLORS.diverging : COLORS.sequential;
  const shade = Math.round(clamp((value - bottom) / (top - bottom), 0, 1) * (shades.length - 1));
  return { fill: shades[shade], ink: inks[shade] };
}

/** One path for each colour, in units of a cell, since an element for each cell is too slow on long inputs. */
function cells(rows, scale) {
  const outlines = {};
  rows.forEach((row, y) => {
    const fills = Array.from(row, (value) => colorOf(value, scale).fill);
    for (let [start, end] = [0, 1]; start < fills.length; end++) {
      if (fills[end] === fills[start]) continue;
      (outlines[fills[start]] ??= []).push(`M${start} ${y}H${end}v1H${start}z`);
      start = end;
    }
  });
  return Object.entries(outlines).map(([fill, runs]) => shape("path", { d: runs.join(""), fill }));
}

function colorBar(x, y, height, scale, uniform) {
  const { bottom, top } = scale;
  const [right, step] = [x + BAR.width, height / BAR.steps];
  const at = (value) => y + (height * (top - value)) / (top - bottom);
  const band = (_, index) => {
    const { fill } = colorOf(top - ((top - bottom) * (index + 0.5)) / BAR.steps, scale);
    return shape("rect", { x, y: y + index * step, width: BAR.width, height: step, fill });
  };
  const tick = (value) => [
    line(right, at(value), right + 3, at(value), COLORS.ink),
    text(String(Number(value.toFixed(3))), right + 5, at(value), { anchor: "start", class: "tick" }),
  ];
  return [
    shape("g", { "shape-rendering": "crispEdges" }, Array.from({ length: BAR.steps }, band)),
    ...[bottom, (bottom + top) / 2, top].flatMap(tick),
    ...(uniform === null ? [] : [shape("path", { d: `M${x} ${at(Math.min(uniform, top))}l-7 -4v8z` })]),
    text(scale.unit, right + 48, y + height / 2, { size: LABEL, upright: true }),
  ];
}

/** Draws a view within a width. */
function drawHeatmap({ rows, labels, borders, arranged, scale, uniform }, width) {
  const count = rows.length;
  const widest = (size) => Math.min(0.25 * width, Math.max(...labels.map((label) => textWidth(label, size))));
  const sideFor = (size) => Math.max(40, width - widest(size) - 26 - BAR.room);
  const size = Math.max(SMALLEST_LABEL, Math.min(SMALL, (0.9 * sideFor(SMALL)) / count));
  const [room, side] = [widest(size), sideFor(size)];
  const [left, above, cell] = [room + 26, 8, side / count];
  const [below, upright] = [above + side, room > cell - 3];
  const middle = (index) => (index + 0.5) * cell;

  const transform = `translate(${left} ${above}) scale(${cell})`;
  const nodes = [shape("g", { class: "cells", transform, "shape-rendering": "crispEdges" }, cells(rows, scale))];
  const thin = { "stroke-width": Math.min(1, cell / 4) };
  for (const at of borders.filter((at) => 0 < at && at < count).map((at) => at * cell)) {
    nodes.push(line(left + at, above, left + at, below, "white", thin));
    nodes.push(line(left, above + at, left + side, above + at, "white", thin));
  }
  if (cell >= SMALLEST_NUMBERED_CELL) {
    const value = (share, x, y) =>
      text(number(share, 2), left + middle(x), above + middle(y), {
        size: Math.min(LABEL, cell / 3),
        fill: colorOf(share, scale).ink,
      });
    nodes.push(...rows.flatMap((row, y) => Array.from(row, (share, x) => value(share, x, y))));
  }

  // Where not all labels fit, those that stay each begin a clause.
  const [first, span] = borders.length ? [borders[0], borders[1] - borders[0]] : [0, 1];
  const every = cell >= 0.9 * size ? 1 : span * Math.ceil(size / (span * cell));
  labels.forEach((whole, index) => {
    if ((index - first) % every !== 0) return;
    const label = shortened(whole, size, room);
    nodes.push(text(label, left - 5, above + middle(index), { class: "query", size, anchor: "end" }));
    const turned = upright ? { anchor: "end", upright } : {};
    nodes.push(text(label, left + middle(index), below + (upright ? 5 : 11), { size, ...turned }));
  });
  const height = below + (upright ? room : size) + 32;
  nodes.push(text(`query${arranged}`, 8, above + side / 2, { size: LABEL, upright: true }));
  nodes.push(text(`key${arranged}`, left + side / 2, height - 12, { size: LABEL }));
  nodes.push(...colorBar(left + side + BAR.gap, above, side, scale, uniform));

  return {
    nodes,
    width,
    height,
    /** The query and key under a point, if any. */
    cellAt(x, y) {
      const found = [(y - above) / cell, (x - left) / cell].map(Math.floor);
      return found.every((index) => 0 <= index && index < count) ? found : null;
    },
    /** A frame that shows on any colour around a cell, with its value; or, with no key, around a row. */
    frame([query, key]) {
      const box = { x: left + key * cell, y: above + query * cell, height: cell, fill: "none" };
      box.width = key === null ? side : cell;
      const [x, y] = [box.x + cell + 5, Math.max(1, box.y - 20)];
      const tip = [
        shape("rect", { x, y, width: 44, height: 18, rx: 3, fill: "white", stroke: COLORS.ink }),
        text(number(rows[query][key]), x + 22, y + 9),
      ];
      return [
        shape("rect", { ...box, stroke: "white", "stroke-width": 4 }),
        shape("rect", { ...box, stroke: COLORS.ink, "stroke-width": 2 }),
        ...(key !== null && cell < SMALLEST_NUMBERED_CELL ? tip : []),
      ];
    },
  };
}
