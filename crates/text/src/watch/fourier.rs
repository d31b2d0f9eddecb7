//! The Fourier spectrum of the numbers' embeddings, at each snapshot of a run on modular arithmetic.

use std::collections::BTreeSet;

use serde_json::json;
use tch::Tensor;

use crate::{Run, generators::Generator};
use data::{
    Result,
    analysis::{Spectrum, Table},
};
use hub::{Checkpoint, Loading};
use model::convert::to_array;
use train::runs::Pick;

/// The number of strongest frequencies whose share is reported.
const TOP: usize = 5;

#[derive(Default)]
pub(super) struct Spectra {
    pub shares: Table,
    pub top: Table,
    /// Why a modulus has no spectrum.
    pub warning: Option<String>,
}

/// The token of each number as it stands after a space; `None` unless every number is one token.
fn number_tokens(checkpoint: &Checkpoint, modulus: usize) -> Result<Option<Vec<i64>>> {
    let (before, mut tokens) = (checkpoint.ids_of("=")?, Vec::new());
    for number in 0..modulus {
        match checkpoint.ids_of(&format!("= {number}"))?.strip_prefix(&before[..]) {
            Some(&[token]) => tokens.push(token.into()),
            _ => return Ok(None),
        }
    }
    Ok(Some(tokens))
}

impl Spectra {
    pub fn of(run: &Run) -> Result<Self> {
        let moduli =
            run.config().experiences.iter().filter_map(|experience| match experience.generator()? {
                Generator::Modular(task) => Some(task.modulus),
                _ => None,
            });
        let (moduli, mut found) = (BTreeSet::from_iter(moduli), Self::default());
        for snapshot in run.distinct_snapshots().filter(|_| !moduli.is_empty()) {
            let checkpoint = run.checkpoint(Pick::Step(snapshot.step), Loading::default())?;
            for &modulus in &moduli {
                let Some(tokens) = number_tokens(&checkpoint, modulus)? else {
                    found.warning = Some(format!(
                        "In {}, some number below {modulus} is several tokens, so the numbers have no Fourier spectrum.",
                        run.name()
                    ));
                    return Ok(found);
                };
                let rows =
                    checkpoint.model.embedding.tokens.f_index_select(0, &Tensor::f_from_slice(&tokens)?)?;
                let place = [
                    ("snapshot", snapshot.label.clone()),
                    ("epoch", snapshot.epoch.to_string()),
                    ("step", snapshot.step.to_string()),
                    ("trained_on", snapshot.trained_on.to_string()),
                    ("modulus", modulus.to_string()),
                ];
                if let Some(spectrum) = Spectrum::new(to_array(&rows)?.view()) {
                    found.add(&place.map(|(column, value)| (column.to_owned(), value)), &spectrum);
                }
            }
        }
        Ok(found)
    }

    fn add(&mut self, place: &[(String, String)], spectrum: &Spectrum) {
        let row = |(share, frequency): (f64, usize)| json!({ "frequency": frequency, "share": share, "flat_share": spectrum.flat_share(frequency) });
        self.shares.append(place, &Table::of(spectrum.shares().into_iter().zip(1..).map(row)));
        let (frequencies, share) = spectrum.top(TOP);
        let top = json!({
            "top_five_share": share, "shuffled_top_five_share": spectrum.shuffled_top(TOP),
            "frequencies": Vec::from_iter(frequencies.iter().map(usize::to_string)).join(" "),
        });
        self.top.append(place, &Table::of([top]));
    }
}

/// Each frequency's share of the power of the numbers' embeddings, at each snapshot. Only a run with a `modular`
/// experience has rows.
pub fn fourier_table(run: &Run) -> Result<Table> {
    Spectra::of(run).map(|spectra| spectra.shares)
}

/// The five strongest frequencies at each snapshot, their share, and that share if the embeddings are shuffled.
pub fn fourier_top_table(run: &Run) -> Result<Table> {
    Spectra::of(run).map(|spectra| spectra.top)
}
