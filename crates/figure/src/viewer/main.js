// The controls that both sides share, keeping the sides in step, and playing.
/* global DATA, SOURCE, Side, Panel, clamp, viewsOf, mismatch, reading, usage, saveFigure */
/* global matchingPoint, withSharedSet, caveats, readAddress, writeAddress */

const SHARED_CHOICES = ["layer", "head", "set", "input", "score"];
/** In milliseconds: the whole of training, and the least and most that one point is shown. */
const PLAY = { whole: 7000, least: 250, most: 1200 };
const element = (id) => document.getElementById(id);
const isTicked = (id) => element(id).checked;

const page = {
  views: [],
  caveats: "",
  /** The one side that is playing, and its timer. */
  player: null,

  /** The difference has no choices of its own, so a change there is one of both sides. */
  change(side, change) {
    const [leader, follower] = side === panels[1] ? panels.toReversed() : panels;
    leader.adopt(change);
    if ("run" in change) follow(follower, leader, follower.choice);
    else if (side === third) follower.adopt(change);
    else follow(leader, follower, change);
    update();
  },

  seek(side, point) {
    this.pause();
    this.change(side === third ? panels[0] : side, { point });
  },

  /** The sides point together where their cells are the same. */
  point(side, cell) {
    const together = this.views.length > 1 && !mismatch(this.views);
    for (const other of together ? sides.slice(0, this.views.length) : [side]) {
      other.cell = cell;
      other.showValues();
    }
  },

  isPlaying(panel) {
    return this.player !== null && (this.player.panel === panel || isTicked("link-time"));
  },

  pause() {
    clearInterval(this.player?.timer);
    this.player = null;
  },

  playOrPause(panel) {
    const wasPlaying = this.isPlaying(panel);
    this.pause();
    if (wasPlaying) return draw();
    const last = () => panel.points.length - 1;
    const advance = () => {
      if (panel.choice.point + 1 >= last()) this.pause();
      this.change(panel, { point: panel.choice.point + 1 });
    };
    this.player = { panel, timer: setInterval(advance, clamp(PLAY.whole / last(), PLAY.least, PLAY.most)) };
    this.change(panel, { point: panel.choice.point === last() ? 0 : panel.choice.point });
  },
};

function opening(side) {
  const run = Math.min(side, DATA.runs.length - 1);
  const layer = Math.min(...DATA.runs.map(({ layers }) => layers));
  return { run, layer, head: 0, input: 0, ...SOURCE.opening(DATA.runs[run], run === side) };
}

const panels = [0, 1].map((side) => new Panel(page, opening(side)));
const third = new Side(page);
const sides = [...panels, third];

function follow(leader, follower, change) {
  if (isTicked("link-choices")) {
    follower.adopt(Object.fromEntries(Object.entries(change).filter(([name]) => SHARED_CHOICES.includes(name))));
  }
  if (isTicked("link-time") && "point" in change) {
    follower.adopt({ point: matchingPoint(leader.points, leader.choice.point, follower.points) });
  }
}

/** Which columns there are depends on the boxes alone, so that no control moves while it is in use. */
function draw() {
  const [isComparing, showsDifference, linksChoices] = ["compare", "difference", "link-choices"].map(isTicked);
  if (!isComparing && page.player?.panel === panels[1]) page.pause();
  const choices = panels.map(({ choice }) => choice);
  page.views = viewsOf(isComparing ? (linksChoices ? withSharedSet(choices) : choices) : choices.slice(0, 1), {
    order: element("order").value,
    fit: element("scale").value,
    hidesSpecial: isTicked("hide-special"),
    showsDifference,
  });
  page.caveats = caveats(page.views, { linksChoices, linksTime: isTicked("link-time") });
  for (const box of document.querySelectorAll(".link input")) box.disabled = !isComparing;
  element("caveats").textContent = page.caveats;
  element("reading").textContent = reading(page.views);
  element("usage").textContent = usage(page.views);
  // What was saved is no longer what is shown.
  element("source").hidden = true;
  panels[1].node.hidden = !isComparing;
  third.node.hidden = !isComparing || !showsDifference;
  if (page.views.length === 2) third.showAbsence(mismatch(page.views));

  // The figures get the height that the words above them leave.
  page.views.forEach((view, index) => sides[index].showWords(view));
  const room = innerHeight - (panels[0].part(".figures").getBoundingClientRect().top + scrollY);
  const hasCurves = page.views.some(({ charts }) => charts.length);
  page.views.forEach((_, index) => sides[index].drawFigures(room, hasCurves));
}

function update() {
  draw();
  writeAddress(panels);
}

function offerSettings() {
  element("order").append(...SOURCE.orders.options.map(([words, value]) => new Option(words, value)));
  element("order").before(SOURCE.orders.label);
  element("order").parentElement.hidden = !SOURCE.orders.label;
  const hasTime = DATA.runs.some(({ points }) => points.length > 1);
  if (hasTime) element("scale").append(new Option("fit to all moments", "training"));
  element("scale").value = SOURCE.opensFitted() ? "fitted" : "whole";
  const hasSink = DATA.runs.some(({ causal, reads_text }) => causal && reads_text);
  const hasSpecial = ({ sets }) => sets.some(({ inputs }) => inputs.some(({ special }) => special.includes(true)));
  element("hide-special").after(hasSink ? "Hide first and special tokens" : "Hide special tokens");
  element("hide-special").parentElement.hidden = !hasSink && !DATA.runs.some(hasSpecial);
  element("compare").checked = DATA.runs.length > 1;
  // Two sides that open at different moments of their training must stay there.
  const opensAtItsEnd = ({ choice, points }) => points.length < 2 || choice.point === points.length - 1;
  element("link-time").checked = DATA.runs.length > 1 && panels.every(opensAtItsEnd);
  element("link-time").parentElement.hidden = !hasTime;
}

function start() {
  offerSettings();
  Object.assign(element("terms"), { textContent: SOURCE.explanations.terms, hidden: !SOURCE.explanations.terms });
  document.querySelector("h1").textContent = SOURCE.heading;
  document.title = `${DATA.runs.map(({ run }) => run).join(" and ")}: ${SOURCE.heading.toLowerCase()}`;
  document.querySelector("main").append(...sides.map(({ node }) => node));

  for (const id of ["order", "scale", "compare", "difference", "hide-special"]) element(id).addEventListener("change", update);
  for (const id of ["link-choices", "link-time"]) {
    element(id).addEventListener("change", () => {
      follow(...panels, panels[0].choice);
      update();
    });
  }
  element("save").addEventListener("click", () => saveFigure(page.views, page.caveats));
  const showAddress = () => {
    page.pause();
    readAddress(panels);
    draw();
  };
  window.addEventListener("resize", draw);
  window.addEventListener("hashchange", showAddress);
  showAddress();
}

start();
