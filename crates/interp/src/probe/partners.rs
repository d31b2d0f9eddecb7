//! Choosing the examples between which a direction is swapped.

use std::cmp::Reverse;

/// Pairs items of different classes, each item at most once. A group with several classes is paired within itself. Any
/// other group is paired with one larger group, whose items come first. Pairs whose first items are of different groups
/// therefore share no group, and can be resampled as independent.
pub(super) fn partners<'a>(groups: impl Iterator<Item = &'a [usize]>, classes: &[usize]) -> Vec<[usize; 2]> {
    let is_uniform = |group: &&[usize]| group.iter().all(|&item| classes[item] == classes[group[0]]);
    let (mut uniform, mixed): (Vec<_>, Vec<_>) = groups.partition(is_uniform);
    let mut pairs = Vec::new();
    for group in mixed {
        let mut waiting = Vec::<usize>::new();
        for &second in group {
            match waiting.pop_if(|first| classes[*first] != classes[second]) {
                Some(first) => pairs.push([first, second]),
                None => waiting.push(second),
            }
        }
    }
    uniform.sort_by_key(|group| Reverse(group.len()));
    let mut waiting = Vec::<&[usize]>::new();
    for group in uniform {
        match waiting.pop_if(|larger| classes[larger[0]] != classes[group[0]]) {
            Some(larger) => {
                pairs.extend(larger.iter().zip(group).map(|(&first, &second)| [first, second]));
                waiting.extend(larger.get(group.len()..).filter(|rest| !rest.is_empty()));
            }
            None => waiting.push(group),
        }
    }
    pairs
}

#[test]
fn a_lone_row_breaks_up_no_minimal_pair() {
    let groups: [&[usize]; 4] = [&[0], &[1, 2], &[3, 4, 5], &[6]];
    assert_eq!(partners(groups.into_iter(), &[0, 1, 0, 1, 0, 0, 1]), [[1, 2], [3, 4], [0, 6]]);
}

#[test]
fn no_group_is_paired_with_two_larger_ones() {
    let groups: [&[usize]; 5] = [&[0], &[1, 2, 3], &[4, 5], &[6, 7], &[8, 9, 10]];
    let pairs = partners(groups.into_iter(), &[1, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0]);
    assert_eq!(pairs, [[8, 4], [9, 5], [10, 6], [1, 0]]);
}
