//! What must hold of every intervention, checked on tiny random models.

use interp::{
    causal::{Ablation, Direction, Effect, Experiment, Findings, Method, Objective, Receivers, Sweep, Unit},
    prompts::{Pair, PairSet},
};
use model::{Activation, Arch, Encoder, ModelConfig, Part, Prompt, Shape, Weights};

const WIDTH: usize = 16;
const HEADS: usize = 2;
const LAYERS: usize = 2;
const VOCABULARY: u32 = 12;
/// The clean prompts have token 0 at this index, and the corrupted prompts token 1.
const CUE: usize = 1;

/// Random weights for an encoder with norms after its blocks, and for a causal model with norms before them.
fn both_families() -> [Weights; 2] {
    [false, true].map(|is_decoder| {
        let model = ModelConfig {
            arch: Arch::Bert,
            layers: LAYERS,
            groups: 1,
            group_blocks: 1,
            heads: HEADS,
            width: WIDTH,
            feed_forward: 24,
            embedding_width: 0,
            activation: Activation::Gelu,
            dropout: 0.0,
            attention_dropout: 0.0,
            classifier_dropout: 0.0,
            init_std: 0.3,
            norm_eps: 1e-5,
            pre_norm: is_decoder,
            injection: false,
            causal: is_decoder,
            stream_noise: 0.0,
            score_noise: 0.0,
        };
        Weights::random(&Shape { model, vocabulary: VOCABULARY as usize, positions: 8, classes: 3 }, 7)
    })
}

/// Six pairs of three lengths, so that their batches are padded.
fn pairs() -> PairSet {
    let pair = |number: u32| {
        let prompts = [0, 1].map(|cue| {
            let mut tokens = Vec::from_iter((0..4 + number % 3).map(|index| 2 + (number + 3 * index) % 10));
            tokens[CUE] = cue;
            Prompt::new(tokens)
        });
        let others = (0..prompts[0].tokens.len()).filter(|&index| index != CUE).collect();
        let pair = Pair::new(format!("row {number}"), prompts, &[vec![vec![0]], vec![vec![1]]], false);
        Pair { spans: vec![vec![CUE], others], ..pair }
    };
    PairSet {
        source: "random prompts".to_owned(),
        pairs: (0..6).map(pair).collect(),
        spans: vec!["cue".to_owned(), "other".to_owned()],
        ..PairSet::default()
    }
}

fn measure(weights: &Weights, run: impl FnOnce(Experiment<'_>) -> data::Result<Findings>) -> Findings {
    let (encoder, pairs) = (Encoder::new(weights, tch::Device::Cpu).unwrap(), pairs());
    let experiment = Experiment::new(encoder.model(), &pairs, Objective::LogitDifference);
    run(Experiment { rows_only: true, ..experiment }).unwrap()
}

fn sweep(site: &str, by: Unit) -> Sweep {
    Sweep::new(Some(site), Some(by)).unwrap()
}

fn patch(weights: &Weights, sweep: &Sweep, method: Method) -> Vec<Effect> {
    measure(weights, |experiment| experiment.patch(sweep, Direction::ALL, method)).results
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{found} is not within {tolerance} of {expected}");
}

#[test]
fn patching_the_whole_stream_closes_the_gap() {
    for weights in both_families() {
        let rows = patch(&weights, &sweep("residual", Unit::Layer), Method::Exact);
        assert_eq!(rows.len(), 2 * (LAYERS + 1));
        rows.iter().for_each(|row| assert_near(row.effect, 1.0, 1e-3));
    }
}

#[test]
fn in_the_embedding_only_the_changed_token_matters() {
    for weights in both_families() {
        let rows = patch(&weights, &sweep("embedding", Unit::Span), Method::Exact);
        assert_eq!(rows.len(), 4);
        for row in rows {
            assert_near(row.effect, f64::from(row.place.span.unwrap() == "cue"), 1e-3);
        }
    }
}

#[test]
fn a_head_that_writes_nothing_has_no_effect_by_any_measure() {
    for mut weights in both_families() {
        let output = weights.get_mut("block1.output.weight").unwrap();
        output.chunks_mut(WIDTH).for_each(|row| row[..WIDTH / HEADS].fill(0.0));
        let heads = sweep("head_outputs", Unit::Head);
        let values =
            Receivers::Heads { input: Part::Values, components: Default::default(), by: Unit::Layer };
        let mut measures = vec![
            measure(&weights, |experiment| experiment.patch(&heads, Direction::ALL, Method::Both)),
            measure(&weights, |experiment| {
                experiment.patch_paths(&heads, &Receivers::Logits, Direction::ALL)
            }),
            measure(&weights, |experiment| experiment.patch_paths(&heads, &values, Direction::ALL)),
            measure(&weights, |experiment| experiment.direct_attribution(&heads)),
        ];
        for &ablation in Ablation::ALL {
            measures.push(measure(&weights, |experiment| experiment.ablate(&heads, ablation)));
        }
        for findings in measures {
            let head = |name: &str| findings.results.iter().find(|row| row.place.name == name).unwrap();
            assert_near(head("L0H0").effect, 0.0, 1e-4);
            assert_near(head("L0H0").attribution.unwrap_or(0.0), 0.0, 1e-4);
            assert!(head("L0H1").effect.abs() > 1e-3, "{:?}", head("L0H1"));
        }
    }
}

#[test]
fn direct_shares_sum_to_the_logit_difference() {
    for mut weights in both_families() {
        weights.get_mut("head.bias").unwrap()[0] = 0.5;
        for by in [Unit::Layer, Unit::Head] {
            let found = measure(&weights, |experiment| experiment.direct_attribution(&sweep("residual", by)));
            // The row `biases` is what the others leave over, and this model has only the one bias.
            let (biases, parts) = found.results.split_last().unwrap();
            assert_eq!(biases.place.name, "biases");
            assert_near(
                parts.iter().map(|row| row.effect).sum::<f64>() + 0.5,
                found.untouched.clean.mean,
                1e-4,
            );
        }
    }
}

#[test]
fn the_logit_lens_ends_at_the_models_own_answer() {
    for weights in both_families() {
        let found = measure(&weights, |experiment| experiment.logit_lens(&sweep("residual", Unit::Layer)));
        assert_near(found.results[LAYERS].effect, found.untouched.clean.mean, 1e-5);
        assert!((found.results[0].effect - found.untouched.clean.mean).abs() > 1e-2);
    }
}

#[test]
fn resample_ablation_is_noising_in_the_objectives_own_units() {
    for weights in both_families() {
        let heads = sweep("values", Unit::Head);
        let ablated = measure(&weights, |experiment| experiment.ablate(&heads, Ablation::Resample));
        let noised =
            measure(&weights, |experiment| experiment.patch(&heads, &[Direction::Noise], Method::Exact));
        let gap = ablated.untouched.corrupted.mean - ablated.untouched.clean.mean;
        assert_eq!((ablated.results.len(), noised.results.len()), (LAYERS * HEADS, LAYERS * HEADS));
        for (ablated, noised) in ablated.results.iter().zip(&noised.results) {
            assert_near(ablated.effect, noised.effect * gap, 1e-5);
        }
    }
}

/// RelP holds the norms' scales and the non-linearity's slope fixed, so it is not the gradient. The two agree where a
/// patch passes through neither: with no feed-forward block, and norms whose scale is nearly all epsilon.
#[test]
fn attribution_is_near_the_exact_effect_of_a_small_change() {
    for random in both_families() {
        let mut shape = random.shape().clone();
        shape.model.norm_eps = 100.0;
        let mut weights = Weights::from_values(&shape, random.values().to_vec()).unwrap();
        for parameter in random.parameters() {
            if parameter.name.ends_with("norm.weight") {
                weights.get_mut(&parameter.name).unwrap().fill(10.0);
            } else if parameter.name.ends_with("down.weight") {
                weights.get_mut(&parameter.name).unwrap().fill(0.0);
            }
        }
        let (clean, others) = weights.get_mut("embedding.tokens.weight").unwrap().split_at_mut(WIDTH);
        others.iter_mut().zip(clean).for_each(|(corrupted, clean)| *corrupted = *clean + 0.05 * *corrupted);
        let rows = patch(&weights, &sweep("head_outputs", Unit::Head), Method::Both);
        let last_layer = Vec::from_iter(rows.iter().filter(|row| row.place.layer == LAYERS));
        assert!(last_layer.iter().any(|row| row.effect.abs() > 0.1));
        last_layer.iter().for_each(|row| assert_near(row.attribution.unwrap(), row.effect, 0.02));
    }
}

#[test]
fn no_effect_depends_on_how_the_pairs_are_batched() {
    for weights in both_families() {
        let [alone, together] = [1, 1000].map(|batch_tokens| {
            let run = |experiment: Experiment<'_>| {
                Experiment { batch_tokens, ..experiment }
                    .ablate(&sweep("residual", Unit::Position), Ablation::Mean)
            };
            measure(&weights, run).results
        });
        assert!(alone.iter().any(|row| row.effect.abs() > 1e-2));
        alone
            .iter()
            .zip(&together)
            .for_each(|(alone, together)| assert_near(alone.effect, together.effect, 1e-5));
    }
}
