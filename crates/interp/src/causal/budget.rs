//! Fitting an experiment's batches in memory, and telling how much work it is before it begins.

use super::Experiment;
use crate::prompts::Pair;
use data::Result;
use model::{Site, View, memory};

/// A pass with a gradient is about as much work as this many without.
pub(crate) const GRADIENT_PASSES: f64 = 2.5;

/// The numbers that a job holds beside the two untouched runs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Floats {
    pub per_token: usize,
    /// See [`Experiment::computed`].
    pub per_computed_token: usize,
}

impl Floats {
    /// What the features of these views take.
    pub fn of_views(views: &[View]) -> Result<Self> {
        let each = views
            .iter()
            .filter(|view| matches!(view, View::Features(_)))
            .filter_map(View::basis)
            .map(|basis| basis.floats_per_token());
        Ok(Self { per_token: each.sum::<Result<usize>>()?, per_computed_token: 0 })
    }
}

impl Experiment<'_> {
    pub(crate) fn longest(&self) -> usize {
        self.pairs.pairs.iter().map(Pair::longest).max().unwrap_or(1)
    }

    /// The tokens of a pair that a patched pass computes. A causal model leaves out those that both prompts begin with.
    pub(crate) fn computed(&self, pair: &Pair) -> usize {
        pair.longest() - pair.changed().next().filter(|_| self.model.can_skip_prefix()).unwrap_or(0)
    }

    /// The tokens of one batch: `wanted`, or fewer if memory is short. Both runs keep `sites`. A pair that does not
    /// fit even alone is refused.
    pub(crate) fn fitting_tokens(&self, wanted: usize, sites: &[Site], more: Floats) -> Result<usize> {
        let (model, length) = (self.model, self.longest());
        let per_token = model.working_floats(length) + 2 * model.site_floats(sites, length) + more.per_token;
        let of_pair =
            |pair: &Pair| pair.longest() * per_token + self.computed(pair) * more.per_computed_token;
        let largest = self.pairs.pairs.iter().map(of_pair).max().unwrap_or(0);
        memory::require_room(
            model.device(),
            (size_of::<f32>() * largest) as u128,
            &format!("a pair of {length} tokens in {} needs", self.pairs.source),
            "use shorter prompts or a smaller model",
        )?;
        memory::fitting_batch(model.device(), wanted, per_token + more.per_computed_token)
    }

    /// The mean length of a pair, or of its [computed](Self::computed) part.
    pub(crate) fn mean_tokens(&self, is_computed: bool) -> f64 {
        let tokens = |pair: &Pair| if is_computed { self.computed(pair) } else { pair.longest() };
        self.pairs.pairs.iter().map(tokens).sum::<usize>() as f64 / self.pairs.pairs.len() as f64
    }

    /// Announces the two untouched runs, and for each pair this many tokens' way through all layers.
    pub(crate) fn announce_tokens(&self, tokens: f64) {
        let all = self.pairs.pairs.len() as f64 * (2.0 * self.mean_tokens(false) + tokens);
        (self.announce)(all * self.model.operations(self.longest()));
    }

    /// [`Self::announce_tokens`] for this many passes over the tokens that are computed.
    pub(crate) fn announce_passes(&self, passes: f64) {
        self.announce_tokens(passes * self.mean_tokens(true));
    }
}
