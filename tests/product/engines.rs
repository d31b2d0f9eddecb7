//! The fused engine against libtorch's autograd.

use lego_interp::{
    config::{Config, EngineChoice, Precision},
    engine::{self, Batch, Engine, EngineInfo, InstructionSet, LogitLoss, Loss},
    model::{Noise, Weights, convert::to_vec},
    tch::{Kind, Tensor},
};
use proptest::prelude::*;

use crate::support::{TINY, cases, config};

/// The largest difference, as a share of the reference's largest value or of `floor`.
pub fn relative(found: &[f32], reference: &[f32], floor: f32) -> f32 {
    assert!(found.len() == reference.len() && found.iter().all(|value| value.is_finite()));
    let scale = reference.iter().fold(floor, |largest, value| largest.max(value.abs()));
    found.iter().zip(reference).fold(0.0, |worst: f32, (a, b)| worst.max((a - b).abs())) / scale
}

/// Random weights in which no bias is 0 and no gain is 1.
fn setting(settings: &str) -> (Config, Weights, Batch) {
    let config = config(&format!("compute.engine=libtorch {settings}"));
    let mut weights = Weights::random(&config.shape(), config.seed);
    for parameter in weights.parameters().to_vec().into_iter().filter(|parameter| parameter.shape.len() == 1)
    {
        parameter.range.for_each(|index| weights.values_mut()[index] += 0.2 * (index as f32 * 12.9898).sin());
    }
    let chains = config.test_chains("1", config.task.length).unwrap().chains(0..config.train.batch);
    let batch = config.vocabulary().encode(&chains).unwrap().for_engine();
    (config, weights, batch)
}

fn gradient_of(engine: &dyn Engine) -> Vec<f32> {
    to_vec(&engine.gradient().unwrap()).unwrap()
}

fn libtorch(config: &Config, weights: &Weights) -> Box<dyn Engine> {
    engine::create(&config.compute, weights, config.train.rule()).unwrap()
}

fn assert_engines_agree(settings: &str, threads: usize, loss: Loss<'_>) {
    let (config, weights, batch) = setting(settings);
    let results = |mut engine: Box<dyn Engine>| {
        // A first batch of another size leaves stale values in every buffer.
        engine.predict(&batch.select(&[0; 19]), true).unwrap();
        engine.backward(&batch.select(&[0; 19]), 1, Loss::CrossEntropy, Noise::new(0, 0)).unwrap();
        engine.backward(&batch, config.task.supervised, loss, Noise::new(config.seed, 5)).unwrap();
        let outcome = engine.take_outcomes().unwrap().pop().unwrap();
        let (traced, plain) = (engine.predict(&batch, true).unwrap(), engine.predict(&batch, false).unwrap());
        let mut outputs = vec![vec![outcome.loss]];
        outputs.extend([outcome.logits, traced.logits, plain.logits].map(|logits| logits.flatten().to_vec()));
        outputs.extend(traced.patterns.iter().map(|pattern| pattern.flatten().to_vec()));
        (outputs, gradient_of(&*engine))
    };
    let (outputs, gradient) = results(libtorch(&config, &weights));
    // A gradient that is 0 in theory, such as the key bias's, is judged against the others' size.
    let floor = 0.01 * gradient.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
    for set in InstructionSet::available() {
        let found = results(engine::create_fused(set, threads, &weights, config.train.rule()).unwrap());
        assert_eq!(found.0.len(), outputs.len());
        for (index, (found, reference)) in found.0.iter().zip(&outputs).enumerate() {
            assert!(relative(found, reference, 0.0) < 1e-4, "{set}, output {index}: {settings}");
        }
        for parameter in weights.parameters() {
            let error =
                relative(&found.1[parameter.range.clone()], &gradient[parameter.range.clone()], floor);
            assert!(error < 1e-4, "{set}, {}: {error}: {settings}", parameter.name);
        }
    }
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn logits_attention_and_every_gradient_agree_on_random_shapes(
        (albert, tokens, gelu_new) in any::<(bool, bool, bool)>(),
        (layers, heads, head_width, hidden) in (1..4usize, 1..5usize, 5..14usize, 1..40usize),
        table in prop_oneof![Just(0usize), 5..20usize],
        (length, supervised, batch, threads) in (2..8usize, 1..8usize, 1..36usize, 1..4usize),
        dropout in prop::array::uniform3(prop_oneof![Just(0.0), Just(0.2)]),
        [pre_norm, injection, causal] in any::<[bool; 3]>(),
        [stream_noise, score_noise] in prop::array::uniform2(prop_oneof![Just(0.0), Just(0.5)]),
        groups in 1..3usize,
        seed: u32,
    ) {
        let settings = format!(
            "seed={seed} model.arch={} task.encoding={} model.activation={} model.layers={layers} model.heads={heads} model.width={} \
             model.feed_forward={hidden} model.embedding_width={} task.length={length} task.train_length={length} task.supervised={} \
             train.batch={batch} model.dropout={} model.attention_dropout={} model.classifier_dropout={} model.groups={} \
             model.pre_norm={pre_norm} model.injection={injection} model.causal={causal} model.stream_noise={stream_noise} \
             model.score_noise={score_noise}",
            ["bert", "albert"][usize::from(albert)], ["compact", "tokens"][usize::from(tokens)], ["gelu", "gelu_new"][usize::from(gelu_new)],
            heads * head_width, if albert { table } else { 0 }, supervised.min(length), dropout[0], dropout[1], dropout[2],
            if albert { groups.min(layers) } else { 1 },
        );
        assert_engines_agree(&settings, threads, Loss::CrossEntropy);
    }
}

#[test]
fn they_agree_where_matrices_and_batches_are_cut_into_blocks() {
    assert_engines_agree(
        "model.layers=2 model.width=270 model.heads=3 model.feed_forward=531 train.batch=9",
        1,
        Loss::CrossEntropy,
    );
    assert_engines_agree(
        &format!("{TINY} task.encoding=tokens train.batch=70 model.dropout=0.1"),
        2,
        Loss::CrossEntropy,
    );
}

/// Half the squared logits, weighted by the input's index.
struct Squares;

impl LogitLoss for Squares {
    fn gradient(&self, input: usize, logits: &[f32], gradient: &mut [f32]) -> f32 {
        gradient.iter_mut().zip(logits).for_each(|(slope, logit)| *slope = input as f32 * logit);
        logits.iter().map(|logit| input as f32 * logit * logit / 2.0).sum()
    }
}

#[test]
fn a_caller_can_supply_the_gradient_at_the_logits_and_add_to_that_of_the_weights() {
    assert_engines_agree(&format!("{TINY} task.encoding=tokens train.batch=70"), 2, Loss::Custom(&Squares));
    let squares = |_: &Batch, _: usize, logits: &Tensor| Ok(logits.square().sum(Kind::Float));
    assert_engines_agree(&format!("{TINY} task.encoding=tokens train.batch=70"), 2, Loss::OnLogits(&squares));
    for choice in ["fused", "libtorch"] {
        let (config, weights, batch) =
            setting(&format!("{TINY} train.optimizer=sgd train.clip=0 compute.engine={choice}"));
        let mut engine = libtorch(&config, &weights);
        engine.backward(&batch, 4, Loss::CrossEntropy, Noise::new(1, 1)).unwrap();
        let gradient = gradient_of(&*engine);
        engine.add_to_gradient(&Tensor::from_slice(&vec![2f32; gradient.len()])).unwrap();
        engine.update(0.5).unwrap();
        let expected: Vec<_> = weights
            .values()
            .iter()
            .zip(gradient)
            .map(|(weight, slope)| weight - 0.5 * (slope + 2.0))
            .collect();
        assert!(relative(&to_vec(&engine.values().unwrap()).unwrap(), &expected, 0.0) < 1e-6, "{choice}");
        assert!(engine.add_to_gradient(&Tensor::from_slice(&[1f32])).is_err());
    }
}

#[test]
fn bf16_gives_nearly_but_not_quite_the_same_gradient() {
    let gradient = |precision: &str| {
        let (config, weights, batch) = setting(&format!("{TINY} compute.precision={precision}"));
        let mut engine = libtorch(&config, &weights);
        for step in 0..2 {
            engine.backward(&batch, 4, Loss::CrossEntropy, Noise::new(1, step)).unwrap();
            engine.update(3e-3).unwrap();
        }
        gradient_of(&*engine)
    };
    let error = relative(&gradient("bf16"), &gradient("f32"), 0.0);
    assert!((1e-4..0.08).contains(&error), "{error}");
}

/// The fused engine in bf16, if this processor has the instructions; elsewhere it must be refused.
fn fused_bf16(config: &Config, weights: &Weights) -> Option<Box<dyn Engine>> {
    let mut compute = config.compute.clone();
    (compute.engine, compute.precision) = (EngineChoice::Auto, Precision::Bf16);
    let chosen = EngineInfo::resolve(&compute).engine;
    compute.engine = EngineChoice::Fused;
    let engine = engine::create(&compute, weights, config.train.rule());
    assert_eq!(engine.is_ok(), chosen == EngineChoice::Fused);
    engine.inspect_err(|error| assert!(error.to_string().contains("compute.engine=auto"))).ok()
}

#[test]
fn fused_bf16_rounds_every_gradient_a_little_and_leaves_predictions_alone() {
    // Products take their terms in pairs, so odd sizes and cut matrices are where they could go wrong.
    for settings in [
        "model.layers=2",
        "model.layers=2 model.arch=bert model.width=33 model.heads=3 model.feed_forward=17 train.batch=5 task.train_length=5",
        "model.layers=2 model.width=271 model.feed_forward=531 train.batch=9 model.attention_dropout=0.1",
        "model.layers=2 model.width=45 model.embedding_width=7 task.encoding=tokens train.batch=71 model.dropout=0.1",
    ] {
        let (config, weights, batch) = setting(settings);
        let Some(rounded) = fused_bf16(&config, &weights) else { continue };
        let results = |mut engine: Box<dyn Engine>| {
            engine.backward(&batch.select(&[0; 19]), 1, Loss::CrossEntropy, Noise::new(0, 0)).unwrap();
            engine.backward(&batch, 4, Loss::CrossEntropy, Noise::new(1, 1)).unwrap();
            (gradient_of(&*engine), engine.predict(&batch, false).unwrap().logits.flatten().to_vec())
        };
        let (found, reference) = (results(rounded), results(libtorch(&config, &weights)));
        assert!(relative(&found.1, &reference.1, 0.0) < 1e-4, "{settings}");
        assert!(relative(&found.0, &reference.0, 0.0) > 1e-4, "{settings}");
        let floor = 0.01 * reference.0.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        for parameter in weights.parameters() {
            let range = &parameter.range;
            let error = relative(&found.0[range.clone()], &reference.0[range.clone()], floor);
            assert!(error < 0.03, "{}: {error}: {settings}", parameter.name);
        }
    }
}
