//! Labelled prompts, with their classes, their splits, and the couples between which a direction is swapped.

use std::collections::BTreeSet;

use rand::seq::SliceRandom;

use super::{
    effects::MAX_COUPLES,
    split::{Split, deal, join_groups},
};
use crate::{
    causal::Objective,
    prompts::{Answer, LeftOut, one_spelling},
};
use data::{
    Result,
    error::{require, suggest, usage},
    options::{option, option_with},
    random::{Purpose, stream},
};
use model::Prompt;

const MAX_LABELS: usize = 1000;

/// What a probe reads of its inputs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selection<'a> {
    /// The span over whose tokens the site is averaged. By default, the token at which the model answers.
    pub span: Option<&'a str>,
    /// The label to tell from all others.
    pub label: Option<&'a str>,
    pub seed: u64,
}

impl Selection<'_> {
    pub(super) fn in_words(self) -> String {
        let of_span = |span| format!("the mean over the span `{span}`");
        self.span.map_or_else(|| "the token at which the model answers".to_owned(), of_span)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Item {
    /// What messages call its row.
    pub row: String,
    pub prompt: Prompt,
    /// The indices of the tokens that are read and changed.
    pub tokens: Vec<usize>,
    pub label: String,
    /// Items of one group go to one split, and are resampled together.
    pub group: u64,
}

/// Two items of one split and of different classes, between which a direction's value is swapped.
#[derive(Clone, Debug)]
pub(super) struct Couple {
    pub items: [usize; 2],
    /// Their prompts, with the beginnings of any long answers.
    pub prompts: [Prompt; 2],
    /// The first item's answers, and the second's.
    pub answers: [Vec<Answer>; 2],
}

impl Couple {
    pub fn longest(&self) -> usize {
        self.prompts[0].tokens.len().max(self.prompts[1].tokens.len())
    }
}

#[derive(Clone, Debug)]
pub struct ProbeSet {
    pub source: String,
    /// The classes' names. Of two, a direction points to the second.
    pub labels: Vec<String>,
    /// The tokens that are read, in words.
    pub read_at: String,
    /// What an intervention is measured by, or the reason that nothing can be. [`Objective::Custom`] is the logit
    /// difference between the tokens that the model favours after one label and after the other.
    pub objective: std::result::Result<Objective, String>,
    pub left_out: LeftOut,
    pub warnings: Vec<String>,
    pub seed: u64,
    pub(super) items: Vec<Item>,
    pub(super) classes: Vec<usize>,
    pub(super) splits: Vec<Split>,
    pub(super) couples: Vec<Couple>,
}

/// A decoder's first token is an attention sink, whose activations would swamp a mean over several tokens.
pub(super) fn without_sink(mut tokens: Vec<usize>, is_causal: bool) -> Vec<usize> {
    if is_causal && tokens.len() > 1 {
        tokens.retain(|&index| index > 0);
    }
    tokens
}

impl ProbeSet {
    /// Divides the items. The set has no couples yet.
    pub(super) fn new(
        source: &str,
        mut items: Vec<Item>,
        is_causal: bool,
        selection: Selection<'_>,
    ) -> Result<Self> {
        let (labels, classes) = classes_of(source, &items, selection.label)?;
        join_groups(&mut items, is_causal);
        let at_sink = items.iter().filter(|item| is_causal && item.tokens == [0]).count();
        let warning = (at_sink > 0).then(|| {
            format!(
                "{at_sink} of {} prompts are read at their first token, whose activations are unlike those of any other; put words \
                 before it, or use {}.",
                items.len(),
                option("start-token")
            )
        });
        let set = Self {
            source: source.to_owned(),
            labels,
            read_at: selection.in_words(),
            objective: Ok(Objective::LogitDifference),
            left_out: LeftOut::default(),
            warnings: warning.into_iter().collect(),
            seed: selection.seed,
            splits: deal(&items, &classes, selection.seed),
            items,
            classes,
            couples: Vec::new(),
        };
        Split::ALL.into_iter().try_for_each(|split| set.require_every_label(split))?;
        Ok(set)
    }

    fn require_every_label(&self, split: Split) -> Result<()> {
        let present = BTreeSet::from_iter(self.classes_in(split));
        let Some(missing) = (0..self.labels.len()).find(|class| !present.contains(class)) else {
            return Ok(());
        };
        let own = self.items.iter().zip(&self.classes).filter(|(_, class)| **class == missing);
        let (count, groups) =
            (own.clone().count(), BTreeSet::from_iter(own.map(|(item, _)| item.group)).len());
        let remedy = match groups == count {
            true => format!("it has {count}; give at least {}, and better 100", Split::ALL.len()),
            false => format!(
                "its {count} prompts count as {groups}, since prompts are held out together if they share a group or a pair, \
                 or are the same as far as the model has read; give more groups, or use each prompt in one pair only"
            ),
        };
        Err(usage!(
            "{} has too few different prompts with the label `{}` to fit a probe, choose its layer and test it: {remedy}",
            self.source,
            self.labels[missing]
        ))
    }

    /// The indices of a split's items.
    pub(super) fn members(&self, split: Split) -> Vec<usize> {
        (0..self.items.len()).filter(|&item| self.splits[item] == split).collect()
    }

    pub(super) fn classes_in(&self, split: Split) -> Vec<usize> {
        self.members(split).into_iter().map(|item| self.classes[item]).collect()
    }

    /// At most `limit` of a split's couples, in a random order.
    pub(super) fn couples_in(&self, split: Split, limit: usize) -> Vec<&Couple> {
        let mut couples =
            Vec::from_iter(self.couples.iter().filter(|couple| self.splits[couple.items[0]] == split));
        couples.shuffle(&mut stream(self.seed, Purpose::ProbePartners, [1, 0]));
        couples.truncate(limit);
        couples
    }

    /// The number of groups, which are the independent cases.
    pub fn groups(&self) -> usize {
        Split::ALL.iter().map(|&split| self.groups_in(split)).sum()
    }

    pub(super) fn groups_in(&self, split: Split) -> usize {
        BTreeSet::from_iter(self.members(split).into_iter().map(|item| self.items[item].group)).len()
    }

    /// The number of groups that an effect's interval resamples.
    pub fn independent_couples(&self) -> usize {
        let measured = self.couples_in(Split::Test, MAX_COUPLES);
        BTreeSet::from_iter(measured.iter().map(|couple| self.items[couple.items[0]].group)).len()
    }

    /// The number of prompts in a split.
    pub fn count(&self, split: Split) -> usize {
        self.members(split).len()
    }

    /// Each prompt's row, label and split.
    pub fn rows(&self) -> impl Iterator<Item = (&str, &str, Split)> {
        (0..self.items.len())
            .map(|at| (&*self.items[at].row, &*self.labels[self.classes[at]], self.splits[at]))
    }

    /// The first prompt's label and tokens, and those of its tokens that are read.
    pub fn first(&self) -> (&str, &[u32], Vec<u32>) {
        let Item { prompt, tokens, .. } = &self.items[0];
        (&self.labels[self.classes[0]], prompt.tokens(), tokens.iter().map(|&at| prompt.tokens[at]).collect())
    }

    /// The two labels that a single direction lies between.
    pub fn two_labels(&self) -> Result<[String; 2]> {
        self.labels.clone().try_into().map_err(|_| {
            usage!(
                "{} has {} labels, and a saved direction lies between two; choose one to tell from the rest, as with {}",
                self.source,
                self.labels.len(),
                option_with("label", self.labels[0].trim())
            )
        })
    }

    pub(super) fn reads_first_token(&self) -> bool {
        self.items.iter().all(|item| item.tokens.contains(&0))
    }
}

/// The classes' names, and each item's class.
fn classes_of(source: &str, items: &[Item], chosen: Option<&str>) -> Result<(Vec<String>, Vec<usize>)> {
    let labels = Vec::from_iter(BTreeSet::from_iter(items.iter().map(|item| item.label.clone())));
    require!(
        labels.len() > 1,
        "every example of {source} has the label `{}`; give at least two labels",
        labels[0]
    );
    let Some(typed) = chosen else {
        require!(
            labels.len() <= MAX_LABELS,
            "{source} has {} labels, past the limit of {MAX_LABELS}; choose one with {}",
            labels.len(),
            option("label")
        );
        let classes = items.iter().map(|item| labels.partition_point(|label| *label < item.label)).collect();
        return Ok((labels, classes));
    };
    let alike = || labels.iter().find(|label| one_spelling(label.trim()) == one_spelling(typed.trim()));
    let chosen = labels.iter().find(|label| *label == typed).or_else(alike);
    let chosen =
        chosen.ok_or_else(|| usage!("{source} has no label `{typed}`; {}", suggest(typed, &labels)))?;
    let other = labels.iter().find(|label| *label != chosen).filter(|_| labels.len() == 2);
    let rest = other.cloned().unwrap_or_else(|| format!("not {}", chosen.trim()));
    Ok((vec![rest, chosen.clone()], items.iter().map(|item| usize::from(item.label == *chosen)).collect()))
}
