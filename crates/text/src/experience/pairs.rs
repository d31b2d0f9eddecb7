//! Clean and corrupted prompts from an experience's test examples, for the causal tools.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
};

use rand::seq::SliceRandom;

use super::{Experience, set::Examples};
use data::{
    Result,
    error::{require, usage},
    interrupt,
    random::{Purpose, stream},
};
use hub::Checkpoint;
use interp::prompts::{
    ExampleKind, Masks, TextExample, TextPair, TextPairs, TokenizedExample, tokenize_pairs,
};
use model::Output;

/// At least this many of a file's test examples are searched for partners.
const POOL: usize = 2000;
/// How many examples of its length each example is compared with.
const COMPARED: usize = 256;
/// A generator has no more pairs once this many in a row are repeats, or do not suit the tokenizer.
const ATTEMPTS: usize = 500;

/// An example as one side of a pair: the prompt of its last answer, and that answer.
struct Question {
    prompt: String,
    answer: String,
    tokens: Vec<u32>,
    targets: Vec<u32>,
    /// The first piece of each named span in the prompt, as bytes and as tokens.
    spans: Vec<(String, Range<usize>, Vec<usize>)>,
}

impl Question {
    /// `None` for a text without an answer.
    fn of(checkpoint: &Checkpoint, example: &TextExample) -> Result<Option<Self>> {
        let TokenizedExample { prompt, mut targets, spans, text, offsets } =
            example.tokenize(checkpoint, "a test example", Masks::Fixed)?;
        let (output, mut tokens) = (checkpoint.model.output()?, prompt.tokens);
        let (mut asked, answer, end) = match &example.kind {
            ExampleKind::Label(label) if output == Output::SequenceLabel => {
                (text.clone(), label.clone(), tokens.len())
            }
            _ if !example.has_answer() => return Ok(None),
            _ => {
                let last_turn = prompt.readouts.chunk_by(|a, b| a + 1 == *b).last().unwrap_or_default();
                let first = last_turn[0] + usize::from(output == Output::NextToken);
                targets.drain(..targets.len() - last_turn.len());
                // A pair's answer has no token that ends the turn.
                targets.truncate(
                    targets
                        .iter()
                        .rposition(|&id| !checkpoint.tokenizer.is_special(id))
                        .map_or(0, |last| last + 1),
                );
                if first == 0 || targets.is_empty() {
                    return Ok(None);
                }
                let (cut, end) = (offsets[first - 1].end, offsets[first + targets.len() - 1].end);
                let masks = checkpoint.mask().map(|mask| format!(" {mask}").repeat(targets.len()));
                tokens.truncate(if masks.is_some() { tokens.len() } else { first });
                (
                    text[..cut].to_owned() + &masks.unwrap_or_default(),
                    text[cut..end.max(cut)].to_owned(),
                    first,
                )
            }
        };
        // A chat template writes the start token itself, and the tokenizer would put another before a pair's prompt.
        let is_framed = checkpoint.tokenizer.encode("", true)?.get_ids().first() == tokens.first();
        let skipped = if is_framed { offsets[0].end } else { 0 };
        asked.drain(..skipped);
        let mut named: Vec<(String, _, _)> = Vec::new();
        for (name, _) in &example.spans {
            let piece = &spans[name][0];
            let (first, last) = (piece[0], piece[piece.len() - 1]);
            if last < end && named.iter().all(|(known, ..)| known != name) {
                let bytes =
                    offsets[first].start.saturating_sub(skipped)..offsets[last].end.saturating_sub(skipped);
                named.push((name.clone(), bytes, piece.clone()));
            }
        }
        Ok(Some(Self { prompt: asked, answer, tokens, targets, spans: named }))
    }

    /// In how many tokens the prompts differ, if the two make a pair: their spans line up, and their answers differ.
    fn distance(&self, other: &Self) -> Option<usize> {
        let lines_up = |(name, _, tokens): &(String, _, Vec<usize>)| {
            other.spans.iter().all(|(own_name, _, own)| own_name != name || own == tokens)
        };
        let is_pair = self.tokens.len() == other.tokens.len()
            && self.targets != other.targets
            && self.spans.iter().all(lines_up);
        is_pair
            .then(|| self.tokens.iter().zip(&other.tokens).filter(|(a, b)| a != b).count())
            .filter(|&count| count > 0)
    }
}

/// The pairs found so far.
struct Found<'a> {
    checkpoint: &'a Checkpoint,
    pairs: Vec<TextPair>,
    keys: HashSet<u64>,
}

impl Found<'_> {
    /// Keeps a new pair if the causal tools will read it as the very tokens that the model is tested on.
    fn add(&mut self, clean: &Question, corrupted: &Question) -> bool {
        let pair = TextPair {
            row: format!("pair {}", self.pairs.len() + 1),
            prompts: [clean, corrupted].map(|side| side.prompt.clone()),
            answers: [clean, corrupted].map(|side| vec![side.answer.clone()]),
            spans: clean.spans.iter().map(|(name, bytes, _)| (name.clone(), bytes.clone())).collect(),
            ..TextPair::default()
        };
        let texts = TextPairs { source: String::new(), pairs: vec![pair] };
        let is_new = clean.distance(corrupted).is_some()
            && tokenize_pairs(self.checkpoint, &texts).is_ok_and(|set| {
                let read = &set.pairs[0];
                [read.clean.tokens(), read.corrupted.tokens()] == [&clean.tokens, &corrupted.tokens]
                    && read.first_answers().each_ref() == [&clean.targets, &corrupted.targets]
                    && self.keys.insert(read.key())
            });
        self.pairs.extend(texts.pairs.into_iter().filter(|_| is_new));
        is_new
    }
}

impl Experience {
    /// At most `count` different pairs. A generator changes one thing in a test example. From a file, each test example
    /// gets the most similar one that has as many tokens and another answer.
    pub fn pairs(&self, checkpoint: &Checkpoint, count: usize, seed: u64) -> Result<TextPairs> {
        let most = TextPairs::MAX_PAIRS;
        require!((1..=most).contains(&count), "the number of pairs must be 1 to {most}, not {count}");
        let mut found = Found { checkpoint, pairs: Vec::new(), keys: HashSet::new() };
        if let Examples::Generated { generator, .. } = &self.test.examples {
            let (mut index, mut failures) = (0, 0);
            while found.pairs.len() < count && failures < ATTEMPTS {
                interrupt::check()?;
                let examples = generator.pair(&mut stream(seed, Purpose::ExamplePair, [index, 0]));
                let sides = examples.iter().flatten().map(|example| Question::of(checkpoint, example));
                let is_new = match &sides.collect::<Result<Vec<_>>>()?[..] {
                    [Some(clean), Some(corrupted)] => found.add(clean, corrupted),
                    _ => false,
                };
                (index, failures) = (index + 1, if is_new { 0 } else { failures + 1 });
            }
        } else {
            self.pair_up(&mut found, count, seed)?;
        }
        let (name, mut pairs) = (&self.name, found.pairs);
        let first = pairs.first().ok_or_else(|| {
            usage!(
                "the experience `{name}` gives no pairs, which need two test examples with prompts of as many tokens, and \
                 different answers or labels; write a pairs file"
            )
        })?;
        let is_in_all =
            |name: &&String| pairs.iter().all(|pair| pair.spans.iter().any(|(own, _)| own == *name));
        let common = Vec::from_iter(first.spans.iter().map(|(name, _)| name).filter(is_in_all).cloned());
        for pair in &mut pairs {
            pair.spans.retain(|(name, _)| common.contains(name));
            pair.spans.sort_by_key(|(name, _)| common.iter().position(|common| common == name));
        }
        Ok(TextPairs { source: name.clone(), pairs })
    }

    fn pair_up(&self, found: &mut Found<'_>, count: usize, seed: u64) -> Result<()> {
        let mut indices = self.test.sample(POOL.max(2 * count));
        indices.shuffle(&mut stream(seed, Purpose::ExamplePair, [0, 1]));
        let (mut by_length, mut order) = (BTreeMap::<usize, Vec<Question>>::new(), Vec::new());
        for index in indices {
            interrupt::check()?;
            let example = self.test.example(index)?;
            if example.kind != ExampleKind::Whole
                && let Some(question) =
                    Question::of(found.checkpoint, &example).map_err(self.test.blame(index))?
            {
                let alike = by_length.entry(question.tokens.len()).or_default();
                order.push((question.tokens.len(), alike.len()));
                alike.push(question);
            }
        }
        for (length, place) in order {
            if found.pairs.len() == count {
                break;
            }
            interrupt::check()?;
            let (alike, clean) = (&by_length[&length], &by_length[&length][place]);
            let others = alike[place + 1..].iter().chain(&alike[..place]).take(COMPARED);
            let mut partners =
                Vec::from_iter(others.filter_map(|other| Some((clean.distance(other)?, other))));
            partners.sort_by_key(|&(distance, _)| distance);
            // The nearest may already be paired with this example, or have an answer that begins with this one's.
            partners.iter().take(8).any(|(_, partner)| found.add(clean, partner));
        }
        Ok(())
    }
}
