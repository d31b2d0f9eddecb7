//! The probes' accuracy and causal effects by layer, beside their controls.

use figure::{
    Figure,
    chart::Chart,
    page::titled,
    series::{Datum, Mark, Series},
    style::{BLUE, Dash, GREEN, GREY, ORANGE},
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
    let series = |name, color, dash, data: &dyn Fn(usize, f64) -> Datum| {
        let mark = if rows.len() > 1 { Mark::Line(dash) } else { Mark::Dots };
        Series::new(name, color, mark, (0..rows.len()).map(|row| data(row, row as f64 + 1.0)).collect())
    };
    let chart = |unit: &str, values: &[Controlled]| {
        let names = rows.iter().map(|row| part_name(row.site));
        let mut chart =
            Chart::new("layer", unit).named(names).skipping_names().divided(vec![*chosen as f64 + 1.0]);
        chart.add(series("probe", BLUE, Dash::Solid, &|row, x| Datum::estimated(x, values[row].found)));
        chart.add(series("shuffled labels", ORANGE, Dash::Dashed, &|row, x| {
            Datum::plain(x, values[row].shuffled)
        }));
        chart.add(series("random directions", GREY, Dash::Mixed, &|row, x| {
            Datum::plain(x, values[row].random)
        }));
        chart
    };
    let level = if gap.is_ok() { "chance, or the gap" } else { "chance" };
    let reading = chart("held-out balanced accuracy", &Vec::from_iter(rows.iter().map(|row| row.accuracy)));
    let mut panels = vec![titled("Reading the labels", reading.of_shares().level(level, chance))];
    if let Ok((gap, _)) = gap {
        let effects = Vec::from_iter(rows.iter().filter_map(|row| row.effects));
        let (swaps, removals): (Vec<_>, Vec<_>) = effects.iter().map(|one| (one.swap, one.removal)).unzip();
        // Both panels have one scale.
        let ends = swaps
            .iter()
            .chain(&removals)
            .flat_map(|one| [one.found.low, one.found.high, Some(one.shuffled), Some(one.random)]);
        let ends = ends.flatten().chain(effects.iter().map(|one| one.whole_swap.mean)).chain([0.0]);
        let [mut swapping, removing] = [&swaps, &removals].map(|values| {
            ends.clone()
                .fold(chart(&format!("effect on the {objective}"), values), Chart::reaching)
                .level(level, gap.mean)
        });
        swapping.add(series("whole site", GREEN, Dash::Dashed, &|row, x| {
            Datum::plain(x, effects[row].whole_swap.mean)
        }));
        panels
            .extend([titled("Swapping the direction", swapping), titled("Removing the direction", removing)]);
    }
    let mut figure = Figure::new(title, caption);
    figure.row(190.0, panels);
    figure
}
