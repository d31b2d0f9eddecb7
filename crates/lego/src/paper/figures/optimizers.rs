//! Figure 7: Ashley et al.'s four measures, and whether they rank models and optimisers alike.

use ndarray::Array2;

use super::{MODELS, Studies, seeds::mean_at};
use data::{Result, analysis::kendall_tau};
use figure::{
    Figure,
    chart::Chart,
    heatmap::{Heatmap, Side},
    page::titled,
    series::{Mark, Series},
    style::model_color,
};

/// Each measure, its axis, its short name, and the sign that makes more of it mean less forgetting.
const MEASURES: [(&str, &str, &str, f64); 4] = [
    ("retention", "accuracy on experience 1", "retention", 1.0),
    ("relearning", "first steps / steps again", "relearning", 1.0),
    ("activation_overlap", "dot product", "overlap", -1.0),
    ("pairwise_interference", "change in loss", "interference", -1.0),
];

const NEUTRAL: &str = "chance in A; no saving in B";

pub(super) fn figure(studies: &Studies<'_>) -> Result<Figure> {
    let table = studies.read("optimizers", "ashley")?;
    let (optimizers, mut panels, mut scores) = (table.rows().distinct("condition")?, Vec::new(), Vec::new());
    let mut undefined = 0;
    for (metric, label, _, sign) in MEASURES {
        let (mut chart, mut means) = (Chart::new("", label).named(&optimizers).reaching(0.0), Vec::new());
        chart = match metric {
            "retention" => chart.level(NEUTRAL, 0.5),
            "relearning" => chart.level(NEUTRAL, 1.0),
            _ => chart,
        };
        let rows = table.rows().with("metric", metric)?;
        undefined = undefined.max(rows.matching("value", "")?.iter().count());
        for (model, shift) in MODELS.into_iter().zip([-0.14, 0.14]) {
            let mut data = Vec::new();
            for (optimizer, x) in optimizers.iter().zip((1..).map(f64::from)) {
                let datum = mean_at(
                    x + shift,
                    metric,
                    &rows.matching("arch", model)?.matching("condition", optimizer)?.numbers("value")?,
                );
                means.push(datum.map(|datum| sign * datum.y));
                data.extend(datum);
            }
            chart.add(Series::new(model.to_uppercase(), model_color(model), Mark::Dots, data));
        }
        let direction = if sign > 0.0 { "higher" } else { "lower" };
        panels.push(titled(format!("{} ({direction} is better)", metric.replace('_', " ")), chart));
        scores.push(means);
    }
    let agreement = Array2::from_shape_fn((4, 4), |(a, b)| {
        kendall_tau(&scores[a].iter().zip(&scores[b]).filter_map(|(a, b)| a.zip(*b)).collect::<Vec<_>>())
            .unwrap_or(f64::NAN)
    });
    let side = Side::new("", MEASURES.map(|measure| measure.2));
    panels.push(titled(
        "do they rank alike?",
        Heatmap::new(agreement, side.clone(), side, "Kendall's τ", (0.0, 1.0)).diverging(1.0),
    ));
    let caption = format!(
        "A-D: means with 95% intervals over seeds ({}). Retention, overlap and interference are taken when experience 2 is \
         mastered. A run that never masters an experience has no value, which leaves out {undefined} of {} runs. E: rank \
         correlation between the measures' means over the {} pairs of model and optimiser, each measure turned so that more \
         is better; 1 is the same order and −1 the reverse.",
        studies.describe("optimizers")?,
        studies.read("optimizers", "runs")?.cells().len(),
        scores[0].len()
    );
    let mut figure = Figure::new("Figure 7. Four measures of forgetting, by model and optimiser", caption);
    figure.grid(190.0, 3, panels);
    Ok(figure)
}
