// The input as running text, whose tokens light up with the attention of the one under the pointer.
/* global colorOf */
/* exported showTokens, lightTokens */

/** They are made again only if they change, so that the pointer stays on one while time moves. */
function showTokens(node, { labels }) {
  const shown = Array.from(node.children, (token) => token.textContent);
  if (JSON.stringify(shown) === JSON.stringify(labels)) return;
  const token = (textContent) => Object.assign(document.createElement("span"), { textContent });
  node.replaceChildren(...labels.map(token));
  // Labels of several words, such as LEGO's clauses, need wider gaps to be told apart.
  node.classList.toggle("phrases", labels.every((label) => label.trim().includes(" ")));
}

function lightTokens(node, { rows, scale }, cell) {
  const [query, key] = cell ?? [];
  Array.from(node.children).forEach((token, at) => {
    const { fill, ink } = cell ? colorOf(rows[query][at], scale) : { fill: "", ink: "" };
    Object.assign(token.style, { background: fill, color: ink });
    token.classList.toggle("attending", at === query);
    token.classList.toggle("attended", at === key);
  });
}
