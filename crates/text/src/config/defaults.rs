//! The defaults that depend on the start and on the data.

use toml::Value;

use super::{Config, LossName};
use crate::{Experience, ExperienceConfig, ExperienceSource};
use data::settings::Setting;
use train::config::{MAX_COUNT, StrategyConfig};

/// The rate for a pretrained model, as in LEGO's `--init`; and for a LoRA on one.
const PRETRAINED_RATE: f64 = 5e-5;
const LORA_RATE: f64 = 5e-4;
/// A model with more parameters gains from more threads, and needs a lower rate.
const LARGE: usize = 1 << 21;
/// Evaluations may cost this share of training, or else this many multiply-adds in all, which take a second or two.
const EVALUATION_SHARE: f64 = 0.15;
const FREE_WORK: f64 = 4e10;
/// A forward pass costs about this share of a training step.
const FORWARD_SHARE: f64 = 1.0 / 3.0;
/// The points of an experience's curve: the most, and those that the size of an evaluation leaves room for.
const MOST_POINTS: usize = 100;
const WANTED_POINTS: f64 = 20.0;
/// A model with fewer parameters gets about ten snapshots besides those at the ends of experiences.
const CHEAP_TO_SAVE: usize = 1 << 20;
/// The most training examples that an evaluation scores.
pub(crate) const SCORED_IN_TRAINING: usize = 256;

/// What the defaults depend on. None of it depends on the seed, so that all seeds of a study get the same settings.
#[derive(Clone, Debug)]
pub(crate) struct Survey {
    /// Each experience's numbers of training and of test examples.
    pub sizes: Vec<(usize, usize)>,
    /// The tokens of the longest example, and the model's parameters, each rounded up to a power of two.
    pub longest: usize,
    pub parameters: usize,
    pub loss: LossName,
    /// If the start is a snapshot of a run that trained all of its model, that run's last rate.
    pub earlier_rate: Option<f64>,
}

impl Survey {
    /// The size of a held-out share depends a little on the seed, so the nominal one counts.
    pub fn size_of(config: &ExperienceConfig, Experience { train, test, .. }: &Experience) -> (usize, usize) {
        match &config.source {
            ExperienceSource::Files(files) if files.test.is_none() => {
                let all = train.len() + test.len();
                let held_out = ((all as f64 * files.held_out_share()).round() as usize).clamp(1, all - 1);
                (all - held_out, held_out)
            }
            _ => (train.len(), test.len()),
        }
    }

    fn is_pretrained(&self, config: &Config) -> bool {
        config.model.is_none() && self.earlier_rate.is_none_or(|rate| rate <= LORA_RATE)
    }

    /// The steps of an epoch in each experience, leaving replay aside.
    fn epoch_steps(&self, config: &Config) -> Vec<usize> {
        let steps = |&(examples, _): &(usize, usize)| match config.train.epoch_steps {
            0 => examples.div_ceil(config.train.batch.max(1)),
            steps => steps,
        };
        self.sizes.iter().map(steps).collect()
    }

    fn epochs(&self, config: &Config) -> usize {
        (0..self.sizes.len()).map(|index| config.train.epochs.at(index).min(MAX_COUNT)).sum()
    }

    fn steps(&self, config: &Config) -> Vec<f64> {
        let epoch_steps = self.epoch_steps(config).into_iter().enumerate();
        epoch_steps.map(|(index, steps)| steps as f64 * config.train.epochs.at(index) as f64).collect()
    }

    fn free_examples(&self) -> f64 {
        FREE_WORK / (self.parameters * self.longest) as f64
    }

    /// How many examples the evaluations during one experience may run forward, on average.
    fn evaluation_budget(&self, config: &Config) -> f64 {
        let trained = self.steps(config).iter().sum::<f64>() * config.train.batch as f64;
        self.free_examples().max(EVALUATION_SHARE * trained / FORWARD_SHARE) / self.sizes.len() as f64
    }

    fn evaluation_cost(&self, config: &Config) -> f64 {
        let (scored, watched) = (config.record.test_examples, config.record.inputs);
        let cost = |&(train, test): &(usize, usize)| {
            test.min(scored) + test.min(watched) + train.min(scored).min(SCORED_IN_TRAINING)
        };
        self.sizes.iter().map(cost).sum::<usize>() as f64
    }

    /// How many examples make up this many tokens.
    fn examples_in(&self, tokens: usize, least: usize, most: usize) -> usize {
        (tokens / self.longest).clamp(least, most)
    }
}

type Rule = fn(&Survey, &Config) -> Value;

/// Each key and its default. A default may depend on the keys above it.
const RULES: [(&str, Rule); 15] = [
    ("train.loss", |survey, _| survey.loss.name().into()),
    ("train.batch", batch),
    ("train.epochs", epochs),
    ("train.cosine_epochs", |survey, config| count(survey.epochs(config).clamp(1, MAX_COUNT))),
    ("train.lr", rate),
    ("train.betas", |survey, config| {
        vec![0.9, if survey.is_pretrained(config) { 0.999 } else { 0.98 }].into()
    }),
    ("train.warmup_steps", warmup_steps),
    ("strategy.weight", |_, config| StrategyConfig::usual_on_text(config.strategy.name).weight.into()),
    ("strategy.share", |_, config| StrategyConfig::usual_on_text(config.strategy.name).share.into()),
    ("strategy.samples", |_, config| count(StrategyConfig::usual_on_text(config.strategy.name).samples)),
    ("record.inputs", watched_inputs),
    ("record.test_examples", test_examples),
    ("record.evaluate_every", evaluate_every),
    ("record.every", snapshot_epochs),
    ("compute.threads", |survey, _| count(usize::from(survey.parameters <= LARGE))),
];

/// Adds a setting for each key that has a rule and was not set. `config_of` merges settings.
pub(super) fn fill_in(
    settings: &mut Vec<Setting>,
    survey: &Survey,
    config_of: impl Fn(&[Setting]) -> data::Result<Config>,
) -> data::Result<()> {
    for (key, rule) in RULES {
        let config = config_of(settings)?;
        let is_auto = key == "train.loss" && config.train.loss == LossName::Auto;
        if is_auto || settings.iter().all(|(set, _)| set != key) {
            settings.push((key.to_owned(), rule(survey, &config)));
        }
    }
    Ok(())
}

fn count(count: usize) -> Value {
    (count as i64).into()
}

/// Long examples get a smaller batch, which keeps a step's memory about the same.
fn batch(survey: &Survey, config: &Config) -> Value {
    count(match survey.is_pretrained(config) || survey.parameters > LARGE {
        true => survey.examples_in(1024, 2, 16),
        false => survey.examples_in(4096, 4, 64),
    })
}

/// Enough passes for a number of steps, within a limit that keeps a few examples from being repeated for ever.
fn epochs(survey: &Survey, config: &Config) -> Value {
    let (steps, most) = if survey.is_pretrained(config) { (200usize, 20) } else { (2000, 500) };
    let epochs = survey.epoch_steps(config).into_iter().map(|each| count(steps.div_ceil(each).min(most)));
    Vec::from_iter(epochs).into()
}

fn rate(survey: &Survey, config: &Config) -> Value {
    let rate = match (survey.is_pretrained(config), survey.earlier_rate) {
        (true, _) if config.lora.is_some() => LORA_RATE,
        (_, Some(rate)) => rate,
        (true, None) => PRETRAINED_RATE,
        (false, None) if config.model.as_ref().is_some_and(|model| model.width > 256) => 3e-4,
        (false, None) => 1e-3,
    };
    rate.into()
}

fn warmup_steps(survey: &Survey, config: &Config) -> Value {
    let most = if survey.is_pretrained(config) { 10 } else { 100 };
    count((survey.steps(config)[0] as usize / 10).min(most))
}

fn watched_inputs(survey: &Survey, _: &Config) -> Value {
    count(survey.examples_in(if survey.parameters > LARGE { 512 } else { 2048 }, 4, 100))
}

/// As many as leave room for a curve, but enough for a number that means something. A short run of a small model has
/// fewer points instead, so that its metrics rest on whole test sets.
fn test_examples(survey: &Survey, config: &Config) -> Value {
    let sets = survey.sizes.len() as f64;
    let for_curve = survey.evaluation_budget(config) / WANTED_POINTS / sets;
    let affordable = for_curve.max(survey.free_examples() / 2.0 / (sets + 1.0) / sets);
    count((affordable as usize).clamp(survey.examples_in(8192, 16, 256), 10_000))
}

fn evaluate_every(survey: &Survey, config: &Config) -> Value {
    let affordable = survey.evaluation_budget(config) / survey.evaluation_cost(config);
    let points = affordable.clamp(1.0, MOST_POINTS as f64).floor();
    let interval = |(steps, epoch): (f64, usize)| match (steps / points).ceil() as usize {
        interval if interval > epoch => interval.next_multiple_of(epoch),
        // A few long epochs have evaluations within them.
        interval if steps < 30.0 * epoch as f64 && 2 * interval.max(10) <= epoch => interval.max(10),
        _ => 0,
    };
    Vec::from_iter(survey.steps(config).into_iter().zip(survey.epoch_steps(config)).map(interval).map(count))
        .into()
}

fn snapshot_epochs(survey: &Survey, config: &Config) -> Value {
    let epochs = survey.epochs(config);
    count(if survey.parameters <= CHEAP_TO_SAVE && epochs >= 20 { (epochs / 10).min(MAX_COUNT) } else { 0 })
}
