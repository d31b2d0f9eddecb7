//! A layer's settings decide what the pass computes, and the named parameters are all of a model's weights.

use std::collections::BTreeSet;

use model::{Activation, Arch, Encoder, Input, Model, ModelConfig, NoHook, Part, Shape, Site, Weights};
use tch::{Device, Tensor};

const VOCABULARY: usize = 7;

/// Four layers that share two blocks, with every norm and projection that a trained model can have.
fn weights(seed: u64) -> Weights {
    let model = ModelConfig {
        arch: Arch::Albert,
        layers: 4,
        groups: 2,
        group_blocks: 1,
        heads: 2,
        width: 8,
        feed_forward: 12,
        embedding_width: 8,
        activation: Activation::Gelu,
        dropout: 0.0,
        attention_dropout: 0.0,
        classifier_dropout: 0.0,
        init_std: 0.5,
        norm_eps: 1e-5,
        pre_norm: true,
        injection: false,
        causal: false,
        stream_noise: 0.0,
        score_noise: 0.0,
    };
    Weights::random(&Shape { model, vocabulary: VOCABULARY, positions: 5, classes: VOCABULARY }, seed)
}

fn model(seed: u64) -> Model {
    Encoder::new(&weights(seed), Device::Cpu).unwrap().model().clone()
}

fn input() -> Input {
    Input::new(Tensor::from_slice(&[3i64, 1, 4, 6]).view([1, 4, 1]))
}

fn logits(model: &Model) -> Tensor {
    model.forward(&input(), &mut NoHook).unwrap()
}

#[test]
fn every_stored_tensor_is_listed_once_under_a_name_of_its_own() {
    let listed = model(1).named_parameters();
    let mut found = Vec::from_iter(listed.iter().map(|one| one.stored_name.to_string()));
    let mut stored = Vec::from_iter(weights(1).parameters().iter().map(|one| one.name.clone()));
    found.sort();
    stored.sort();
    assert_eq!(found, stored);
    assert_eq!(BTreeSet::from_iter(listed.iter().map(|one| &one.name)).len(), listed.len());
    let norm = listed.iter().find(|one| one.name == "blocks.1.feed_forward_norm.bias").unwrap();
    assert_eq!((&*norm.stored_name, norm.module.to_string().as_str()), ("block2.output_norm.bias", "L1MLP"));
}

#[test]
fn mapping_in_another_models_tensors_gives_that_model_and_leaves_the_first() {
    let (first, second) = (model(1), model(2));
    let before = logits(&first);
    let mut others = second.named_parameters().into_iter();
    let mapped = first.map_parameters(|_| Ok(others.next().unwrap().tensor)).unwrap();
    assert!(logits(&mapped).equal(&logits(&second)));
    assert!(!logits(&mapped).equal(&before));
    assert!(logits(&first).equal(&before));
}

#[test]
fn a_tied_table_is_marked_under_both_names() {
    let tied_names = |model: &Model| {
        Vec::from_iter(model.named_parameters().into_iter().filter(|one| one.is_tied).map(|one| one.name))
    };
    let mut model = model(1);
    assert!(tied_names(&model).is_empty());
    model.head.as_mut().unwrap().logits.weight = model.embedding.tokens.clone();
    assert_eq!(tied_names(&model), ["embedding.tokens", "head.logits.weight"]);
}

#[test]
fn the_scale_and_the_mask_are_attentions_own() {
    let at =
        |model: &Model, part| model.trace(&input(), &[Site::Layer(1, part)]).map(|mut all| all.remove(0));
    let on_later_keys = |model: &Model| at(model, Part::Pattern).unwrap().triu(1).sum(None).double_value(&[]);
    let mut model = model(1);
    let usual = at(&model, Part::Scores).unwrap();
    model.blocks[0].attention.scale *= 2.0;
    assert!(at(&model, Part::Scores).unwrap().equal(&(usual * 2)));

    // Norms before the blocks do not make a model causal.
    assert!(on_later_keys(&model) > 0.1);
    model.blocks[0].attention.causal = true;
    assert!(at(&model, Part::Pattern).unwrap_err().to_string().contains("only some layers"));
    model.blocks[1].attention.causal = true;
    assert_eq!(on_later_keys(&model), 0.0);
}
