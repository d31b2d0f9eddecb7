// What one side shows to keep in step with the other, and what they cannot share.
/* global SOURCE, DATA, nearest, setAt, mismatch, layerNumber, headNumber */
/* exported matchingPoint, withSharedSet, caveats */

/** Runs differ in length, so moments are matched by name, or else by their place between the ends of experiences. */
function matchingPoint(points, point, others) {
  if (points === others) return point;
  const { step, snapshot } = points[point];
  const namesake = (name) => others.findIndex((other) => other.snapshot === name);
  if (snapshot && !snapshot.startsWith("epoch-") && namesake(snapshot) >= 0) return namesake(snapshot);

  const ends = points.filter((end) => end.snapshot?.startsWith("after-") && namesake(end.snapshot) >= 0);
  const shared = ends.map((end) => [end.step, others[namesake(end.snapshot)].step]);
  const marks = [[0, 0], ...shared, [points.at(-1).step, others.at(-1).step]];
  const next = Math.max(1, marks.findIndex(([own]) => own >= step));
  const [[from, otherFrom], [to, otherTo]] = marks.slice(next - 1, next + 1);
  return nearest(others, otherFrom + ((otherTo - otherFrom) * (step - from)) / Math.max(1, to - from));
}

/** The sides may be in different experiences, so the set that the first is training is shown on both. */
function withSharedSet([first, second]) {
  if (second.set !== "") return [first, second];
  const run = DATA.runs[first.run];
  const { name } = run.sets[setAt(run, first, run.points[first.point])];
  const isHeld = DATA.runs[second.run].sets.some((set) => set.name === name);
  return [first, isHeld ? { ...second, shownSet: name } : second];
}

/** Whatever the sides do not share though they are linked, since one model may lack what the other has. */
function caveats([first, second], { linksChoices, linksTime }) {
  if (!second) return "";
  const isOneMoment = first.point.snapshot && first.point.snapshot === second.point.snapshot;
  const linked = {
    layer: linksChoices && (({ choice }) => layerNumber(choice.layer)),
    head: linksChoices && first.run.heads > 1 && (({ choice }) => (choice.head ? headNumber(choice.head) : "mean")),
    "test set": linksChoices && (({ set }) => set),
    [SOURCE.time]: linksTime && !isOneMoment && (({ point }) => point.step),
  };
  const differing = Object.entries(linked).filter(([, value]) => value && value(first) !== value(second));
  const listed = differing.map(([name, value]) => `${name} (${value(first)} and ${value(second)})`).join(", ");
  const lack = listed && `One side has no exact match, so they differ in ${listed}.`;
  return [mismatch([first, second]), lack].join(" ").trim();
}
