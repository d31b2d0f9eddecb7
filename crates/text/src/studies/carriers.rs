//! Where a decoder takes the value of a chain's last trained variable from.
//!
//! A *carrier* is an earlier variable: its clause, and its written step if there is one.

use ndarray::Array3;
use serde_json::json;
use tch::{Kind, Tensor};

use super::chains::{BATCH, ChainSubject};
use crate::Run;
use data::{Result, analysis::Table};
use interp::{causal::Replace, prompts::TokenizedExample};
use lego::task::{Change, Split};
use model::{
    Hook, Model, Part, Prompt, Prompts, Recorder, Site,
    convert::{to_tensor, to_vec},
};

/// A test chain and the same with another root, each cut off where the answer is predicted.
struct Pair {
    prompts: [Prompt; 2],
    /// The first token of each chain's answer.
    answers: [u32; 2],
    /// The tokens of each carrier.
    carriers: Vec<Vec<usize>>,
}

/// Sums over pairs, for one carrier.
#[derive(Default)]
struct Sums {
    /// For each head of each layer.
    attention: Vec<f32>,
    uniform_attention: f64,
    followed: usize,
}

/// For each carrier: `attention` is the share that it gets from the answering position, in the head that gives it most.
/// `followed` is the share of answers that become those of a chain with another root when the carrier alone has that
/// chain's states. It is of the `pairs` in which the untouched model answers both chains rightly.
pub(super) fn table(run: &Run) -> Result<Table> {
    ChainSubject::table(run, |subject| {
        let asked = subject.task.depth_in(Split::Train).min(subject.task.clauses_in(Split::Test)) - 1;
        let pairs = (0..subject.chains()).filter_map(|index| pair(subject, index, asked).transpose());
        measure(&subject.checkpoint.model, &pairs.collect::<Result<Vec<_>>>()?, asked)
    })
}

/// `None` if the two chains' tokens do not line up, or their answers begin alike.
fn pair(subject: &ChainSubject<'_>, index: usize, asked: usize) -> Result<Option<Pair>> {
    let (own, other) = subject.texts.test_chains().pair(index, Change::Root, 1)?;
    let [own, other] = [own, other].map(|chain| subject.tokenize(&subject.texts.question(&chain, asked)));
    let questions = [own?, other?];
    let carriers = |question: &TokenizedExample| {
        Vec::from_iter((1..=asked).map(|number| question.spans[&format!("a{number}")].concat()))
    };
    let pair = Pair {
        prompts: questions.each_ref().map(TokenizedExample::question),
        answers: questions.each_ref().map(|one| one.targets[0]),
        carriers: carriers(&questions[0]),
    };
    let lines_up =
        pair.prompts[0].readouts == pair.prompts[1].readouts && pair.carriers == carriers(&questions[1]);
    Ok((lines_up && pair.answers[0] != pair.answers[1]).then_some(pair))
}

fn measure(model: &Model, pairs: &[Pair], carriers: usize) -> Result<Table> {
    let (mut sums, mut answered) = (Vec::from_iter((0..carriers).map(|_| Sums::default())), 0);
    let streams = Vec::from_iter((0..model.layers()).map(Site::stream));
    let patterns = Site::in_every_layer(Part::Pattern, model.layers());
    for pairs in pairs.chunks(BATCH) {
        data::interrupt::check()?;
        let prompts = [0, 1].map(|side| Prompts::new(pairs.iter().map(|pair| &pair.prompts[side])));
        let inputs = [model.input(&prompts[0])?, model.input(&prompts[1])?];
        // Whether each run gives the answer of one of the two chains.
        let gives = |side: usize, answer: usize, hook: &mut dyn Hook| -> Result<Vec<bool>> {
            let chosen = to_vec(&model.forward(&inputs[side], hook)?.f_argmax(-1, false)?)?;
            Ok(chosen.iter().zip(pairs).map(|(&token, pair)| token as u32 == pair.answers[answer]).collect())
        };
        let mut recorders = [Recorder::new(&[&streams[..], &patterns].concat()), Recorder::new(&streams)];
        let is_right = gives(0, 0, &mut recorders[0])?.into_iter().zip(gives(1, 1, &mut recorders[1])?);
        let is_right = Vec::from_iter(is_right.map(|(own, other)| own && other));
        answered += is_right.iter().filter(|&&right| right).count();

        let recorded = |side: usize, sites: &[Site]| -> Result<Vec<Tensor>> {
            sites.iter().map(|&site| recorders[side].get(site)).collect()
        };
        let (own, other) = (recorded(0, &streams)?, recorded(1, &streams)?);
        // `[pair, layer and head, key]`, from the answering position.
        let attention = Tensor::f_cat(&recorded(0, &patterns)?, 1)?.f_select(2, -1)?;
        let (length, starts) = (prompts[0].mask.ncols(), &prompts[0].starts);
        let mask = |holds: &dyn Fn(usize, usize) -> bool| {
            let mask =
                Array3::from_shape_fn((pairs.len(), length, 1), |(pair, column, _)| holds(pair, column));
            to_tensor(mask.view(), model.device())
        };
        let is_held = mask(&|_, column| column + 1 < length)?;
        for (carrier, sums) in sums.iter_mut().enumerate() {
            let is_carrier = mask(&|pair, column| {
                pairs[pair].carriers[carrier].iter().any(|token| token + starts[pair] == column)
            })?;
            let mut hook = Replace::new();
            for ((&site, own), other) in streams.iter().zip(&own).zip(&other) {
                hook = hook.masked(site, is_held.shallow_clone(), other.f_where_self(&is_carrier, own)?);
            }
            sums.followed +=
                gives(0, 1, &mut hook)?.iter().zip(&is_right).filter(|(a, b)| **a && **b).count();

            let by_head =
                attention.f_matmul(&is_carrier.f_to_kind(Kind::Float)?)?.f_sum_dim_intlist(0, false, None)?;
            let by_head = to_vec(&by_head)?;
            sums.attention.resize(by_head.len(), 0.0);
            sums.attention.iter_mut().zip(by_head).for_each(|(sum, mass)| *sum += mass);
            let uniform =
                |pair: &Pair| pair.carriers[carrier].len() as f64 / pair.prompts[0].tokens.len() as f64;
            sums.uniform_attention += pairs.iter().map(uniform).sum::<f64>();
        }
    }
    Ok(Table::of(sums.iter().zip(1..).map(|(sums, carrier)| {
        json!({
            "carrier": carrier,
            "attention": sums.attention.iter().copied().reduce(f32::max).map(|most| f64::from(most) / pairs.len() as f64),
            "uniform_attention": sums.uniform_attention / pairs.len() as f64,
            "followed": (answered > 0).then(|| sums.followed as f64 / answered as f64),
            "pairs": answered,
        })
    })))
}

#[test]
fn one_layer_follows_only_the_carrier_whose_tokens_differ() {
    let words = Vec::from_iter((0..20).map(|word| word.to_string()));
    let architecture = hub::Architecture { arch: "llama".into(), layers: 1, width: 16, ..Default::default() };
    let random =
        hub::Checkpoint::random(&architecture, &words, model::Output::NextToken, &[], 1, Default::default());
    // With larger weights, the answer depends on earlier tokens.
    let model = random.unwrap().model.map_parameters(|parameter| Ok(&parameter.tensor * 8.0)).unwrap();
    let answer = |prompt: &Prompt| {
        let logits =
            model.forward(&model.input(&Prompts::new([prompt])).unwrap(), &mut model::NoHook).unwrap();
        logits.argmax(None, false).int64_value(&[]) as u32
    };
    let pairs = (4..20).map(|token| {
        // Prompts of two lengths, so that padding moves the carriers of some.
        let prompts = [token, token + 1]
            .map(|root| Prompt::new([&[5, root, root, 6][..], &[7, 8][token as usize % 2..]].concat()));
        Pair { answers: prompts.each_ref().map(answer), prompts, carriers: vec![vec![1, 2], vec![3]] }
    });
    let mut pairs = Vec::from_iter(pairs.filter(|pair| pair.answers[0] != pair.answers[1]));
    let column = |pairs: &[Pair], name| measure(&model, pairs, 2).unwrap().rows().numbers(name).unwrap();
    assert!(pairs.len() >= 4);
    assert_eq!([column(&pairs, "followed"), column(&pairs, "pairs")], [[1.0, 0.0], [pairs.len() as f64; 2]]);

    pairs.iter_mut().for_each(|pair| pair.answers.reverse());
    assert!(column(&pairs, "followed").is_empty());
    let blind = model.map_parameters(|one| Ok(&one.tensor * f64::from(!one.name.contains("query")))).unwrap();
    for row in measure(&blind, &pairs, 2).unwrap().rows().iter() {
        assert!((row.number("attention").unwrap() - row.number("uniform_attention").unwrap()).abs() < 1e-5);
    }
}
