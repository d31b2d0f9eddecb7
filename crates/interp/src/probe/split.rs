//! Dividing labelled prompts three ways, so that no prompt which fits or chooses a probe also scores it.

use std::collections::{BTreeMap, HashMap};

use rand::seq::SliceRandom;

use super::set::Item;
use data::random::{Purpose, stable_hash, stream};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Split {
    /// Fits the directions.
    Training,
    /// Chooses the site.
    Validation,
    /// Gives every reported number.
    Test,
}

impl Split {
    pub const ALL: [Self; 3] = [Self::Training, Self::Validation, Self::Test];
}

/// Joins the groups that share a prompt, and gives each item the lowest number among the groups that it is joined to.
/// A decoder's activations are the same in prompts that agree up to the last token that is read, so those are joined too.
pub(super) fn join_groups(items: &mut [Item], is_causal: bool) {
    fn root(parents: &mut HashMap<u64, u64>, group: u64) -> u64 {
        let path = Vec::from_iter(std::iter::successors(Some(group), |group| parents.get(group).copied()));
        let (&root, below) = path.split_last().expect("the path holds the group itself");
        parents.extend(below.iter().map(|&group| (group, root)));
        root
    }
    let (mut parents, mut first_groups) = (HashMap::new(), HashMap::new());
    for Item { prompt, tokens, group, .. } in &*items {
        let seen = tokens.iter().max().filter(|_| is_causal).map(|last| last + 1);
        for length in seen.into_iter().chain([prompt.tokens.len()]) {
            let key = stable_hash(prompt.slots().flat_map(|row| &row[..length]).map(|&token| token.into()));
            let other = *first_groups.entry(key).or_insert(*group);
            let (own, other) = (root(&mut parents, *group), root(&mut parents, other));
            parents.extend((own != other).then_some((own.max(other), own.min(other))));
        }
    }
    items.iter_mut().for_each(|item| item.group = root(&mut parents, item.group));
}

/// Each item's split. Whole groups are dealt out, so that about half of each class is for training.
pub(super) fn deal(items: &[Item], classes: &[usize], seed: u64) -> Vec<Split> {
    let mut groups = BTreeMap::new();
    for (item, &class) in items.iter().zip(classes) {
        groups.entry(item.group).or_insert((class, 0)).1 += 1;
    }
    let mut groups = Vec::from_iter(groups);
    groups.shuffle(&mut stream(seed, Purpose::ProbeSplit, [0, 0]));
    // A group that would overfill a held-out split is dealt first.
    groups.sort_by_key(|&(_, (_, size))| 4 * size <= items.len());
    let (mut fullness, mut dealt) = (HashMap::new(), HashMap::new());
    for (group, (class, size)) in groups {
        let splits = fullness
            .entry(class)
            .or_insert([Split::Training, Split::Test, Split::Validation].map(|split| (0, split)));
        let (filled, split) =
            splits.iter_mut().min_by_key(|(filled, _)| *filled).expect("there are three splits");
        *filled += if *split == Split::Training { size } else { 2 * size };
        dealt.insert(group, *split);
    }
    items.iter().map(|item| dealt[&item.group]).collect()
}
