// The view in the page's address, so that Back, a reload and a copied address all show it again.
/* global DATA, offers, nearest */
/* exported readAddress, writeAddress */

const SIDE_PREFIXES = ["a.", "b."];
// Browsers refuse more than about 20 changes of the address a second.
const ADDRESS_MILLISECONDS = 100;

function settings() {
  return Array.from(document.querySelectorAll("header select, header input"));
}

/** Layers and heads go by their words, which may count from 0. */
function spelled(name, [words, value]) {
  return String(["layer", "head"].includes(name) ? words : value);
}

function addressOf(panels) {
  const fields = settings().map((node) => [node.id, node.type === "checkbox" ? Number(node.checked) : node.value]);
  panels.forEach(({ choice, points }, side) => {
    const chosen = ([name, options]) => [name, spelled(name, options.find(([, value]) => value === choice[name]))];
    const menus = Object.entries(offers(DATA.runs[choice.run])).map(chosen);
    const own = [["run", choice.run + 1], ["step", points[choice.point].step], ...menus];
    fields.push(...own.map(([name, value]) => [SIDE_PREFIXES[side] + name, value]));
  });
  return `#${new URLSearchParams(fields.filter(([name, value]) => value !== "" || name.endsWith(".set")))}`;
}

/** Anything that this page does not offer is passed over, since the file may have been written again. */
function readAddress(panels) {
  const fields = new URLSearchParams(location.hash.slice(1));
  for (const node of settings().filter(({ id }) => fields.has(id))) {
    const value = fields.get(node.id);
    if (node.type === "checkbox") node.checked = value === "1";
    else if (Array.from(node.options).some((option) => option.value === value)) node.value = value;
  }
  panels.forEach((panel, side) => {
    const field = (name) => fields.get(SIDE_PREFIXES[side] + name);
    const [run, step] = [parseInt(field("run")) - 1, parseInt(field("step"))];
    if (run in DATA.runs) panel.adopt({ run });
    if (step >= 0) panel.adopt({ point: nearest(panel.points, step) });
    for (const [name, options] of Object.entries(offers(DATA.runs[panel.choice.run]))) {
      const found = options.find((option) => spelled(name, option) === field(name));
      if (found) panel.adopt({ [name]: found[1] });
    }
  });
}

let addressTimer = null;

function writeAddress(panels) {
  // A notebook's frame has no address of its own, and may not change it.
  if (window.top !== window || addressTimer !== null) return;
  history.replaceState(null, "", addressOf(panels));
  addressTimer = setTimeout(() => {
    addressTimer = null;
    if (location.hash !== addressOf(panels)) writeAddress(panels);
  }, ADDRESS_MILLISECONDS);
}
