// The curves of accuracy and signatures over training, with a cursor at the heatmap's step.
/* global COLORS, LABEL, SMALL, SIGNATURE_NAMES, shape, text, line, moved, textWidth, number */
/* exported drawCurves */

const PLOT = { left: 50, right: 18, below: 36, legendRow: 14 };
const NARROWEST_CHART = 290;
const DASHED = { "stroke-dasharray": "5 3" };

/** What each chart of a view holds. */
function charts(view, scales) {
  const [run, layer] = [view.run, view.choice.layer];
  const accuracy = {
    name: "accuracy",
    level: { name: "chance", values: view.chance },
    top: 1,
    others: [],
    series: run.curves.positions.map((position, index) => ({
      name: `a${position}`,
      color: COLORS.positions[index],
      values: view.accuracy[index],
    })),
  };
  const signature = (kind) => ({
    name: SIGNATURE_NAMES[kind],
    level: { name: "uniform", values: run.curves.epochs.map(() => run.uniform[kind]) },
    top: scales[kind],
    others: view.signatures[kind].filter((_, index) => index + 1 !== layer),
    series: [{ name: `layer ${layer}`, color: view.layerColor, values: view.signatures[kind][layer - 1] }],
  });
  // Where a clause is one token, its concentration is its mass.
  const repeats = (kind) => kind === "first_clause_concentration" && run.borders[1] - run.borders[0] === 1;
  const kinds = Object.keys(run.uniform).filter((kind) => run.uniform[kind] !== null && !repeats(kind));
  return [accuracy, ...kinds.map(signature)];
}

/** Round steps from 0, no more than so many. */
function ticks(last, most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, last / most)));
  const gap = power * [1, 2, 5, 10].find((factor) => last / (power * factor) <= most);
  return Array.from({ length: Math.floor(last / gap) + 1 }, (_, index) => index * gap);
}

/** Entries above the plot, so that they hide no data. `now` indexes the values that they give. */
function legend({ series, level }, now, width) {
  const entries = series.map(({ name, color, values }) => [`${name}: ${number(values[now], 2)}`, color, {}]);
  let [x, y] = [PLOT.left, 12];
  const nodes = [...entries, [level.name, COLORS.grey, DASHED]].flatMap(([words, color, dash]) => {
    // Room is kept for a number even where there is none, so that nothing jumps while sliding.
    const room = 26 + textWidth(words.replace("–", "0.00"), SMALL);
    if (x > PLOT.left && x + room - 9 > width) [x, y] = [PLOT.left, y + PLOT.legendRow];
    const start = x;
    x += room;
    const mark = line(start, y, start + 13, y, color, { "stroke-width": 2, ...dash });
    return [mark, text(words, start + 17, y, { anchor: "start" })];
  });
  return { nodes, height: y + 12 };
}

function drawChart(chart, { run, point }, x, width, height) {
  const { epochs } = run.curves;
  const now = epochs.findIndex((epoch) => epoch.step === point.step);
  const { nodes, height: above } = legend(chart, now, width);
  const [right, below] = [width - PLOT.right, height - PLOT.below];
  const y = (value) => below - ((below - above) * value) / chart.top;
  const curve = (values, stroke, thickness, dash = { "stroke-linecap": "round" }) => {
    const piece = (value, at) => {
      const place = `${x.of(epochs[at].step).toFixed(1)} ${y(value).toFixed(1)}`;
      return Number.isNaN(value) ? "" : Number.isFinite(values[at - 1]) ? `L${place}` : `M${place}h0`;
    };
    const pen = { fill: "none", "stroke-width": thickness, "stroke-linejoin": "round", ...dash };
    return shape("path", { d: Array.from(values, piece).join(""), stroke, ...pen });
  };

  nodes.push(...chart.others.map((values) => curve(values, COLORS.faint, 1)));
  for (const { step } of epochs.filter((epoch, at) => epochs[at + 1]?.trained_on > epoch.trained_on)) {
    nodes.push(line(x.of(step), above, x.of(step), below, COLORS.grey, { "stroke-dasharray": "1.3 2.2" }));
  }
  nodes.push(curve(chart.level.values, COLORS.grey, 1, DASHED));
  nodes.push(...chart.series.toReversed().map(({ values, color }) => curve(values, color, 1.6)));
  nodes.push(shape("path", { d: `M${PLOT.left} ${above}V${below}H${right}`, fill: "none", stroke: COLORS.ink }));
  for (const value of [0, chart.top / 2, chart.top]) {
    nodes.push(line(PLOT.left - 3, y(value), PLOT.left, y(value), COLORS.ink));
    nodes.push(text(String(Number(value.toFixed(2))), PLOT.left - 5, y(value), { anchor: "end" }));
  }
  for (const step of ticks(x.last, Math.max(2, (right - PLOT.left) / 52))) {
    nodes.push(line(x.of(step), below, x.of(step), below + 3, COLORS.ink), text(String(step), x.of(step), below + 11));
  }
  const size = Math.min(LABEL, (LABEL * (height - 16)) / textWidth(chart.name, LABEL));
  const middle = Math.max((above + below) / 2, textWidth(chart.name, size) / 2 + 4);
  nodes.push(text(chart.name, 9, middle, { size, upright: true }));
  nodes.push(text("step", (PLOT.left + right) / 2, below + 25, { size: LABEL }));

  const cursor = x.of(point.step);
  nodes.push(line(cursor, above - 3, cursor, below, COLORS.ink, { class: "cursor", "stroke-width": 1.5 }));
  for (const { values, color } of chart.series.filter(({ values }) => Number.isFinite(values[now]))) {
    nodes.push(shape("circle", { cx: cursor, cy: y(values[now]), r: 3.5, fill: color, stroke: "white" }));
  }
  return { nodes, above, below };
}

/** Draws a view's charts in as many full columns as fit a width; null if the run has logged nothing. */
function drawCurves(view, scales, width) {
  const { points, curves } = view.run;
  if (!curves.epochs.length) return null;
  const all = charts(view, scales);
  const columns = [4, 3, 2].find((count) => all.length % count === 0 && count * NARROWEST_CHART <= width) ?? 1;
  const [each, height] = [width / columns, all.length > 3 ? 150 : 160];
  const [last, length] = [Math.max(1, curves.epochs.at(-1).step, points.at(-1).step), each - PLOT.left - PLOT.right];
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
      const at = x.of(curves.epochs[epoch].step);
      return drawn.map(({ above, below }, index) => placed([line(at, above, at, below, COLORS.grey)], index));
    },
    /** The values there, in words. */
    values(epoch) {
      const listed = ({ name, series }) =>
        series.map((one) => `${name === "accuracy" ? one.name : name} ${number(one.values[epoch])}`);
      return all.flatMap(listed).join(", ");
    },
  };
}
