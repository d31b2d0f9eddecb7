//! The encoder against `transformers` (scripts/fixtures.py), and its hook seam.

use std::collections::HashMap;

use lego_interp::{
    config::{Config, EngineChoice},
    engine::{self, Loss},
    model::{Encoder, Input, Mode, NoHook, Noise, Part, Recorder, Site, Weights},
    store::read_weights,
};
use ndarray::{ArrayD, Dimension};
use tch::{Device, Kind, Tensor};

use crate::support::{TINY, assert_near, config, distance, root};

const FIXTURES: [&str; 4] = ["bert", "bert-gelu-new", "albert", "albert-gelu-new"];

fn fixture(name: &str, settings: &str) -> (Config, Weights, HashMap<String, Tensor>) {
    let path = |ending: &str| root().join(format!("tests/fixtures/{name}.{ending}"));
    let bytes = std::fs::read(path("expected.safetensors")).unwrap();
    let (_, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    let model: serde_json::Map<_, _> =
        serde_json::from_str(&header.metadata().as_ref().unwrap()["model"]).unwrap();
    let model: String = model.iter().map(|(key, value)| format!("model.{key}={value} ")).collect();
    let config = config(&format!(
        "task.encoding=tokens task.length=2 task.train_length=2 task.supervised=2 {model} {settings}"
    ));
    let weights = read_weights(&path("safetensors"), &config.shape()).unwrap();
    (config, weights, Tensor::read_safetensors(path("expected.safetensors")).unwrap().into_iter().collect())
}

#[test]
fn logits_and_attention_match_transformers_with_padding() {
    for name in FIXTURES {
        let (_, weights, expected) = fixture(name, "");
        let input = Input::new(expected["tokens"].copy()).with_mask(expected["mask"].copy());
        let sites = Site::in_every_layer(Part::Pattern, 4);
        let mut recorder = Recorder::new(&sites);
        let logits =
            Encoder::new(&weights, Device::Cpu).unwrap().forward(&input, Mode::Eval, &mut recorder).unwrap();
        let attention =
            Tensor::stack(&sites.iter().map(|&site| recorder.get(site).unwrap()).collect::<Vec<_>>(), 0);
        assert!(distance(&logits, &expected["logits"]) < 1e-5, "{name}");
        assert!(distance(&attention, &expected["attention"]) < 1e-5, "{name}");
    }
}

#[test]
fn the_two_gelus_differ_by_more_than_that_tolerance() {
    let (_, weights, expected) = fixture("bert", "model.activation=gelu_new");
    let input = Input::new(expected["tokens"].copy()).with_mask(expected["mask"].copy());
    let logits =
        Encoder::new(&weights, Device::Cpu).unwrap().forward(&input, Mode::Eval, &mut NoHook).unwrap();
    assert!(distance(&logits, &expected["logits"]) > 1e-4);
}

#[test]
fn dropout_spreads_the_logits_as_in_transformers() {
    for name in ["bert", "albert"] {
        let (_, weights, expected) = fixture(name, "");
        let input = Input::new(expected["tokens"].narrow(0, 0, 1).repeat([4000, 1, 1]));
        let encoder = Encoder::new(&weights, Device::Cpu).unwrap();
        let logits = encoder.forward(&input, Mode::Train(Noise::new(1, 1)), &mut NoHook).unwrap();
        let variance = logits.var_dim(0, true, false).mean(Kind::Float).double_value(&[]);
        assert_near(variance / expected["dropout_variance"].double_value(&[0]), 1.0, 0.025);
    }
}

fn array<D: Dimension>(tensor: &Tensor) -> ndarray::Array<i64, D> {
    TryInto::<ArrayD<i64>>::try_into(tensor).unwrap().into_dimensionality().unwrap()
}

#[test]
fn both_engines_take_pytorchs_steps_with_every_optimiser() {
    let rules = [("adam", 0.01, 0.1), ("sgd", 0.01, 0.0), ("momentum", 0.01, 0.0), ("rmsprop", 0.001, 0.0)];
    for (name, (optimizer, rate, decay)) in
        ["bert", "albert-gelu-new"].into_iter().flat_map(|name| rules.map(|rule| (name, rule)))
    {
        let settings = format!(
            "train.optimizer={optimizer} train.clip=0.5 train.weight_decay={decay} model.dropout=0 model.attention_dropout=0 model.classifier_dropout=0"
        );
        let (mut config, weights, expected) = fixture(name, &settings);
        let batch = engine::Batch::new(
            array(&expected["tokens"]),
            array(&expected["readout"]),
            array(&expected["labels"]),
        );
        for choice in [EngineChoice::Fused, EngineChoice::Libtorch] {
            config.compute.engine = choice;
            let mut engine = engine::create(&config.compute, &weights, config.train.rule()).unwrap();
            for step in 0..3 {
                engine.backward(&batch, 2, Loss::CrossEntropy, Noise::new(1, step)).unwrap();
                engine.update(rate).unwrap();
            }
            let logits = Tensor::try_from(engine.predict(&batch, false).unwrap().logits).unwrap();
            let error = distance(&logits, &expected[optimizer]);
            assert!(error < 1e-4, "{name} {optimizer} {choice}: {error}");
        }
    }
}

fn tiny(settings: &str) -> (Weights, Encoder, Input) {
    let config = config(&format!("{TINY} model.init_std=0.5 {settings}"));
    let weights = Weights::random(&config.shape(), 1);
    let encoder = Encoder::new(&weights, Device::Cpu).unwrap();
    let batch = config.vocabulary().encode(&config.test_chains("1", 6).unwrap().chains(0..3)).unwrap();
    let input = encoder.input(&batch).unwrap();
    (weights, encoder, input)
}

#[test]
fn albert_has_its_own_attention_at_each_depth_as_a_bert_of_copies_has() {
    let ((mut shared, albert, input), (mut copies, ..)) =
        (tiny("model.arch=albert"), tiny("model.arch=bert"));
    for parameter in copies.parameters().to_vec() {
        let source = parameter.name.replace(['2', '3', '4'], "1");
        copies.get_mut(&parameter.name).unwrap().copy_from_slice(shared.get_mut(&source).unwrap());
    }
    let sites = Site::in_every_layer(Part::Pattern, 4);
    let (ours, theirs) = (
        albert.trace(&input, &sites).unwrap(),
        Encoder::new(&copies, Device::Cpu).unwrap().trace(&input, &sites).unwrap(),
    );
    for layer in 0..4 {
        assert!(distance(&ours[layer], &theirs[layer]) < 1e-5);
        assert!((0..layer).all(|earlier| distance(&ours[layer], &ours[earlier]) > 0.01));
    }
}

#[test]
fn every_site_is_visited_once_in_order_and_can_change_the_logits() {
    let (_, encoder, input) = tiny("model.layers=2");
    let mut seen = Vec::new();
    let mut list = |site, tensor: Tensor| {
        seen.push((site, tensor.size()));
        Ok(tensor)
    };
    let plain = encoder.forward(&input, Mode::Eval, &mut list).unwrap();
    assert!(seen.is_sorted() && seen.len() == 1 + 2 * Part::ALL.len());
    assert!(seen.contains(&(Site::Layer(2, Part::Keys), vec![3, 2, 6, 8])));
    for (target, _) in seen {
        let mut zero = |site, tensor: Tensor| Ok(if site == target { tensor.zeros_like() } else { tensor });
        assert!(
            distance(&encoder.forward(&input, Mode::Eval, &mut zero).unwrap(), &plain) > 1e-3,
            "{target}"
        );
    }
}

#[test]
fn a_hook_of_the_wrong_shape_is_an_error_that_leaves_nothing_behind() {
    let (_, encoder, input) = tiny("");
    let before = encoder.forward(&input, Mode::Eval, &mut NoHook).unwrap();
    let mut cut = |site, tensor: Tensor| {
        Ok(if site == Site::Layer(1, Part::Residual) { tensor.narrow(0, 0, 1) } else { tensor })
    };
    let message = encoder.forward(&input, Mode::Eval, &mut cut).unwrap_err().to_string();
    assert!(message.contains("[1, 6, 16]") && message.contains("[3, 6, 16]"), "{message}");
    assert!(encoder.forward(&input, Mode::Eval, &mut NoHook).unwrap().equal(&before));
}

#[test]
fn in_training_a_hook_sees_attention_before_dropout() {
    let (_, encoder, input) = tiny("model.attention_dropout=0.5");
    let site = Site::Layer(3, Part::Pattern);
    let mut recorder = Recorder::new(&[site]);
    let noisy = encoder.forward(&input, Mode::Train(Noise::new(1, 1)), &mut recorder).unwrap();
    assert!(distance(&noisy, &encoder.forward(&input, Mode::Eval, &mut NoHook).unwrap()) > 0.01);
    let sums = recorder.get(site).unwrap().sum_dim_intlist(-1, false, None);
    assert!(distance(&sums, &sums.ones_like()) < 1e-5);
}
