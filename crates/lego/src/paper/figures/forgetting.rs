//! What experience 2 destroys of experience 1.

use super::{
    MODELS, Studies,
    seeds::{mean_at, over_seeds},
};
use data::{Result, analysis::Rows};
use figure::{
    Figure,
    chart::Chart,
    page::titled,
    series::{Datum, Mark, Series},
    style::{Dash, model_color},
};

pub(super) fn figure(studies: &Studies<'_>) -> Result<Figure> {
    let caption = format!(
        "All on chains of experience 1, for a4, between the snapshots after experiences 1 (earlier) and 2 (later), with no replay. \
         A: the later model with groups of weights put back (E embeddings, A attention, F feed-forward, H head). B: one model \
         run on from the other's residual stream, or with all its attention patterns (earlier ones on the left). C: a linear probe, fitted anew. D: linear \
         CKA between the two streams and, dotted, between those of different chains. Depth 0 is the embedding. Means with 95% intervals over seeds ({}).",
        studies.describe("mechanism")?
    );
    let mut figure = Figure::new("What forgetting destroys", caption);
    let [swaps, transplants, drift] =
        ["swaps", "transplants", "drift"].map(|table| studies.read("mechanism", table));
    let (swaps, transplants, drift) = (swaps?, transplants?, drift?);
    let accuracy =
        |x_label: &str| Chart::new(x_label, "accuracy").of_shares().level("chance on a flip-flop", 0.5);
    let initials = |groups: &str| match groups {
        "nothing" => "none".to_owned(),
        _ => groups.split(" + ").filter_map(|group| group.chars().next()).collect::<String>().to_uppercase(),
    };
    let mut restored =
        accuracy("weights put back").named(swaps.rows().distinct("restored")?.into_iter().map(initials));
    for (model, shift) in MODELS.into_iter().zip([-0.14, 0.14]) {
        restored.add(Series::new(
            model.to_uppercase(),
            model_color(model),
            Mark::Dots,
            accuracy_by(&swaps.rows().with("arch", model)?, "restored", shift)?,
        ));
    }
    figure.row(175.0, [titled("weight swaps", restored)]);

    let sites = transplants.rows().distinct("site")?;
    let depths = drift.rows().distinct("layer")?;
    let mut moved = accuracy("stream at this depth, or patterns (P)")
        .named(sites.iter().map(|site| site.strip_prefix("stream ").unwrap_or("P")));
    let (mut probed, mut alike) =
        (accuracy("depth").named(&depths), Chart::new("depth", "linear CKA").named(&depths).of_shares());
    for model in MODELS {
        let (name, color, rows) =
            (model.to_uppercase(), model_color(model), drift.rows().with("arch", model)?);
        let by_depth = |column| {
            over_seeds(&rows, "layer", column)
                .map(|data| data.into_iter().map(|datum| Datum { x: datum.x + 1.0, ..datum }).collect())
        };
        for (source, direction, column, dash) in [
            ("earlier", "earlier into later", "earlier_probe", Dash::Solid),
            ("later", "later into earlier", "later_probe", Dash::Dashed),
        ] {
            let key = format!("{name}, {source} activations");
            let mut data = accuracy_by(
                &transplants.rows().with("arch", model)?.with("direction", direction)?,
                "site",
                0.0,
            )?;
            let patterns = data.pop().map(|datum| Datum {
                x: datum.x
                    + if dash == Dash::Solid { -0.3 } else { 0.1 }
                    + if model == "bert" { 0.0 } else { 0.2 },
                ..datum
            });
            moved.add(Series::new(&key, color, Mark::Line(dash), data));
            moved.add(Series::new("", color, Mark::Dots, Vec::from_iter(patterns)));
            probed.add(Series::new(key, color, Mark::Line(dash), by_depth(column)?));
        }
        alike.add(Series::new("", color, Mark::Line(Dash::Solid), by_depth("cka")?));
        // Tables from before the floor was measured lack its column.
        alike.add(Series::new(
            "",
            color,
            Mark::Line(Dash::Dotted),
            by_depth("shuffled_cka").unwrap_or_default(),
        ));
    }
    figure.row(
        175.0,
        [titled("transplants", moved), titled("probes", probed), titled("likeness of the streams", alike)],
    );
    Ok(figure)
}

/// The accuracy for each value of a column, at x = 1, 2, ….
fn accuracy_by(rows: &Rows<'_>, column: &str, shift: f64) -> Result<Vec<Datum>> {
    let datum = |((_, rows), x): ((&str, Rows<'_>), u32)| {
        Ok(mean_at(f64::from(x) + shift, "accuracy", &rows.numbers("accuracy")?))
    };
    rows.by(column)?.into_iter().zip(1..).map(datum).filter_map(Result::transpose).collect()
}
