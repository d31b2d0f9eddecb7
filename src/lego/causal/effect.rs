//! The normalised logit difference, and the pairs that it is measured on.

use tch::{Device, Kind, Tensor};

use super::align::align;
use crate::{
    Error, Result,
    error::{index_of, require},
    lego::{
        inspect::{Inputs, Subject},
        task::{Batch, Chain, Change},
    },
    model::{Encoder, Input, Mode, Recorder, Site, convert::to_tensor},
    names::named_enum,
};

/// Below this many logits between a pair's two runs, a ratio would be mostly noise.
const LEAST_GAP: f64 = 0.1;

named_enum! {
    /// Which chain of a pair gives its activations to the other.
    pub enum Direction as "direction" {
        /// The original gives to the changed chain.
        Denoise = "denoise",
        /// The changed chain gives to the original.
        Noise = "noise",
    }
}

/// The minimal pairs that patching runs on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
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

    /// The donors and recipients, a few at a time, so that `copies` of each fit in the cache together.
    pub(super) fn chunks<'a>(
        &'a self,
        subject: &'a Subject<'_>,
        direction: Direction,
        copies: usize,
    ) -> Result<impl Iterator<Item = Result<[Batch; 2]>> + 'a> {
        let (config, &Self { change, clause, target, .. }) = (subject.config(), self);
        index_of("variable", target, config.task.length)?;
        require!(
            change != Change::Relation || clause <= target,
            "the relation of clause {clause} has no bearing on a{target}; choose a later target"
        );
        let (chains, vocabulary) = (subject.test_chains()?, config.vocabulary());
        Ok(Inputs::ranges(self.count, copies * config.task.encoding.positions(config.task.length))?.map(
            move |range| {
                let (originals, changed): (Vec<Chain>, Vec<Chain>) =
                    range.map(|index| chains.pair(index, change, clause)).collect::<Result<_>>()?;
                let (originals, changed) = (vocabulary.encode(&originals)?, vocabulary.encode(&changed)?);
                Ok(if direction == Direction::Denoise { [originals, changed] } else { [changed, originals] })
            },
        ))
    }
}

/// Both runs of some pairs, with the sites that a sweep needs.
pub(super) struct Contrast {
    pub recipient: Batch,
    donor: Batch,
    target: usize,
    pub own: Recorder,
    donated: Recorder,
    /// `[pair, class]`: +1 at the donor's answer, and -1 at the recipient's.
    signs: Tensor,
    /// Summed over the pairs: the recipient's logit difference, and how far a full effect would move it.
    pub base: f64,
    pub gap: f64,
}

impl Contrast {
    pub fn new(
        encoder: &Encoder,
        [donor, recipient]: [Batch; 2],
        target: usize,
        sites: &[Site],
    ) -> Result<Self> {
        let run = |batch: &Batch| -> Result<_> {
            let mut recorder = Recorder::new(sites);
            let logits = encoder
                .forward(&encoder.input(batch)?, Mode::Eval, &mut recorder)?
                .f_select(1, target as i64 - 1)?;
            let answer = to_tensor(batch.labels.column(target - 1), Device::Cpu)?
                .f_one_hot(logits.size2()?.1)?
                .f_to_kind(Kind::Float)?;
            Ok((recorder, logits, answer))
        };
        let ((own, own_logits, own_answer), (donated, donor_logits, mut donor_answer)) =
            (run(&recipient)?, run(&donor)?);
        let same_answers = own_answer.f_equal(&donor_answer)?;
        if same_answers {
            // With no other answer to move to, the strongest wrong one stands in, held as firmly as the right one is.
            let rival = own_logits.f_sub(&own_answer.f_mul_scalar(1e30)?)?.f_argmax(1, false)?;
            donor_answer = rival.f_one_hot(own_logits.size2()?.1)?.f_to_kind(Kind::Float)?;
        }
        let signs = donor_answer.f_sub(&own_answer)?;
        let total = |logits: &Tensor| logits.f_mul(&signs)?.f_sum(Kind::Double)?.f_double_value(&[]);
        let base = total(&own_logits)?;
        let gap = if same_answers { -2.0 * base } else { total(&donor_logits)? - base };
        Ok(Self { recipient, donor, target, own, donated, signs, base, gap })
    }

    /// The recipients so many times over, read out only at the target.
    pub fn input(&self, copies: usize) -> Result<Input> {
        let tokens = to_tensor(self.recipient.tokens.view(), Device::Cpu)?;
        let readout =
            to_tensor(self.recipient.readout.column(self.target - 1), Device::Cpu)?.f_unsqueeze(1)?;
        Ok(Input::new(repeated(&tokens, copies)?).with_readout(repeated(&readout, copies)?))
    }

    /// The donor's tensor at a site, laid out like the recipient's.
    pub fn donated(&self, site: Site) -> Result<Tensor> {
        align(&self.donated.get(site)?, site, &self.donor, &self.recipient)
    }

    /// The summed logit difference of each copy, from the logits of [`Contrast::input`].
    pub fn differences(&self, logits: &Tensor) -> Result<Tensor> {
        let (pairs, classes) = self.signs.size2()?;
        Ok(logits.f_view([-1, pairs, classes])?.f_mul(&self.signs)?.f_sum_dim_intlist(
            &[1i64, 2][..],
            false,
            Kind::Double,
        )?)
    }
}

pub(super) fn repeated(tensor: &Tensor, copies: usize) -> Result<Tensor> {
    Ok(Tensor::f_cat(&vec![tensor; copies], 0)?)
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
