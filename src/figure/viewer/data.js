// The embedded runs, and the numbers behind one choice among them.
/* global DATA, unpack */
/* exported nearest, canFollowTraining, resolve, scalesOf */

/** The indices that a choice stands for: a number from 1, or 0 for all. */
function indices(choice, count) {
  return choice ? [choice - 1] : [...Array(count).keys()];
}

/** The index of the point or epoch that is closest to a step. */
function nearest(moments, step) {
  const distance = (index) => Math.abs(moments[index].step - step);
  return moments.reduce((best, _, index) => (distance(index) < distance(best) ? index : best), 0);
}

/** The mean of the chosen heads and chains, as rows of queries. */
function pattern(run, set, choice, order) {
  const size = set.chains[0].places.length;
  const rows = Array.from({ length: size }, () => new Float64Array(size));
  const [inputs, heads] = [indices(choice.input, run.inputs), indices(choice.head, run.heads)];
  for (const input of inputs) {
    const places = set.chains[input].places.map((place, shown) => (order === "chain" ? place : shown));
    for (const head of heads) {
      const map = (input * run.layers + choice.layer - 1) * run.heads + head;
      unpack(set.attention[choice.point], map * size * size, size * size).forEach((share, cell) => {
        rows[places[Math.floor(cell / size)]][places[cell % size]] += share / (inputs.length * heads.length);
      });
    }
  }
  return rows;
}

function labels(look, chain, order) {
  if (!chain) return look.mean_labels[order];
  return order === "shown" ? chain.labels : chain.labels.map((_, at) => chain.labels[chain.places.indexOf(at)]);
}

/** The mean attention that clauses, from some index on, give to another, in a pattern in chain order. */
function mass(rows, borders, first, target) {
  const queries = rows.slice(borders[first], borders.at(-1));
  const given = queries.map((row, index) => {
    const clause = target(borders.findLastIndex((border) => border <= borders[first] + index));
    return row.slice(borders[clause], borders[clause + 1]).reduce((sum, share) => sum + share);
  });
  return given.reduce((sum, share) => sum + share, 0) / given.length;
}

function accuracyCurve({ curves }, set, position) {
  const epochs = curves.epochs.length;
  return unpack(curves.accuracy, (set * curves.positions.length + position) * epochs, epochs);
}

function signatureCurve(run, set, kind, layer, head) {
  const [epochs, kinds] = [run.curves.epochs.length, Object.keys(run.uniform)];
  const first = ((set * kinds.length + kinds.indexOf(kind)) * run.layers + layer) * run.heads;
  const heads = indices(head, run.heads).map((at) => unpack(run.curves.signatures, (first + at) * epochs, epochs));
  return heads[0].map((_, epoch) => heads.reduce((sum, curve) => sum + curve[epoch], 0) / heads.length);
}

/** Whether there is a choice of sets, among them that of every experience. */
function canFollowTraining({ tested_on, points, curves }) {
  const held = ({ trained_on }) => tested_on.includes(String(trained_on));
  return tested_on.length > 1 && points.every(held) && curves.epochs.every(held);
}

/** All that is drawn for a choice. With no set chosen, it is at each moment the one then being trained. */
function resolve(choice, order) {
  const [run, look] = [DATA.runs[choice.run], DATA.looks[choice.run]];
  const setAt = ({ trained_on }) => run.tested_on.indexOf(choice.set || String(trained_on));
  const joined = (curveOn) => {
    const curves = [];
    return run.curves.epochs.map(setAt).map((set, epoch) => (curves[set] ??= curveOn(set))[epoch]);
  };
  const byLayer = (kind) =>
    look.layer_colors.map((_, layer) => joined((set) => signatureCurve(run, set, kind, layer, choice.head)));
  const point = run.points[choice.point];
  const set = run.sets[setAt(point)];
  const inChainOrder = pattern(run, set, choice, "chain");
  return {
    run,
    point,
    choice,
    order,
    setName: run.tested_on[setAt(point)],
    chance: joined((set) => run.curves.epochs.map(() => run.sets[set].chance)),
    layerColor: look.layer_colors[choice.layer - 1],
    rows: order === "chain" ? inChainOrder : pattern(run, set, choice, order),
    labels: labels(look, set.chains[run.inputs === 1 ? 0 : choice.input - 1], order),
    masses: {
      previous_clause_mass: mass(inChainOrder, run.borders, 1, (clause) => clause - 1),
      first_clause_mass: mass(inChainOrder, run.borders, 2, () => 0),
    },
    accuracy: run.curves.positions.map((_, position) => joined((set) => accuracyCurve(run, set, position))),
    signatures: Object.fromEntries(Object.keys(run.uniform).map((kind) => [kind, byLayer(kind)])),
  };
}

/** The tops of the scales, in tenths. Views share them, so that a colour or a height means the same in each. */
function scalesOf(views, fitted) {
  const most = (values) => values.reduce((top, value) => (value > top ? value : top), 0.1);
  const top = (lists) => Math.min(1, Math.ceil(10 * most(lists.map(most))) / 10);
  const signature = (kind) => top(views.flatMap((view) => [[view.run.uniform[kind]], ...view.signatures[kind]]));
  return {
    attention: fitted ? top(views.flatMap((view) => view.rows)) : 1,
    ...Object.fromEntries(Object.keys(views[0].signatures).map((kind) => [kind, signature(kind)])),
  };
}
