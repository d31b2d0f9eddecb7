//! The figure of what further training did to a dictionary's features.

use data::analysis::PromptEstimate;
use figure::{
    Figure,
    bars::Bars,
    chart::Chart,
    page::{Titled, titled},
    series::{Datum, Mark, Series},
    style::{BLUE, Color, Dash, GREEN, GREY, INK, ORANGE, PURPLE, SKY, VERMILION},
};
use interp::diff::{Change, FeatureDifferences, Patched, PatchedRow, PatchingBack};

const CHANGES: [(Change, Patched, Color); 5] = [
    (Change::Kept, Patched::Features, GREY),
    (Change::Moved, Patched::Moved, GREEN),
    (Change::Silenced, Patched::Silenced, BLUE),
    (Change::Strengthened, Patched::Strengthened, VERMILION),
    (Change::Turned, Patched::Turned, PURPLE),
];
const CURVES: [(Patched, Color, Dash); 4] = [
    (Patched::Features, INK, Dash::Solid),
    (Patched::Neurons, ORANGE, Dash::Solid),
    (Patched::Coordinates, SKY, Dash::Solid),
    (Patched::RandomFeatures, INK, Dash::Dashed),
];
/// A change by more than this many doublings is drawn at the edge.
const MOST_DOUBLINGS: f32 = 5.0;

pub fn features_figure(title: &str, caption: &str, found: &FeatureDifferences) -> Figure {
    let mut panels = vec![titled("Each feature's change", changes(found))];
    panels.extend(found.patching_back.iter().flat_map(patching_panels));
    let mut figure = Figure::new(title, caption);
    figure
        .add_to_caption("Panel A leaves out rare features, and draws a change of over 32 times at its edge.");
    figure.grid(200.0, 2, panels);
    figure
}

fn changes(found: &FeatureDifferences) -> Chart {
    let mut chart = Chart::new("log2 of later over earlier activation", "overlap of the activations")
        .reaching(0.0)
        .reaching(1.0);
    for (change, _, color) in CHANGES {
        let points = Vec::from_iter(found.features.iter().filter(|row| row.change == change).map(|row| {
            let doublings = (row.activation_after / row.activation_before).log2();
            Datum::plain(
                doublings.clamp(-MOST_DOUBLINGS, MOST_DOUBLINGS).into(),
                row.overlap.unwrap_or(0.0).into(),
            )
        }));
        if !points.is_empty() {
            chart.add(Series::new(change.name(), color, Mark::Specks, points));
        }
    }
    chart
}

fn patching_panels(found: &PatchingBack) -> Vec<Titled> {
    let counts = Vec::from_iter(
        found.by_count.iter().filter(|row| row.patched == Patched::Features).filter_map(|row| row.units),
    );
    let curves = |unit: &str, value: fn(&PatchedRow) -> Option<PromptEstimate>| {
        let mut chart = Chart::new("units patched back", unit).named(&counts).reaching(0.0).reaching(1.0);
        for (patched, color, dash) in CURVES {
            let rows = found.by_count.iter().filter(|row| row.patched == patched);
            let data = rows.zip(1..).filter_map(|(row, x)| Some(Datum::estimated(f64::from(x), value(row)?)));
            chart.add(Series::new(patched.name(), color, Mark::Line(dash), data.collect()));
        }
        chart
    };
    let mut groups = Bars::new("recovery of the loss", 1.0);
    for (row, recovery) in found.groups.iter().filter_map(|row| Some((row, row.recovery?))) {
        let own = CHANGES.iter().find(|(_, patched, _)| *patched == row.patched).map(|(.., color)| *color);
        let color = own.unwrap_or(if row.patched == Patched::AllNeurons { ORANGE } else { GREY });
        let label = row.units.map_or(row.patched.to_string(), |units| format!("{} ({units})", row.patched));
        groups.add_estimate(label, recovery, color);
    }
    let mut panels = vec![
        titled("Whole groups, patched back", groups),
        titled("The loss that comes back", curves("recovery of the loss", |row| row.recovery)),
    ];
    panels.extend(found.accuracy_after.map(|later| {
        titled(
            "The answers that come back",
            curves("accuracy", |row| row.accuracy).level("later model", later.mean),
        )
    }));
    panels
}
