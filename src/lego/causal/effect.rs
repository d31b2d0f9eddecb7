//! The normalised logit difference, and the pairs that it is measured on.

use tch::{Device, Kind, Tensor};

use super::align::align;
use crate::lego::{
    inspect::{Inputs, Subject},
    task::{Batch, Chain, Change},
};
use data::{
    Error, Result,
    error::{index_of, require},
};
use interp::causal::{
    Direction, Objective,
    cells::Cells,
    objective::Scorer,
    run::{Reach, Run},
};
use model::{Encoder, Input, Site, convert::to_tensor};

/// Below this many logits between a pair's two runs, a ratio would be mostly noise.
const LEAST_GAP: f64 = 0.1;

/// The minimal pairs that patching runs on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pairs {
    /// What differs within a pair.
    pub change: Change,
    /// The clause whose relation differs, if one does.
    pub clause: usize,
    /// The chain position of the variable whose logits are read.
    pub target: usize,
    /// The number of pairs.
    pub count: usize,
    /// The directions to patch in.
    pub directions: Vec<Direction>,
}

impl Pairs {
    /// So many pairs, in both directions, read at the last supervised variable. A changed relation is clause 2's.
    pub fn new(subject: &Subject<'_>, change: Change, count: usize) -> Self {
        Self {
            change,
            clause: 2,
            target: subject.config().task.supervised,
            count,
            directions: Direction::ALL.to_vec(),
        }
    }

    /// A few pairs at a time: the chains whose activations are taken, and those that are patched.
    pub(super) fn chunks<'a>(
        &'a self,
        subject: &'a Subject<'_>,
        direction: Direction,
    ) -> Result<impl Iterator<Item = Result<[Batch; 2]>> + 'a> {
        let (config, &Self { change, clause, target, .. }) = (subject.config(), self);
        index_of("variable", target, config.task.length)?;
        require!(
            change != Change::Relation || clause <= target,
            "the relation of clause {clause} has no bearing on a{target}; choose a later target"
        );
        let (chains, vocabulary) = (subject.test_chains()?, config.vocabulary());
        Ok(Inputs::ranges(self.count, config.task.encoding.positions(config.task.length))?.map(
            move |range| {
                let (originals, changed): (Vec<Chain>, Vec<Chain>) =
                    range.map(|index| chains.pair(index, change, clause)).collect::<Result<_>>()?;
                let (originals, changed) = (vocabulary.encode(&originals)?, vocabulary.encode(&changed)?);
                Ok(if direction == Direction::Denoise { [originals, changed] } else { [changed, originals] })
            },
        ))
    }
}

/// Both runs of some pairs, read out at the target.
pub(super) struct Contrast<'a> {
    /// The chains that are patched, and their run.
    pub batch: Batch,
    pub run: Run<'a>,
    source_batch: Batch,
    source: Run<'a>,
    /// The logit of the source's answer minus that of the patched chain's own.
    pub scorer: Scorer<'a>,
    base: Tensor,
    /// How far a full effect would move that, summed over the pairs.
    pub gap: f64,
}

impl<'a> Contrast<'a> {
    pub fn new(
        encoder: &'a Encoder,
        [source_batch, batch]: [Batch; 2],
        target: usize,
        sites: &[Site],
    ) -> Result<Self> {
        let model = encoder.model();
        let run = |batch: &Batch| {
            let readout = to_tensor(batch.readout.column(target - 1), Device::Cpu)?.f_unsqueeze(1)?;
            Run::new(
                model,
                Input::new(to_tensor(batch.tokens.view(), Device::Cpu)?).with_readout(readout),
                sites,
            )
        };
        let (run, source) = (run(&batch)?, run(&source_batch)?);
        let [own, mut other] = [&batch, &source_batch].map(|batch| batch.labels.column(target - 1).to_vec());
        let same_answers = own == other;
        if same_answers {
            // With no other answer to move to, the strongest wrong one stands in, held as firmly as the right one is.
            let (logits, right) =
                (model.logits(&run.states)?.f_select(1, 0)?, Tensor::f_from_slice(&own)?.f_unsqueeze(1)?);
            other = logits.f_scatter_value(1, &right, f64::NEG_INFINITY)?.f_argmax(1, false)?.try_into()?;
        }
        let answers = other
            .into_iter()
            .zip(own)
            .map(|(other, own)| [other, own].map(|class| vec![vec![(0, class as u32)]]));
        let answers = Vec::from_iter(answers);
        let scorer =
            Scorer::new(model, Objective::LogitDifference, &Vec::from_iter(&answers), &source.states)?;
        let base = scorer.score(&run.states)?;
        let full = if same_answers { base.f_neg()? } else { scorer.score(&source.states)? };
        let gap = full.f_sub(&base)?.f_sum(Kind::Double)?.f_double_value(&[])?;
        Ok(Self { batch, run, source_batch, source, scorer, base, gap })
    }

    /// The source's tensor at a site, laid out like the patched chains'.
    pub fn source(&self, site: Site) -> Result<Tensor> {
        align(&self.source.activations.get(site)?, site, &self.source_batch, &self.batch)
    }

    /// The change in the logit difference when each cell takes the replacement's values, summed over the pairs.
    pub fn changes(&self, cells: &Cells, replacement: &Tensor) -> Result<Vec<f64>> {
        over_pairs(&self.run.patched(
            (cells, replacement),
            Reach::Total,
            (&self.scorer, &self.base),
            &|_| {},
        )?)
    }
}

/// Sums `[cell, pair]` over the pairs.
pub(super) fn over_pairs(values: &Tensor) -> Result<Vec<f64>> {
    Ok(values.f_sum_dim_intlist(1, false, Kind::Double)?.try_into()?)
}

/// What to divide summed changes of the logit difference by.
pub(super) fn checked_gap(gap: f64, pairs: &Pairs) -> Result<f64> {
    let mean = gap / pairs.count as f64;
    if mean >= LEAST_GAP {
        return Ok(gap);
    }
    Err(Error::Failed(format!(
        "the model does not answer a{} on these pairs (their logit difference is {mean:.2}), so there is no effect to trace; \
         choose a snapshot, test set and target that it has learned",
        pairs.target
    )))
}
