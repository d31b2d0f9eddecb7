//! A model's steps, against plain autograd on a padded batch.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use tch::{Device, Kind, Tensor};

use super::{
    Batch, Loss, OptimizerState, Sequence, UpdateRule, judge, model_input, model_steps::ModelSteps, update,
};
use data::random::{Purpose, stream};
use kernels::Optimizer;
use model::{
    Attention, Block, Dropout, Embedding, FeedForward, Head, Linear, Model, NamedTensor, NoHook, Noise,
    Nonlinearity, Norm, Output, Pass, Prompt, Trainable, Wiring,
    convert::{host_values, is_finite},
};

const WORDS: i64 = 19;
const WIDTH: i64 = 8;

fn random_tensor(random: &mut ChaCha8Rng, size: &[i64]) -> NamedTensor {
    let values = Vec::from_iter((0..size.iter().product()).map(|_: i64| random.random_range(-0.6f32..0.6)));
    NamedTensor::new("", Tensor::from_slice(&values).view(size))
}

/// Three layers on two blocks, with each switch drawn.
fn random_model(random: &mut ChaCha8Rng) -> Model {
    let [causal, is_tied, has_rotary, has_window, has_caps, reads_mean]: [bool; 6] = random.random();
    let mut tensor = |size: &[i64]| random_tensor(random, size);
    let mut linear = || Linear::new(tensor(&[WIDTH, WIDTH]), Some(tensor(&[WIDTH])));
    let norm =
        |like: Linear| Some(Norm::layer(like.weight.with_values(like.weight.get(0) + 1), like.bias, 1e-5));
    let blocks = [has_window.then_some(3), None].map(|window| Block {
        attention: Attention {
            causal,
            window,
            rotary: has_rotary.then(|| model::Rotary::new(&[0.5, -0.2])),
            soft_cap: has_caps.then_some(1.5),
            ..Attention::new([(); 4].map(|()| linear()), 2)
        },
        attention_norm: norm(linear()),
        feed_forward: FeedForward::new(linear(), linear(), Nonlinearity::GeluSigmoid),
        feed_forward_norm: norm(linear()),
    });
    let table = tensor(&[WORDS, WIDTH]);
    let logits =
        Linear::new(if is_tied { table.clone() } else { tensor(&[WORDS, WIDTH]) }, Some(tensor(&[WORDS])));
    Model {
        embedding: Embedding {
            types: Some(tensor(&[2, WIDTH])),
            positions: Some(tensor(&[12, WIDTH])),
            ..Embedding::of_tokens(table)
        },
        blocks: blocks.into(),
        block_of: vec![0, 1, 0],
        final_norm: None,
        head: Ok(Head {
            soft_cap: has_caps.then_some(4.0),
            reads_mean: reads_mean && !causal,
            ..Head::new(Output::NextToken, logits)
        }),
        wiring: Wiring::PreNorm,
        injection: false,
        intervention: None,
    }
}

/// Only the first input is sure to have a target.
fn random_batch(random: &mut ChaCha8Rng) -> Batch {
    let (shortest, shift) = (if random.random() { 1 } else { 9 }, random.random_range(0..2));
    let sequence = |input| {
        let length = random.random_range(shortest..=9);
        let mut prompt = Prompt::new((0..length).map(|_| random.random_range(0..WORDS as u32)).collect());
        prompt.readouts =
            (0..length).filter(|&at| (input, at) == (0, 0) || random.random_bool(0.3)).collect();
        prompt.positions.iter_mut().for_each(|position| *position += shift);
        prompt.types[length / 2..].fill(shift as u32);
        Sequence {
            targets: prompt.readouts.iter().map(|_| random.random_range(0..WORDS as u32)).collect(),
            prompt,
        }
    };
    Batch::of(&Vec::from_iter((0..6).map(sequence))).unwrap()
}

/// Each target's loss.
fn plain_losses(model: &Model, batch: &Batch, noise: Option<(Noise, Dropout)>) -> Tensor {
    let (input, mut hook) = (model_input(batch, usize::MAX, Device::Cpu).unwrap(), NoHook);
    let mut pass = Pass::new(model, &input, &mut hook).unwrap();
    pass.noise = noise;
    let all = model.logits(&pass.run().unwrap()).unwrap().log_softmax(-1, Kind::Float);
    let loss = |[input, at]: [usize; 2]| -all.get(input as i64).get(at as i64).get(batch.labels[[input, at]]);
    Tensor::stack(&Vec::from_iter(batch.target_places(usize::MAX).map(loss)), 0)
}

fn relative(found: &Tensor, expected: &Tensor) -> f64 {
    ((found - expected).abs().max() / expected.abs().max()).double_value(&[])
}

#[test]
fn every_way_through_a_step_gives_the_gradient_of_plain_autograd() {
    tch::set_num_threads(1);
    for seed in 0..24 {
        let mut random = stream(seed, Purpose::Weights, [0, 0]);
        let (model, batch) = (random_model(&mut random), random_batch(&mut random));
        let frozen = ["nothing", "embedding", "head", "blocks", "e"][seed as usize % 5];
        // A pattern's mask depends on the length of its piece.
        let (rate, is_split) = ([0.0, 0.2][random.random_range(0..2)], random.random());
        let dropout = Dropout { pattern: if is_split { 0.0 } else { rate }, ..Dropout::uniform(rate) };
        let is_trained = |name: &str| !name.contains(frozen) || frozen == "e" && name == "head.logits.bias";
        let weights = Trainable::new(&model, |parameter| is_trained(&parameter.name), dropout).unwrap();
        let (noise, expected) = (Noise::new(seed, 3), weights.values().zeros_like());
        let mean = |model: &Model| plain_losses(model, &batch, Some((noise, dropout))).mean(Kind::Float);
        weights.add_gradient_of(&mut |model| Ok(mean(model)), &expected).unwrap();

        let targets = batch.target_labels(usize::MAX).len() as f64;
        let on_logits = |piece: &Batch, _: usize, logits: &Tensor| {
            let labels = Tensor::from_slice(&piece.target_labels(usize::MAX)).unsqueeze(1);
            Ok(logits.log_softmax(1, Kind::Float).gather(1, &labels, false).sum(Kind::Float) / -targets)
        };
        for (loss, in_bf16) in
            [(Loss::CrossEntropy, false), (Loss::OnLogits(&on_logits), false), (Loss::CrossEntropy, true)]
        {
            let (mut steps, gradient) =
                (ModelSteps::new(&weights, in_bf16).unwrap(), expected.full_like(f64::NAN));
            steps.piece_bytes = if is_split { 20_000 } else { usize::MAX };
            let value = steps.backward(&batch, usize::MAX, loss, noise, &gradient).unwrap();
            let errors = [relative(&gradient, &expected), relative(&value, &mean(&model))];
            let is_close = if in_bf16 {
                (1e-5..0.2).contains(&errors[0])
            } else {
                errors.iter().all(|&error| error < 2e-5)
            };
            assert!(is_close, "seed {seed}, bf16 {in_bf16}: {errors:?}");
        }
        let verdicts = judge(weights.model(), &batch).unwrap();
        assert_eq!(Vec::from_iter(verdicts.iter().map(Vec::len)), batch.targets);
        let losses =
            Tensor::from_slice(&Vec::from_iter(verdicts.concat().iter().map(|verdict| verdict.loss)));
        assert!(relative(&losses, &plain_losses(&model, &batch, None)) < 1e-5, "seed {seed}");
    }
}

#[test]
fn a_tied_table_is_one_parameter_and_frozen_under_either_name() {
    let mut model = random_model(&mut stream(0, Purpose::Weights, [0, 0]));
    model.head.as_mut().unwrap().logits.weight = model.embedding.tokens.clone();
    let without =
        |name: &str| Trainable::new(&model, |parameter| parameter.name != name, Dropout::default()).unwrap();
    let (whole, frozen) = (without(""), without("head.logits.weight"));
    assert_eq!([whole.index_of("embedding.tokens"), whole.index_of("head.logits.weight")], [Some(0); 2]);
    assert_eq!(whole.values().numel() - frozen.values().numel(), (WORDS * WIDTH) as usize);
    assert_eq!(frozen.model().embedding.tokens.data_ptr(), model.embedding.tokens.data_ptr());
    assert!(Trainable::new(&model, |_| false, Dropout::default()).is_err());
}

/// The second is what a GPU runs.
#[test]
fn the_optimisers_kernel_on_three_threads_agrees_with_tensor_operations() {
    let wave = |speed: f64| (Tensor::arange(800_001, (Kind::Float, Device::Cpu)) * speed).sin();
    for &optimizer in Optimizer::ALL {
        let step = (UpdateRule { optimizer, clip: 50.0, weight_decay: 0.1, betas: [0.8, 0.9] }, 0.01);
        let [(mut ours, mut state), (theirs, mut their_state)] =
            [(); 2].map(|()| (wave(0.3), OptimizerState::fresh(step.0, 800_001, Device::Cpu).unwrap()));
        for mut gradient in [wave(0.7), wave(1.1)] {
            update::update(step, &gradient, &mut their_state, &theirs).unwrap();
            let (gradient, ours) = (host_values(&mut gradient).unwrap(), host_values(&mut ours).unwrap());
            kernels::update_on_host(3, step, gradient, &mut state, ours).unwrap();
        }
        assert!(relative(&(&ours - wave(0.3)), &(theirs - wave(0.3))) < 1e-3, "{optimizer}");
        assert!(
            is_finite(&ours).unwrap()
                && !is_finite(&ours.index_fill(0, &Tensor::from_slice(&[77i64]), f64::NAN)).unwrap()
        );
    }
}
