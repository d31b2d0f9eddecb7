// What a row of checkpoints adds to the viewer: curves of a head's score, the skill, the circuit and the weights.
/* global SOURCE, COLORS, indices, headWords, inWords, scoreOffers */

function scoreNames({ row }) {
  const names = Object.keys(row.stages[0].heads[0]).filter((key) => !["layer", "head", "name"].includes(key));
  return names.filter((name) => row.stages.some(({ heads }) => heads.some((head) => head[name] !== null)));
}

function rowCharts(run, choice) {
  const { stages, measure } = run.row;
  const chart = (name, legend, estimateAt, top = 1e-6) => {
    const [values, lows, highs] = ["mean", "low", "high"].map((end) => stages.map((at) => estimateAt(at)?.[end] ?? NaN));
    const ends = [...values, ...lows, ...highs].filter(Number.isFinite);
    const series = [{ name: legend, color: COLORS.ink, values, lows, highs }];
    return ends.length ? [{ name, bottom: Math.min(0, ...ends), top: Math.max(top, ...ends), series }] : [];
  };
  const heads = indices(choice.head, run.heads).map((head) => (choice.layer - 1) * run.heads + head);
  const score = (stage) => heads.reduce((sum, at) => sum + (stage.heads[at][choice.score] ?? NaN), 0) / heads.length;
  // The axis holds every head's score, so that heads can be compared.
  const highest = Math.max(1e-6, ...stages.map((stage) => Math.max(...stage.heads.map((head) => head[choice.score] ?? 0))));
  return [
    ...chart(inWords(choice.score), headWords(run, choice), (stage) => ({ mean: score(stage) }), highest),
    ...chart(measure, "the skill", (stage) => stage.value),
    ...chart("faithfulness", "the circuit", (stage) => stage.faithfulness),
    ...chart("relative change", "the weights", (stage) => ({ mean: stage.weight_change })),
  ];
}

Object.assign(SOURCE, {
  namesMoments: true,

  /** A row opens at its end, on the head that is followed; and is compared with its start. */
  opening({ row, heads, points }, isOwn) {
    const point = isOwn ? points.length - 1 : 0;
    return { point, layer: Math.floor(row.head / heads) + 1, head: (row.head % heads) + 1, score: row.score };
  },

  offers: (run) => scoreOffers(scoreNames(run)),

  score: ({ run, choice }, { layer, head }) => run.row.stages[choice.point].heads[(layer - 1) * run.heads + head - 1][choice.score],

  describe: ({ run, choice, point }) => ({
    epochs: run.points,
    charts: rowCharts(run, choice),
    file: `${point.snapshot}-${choice.score}`,
  }),
});
