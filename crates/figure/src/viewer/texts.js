// A page of any models on texts, or of a row of checkpoints: its choices, and the numbers and words for each.
/* global DATA, COLORS, unpack, indices, zeros, numbered, withMean, headWords, quoted */
/* exported TEXTS */

function textPattern(choice) {
  const run = DATA.runs[choice.run];
  const size = run.texts[choice.input - 1].labels.length;
  const [rows, heads] = [zeros(size), indices(choice.head, run.heads)];
  for (const head of heads) {
    const first = ((choice.layer - 1) * run.heads + head) * size * size;
    const shares = unpack(run.attention[choice.point][choice.input - 1], first, size * size);
    rows.forEach((row, query) => row.forEach((_, key) => (row[key] += shares[query * size + key] / heads.length)));
  }
  return rows;
}

function checkpoints(run) {
  return run.checkpoints.map((snapshot, index) => ({ step: index + 1, snapshot }));
}

function scoreNames({ row }) {
  return Object.keys(row?.stages[0].heads[0] ?? {}).filter((key) => !["layer", "head", "name"].includes(key));
}

function rowCharts(run, choice) {
  const { stages, measure } = run.row;
  const chart = (name, legend, estimateAt) => {
    const [values, lows, highs] = ["mean", "low", "high"].map((end) => stages.map((at) => estimateAt(at)?.[end] ?? NaN));
    const ends = [...values, ...lows, ...highs].filter(Number.isFinite);
    const series = [{ name: legend, color: COLORS.ink, values, lows, highs }];
    return ends.length ? [{ name, bottom: Math.min(0, ...ends), top: Math.max(1e-6, ...ends), series }] : [];
  };
  const heads = indices(choice.head, run.heads).map((head) => (choice.layer - 1) * run.heads + head);
  const score = (stage) => heads.reduce((sum, at) => sum + (stage.heads[at][choice.score] ?? NaN), 0) / heads.length;
  return [
    ...chart(choice.score.replaceAll("_", " "), headWords(run, choice), (stage) => ({ mean: score(stage) })),
    ...chart(measure, "the skill", (stage) => stage.value),
    ...chart("faithfulness", "the circuit", (stage) => stage.faithfulness),
    ...chart("relative change", "the weights", (stage) => ({ mean: stage.weight_change })),
  ];
}

const TEXTS = {
  heading: "Attention",
  time: "checkpoint",
  points: checkpoints,
  moment: ({ step, snapshot }) => `checkpoint ${step} (${snapshot})`,
  pattern: textPattern,
  opensFitted: () => DATA.runs.some(({ texts }) => texts[0].labels.length > 64),

  /** A row opens at its end, on the head that is followed; and is compared with its start. */
  opening({ row, heads, checkpoints }, isOwn) {
    if (!row) return { point: 0, head: 1 };
    const point = isOwn ? checkpoints.length - 1 : 0;
    return { point, layer: Math.floor(row.head / heads) + 1, head: (row.head % heads) + 1, score: row.score };
  },

  offers: (run) => ({
    layer: numbered(run.layers),
    head: withMean(run.heads, "mean", ""),
    input: run.texts.map(({ text }, index) => [quoted(text, 40), index + 1]),
    score: scoreNames(run).map((name) => [name.replaceAll("_", " "), name]),
  }),

  describe(choice) {
    const run = DATA.runs[choice.run];
    const { text, labels, special } = run.texts[choice.input - 1];
    return {
      labels,
      special,
      borders: [],
      arranged: "",
      input: text,
      epochs: run.row ? checkpoints(run) : [],
      charts: run.row ? rowCharts(run, choice) : [],
      title: `${run.checkpoints[choice.point]}: attention in ${headWords(run, choice)}`,
      caption: `The input is ${quoted(text, 160)}.`,
      about: run.row ? `${run.run}. ${run.about}` : run.about,
      file: run.row ? `${run.checkpoints[choice.point]}-${choice.score}` : "text",
    };
  },
};
