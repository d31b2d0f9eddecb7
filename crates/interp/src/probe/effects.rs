//! What happens to the model's answer when a direction is swapped between two prompts, or removed from both.

use ndarray::{Array2, Array4, Axis, s};
use tch::{Kind, Tensor};

use super::{
    Controlled, Split,
    read::{batches_by_length, indices},
    set::Couple,
    shift::{BATCH_TOKENS, Tester, project, towards_partner},
};
use crate::causal::Objective;
use data::{
    Error, Result,
    analysis::{PromptEstimate, grouped_bootstrap, numbered_groups},
};
use model::{Site, convert::to_array};

/// The most couples on which an effect is measured. Each costs seven passes at every site.
pub(super) const MAX_COUPLES: usize = 128;

/// A direction's causal effects, in the objective's units. An effect as large as the gap is complete.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Effects {
    /// How far the objective moves towards the partner's when a prompt takes the partner's value along the direction.
    pub swap: Controlled,
    /// The same for the partner's whole vector. A direction that does more is not one that the model uses by itself.
    pub whole_swap: PromptEstimate,
    /// How much of the gap goes when both prompts take the centre's value along the direction.
    pub removal: Controlled,
    /// The share of swaps after which the model prefers the partner's answer, among the couples that it answers rightly.
    pub interchange_accuracy: Option<f64>,
}

/// A change of one site within some subspaces, `[draw, rank, width]`. Couples take the draws in turn.
#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    Swap(&'a Tensor),
    Removal(&'a Tensor),
    /// A swap of the whole vector.
    WholeSwap,
}

/// A site with every item's vector there, the centre, and the changes to make one at a time.
pub(super) struct SiteChanges<'a> {
    pub site: Site,
    pub vectors: &'a Tensor,
    pub centre: &'a Tensor,
    pub changes: Vec<Change<'a>>,
}

/// The objective on a split's couples, untouched and after each change.
pub(super) struct Outcomes {
    /// `[couple, side]`.
    untouched: Array2<f32>,
    /// `[site, change, couple, side]`.
    changed: Array4<f32>,
    groups: Vec<usize>,
}

impl Tester<'_> {
    /// Every site has the same number of changes.
    pub fn outcomes(
        &self,
        split: Split,
        sites: &[SiteChanges<'_>],
        progress: &dyn Fn(f64),
    ) -> Result<Outcomes> {
        let (couples, device) = (self.set.couples_in(split, MAX_COUPLES), self.model.device());
        let lengths = Vec::from_iter(couples.iter().map(|couple| 2 * couple.longest()));
        let (mut ordered, mut untouched, mut changed) = (Vec::<&Couple>::new(), Vec::new(), Vec::new());
        let longest = couples.iter().map(|couple| couple.longest()).max().unwrap_or(1);
        let copies = sites[0].changes.len() * self.model.working_floats(longest);
        for batch in batches_by_length(
            &lengths,
            self.model.batch_tokens(BATCH_TOKENS, longest, self.kept_floats + copies)?,
        ) {
            let members = Vec::from_iter(batch.iter().map(|&index| couples[index]));
            let (pass, numbers, mut by_site) = (self.run(&members)?, indices(&batch)?, Vec::new());
            for (SiteChanges { site, vectors, centre, changes }, done) in sites.iter().zip(1..) {
                let on_device = |tensor: &Tensor| tensor.f_to_kind(Kind::Float)?.f_to_device(device);
                let vectors = pass.select(vectors)?;
                let shift = |change: &Change<'_>| {
                    let (whole, all) = match *change {
                        Change::Swap(all) => (towards_partner(&vectors, 1)?, all),
                        Change::WholeSwap => return towards_partner(&vectors, 1),
                        Change::Removal(all) => (on_device(centre)?.f_sub(&vectors)?, all),
                    };
                    project(
                        &whole,
                        &on_device(&all.f_index_select(0, &numbers.f_remainder(all.size3()?.0)?)?)?,
                    )
                };
                let shifts = changes.iter().map(shift).collect::<Result<Vec<_>>>()?;
                by_site.push(pass.shifted(*site, &Tensor::f_stack(&shifts, 0)?)?);
                let share = f64::from(done) / sites.len() as f64;
                progress((ordered.len() as f64 + share * batch.len() as f64) / couples.len() as f64);
            }
            ordered.extend(members);
            untouched.push(pass.untouched);
            changed.push(Tensor::f_stack(&by_site, 0)?);
        }
        let groups = numbered_groups(ordered.iter().map(|couple| self.set.items[couple.items[0]].group));
        let (untouched, changed) =
            (to_array(&Tensor::f_cat(&untouched, 0)?)?, to_array(&Tensor::f_cat(&changed, 2)?)?);
        let outcomes = Outcomes { untouched, changed, groups };
        match outcomes.changed.iter().chain(&outcomes.untouched).all(|value| value.is_finite()) {
            true => Ok(outcomes),
            false => {
                Err(Error::Failed("the objective is NaN or infinite; check the model's weights".to_owned()))
            }
        }
    }
}

impl Outcomes {
    pub fn couples(&self) -> usize {
        self.groups.len()
    }

    fn mean(&self, values: Array2<f32>) -> Vec<PromptEstimate> {
        grouped_bootstrap(values.view(), |_, _| 1.0, &self.groups)
    }

    fn gaps(&self) -> Array2<f32> {
        (&self.untouched.column(0) - &self.untouched.column(1)).insert_axis(Axis(0))
    }

    /// The untouched objective on a couple's first prompt, minus that on its second.
    pub fn gap(&self) -> PromptEstimate {
        self.mean(self.gaps())[0]
    }

    /// The mean squared distance of the objective from the partner's, after a site's first change.
    pub fn squared_error(&self, site: usize) -> f64 {
        let errors = &self.changed.slice(s![site, 0, .., ..]) - &self.untouched.slice(s![.., ..;-1]);
        errors.mapv(|error| f64::from(error).powi(2)).mean().unwrap_or(0.0)
    }

    /// The effects at a site whose changes are three swaps and then three removals: each of the direction, of those
    /// from shuffled labels, and of random ones. The whole swap comes last.
    pub fn effects(&self, site: usize, objective: Objective) -> Effects {
        let changed = self.changed.index_axis(Axis(0), site);
        let closed =
            self.mean(&self.gaps() - &(&changed.slice(s![.., .., 0]) - &changed.slice(s![.., .., 1])));
        // A complete swap turns the gap around, and so closes it twice over.
        let halved = |PromptEstimate { mean, low, high }| PromptEstimate {
            mean: mean / 2.0,
            low: low.map(|low: f64| low / 2.0),
            high: high.map(|high: f64| high / 2.0),
        };
        let controlled = |three: [PromptEstimate; 3]| Controlled {
            found: three[0],
            shuffled: three[1].mean,
            random: three[2].mean,
        };
        let answered =
            (0..self.couples()).filter(|&at| self.untouched[[at, 0]] > 0.0 && self.untouched[[at, 1]] < 0.0);
        let flips =
            answered.flat_map(|at| [changed[[0, at, 0]] < 0.0, changed[[0, at, 1]] > 0.0]).map(f64::from);
        Effects {
            swap: controlled([0, 1, 2].map(|change| halved(closed[change]))),
            whole_swap: halved(closed[6]),
            removal: controlled([3, 4, 5].map(|change| closed[change])),
            interchange_accuracy: data::analysis::mean(&Vec::from_iter(flips))
                .filter(|_| objective == Objective::LogitDifference),
        }
    }
}
