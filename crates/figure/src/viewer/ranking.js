// The heads in the order of their score or of their change.
/* global number, headWords, textWidth */
/* exported highestOf, rankWords, showRanking */

const CHIP = { size: 12, padding: 14, most: 12 };

/** The heads that have a value, the highest first. */
function ranked({ values }) {
  const all = values.flatMap((layer, at) => layer.map((value, head) => ({ layer: at + 1, head: head + 1, value })));
  return all.filter(({ value }) => Number.isFinite(value)).sort((first, second) => second.value - first.value);
}

/** The highest value in some views, so that their tiles share a scale. */
function highestOf(views) {
  return Math.max(0, ...views.map(({ ranking }) => ranked(ranking)[0]?.value ?? 0));
}

function rankWords({ run, ranking }, tile) {
  const all = ranked(ranking);
  const rank = all.findIndex(({ layer, head }) => layer === tile.layer && head === tile.head);
  const size = rank < 0 ? "" : `: ${ranking.name} ${number(all[rank].value)}, rank ${rank + 1} of ${all.length}`;
  return `${headWords(run, tile)}${size}`;
}

/** A button for each of the first heads, as many as fit. Buttons are reused, so that none loses a click or the focus. */
function showRanking(node, { run, ranking, choice, tiles }, width) {
  const all = tiles.flat().length > 1 ? ranked(ranking) : [];
  const lead = node.querySelector("span");
  lead.textContent = all.length ? ranking.lead : "";
  const words = (head) => `${headWords(run, head)}: ${number(head.value, 2)}`;
  const each = textWidth(words({ layer: run.layers, head: run.heads, value: 0 }), CHIP.size) + CHIP.padding;
  const count = Math.min(CHIP.most, Math.max(1, Math.floor((width - textWidth(ranking.lead, CHIP.size)) / each)));
  const shown = all.slice(0, count);
  while (node.children.length > shown.length + 1) node.lastElementChild.remove();
  shown.forEach((head, index) => {
    const button = node.children[index + 1] ?? node.appendChild(document.createElement("button"));
    button.textContent = words(head);
    Object.assign(button.dataset, { layer: head.layer, head: head.head });
    button.setAttribute("aria-pressed", head.layer === choice.layer && (run.heads === 1 || head.head === choice.head));
  });
}
