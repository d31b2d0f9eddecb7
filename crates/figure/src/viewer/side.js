// One column of the page: its figures, and reading values from them.
/* global moment, NARROWEST_CHART, nearest, clamp, shape, canvas, number, headWords */
/* global drawHeatmap, drawCurves, drawOverview, overviewWidths, showTokens, lightTokens */
/* exported Side */

// The widest heatmap, and the narrowest side that has other figures next to it, for few positions and for many.
const FEW = { positions: 12, widest: 500, beside: 650 };
const MANY = { widest: 620, beside: 820 };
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
      const head = this.headAt(...place(event));
      if (head) this.page.change(this, head);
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

  draw(view) {
    this.view = view;
    this.part("h2").textContent = (view.letter ?? "") + view.title;
    this.part(".caption").textContent = view.caption;
    this.part(".about").textContent = view.isDifference ? "" : [view.about, ...view.run.notes].join(" ");
    showTokens(this.part(".tokens"), view);
    if (this.cell?.some((at) => at >= view.rows.length)) this.cell = null;

    // Each figure takes what is left of a line, or else begins the next.
    const width = Math.max(200, Math.floor(this.node.getBoundingClientRect().width));
    let left = width;
    const take = (least, most, spare = 0) => {
      if (left - spare < least) left = width;
      const taken = Math.min(most, left - spare >= least ? left - spare : left);
      left -= taken;
      return taken;
    };
    const sizes = view.rows.length <= FEW.positions ? FEW : MANY;
    const widest = Math.min(sizes.widest, width >= sizes.beside ? Math.floor(0.56 * width) : width);
    this.heatmap = this.show(".heatmap", drawHeatmap(view, take(0, widest)));
    const overview = this.part(".overview");
    overview.hidden = view.tiles.flat().length < 2;
    if (!overview.hidden) {
      this.headAt = drawOverview(overview, view, take(...overviewWidths(view), view.charts.length ? NARROWEST_CHART : 0));
    }
    this.curves = this.show(".curves", view.charts.length ? drawCurves(view, take(NARROWEST_CHART, width)) : null);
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
    const { rows, labels, positions } = this.view;
    const [query, key] = this.cell;
    const token = (at) => `${positions[at]} (${labels[at].trim()})`;
    if (key !== null) return `Query ${token(query)} to key ${token(key)}: ${number(rows[query][key], 4)}`;
    const most = rows[query].reduce((best, value, at, row) => (Math.abs(value) > Math.abs(row[best]) ? at : best), 0);
    return `Query ${token(query)}, largest at key ${token(most)}: ${number(rows[query][most], 4)}`;
  }

  showValues() {
    this.part(".heatmap .marks").replaceChildren(...(this.cell ? this.heatmap.frame(this.cell) : []));
    lightTokens(this.part(".tokens"), this.view, this.cell);
    const tile = this.tile ? `Click to open ${headWords(this.view.run, this.tile)}` : "";
    this.part(".cell").textContent = tile || (this.cell ? this.cellWords() : "");
    const epoch = this.curves && this.view.epochs[this.epoch];
    this.part(".curves .marks")?.replaceChildren(...(epoch ? this.curves.probe(this.epoch) : []));
    this.part(".values").textContent = epoch ? `At ${moment(epoch)}: ${this.curves.values(this.epoch)}` : "";
  }
}
