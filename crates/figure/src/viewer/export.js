// The current view as a figure of its own.
/* global SMALL, shape, text, moved, canvas, wrapped, reading, headWords, drawHeatmap, drawCurves */
/* exported saveFigure */

// At this width the type comes out as large as in the other figures.
const SHEET = { width: 900, inches: 7, margin: 12, heatmap: 530, title: 14 };

function figureSource(views, caveats) {
  const inner = SHEET.width - 2 * SHEET.margin;
  const nodes = [];
  let [x, y, room] = [SHEET.margin, SHEET.margin, inner];
  const paragraph = (words, size, attributes = {}) => {
    const bold = "font-weight" in attributes;
    for (const row of wrapped(words, size, bold ? 0.85 * room : room)) {
      nodes.push(text(row, x, y + 0.7 * size, { size, anchor: "start", ...attributes }));
      y += 1.4 * size;
    }
  };

  // Without curves, heatmaps stand side by side.
  const across = views.some(({ charts }) => charts.length) ? 1 : Math.min(2, views.length);
  for (let first = 0; first < views.length; first += across) {
    const top = y;
    const bottoms = views.slice(first, first + across).map((view, column) => {
      [x, y, room] = [SHEET.margin + (column * inner) / across, top, inner / across];
      paragraph((view.letter ?? "") + view.title, SHEET.title, { "font-weight": "bold" });
      const heatmap = drawHeatmap(view, Math.min(room, SHEET.heatmap), Infinity);
      const curves = view.charts.length ? drawCurves(view, inner - SHEET.heatmap, 160 * view.charts.length) : null;
      nodes.push(moved(x, y + 4, heatmap.nodes));
      if (curves) nodes.push(moved(x + SHEET.heatmap, y, [...curves.nodes, ...curves.marks(null)]));
      return y + Math.max(heatmap.height, curves?.height ?? 0) + SHEET.margin;
    });
    y = Math.max(...bottoms);
  }
  [x, room] = [SHEET.margin, inner];
  const source = ({ letter = "", caption, about, run, isDifference }) =>
    [letter + caption, about, ...(isDifference ? [] : run.notes)].join(" ");
  paragraph([...views.map(source), caveats, reading(views)].join(" ").replace(/ +/g, " "), SMALL);

  const height = Math.ceil(y + SHEET.margin);
  const sheet = canvas(SHEET.width, height, [shape("rect", { width: SHEET.width, height, fill: "white" }), ...nodes]);
  sheet.setAttribute("width", `${SHEET.inches}in`);
  sheet.setAttribute("height", `${((SHEET.inches * height) / SHEET.width).toFixed(3)}in`);
  return `<?xml version="1.0" encoding="UTF-8"?>\n${new XMLSerializer().serializeToString(sheet)}\n`;
}

/** Every choice is in the name, so that one view never replaces another. */
function fileName({ file, run, choice, hidden, scale, isDifference }) {
  if (isDifference) return "difference";
  const head = headWords(run, choice).replace(", mean over heads", "").replace(", ", "-").replaceAll(" ", "");
  const input = choice.input ? `-input${choice.input}` : "";
  const shown = `${hidden ? "-no-special" : ""}${scale.top === 1 ? "" : `-to${scale.top}`}`;
  return `${file}-${head}${input}${shown}`;
}

function saveFigure(views, caveats) {
  const source = figureSource(views, caveats);
  const link = document.createElement("a");
  link.download = `${views.map(fileName).join("-and-")}.svg`;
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
