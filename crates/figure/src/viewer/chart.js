// Curves over training, with a cursor at the heatmap's moment.
/* global COLORS, SMALL, SOURCE, shape, text, line, moved, textWidth, shortened, number, nearest, clamp */
/* exported NARROWEST_CHART, CHART_HEIGHT, drawCurves */

const PLOT = { left: 44, right: 16, below: 32, legendRow: 12, type: 10, tallest: 210 };
const NARROWEST_CHART = 180;
const CHART_HEIGHT = 140;
const DASHED = { "stroke-dasharray": "5 3" };

/** The steps to mark on an axis of some length, with their words: round numbers, or the names of checkpoints. */
function ticks(epochs, last, length) {
  if (SOURCE.namesMoments) {
    const widest = Math.max(...epochs.map(({ snapshot }) => textWidth(snapshot, PLOT.type)));
    const room = Math.min(widest, length / 2) + 6;
    const every = Math.ceil((room * epochs.length) / length);
    const named = epochs.filter((_, at) => (epochs.length - 1 - at) % every === 0);
    return named.map(({ step, snapshot }) => [step, shortened(snapshot, PLOT.type, room - 6)]);
  }
  const most = Math.max(2, length / 52);
  const power = 10 ** Math.floor(Math.log10(Math.max(1, last / most)));
  const gap = power * [1, 2, 5, 10].find((factor) => last / (power * factor) <= most);
  return Array.from({ length: Math.floor(last / gap) + 1 }, (_, index) => [index * gap, String(index * gap)]);
}

/** Entries above the plot, so that they hide no data. `now` indexes the values that they give. */
function legend({ series, level }, now, width) {
  const entries = series.map(({ name, color, values }) => [`${name}: `, number(values[now], 2), color, {}]);
  if (level) entries.push([level.name, "", COLORS.grey, DASHED]);
  const left = 18;
  let [x, y] = [left, 9];
  const nodes = entries.flatMap(([name, value, color, dash]) => {
    // Every value gets the same room, so that nothing jumps while sliding.
    const room = 20 + textWidth(name + (value && "00.00"), PLOT.type);
    if (x > left && x + room - 6 > width) [x, y] = [left, y + PLOT.legendRow];
    const start = x;
    x += room;
    const mark = line(start, y, start + 11, y, color, { "stroke-width": 2, ...dash });
    return [mark, text(name + value, start + 14, y, { anchor: "start", size: PLOT.type })];
  });
  return { nodes, height: y + 12 };
}

function drawChart(chart, { epochs, point }, x, width, height) {
  const [nodes, above] = [[], legend(chart, 0, width).height];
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
    nodes.push(text(String(Number(value.toPrecision(3))), PLOT.left - 5, y(value), { anchor: "end", size: PLOT.type }));
  }
  for (const [step, words] of ticks(epochs, x.last, right - PLOT.left)) {
    nodes.push(line(x.of(step), below, x.of(step), below + 3, COLORS.ink));
    nodes.push(text(words, x.of(step), below + 10, { size: PLOT.type, class: "moment" }));
  }
  const size = Math.min(SMALL, (SMALL * (height - 8)) / textWidth(chart.name, SMALL));
  const middle = clamp((above + below) / 2, textWidth(chart.name, size) / 2 + 4, height - textWidth(chart.name, size) / 2 - 4);
  nodes.push(text(chart.name, 8, middle, { size, upright: true }));
  const cursor = x.of(point.step);
  nodes.push(line(cursor, above - 3, cursor, below, COLORS.ink, { class: "cursor", "stroke-width": 1.5 }));

  const marks = (probed) => {
    // Nothing is logged at the start, or at a snapshot within an epoch.
    const now = probed ?? nearest(epochs, point.step);
    const { step } = epochs[now];
    const isElsewhere = step !== point.step && !SOURCE.namesMoments;
    const title = isElsewhere ? `step (${probed === null ? "nearest logged" : "values at"}: ${step})` : SOURCE.time;
    const dot = ({ values, color }) => shape("circle", { cx: x.of(step), cy: y(values[now]), r: 3.5, fill: color, stroke: "white" });
    return [
      ...legend(chart, now, width).nodes,
      text(title, (PLOT.left + right) / 2 - 4, below + 23, { size: PLOT.type }),
      ...(probed === null ? [] : [line(x.of(step), above, x.of(step), below, COLORS.grey)]),
      ...chart.series.filter(({ values }) => Number.isFinite(values[now])).map(dot),
    ];
  };
  return { nodes, marks };
}

/** Draws a view's charts in columns within a width. Given a height, they fill it; otherwise each is as low as can be read. */
function drawCurves(view, width, room = 0) {
  const { epochs, charts: all } = view;
  const most = clamp(Math.floor(width / NARROWEST_CHART), 1, all.length);
  const rows = clamp(Math.floor(room / CHART_HEIGHT), Math.ceil(all.length / most), all.length);
  const columns = Math.ceil(all.length / rows);
  const usedRows = Math.ceil(all.length / columns);
  const [each, height] = [width / columns, clamp(Math.floor(room / usedRows), CHART_HEIGHT, PLOT.tallest)];
  // Checkpoints count from 1, and stand clear of the ends so that their names fit.
  const end = Math.max(1, epochs.at(-1).step, view.run.points.at(-1).step);
  const [first, last] = SOURCE.namesMoments ? [0.5, end + 0.5] : [0, end];
  const length = each - PLOT.left - PLOT.right;
  const x = { last, of: (step) => PLOT.left + (length * (step - first)) / (last - first) };
  const drawn = all.map((chart) => drawChart(chart, view, x, each, height));
  const placed = (nodes, index) => moved((index % columns) * each, Math.floor(index / columns) * height, nodes);

  return {
    nodes: drawn.map(({ nodes }, index) => placed(nodes, index)),
    width,
    height: height * usedRows,
    stepAt: (across) => first + (((across % each) - PLOT.left) * (last - first)) / length,
    /** The legends and dots, at the epoch with an index; or, for null, at the heatmap's moment. */
    marks: (probed) => drawn.map(({ marks }, index) => placed(marks(probed), index)),
    /** The values there, in words. */
    values(epoch) {
      const listed = ({ name, series }) => series.map((one) => `${one.readAs ?? name} ${number(one.values[epoch])}`);
      return all.flatMap(listed).join(", ");
    },
  };
}
