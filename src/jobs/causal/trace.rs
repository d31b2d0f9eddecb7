//! Causal tracing (Meng et al., arXiv 2202.05262): noise as the corruption, and a sweep of three sites by token.

use serde::Deserialize;

use data::{
    Result,
    error::require,
    options::{option, refuse},
};
use interp::{
    causal::{Direction, Experiment, Findings, Method, Sweep},
    prompts::{Noise, PairSet, Reason, TextPairs},
};
use model::{Model, Part};

/// The paper's noise is three times the spread of the embeddings.
const SCALE: f64 = 3.0;
/// A fact gets the paper's ten draws, or as few as give this many noised runs in all. Among many facts, another
/// draw says much less than another fact.
const NOISED_RUNS: usize = 40;
const MOST_DRAWS: usize = 10;
/// The paper's windows span 10 of its model's 48 layers.
const WINDOW_SHARE: f64 = 10.0 / 48.0;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Causal tracing")]
pub struct NoiseOptions {
    /// Corrupt the clean prompt by adding noise to the token embeddings of this span. Without --site, the
    /// command traces the residual stream, the feed-forward blocks and attention at each token
    #[arg(long, value_name = "SPAN")]
    pub noise: Option<String>,
    /// The standard deviation of the noise, as a multiple of the token embeddings' standard deviation
    /// [default: 3]
    #[arg(long, value_name = "X")]
    pub noise_scale: Option<f64>,
    /// The number of noise samples per prompt [default: 10, or fewer if that still gives 40 over all prompts]
    #[arg(long, value_name = "N")]
    pub draws: Option<usize>,
    /// Patch a window of N layers around each layer [default: 1; about a fifth of the layers when tracing
    /// attention or feed-forward blocks]
    #[arg(long, value_name = "N")]
    pub window: Option<usize>,
}

impl NoiseOptions {
    pub(super) fn check(&self) -> Result<()> {
        let scale = self.noise_scale.unwrap_or(SCALE);
        require!(
            scale.is_finite() && scale > 0.0,
            "the noise's scale must be above 0, such as 3, not {scale}"
        );
        require!(self.draws != Some(0), "each prompt needs at least 1 draw of noise");
        let given = [("noise-scale", self.noise_scale.is_some()), ("draws", self.draws.is_some())];
        if self.noise.is_some() {
            Ok(())
        } else {
            refuse(&given, &format!("means nothing without {}", option("noise")))
        }
    }

    /// The pairs with the noise, if any is asked for. Those that lack its span are left out.
    pub(super) fn corrupt(&self, model: &Model, mut pairs: PairSet, seed: u64) -> Result<PairSet> {
        let Some(name) = &self.noise else { return Ok(pairs) };
        let span = pairs.span(name)?;
        pairs.leave_out(Reason::NoSpan, |pair| pair.noised(span).next().is_none())?;
        let draws = self.draws.unwrap_or(NOISED_RUNS.div_ceil(pairs.distinct()).min(MOST_DRAWS));
        require!(
            draws.saturating_mul(pairs.pairs.len()) <= TextPairs::MAX_PAIRS,
            "{draws} draws for each of {} prompts are past the limit of {} runs; take fewer",
            pairs.pairs.len(),
            TextPairs::MAX_PAIRS
        );
        let deviation = Noise::deviation(model, self.noise_scale.unwrap_or(SCALE))?;
        Ok(pairs.with_noise(Noise { span, deviation, seed, draw: 0 }, draws))
    }

    /// The sweeps of a trace: the stream at single layers, and what the two kinds of block add over windows of layers.
    pub(super) fn traced_sweeps(&self, model: &Model, sweep: &Sweep, method: Method) -> Vec<Sweep> {
        let usual =
            if method == Method::Exact { (WINDOW_SHARE * model.layers() as f64).round() as usize } else { 1 };
        let window = self.window.unwrap_or(usual.max(1));
        let at = |(part, window): (Part, usize)| {
            let mut sweep = sweep.at(part.name(), sweep.by);
            sweep.window = window;
            sweep
        };
        [(Part::Residual, 1), (Part::FeedForwardOutput, window), (Part::AttentionOutput, window)]
            .map(at)
            .into()
    }
}

/// Patches several sweeps in turn. Each row names its site.
pub(super) fn trace(
    experiment: &Experiment<'_>,
    sweeps: &[Sweep],
    directions: &[Direction],
    method: Method,
) -> Result<Findings> {
    sweeps.iter().try_for_each(|sweep| experiment.check_patch(sweep, directions, method))?;
    let patch = |index: usize| {
        let report = |done: f64| (experiment.progress)((index as f64 + done) / sweeps.len() as f64);
        let mut found = experiment.with_progress(&report).patch(&sweeps[index], directions, method)?;
        for row in found.results.iter_mut().chain(&mut found.together) {
            row.site = Some(sweeps[index].site.clone());
        }
        Result::Ok(found)
    };
    (1..sweeps.len()).try_fold(patch(0)?, |mut all, index| {
        let Findings { results, together, .. } = patch(index)?;
        all.results.extend(results);
        all.together.extend(together);
        Result::Ok(all)
    })
}
