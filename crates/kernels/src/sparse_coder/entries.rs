//! A sparse matrix of activations, as a list.

use std::ops::Range;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Entry {
    pub token: u32,
    pub feature: u32,
    pub value: f32,
}

impl Entry {
    /// Sorts entries with positive values from the largest value down. Of equal values, the first feature wins.
    fn rank(&self) -> u64 {
        u64::from(!self.value.to_bits()) << 32 | u64::from(self.feature)
    }
}

/// Items sorted into numbered groups. Within a group they keep their order.
pub(super) struct Groups<T> {
    pub items: Vec<T>,
    /// Where each group begins, and where the last one ends.
    pub starts: Vec<usize>,
}

impl<T: Copy + Default> Groups<T> {
    /// `place` gives an entry's group and its item.
    pub fn new(entries: &[Entry], count: usize, place: impl Fn(&Entry) -> (u32, T)) -> Self {
        let mut starts = vec![0; count + 2];
        entries.iter().for_each(|entry| starts[place(entry).0 as usize + 2] += 1);
        (1..starts.len()).for_each(|group| starts[group] += starts[group - 1]);
        let mut items = vec![T::default(); entries.len()];
        // Each group's cursor ends up where the next group begins.
        for (group, item) in entries.iter().map(place) {
            let cursor = &mut starts[group as usize + 1];
            items[*cursor] = item;
            *cursor += 1;
        }
        starts.pop();
        Self { items, starts }
    }

    /// The places of a group's items.
    #[inline(always)]
    pub fn range(&self, group: usize) -> Range<usize> {
        self.starts[group]..self.starts[group + 1]
    }
}

/// Keeps the `quota` largest entries of each group, in their order. One feature's equal values stay together.
pub(super) fn keep_largest(
    entries: &mut Vec<Entry>,
    groups: usize,
    quota: usize,
    group: impl Fn(&Entry) -> u32,
) {
    let Groups { mut items, starts } = Groups::new(entries, groups, |entry| (group(entry), entry.rank()));
    let last_kept = Vec::from_iter(starts.windows(2).map(|ends| match &mut items[ends[0]..ends[1]] {
        ranks if ranks.len() > quota => *ranks.select_nth_unstable(quota - 1).1,
        _ => u64::MAX,
    }));
    entries.retain(|entry| entry.rank() <= last_kept[group(entry) as usize]);
}
