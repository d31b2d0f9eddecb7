//! The figure of a row of checkpoints.

use data::analysis::PromptEstimate;
use figure::{
    Figure,
    chart::Chart,
    page::titled,
    series::{Datum, Mark, Series},
    style::{Dash, INK, layer_color},
};
use interp::diff::Stage;

/// The skill's `measure`, the weights, any circuit, and one `score` of the heads with these indices.
pub fn trajectory_figure(
    [title, caption]: [&str; 2],
    (stages, names): (&[Stage], &[String]),
    measure: &str,
    (score, heads): (&str, &[usize]),
) -> Figure {
    let curve = |name: &str, color, value: &dyn Fn(&Stage) -> Option<PromptEstimate>| {
        let data = stages
            .iter()
            .zip(1..)
            .filter_map(|(stage, x)| Some(Datum::estimated(f64::from(x), value(stage)?)));
        Series::new(name, color, Mark::Line(Dash::Solid), data.collect())
    };
    let chart = |unit: &str, curves: Vec<Series>| {
        let mut chart = Chart::new("checkpoint", unit).named(names).skipping_names().reaching(0.0);
        curves.into_iter().for_each(|curve| chart.add(curve));
        chart
    };
    let plain = |mean| PromptEstimate { mean, low: None, high: None };
    let of_head = |(&index, number): (&usize, usize)| {
        curve(&stages[0].heads[index].name, layer_color(number, heads.len()), &|stage| {
            stage.heads[index].score(score).map(plain)
        })
    };
    let mut panels = vec![
        titled("The skill", chart(measure, vec![curve("", INK, &|stage| Some(stage.value))])),
        titled("Some heads", chart(&score.replace('_', " "), heads.iter().zip(1..).map(of_head).collect())),
        titled(
            "The weights",
            chart("relative change", vec![curve("", INK, &|stage| Some(plain(stage.weight_change)))]),
        ),
    ];
    if stages.iter().any(|stage| stage.faithfulness.is_some()) {
        panels.push(titled(
            "The circuit",
            chart("faithfulness", vec![curve("", INK, &|stage| stage.faithfulness)]).level("", 1.0),
        ));
    }
    let mut figure = Figure::new(title, caption);
    figure.grid(180.0, 2, panels);
    figure
}
