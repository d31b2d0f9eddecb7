// The controls that both sides share, and keeping the sides in step.
/* global DATA, Panel, resolve, nearest, scalesOf, saveFigure */

const SHARED_CHOICES = ["layer", "head", "set", "input"];
const setting = (id) => document.getElementById(id);

/** The end of a run, in its last layer. A single run is compared with the end of its first experience. */
function opening(side) {
  const run = Math.min(side, DATA.runs.length - 1);
  const { points, layers } = DATA.runs[run];
  const earlier = Math.max(0, points.findIndex(({ snapshot }) => snapshot === "after-1"));
  return { run, point: run === side ? points.length - 1 : earlier, layer: layers, head: 0, set: "", input: 0 };
}

const panels = [0, 1].map((side) => new Panel(opening(side), changed));

function shown() {
  const sides = panels.slice(0, setting("compare").checked ? 2 : 1);
  const views = sides.map((panel) => resolve({ ...panel.choice }, setting("order").value));
  return { views, scales: scalesOf(views, setting("scale").value === "fitted") };
}

function draw() {
  const { views, scales } = shown();
  document.body.classList.toggle("comparing", views.length > 1);
  panels[1].node.hidden = views.length < 2;
  if (views.length < 2) panels[1].pause();
  views.forEach((view, side) => panels[side].draw(view, scales));
}

/** Runs may differ in length, so one follows the other to the same share of its steps. */
function matchingPoint(leader, follower) {
  const [ours, theirs] = [leader.run.points, follower.run.points];
  return nearest(theirs, (ours[leader.choice.point].step / Math.max(1, ours.at(-1).step)) * theirs.at(-1).step);
}

function changed(leader, change) {
  const follower = panels.find((panel) => panel !== leader);
  if (setting("link-choices").checked) {
    follower.adopt(Object.fromEntries(Object.entries(change).filter(([name]) => SHARED_CHOICES.includes(name))));
  }
  if (setting("link-time").checked && "point" in change) follower.adopt({ point: matchingPoint(leader, follower) });
  draw();
}

function start() {
  document.title = `${DATA.runs.map(({ run }) => run).join(" and ")}: attention over training`;
  setting("compare").checked = setting("link-time").checked = DATA.runs.length > 1;
  // Spread over many tokens, attention would be all dark on a scale up to 1.
  setting("scale").value = DATA.runs.every(({ encoding }) => encoding === "compact") ? "whole" : "fitted";
  panels.forEach((panel) => panel.adopt({ layer: Math.min(...panels.map(({ run }) => run.layers)) }));
  document.querySelector("main").append(...panels.map((panel) => panel.node));

  for (const id of ["order", "scale", "compare"]) setting(id).addEventListener("change", draw);
  for (const id of ["link-choices", "link-time"]) {
    setting(id).addEventListener("change", () => changed(panels[0], panels[0].choice));
  }
  setting("save").addEventListener("click", () => {
    const { views, scales } = shown();
    saveFigure(views, scales);
  });
  window.addEventListener("resize", draw);
  draw();
}

start();
