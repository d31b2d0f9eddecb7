//! One prompt, as tokens.

/// A prompt's tokens, and the positions at which the model's answer is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prompt {
    pub tokens: Vec<u32>,
    /// Further rows of tokens, whose embeddings are added to those of the first. Text has none.
    pub summed: Vec<Vec<u32>>,
    /// Each token's segment.
    pub types: Vec<u32>,
    /// Each token's row in the table of positions.
    pub positions: Vec<usize>,
    /// 0 in the prompt itself. Beginnings of long answers follow it, each with a number of its own.
    pub branches: Vec<usize>,
    /// Indices into `tokens`.
    pub readouts: Vec<usize>,
}

impl Prompt {
    /// One segment, read out after its last token.
    pub fn new(tokens: Vec<u32>) -> Self {
        let length = tokens.len();
        Self {
            tokens,
            summed: Vec::new(),
            types: vec![0; length],
            positions: (0..length).collect(),
            branches: vec![0; length],
            readouts: length.checked_sub(1).into_iter().collect(),
        }
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens[..self.branches.partition_point(|&branch| branch == 0)]
    }

    /// Each token's segment: 1 in a second sentence, for a model that tells those apart.
    pub fn types(&self) -> &[u32] {
        &self.types[..self.tokens().len()]
    }

    /// The prompt alone, without the beginnings of long answers that a pair's prompt carries.
    #[must_use]
    pub fn without_answers(&self) -> Self {
        let (mut alone, length) = (self.clone(), self.tokens().len());
        [&mut alone.tokens, &mut alone.types].into_iter().for_each(|row| row.truncate(length));
        [&mut alone.positions, &mut alone.branches].into_iter().for_each(|row| row.truncate(length));
        alone.readouts.retain(|&index| index < length);
        alone
    }

    /// Every row of tokens: `tokens`, and then the rows of `summed`.
    pub fn slots(&self) -> impl Iterator<Item = &Vec<u32>> {
        std::iter::once(&self.tokens).chain(&self.summed)
    }

    /// Appends tokens that follow the prompt but see no other branch, so that one pass scores every answer.
    /// Returns the read-out that follows the first of them.
    pub fn branch(&mut self, tokens: &[u32]) -> usize {
        let (first, branch) = (self.readouts.len(), self.branches.last().map_or(1, |last| last + 1));
        let length = self.tokens().len();
        for (&token, position) in tokens.iter().zip(length..) {
            self.readouts.push(self.tokens.len());
            self.tokens.push(token);
            self.types.push(0);
            self.positions.push(position);
            self.branches.push(branch);
        }
        first
    }
}
