//! Continuing a batch of prompts, one token at a time.

use std::{collections::VecDeque, num::NonZeroUsize, sync::Arc};

use ndarray::Array2;
use tch::Tensor;

use super::{
    FusedLayers, Hook, KeyValueCache, Model, Output, Prompt, Prompts, Sampling, Truncation, guess::guess,
};
use data::{Result, error::require};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GenerationOptions {
    /// The most new tokens for each prompt.
    pub tokens: usize,
    pub sampling: Sampling,
    pub truncation: Truncation,
    /// Reads the prompts in pieces of this many columns, so that attention's memory does not grow with the square of
    /// their length. A hook then sees each piece in turn during the first step.
    pub piece: Option<NonZeroUsize>,
    /// Whether a single text's passes also check guesses of its next tokens, which saves passes where it repeats itself.
    /// A hook then sees wrong guesses too, and nothing at a step that an earlier pass has covered.
    pub guesses: bool,
    /// A text ends with the first of these that is generated.
    pub stop_tokens: Vec<u32>,
    /// The positions that the model was made for. A table of learned positions is a limit even without this.
    pub positions: Option<usize>,
}

/// Why a text ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    StopToken,
    /// It has as many new tokens as were asked for.
    Length,
    /// It fills the model's positions.
    LastPosition,
    /// The caller ended it, with [`Generation::end`].
    Ended,
}

/// What followed one prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Continuation {
    /// The new tokens, with any stop token.
    pub tokens: Vec<u32>,
    /// `None` while the text goes on.
    pub stop_reason: Option<StopReason>,
}

/// What one step of a [`Generation`] gave.
#[derive(Debug)]
pub struct GeneratedStep {
    /// Each text's new token; `None` if the text had ended.
    pub tokens: Vec<Option<u32>>,
    /// `[input, token]`, before any temperature.
    pub logits: Tensor,
}

/// A batch of texts that grow together. A text that has ended stays in the batch, so that a hook's rows never move.
pub struct Generation<'a> {
    model: &'a Model,
    options: &'a GenerationOptions,
    cache: KeyValueCache,
    /// What the next step reads: at first the prompts, padded on the left, and then each text's last token.
    unread: Prompts,
    /// The position of each text's first new token.
    first_positions: Vec<usize>,
    positions: usize,
    continuations: Vec<Continuation>,
    taken: usize,
    /// The only prompt, if its next tokens are guessed.
    lone_prompt: Option<Vec<u32>>,
    /// The guesses at the end of the cache, each with the logits that follow it.
    guessed: VecDeque<(u32, Tensor)>,
}

impl<'a> Generation<'a> {
    pub fn new(model: &'a Model, prompts: &[Prompt], options: &'a GenerationOptions) -> Result<Self> {
        model.check_generates()?;
        options.sampling.check()?;
        options.truncation.check()?;
        let table = model.embedding.positions.as_ref().map(|table| table.size()[0] as usize);
        let positions = table.into_iter().chain(options.positions).min().unwrap_or(usize::MAX);
        let (mut whole, mut first_positions) = (Vec::new(), Vec::new());
        for (prompt, number) in prompts.iter().map(Prompt::without_answers).zip(1..) {
            let end = prompt.positions.last().map_or(0, |last| last + 1);
            require!(end > 0, "prompt {number} is empty, so there is nothing to continue");
            require!(
                end <= positions,
                "prompt {number} has {end} tokens, and the model has only {positions} positions; shorten it"
            );
            first_positions.push(end);
            whole.push(Prompt { readouts: vec![prompt.tokens.len() - 1], ..prompt });
        }
        let unread = Prompts::new(&whole);
        let steps = first_positions.iter().map(|first| options.tokens.min(positions - first)).max();
        let capacity = unread.mask.ncols().saturating_add(steps.unwrap_or(0));
        let mut generation = Self {
            model,
            options,
            cache: KeyValueCache::new(model, prompts.len(), capacity)?,
            unread,
            first_positions,
            positions,
            continuations: vec![Continuation { tokens: Vec::new(), stop_reason: None }; prompts.len()],
            taken: 0,
            lone_prompt: (options.guesses && whole.len() == 1).then(|| whole.remove(0).tokens),
            guessed: VecDeque::new(),
        };
        generation.end_texts();
        Ok(generation)
    }

    /// Runs each layer in which no hook wants a site through these kernels, which were made of the same model.
    #[must_use]
    pub fn fusing(mut self, layers: Option<Arc<dyn FusedLayers>>) -> Self {
        self.cache.fused = layers;
        self
    }

    /// The position of each token that the next step reads, `[input, column]`. It is -1 at padding, and in a text
    /// that has ended.
    pub fn positions(&self) -> Array2<i64> {
        Array2::from_shape_fn(self.unread.mask.dim(), |place| {
            let is_read = self.unread.mask[place] == 1
                && (self.taken == 0 || self.continuations[place.0].stop_reason.is_none());
            if is_read { self.unread.positions[place] } else { -1 }
        })
    }

    pub fn has_ended(&self) -> bool {
        self.continuations.iter().all(|text| text.stop_reason.is_some())
    }

    pub fn continuations(&self) -> &[Continuation] {
        &self.continuations
    }

    /// Adds a token to each text that goes on; `None` once all have ended.
    pub fn step(&mut self, hook: &mut dyn Hook) -> Result<Option<GeneratedStep>> {
        if self.has_ended() {
            return Ok(None);
        }
        let logits = self.read(hook)?;
        let chosen = self.options.sampling.choose(&logits, self.options.truncation, self.taken)?;
        let (mut tokens, mut unread) = (Vec::new(), Vec::new());
        for ((text, token), first) in self.continuations.iter_mut().zip(chosen).zip(&self.first_positions) {
            let new = text.stop_reason.is_none().then_some(token);
            text.tokens.extend(new);
            tokens.push(new);
            unread
                .push(Prompt { positions: vec![first + text.tokens.len() - 1], ..Prompt::new(vec![token]) });
        }
        (self.unread, self.taken) = (Prompts::new(&unread), self.taken + 1);
        self.end_texts();
        Ok(Some(GeneratedStep { tokens, logits }))
    }

    /// Adds no more tokens to one text.
    pub fn end(&mut self, text: usize) {
        self.continuations[text].stop_reason = Some(StopReason::Ended);
    }

    /// The logits after the unread tokens, `[input, token]`.
    fn read(&mut self, hook: &mut dyn Hook) -> Result<Tensor> {
        if self.taken > 0 && self.lone_prompt.is_some() {
            return self.read_with_guesses(hook);
        }
        let (columns, piece) = (self.unread.mask.ncols(), self.options.piece.map_or(usize::MAX, usize::from));
        let mut read = |first: usize| {
            let prompts = self.unread.columns(first..columns.min(first.saturating_add(piece)));
            self.model.forward_cached(&self.model.input(&prompts)?, &mut self.cache, hook)
        };
        let last = (columns - 1) / piece * piece;
        (0..last).step_by(piece).try_for_each(|first| read(first).map(drop))?;
        Ok(read(last)?.f_select(1, 0)?)
    }

    fn read_with_guesses(&mut self, hook: &mut dyn Hook) -> Result<Tensor> {
        let new = &self.continuations[0].tokens;
        let last = new[new.len() - 1];
        if let Some((_, logits)) = self.guessed.pop_front_if(|(guess, _)| *guess == last) {
            return Ok(logits);
        }
        self.cache.forget(std::mem::take(&mut self.guessed).len());
        let text = [self.lone_prompt.as_deref().unwrap_or_default(), new].concat();
        let tokens = Vec::from_iter([last].into_iter().chain(guess(&text)).take(self.cache.room()));
        let prompt = Prompt {
            positions: (self.first_positions[0] + new.len() - 1..).take(tokens.len()).collect(),
            readouts: (0..tokens.len()).collect(),
            ..Prompt::new(tokens)
        };
        let input = self.model.input(&Prompts::new([&prompt]))?;
        let logits = self.model.forward_cached(&input, &mut self.cache, hook)?.f_unbind(1)?;
        self.guessed = prompt.tokens.into_iter().zip(logits).collect();
        self.read_with_guesses(hook)
    }

    fn end_texts(&mut self) {
        let texts = self.continuations.iter_mut().zip(&self.first_positions);
        for (text, first) in texts.filter(|(text, _)| text.stop_reason.is_none()) {
            let reasons = [
                (
                    text.tokens.last().is_some_and(|last| self.options.stop_tokens.contains(last)),
                    StopReason::StopToken,
                ),
                (text.tokens.len() == self.options.tokens, StopReason::Length),
                (first + text.tokens.len() == self.positions, StopReason::LastPosition),
            ];
            text.stop_reason = reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason));
        }
    }
}

impl Model {
    pub fn check_generates(&self) -> Result<()> {
        let output = self.output()?;
        require!(
            output == Output::NextToken,
            "this model predicts a {output}, so it cannot generate text; use a decoder"
        );
        Ok(())
    }

    /// Continues prompts of any lengths to their ends, and tells `on_step` of each step. A hook that must know
    /// which positions it sees can be handed to each [`Generation::step`] instead.
    pub fn generate(
        &self,
        prompts: &[Prompt],
        options: &GenerationOptions,
        hook: &mut dyn Hook,
        mut on_step: impl FnMut(&GeneratedStep) -> Result<()>,
    ) -> Result<Vec<Continuation>> {
        let mut generation = Generation::new(self, prompts, options)?;
        while let Some(step) = generation.step(hook)? {
            on_step(&step)?;
        }
        Ok(generation.continuations)
    }
}
