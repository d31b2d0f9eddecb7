//! The figure of a circuit: its wiring, how faithful it is at each size, and which nodes it needs most.

use super::{short_unit, wiring::Wiring};
use data::{Result, analysis::PromptEstimate, error::require};
use figure::{
    Figure,
    bars::Bars,
    chart::Chart,
    page::titled,
    series::{Datum, Mark, Series},
    style::{BLUE, Dash, GREY, INK, ORANGE, VERMILION},
};
use interp::circuit::{Behaviour, Circuit, CircuitTest, NodeRow, SizeRow};

/// Laying out more edges takes long, and nobody could read them.
const MAX_SHOWN: usize = 500;
const SHOWN_NODES: usize = 10;

/// Curves of the circuit, of the model without it, and of random circuits.
fn by_size(mut chart: Chart, sizes: &[SizeRow], values: fn(&SizeRow) -> [PromptEstimate; 3]) -> Chart {
    let curves = [("the circuit", INK), ("the model without it", ORANGE), ("random circuits", GREY)];
    for (index, (name, color)) in curves.into_iter().enumerate() {
        let datum = |row: &SizeRow| Datum::estimated(row.edges as f64, values(row)[index]);
        chart.add(Series::new(name, color, Mark::Line(Dash::Solid), sizes.iter().map(datum).collect()));
    }
    chart
}

/// The nodes whose loss raises KL most, in the colours of their edges.
fn by_node(nodes: &[NodeRow]) -> Bars {
    let mut bars = Bars::new("share of KL added", 0.0);
    for row in nodes.iter().take(SHOWN_NODES) {
        let span = row.span.as_ref().map(|span| format!(" at {span}")).unwrap_or_default();
        bars.add_estimate(
            short_unit(&row.node) + &span,
            row.lost_in_kl,
            if row.lost.mean < 0.0 { VERMILION } else { BLUE },
        );
    }
    bars
}

/// At most `shown` of a circuit's best edges, and its test.
pub fn circuit_figure(
    [title, caption]: [&str; 2],
    (circuit, test): (&Circuit, &CircuitTest),
    behaviours: &[Behaviour],
    shown: usize,
) -> Result<Figure> {
    require!(
        shown <= MAX_SHOWN,
        "a figure has room for {MAX_SHOWN} edges, not {shown}; the DOT file has all"
    );
    let wiring = Wiring::new(circuit, behaviours, shown)?;
    let heading = match (wiring.edges(), circuit.edges.len()) {
        (drawn, all) if drawn < all => format!("The best {drawn} of its {all} edges"),
        (_, all) => format!("Its {all} edges"),
    };
    let reading = "A line's width grows with its edge's score. Names count from 0. Under a head's name stands \
                   what it does on these pairs, or on test chains. The \
                   dotted levels are the whole model's faithfulness and the corrupted run's KL.";
    let mut figure = Figure::new(title, format!("{caption} {reading}"));
    figure.row(wiring.height(), [titled(heading, wiring)]);
    let shares = Chart::new("edges", "faithfulness").reaching(0.0).level("", 1.0);
    let divergences = Chart::new("edges", "KL (nats)").reaching(0.0).level("", test.empty_kl.mean);
    let mut charts = vec![
        titled(
            "Held-out faithfulness",
            by_size(shares, &test.sizes, |row| [row.faithfulness, row.without, row.random]),
        ),
        titled(
            "Held-out KL",
            by_size(divergences, &test.sizes, |row| [row.kl, row.without_kl, row.random_kl]),
        ),
    ];
    charts.extend((!test.nodes.is_empty()).then(|| titled("Without one node", by_node(&test.nodes))));
    figure.row(Bars::height(SHOWN_NODES), charts);
    Ok(figure)
}
