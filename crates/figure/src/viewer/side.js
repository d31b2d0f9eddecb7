// One column of the page: its figures, and reading values from them.
/* global moment, nearest, clamp, shape, canvas, number, arrange, drawHeatmap, drawCurves, drawOverview */
/* global showTokens, lightTokens, showRanking, rankWords, canInspect, showInspection */
/* exported Side */

const LONGEST_TOKEN = 16;
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const PAGES = { PageUp: -1, PageDown: 1 };

function place(event) {
  const box = event.currentTarget.getBoundingClientRect();
  return [event.clientX - box.left, event.clientY - box.top];
}

class Side {
  /** `page` is told of each change that the user makes here, and of each cell that is pointed at. */
  constructor(page) {
    this.node = document.getElementById("side").content.firstElementChild.cloneNode(true);
    Object.assign(this, { page, cell: null, epoch: null, tile: null });
    this.listenToPattern();
    this.listenToCurves();
    this.listenToOverview();
  }

  part(selector) {
    return this.node.querySelector(selector);
  }

  listenToPattern() {
    const go = (cell) => this.page.point(this, cell);
    this.listenToFigure(".heatmap", go, {
      pointed: (event) => this.heatmap.cellAt(...place(event)),
      moved: (by) => this.cell?.map((at, axis) => clamp(at + by[axis], 0, this.view.rows.length - 1)) ?? [0, 0],
    });
    const tokens = this.part(".tokens");
    tokens.addEventListener("pointerover", ({ target }) => {
      if (target !== tokens) go([Array.from(tokens.children).indexOf(target), null]);
    });
    tokens.addEventListener("pointerleave", () => go(null));
  }

  listenToCurves() {
    const stepAt = (event) => this.curves.stepAt(place(event)[0]);
    const go = (epoch) => {
      this.epoch = epoch;
      this.showValues();
    };
    this.listenToFigure(".curves", go, {
      pointed: (event) => nearest(this.view.epochs, stepAt(event)),
      moved: ([down, right]) =>
        this.epoch === null
          ? nearest(this.view.epochs, this.view.point.step)
          : clamp(this.epoch + right - 10 * down, 0, this.view.epochs.length - 1),
    });
    this.part(".curves").addEventListener("click", (event) => {
      this.page.seek(this, nearest(this.view.run.points, stepAt(event)));
    });
  }

  listenToOverview() {
    const overview = this.part(".overview");
    const go = (tile) => {
      this.tile = tile;
      this.showValues();
    };
    overview.addEventListener("pointermove", (event) => go(this.headAt(...place(event))));
    overview.addEventListener("pointerleave", () => go(null));
    overview.addEventListener("click", (event) => {
      const [tile, { layer, head }] = [this.headAt(...place(event)), this.view.choice];
      const isOpen = tile?.layer === layer && tile.head === (head || 1);
      if (isOpen && canInspect(this.view)) showInspection(this.view);
      else if (tile) this.page.change(this, tile);
    });
    this.part(".inspect").addEventListener("click", () => showInspection(this.view));
    this.part(".ranking").addEventListener("click", ({ target: { dataset } }) => {
      if (dataset.layer) this.page.change(this, { layer: Number(dataset.layer), head: Number(dataset.head) });
    });
  }

  /** Tells `go` of the place in a figure that the pointer or the arrow keys indicate. */
  listenToFigure(selector, go, { pointed, moved }) {
    const figure = this.part(selector);
    figure.addEventListener("pointermove", (event) => go(pointed(event)));
    figure.addEventListener("pointerdown", (event) => go(pointed(event)));
    figure.addEventListener("pointerleave", () => figure === document.activeElement || go(null));
    figure.addEventListener("focus", () => go(moved([0, 0])));
    figure.addEventListener("blur", () => go(null));
    figure.addEventListener("keydown", (event) => {
      if (event.altKey || event.ctrlKey || event.metaKey) return;
      if (event.key in ARROWS) go(moved(ARROWS[event.key]));
      else if (event.key in PAGES) this.page.seek(this, this.view.choice.point + PAGES[event.key]);
      else return;
      event.preventDefault();
    });
  }

  get width() {
    return Math.max(200, Math.floor(this.node.getBoundingClientRect().width));
  }

  /** The column of the difference keeps its place while there is none, and says why. */
  showAbsence(reason) {
    this.part(".absence").textContent = reason && `There is no difference to show. ${reason}`;
    this.part(".absence").hidden = !reason;
    for (const part of [".ranking", ".heading", ".tokens", ".below"]) this.part(part).hidden = Boolean(reason);
  }

  showWords(view) {
    this.view = view;
    this.showAbsence(null);
    this.part("h2").textContent = this.part("h2").title = (view.letter ?? "") + view.title;
    Object.assign(this.part(".inspect"), { hidden: view.isDifference || !view.run.reads_text, disabled: !canInspect(view) });
    this.part(".caption").textContent = view.caption;
    this.part(".about").textContent = view.isDifference ? "" : [view.about, ...view.run.notes].join(" ");
    showTokens(this.part(".tokens"), view);
    // The difference has no controls, so its ranking may take a second line.
    showRanking(this.part(".ranking"), view, view.isDifference ? 1.7 * this.width : this.width);
    if (this.cell?.some((at) => at >= view.rows.length)) this.cell = null;
  }

  /** `room` is the height that is in sight without scrolling. */
  drawFigures(room, hasCurves) {
    const { view } = this;
    const sizes = arrange(view, this.width, room, hasCurves);
    this.part(".figures").classList.toggle("stacked", Boolean(sizes.isStacked));
    this.heatmap = this.show(".heatmap", drawHeatmap(view, ...sizes.heatmap));
    const overview = this.part(".overview");
    overview.hidden = view.tiles.flat().length < 2;
    if (!overview.hidden) this.headAt = drawOverview(overview, view, sizes.tile);
    this.curves = this.show(".curves", view.charts.length ? drawCurves(view, sizes.curves, sizes.curvesHeight) : null);
    this.showValues();
  }

  show(selector, drawn) {
    const figure = this.part(selector);
    figure.hidden = !drawn;
    const marks = shape("g", { class: "marks" });
    figure.replaceChildren(...(drawn ? [canvas(drawn.width, drawn.height, [...drawn.nodes, marks])] : []));
    return drawn;
  }

  cellWords() {
    const { rows, labels, kept } = this.view;
    const [query, key] = this.cell;
    const token = (at) => `${kept[at] + 1} (${[...labels[at].trim()].slice(0, LONGEST_TOKEN).join("")})`;
    if (key !== null) return `Query ${token(query)} to key ${token(key)}: ${number(rows[query][key], 4)}`;
    const most = rows[query].reduce((best, value, at, row) => (Math.abs(value) > Math.abs(row[best]) ? at : best), 0);
    return `Query ${token(query)}, largest at key ${token(most)}: ${number(rows[query][most], 4)}`;
  }

  showValues() {
    this.part(".heatmap .marks").replaceChildren(...(this.cell ? this.heatmap.frame(this.cell) : []));
    lightTokens(this.part(".tokens"), this.view, this.cell);
    const tile = this.tile ? rankWords(this.view, this.tile) : "";
    this.part(".cell").textContent = tile || (this.cell ? this.cellWords() : "");
    const epoch = this.curves && this.view.epochs[this.epoch];
    this.part(".curves .marks")?.replaceChildren(...this.curves.marks(epoch ? this.epoch : null));
    this.part(".values").textContent = epoch ? `At ${moment(epoch)}: ${this.curves.values(this.epoch)}` : "";
  }
}
