// Every layer and head in small, on the heatmap's colour scale.
/* global COLORS, colorOf, clamp */
/* exported overviewWidths, drawOverview */

const TILES = { left: 34, right: 12, above: 30, least: 14, most: 44, tallest: 470 };

/** The least and the greatest width that an overview can use. */
function overviewWidths({ tiles }) {
  const most = clamp(TILES.tallest / tiles.length, TILES.least, TILES.most);
  return [TILES.least, most].map((side) => Math.ceil(TILES.left + side * tiles[0].length + TILES.right));
}

function paintTile(pen, rows, scale, [x, y], side) {
  const edge = (index) => (side * index) / rows.length;
  rows.forEach((row, query) =>
    row.forEach((value, key) => {
      pen.fillStyle = colorOf(value, scale).fill;
      // Cells overlap a little, or the page would show between them.
      pen.fillRect(x + edge(key), y + edge(query), edge(1) + 0.4, edge(1) + 0.4);
    }),
  );
}

/** Paints on a canvas, since tiles have too many cells for SVG. Returns what finds the head under a point. */
function drawOverview(node, { tiles, scale, choice }, width) {
  const [layers, heads] = [tiles.length, tiles[0].length];
  const side = (width - TILES.left - TILES.right) / heads;
  const height = Math.ceil(TILES.above + side * layers + 2);
  const density = Math.max(2, devicePixelRatio);
  Object.assign(node, { width: width * density, height: height * density });
  Object.assign(node.style, { width: `${width}px`, height: `${height}px` });
  const pen = node.getContext("2d");
  pen.scale(density, density);
  const corner = (layer, head) => [TILES.left + head * side, TILES.above + layer * side];
  tiles.forEach((row, layer) => row.forEach((tile, head) => paintTile(pen, tile, scale, corner(layer, head), side - 2)));

  Object.assign(pen, { fillStyle: COLORS.ink, font: "11px system-ui", textAlign: "center", textBaseline: "middle" });
  pen.fillText("head", TILES.left + (side * heads) / 2, 7);
  pen.fillText("layer", 15, TILES.above - 8);
  tiles.forEach((_, layer) => pen.fillText(layer + 1, 20, corner(layer + 0.5, 0)[1] - 1));
  tiles[0].forEach((_, head) => pen.fillText(head + 1, corner(0, head + 0.5)[0] - 1, TILES.above - 8, side - 1));
  const [x, y] = corner(choice.layer - 1, Math.max(0, choice.head - 1));
  Object.assign(pen, { strokeStyle: "#d55e00", lineWidth: 2.5 });
  pen.strokeRect(x - 1, y - 1, choice.head ? side : side * heads, side);

  return (across, down) => {
    const [layer, head] = [(down - TILES.above) / side, (across - TILES.left) / side].map((at) => Math.floor(at) + 1);
    return 1 <= layer && layer <= layers && 1 <= head && head <= heads ? { layer, head } : null;
  };
}
