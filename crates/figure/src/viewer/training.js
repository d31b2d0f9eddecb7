// What the pages of all runs share: the curves of signatures, and following the test set that is being trained.
/* global SOURCE, unpack, indices, nearest, roundedUp, setAt, shownSetOf, layerWords */
/* exported followed, signatureChart, setOffers */

/** Where one head's curve begins among the signatures. Layers and heads count from 0 here. */
function signatureStart({ curves: { epochs, kinds }, layers, heads }, set, kind, layer, head) {
  return (((set * kinds.length + kinds.indexOf(kind)) * layers + layer) * heads + head) * epochs.length;
}

function signatureCurve(run, set, kind, layer, head) {
  const { epochs, signatures } = run.curves;
  const heads = indices(head, run.heads).map((at) => unpack(signatures, signatureStart(run, set, kind, layer, at), epochs.length));
  return heads[0].map((_, epoch) => heads.reduce((sum, curve) => sum + curve[epoch], 0) / heads.length);
}

/** One curve, which at each epoch is that of the set that is chosen then. Its line restarts where the set changes. */
function followed(run, choice, curveOn) {
  const [curves, sets] = [[], run.curves.epochs.map((epoch) => setAt(run, choice, epoch))];
  const values = sets.map((set, at) => (curves[set] ??= curveOn(set))[at]);
  return Object.assign(values, { restarts: sets.map((set, at) => set !== sets[at - 1]) });
}

/** A signature in the chosen layer, beside the other layers. `uniformOn` gives its uniform level on a set. */
function signatureChart(run, choice, kind, name, uniformOn) {
  const colors = run.layer_colors;
  const layers = colors.map((_, layer) => followed(run, choice, (set) => signatureCurve(run, set, kind, layer, choice.head)));
  const uniform = followed(run, choice, (set) => run.curves.epochs.map(() => uniformOn(set) ?? NaN));
  return {
    name,
    level: { name: "uniform", values: uniform },
    top: roundedUp([uniform, ...layers], 0.1),
    others: layers.filter((_, index) => index + 1 !== choice.layer),
    series: [{ name: layerWords(choice.layer), color: colors[choice.layer - 1], values: layers[choice.layer - 1] }],
  };
}

/** The menu of test sets. The one being trained is offered if there is a choice, and every experience has its set. */
function setOffers(run) {
  const isHeld = (moment) => setAt(run, {}, moment) >= 0;
  const canFollow = run.sets.length > 1 && run.points.every(isHeld) && run.curves.epochs.every(isHeld);
  return [...(canFollow ? [["being trained", ""]] : []), ...run.sets.map(({ name }) => [name, name])];
}

Object.assign(SOURCE, {
  heading: "Attention over training",
  time: "step",

  /** The signature that was logged nearest to the heatmap's moment, on the heatmap's set. */
  score({ run, choice, point }, { layer, head }) {
    const { epochs, kinds, signatures } = run.curves;
    if (!epochs.length || !kinds.includes(choice.score)) return NaN;
    const first = signatureStart(run, shownSetOf(choice), choice.score, layer - 1, head - 1);
    return unpack(signatures, first + nearest(epochs, point.step), 1)[0];
  },

  /** A single run is compared with the end of its first experience, or else with its start. */
  opening({ points, opens_at }, isOwn) {
    const earlier = points.slice(0, -1).findIndex(({ snapshot }) => snapshot === "after-1");
    return { point: isOwn ? nearest(points, opens_at ?? points.at(-1).step) : Math.max(0, earlier) };
  },
});
