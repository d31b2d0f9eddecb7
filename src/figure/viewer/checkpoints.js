// A row of checkpoints: one head's attention on the first input, beside the curves that are followed.
/* global DATA, COLORS, LABEL, unpack, shape, text, line, canvas, shortened, drawHeatmap */

const CURVE = { width: 440, height: 140, left: 58, right: 14, above: 24, below: 22 };
const part = (selector) => document.querySelector(selector);

function pattern(stage, head) {
  const size = DATA.tokens.length;
  const shares = unpack(DATA.attention[stage], head * size * size, size * size);
  return DATA.tokens.map((_, query) => shares.subarray(query * size, (query + 1) * size));
}

/** One estimate or null for each checkpoint, with a cursor at the one that is shown. A click goes to another. */
function drawCurve(name, estimates, stage) {
  const { width, height, left, right, above, below } = CURVE;
  const ends = estimates.flatMap((one) => (one ? [one.mean, one.low ?? one.mean, one.high ?? one.mean] : []));
  const [least, most] = [Math.min(0, ...ends), Math.max(1e-6, ...ends)];
  const gap = (width - left - right) / estimates.length;
  const x = (index) => left + gap * (index + 0.5);
  const y = (value) => height - below - ((height - below - above) * (value - least)) / (most - least);
  const piece = (one, index) => (one ? `${estimates[index - 1] ? "L" : "M"}${x(index)} ${y(one.mean)}` : "");
  const mark = (one, index) => [
    line(x(index), y(one.low ?? one.mean), x(index), y(one.high ?? one.mean), COLORS.grey),
    shape("circle", { cx: x(index), cy: y(one.mean), r: index === stage ? 4 : 2 }),
  ];
  const words = `${shortened(name, LABEL, width - left - 70)}: ${estimates[stage]?.mean.toFixed(3) ?? "–"}`;
  const node = canvas(width, height, [
    text(words, left, 10, { size: LABEL, anchor: "start", class: "value" }),
    line(x(stage), above, x(stage), height - below, COLORS.faint, { "stroke-width": 3 }),
    shape("path", { d: `M${left} ${above}V${height - below}H${width - right}`, fill: "none", stroke: COLORS.ink }),
    ...[least, most].map((value) => text(value.toPrecision(3), left - 5, y(value), { anchor: "end" })),
    text("checkpoints, in order", (left + width) / 2, height - 10),
    shape("path", { d: estimates.map(piece).join(""), fill: "none", stroke: COLORS.ink }),
    ...estimates.flatMap((one, index) => (one ? mark(one, index) : [])),
  ]);
  node.addEventListener("click", (event) => {
    part("#stage").value = Math.floor((event.clientX - node.getBoundingClientRect().left - left) / gap);
    draw();
  });
  return node;
}

function draw() {
  const [stage, head, score] = [Number(part("#stage").value), Number(part("#head").value), part("#score").value];
  part(".when").textContent = DATA.stages[stage].checkpoint;
  const [rows, labels] = [pattern(stage, head), DATA.tokens];
  // No uniform level is marked, since under a causal mask each row has its own.
  const run = { borders: [labels.length, labels.length + 1], causal: true };
  const heatmap = drawHeatmap({ rows, labels, order: "shown", run }, 1, Math.min(620, document.body.clientWidth - 32));
  const drawn = canvas(heatmap.width, heatmap.height, heatmap.nodes);
  drawn.addEventListener("pointermove", (event) => {
    const box = drawn.getBoundingClientRect();
    const [query, key] = heatmap.cellAt(event.clientX - box.left, event.clientY - box.top) ?? [];
    part(".cell").textContent = rows[query] ? `${labels[query]} to ${labels[key]}: ${rows[query][key].toFixed(4)}` : "";
  });
  part(".heatmap").replaceChildren(drawn);

  const plain = (mean) => (mean === null ? null : { mean });
  const curves = [
    [`${DATA.stages[0].heads[head].name}, ${score.replaceAll("_", " ")}`, (one) => plain(one.heads[head][score])],
    [DATA.measure, (one) => one.value],
    ["the circuit's faithfulness", (one) => one.faithfulness],
    ["change of the weights", (one) => plain(one.weight_change)],
  ].filter(([, value]) => DATA.stages.some(value));
  part(".curves").replaceChildren(...curves.map(([name, value]) => drawCurve(name, DATA.stages.map(value), stage)));
}

function start() {
  document.title = part("h1").textContent = DATA.title;
  part(".caption").textContent = `${DATA.caption} The heatmap is of the first input.`;
  const { heads } = DATA.stages[0];
  const scores = Object.keys(heads[0]).filter((key) => !["layer", "head", "name"].includes(key));
  part("#head").append(...heads.map(({ name }, index) => new Option(name, index)));
  part("#score").append(...scores.map((score) => new Option(score.replaceAll("_", " "), score)));
  [part("#head").value, part("#score").value] = [DATA.head, DATA.score];
  part("#stage").max = DATA.stages.length - 1;
  part("#stage").value = DATA.stages.length - 1;
  for (const control of document.querySelectorAll("select, input")) control.addEventListener("input", draw);
  draw();
}

start();
