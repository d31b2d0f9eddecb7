//! How far a model gets on longer chains when its block is run more often.

use serde_json::json;

use crate::{
    causal::{Edge, EdgeRule, Selection, cut_edges},
    inspect::Subject,
    runs::{Pick, Run},
    signatures::{Order, Queries},
};
use data::{Result, analysis::Table};

/// Each chain length, and the depths that are tried on it beside the model's own.
const TRIALS: [(usize, &[usize]); 2] = [(12, &[8, 12, 16, 24]), (24, &[16, 24, 32, 48, 64])];
const SCORED: usize = 1000;
/// Hooks are slower, so fewer chains go through them.
const TRACED: usize = 200;

/// The accuracy by length, depth and position. At each length's greatest depth, a row also has the last layer's
/// attention to the previous clause, and the accuracy when a clause sees only itself and the previous clause.
pub(super) fn table(run: &Run) -> Result<Table> {
    let (mut rows, own) = (Vec::new(), run.config().model.layers);
    let (shape, can_loop) = (
        run.config().shape(),
        run.config().model.arch == model::Arch::Albert && run.config().model.blocks() == 1,
    );
    for (length, depths) in TRIALS {
        if shape.check_length(run.config().task.encoding.positions(length)).is_err() {
            continue;
        }
        let deeper = depths.iter().copied().filter(|&depth| can_loop && depth > own);
        let depths = Vec::from_iter([own].into_iter().chain(deeper));
        for &layers in &depths {
            let subject = Subject::new(run, Pick::Last, None)?.with_length(length)?.with_layers(layers)?;
            let accuracy = subject.score(&subject.test_inputs(SCORED))?.accuracy();
            let causes =
                depths.ends_with(&[layers]).then(|| mass_and_local_accuracy(&subject)).transpose()?;
            rows.extend(accuracy.iter().enumerate().map(|(index, accuracy)| {
                let (previous, local) = causes.as_ref().map(|causes| causes[index]).unzip();
                json!({
                    "length": length, "layers": layers, "position": index + 1, "accuracy": accuracy,
                    "previous_clause_mass": previous.flatten(), "accuracy_with_local_edges": local,
                })
            }));
        }
    }
    Ok(Table::of(rows))
}

fn mass_and_local_accuracy(subject: &Subject<'_>) -> Result<Vec<(Option<f64>, f64)>> {
    let (config, rule) = (subject.config(), EdgeRule::Keep(vec![Edge::Back(0), Edge::Back(1)]));
    let last = &subject.attention(&subject.test_inputs(TRACED))?[config.model.layers - 1];
    let matrix = last.clause_matrix(Order::Chain, Queries::default())?;
    let cuts = cut_edges(subject, &rule, &Selection::named("scores", &[], config)?, None, TRACED)?;
    let local = cuts.iter().filter(|row| row.condition == rule.to_string()).enumerate();
    Ok(local
        .map(|(index, row)| (index.checked_sub(1).map(|before| matrix[[index, before]]), row.accuracy))
        .collect())
}
