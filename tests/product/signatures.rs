//! Hand-built patterns, whose signatures are known exactly.

use lego_interp::{
    analysis::{AttentionCosine, AttentionSummary, Order, Queries},
    inspect::Subject,
    observe::{self, Signature, Spans},
    store::Pick,
    task::{Batch, Encoding},
};
use ndarray::{Array4, array};
use proptest::prelude::*;

use crate::support::{assert_near, cases, config, shipped};

/// A token's clause and role.
type Token = (i64, i64);

fn batch(encoding: Encoding, clauses: usize, seed: u32) -> Batch {
    let config = config(&format!("task.encoding={encoding} seed={seed}"));
    config.vocabulary().encode(&config.test_chains("1", clauses).unwrap().chains(0..7)).unwrap()
}

/// Each query spreads its attention evenly over the keys that `looks` allows; or over all, if none.
fn summary(
    encoding: Encoding,
    batch: &Batch,
    heads: usize,
    looks: impl Fn([usize; 2], Token, Token) -> bool,
) -> AttentionSummary {
    let token = |input, position| (batch.clause[[input, position]], batch.role[[input, position]]);
    let shape = (batch.inputs(), heads, batch.positions(), batch.positions());
    let mut patterns = Array4::from_shape_fn(shape, |(input, head, query, key)| {
        f32::from(looks([input, head], token(input, query), token(input, key)))
    });
    for mut row in patterns.rows_mut() {
        if row.sum() == 0.0 {
            row.fill(1.0);
        }
        row /= row.sum();
    }
    let mut summary = AttentionSummary::new(encoding, batch.clauses(), heads);
    summary.add(patterns.view(), batch).unwrap();
    summary
}

#[track_caller]
fn assert_signatures(summary: &AttentionSummary, queries: Queries, expected: [f64; 3]) {
    let found = summary.signatures(queries).unwrap();
    for (found, expected) in
        [found.previous_clause_mass, found.first_clause_mass, found.first_clause_concentration]
            .into_iter()
            .zip(expected)
    {
        assert_near(found.unwrap(), expected, 1e-6);
    }
}

proptest! {
    #![proptest_config(cases(24))]

    #[test]
    fn loop_shortcut_and_uniform_are_exact_in_any_shuffle(tokens: bool, clauses in 3..9usize, seed: u32) {
        let (encoding, width, margin) = if tokens { (Encoding::Tokens, 5.0, 2.0) } else { (Encoding::Compact, 1.0, 0.0) };
        let (batch, all, later) = (batch(encoding, clauses, seed), Queries::default(), clauses as f64 - 1.0);
        let token = 1.0 / (width * clauses as f64 + margin);

        let looping = summary(encoding, &batch, 1, |_, query, key| key.0 > 0 && key.0 == query.0 - 1);
        assert_signatures(&looping, all, [1.0, 0.0, 0.0]);
        let one_token = summary(encoding, &batch, 1, |_, _, key| key == (1, 1));
        assert_signatures(&one_token, all, [1.0 / later, 1.0, 1.0]);
        assert_near(one_token.profile(Order::Chain, all).unwrap()[0], 1.0, 1e-6);
        let whole_clause = summary(encoding, &batch, 1, |_, _, key| key.0 == 1);
        assert_signatures(&whole_clause, all, [1.0 / later, 1.0, 1.0 / width]);
        let uniform = summary(encoding, &batch, 1, |_, _, _| true);
        assert_signatures(&uniform, all, [width * token, width * token, token]);
        assert_near(uniform.uniform().previous_clause_mass.unwrap(), width * token, 1e-12);
        assert_near(uniform.uniform().first_clause_concentration.unwrap(), token, 1e-12);
    }
}

#[test]
fn heads_and_roles_are_told_apart() {
    let batch = batch(Encoding::Tokens, 6, 1);
    let operand_loops = |[_, head]: [usize; 2], query: Token, key: Token| match (head, query.1) {
        (1, 4) => key == (query.0 - 1, 1),
        _ => key == query,
    };
    let summary = summary(Encoding::Tokens, &batch, 2, operand_loops);
    for (head, role, mass) in [
        (Some(2), Some(4), 1.0),
        (Some(2), Some(3), 0.0),
        (Some(1), Some(4), 0.0),
        (Some(2), None, 0.2),
        (None, None, 0.1),
    ] {
        assert_signatures(&summary, Queries::of(head, role), [mass, 0.0, 0.0]);
    }
    assert!(summary.signatures(Queries::of(Some(3), None)).is_err());
}

#[test]
fn concentration_is_found_in_each_input_before_averaging() {
    let batch = batch(Encoding::Tokens, 6, 1);
    let summary = summary(Encoding::Tokens, &batch, 1, |[input, _], _, key| key == (1, input as i64 % 5 + 1));
    assert_signatures(&summary, Queries::default(), [0.2, 1.0, 1.0]);
}

#[test]
fn the_clause_shown_first_is_not_the_first_clause() {
    let batch = batch(Encoding::Compact, 6, 1);
    let summary =
        summary(Encoding::Compact, &batch, 1, |[input, _], _, key| key.0 == batch.clause[[input, 0]]);
    assert_eq!(summary.profile(Order::Shown, Queries::default()).unwrap(), [1.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    assert!(summary.profile(Order::Chain, Queries::default()).unwrap()[0] < 0.5);
}

#[test]
fn a_chain_of_two_has_no_first_clause_measures() {
    let found = summary(Encoding::Compact, &batch(Encoding::Compact, 2, 1), 1, |_, _, _| true)
        .signatures(Queries::default())
        .unwrap();
    assert_eq!(
        (found.previous_clause_mass, found.first_clause_mass, found.first_clause_concentration),
        (Some(0.5), None, None)
    );
}

#[test]
fn centring_shows_that_two_diffuse_maps_are_opposite() {
    let cosine = |a: f32, b: f32| {
        let (map, mut cosine) =
            (|own: f32| array![[[[own, 1.0 - own], [1.0 - own, own]]]], AttentionCosine::default());
        cosine.add(map(a).view(), map(b).view()).unwrap();
        (cosine.plain().unwrap(), cosine.centered())
    };
    let (plain, centered) = cosine(0.6, 0.4);
    assert_near(plain, 0.48 / 0.52, 1e-6);
    assert_near(centered.unwrap(), -1.0, 1e-6);
    assert_eq!(cosine(1.0, 0.0), (0.0, Some(-1.0)));
    assert_eq!(cosine(0.5, 0.9).1, None);
}

#[test]
fn the_clause_masses_of_shipped_runs_are_span_signatures() {
    let definitions = [
        Signature::new("previous", "later", "earlier").paired(),
        Signature::new("first", "third_on", "root"),
    ];
    for name in ["run7", "albert-tokens"] {
        let run = shipped(name);
        let subject = Subject::new(&run, Pick::After(1), None).unwrap();
        let batch = run.config().vocabulary().encode(&subject.test_chains().unwrap().chains(0..6)).unwrap();
        let with_spans = |input: usize| {
            let clause = |number: usize| {
                Vec::from_iter(
                    (0..batch.positions()).filter(|&at| batch.clause[[input, at]] == number as i64),
                )
            };
            let last = batch.clauses();
            let spans =
                [("later", 2..=last), ("earlier", 1..=last - 1), ("third_on", 3..=last), ("root", 1..=1)];
            let spans = spans.map(|(name, clauses)| (name.to_owned(), clauses.map(clause).collect()));
            (batch.prompt(input, 1..=1), Spans::from(spans))
        };
        let inputs = Vec::from_iter((0..batch.inputs()).map(with_spans));
        let of_spans = observe::signatures(subject.encoder().model(), &inputs, &definitions, None).unwrap();
        for (of_spans, of_clauses) in of_spans.iter().zip(subject.attention(&subject.test_inputs(6)).unwrap())
        {
            let heads =
                (1..=of_clauses.heads()).map(|head| of_clauses.signatures(Queries::of(Some(head), None)));
            let expected = heads.map(Result::unwrap).chain([of_clauses.uniform()]);
            for (found, expected) in of_spans.heads.iter().chain([&of_spans.uniform]).zip(expected) {
                assert_near(
                    found.signatures["previous"].unwrap(),
                    expected.previous_clause_mass.unwrap(),
                    1e-5,
                );
                assert_near(found.signatures["first"].unwrap(), expected.first_clause_mass.unwrap(), 1e-5);
            }
        }
    }
}
