// Curves over training, with a cursor at the heatmap's moment.
/* global COLORS, LABEL, SMALL, SOURCE, shape, text, line, moved, textWidth, number, nearest */
/* exported NARROWEST_CHART, drawCurves */

const PLOT = { left: 50, right: 18, below: 36, legendRow: 14 };
const NARROWEST_CHART = 290;
const DASHED = { "stroke-dasharray": "5 3" };

/** Round steps from 0, no more than so many. */
function ticks(last, most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, last / most)));
  const gap = power * [1, 2, 5, 10].find((factor) => last / (power * factor) <= most);
  return Array.from({ length: Math.floor(last / gap) + 1 }, (_, index) => index * gap);
}

/** Entries above the plot, so that they hide no data. `now` indexes the values that they give. */
function legend({ series, level }, now, remark, width) {
  const entries = series.map(({ name, color, values }) => [`${name}: ${number(values[now], 2)}`, color, {}]);
  if (level) entries.push([level.name, COLORS.grey, DASHED]);
  let [x, y] = [PLOT.left, 12];
  const nodes = entries.flatMap(([words, color, dash]) => {
    // Room is kept for a number even where there is none, so that nothing jumps while sliding.
    const room = 26 + textWidth(words.replace("–", "0.00"), SMALL);
    if (x > PLOT.left && x + room - 9 > width) [x, y] = [PLOT.left, y + PLOT.legendRow];
    const start = x;
    x += room;
    const mark = line(start, y, start + 13, y, color, { "stroke-width": 2, ...dash });
    return [mark, text(words, start + 17, y, { anchor: "start" })];
  });
  if (remark) nodes.push(text(remark, PLOT.left + 6, y + 17, { anchor: "start", size: 10, fill: COLORS.grey }));
  return { nodes, height: y + 12 };
}

function drawChart(chart, { epochs, point }, x, width, height) {
  // Nothing is logged at the start, or at a snapshot within an epoch.
  const now = nearest(epochs, point.step);
  const remark = epochs[now].step === point.step ? "" : `values at step ${epochs[now].step}, the nearest logged`;
  const { nodes, height: above } = legend(chart, now, remark, width);
  const [right, below] = [width - PLOT.right, height - PLOT.below];
  const y = (value) => below - ((below - above) * (value - chart.bottom)) / (chart.top - chart.bottom);
  const curve = (values, stroke, thickness, dash = { "stroke-linecap": "round" }) => {
    const piece = (value, at) => {
      const place = `${x.of(epochs[at].step).toFixed(1)} ${y(value).toFixed(1)}`;
      const goesOn = Number.isFinite(values[at - 1]) && !values.restarts?.[at];
      return Number.isNaN(value) ? "" : goesOn ? `L${place}` : `M${place}h0`;
    };
    const pen = { fill: "none", "stroke-width": thickness, "stroke-linejoin": "round", ...dash };
    return shape("path", { d: Array.from(values, piece).join(""), stroke, ...pen });
  };

  nodes.push(...(chart.others ?? []).map((values) => curve(values, COLORS.faint, 1)));
  for (const { step } of epochs.filter((epoch, at) => epochs[at + 1]?.trained_on > epoch.trained_on)) {
    nodes.push(line(x.of(step), above, x.of(step), below, COLORS.grey, { "stroke-dasharray": "1.3 2.2" }));
  }
  if (chart.level) nodes.push(curve(chart.level.values, COLORS.grey, 1, DASHED));
  for (const { lows = [], highs } of chart.series) {
    const bar = (low, at) => line(x.of(epochs[at].step), y(low), x.of(epochs[at].step), y(highs[at]), COLORS.grey);
    nodes.push(...lows.flatMap((low, at) => (Number.isFinite(low) ? [bar(low, at)] : [])));
  }
  nodes.push(...chart.series.toReversed().map(({ values, color }) => curve(values, color, 1.6)));
  nodes.push(shape("path", { d: `M${PLOT.left} ${above}V${below}H${right}`, fill: "none", stroke: COLORS.ink }));
  for (const value of [chart.bottom, (chart.bottom + chart.top) / 2, chart.top]) {
    nodes.push(line(PLOT.left - 3, y(value), PLOT.left, y(value), COLORS.ink));
    nodes.push(text(String(Number(value.toPrecision(2))), PLOT.left - 5, y(value), { anchor: "end" }));
  }
  for (const step of ticks(x.last, Math.max(2, (right - PLOT.left) / 52))) {
    nodes.push(line(x.of(step), below, x.of(step), below + 3, COLORS.ink), text(String(step), x.of(step), below + 11));
  }
  const size = Math.min(LABEL, (LABEL * (height - 16)) / textWidth(chart.name, LABEL));
  const middle = Math.max((above + below) / 2, textWidth(chart.name, size) / 2 + 4);
  nodes.push(text(chart.name, 9, middle, { size, upright: true }));
  nodes.push(text(SOURCE.time, (PLOT.left + right) / 2, below + 25, { size: LABEL }));

  const cursor = x.of(point.step);
  nodes.push(line(cursor, above - 3, cursor, below, COLORS.ink, { class: "cursor", "stroke-width": 1.5 }));
  for (const { values, color } of chart.series.filter(({ values }) => Number.isFinite(values[now]))) {
    nodes.push(shape("circle", { cx: x.of(epochs[now].step), cy: y(values[now]), r: 3.5, fill: color, stroke: "white" }));
  }
  return { nodes, above, below };
}

/** Draws a view's charts in as many full columns as fit a width. */
function drawCurves(view, width) {
  const { epochs, charts: all } = view;
  const columns = [4, 3, 2].find((count) => all.length % count === 0 && count * NARROWEST_CHART <= width) ?? 1;
  const [each, height] = [width / columns, all.length > 3 ? 150 : 160];
  const last = Math.max(1, epochs.at(-1).step, view.run.points.at(-1).step);
  const length = each - PLOT.left - PLOT.right;
  const x = { last, of: (step) => PLOT.left + (length * step) / last };
  const drawn = all.map((chart) => drawChart(chart, view, x, each, height));
  const placed = (nodes, index) => moved((index % columns) * each, Math.floor(index / columns) * height, nodes);

  return {
    nodes: drawn.map(({ nodes }, index) => placed(nodes, index)),
    width,
    height: height * (all.length / columns),
    stepAt: (across) => (((across % each) - PLOT.left) * last) / length,
    /** A line through every chart at the epoch with an index. */
    probe(epoch) {
      const at = x.of(epochs[epoch].step);
      return drawn.map(({ above, below }, index) => placed([line(at, above, at, below, COLORS.grey)], index));
    },
    /** The values there, in words. */
    values(epoch) {
      const listed = ({ name, series }) => series.map((one) => `${one.readAs ?? name} ${number(one.values[epoch])}`);
      return all.flatMap(listed).join(", ");
    },
  };
}
