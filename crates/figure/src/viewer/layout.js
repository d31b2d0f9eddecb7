// Sizing a side's figures, so that the heatmap, the overview and the first curves are all in sight.
/* global NARROWEST_CHART, CHART_HEIGHT, heatmapSize, heightForAllLabels, overviewSize, tileWithin, TILES */
/* exported arrange */

const LEAST_HEATMAP = 230;
const FEW_POSITIONS = 12;
const WIDEST_HEATMAP = { few: 500, many: 760 };
/** A side of this width has room for its three figures in one row. */
const ONE_ROW = 1000;
/** The overview stands beside the heatmap if that leaves the heatmap this share of its size. */
const SHARE_WHEN_BESIDE = 0.75;

/**
 * The heatmap's bounds, the size of the overview's tiles, and the curves' bounds, for a side with `room` pixels of height
 * in sight. The difference has no curves, but leaves room for them, so that all heatmaps have one size.
 */
function arrange(view, width, room, hasCurves) {
  const widest = WIDEST_HEATMAP[view.rows.length <= FEW_POSITIONS ? "few" : "many"];
  const least = overviewSize(view, TILES.least);
  const within = (across, down) => [Math.min(widest, Math.max(200, across)), Math.max(LEAST_HEATMAP, down)];

  if (width >= ONE_ROW) {
    const curves = hasCurves ? 2 * NARROWEST_CHART : 0;
    const heatmap = within(width - least.width - curves, Math.max(room, heightForAllLabels(view)));
    const left = width - heatmapSize(view, ...heatmap).width;
    const tile = tileWithin(view, left - curves, room);
    return { heatmap, tile, curves: Math.max(NARROWEST_CHART, left - overviewSize(view, tile).width), curvesHeight: room };
  }

  const height = room - (hasCurves ? CHART_HEIGHT : 0);
  const [beside, above] = [within(width - least.width, height), within(width, height - least.height)];
  const [besideSize, aboveSize] = [beside, above].map((bounds) => heatmapSize(view, ...bounds));
  if (besideSize.side >= SHARE_WHEN_BESIDE * aboveSize.side && besideSize.width + least.width <= width) {
    return { heatmap: beside, tile: tileWithin(view, width - besideSize.width, besideSize.height), curves: width };
  }
  return { heatmap: above, tile: tileWithin(view, width, height - aboveSize.height), curves: width, isStacked: true };
}
