//! Chains as the token ids that a model reads.

use ndarray::{Array2, Array3, Axis};

use super::{Chain, Story};
use data::{Result, error::require, names::named_enum};

named_enum! {
    /// How clauses become input positions.
    pub enum Encoding as "encoding" {
        /// One position a clause: the sum of its variable's, relation's and operand's embeddings.
        Compact = "compact",
        /// Five tokens a clause, `b = reflect a ,`, between `[CLS]` and `[SEP]`.
        Tokens = "tokens",
    }
}

impl Encoding {
    /// The names of a clause's positions; role `r` of a [`Batch`] is `roles()[r - 1]`.
    pub fn roles(self) -> &'static [&'static str] {
        match self {
            Self::Compact => &["clause"],
            Self::Tokens => &["variable", "equals", "relation", "operand", "comma"],
        }
    }

    /// The number of input positions for a chain of length `clauses`.
    pub fn positions(self, clauses: usize) -> usize {
        clauses * self.roles().len() + 2 * self.margin()
    }

    /// How many token ids are summed at one position.
    pub fn slots(self) -> usize {
        match self {
            Self::Compact => 3,
            Self::Tokens => 1,
        }
    }

    /// The positions of the clause that stands at an index.
    pub fn span(self, place: usize) -> std::ops::Range<usize> {
        let start = self.margin() + place * self.roles().len();
        start..start + self.roles().len()
    }

    /// Positions before the first clause, and after the last.
    fn margin(self) -> usize {
        usize::from(self == Self::Tokens)
    }
}

const SPECIAL_TOKENS: [&str; 5] = ["[PAD]", "[CLS]", "[SEP]", "=", ","];
const CLS: usize = 1;
const SEP: usize = 2;
const EQUALS: usize = 3;
const COMMA: usize = 4;

/// Encoded chains of one length.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// Token ids, `[input, position, slot]`.
    pub tokens: Array3<i64>,
    /// The chain position of each token's clause, from 1; 0 outside any clause. `[input, position]`.
    pub clause: Array2<i64>,
    /// Each token's role, from 1; 0 outside any clause. `[input, position]`.
    pub role: Array2<i64>,
    /// The index of the position at which each variable is read out, `[input, chain position]`.
    pub readout: Array2<i64>,
    /// Each variable's value, `[input, chain position]`.
    pub labels: Array2<i64>,
}

impl Batch {
    pub fn inputs(&self) -> usize {
        self.tokens.dim().0
    }

    /// The input length.
    pub fn positions(&self) -> usize {
        self.tokens.dim().1
    }

    pub fn clauses(&self) -> usize {
        self.labels.ncols()
    }

    /// Where each position of one input would be, had its clauses been shown in chain order.
    pub fn places_in_chain_order(&self, input: usize) -> Vec<usize> {
        let (clause, role) = (self.clause.row(input), self.role.row(input));
        let inside: Vec<usize> = (0..self.positions()).filter(|&position| clause[position] > 0).collect();
        let mut sorted = inside.clone();
        sorted.sort_by_key(|&position| (clause[position], role[position]));
        let mut places = Vec::from_iter(0..self.positions());
        sorted.into_iter().zip(inside).for_each(|(position, place)| places[position] = place);
        places
    }

    /// The given inputs, in the given order. Panics on an index out of range.
    pub fn select(&self, inputs: &[usize]) -> Self {
        let rows = |array: &Array2<i64>| array.select(Axis(0), inputs);
        Self {
            tokens: self.tokens.select(Axis(0), inputs),
            clause: rows(&self.clause),
            role: rows(&self.role),
            readout: rows(&self.readout),
            labels: rows(&self.labels),
        }
    }
}

/// The token ids of one encoding of one group.
#[derive(Clone, Debug)]
pub struct Vocabulary {
    encoding: Encoding,
    identity: usize,
    words: Vec<String>,
    /// Where the ids of each kind of word begin.
    variables: usize,
    relations: usize,
    operands: usize,
    /// The number of variable names.
    letters: usize,
    /// Whether the model is causal.
    ordered: bool,
}

impl Vocabulary {
    /// Numbers the words. An operand is an element or a letter, in that order.
    pub fn new(story: &Story, encoding: Encoding) -> Self {
        let (group, letters) = (&story.group, story.variables);
        let elements = || group.names().iter().cloned();
        let names = || group.variable_names().take(letters);
        let (words, variables, relations, operands) = match encoding {
            Encoding::Compact => {
                let words = names().chain(elements()).chain(elements()).chain(names());
                (words.collect(), 0, letters, letters + group.order())
            }
            Encoding::Tokens => {
                let words = SPECIAL_TOKENS.map(String::from).into_iter().chain(elements()).chain(names());
                let first = SPECIAL_TOKENS.len();
                (words.collect(), first + group.order(), first, first)
            }
        };
        Self {
            encoding,
            identity: group.identity(),
            words,
            variables,
            relations,
            operands,
            letters,
            ordered: story.ordered,
        }
    }

    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// The word of each id. In `compact` a word has one id for each slot that it can fill.
    pub fn words(&self) -> &[String] {
        &self.words
    }

    /// Whether an id is a variable's name.
    pub(crate) fn is_letter(&self, id: i64) -> bool {
        (self.variables..self.variables + self.letters).contains(&(id as usize))
            || id as usize >= self.words.len() - self.letters
    }

    /// What stands at each position of one input, for labelling a figure.
    pub fn position_labels(&self, batch: &Batch, input: usize) -> Vec<String> {
        let label = |ids: ndarray::ArrayView1<'_, i64>| {
            let words: Vec<_> = ids.iter().map(|&id| self.words[id as usize].as_str()).collect();
            match words[..] {
                [variable, relation, operand] => format!("{variable} = {relation} {operand}"),
                _ => words.concat(),
            }
        };
        batch.tokens.index_axis(Axis(0), input).outer_iter().map(label).collect()
    }

    /// One input's clauses in the words of its labels, separated by commas. [`Chain::parse`] reads this form too.
    pub fn input_text(&self, batch: &Batch, input: usize) -> String {
        let labels = self.position_labels(batch, input);
        match self.encoding {
            Encoding::Compact => labels.join(", "),
            Encoding::Tokens => labels[1..labels.len() - 2].join(" ").replace(" ,", ","),
        }
    }

    /// Encodes chains, which must all have one length.
    pub fn encode(&self, chains: &[Chain]) -> Result<Batch> {
        let clauses = chains.first().map_or(0, Chain::clauses);
        require!(clauses > 0, "a batch needs at least one chain");
        require!(
            chains.iter().all(|chain| chain.clauses() == clauses),
            "a batch's chains must have one length"
        );
        require!(
            chains.iter().flat_map(Chain::variables).all(|&variable| variable < self.letters),
            "the model knows only {} variable names, `{}` to `{}`; rename the chain's variables",
            self.letters,
            self.words[self.variables],
            self.words[self.words.len() - 1]
        );
        require!(
            !self.ordered || chains.iter().all(|chain| chain.shown().is_sorted()),
            "a causal model reads clauses only in chain order; type the root first, and each clause after the one it uses"
        );
        // A causal model has seen a whole clause only at its last token.
        let readout_offset = if self.ordered { self.encoding.roles().len() - 1 } else { 0 };
        let (inputs, positions) = (chains.len(), self.encoding.positions(clauses));
        let mut batch = Batch {
            tokens: Array3::zeros((inputs, positions, self.encoding.slots())),
            clause: Array2::zeros((inputs, positions)),
            role: Array2::zeros((inputs, positions)),
            readout: Array2::zeros((inputs, clauses)),
            labels: Array2::zeros((inputs, clauses)),
        };
        let width = self.encoding.roles().len();
        for (input, chain) in chains.iter().enumerate() {
            for (place, &index) in chain.shown().iter().enumerate() {
                let start = self.encoding.span(place).start;
                batch.readout[[input, index]] = (start + readout_offset) as i64;
                batch.labels[[input, index]] = chain.values()[index] as i64;
                for role in 0..width {
                    batch.clause[[input, start + role]] = index as i64 + 1;
                    batch.role[[input, start + role]] = role as i64 + 1;
                }
                let ids @ [variable, relation, operand] = self.clause_ids(chain, index);
                match self.encoding {
                    Encoding::Compact => {
                        (0..3).for_each(|slot| batch.tokens[[input, start, slot]] = ids[slot] as i64)
                    }
                    Encoding::Tokens => {
                        for (role, id) in [variable, EQUALS, relation, operand, COMMA].into_iter().enumerate()
                        {
                            batch.tokens[[input, start + role, 0]] = id as i64;
                        }
                    }
                }
            }
            if self.encoding == Encoding::Tokens {
                batch.tokens[[input, 0, 0]] = CLS as i64;
                batch.tokens[[input, positions - 1, 0]] = SEP as i64;
            }
        }
        Ok(batch)
    }

    /// A clause's variable, relation and operand. The root is the identity applied to its value.
    fn clause_ids(&self, chain: &Chain, index: usize) -> [usize; 3] {
        let (variables, factor) = (chain.variables(), chain.factors()[index]);
        let (relation, operand) = match index {
            0 => (self.identity, self.operands + factor),
            _ => (factor, self.words.len() - self.letters + variables[index - 1]),
        };
        [self.variables + variables[index], self.relations + relation, operand]
    }
}
