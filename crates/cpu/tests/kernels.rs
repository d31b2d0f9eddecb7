//! Each kernel against libtorch in f64, on every instruction set of this processor.

use cpu::{
    Activation, InstructionSet, LinearMap, ShortAttention, bf16::Bf16, divergences, log_sum_exp_and_argmax,
};
use tch::{Device, Kind, Tensor};

fn waves(shape: &[i64], step: f64) -> Tensor {
    let count: i64 = shape.iter().product();
    (Tensor::arange(count, (Kind::Double, Device::Cpu)) * step + 1).sin().view(shape).to_kind(Kind::Float)
}

fn exact(tensor: &Tensor) -> Tensor {
    tensor.to_kind(Kind::Double)
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(found.size(), expected.size());
    assert!(exact(found).allclose(&exact(expected), tolerance, tolerance, true), "shape {:?}", found.size());
}

fn map<'a>(weight: &'a Tensor, bias: Option<&'a Tensor>) -> LinearMap<'a> {
    LinearMap { weight, bias, activation: None, rounds_input: false }
}

/// Outputs, inputs and rows, on both sides of a panel's, a block's and a tile's sizes.
const SIZES: [(i64, i64, i64); 8] = [
    (1, 1, 1),
    (5, 3, 2),
    (64, 16, 6),
    (131, 42, 13),
    (70, 1601, 7),
    (33, 1570, 3),
    (3, 20, 401),
    (1700, 40, 5),
];

/// A matrix in both layouts. Each is a part of a wider matrix, as fused queries, keys and values are.
fn layouts(outputs: i64, inputs: i64, kind: Kind) -> [Tensor; 2] {
    [
        waves(&[outputs, inputs + 4], 1.3).to_kind(kind).narrow(1, 2, inputs),
        waves(&[inputs, outputs + 3], 1.3).to_kind(kind).narrow(1, 1, outputs).tr(),
    ]
}

#[test]
fn a_product_is_libtorchs_at_any_size_layout_and_format() {
    for (outputs, inputs, rows) in SIZES {
        let (x, bias) = (waves(&[1, rows, inputs], 0.37), waves(&[outputs], 0.7));
        for kind in [Kind::Float, Kind::BFloat16, Kind::Half] {
            for (weight, bias) in layouts(outputs, inputs, kind).iter().zip([Some(&bias), None]) {
                let expected = exact(&x).linear(&exact(weight), bias.map(exact));
                for set in InstructionSet::available() {
                    let product = |x: &Tensor, threads| {
                        tch::set_num_threads(threads);
                        map(weight, bias).apply(set, x).unwrap().unwrap()
                    };
                    let found = product(&x, 2);
                    assert_close(&found, &expected, 2e-5);
                    assert!(found.select(1, rows - 1).equal(&product(&x.select(1, rows - 1), 1)));
                }
            }
        }
    }
}

#[test]
fn a_bf16_product_rounds_its_input_and_nothing_else() {
    for (outputs, inputs, rows) in SIZES {
        let (x, bias) = (waves(&[inputs, rows], 0.37).tr(), waves(&[outputs], 0.7) * 100);
        for weight in layouts(outputs, inputs, Kind::BFloat16) {
            let expected = exact(&x.to_kind(Kind::BFloat16)).linear(&exact(&weight), Some(exact(&bias)));
            for set in InstructionSet::available() {
                let found =
                    LinearMap { rounds_input: true, ..map(&weight, Some(&bias)) }.apply(set, &x).unwrap();
                let is_taken = set == InstructionSet::Avx512 && Bf16::detect().is_some() && inputs % 2 == 0;
                assert_eq!(found.is_some(), is_taken);
                found.inspect(|found| assert_close(found, &expected, 2e-5));
            }
        }
    }
}

#[test]
fn every_f16_is_widened_exactly() {
    let all = Tensor::arange(1 << 16, (Kind::Int, Device::Cpu)).to_kind(Kind::Int16).view_dtype(Kind::Half);
    for set in InstructionSet::available() {
        let found = map(&all.view([-1, 1]), None).apply(set, &Tensor::from_slice(&[1f32])).unwrap().unwrap();
        assert_close(&found, &all, 0.0);
    }
}

#[test]
fn an_activation_follows_the_whole_sum() {
    let (x, weight, bias) = (waves(&[7, 800], 0.37), waves(&[70, 800], 0.371) / 20, waves(&[70], 0.7));
    for set in InstructionSet::available() {
        let apply = |activation| {
            LinearMap { activation, ..map(&weight, Some(&bias)) }.apply(set, &x).unwrap().unwrap()
        };
        let sums = exact(&apply(None));
        for (activation, expected) in [
            (Activation::Gelu, sums.gelu("none")),
            (Activation::GeluTanh, sums.gelu("tanh")),
            (Activation::Relu, sums.relu()),
            (Activation::Silu, sums.silu()),
        ] {
            assert_close(&apply(Some(activation)), &expected, 1e-6);
        }
    }
}

fn attention<'a>(queries: &'a Tensor, own: [&'a Tensor; 2]) -> ShortAttention<'a> {
    ShortAttention { queries, own, prefix: None, hidden: None, scale: 0.5, masked_score: -1e30 }
}

#[test]
fn a_gradient_or_a_wrong_shape_is_left_to_libtorch() {
    let (x, weight, bias) = (waves(&[2, 16], 0.3), waves(&[4, 16], 0.7), waves(&[4], 0.9));
    let (set, tracked) = (InstructionSet::chosen(), |tensor: &Tensor| tensor.copy().set_requires_grad(true));
    for [x, weight, bias] in [
        [&tracked(&x), &weight, &bias],
        [&x, &tracked(&weight), &bias],
        [&x, &weight, &tracked(&bias)],
        [&exact(&x), &weight, &bias],
        [&x.to_sparse_sparse_dim(2), &weight, &bias],
        [&x.narrow(0, 0, 0), &weight, &bias],
        [&x.narrow(1, 0, 15), &weight, &bias],
        [&x, &weight, &bias.narrow(0, 0, 3)],
    ] {
        assert!(map(weight, Some(bias)).apply(set, x).unwrap().is_none());
    }
    let heads = x.view([1, 1, 2, 16]);
    assert!(attention(&heads, [&heads, &tracked(&heads)]).outputs(set).unwrap().is_none());
    assert!(attention(&heads, [&heads, &heads.narrow(2, 0, 1)]).outputs(set).unwrap().is_none());
    assert!(log_sum_exp_and_argmax(set, &tracked(&x)).unwrap().is_none());
    assert!(divergences(set, &x, &tracked(&x)).unwrap().is_none());
}

#[test]
fn attention_is_libtorchs_with_a_shared_prefix_grouped_keys_and_a_mask() {
    for (width, own, shared, groups, mask_rows) in [(16, 1, 0, 4, 0), (64, 5, 9, 4, 5), (80, 19, 29, 2, 1)] {
        let by_head = |inputs, rows, heads, step| waves(&[inputs, rows, heads, width], step).transpose(1, 2);
        let queries = by_head(6, own, 4, 0.31).unflatten(0, [3, 2]);
        let [keys, values] = [0.57, 0.83].map(|step| by_head(6, own, groups, step).unflatten(0, [3, 2]));
        drop(keys.get(2).get(1).get(0).get(0).fill_(f64::NAN));
        let prefix = [0.11, 0.23].map(|step| by_head(2, shared, groups, step));
        let hidden = (mask_rows > 0).then(|| waves(&[2, 1, mask_rows, shared + own], 0.9).gt(0.5));
        // One query sees no key at all.
        hidden.iter().for_each(|hidden| drop(hidden.get(0).get(0).get(0).fill_(1)));
        let whole = |prefix: &Tensor, own: &Tensor| {
            let all = Tensor::cat(&[&prefix.repeat([3, 1, 1, 1, 1]), own], 3);
            exact(&all.repeat_interleave_self_int(4 / groups, 2, None))
        };
        let scores = exact(&queries).matmul(&whole(&prefix[0], &keys).transpose(3, 4)) * 0.5;
        let scores = hidden.iter().fold(scores, |scores, hidden| scores.masked_fill(hidden, -1e30));
        let expected = scores.softmax(-1, None).matmul(&whole(&prefix[1], &values));
        let (prefix, hidden) = ((shared > 0).then(|| prefix.each_ref()), hidden.as_ref());
        for set in InstructionSet::available() {
            let found =
                ShortAttention { prefix, hidden, ..attention(&queries, [&keys, &values]) }.outputs(set);
            assert_close(&found.unwrap().unwrap(), &expected, 5e-6);
        }
    }
}

#[test]
fn a_long_row_has_libtorchs_denominator_and_first_largest_class() {
    let logits: Tensor = waves(&[4, 5003], 1.7) * 9 - 100;
    for (row, class, value) in [(0, 5002, -80.0), (1, 2050, -80.0), (1, 4000, -80.0), (3, 17, f64::NAN)] {
        drop(logits.get(row).get(class).fill_(value));
    }
    for set in InstructionSet::available() {
        let [sums, classes] = log_sum_exp_and_argmax(set, &logits).unwrap().unwrap();
        assert_close(&(sums + 80), &(exact(&logits).logsumexp(1, false) + 80), 1e-6);
        assert!(classes.narrow(0, 0, 3).equal(&logits.narrow(0, 0, 3).argmax(1, false)));
    }
}

#[test]
fn a_divergence_is_libtorchs_and_zero_between_equal_rows() {
    let from: Tensor = waves(&[2, 5003], 1.7) * 20 - 100;
    let to = Tensor::cat(&[&from, &(&from + waves(&[2, 5003], 0.3) / 10), &(waves(&[2, 5003], 0.9) * 5)], 0);
    drop(to.get(5).get(5002).fill_(f64::NAN));
    let [old, new] =
        [from.repeat([3, 1]), to.shallow_clone()].map(|logits| exact(&logits).log_softmax(1, None));
    let expected = ((&old - new) * old.exp()).sum_dim_intlist(1, false, None);
    for set in InstructionSet::available() {
        let found = divergences(set, &from, &to).unwrap().unwrap();
        assert_close(&found, &expected, 1e-6);
        assert_close(&found.narrow(0, 0, 2), &Tensor::from_slice(&[0f32; 2]), 0.0);
    }
}
