//! Cutting attention between clauses. A cut score is minus infinity, so the rest of its row is renormalised.

use std::{fmt, str::FromStr};

use ndarray::{Array2, Array4};
use rand::seq::SliceRandom;
use tch::{Device, Tensor};

use super::{
    AblationRow, By, Selection,
    ablate::{condition_rows, pieces_and_whole, scores},
};
use crate::{config::Config, inspect::Subject, task::Batch};
use data::{
    Error, Result,
    error::{require, suggest, usage},
    random::{Purpose, stream},
};
use interp::causal::Replace;
use model::{Part, Site, convert::to_tensor};

pub(super) const RANDOM_CONTROL: &str = "random control";

/// The attention from every clause to another clause, named by that other clause's place in the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Edge {
    /// To the clause this many places earlier: 0 is `own`, 1 is `previous`, and the rest are `back-K`.
    Back(usize),
    /// To the clause after: `next`.
    Next,
    /// To the root: `first`. A cut spares clauses 1 and 2, because the root is clause 1's own clause and clause 2's
    /// previous one.
    First,
}

const NAMED: [(&str, Edge); 4] =
    [("own", Edge::Back(0)), ("previous", Edge::Back(1)), ("next", Edge::Next), ("first", Edge::First)];

impl FromStr for Edge {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = data::names::normal(text);
        let name = name.trim_end_matches("_clause");
        let steps = name
            .strip_prefix("back")
            .or(name.strip_suffix("back"))
            .and_then(|steps| steps.trim_matches('_').parse().ok());
        let edge =
            NAMED.iter().find(|(known, _)| *known == name).map(|pair| pair.1).or(steps.map(Self::Back));
        edge.ok_or_else(|| {
            usage!(
                "unknown edge `{text}`; {}",
                suggest(name, &["own", "previous", "next", "first", "back-2"])
            )
        })
    }
}

impl TryFrom<String> for Edge {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Edge {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (NAMED.iter().find(|(_, edge)| edge == self), self) {
            (None, Self::Back(steps)) => write!(formatter, "back-{steps}"),
            (named, _) => formatter.write_str(named.map_or("", |pair| pair.0)),
        }
    }
}

/// Which edges are removed. Attention from and to tokens outside any clause is left as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EdgeRule {
    /// Removes the listed edges.
    Cut(Vec<Edge>),
    /// Removes all but the listed edges. A clause that would be left with no edge keeps the one to itself.
    Keep(Vec<Edge>),
}

impl fmt::Display for EdgeRule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, edges) = match self {
            Self::Cut(edges) => ("cut", edges),
            Self::Keep(edges) => ("keep", edges),
        };
        write!(formatter, "{verb} {}", edges.iter().map(Edge::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl EdgeRule {
    /// Whether attention is cut, `[query clause, key clause]`. What a causal mask hides is no edge.
    fn matrix(&self, clauses: usize, causal: bool) -> Result<Array2<bool>> {
        let (Self::Cut(edges) | Self::Keep(edges)) = self;
        let keeping = matches!(self, Self::Keep(_));
        let joins = |edge: &Edge, (query, key): (usize, usize)| match *edge {
            Edge::Back(steps) => query.checked_sub(steps) == Some(key),
            Edge::Next => key == query + 1,
            Edge::First => key == 0 && (keeping || query >= 2),
        };
        require!(!causal || !edges.contains(&Edge::Next), "a causal model never sees the next clause");
        for edge in edges {
            let exists = ndarray::indices((clauses, clauses)).into_iter().any(|pair| joins(edge, pair));
            require!(exists, "a chain of {clauses} clauses has no `{edge}` edge");
        }
        let mut cut = Array2::from_shape_fn((clauses, clauses), |pair| {
            edges.iter().any(|edge| joins(edge, pair)) != keeping && !(causal && pair.1 > pair.0)
        });
        for (query, mut row) in cut.outer_iter_mut().enumerate() {
            row[query] &= row.iter().take(if causal { query + 1 } else { clauses }).any(|&cut| !cut);
        }
        Ok(cut)
    }
}

/// The random control: each row has as many cuts as in `cut`, at random keys. With `others_first`, an edge of `cut` is
/// chosen only if no other edge is left.
fn control(cut: &Array2<bool>, others_first: bool, causal: bool, seed: u64, input: usize) -> Array2<bool> {
    let (mut random, mut control) =
        (stream(seed, Purpose::RandomEdges, [input as u64, 0]), cut.mapv(|_| false));
    for (query, (row, mut control)) in cut.outer_iter().zip(control.outer_iter_mut()).enumerate() {
        let mut keys = Vec::from_iter(0..if causal { query + 1 } else { row.len() });
        keys.shuffle(&mut random);
        keys.sort_by_key(|&key| others_first && row[key]);
        keys.into_iter().take(row.iter().filter(|&&cut| cut).count()).for_each(|key| control[key] = true);
    }
    control
}

/// `[input, 1, query, key]`, from each input's matrix of clauses.
fn token_mask(batch: &Batch, cuts: &[Array2<bool>]) -> Result<Tensor> {
    let mask = Array4::from_shape_fn(
        (batch.inputs(), 1, batch.positions(), batch.positions()),
        |(input, _, query, key)| {
            let clauses =
                [query, key].map(|position| (batch.clause[[input, position]] as usize).wrapping_sub(1));
            cuts[input].get(clauses).copied().unwrap_or(false)
        },
    );
    to_tensor(mask.view(), Device::Cpu)
}

/// What a rule is applied to: each piece of a selection, and then the whole of it for the random control.
pub(super) struct Conditions<'a> {
    rule: &'a EdgeRule,
    cut: Array2<bool>,
    whole: &'a Selection,
    pieces: Vec<(String, Selection)>,
}

impl<'a> Conditions<'a> {
    pub fn new(
        subject: &Subject<'_>,
        rule: &'a EdgeRule,
        whole: &'a Selection,
        by: Option<By>,
    ) -> Result<Self> {
        let config = subject.config();
        whole.check(config)?;
        require!(
            whole.sites.iter().all(|site| matches!(site, Site::Layer(_, Part::Scores))),
            "edges are cut in the site `scores`"
        );
        let cut = rule.matrix(config.task.length, config.model.causal)?;
        let loses_an_edge = |piece: &Selection| {
            let mut rows = cut
                .outer_iter()
                .zip(1..)
                .filter(|(_, clause)| piece.clauses.is_empty() || piece.clauses.contains(clause));
            rows.any(|(row, _)| row.iter().any(|&cut| cut))
        };
        require!(loses_an_edge(whole), "`{rule}` removes no edge of the chosen clauses");
        let mut pieces = match by {
            Some(by) => pieces_and_whole(whole, by, subject)?,
            None => vec![(rule.to_string(), whole.clone())],
        };
        pieces.retain(|(_, piece)| loses_an_edge(piece));
        Ok(Self { rule, cut, whole, pieces })
    }

    pub fn labels(&self) -> Vec<String> {
        self.pieces.iter().map(|(label, _)| label.clone()).chain([RANDOM_CONTROL.to_owned()]).collect()
    }

    /// For each condition, its sites and the mask of the edges that it removes. `first` is the index of the batch's
    /// first chain.
    pub fn masks(&self, config: &Config, batch: &Batch, first: usize) -> Result<Vec<(&[Site], Tensor)>> {
        // If the control for `keep` avoided the cut edges, it would always remove the kept ones.
        let others_first = matches!(self.rule, EdgeRule::Cut(_));
        let random = |input| control(&self.cut, others_first, config.model.causal, config.seed, input);
        let random = token_mask(batch, &Vec::from_iter((first..first + batch.inputs()).map(random)))?;
        let named = token_mask(batch, &vec![self.cut.clone(); batch.inputs()])?;
        let pieces = self.pieces.iter().map(|(_, piece)| (piece, &named)).chain([(self.whole, &random)]);
        pieces
            .map(|(piece, edges)| {
                Ok((
                    &piece.sites[..],
                    piece.mask(piece.sites[0], batch, config.model.heads)?.f_logical_and(edges)?,
                ))
            })
            .collect()
    }
}

/// Removes a rule's edges from the selected queries of a selection of scores, on `inputs` test chains. With `by`, they
/// are removed from each piece alone and then from all pieces. The last condition is the `random control` for the whole
/// selection. On five tokens a clause, use [`resample_edges`](super::resample_edges), which does not move idle
/// attention.
pub fn cut_edges(
    subject: &Subject<'_>,
    rule: &EdgeRule,
    selection: &Selection,
    by: Option<By>,
    inputs: usize,
) -> Result<Vec<AblationRow>> {
    let conditions = Conditions::new(subject, rule, selection, by)?;
    let hook = |(sites, mask): (&[Site], Tensor)| {
        let gone = |hook: Replace, &site: &Site| {
            hook.masked(site, mask.shallow_clone(), Tensor::from(f32::NEG_INFINITY))
        };
        sites.iter().fold(Replace::new(), gone)
    };
    let scores = scores(subject, inputs, |batch, input, first| {
        let cuts = conditions.masks(subject.config(), batch, first)?.into_iter().map(hook);
        [Replace::new()].into_iter().chain(cuts).map(|mut hook| hook.run(subject.encoder(), input)).collect()
    })?;
    Ok(condition_rows(conditions.labels(), scores))
}

#[test]
fn the_control_cuts_as_many_edges_of_each_clause() {
    let count = |cuts: &Array2<bool>| cuts.mapv(u8::from).sum_axis(ndarray::Axis(1)).to_vec();
    let cut = EdgeRule::Cut(vec![Edge::Back(1), Edge::First]).matrix(6, false).unwrap();
    let random = control(&cut, true, false, 1, 1);
    assert_eq!(
        [count(&cut), count(&random), count(&(&cut & &random))],
        [[0, 1, 2, 2, 2, 2], [0, 1, 2, 2, 2, 2], [0; 6]]
    );

    let cut = EdgeRule::Keep(vec![Edge::Back(1)]).matrix(6, false).unwrap();
    let controls: Vec<_> = (0..600).map(|input| control(&cut, false, false, 1, input)).collect();
    assert!(count(&cut) == [5; 6] && controls.iter().all(|random| count(random) == [5; 6]));
    assert!((70..130).contains(&controls.iter().filter(|random| !random[[3, 2]]).count()));

    let cut = EdgeRule::Keep(vec![Edge::Back(1)]).matrix(6, true).unwrap();
    let random = control(&cut, false, true, 1, 1);
    assert_eq!([count(&cut), count(&random)], [[0, 1, 2, 3, 4, 5]; 2]);
    assert!(random.indexed_iter().all(|((query, key), &cut)| !cut || key <= query));
}
