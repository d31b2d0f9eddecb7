//! What an engine reads.

use ndarray::{Array2, Array3};

use data::{Result, error::require};
use model::{Model, Noise, Prompt, Shape};

/// One example of text: a prompt, and the token or label that is wanted at each of its read-outs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub prompt: Prompt,
    pub targets: Vec<u32>,
}

/// Token sequences, and the class that is wanted at some of their positions. Rows are padded on the right with 0.
#[derive(Clone, Debug)]
pub struct Batch {
    /// Token ids, `[input, position, slot]`. The embeddings of a position's slots are summed.
    pub tokens: Array3<i64>,
    /// The positions that are classified, `[input, read-out]`.
    pub readout: Array2<i64>,
    /// `[input, read-out]`.
    pub labels: Array2<i64>,
    /// How many of each input's positions are not padding.
    pub lengths: Vec<usize>,
    /// How many of each input's read-outs are not padding.
    pub targets: Vec<usize>,
    /// Each token's segment, `[input, position]`; `None` if all are 0.
    pub types: Option<Array2<i64>>,
    /// Each token's row in the table of positions, `[input, position]`; `None` if they count up from 0.
    pub position_ids: Option<Array2<i64>>,
    /// The classes among which [`Verdict::is_right_among_choices`](crate::Verdict) is judged, in order.
    pub choices: Vec<u32>,
}

impl Batch {
    /// A batch without padding.
    pub fn new(tokens: Array3<i64>, readout: Array2<i64>, labels: Array2<i64>) -> Self {
        let (inputs, positions, _) = tokens.dim();
        let (lengths, targets) = (vec![positions; inputs], vec![readout.ncols(); inputs]);
        Self {
            tokens,
            readout,
            labels,
            lengths,
            targets,
            types: None,
            position_ids: None,
            choices: Vec::new(),
        }
    }

    /// Sequences of any lengths, with any numbers of targets.
    pub fn of(sequences: &[Sequence]) -> Result<Self> {
        let slots = sequences.first().map_or(1, |first| first.prompt.slots().count());
        for Sequence { prompt, targets } in sequences {
            let length = prompt.tokens.len();
            require!(
                length > 0
                    && [prompt.tokens().len(), prompt.types.len(), prompt.positions.len()] == [length; 3]
                    && prompt.slots().map(Vec::len).eq(std::iter::repeat_n(length, slots))
                    && targets.len() == prompt.readouts.len()
                    && prompt.readouts.iter().all(|&readout| readout < length),
                "an example needs tokens in the form that the others have, read-outs within those tokens, and a target for each"
            );
        }
        let lengths = Vec::from_iter(sequences.iter().map(|one| one.prompt.tokens.len()));
        let targets = Vec::from_iter(sequences.iter().map(|one| one.targets.len()));
        let padded = |counts: &[usize], value: &dyn Fn(&Sequence, usize) -> i64| {
            let shape = (sequences.len(), counts.iter().copied().max().unwrap_or(0));
            Array2::from_shape_fn(
                shape,
                |(input, at)| if at < counts[input] { value(&sequences[input], at) } else { 0 },
            )
        };
        let has_types = sequences.iter().any(|one| one.prompt.types.iter().any(|&segment| segment > 0));
        let is_in_order =
            |one: &Sequence| one.prompt.positions.iter().copied().eq(0..one.prompt.tokens.len());
        let shape = (sequences.len(), lengths.iter().copied().max().unwrap_or(0), slots);
        let token = |(input, at, slot): (usize, usize, usize)| {
            sequences[input]
                .prompt
                .slots()
                .nth(slot)
                .and_then(|tokens| tokens.get(at))
                .map_or(0, |&token| token.into())
        };
        Ok(Self {
            tokens: Array3::from_shape_fn(shape, token),
            readout: padded(&targets, &|one, at| one.prompt.readouts[at] as i64),
            labels: padded(&targets, &|one, at| one.targets[at].into()),
            types: has_types.then(|| padded(&lengths, &|one, at| one.prompt.types[at].into())),
            position_ids: (!sequences.iter().all(is_in_order))
                .then(|| padded(&lengths, &|one, at| one.prompt.positions[at] as i64)),
            lengths,
            targets,
            choices: Vec::new(),
        })
    }

    pub fn inputs(&self) -> usize {
        self.tokens.dim().0
    }

    pub fn positions(&self) -> usize {
        self.tokens.dim().1
    }

    pub fn readouts(&self) -> usize {
        self.readout.ncols()
    }

    /// The input and read-out of every target among each input's first `supervised`, input by input.
    pub fn target_places(&self, supervised: usize) -> impl Iterator<Item = [usize; 2]> {
        let counts = self.targets.iter().map(move |&count| count.min(supervised));
        counts.enumerate().flat_map(|(input, count)| (0..count).map(move |readout| [input, readout]))
    }

    /// The labels at [`Batch::target_places`].
    pub fn target_labels(&self, supervised: usize) -> Vec<i64> {
        self.target_places(supervised).map(|place| self.labels[place]).collect()
    }

    /// The given inputs, in the given order, with no more padding than they need. Panics on an index out of range.
    pub fn select(&self, inputs: &[usize]) -> Self {
        let [lengths, targets] = [&self.lengths, &self.targets]
            .map(|counts| Vec::from_iter(inputs.iter().map(|&input| counts[input])));
        let [positions, readouts] =
            [&lengths, &targets].map(|counts| counts.iter().copied().max().unwrap_or(0));
        let rows = |array: &Array2<i64>, columns: usize| {
            Array2::from_shape_fn((inputs.len(), columns), |(input, column)| array[[inputs[input], column]])
        };
        Self {
            tokens: Array3::from_shape_fn(
                (inputs.len(), positions, self.tokens.dim().2),
                |(input, position, slot)| self.tokens[[inputs[input], position, slot]],
            ),
            readout: rows(&self.readout, readouts),
            labels: rows(&self.labels, readouts),
            types: self.types.as_ref().map(|types| rows(types, positions)),
            position_ids: self.position_ids.as_ref().map(|ids| rows(ids, positions)),
            lengths,
            targets,
            choices: self.choices.clone(),
        }
    }

    /// Whether the inputs differ in length.
    pub fn is_padded(&self) -> bool {
        self.lengths.iter().any(|&length| length < self.positions())
    }

    /// The step's decoy inputs and their noise, if it has any. Each input's decoy is the next input.
    pub fn decoys(&self, noise: Noise) -> Option<(Self, Noise)> {
        let neighbours = || Vec::from_iter((1..=self.inputs()).map(|input| input % self.inputs()));
        noise.of_decoys().map(|noise| (self.select(&neighbours()), noise))
    }

    /// Refuses a batch that a model of this shape cannot read, or that has fewer read-outs than `supervised`.
    pub fn check(&self, shape: &Shape, supervised: usize) -> Result<()> {
        shape.check_length(self.positions())?;
        require!(
            (1..=self.readouts()).contains(&supervised),
            "cannot supervise {supervised} read-outs of {}",
            self.readouts()
        );
        require!(
            !self.is_padded() && self.targets.iter().all(|&count| count >= supervised),
            "this model reads only inputs of one length, with the same number of targets"
        );
        self.check_ids(shape.vocabulary, shape.classes)
    }

    /// Refuses a batch that this model cannot read.
    pub fn check_for(&self, model: &Model) -> Result<()> {
        let (tables, rows) = (&model.embedding, |table: &tch::Tensor| table.size()[0] as usize);
        let last =
            self.position_ids.iter().flatten().max().map_or(self.positions(), |&last| last as usize + 1);
        let limit = tables.positions.as_deref().map_or(usize::MAX, rows);
        require!(last <= limit, "an input needs {last} positions, and the model has {limit}; shorten it");
        let segments = tables.types.as_deref().map_or(usize::MAX, rows);
        require!(
            self.types.iter().flatten().all(|&segment| (segment as usize) < segments),
            "an input has more segments than the model's {segments}"
        );
        self.check_ids(rows(&tables.tokens), rows(&model.head()?.logits.weight))
    }

    fn check_ids(&self, vocabulary: usize, classes: usize) -> Result<()> {
        let below = |limit: usize| move |value: &i64| (0..limit as i64).contains(value);
        require!(
            self.inputs() > 0
                && self.tokens.iter().all(below(vocabulary))
                && self.labels.iter().all(below(classes))
                && self.choices.iter().all(|&class| (class as usize) < classes),
            "the batch is empty, or was encoded for another model"
        );
        Ok(())
    }
}
