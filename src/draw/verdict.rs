//! The tests behind a verdict on forgetting.

use data::analysis::PromptEstimate;
use figure::{
    Figure,
    chart::Chart,
    page::titled,
    series::{Datum, Mark, Series},
    style::{BLUE, Color, Dash, GREY, VERMILION},
};
use forgetting::{CurvePoint, Evidence};

const MODELS: [(&str, Color); 3] = [("earlier model", BLUE), ("later model", VERMILION), ("control", GREY)];

/// The plain accuracy, and then each test that counts.
fn tests(evidence: &Evidence) -> Chart {
    let measured = evidence.tests.iter().filter(|row| row.finds.is_some());
    let plain = ("none", [evidence.earlier_accuracy, evidence.later_accuracy, None]);
    let (names, values): (Vec<_>, Vec<[Option<PromptEstimate>; 3]>) = [plain]
        .into_iter()
        .chain(measured.map(|row| (row.test.name(), [row.earlier, row.later, row.control])))
        .unzip();
    let mut chart = Chart::new("test", "accuracy").named(names);
    for (index, (name, color)) in MODELS.into_iter().enumerate() {
        let shift = 0.2 * (index as f64 - 1.0);
        let data = values
            .iter()
            .zip(1..)
            .filter_map(|(own, x)| Some(Datum::estimated(f64::from(x) + shift, own[index]?)));
        chart.add(Series::new(name, color, Mark::Dots, data.collect()));
    }
    chart
}

/// The curves share the legend of the dots beside them. `x` places a point from its `after`.
fn curves(mut chart: Chart, points: &[CurvePoint], x: fn(usize) -> usize) -> Option<Chart> {
    for (index, (_, color)) in MODELS.into_iter().enumerate() {
        let datum = |point: &CurvePoint| {
            Datum::estimated(x(point.after) as f64, [point.earlier, point.later, point.control][index])
        };
        chart.add(Series::new("", color, Mark::Line(Dash::Solid), points.iter().map(datum).collect()));
    }
    (!points.is_empty()).then_some(chart)
}

/// Adds a row of panels and the verdict's sentences to a figure, if any skill was looked for.
pub fn verdict_panels(figure: &mut Figure, evidence: &Evidence) {
    let Some((control, chance)) = evidence.control.as_ref().zip(evidence.chance) else { return };
    let by_depth = Chart::new("layers that have run", "held-out accuracy").named(0..evidence.probes.len());
    let by_step = Chart::new("steps (the earlier model takes none)", "restricted accuracy, held out");
    let charts = [
        ("Erased, or only hidden?", Some(tests(evidence))),
        (
            "A fresh probe at each depth",
            curves(by_depth.skipping_names(), &evidence.probes, |depth| depth + 1),
        ),
        ("Relearning half of the examples", curves(by_step, &evidence.relearning, |steps| steps)),
    ];
    let panels = charts
        .into_iter()
        .filter_map(|(title, chart)| Some(titled(title, chart?.of_shares().level("chance", chance))));
    figure.row(180.0, panels);
    figure.add_to_caption(&format!("{} The control is {control}.", evidence.summary.join(" ")));
}
