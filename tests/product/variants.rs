//! Groups of layers, pre-norm, injection, the causal mask, and the training of `looped`.

use lego_interp::{
    causal::{Replace, interchange},
    inspect::Subject,
    model::{Encoder, Mode, NoHook, Part, Site, Weights},
    store::Pick,
};
use tch::{Device, Tensor};

use crate::{
    resume::assert_resumes_exactly,
    support::{Scratch, TINY, assert_near, config, distance, shipped},
};

const ALL: &str = "model.injection=true model.score_noise=1 model.stream_noise=0.3 train.extra_layers=2 train.decoy_layers=3";

fn model(settings: &str) -> (Encoder, lego_interp::model::Input) {
    let config = config(&format!("{TINY} model.init_std=0.4 {settings}"));
    let encoder = Encoder::new(&Weights::random(&config.shape(), 1), Device::Cpu).unwrap();
    let input = encoder
        .input(&config.vocabulary().encode(&config.test_chains("1", 6).unwrap().chains(0..5)).unwrap())
        .unwrap();
    (encoder, input)
}

fn logits(settings: &str) -> Tensor {
    let (encoder, input) = model(settings);
    encoder.forward(&input, Mode::Eval, &mut NoHook).unwrap()
}

#[test]
fn as_many_groups_as_layers_are_a_bert_and_noise_is_for_training_alone() {
    assert_eq!(distance(&logits("model.groups=4"), &logits("model.arch=bert")), 0.0);
    assert!(distance(&logits("model.groups=2"), &logits("model.arch=bert")) > 0.1);
    assert_eq!(distance(&logits(ALL), &logits("model.injection=true")), 0.0);
}

#[test]
fn injection_adds_the_embedding_and_pre_norm_leaves_a_plain_sum() {
    let (plain, input) = model("");
    let embedding = plain.trace(&input, &[Site::Embedding]).unwrap().remove(0);
    let mut inject = |site, tensor: Tensor| {
        Ok(if matches!(site, Site::Layer(1..4, Part::Residual)) { tensor + &embedding } else { tensor })
    };
    assert!(
        distance(&plain.forward(&input, Mode::Eval, &mut inject).unwrap(), &logits("model.injection=true"))
            < 1e-5
    );

    let (encoder, input) = model("model.pre_norm=true");
    let sites = [
        Site::stream(1),
        Site::Layer(2, Part::AttentionOutput),
        Site::Layer(2, Part::FeedForwardOutput),
        Site::stream(2),
    ];
    let seen = encoder.trace(&input, &sites).unwrap();
    assert!(distance(&(&seen[0] + &seen[1] + &seen[2]), &seen[3]) < 1e-5);
}

#[test]
fn a_causal_model_never_sees_ahead_and_has_its_own_uniform_levels() {
    let (encoder, input) = model("model.causal=true task.encoding=tokens");
    let mut seen = Vec::new();
    let mut flatten = Replace::new().all(Site::Layer(1, Part::Scores), Tensor::from(0f32));
    let mut hook = |site, tensor: Tensor| {
        seen.extend(
            matches!(site, Site::Layer(_, Part::Pattern)).then(|| tensor.triu(1).sum(None).double_value(&[])),
        );
        lego_interp::model::Hook::visit(&mut flatten, site, tensor)
    };
    drop(encoder.forward(&input, Mode::Eval, &mut hook).unwrap());
    assert_eq!(seen, [0.0; 4]);

    let config = config("model.causal=true task.encoding=tokens");
    let batch = config.vocabulary().encode(&config.test_chains("1", 3).unwrap().chains(0..1)).unwrap();
    assert_eq!(batch.readout.flatten().to_vec(), [5, 10, 15]);

    // With tiny weights attention is uniform over what can be seen: (1/2 + … + 1/6) / 5 and (1/3 + … + 1/6) / 4.
    let scratch = Scratch::new();
    scratch.train("run", &format!("{TINY} model.causal=true model.init_std=1e-6"));
    let report = scratch.json("attn --ckpt run --step 0");
    for (signature, level) in [("previous_clause_mass", 0.29), ("first_clause_mass", 0.2375)] {
        assert_near(report[signature].as_f64().unwrap(), level, 1e-5);
        assert_near(report["uniform"][signature].as_f64().unwrap(), level, 1e-12);
    }
    scratch.train("tokens", &format!("{TINY} model.causal=true model.init_std=1e-6 task.encoding=tokens"));
    for row in scratch.json("attn --ckpt tokens --step 0")["heads"].as_array().unwrap() {
        assert_near(
            row["previous_clause_mass"].as_f64().unwrap(),
            row["uniform_mass"].as_f64().unwrap(),
            1e-5,
        );
    }
    scratch.fails("attn --ckpt run --input `b = a * val, a = spin`", 2, &["only in chain order"]);
    scratch.fails("ablate --ckpt run --cut next", 2, &["never sees the next"]);
    scratch.fails("patch --ckpt run --change order", 2, &["only in chain order"]);
    scratch.ok("explain --ckpt run --inputs 16");
}

#[test]
fn decoys_random_depth_and_noise_agree_across_engines_and_resume() {
    let (scratch, settings) = (
        Scratch::new(),
        format!("{TINY} train.optimizer=sgd train.lr=0.1 train.warmup_steps=0 train.epochs=1 train.batch=20"),
    );
    let end = |name: &str, more: &str| {
        let run = scratch.train(name, &format!("{settings} {more}"));
        Tensor::from_slice(run.weights(run.snapshot(Pick::Last).unwrap()).unwrap().values())
    };
    let all = end("fused", &format!("{ALL} compute.engine=fused compute.threads=2"));
    assert!(distance(&all, &end("libtorch", &format!("{ALL} compute.engine=libtorch"))) < 1e-5);
    for key in ["model.score_noise", "model.stream_noise", "train.extra_layers", "train.decoy_layers"] {
        assert!(distance(&all, &end(key, &format!("{ALL} {key}=0"))) > 1e-4, "{key}");
    }
    assert_resumes_exactly(&format!("{TINY} {ALL}"), &[5, -9, 12]);
}

#[test]
fn looped_runs_far_past_what_it_was_trained_on() {
    let run = shipped("looped");
    let task = &run.config().task;
    assert_eq!((task.supervised, task.train_length, run.config().aids.summary()), (4, 6, "none"));
    let at = |length, layers| {
        Subject::new(&run, Pick::Last, None)
            .unwrap()
            .with_length(length)
            .unwrap()
            .with_layers(layers)
            .unwrap()
    };
    let accuracy = |subject: Subject<'_>| subject.score(&subject.test_inputs(1000)).unwrap().accuracy();
    assert!(accuracy(at(12, 16)).iter().all(|&accuracy| accuracy >= 0.95));
    assert!(accuracy(at(24, 32))[23] >= 0.95);
    assert!(accuracy(at(12, 6))[11] < 0.6);
    // Going on from the middle of the model has to inject the embedding too.
    let swaps = interchange(&at(6, 6), 64).unwrap();
    assert!(swaps.iter().any(|row| row.clause == 2 && row.layer > 0 && row.accuracy > 0.9));
}
