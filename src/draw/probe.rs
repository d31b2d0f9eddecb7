//! The probes' accuracy and causal effects by layer, beside their controls.

use figure::{
    Figure,
    chart::Chart,
    page::titled,
    series::{Datum, Mark, Series},
    style::{BLUE, Dash, GREY, ORANGE},
};
use interp::{
    causal::part_name,
    probe::{Controlled, ProbeFindings},
};

/// `objective` names the unit of the effects.
pub fn probe_figure(
    [title, caption]: [&str; 2],
    findings: &ProbeFindings,
    chance: f64,
    objective: &str,
) -> Figure {
    let ProbeFindings { rows, chosen, gap, .. } = findings;
    let chart = |unit: &str, values: &[Controlled]| {
        let names = rows.iter().map(|row| part_name(row.site));
        let mut chart =
            Chart::new("layer", unit).named(names).skipping_names().divided(vec![*chosen as f64 + 1.0]);
        let mut add = |name, color, dash, datum: &dyn Fn(f64, &Controlled) -> Datum| {
            let data = values.iter().zip(1..).map(|(value, x)| datum(f64::from(x), value));
            chart.add(Series::new(
                name,
                color,
                if rows.len() > 1 { Mark::Line(dash) } else { Mark::Dots },
                data.collect(),
            ));
        };
        add("probe", BLUE, Dash::Solid, &|x, value| Datum::estimated(x, value.found));
        add("shuffled labels", ORANGE, Dash::Dashed, &|x, value| Datum::plain(x, value.shuffled));
        add("random directions", GREY, Dash::Mixed, &|x, value| Datum::plain(x, value.random));
        chart
    };
    let accuracies = Vec::from_iter(rows.iter().map(|row| row.accuracy));
    let level = if gap.is_ok() { "chance (a), or a complete effect" } else { "chance" };
    let mut panels = vec![titled(
        "Reading the labels",
        chart("held-out balanced accuracy", &accuracies).of_shares().level(level, chance),
    )];
    if let Ok((gap, _)) = gap {
        let (swaps, removals): (Vec<_>, Vec<_>) =
            rows.iter().filter_map(|row| row.effects).map(|effects| (effects.swap, effects.removal)).unzip();
        // Both panels have one scale.
        let ends = swaps
            .iter()
            .chain(&removals)
            .flat_map(|one| [one.found.low, one.found.high, Some(one.shuffled), Some(one.random)]);
        for (name, values) in [("Swapping the direction", &swaps), ("Removing the direction", &removals)] {
            let chart = ends
                .clone()
                .flatten()
                .fold(chart(&format!("effect on the {objective}"), values), Chart::reaching);
            panels.push(titled(name, chart.reaching(0.0).level(level, gap.mean)));
        }
    }
    let mut figure = Figure::new(title, caption);
    figure.row(190.0, panels);
    figure
}
