// One side of the page: its controls, its figures, and reading values from them.
/* global DATA, nearest, canFollowTraining, shape, canvas, number, title, about, moment, caption */
/* global drawHeatmap, drawCurves */
/* exported Panel */

// The widest heatmap, and the narrowest side that has the curves next to it, for few positions and for many.
const FEW = { positions: 12, widest: 550, beside: 650 };
const MANY = { widest: 670, beside: 900 };
const PLAY_MILLISECONDS = 250;
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const PAGES = { PageUp: -1, PageDown: 1 };

function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}

class Panel {
  /** `changed` is told of each change that the user makes here. */
  constructor(choice, changed) {
    this.node = document.getElementById("panel").content.firstElementChild.cloneNode(true);
    this.changed = changed;
    this.choice = choice;
    this.cell = null;
    this.epoch = null;
    this.playing = null;
    this.offerChoices();
    this.listenToControls();
    this.listenToFigures();
  }

  get run() {
    return DATA.runs[this.choice.run];
  }

  part(selector) {
    return this.node.querySelector(selector);
  }

  control(name) {
    return this.part(`[name=${name}]`);
  }

  /** Takes on a change, as far as this side's run has what it names. */
  adopt(change) {
    const { step } = this.run.points[this.choice.point];
    const choice = Object.assign(this.choice, change);
    const { points, layers, heads, inputs, tested_on } = this.run;
    if ("run" in change) {
      [choice.point, this.cell, this.epoch] = [nearest(points, step), null, null];
      this.offerChoices();
    }
    choice.point = clamp(choice.point, 0, points.length - 1);
    choice.layer = Math.min(choice.layer, layers);
    choice.head = heads > 1 ? Math.min(choice.head, heads) : 0;
    choice.input = inputs > 1 ? Math.min(choice.input, inputs) : 0;
    if (!tested_on.includes(choice.set)) choice.set = canFollowTraining(this.run) ? "" : tested_on[0];
  }

  change(change) {
    this.adopt(change);
    this.changed(this, change);
  }

  offerChoices() {
    const { points, layers, heads, inputs, tested_on } = this.run;
    const numbered = (count, prefix = "") => Array.from({ length: count }, (_, at) => [prefix + (at + 1), at + 1]);
    const withMean = (count, mean, prefix) =>
      count > 1 ? [[mean, 0], ...numbered(count, prefix)] : [[`${prefix}1`, 0]];
    const offers = {
      run: DATA.runs.map(({ run }, index) => [run, index]),
      snapshot: [["(frame)", ""], ...points.flatMap(({ snapshot }, index) => (snapshot ? [[snapshot, index]] : []))],
      layer: numbered(layers),
      head: withMean(heads, "mean", ""),
      set: [...(canFollowTraining(this.run) ? [["being trained", ""]] : []), ...tested_on.map((name) => [name, name])],
      input: withMean(inputs, `mean of ${inputs}`, "chain "),
    };
    for (const [name, options] of Object.entries(offers)) {
      this.control(name).replaceChildren(...options.map(([words, value]) => new Option(words, value)));
    }
    // It only says that the slider is on a frame.
    Object.assign(this.control("snapshot").options[0], { disabled: true, hidden: true });
    this.control("run").parentElement.hidden = DATA.runs.length < 2;
    this.control("point").max = points.length - 1;
    this.control("point").disabled = this.control("play").disabled = points.length < 2;
  }

  listenToControls() {
    for (const control of this.node.querySelectorAll("select, input")) {
      const name = control.name === "snapshot" ? "point" : control.name;
      control.addEventListener("input", () => {
        if (name === "point") this.pause();
        this.change({ [name]: name === "set" ? control.value : Number(control.value) });
      });
    }
    this.control("play").addEventListener("click", () => (this.playing ? this.pause() : this.play()));
  }

  play() {
    const atEnd = () => this.choice.point === this.run.points.length - 1;
    if (atEnd()) this.change({ point: 0 });
    this.control("play").textContent = "Pause";
    this.playing = setInterval(() => {
      this.change({ point: this.choice.point + 1 });
      if (atEnd()) this.pause();
    }, PLAY_MILLISECONDS);
  }

  pause() {
    clearInterval(this.playing);
    this.playing = null;
    this.control("play").textContent = "Play";
  }

  listenToFigures() {
    const place = (event) => {
      const box = event.currentTarget.getBoundingClientRect();
      return [event.clientX - box.left, event.clientY - box.top];
    };
    const stepAt = (event) => this.curves.stepAt(place(event)[0]);
    const epochs = () => this.run.curves.epochs;
    this.listenToFigure(".heatmap", "cell", {
      first: () => [0, 0],
      pointed: (event) => this.heatmap.cellAt(...place(event)),
      moved: (by) => this.cell.map((at, axis) => clamp(at + by[axis], 0, this.view.rows.length - 1)),
    });
    this.listenToFigure(".curves", "epoch", {
      first: () => nearest(epochs(), this.view.point.step),
      pointed: (event) => nearest(epochs(), stepAt(event)),
      moved: ([down, right]) => clamp(this.epoch + right - 10 * down, 0, epochs().length - 1),
    });
    this.part(".curves").addEventListener("click", (event) => {
      this.change({ point: nearest(this.run.points, stepAt(event)) });
    });
  }

  /** Keeps a field at the place in a figure that the pointer or the arrow keys indicate. */
  listenToFigure(selector, field, { first, pointed, moved }) {
    const figure = this.part(selector);
    const go = (place) => {
      this[field] = place;
      this.showValues();
    };
    figure.addEventListener("pointermove", (event) => go(pointed(event)));
    figure.addEventListener("pointerdown", (event) => go(pointed(event)));
    figure.addEventListener("pointerleave", () => figure === document.activeElement || go(null));
    figure.addEventListener("focus", () => go(this[field] ?? first()));
    figure.addEventListener("blur", () => go(null));
    figure.addEventListener("keydown", (event) => {
      if (event.altKey || event.ctrlKey || event.metaKey) return;
      if (event.key in ARROWS) go(this[field] === null ? first() : moved(ARROWS[event.key]));
      else if (event.key in PAGES) this.change({ point: this.choice.point + PAGES[event.key] });
      else return;
      event.preventDefault();
    });
  }

  draw(view, scales) {
    this.view = view;
    for (const [name, value] of Object.entries(this.choice)) this.control(name).value = value;
    this.control("snapshot").value = view.point.snapshot ? this.choice.point : "";
    this.control("point").setAttribute("aria-valuetext", moment(view.point));
    this.part("h2").textContent = title(view);
    this.part(".about").textContent = [about(this.run), ...this.run.notes].join(" ");
    this.part(".when").textContent = moment(view.point);
    this.part(".caption").textContent = caption(view);

    const width = Math.max(200, Math.floor(this.node.getBoundingClientRect().width));
    const sizes = view.rows.length <= FEW.positions ? FEW : MANY;
    const beside = width >= sizes.beside;
    const room = Math.min(sizes.widest, beside ? Math.floor(0.58 * width) : width);
    this.heatmap = drawHeatmap(view, scales.attention, room);
    this.curves = drawCurves(view, scales, beside ? width - this.heatmap.width : width);
    for (const [selector, drawn] of [[".heatmap", this.heatmap], [".curves", this.curves]]) {
      const figure = this.part(selector);
      figure.parentElement.hidden = !drawn;
      if (!drawn) continue;
      figure.parentElement.style.width = `${drawn.width}px`;
      const marks = shape("g", { class: "marks", "pointer-events": "none" });
      figure.replaceChildren(canvas(drawn.width, drawn.height, [...drawn.nodes, marks]));
    }
    this.showValues();
  }

  showValues() {
    const { rows, labels } = this.view;
    const [query, key] = this.cell ?? [];
    this.part(".heatmap .marks").replaceChildren(...(this.cell ? this.heatmap.frame(this.cell) : []));
    this.part(".cell").textContent = this.cell
      ? `Query ${query + 1} (${labels[query]}) to key ${key + 1} (${labels[key]}): ${number(rows[query][key], 4)}`
      : "";
    const epoch = this.run.curves.epochs[this.epoch];
    this.part(".curves .marks")?.replaceChildren(...(epoch ? this.curves.probe(this.epoch) : []));
    this.part(".values").textContent = epoch ? `At ${moment(epoch)}: ${this.curves.values(this.epoch)}` : "";
  }
}
