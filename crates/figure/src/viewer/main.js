// The controls that both sides share, keeping the sides in step, and playing.
/* global DATA, SOURCE, Side, Panel, nearest, viewsOf, mismatch, reading, saveFigure */

const SHARED_CHOICES = ["layer", "head", "set", "input", "score"];
const PLAY_MILLISECONDS = 250;
const element = (id) => document.getElementById(id);
const isTicked = (id) => element(id).checked;

const page = {
  views: [],
  /** The one side that is playing, and its timer. */
  player: null,

  /** The difference has no choices of its own, so a change there is one of both sides. */
  change(side, change) {
    const [leader, follower] = side === panels[1] ? panels.toReversed() : panels;
    leader.adopt(change);
    if ("run" in change) follow(follower, leader, follower.choice);
    else if (side === third) follower.adopt(change);
    else follow(leader, follower, change);
    draw();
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
    this.player = { panel, timer: setInterval(advance, PLAY_MILLISECONDS) };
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

/** Runs may differ in length, so one follows the other to the same share of its steps. */
function follow(leader, follower, change) {
  if (isTicked("link-choices")) {
    follower.adopt(Object.fromEntries(Object.entries(change).filter(([name]) => SHARED_CHOICES.includes(name))));
  }
  if (isTicked("link-time") && "point" in change) {
    const share = leader.points[leader.choice.point].step / Math.max(1, leader.points.at(-1).step);
    follower.adopt({ point: nearest(follower.points, share * follower.points.at(-1).step) });
  }
}

/** Whatever the sides do not share though the boxes say so, since one model may lack what the other has. */
function caveats([first, second]) {
  if (!second) return "";
  const linked = {
    layer: isTicked("link-choices") && (({ choice }) => choice.layer),
    head: isTicked("link-choices") && first.run.heads > 1 && (({ choice }) => choice.head || "mean"),
    "test set": isTicked("link-choices") && (({ set }) => set),
    [SOURCE.time]: isTicked("link-time") && (({ point }) => point.step),
  };
  const differing = Object.entries(linked).filter(([, value]) => value && value(first) !== value(second));
  const listed = differing.map(([name, value]) => `${name} (${value(first)} and ${value(second)})`).join(", ");
  return [mismatch([first, second]), listed && `They are as near as they can be, but differ in ${listed}.`].join(" ").trim();
}

function draw() {
  const isComparing = isTicked("compare");
  if (!isComparing && page.player?.panel === panels[1]) page.pause();
  page.views = viewsOf(panels.slice(0, isComparing ? 2 : 1).map(({ choice }) => choice), {
    order: element("order").value,
    isFitted: element("scale").value === "fitted",
    hidesSpecial: isTicked("hide-special"),
    showsDifference: isTicked("difference"),
  });
  document.body.classList.toggle("comparing", isComparing);
  element("caveats").textContent = caveats(page.views);
  element("reading").textContent = reading(page.views);
  element("hide-special").parentElement.hidden = !page.views.some(({ special }) => special.includes(true));
  // What was saved is no longer what is shown.
  element("source").hidden = true;
  sides.forEach((side, index) => (side.node.hidden = index >= page.views.length));
  page.views.forEach((view, index) => sides[index].draw(view));
}

function start() {
  element("order").append(...SOURCE.orders.options.map(([words, value]) => new Option(words, value)));
  element("order").before(SOURCE.orders.label);
  element("order").parentElement.hidden = !SOURCE.orders.label;
  Object.assign(element("terms"), { textContent: SOURCE.explanations.terms, hidden: !SOURCE.explanations.terms });
  document.querySelector("h1").textContent = SOURCE.heading;
  document.title = `${DATA.runs.map(({ run }) => run).join(" and ")}: ${SOURCE.heading.toLowerCase()}`;
  element("compare").checked = DATA.runs.length > 1;
  // Two sides that open at different moments of their training must stay there.
  const opensAtItsEnd = ({ choice, points }) => points.length < 2 || choice.point === points.length - 1;
  element("link-time").checked = DATA.runs.length > 1 && panels.every(opensAtItsEnd);
  element("link-time").parentElement.hidden = panels.every(({ points }) => points.length < 2);
  element("scale").value = SOURCE.opensFitted() ? "fitted" : "whole";
  document.querySelector("main").append(...sides.map(({ node }) => node));

  for (const id of ["order", "scale", "compare", "difference", "hide-special"]) element(id).addEventListener("change", draw);
  for (const id of ["link-choices", "link-time"]) {
    element(id).addEventListener("change", () => {
      follow(...panels, panels[0].choice);
      draw();
    });
  }
  element("save").addEventListener("click", () => saveFigure(page.views, caveats(page.views)));
  window.addEventListener("resize", draw);
  draw();
}

start();
