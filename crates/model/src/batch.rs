//! Prompts of any lengths as one batch.

use std::ops::Range;

use ndarray::{Array2, Array3, Axis};

use super::Prompt;

/// Prompts padded to one length. Each gives the same results here as alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prompts {
    /// `[input, position, slot]`.
    pub tokens: Array3<i64>,
    /// These four are `[input, position]`.
    pub types: Array2<i64>,
    pub positions: Array2<i64>,
    pub branches: Array2<i64>,
    /// 1 at real tokens.
    pub mask: Array2<i64>,
    /// `[input, read-out]`. A prompt that has fewer than another repeats its last.
    pub readouts: Array2<i64>,
    /// The padding before each prompt.
    pub starts: Vec<usize>,
}

impl Prompts {
    /// Pads on the left, so that the prompts end together.
    pub fn new<'a>(prompts: impl IntoIterator<Item = &'a Prompt>) -> Self {
        let prompts = Vec::from_iter(prompts);
        let length = prompts.iter().map(|prompt| prompt.tokens.len()).max().unwrap_or(0);
        Self::place(&prompts, length, prompts.iter().map(|prompt| length - prompt.tokens.len()).collect())
    }

    /// Pads on the right, to a length that no prompt passes.
    pub fn starting_together(prompts: &[Prompt], length: usize) -> Self {
        Self::place(&Vec::from_iter(prompts), length, vec![0; prompts.len()])
    }

    /// Some columns, read out at the last of them.
    pub(super) fn columns(&self, columns: Range<usize>) -> Self {
        let cut = |array: &Array2<i64>| array.slice_axis(Axis(1), columns.clone().into()).to_owned();
        let within = |start: &usize| start.saturating_sub(columns.start).min(columns.len());
        Self {
            tokens: self.tokens.slice_axis(Axis(1), columns.clone().into()).to_owned(),
            types: cut(&self.types),
            positions: cut(&self.positions),
            branches: cut(&self.branches),
            mask: cut(&self.mask),
            readouts: Array2::from_elem((self.starts.len(), 1), columns.len() as i64 - 1),
            starts: self.starts.iter().map(within).collect(),
        }
    }

    fn place(prompts: &[&Prompt], length: usize, starts: Vec<usize>) -> Self {
        let padded = |value: &dyn Fn(&Prompt, usize) -> i64| {
            Array2::from_shape_fn((prompts.len(), length), |(input, column)| {
                let index =
                    column.checked_sub(starts[input]).filter(|&index| index < prompts[input].tokens.len());
                index.map_or(0, |index| value(prompts[input], index))
            })
        };
        let most = prompts.iter().map(|prompt| prompt.readouts.len()).max().unwrap_or(0);
        let readout = |(input, slot): (usize, usize)| {
            let own = &prompts[input].readouts;
            (starts[input] + own.get(slot).or(own.last()).unwrap_or(&0)) as i64
        };
        let slots = prompts.iter().map(|prompt| prompt.slots().count()).max().unwrap_or(1);
        let slots = Vec::from_iter((0..slots).map(|slot| {
            padded(&|prompt, index| prompt.slots().nth(slot).map_or(0, |tokens| tokens[index].into()))
        }));
        Self {
            tokens: Array3::from_shape_fn((prompts.len(), length, slots.len()), |(input, column, slot)| {
                slots[slot][[input, column]]
            }),
            types: padded(&|prompt, index| prompt.types[index].into()),
            positions: padded(&|prompt, index| prompt.positions[index] as i64),
            branches: padded(&|prompt, index| prompt.branches[index] as i64),
            mask: padded(&|_, _| 1),
            readouts: Array2::from_shape_fn((prompts.len(), most), readout),
            starts,
        }
    }
}

#[test]
fn padding_moves_the_read_out_and_leaves_the_positions() {
    let batch = Prompts::new(&[Prompt::new(vec![7]), Prompt::new(vec![4, 5, 6])]);
    assert_eq!(batch.tokens, ndarray::array![[[0], [0], [7]], [[4], [5], [6]]]);
    assert_eq!(batch.mask, ndarray::array![[0, 0, 1], [1, 1, 1]]);
    assert_eq!(batch.positions, ndarray::array![[0, 0, 0], [0, 1, 2]]);
    assert_eq!(batch.readouts, ndarray::array![[2], [2]]);
}
