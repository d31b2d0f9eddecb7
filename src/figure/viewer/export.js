// The current view as a figure of its own.
/* global SMALL, shape, text, moved, canvas, wrapped, title, about, caption, reading, drawHeatmap, drawCurves */
/* exported saveFigure */

// At this width the type comes out as large as in the other figures.
const SHEET = { width: 900, inches: 7, margin: 12, heatmap: 530, title: 14 };

function figureSource(views, scales) {
  const inner = SHEET.width - 2 * SHEET.margin;
  const nodes = [];
  let y = SHEET.margin;
  const paragraph = (words, size, attributes = {}) => {
    const bold = "font-weight" in attributes;
    for (const row of wrapped(words, size, bold ? 0.85 * inner : inner)) {
      nodes.push(text(row, SHEET.margin, y + 0.7 * size, { size, anchor: "start", ...attributes }));
      y += 1.4 * size;
    }
  };
  const letter = (index) => (views.length > 1 ? `${"AB"[index]}. ` : "");

  views.forEach((view, index) => {
    paragraph(letter(index) + title(view), SHEET.title, { "font-weight": "bold" });
    const heatmap = drawHeatmap(view, scales.attention, SHEET.heatmap);
    const curves = drawCurves(view, scales, inner - SHEET.heatmap);
    nodes.push(moved(SHEET.margin, y + 4, heatmap.nodes));
    if (curves) nodes.push(moved(SHEET.margin + SHEET.heatmap, y, curves.nodes));
    y += Math.max(heatmap.height, curves?.height ?? 0) + SHEET.margin;
  });
  const sources = views.map((view, index) => `${letter(index)}${caption(view)} ${about(view.run)}`);
  paragraph([...sources, reading(views)].join(" "), SMALL);

  const height = Math.ceil(y + SHEET.margin);
  const sheet = canvas(SHEET.width, height, [shape("rect", { width: SHEET.width, height, fill: "white" }), ...nodes]);
  sheet.setAttribute("width", `${SHEET.inches}in`);
  sheet.setAttribute("height", `${((SHEET.inches * height) / SHEET.width).toFixed(3)}in`);
  return `<?xml version="1.0" encoding="UTF-8"?>\n${new XMLSerializer().serializeToString(sheet)}\n`;
}

function saveFigure(views, scales) {
  const source = figureSource(views, scales);
  const name = ({ run, point, setName, choice }) => `${run.run}-step${point.step}-on-${setName}-layer${choice.layer}`;
  const link = document.createElement("a");
  link.download = `${views.map(name).join("-and-")}.svg`;
  link.href = URL.createObjectURL(new Blob([source], { type: "image/svg+xml" }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);

  // A sandboxed frame drops the download without telling its page.
  if (window.top !== window) {
    const box = document.querySelector("#source textarea");
    box.parentElement.hidden = false;
    box.value = source;
    box.focus();
    box.select();
  }
}
