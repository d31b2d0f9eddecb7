// One pattern, with its labels, clause borders and colour bar.
/* global COLORS, LABEL, SMALL, shape, text, line, textWidth, shortened */
/* exported drawHeatmap */

const BAR = { gap: 12, width: 11, room: 82, steps: 64 };
const SMALLEST_LABEL = 7;
const SMALLEST_NUMBERED_CELL = 26;

function shade(share) {
  return Math.round(Math.min(1, share) * (COLORS.shades.length - 1));
}

/** One path for each colour, in units of a cell, since an element for each cell is too slow on long inputs. */
function cells(rows, top) {
  const outlines = COLORS.shades.map(() => []);
  rows.forEach((row, y) => row.forEach((value, x) => outlines[shade(value / top)].push(`M${x} ${y}h1v1h-1z`)));
  const paths = outlines.map((squares, at) => ({ d: squares.join(""), fill: COLORS.shades[at] }));
  return paths.filter(({ d }) => d).map((path) => shape("path", path));
}

function colorBar(x, y, height, top, uniform) {
  const [right, step] = [x + BAR.width, height / BAR.steps];
  const at = (value) => y + height * (1 - value / top);
  const band = (_, index) => {
    const fill = COLORS.shades[shade(1 - (index + 0.5) / BAR.steps)];
    return shape("rect", { x, y: y + index * step, width: BAR.width, height: step, fill });
  };
  const tick = (value) => [
    line(right, at(value), right + 3, at(value), COLORS.ink),
    text(String(Number(value.toFixed(2))), right + 5, at(value), { anchor: "start" }),
  ];
  return [
    shape("g", { "shape-rendering": "crispEdges" }, Array.from({ length: BAR.steps }, band)),
    ...[0, top / 2, top].flatMap(tick),
    // Under a causal mask every row has a uniform level of its own.
    ...(uniform === null ? [] : [shape("path", { d: `M${x} ${at(Math.min(uniform, top))}l-7 -4v8z` })]),
    text("attention", right + 39, y + height / 2, { size: LABEL, upright: true }),
  ];
}

/** Draws a view within a width, on a colour scale from 0 to `top`. */
function drawHeatmap({ rows, labels, order, run }, top, width) {
  const count = rows.length;
  const widest = (size) => Math.min(0.25 * width, Math.max(...labels.map((label) => textWidth(label, size))));
  const sideFor = (size) => Math.max(40, width - widest(size) - 26 - BAR.room);
  const size = Math.max(SMALLEST_LABEL, Math.min(SMALL, (0.9 * sideFor(SMALL)) / count));
  const [room, side] = [widest(size), sideFor(size)];
  const [left, above, cell] = [room + 26, 8, side / count];
  const [below, upright] = [above + side, room > cell - 3];
  const middle = (index) => (index + 0.5) * cell;

  const transform = `translate(${left} ${above}) scale(${cell})`;
  const nodes = [shape("g", { class: "cells", transform, "shape-rendering": "crispEdges" }, cells(rows, top))];
  const thin = { "stroke-width": Math.min(1, cell / 4) };
  for (const at of run.borders.filter((at) => 0 < at && at < count).map((at) => at * cell)) {
    nodes.push(line(left + at, above, left + at, below, "white", thin));
    nodes.push(line(left, above + at, left + side, above + at, "white", thin));
  }
  if (cell >= SMALLEST_NUMBERED_CELL) {
    const value = (share, x, y) =>
      text(share.toFixed(2), left + middle(x), above + middle(y), {
        size: Math.min(LABEL, cell / 3),
        fill: COLORS.ink_on_shades[shade(share / top)],
      });
    nodes.push(...rows.flatMap((row, y) => Array.from(row, (share, x) => value(share, x, y))));
  }

  // Where not all labels fit, those that stay each begin a clause.
  const [first, span] = [run.borders[0], run.borders[1] - run.borders[0]];
  const every = cell >= 0.9 * size ? 1 : span * Math.ceil(size / (span * cell));
  labels.forEach((whole, index) => {
    if ((index - first) % every !== 0) return;
    const label = shortened(whole, size, room);
    nodes.push(text(label, left - 5, above + middle(index), { class: "query", size, anchor: "end" }));
    const turned = upright ? { anchor: "end", upright } : {};
    nodes.push(text(label, left + middle(index), below + (upright ? 5 : 11), { size, ...turned }));
  });
  const height = below + (upright ? room : size) + 32;
  const arranged = order === "chain" ? "in chain order" : "as shown";
  nodes.push(text(`query, ${arranged}`, 8, above + side / 2, { size: LABEL, upright: true }));
  nodes.push(text(`key, ${arranged}`, left + side / 2, height - 12, { size: LABEL }));
  nodes.push(...colorBar(left + side + BAR.gap, above, side, top, run.causal ? null : 1 / count));

  return {
    nodes,
    width,
    height,
    /** The query and key under a point, if any. */
    cellAt(x, y) {
      const found = [(y - above) / cell, (x - left) / cell].map(Math.floor);
      return found.every((index) => 0 <= index && index < count) ? found : null;
    },
    /** A frame around a cell that shows on any colour, and its value unless that is already in it. */
    frame([query, key]) {
      const box = { x: left + key * cell, y: above + query * cell, width: cell, height: cell, fill: "none" };
      const [x, y] = [box.x + cell + 5, Math.max(1, box.y - 20)];
      const tip = [
        shape("rect", { x, y, width: 44, height: 18, rx: 3, fill: "white", stroke: COLORS.ink }),
        text(rows[query][key].toFixed(3), x + 22, y + 9),
      ];
      return [
        shape("rect", { ...box, stroke: "white", "stroke-width": 4 }),
        shape("rect", { ...box, stroke: COLORS.ink, "stroke-width": 2 }),
        ...(cell < SMALLEST_NUMBERED_CELL ? tip : []),
      ];
    },
  };
}
