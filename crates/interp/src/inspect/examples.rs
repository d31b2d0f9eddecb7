//! The examples that a scan keeps of a unit's activation.

/// The token, other than a sink, that a head attends to most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attended {
    /// Its index in the text.
    pub index: usize,
    pub id: u32,
    pub attention: f32,
}

/// One token in its context.
#[derive(Clone, Debug, PartialEq)]
pub struct Example {
    /// The number that the text was added under, such as its line.
    pub text: usize,
    /// The token's index in the text, and the index at which the context starts.
    pub index: usize,
    pub start: usize,
    pub activation: f32,
    /// The context's tokens, each with its activation. A sink has none.
    pub context: Vec<(u32, Option<f32>)>,
    pub attended: Option<Attended>,
}

/// Where in the distribution some examples lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rank {
    Highest,
    Quantile(f64),
    Lowest,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ExampleGroup {
    pub rank: Rank,
    pub examples: Vec<Example>,
}

/// The most extreme examples so far. A text gives at most one, and a context that is repeated counts once.
pub(super) struct Extremes {
    /// 1 for the highest, and -1 for the lowest.
    pub sign: f32,
    pub room: usize,
    pub examples: Vec<Example>,
}

impl Extremes {
    pub fn offer(&mut self, example: Example) {
        let own = |example: &Example| Vec::from_iter(example.context.iter().map(|&(id, _)| id));
        let key = |example: &Example| (-self.sign * example.activation, example.text);
        let place = self.examples.partition_point(|other| key(other) <= key(&example));
        let is_copy = |other: &Example| own(other) == own(&example);
        if place < self.room && !self.examples[..place].iter().any(is_copy) {
            self.examples.retain(|other| !is_copy(other));
            self.examples.insert(place, example);
            self.examples.truncate(self.room);
        }
    }
}
