//! From a job's model, pairs and options to an experiment, and from its findings to a report.

use std::path::Path;

use super::{Description, FeatureOptions, NoiseOptions, PairOptions, RankingReport};
use crate::jobs::{AnyModel, PairsInput, Progress, common::announce_time};
use data::{
    Result,
    error::require,
    store::{OutputKind, Outputs, write_file},
};
use hub::Checkpoint;
use interp::{
    causal::{Experiment, Findings, Objective, Sweep},
    dictionary::FitReport,
    prompts::{PairSet, Reason, tokenize_pairs},
    units::Bases,
};
use model::Site;

/// The number of pairs that a built-in task gives, unless `inputs` says otherwise.
const GENERATED_PAIRS: usize = 32;
const PRINTED_AT_EACH_END: usize = 8;

/// A model with the pairs that a job is to run on.
pub(super) struct Setup<'a, 'b> {
    pub checkpoint: &'a Checkpoint,
    pub pairs: PairSet,
    pub objective: Objective,
    options: &'b PairOptions,
    fits: Vec<FitReport>,
    warnings: Vec<String>,
}

/// Never replaces other pairs, which may be a user's own.
fn save_pairs(path: &Path, lines: &str) -> Result<()> {
    Outputs::default().check(path, OutputKind::Pairs)?;
    require!(
        !std::fs::read(path).is_ok_and(|old| old != lines.as_bytes()),
        "{} exists, and is left alone; choose another file",
        path.display()
    );
    write_file(path, lines.as_bytes())
}

impl<'a, 'b> Setup<'a, 'b> {
    /// Tokenises the first `count` pairs for the model.
    pub fn new(
        model: AnyModel<'a>,
        input: &PairsInput,
        count: Option<usize>,
        options: &'b PairOptions,
        noise: &NoiseOptions,
    ) -> Result<Self> {
        let checkpoint = model.pretrained()?;
        let seed = options.seed.filter(|_| noise.noise.is_none() || !matches!(input, PairsInput::Given(_)));
        let mut texts = input.texts(checkpoint, count, seed, GENERATED_PAIRS)?;
        options.save_pairs.iter().try_for_each(|path| save_pairs(path, &texts.to_json_lines()))?;
        let groups = options.group.as_deref().map(|column| texts.column(column)).transpose()?;
        if noise.noise.is_some() {
            texts.pairs.iter_mut().for_each(|pair| pair.prompts[1].clear());
        }
        let mut pairs = tokenize_pairs(checkpoint, &texts)?;
        groups.iter().for_each(|groups| pairs.set_groups(groups));
        let pairs = noise.corrupt(checkpoint.model(), pairs, options.seed.unwrap_or(1))?;
        let custom = options.custom_objective.as_ref().map(|_| Objective::Custom);
        let objective = custom.or(options.objective).unwrap_or(Objective::usual(&pairs));
        Ok(Self {
            checkpoint,
            pairs,
            objective,
            options,
            fits: Vec::new(),
            warnings: checkpoint.warnings().to_vec(),
        })
    }

    /// The sweep, with any features as its rows.
    pub fn with_features(&mut self, sweep: Sweep, features: &FeatureOptions) -> Result<Sweep> {
        let prompts = self.pairs.clean_prompts();
        let mut bases = Bases::new(self.checkpoint, &prompts);
        let sweep = features.apply(sweep, &mut bases)?;
        self.fits = bases.fits;
        self.warnings.extend(bases.warnings);
        Ok(sweep)
    }

    /// For a job that takes values from the pair's other run: leaves out the pairs on which it cannot. A pattern of
    /// attention over one prompt's tokens is no pattern over those of a longer one.
    pub fn keep_exchangeable(&mut self, sweep: &Sweep) -> Result<()> {
        self.pairs.require_corruption("exchanging activations")?;
        if Site::all_named(&sweep.site, 1)?[0].has_keys() {
            self.pairs.leave_out(Reason::Unequal, |pair| pair.alignment.is_some())?;
        }
        Ok(())
    }

    pub fn report(
        self,
        description: Description,
        progress: &dyn Progress,
        measure: impl FnOnce(&Experiment<'_>, &Sweep) -> Result<Findings>,
    ) -> Result<RankingReport<'a>> {
        let Self { checkpoint, pairs, objective, options, fits, warnings } = self;
        let announce = |operations| announce_time(progress, checkpoint.model(), operations);
        let experiment = Experiment {
            announce: &announce,
            custom: options.custom_objective.as_ref(),
            keeps_each_pair: options.keeps_each_pair || options.per_pair.is_some(),
            ..Experiment::new(checkpoint.model(), &pairs, objective)
        };
        let mut findings =
            measure(&experiment.with_progress(&|share| progress.report(share, "")), &description.sweep)?;
        findings.warnings.splice(0..0, warnings);
        let (top, options) = (options.top.unwrap_or(PRINTED_AT_EACH_END), options.clone());
        Ok(RankingReport { checkpoint, pairs, objective, description, findings, fits, top, options })
    }
}
