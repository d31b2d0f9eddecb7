//! The pairs of one file or task, and which of them count as one piece of evidence.

use super::{LeftOut, Noise, Pair, Reason};
use data::{
    Error, Result,
    analysis::numbered_groups,
    error::{require, suggest, usage},
    names::normal,
};

/// Pairs as one model's tokens.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PairSet {
    /// The file or task that the pairs came from.
    pub source: String,
    /// At least one. All have the same kind of [`Pair::corruption`].
    pub pairs: Vec<Pair>,
    /// The names of the spans. A pair that lacks a span has no tokens in it.
    pub spans: Vec<String>,
    /// Warnings from tokenising the pairs.
    pub warnings: Vec<String>,
    /// The pairs that were given but are not here. `warnings` tells of them too.
    pub left_out: LeftOut,
    /// For the message that corrupted prompts are missing: a sentence on the file's other columns, if it has any.
    pub other_columns: Option<String>,
}

impl PairSet {
    pub fn clean_prompts(&self) -> Vec<model::Prompt> {
        self.pairs.iter().map(|pair| pair.clean.clone()).collect()
    }

    /// A number for each pair, from 0 up. Intervals resample together the pairs that share one: those of a
    /// [`Pair::group`], or else those of the same two prompts, in either order.
    pub fn groups(&self) -> Vec<usize> {
        numbered_groups(self.pairs.iter().map(|pair| pair.group.as_deref().ok_or_else(|| pair.key())))
    }

    /// A number for each of some pairs, from 0 up, which pairs of the same two prompts share.
    pub(crate) fn copies_among(&self, indices: &[usize]) -> Vec<usize> {
        numbered_groups(indices.iter().map(|&index| self.pairs[index].key()))
    }

    /// How many pairs differ in their prompts. A copy is no further evidence.
    pub fn distinct(&self) -> usize {
        numbered_groups(self.pairs.iter().map(Pair::key)).into_iter().max().map_or(0, |last| last + 1)
    }

    /// Each named group, with the indices of its pairs. There are none unless the pairs have a [`Pair::group`].
    pub fn named_groups(&self) -> Vec<(&str, Vec<usize>)> {
        let (mut groups, names) = (Vec::new(), || self.pairs.iter().filter_map(|pair| pair.group.as_deref()));
        for (index, (name, number)) in names().zip(numbered_groups(names())).enumerate() {
            groups.resize_with(groups.len().max(number + 1), || (name, Vec::new()));
            groups[number].1.push(index);
        }
        groups
    }

    /// The number of pairs, with all draws of noise on one prompt as one.
    pub fn count(&self) -> usize {
        self.pairs.iter().filter(|pair| pair.is_first_draw()).count()
    }

    /// The first draw, if noise is the corruption.
    pub fn noise(&self) -> Option<Noise> {
        self.pairs.first()?.noise()
    }

    pub fn has_corruption(&self) -> bool {
        self.pairs.iter().all(Pair::has_corruption)
    }

    pub fn has_incorrect(&self) -> bool {
        self.pairs.iter().all(|pair| !pair.answers[1].is_empty())
    }

    /// Refuses pairs that have only a clean prompt. `what` needs the other, such as `patching`.
    pub fn require_corruption(&self, what: &str) -> Result<()> {
        require!(
            self.has_corruption(),
            "{what} needs a corrupted run, and {} has no corrupted prompts; add a column `corrupted`, or patch with {}{}",
            self.source,
            data::options::option_with("noise", "SPAN"),
            self.other_columns.as_ref().map(|advice| format!(". {advice}")).unwrap_or_default()
        );
        Ok(())
    }

    /// The index of a span, whose name may be typed in any case and with `_` or `-` for a space.
    pub fn span(&self, name: &str) -> Result<usize> {
        let loose = |name: &str| normal(&name.trim().replace(' ', "_"));
        let alike = || self.spans.iter().position(|known| loose(known) == loose(name));
        let found = self.spans.iter().position(|known| known == name).or_else(alike);
        found.ok_or_else(|| usage!("the pairs have no span `{name}`; {}", suggest(name, &self.spans)))
    }

    /// Puts each pair into a group. `names` has one for each pair that was given.
    pub fn set_groups(&mut self, names: &[String]) {
        self.pairs.iter_mut().for_each(|pair| pair.group = Some(names[pair.index].clone()));
    }

    /// Removes some pairs, and counts them. It is an error if none remains.
    pub fn leave_out(&mut self, reason: Reason, is_left_out: impl Fn(&Pair) -> bool) -> Result<()> {
        let told = self.left_out.warnings(&self.source);
        for pair in self.pairs.extract_if(.., |pair| is_left_out(pair)) {
            self.left_out.add(reason, &pair.row);
        }
        self.warnings.retain(|warning| !told.contains(warning));
        self.tell_of_left_out()
    }

    pub(super) fn tell_of_left_out(&mut self) -> Result<()> {
        let sentences = self.left_out.warnings(&self.source);
        if self.pairs.is_empty() {
            return Err(Error::Usage(format!("no pair is left to measure. {}", sentences.join(" "))));
        }
        self.warnings.extend(sentences);
        Ok(())
    }

    /// The pairs that pass a test; there may be none.
    pub fn filter(&self, mut is_kept: impl FnMut(&Pair) -> bool) -> Self {
        let pairs = self.pairs.iter().filter(|pair| is_kept(pair)).cloned().collect();
        Self {
            source: self.source.clone(),
            pairs,
            spans: self.spans.clone(),
            warnings: self.warnings.clone(),
            left_out: self.left_out.clone(),
            other_columns: self.other_columns.clone(),
        }
    }

    /// For a message: the first few rows' names, and how many more there are. `None` if there are no rows.
    pub(crate) fn name_rows<'a>(rows: impl IntoIterator<Item = &'a str>) -> Option<String> {
        const NAMED: usize = 5;
        let mut rows = Vec::from_iter(rows);
        rows.dedup();
        let more =
            if rows.len() > NAMED { format!(" and {} more", rows.len() - NAMED) } else { String::new() };
        (!rows.is_empty()).then(|| rows[..rows.len().min(NAMED)].join(", ") + &more)
    }
}
