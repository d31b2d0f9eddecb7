// One pattern, with its labels, clause borders and colour bar.
/* global COLORS, LABEL, SMALL, shape, text, line, textWidth, shortened, clamp, number */
/* exported heatmapSize, heightForAllLabels, drawHeatmap, colorOf */

const BAR = { gap: 9, width: 9, room: 66, steps: 64 };
const AXES = { left: 22, above: 8, below: 26, longestLabel: 110 };
const SMALLEST_LABEL = 10;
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
  // Firefox may leave a seam between two rows, which must not show white.
  const ground = shape("rect", { width: rows.length, height: rows.length, fill: colorOf(0, scale).fill });
  return [ground, ...Object.entries(outlines).map(([fill, runs]) => shape("path", { d: runs.join(""), fill }))];
}

/** `isExceeded` says that the top colour also stands for higher values. */
function colorBar(x, y, height, scale, uniform, isExceeded) {
  const { bottom, top } = scale;
  const [right, step] = [x + BAR.width, height / BAR.steps];
  const at = (value) => y + (height * (top - value)) / (top - bottom);
  const band = (_, index) => {
    const { fill } = colorOf(top - ((top - bottom) * (index + 0.5)) / BAR.steps, scale);
    return shape("rect", { x, y: y + index * step, width: BAR.width, height: step, fill });
  };
  const tickWords = (value) => `${isExceeded && value === top ? "≥" : ""}${Number(value.toFixed(3))}`;
  const tick = (value) => [
    line(right, at(value), right + 3, at(value), COLORS.ink),
    text(tickWords(value), right + 5, at(value), { size: SMALLEST_LABEL, anchor: "start", class: "tick" }),
  ];
  return [
    shape("g", { "shape-rendering": "crispEdges" }, Array.from({ length: BAR.steps }, band)),
    ...[bottom, (bottom + top) / 2, top].flatMap(tick),
    ...(uniform === null ? [] : [shape("path", { d: `M${x} ${at(Math.min(uniform, top))}l-7 -4v8z` })]),
    text(scale.unit, right + 41, y + height / 2, { upright: true }),
  ];
}

function widestLabel(labels, size) {
  return Math.min(AXES.longestLabel, Math.max(...labels.map((label) => textWidth(label, size))));
}

function heightForAllLabels({ labels }) {
  return AXES.above + SMALLEST_LABEL * labels.length + widestLabel(labels, SMALLEST_LABEL) + AXES.below;
}

/** The largest heatmap within some bounds. Labels never shrink below a size that can be read; some are left out instead. */
function heatmapSize({ labels }, width, height) {
  const withLabelsOf = (size) => {
    const room = Math.min(0.25 * width, widestLabel(labels, size));
    const across = width - room - AXES.left - BAR.room;
    const sideAbove = (keys) => Math.max(40, Math.min(across, height - AXES.above - keys - AXES.below));
    const upright = room > sideAbove(size) / labels.length - 3;
    const [keys, side] = [upright ? room : size, sideAbove(upright ? room : size)];
    const whole = { width: Math.floor(room + AXES.left + side + BAR.room), height: AXES.above + side + keys + AXES.below };
    return { size, room, upright, side, ...whole };
  };
  const usual = withLabelsOf(SMALL);
  return usual.side >= SMALL * labels.length ? usual : withLabelsOf(SMALLEST_LABEL);
}

/** Draws a view within some bounds. */
function drawHeatmap(view, ...bounds) {
  const { rows, labels, borders, arranged, scale, uniform } = view;
  const { size, room, upright, side, width, height } = heatmapSize(view, ...bounds);
  const count = rows.length;
  const [left, above, cell] = [room + AXES.left, AXES.above, side / count];
  const below = above + side;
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
        size: Math.min(LABEL, cell / 2.7),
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
  nodes.push(text(`query${arranged}`, 7, above + side / 2, { size: LABEL, upright: true }));
  nodes.push(text(`key${arranged}`, left + side / 2, height - 9, { size: LABEL }));
  const isExceeded = rows.some((row) => row.some((share) => share > scale.top + 1e-3));
  nodes.push(...colorBar(left + side + BAR.gap, above, side, scale, uniform, isExceeded));

  return {
    nodes,
    width,
    height,
    /** The query and key under a point, if any. */
    cellAt(x, y) {
      const found = [(y - above) / cell, (x - left) / cell].map(Math.floor);
      return found.every((index) => 0 <= index && index < count) ? found : null;
    },
    /** A frame that shows on any colour around a cell or, with no key, around a row. */
    frame([query, key]) {
      const box = { x: left + key * cell, y: above + query * cell, height: cell, fill: "none" };
      box.width = key === null ? side : cell;
      return [
        shape("rect", { ...box, stroke: "white", "stroke-width": 4 }),
        shape("rect", { ...box, stroke: COLORS.ink, "stroke-width": 2 }),
      ];
    },
  };
}
