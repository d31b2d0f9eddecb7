//! Online elastic weight consolidation (Schwarz et al., arXiv 1805.06370): the penalty is
//! λ/2 Σ F (θ − θ*)², with one running importance F and the weights θ* at the end of the last experience.

use super::interface::{Step, Strategy, cross_entropy, ensure_fits};
use crate::lego::{config::Config, engine::Engine, runs::Memory, task::Batch};
use data::Result;
use model::Noise;

#[derive(Default)]
pub(super) struct Ewc {
    importance: Vec<f32>,
    anchor: Vec<f32>,
}

impl Ewc {
    /// `squares` sums each chain's squared gradient. It is scaled to a mean of 1, since its size only
    /// reflects how small the loss had become.
    fn consolidate(&mut self, squares: &[f64], weights: &[f32], decay: f32) {
        let mean = (squares.iter().sum::<f64>() / squares.len() as f64).max(f64::MIN_POSITIVE);
        self.importance.resize(squares.len(), 0.0);
        for (importance, square) in self.importance.iter_mut().zip(squares) {
            *importance = decay * *importance + (square / mean) as f32;
        }
        self.anchor = weights.to_vec();
    }

    fn slopes(&self, weights: &[f32], lambda: f32) -> Vec<f32> {
        let slope =
            |((weight, anchor), importance): ((&f32, &f32), &f32)| lambda * importance * (weight - anchor);
        weights.iter().zip(&self.anchor).zip(&self.importance).map(slope).collect()
    }
}

impl Strategy for Ewc {
    fn backward(&mut self, step: Step<'_>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
        cross_entropy(step, engine, batch)?;
        if self.anchor.is_empty() {
            return Ok(());
        }
        engine.add_to_gradient(&self.slopes(engine.weights()?.values(), step.config.strategy.weight as f32))
    }

    fn end_experience(&mut self, step: Step<'_>, engine: &mut dyn Engine) -> Result<()> {
        let (config, weights) = (step.config, engine.weights()?);
        let (chains, vocabulary) = (&step.sets[step.place.experience], config.vocabulary());
        // The importance is that of the model as it is evaluated, as in Avalanche.
        let (step, mut squares) = (Step { noise: Noise::OFF, ..step }, vec![0.0; weights.values().len()]);
        for index in 0..config.strategy.samples.min(config.task.train_chains) {
            cross_entropy(step, engine, &vocabulary.encode(&[chains.chain(index)])?)?;
            engine.take_outcomes()?;
            squares
                .iter_mut()
                .zip(engine.gradient()?)
                .for_each(|(sum, slope)| *sum += f64::from(slope).powi(2));
        }
        self.consolidate(&squares, weights.values(), config.strategy.decay as f32);
        Ok(())
    }

    fn save(&self) -> Result<Memory> {
        Ok(Memory { values: [&self.importance[..], &self.anchor].concat(), counts: Vec::new() })
    }

    fn restore(&mut self, config: &Config, memory: Memory) -> Result<()> {
        ensure_fits([0, self.numbers_kept(config)].contains(&memory.values.len()))?;
        let (importance, anchor) = memory.values.split_at(memory.values.len() / 2);
        *self = Self { importance: importance.to_vec(), anchor: anchor.to_vec() };
        Ok(())
    }

    fn numbers_kept(&self, config: &Config) -> usize {
        2 * config.shape().parameters()
    }
}

#[test]
fn the_penalty_is_the_one_worked_by_hand() {
    let mut ewc = Ewc::default();
    ewc.consolidate(&[3e-9, 1e-9], &[1.0, 1.0], 0.5);
    assert_eq!(ewc.slopes(&[2.0, -1.0], 10.0), [15.0, -10.0]);
    // The importances become 0.5 (1.5, 0.5) + (0, 2), about the new weights alone.
    ewc.consolidate(&[0.0, 7.0], &[0.0, 4.0], 0.5);
    assert_eq!(ewc.slopes(&[2.0, 3.0], 10.0), [15.0, -22.5]);
}

#[test]
fn the_importance_is_taken_without_any_noise() {
    use crate::lego::{config::ConfigBuilder, train::learner::Learner};

    for engine in ["compute.engine=fused", "compute.engine=libtorch"] {
        // At a rate of 0, every run ends experience 1 with the same weights.
        let base = "strategy.name=ewc strategy.samples=4 train.lr=0 train.epochs=1 train.epoch_steps=1 train.batch=2 \
            model.layers=2 model.width=8 model.injection=true";
        let importance = |noise: &str| {
            let mut settings = base.split_whitespace().chain([engine, noise]);
            let config =
                settings.try_fold(ConfigBuilder::new(), ConfigBuilder::set).unwrap().build().unwrap();
            let weights = model::Weights::random(&config.shape(), 1);
            let mut learner = Learner::new(&config, &weights, 0).unwrap();
            learner.step().unwrap();
            learner.strategy.save().unwrap().values
        };
        let plain = importance("model.dropout=0");
        assert!(plain.iter().any(|&importance| importance > 2.0));
        // With dropout on the pattern the fused engine orders its products otherwise, which changes the last bits.
        let is_plain =
            |found: Vec<f32>| found.iter().zip(&plain).all(|(a, b)| (a - b).abs() < 1e-3 * (1.0 + b.abs()));
        for noise in ["dropout", "attention_dropout", "classifier_dropout", "stream_noise", "score_noise"] {
            assert!(is_plain(importance(&format!("model.{noise}=0.3"))), "{noise}");
        }
        for noise in ["train.extra_layers=8", "train.decoy_layers=8"] {
            assert!(is_plain(importance(noise)), "{noise}");
        }
    }
}
