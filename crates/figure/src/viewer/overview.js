// Every layer and head in small, each with the size of its score or change.
/* global SOURCE, COLORS, colorOf, clamp, number, reportOn, layerNumber, headNumber */
/* exported TILES, overviewSize, tileWithin, drawOverview */

const TILES = { left: 30, right: 4, above: 28, below: 16, least: 9, most: 48, readable: 18, numbered: 28, narrowest: 84 };

/** A model of one head has no overview. */
function overviewSize({ tiles }, side) {
  if (tiles.flat().length < 2) return { width: 0, height: 0 };
  return {
    width: Math.max(TILES.narrowest, TILES.left + side * tiles[0].length + TILES.right),
    height: TILES.above + side * tiles.length + TILES.below,
  };
}

/** The side of the largest tiles with which an overview fits. */
function tileWithin({ tiles }, width, height) {
  const across = (width - TILES.left - TILES.right) / (tiles[0]?.length ?? 1);
  return clamp(Math.floor(Math.min(across, (height - TILES.above - TILES.below) / tiles.length)), TILES.least, TILES.most);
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

/** A bar below a tile, whose length is a share of the highest value; and the value itself where it fits. */
function paintSize(pen, value, top, [x, y], side) {
  pen.fillStyle = COLORS.training;
  pen.fillRect(x, y + side - 3, (side * value) / top, 3);
  if (side < TILES.numbered) return;
  pen.fillStyle = "#ffffffd9";
  pen.fillRect(x + side - 25, y + 5, 25, 11);
  pen.fillStyle = COLORS.ink;
  pen.fillText(number(value, 2), x + side - 12.5, y + 11);
}

function paintShade(pen, share, [x, y], side) {
  for (const [fillStyle, globalAlpha] of [[COLORS.training, share || 0], ["#00000010", 1]]) {
    Object.assign(pen, { fillStyle, globalAlpha });
    pen.fillRect(x, y, side, side);
  }
}

/** Each head's pattern and size, or only its size if a pattern would be too small to read. Returns the scale in words. */
function paintTiles(pen, { run, tiles, tileScale, ranking, isDifference }, corner, side) {
  const isShaded = side < TILES.readable && ranking.top > 0;
  tiles.forEach((row, layer) =>
    row.forEach((tile, head) => {
      const [value, [x, y]] = [ranking.values[layer][head], corner(layer, head)];
      if (isShaded) paintShade(pen, value / ranking.top, [x, y], side);
      else paintTile(pen, tile, tileScale, [x, y], side);
      if (!isShaded && Number.isFinite(value)) paintSize(pen, value, ranking.top || 1, [x, y], side);
      pen.fillStyle = COLORS.report;
      if (!isDifference && reportOn(run, { layer: layer + 1, head: head + 1 })) pen.fillRect(x + side - 5, y, 5, 5);
    }),
  );
  if (isShaded) return `${isDifference ? "change" : "score"} 0 to ${number(ranking.top, 2)}`;
  return tileScale.bottom < 0 ? `scale ±${tileScale.top}` : `scale 0 to ${tileScale.top}`;
}

/** Paints on a canvas, since tiles have too many cells for SVG. Returns what finds the head under a point. */
function drawOverview(node, view, side) {
  const { tiles, choice } = view;
  const [layers, heads, { width, height }] = [tiles.length, tiles[0].length, overviewSize(view, side)];
  const density = Math.max(2, devicePixelRatio);
  Object.assign(node, { width: width * density, height: height * density });
  Object.assign(node.style, { width: `${width}px`, height: `${height}px` });
  const pen = node.getContext("2d");
  pen.scale(density, density);
  Object.assign(pen, { font: "10px system-ui", textAlign: "center", textBaseline: "middle" });
  const corner = (layer, head) => [TILES.left + head * side, TILES.above + layer * side];
  const scale = paintTiles(pen, view, corner, side - 2);

  pen.fillStyle = COLORS.ink;
  pen.fillText("head", TILES.left + (side * heads) / 2, 8);
  if (!SOURCE.namesHeads) pen.fillText("layer", 14, TILES.above - 8);
  const labelled = (count, room) => [...Array(count).keys()].filter((at) => at % Math.ceil(room / side) === 0);
  for (const layer of labelled(layers, 11)) pen.fillText(layerNumber(layer + 1), 17, corner(layer + 0.5, 0)[1] - 1);
  for (const head of labelled(heads, pen.measureText(headNumber(heads)).width + 2)) {
    pen.fillText(headNumber(head + 1), corner(0, head + 0.5)[0] - 1, TILES.above - 8);
  }
  pen.fillText(scale, Math.max(TILES.narrowest / 2, TILES.left + (side * heads) / 2), height - 8);
  const [x, y] = corner(choice.layer - 1, Math.max(0, choice.head - 1));
  Object.assign(pen, { strokeStyle: "#d55e00", lineWidth: 2 });
  pen.strokeRect(x - 1, y - 1, choice.head ? side : side * heads, side);

  return (across, down) => {
    const [layer, head] = [(down - TILES.above) / side, (across - TILES.left) / side].map((at) => Math.floor(at) + 1);
    return 1 <= layer && layer <= layers && 1 <= head && head <= heads ? { layer, head } : null;
  };
}
