// A side with controls of its own.
/* global DATA, moment, offers, Side, nearest, clamp */
/* exported Panel */

const MENUS = ["layer", "head", "set", "input", "score"];
const ONLY_IF_SEVERAL = ["run", "head", "input"];

class Panel extends Side {
  constructor(page, choice) {
    super(page);
    this.choice = choice;
    this.part(".above").prepend(document.getElementById("controls").content.cloneNode(true));
    this.offerChoices();
    this.adopt({});
    for (const control of this.node.querySelectorAll("select, input")) {
      control.addEventListener("input", () => {
        const value = ["set", "score"].includes(control.name) ? control.value : Number(control.value);
        if (["snapshot", "point"].includes(control.name)) page.seek(this, value);
        else page.change(this, { [control.name]: value });
      });
    }
    this.control("play").addEventListener("click", () => page.playOrPause(this));
  }

  get points() {
    return DATA.runs[this.choice.run].points;
  }

  control(name) {
    return this.part(`[name=${name}]`);
  }

  /** Takes on a change, as far as this side's model has what it names. */
  adopt(change) {
    const { step } = this.points[this.choice.point];
    const choice = Object.assign(this.choice, change);
    if ("run" in change) {
      [choice.point, this.cell, this.epoch] = [nearest(this.points, step), null, null];
      this.offerChoices();
    }
    choice.point = clamp(choice.point, 0, this.points.length - 1);
    for (const [name, options] of Object.entries(offers(DATA.runs[choice.run]))) {
      const values = options.map(([, value]) => value);
      if (values.includes(choice[name])) continue;
      choice[name] = typeof choice[name] === "number" ? clamp(choice[name], values[0], values.at(-1)) : values[0];
    }
  }

  offerChoices() {
    const snapshots = this.points.flatMap(({ snapshot }, index) => (snapshot ? [[snapshot, index]] : []));
    const menus = {
      ...Object.fromEntries(MENUS.map((name) => [name, []])),
      ...offers(DATA.runs[this.choice.run]),
      run: DATA.runs.map(({ run }, index) => [run, index]),
      snapshot: [["(frame)", ""], ...snapshots],
    };
    for (const [name, options] of Object.entries(menus)) {
      this.control(name).replaceChildren(...options.map(([words, value]) => new Option(words, value)));
      this.control(name).parentElement.hidden = options.length < (ONLY_IF_SEVERAL.includes(name) ? 2 : 1);
    }
    // It only says that the slider is on a frame.
    Object.assign(this.control("snapshot").options[0], { disabled: true, hidden: true });
    this.control("snapshot").parentElement.hidden = this.part(".time").hidden = this.points.length < 2;
    this.control("point").max = this.points.length - 1;
  }

  showWords(view) {
    for (const [name, value] of Object.entries(this.choice)) this.control(name).value = value;
    this.control("snapshot").value = view.point.snapshot ? this.choice.point : "";
    this.control("point").setAttribute("aria-valuetext", moment(view.point));
    this.control("play").textContent = this.page.isPlaying(this) ? "Pause" : "Play";
    this.part(".when").textContent = moment(view.point);
    super.showWords(view);
  }
}
