//! The fused engine's decoders against libtorch's autograd, and the choice between the two.

use std::sync::atomic::{AtomicBool, Ordering};

use data::Result;
use hub::{Architecture, Checkpoint, Loading, LoraConfig};
use model::{Dropout, Model, Noise, Output, Prompt, Trainable, convert::to_vec};
use proptest::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tch::{Kind, Tensor};
use train::{
    config::{ComputeConfig, DeviceName, EngineChoice, Optimizer, Precision},
    engine::{
        Batch, BatchSize, Engine, InstructionSet, LibtorchEngine, Loss, Sequence, UpdateRule, create_decoder,
        create_for_batches,
    },
};

use crate::{
    engines::relative,
    support::{cases, distance},
    text_runs,
};

const ADAM: UpdateRule =
    UpdateRule { optimizer: Optimizer::Adam, clip: 1.0, weight_decay: 0.1, betas: [0.9, 0.98] };

fn compute(engine: EngineChoice) -> ComputeConfig {
    tch::set_num_threads(1);
    ComputeConfig { engine, device: DeviceName::Cpu, precision: Precision::F32, threads: 1 }
}

/// A random model from a `[model]` table, which is written on one line with semicolons.
fn checkpoint(table: &str, words: usize, output: Output) -> Checkpoint {
    let architecture: Architecture = toml::from_str(&table.replace(';', "\n")).unwrap();
    let words = Vec::from_iter((0..words).map(|word| format!("w{word}")));
    let labels = if output == Output::SequenceLabel { &words[..] } else { &[] };
    Checkpoint::random(&architecture, &words, output, labels, 1, Loading::default()).unwrap()
}

fn all_trained(model: &Model) -> Trainable {
    Trainable::new(model, |_| true, Dropout::default()).unwrap()
}

/// The model with weights so large that attention is uneven, and with no bias of 0 and no gain of 1.
fn roughened(model: &Model, random: &mut ChaCha8Rng) -> Model {
    let weights = all_trained(model);
    let changes = Vec::from_iter((0..weights.values().numel()).map(|_| random.random_range(-0.3f32..0.3)));
    weights.with_values(weights.values() + Tensor::from_slice(&changes)).unwrap().model().clone()
}

/// Sequences of up to `longest` tokens. From some position on, either every position is a target, or each is one by a
/// chance that differs between sequences. The first sequence has one more, out of order and perhaps a repeat.
fn batch(inputs: usize, longest: usize, words: u32, random: &mut ChaCha8Rng) -> Batch {
    let (first_position, first_target) = (random.random_range(0..2), random.random_range(0..longest));
    let least_chance = if random.random_bool(0.4) { 1.0 } else { 0.0 };
    let sequence = |input: usize| {
        let (length, chance) = (random.random_range(1..=longest), random.random_range(least_chance..=1.0));
        let mut prompt = Prompt::new((0..length).map(|_| random.random_range(0..words)).collect());
        prompt.positions.iter_mut().for_each(|position| *position += first_position * (input % 3));
        prompt.readouts = (first_target..length).filter(|_| random.random_bool(chance)).collect();
        prompt.readouts.extend((input == 0).then(|| random.random_range(0..length)));
        Sequence { targets: prompt.readouts.iter().map(|_| random.random_range(0..words)).collect(), prompt }
    };
    Batch {
        choices: (0..words).step_by(3).collect(),
        ..Batch::of(&Vec::from_iter((0..inputs).map(sequence))).unwrap()
    }
}

fn libtorch(weights: &Trainable) -> LibtorchEngine {
    LibtorchEngine::new(weights.copy().unwrap(), ADAM, &compute(EngineChoice::Libtorch)).unwrap()
}

fn fused(weights: &Trainable, set: InstructionSet, threads: usize) -> LibtorchEngine {
    libtorch(weights).with_fused(create_decoder(set, threads, weights).unwrap())
}

/// A loss that treats no two targets and no two classes alike.
fn uneven_loss(_: &Batch, _: usize, logits: &Tensor) -> Result<Tensor> {
    let places = Tensor::arange(logits.numel() as i64, (Kind::Float, logits.device())).view_as(logits);
    Ok((logits - places.sin()).square().mean(None))
}

fn assert_engines_agree(weights: &Trainable, [earlier, batch]: &[Batch; 2], loss: Loss<'_>, threads: usize) {
    let results = |mut engine: LibtorchEngine| {
        // An earlier batch of another size leaves stale values in every buffer.
        engine.backward(earlier, usize::MAX, Loss::CrossEntropy, Noise::new(0, 0)).unwrap();
        let verdicts = engine.judge(batch).unwrap();
        engine.backward(batch, usize::MAX, loss, Noise::new(1, 5)).unwrap();
        (engine.take_outcomes().unwrap()[1].loss, verdicts, to_vec(&engine.gradient().unwrap()).unwrap())
    };
    let (loss, verdicts, gradient) = results(libtorch(weights));
    // A gradient that is 0 in theory, such as the key bias's, is judged against the others' size.
    let floor = 0.01 * gradient.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
    for set in InstructionSet::available() {
        let found = results(fused(weights, set, threads));
        assert!(relative(&[found.0], &[loss], 0.0) < 1e-5, "{set}: {} is not {loss}", found.0);
        assert!(found.1.iter().map(Vec::len).eq(batch.targets.iter().copied()));
        for (found, reference) in found.1.concat().iter().zip(verdicts.concat()) {
            assert!(
                (found.is_right, found.is_right_among_choices)
                    == (reference.is_right, reference.is_right_among_choices)
                    && (found.loss - reference.loss).abs() < 1e-4,
                "{set}"
            );
        }
        for parameter in weights.parameters() {
            let error =
                relative(&found.2[parameter.range.clone()], &gradient[parameter.range.clone()], floor);
            assert!(error < 1e-4, "{set}, {}: {error}", parameter.name);
        }
        // The same bits would mean that libtorch took both steps.
        assert_ne!(found.2, gradient);
    }
}

proptest! {
    #![proptest_config(cases(60))]

    #[test]
    fn losses_verdicts_and_every_gradient_agree_on_random_decoders(
        arch in prop::sample::select(&["gpt2", "llama", "qwen2", "gpt_neox"][..]),
        activation in prop::sample::select(&["gelu", "gelu_new", "silu", "relu"][..]),
        (layers, key_heads, group, pairs, neurons, words) in (1..4usize, 1..3usize, 1..3usize, 2..6usize, 1..40usize, 2..40u32),
        [shared, tied, labelled, own_loss, parallel] in any::<[bool; 5]>(),
        (inputs, longest, threads) in (1..36usize, 1..32usize, 1..4usize),
        frozen in prop::sample::select(&["nothing", "nothing", "tokens", "embedding", "blocks.0.attention", "weight", "norm"][..]),
        dropout in prop_oneof![Just(0.0), Just(0.2)],
        seed: u64,
    ) {
        let settings = match arch {
            "gpt2" => format!("activation_function='{activation}'"),
            "gpt_neox" => format!("hidden_act='{activation}'; use_parallel_residual={parallel}; rotary_pct={}", 1.01 / pairs as f64),
            _ => format!("hidden_act='{activation}'; num_key_value_heads={key_heads}"),
        };
        let table = format!(
            "arch='{arch}'; layers={layers}; heads={}; width={}; feed_forward={neurons}; positions=40; shared_layers={shared}; \
             [settings]; tie_word_embeddings={tied}; {settings}",
            key_heads * group, key_heads * group * 2 * pairs,
        );
        let (output, random) = (if labelled { Output::SequenceLabel } else { Output::NextToken }, &mut ChaCha8Rng::seed_from_u64(seed));
        let model = roughened(&checkpoint(&table, words as usize, output).model, random);
        let is_trained = |parameter: &model::NamedParameter| !parameter.name.contains(frozen);
        let weights = Trainable::new(&model, is_trained, Dropout::uniform(dropout)).unwrap();
        let batches = [batch(19, 20, words, random), batch(inputs, longest, words, random)];
        assert_engines_agree(&weights, &batches, if own_loss { Loss::OnLogits(&uneven_loss) } else { Loss::CrossEntropy }, threads);
    }
}

#[test]
fn they_agree_on_a_large_vocabulary_and_many_neurons() {
    let random = &mut ChaCha8Rng::seed_from_u64(1);
    let model =
        roughened(&checkpoint("layers=1; width=16; feed_forward=300", 2000, Output::NextToken).model, random);
    assert_engines_agree(
        &all_trained(&model),
        &[3, 17].map(|inputs| batch(inputs, 14, 2000, random)),
        Loss::CrossEntropy,
        2,
    );
}

#[test]
fn twenty_steps_agree_even_if_the_other_engine_takes_over_halfway() {
    for arch in ["gpt2", "llama", "gpt_neox"] {
        let start =
            all_trained(&checkpoint(&format!("arch='{arch}'; width=32"), 20, Output::NextToken).model);
        let random = &mut ChaCha8Rng::seed_from_u64(2);
        let batches = Vec::from_iter((0..20).map(|_| batch(10, 15, 20, random)));
        let train = |mut engines: [LibtorchEngine; 2]| {
            for (step, batch) in batches.iter().enumerate() {
                if step == 10 {
                    let (values, state) =
                        (engines[0].values().unwrap(), engines[0].optimizer_state().unwrap());
                    engines[1].restore(&values, state).unwrap();
                }
                engines[step / 10].backward(batch, usize::MAX, Loss::CrossEntropy, Noise::OFF).unwrap();
                engines[step / 10].update(1e-3).unwrap();
            }
            engines[1].values().unwrap()
        };
        let reference = train([libtorch(&start), libtorch(&start)]);
        assert!(distance(&reference, start.values()) > 5e-3);
        let on = |set| fused(&start, set, 2);
        let mut orders =
            Vec::from_iter(InstructionSet::available().into_iter().map(|set| [on(set), on(set)]));
        orders.extend([
            [on(InstructionSet::chosen()), libtorch(&start)],
            [libtorch(&start), on(InstructionSet::chosen())],
        ]);
        for (index, engines) in orders.into_iter().enumerate() {
            let apart = distance(&train(engines), &reference);
            assert!(apart < 2e-5, "{arch}, {index}: {apart}");
        }
    }
}

#[test]
fn a_run_that_one_engine_stopped_is_finished_by_the_other() {
    let scratch = text_runs::project();
    let final_losses = |engines: [&str; 2]| {
        let folder = scratch.path(&engines.join("-"));
        for (engine, stop_at) in engines.into_iter().zip([7, u64::MAX]) {
            let settings = format!("compute.engine={engine} compute.threads=1");
            let (task, stop) =
                (text_runs::builder(&scratch, &settings).open(&folder).unwrap(), AtomicBool::new(false));
            let ending = text::Training::new(&task, &folder).resume(true).stop_on(&stop).run(|event, _| {
                stop.fetch_or(
                    matches!(event, text::Event::Step(moment) if moment.step == stop_at),
                    Ordering::Relaxed,
                );
                Ok(())
            });
            assert_eq!(ending.unwrap() == train::Ending::Finished, stop_at == u64::MAX);
        }
        let manifest: toml::Table =
            std::fs::read_to_string(folder.join("run.toml")).unwrap().parse().unwrap();
        let stretches = manifest["provenance"].as_array().unwrap();
        assert_eq!(
            [stretches.first(), stretches.last()].map(|stretch| stretch.unwrap()["engine"].as_str().unwrap()),
            engines
        );
        let log = lego_interp::store::read_table(&folder.join("accuracy.csv")).unwrap();
        ["add", "max"].map(|set| {
            let rows = log.rows().with("step", 24).unwrap().with("tested_on", set).unwrap();
            rows.first().unwrap().number("loss").unwrap() as f32
        })
    };
    let reference = final_losses(["libtorch", "libtorch"]);
    for engines in [["fused", "libtorch"], ["libtorch", "fused"]] {
        assert!(relative(&final_losses(engines), &reference, 0.0) < 1e-3, "{engines:?}");
    }
}

#[test]
fn auto_goes_by_sizes_and_fused_is_refused_with_the_reason() {
    let create = |compute: &ComputeConfig, model: &Model, inputs: usize| {
        let engine = create_for_batches(compute, all_trained(model), ADAM, BatchSize { inputs, tokens: 100 });
        engine.map(|engine| engine.is_fused()).map_err(|error| error.to_string())
    };
    let [auto, forced] = [EngineChoice::Auto, EngineChoice::Fused].map(compute);
    let small = checkpoint("layers=1", 20, Output::NextToken);
    let has_vectors = InstructionSet::chosen() != InstructionSet::Portable;
    assert_eq!(create(&auto, &small.model, 64), Ok(has_vectors));
    assert_eq!(create(&compute(EngineChoice::Libtorch), &small.model, 64), Ok(false));

    let wide = checkpoint("layers=1; width=512; feed_forward=8", 20, Output::NextToken);
    let wordy = checkpoint("layers=1; width=8", 10_000, Output::NextToken);
    let one_input = checkpoint("layers=1; width=128", 20, Output::NextToken);
    for (slower, inputs) in [(&wide, 64), (&wordy, 64), (&one_input, 1)] {
        assert_eq!(
            [&auto, &forced].map(|compute| create(compute, &slower.model, inputs)),
            [Ok(false), Ok(true)]
        );
    }

    let encoder = checkpoint("arch='bert'; layers=1", 20, Output::MaskedToken);
    let adapted = checkpoint("layers=1", 20, Output::NextToken).with_lora(&LoraConfig::default(), 1).unwrap();
    for (model, precision, reason) in [
        (&encoder.model, Precision::F32, "not a decoder"),
        (&adapted.model, Precision::F32, "LoRA"),
        (&small.model, Precision::Bf16, "bf16"),
    ] {
        assert_eq!(create(&ComputeConfig { precision, ..auto.clone() }, model, 64), Ok(false));
        let refusal = create(&ComputeConfig { precision, ..forced.clone() }, model, 64).unwrap_err();
        assert!(refusal.contains(reason) && refusal.contains("compute.engine=auto"), "{refusal}");
    }
}

#[test]
fn a_batch_too_long_for_the_kernels_memory_is_left_to_libtorch() {
    let weights = all_trained(&checkpoint("arch='llama'; positions=4096", 2, Output::NextToken).model);
    let kernels = create_decoder(InstructionSet::chosen(), 1, &weights).unwrap();
    let of_length = |length: usize| {
        Batch::of(&[Sequence { prompt: Prompt::new(vec![0; length]), targets: vec![0] }]).unwrap()
    };
    assert_eq!([256, 4096].map(|length| kernels.has_room_for(&of_length(length))), [true, false]);
}
