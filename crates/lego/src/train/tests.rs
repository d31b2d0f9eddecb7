//! The plan, the pool and the strategies, on LEGO's configs.

use std::collections::HashSet;

use crate::config::{Config, ConfigBuilder};
use train::{Origin, Plan, Pool};

fn plan(settings: &[&str]) -> Plan {
    let builder = settings.iter().copied().try_fold(ConfigBuilder::new(), ConfigBuilder::set).unwrap();
    Plan::new(&builder.build().unwrap())
}

#[test]
fn the_papers_rate_follows_pytorch_to_zero_and_back() {
    let plan = plan(&["preset=paper"]);
    assert_eq!((plan.steps(), plan.epochs()), (36_000, 300));
    // CosineAnnealingLR(T_max=200) from 5e-5, after so many calls of step().
    for (epoch, expected) in
        [(0, 5e-5), (50, 4.267_766_95e-5), (100, 2.5e-5), (200, 0.0), (250, 7.322_330_47e-6)]
    {
        assert!((plan.rate(plan.place(epoch * 120 + 7).unwrap()) - expected).abs() < 1e-13, "epoch {epoch}");
    }
}

#[test]
fn warm_up_happens_once_and_after_the_warm_start() {
    let plan = plan(&["preset=tokens"]);
    assert_eq!(plan.place(399), None);
    let rate = |taken| plan.rate(plan.place(taken).unwrap());
    assert_eq!([rate(400), rate(499), rate(6400)], [7e-4 * 0.01, 7e-4, 3e-4]);
}

#[test]
fn the_full_story_takes_as_many_steps_as_two_experiences() {
    let steps = |story| plan(&["train.epochs=[7,3]", story]).steps();
    assert_eq!(steps("task.story=full"), steps("task.story=incremental"));
}

#[test]
fn joint_training_takes_no_more_steps_than_any_other() {
    assert_eq!(plan(&["preset=paper", "strategy.name=joint"]).steps(), plan(&["preset=paper"]).steps());
}

#[test]
fn a_pass_holds_each_current_chain_and_a_fixed_fraction_of_each_past_set_once() {
    let mut config = Config::default();
    (config.task.train_chains, config.train.replay, config.train.epoch_steps, config.train.batch) =
        (100, 0.07, 0, 16);
    let (plan, mut pool) = (Plan::new(&config), Pool::new(&config));
    let mut epoch = |number: usize| -> Vec<Origin> {
        let places =
            (0..plan.steps()).filter_map(|taken| plan.place(taken)).filter(|place| place.epoch == number);
        places.flat_map(|place| pool.draw(place)).collect()
    };
    let (first, last, next) = (epoch(0), epoch(200), epoch(201));
    let from = |drawn: &[Origin], index| {
        drawn.iter().filter(|one| one.experience == index).copied().collect::<HashSet<_>>()
    };
    assert_eq!((last.len(), [0, 1, 2].map(|index| from(&last, index).len())), (114, [7, 7, 100]));
    assert!(from(&last, 0).is_subset(&from(&first, 0)));
    assert_eq!(from(&last, 0), from(&next, 0));
    assert_ne!(last, next);
}

#[test]
fn the_importance_is_taken_without_any_noise() {
    for engine in ["compute.engine=fused", "compute.engine=libtorch"] {
        // At a rate of 0, every run ends experience 1 with the same weights.
        let base = "strategy.name=ewc strategy.samples=4 train.lr=0 train.epochs=1 train.epoch_steps=1 train.batch=2 \
            model.layers=2 model.width=8 model.injection=true";
        let importance = |noise: &str| {
            let mut settings = base.split_whitespace().chain([engine, noise]);
            let config =
                settings.try_fold(ConfigBuilder::new(), ConfigBuilder::set).unwrap().build().unwrap();
            let weights = model::Weights::random(&config.shape(), 1);
            let mut learner = super::learner(&config, &weights, 0).unwrap();
            learner.step().unwrap();
            model::convert::to_vec(&learner.strategy.save().unwrap().joined().unwrap()).unwrap()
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
