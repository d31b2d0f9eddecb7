//! Dividing a corpus into training prompts and held-out texts, in one reading.

use std::{collections::BTreeMap, ops::ControlFlow};

use crate::PromptStore;
use data::{Error, Result, random::stable_hash};
use hub::{Checkpoint, blame};
use interp::{
    dictionary::skipped_tokens,
    prompts::{Corpus, ExampleKind, LeftOut, Masks, TextExample, TextPrompt},
};
use model::{Output, Prompt};

/// At most one token in this many is held out, unless a single text has more.
const HELD_OUT_ONE_IN: usize = 10;

pub struct DividedTexts {
    pub training: PromptStore,
    /// Distinct texts, none of which is trained on, with their prompts.
    pub held_out: Vec<(TextExample, Prompt)>,
    pub left_out: LeftOut,
    /// Whether the corpus was read to its end.
    pub is_whole: bool,
}

/// The held-out texts are those whose tokens have the smallest hashes. They thus come from all over the corpus, and the
/// copies of a text stay together.
struct Division {
    training: PromptStore,
    /// Each text, its prompt and its number of copies.
    held_out: BTreeMap<u64, (TextExample, Prompt, usize)>,
    distinct_tokens: usize,
    all_tokens: usize,
    /// The smallest hash that has been trained on.
    ceiling: u64,
}

impl Division {
    fn add(&mut self, example: TextExample, prompt: Prompt, wanted: usize) -> Result<()> {
        let (hash, tokens) =
            (stable_hash(prompt.tokens.iter().map(|&id| id.into())), self.training.counted_tokens(&prompt));
        if hash >= self.ceiling || tokens == 0 {
            return self.training.add(&prompt);
        }
        let copies = &mut self.held_out.entry(hash).or_insert((example, prompt, 0)).2;
        *copies += 1;
        self.distinct_tokens += if *copies == 1 { tokens } else { 0 };
        self.all_tokens += tokens;
        self.release_while(|division| division.distinct_tokens > wanted)
    }

    /// Hands the texts with the largest hashes to training. One text always stays.
    fn release_while(&mut self, has_too_many: impl Fn(&Self) -> bool) -> Result<()> {
        while self.held_out.len() > 1
            && has_too_many(self)
            && let Some((hash, (_, prompt, copies))) = self.held_out.pop_last()
        {
            self.ceiling = hash;
            self.distinct_tokens -= self.training.counted_tokens(&prompt);
            self.all_tokens -= copies * self.training.counted_tokens(&prompt);
            (0..copies).try_for_each(|_| self.training.add(&prompt))?;
        }
        Ok(())
    }
}

/// Reads pieces of at most `context` tokens until there are `training_tokens`, and holds out up to `held_out_tokens`.
/// `progress` is told the share that is done.
pub fn divide_texts(
    checkpoint: &Checkpoint,
    corpus: Corpus,
    context: usize,
    [training_tokens, held_out_tokens]: [usize; 2],
    progress: &dyn Fn(f64),
) -> Result<DividedTexts> {
    let (training, held_out, source) =
        (PromptStore::new(skipped_tokens(&checkpoint.model))?, BTreeMap::new(), corpus.source.clone());
    let mut division = Division { training, held_out, distinct_tokens: 0, all_tokens: 0, ceiling: u64::MAX };
    let (mut is_whole, mut texts) = (true, 0_usize);
    let left_out = corpus.for_each_prompt(checkpoint, Some(context), |text| {
        is_whole = division.training.tokens + division.all_tokens < training_tokens + held_out_tokens;
        if !is_whole {
            return Ok(ControlFlow::Break(()));
        }
        texts += 1;
        if texts.is_multiple_of(256) {
            progress(division.training.tokens as f64 / training_tokens as f64);
        }
        if let Some((example, prompt)) = as_scored(checkpoint, text).map_err(blame(&source))? {
            division.add(example, prompt, held_out_tokens)?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let most = (division.training.tokens + division.all_tokens) / HELD_OUT_ONE_IN;
    division.release_while(|division| division.all_tokens > most)?;
    if division.training.tokens == 0 || division.held_out.is_empty() {
        let problem =
            "needs at least two different texts of two or more tokens, since some are held out; add more";
        return Err(Error::file(source, problem));
    }
    let held_out = division.held_out.into_values().map(|(example, prompt, _)| (example, prompt)).collect();
    Ok(DividedTexts { training: division.training, held_out, left_out, is_whole })
}

/// A text as the model is scored on it. A masked model's dictionary must know the mask, so it is trained with masks too.
fn as_scored(checkpoint: &Checkpoint, text: TextPrompt) -> Result<Option<(TextExample, Prompt)>> {
    let TextPrompt { mut example, prompt, .. } = text;
    example.spans.clear();
    let lacks_answer = match &example.kind {
        ExampleKind::Answer { start } => *start == example.text.len(),
        ExampleKind::Chat(messages) => messages.len() < 2 || !messages[messages.len() - 1].is_assistant(),
        ExampleKind::Whole | ExampleKind::Label(_) => false,
    };
    if lacks_answer {
        example.kind = ExampleKind::Whole;
    }
    if !matches!(checkpoint.model.output(), Ok(Output::MaskedToken)) {
        return Ok(Some((example, prompt)));
    }
    let masked = example.tokenize_if_long_enough(checkpoint, &example.name(1), Masks::Fixed)?;
    Ok(masked.map(|masked| (example, masked.prompt)))
}

#[test]
fn no_copy_of_a_held_out_text_is_trained_on() {
    let (training, held_out) = (PromptStore::new(1).unwrap(), BTreeMap::new());
    let mut division = Division { training, held_out, distinct_tokens: 0, all_tokens: 0, ceiling: u64::MAX };
    for number in (0..300).chain(0..300).chain((0..300).rev()) {
        division.add(TextExample::whole(""), Prompt::new(vec![number; 3]), 40).unwrap();
    }
    let held_out = Vec::from_iter(division.held_out.values().map(|(_, prompt, _)| prompt));
    assert_eq!((held_out.len(), division.training.prompts), (20, 3 * 280));
    assert!(
        division.training.shuffled(1, 0).take(3 * 280).all(|prompt| !held_out.contains(&&prompt.unwrap()))
    );
    assert!(
        held_out.iter().any(|prompt| prompt.tokens[0] < 100)
            && held_out.iter().any(|prompt| prompt.tokens[0] > 200)
    );
}
