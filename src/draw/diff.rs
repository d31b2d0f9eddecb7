//! The figure of two models: what moved, and what brings the lost skill back.

use ndarray::Array2;

use data::analysis::PromptEstimate;
use figure::{
    Figure,
    chart::Chart,
    heatmap::{Heatmap, Side},
    page::titled,
    series::{Datum, Mark, Series},
    style::{BLUE, Dash, GREEN, GREY, INK, ORANGE, PURPLE},
};
use interp::diff::{Differences, ModuleKind, ModuleRow, Repair, RepairMethod, RestoredRow};

const REPAIRS: &str = "repair (%: all weights moved that far back)";
const RECOVERY: &str = "recovery of the loss";
const COST: &str = "cost on the new skill";

/// A value of each module, by layer.
fn by_layer(
    rows: &[ModuleRow],
    unit: &str,
    value: impl Fn(&ModuleRow) -> Option<PromptEstimate>,
) -> Option<Chart> {
    let last = rows.iter().map(|row| row.module.layer).max()?;
    let names = ["E".to_owned()]
        .into_iter()
        .chain((0..last - 1).map(|layer| layer.to_string()))
        .chain(["H".to_owned()]);
    let mut chart = Chart::new("layer, from 0 (E embedding, H head)", unit).named(names).level("", 0.0);
    let kinds = [
        ("attention", GREEN, -0.15, &[ModuleKind::Attention][..]),
        ("feed-forward", PURPLE, 0.15, &[ModuleKind::FeedForward]),
        ("embedding or head", INK, 0.0, &[ModuleKind::Embedding, ModuleKind::Head]),
    ];
    for (name, color, shift, parts) in kinds {
        let own = rows.iter().filter(|row| parts.contains(&row.module.part));
        let data =
            own.filter_map(|row| Some(Datum::estimated(row.module.layer as f64 + 1.0 + shift, value(row)?)));
        chart.add(Series::new(name, color, Mark::Dots, data.collect()));
    }
    rows.iter().any(|row| value(row).is_some()).then_some(chart)
}

fn together(
    rows: &[(String, &RestoredRow)],
    unit: &str,
    value: fn(&RestoredRow) -> Option<PromptEstimate>,
) -> Option<Chart> {
    let data = Vec::from_iter(
        rows.iter().zip(1..).filter_map(|((_, row), x)| Some(Datum::estimated(f64::from(x), value(row)?))),
    );
    let mut chart = Chart::new(if rows.len() > 2 { REPAIRS } else { "" }, unit)
        .named(rows.iter().map(|row| &row.0))
        .level("", 0.0);
    chart.add(Series::new("", INK, Mark::Dots, data.clone()));
    (!data.is_empty()).then_some(chart)
}

/// Each repair with a name that fits under a point.
fn named_repairs(repair: &Repair) -> impl Iterator<Item = (String, &RestoredRow)> {
    repair.results.iter().enumerate().map(|(index, row)| {
        let name = match row.method {
            RepairMethod::Interpolation => format!("{:.0}%", 100.0 * row.distance),
            RepairMethod::Bias if index > 0 && repair.results[index - 1].method == row.method => {
                "one\nbias".to_owned()
            }
            other => other.to_string(),
        };
        (if index == repair.best && repair.choosing_inputs > 0 { format!("{name}\nbest") } else { name }, row)
    })
}

/// Both skills' accuracies, from the later model through each repair to the earlier model.
fn accuracies(repair: &Repair) -> Option<Chart> {
    let [later, earlier] =
        [("later", &repair.later), ("earlier", &repair.earlier)].map(|(name, row)| (name.to_owned(), row));
    let rows = Vec::from_iter([later].into_iter().chain(named_repairs(repair)).chain([earlier]));
    let mut chart = Chart::new(REPAIRS, "accuracy").named(rows.iter().map(|row| &row.0)).of_shares();
    for (name, color, shift, is_new) in [("old skill", BLUE, -0.12, false), ("new skill", ORANGE, 0.12, true)]
    {
        let data = Vec::from_iter(rows.iter().zip(1..).filter_map(|((_, row), x)| {
            Some(Datum::estimated(
                f64::from(x) + shift,
                if is_new { row.new_accuracy? } else { row.accuracy? },
            ))
        }));
        if !data.is_empty() {
            chart.add(Series::new(name, color, Mark::Dots, data));
        }
    }
    repair.later.accuracy.map(|_| chart)
}

fn streams(found: &Differences) -> Chart {
    let mut chart = Chart::new("layers that have run", "linear CKA").of_shares();
    for (name, color, dash, is_shuffled) in
        [("CKA", INK, Dash::Solid, false), ("CKA of shuffled tokens", GREY, Dash::Dotted, true)]
    {
        let data = found.streams.iter().filter_map(|row| {
            Some(Datum::plain(row.layer as f64, if is_shuffled { row.shuffled_cka? } else { row.cka? }))
        });
        chart.add(Series::new(name, color, Mark::Line(dash), data.collect()));
    }
    chart
}

fn cosines(found: &Differences) -> Heatmap {
    let (layers, heads) = found.attention.last().map_or((0, 0), |row| (row.layer, row.head));
    let values = Array2::from_shape_fn((heads, layers), |(head, layer)| {
        found.attention[layer * heads + head].cosine.unwrap_or(f64::NAN)
    });
    let lowest = (10.0 * values.fold(0.9, |lowest: f64, &value| lowest.min(value))).floor() / 10.0;
    Heatmap::new(
        values,
        Side::new("head, from 0", 0..heads),
        Side::new("layer, from 0", 0..layers),
        "cosine",
        (lowest, 1.0),
    )
}

/// Draws the results of a [`Diff`](interp::diff::Diff).
pub fn diff_figure(title: &str, caption: &str, found: &Differences) -> Figure {
    let (rows, plain) = (&found.results, |mean, low, high| PromptEstimate { mean, low, high });
    let mut several = Vec::from_iter(found.groups[..2].iter().map(|row| {
        (format!("all\n{}", row.restored.replace("feed_forward", "MLPs").replace("attention", "attn.")), row)
    }));
    several.extend(found.repair.iter().flat_map(named_repairs));
    let charts = [
        (
            "How far the weights moved",
            by_layer(rows, "relative change", |row| Some(plain(row.weight_change, None, None))),
        ),
        (
            "One part's weights restored",
            by_layer(rows, RECOVERY, |row| Some(plain(row.recovery?, row.low, row.high))),
        ),
        ("One part's earlier output patched in", by_layer(rows, RECOVERY, |row| row.activation_recovery)),
        (
            "Many weights restored",
            together(&several, RECOVERY, |row| row.recovery).map(|chart| chart.reaching(1.0)),
        ),
        ("What restoring one part costs", by_layer(rows, COST, |row| row.cost)),
        ("What restoring many costs", together(&several, COST, |row| row.cost)),
        ("Accuracy after each repair", found.repair.as_ref().and_then(accuracies)),
    ];
    let mut panels = vec![
        titled("How alike the attention is, without sinks", cosines(found)),
        titled("How alike the streams are", streams(found)),
    ];
    panels.extend(charts.into_iter().filter_map(|(title, chart)| Some(titled(title, chart?))));
    let mut figure = Figure::new(title, caption);
    figure.grid(180.0, 2, panels);
    figure
}
