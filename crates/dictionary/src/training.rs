//! The training loop. In each round, the model fills a buffer with activations, and the learners pass over that buffer
//! in random order. A step's batch follows from the step's number alone, which makes resuming exact.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use rand::seq::SliceRandom;
use serde::Serialize;

use crate::{
    History, Learner, PromptStore, Settings, Vectors,
    activations::{bytes_per_token, site_widths},
    resume::State,
    vectors::Scaling,
};
use data::{
    Error, Result,
    error::require,
    interrupt,
    random::{Purpose, stream},
};
use interp::dictionary::SparseCoder;
use model::{Model, Site};

const SAVE_EVERY: Duration = Duration::from_secs(120);

pub struct Training<'a> {
    pub model: &'a Model,
    /// The site that is read, and the site that is reconstructed.
    pub sites: [Site; 2],
    pub prompts: &'a PromptStore,
    pub settings: &'a Settings,
    /// Whether a second dictionary, with a frozen random decoder, is trained on the same batches.
    pub has_baseline: bool,
    /// Where the state is kept. Training goes on from any state that is there. The caller holds the folder's lock.
    pub folder: &'a Path,
}

pub struct Trained {
    pub coder: SparseCoder,
    pub history: History,
    /// The same of the dictionary with a frozen random decoder.
    pub frozen: Option<(SparseCoder, History)>,
    /// The steps that an earlier call had taken.
    pub resumed_at: u64,
    pub seconds: Seconds,
}

/// Where one call's time went.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Seconds {
    /// In running the model.
    pub model: f64,
    /// In drawing batches and taking steps.
    pub steps: f64,
}

/// How the steps are divided among fillings of the buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Rounds {
    count: u64,
    /// The tokens in the buffer.
    tokens: usize,
    steps: u64,
}

impl Rounds {
    fn new(settings: &Settings, available: usize, bytes_per_token: usize) -> Self {
        let (room, steps) = ((settings.buffer * 1_000_000 / bytes_per_token).max(1), settings.steps());
        if available <= room {
            return Self { count: 1, tokens: available.min(settings.tokens), steps };
        }
        let count = settings.tokens.div_ceil(room);
        Self { count: (count as u64).min(steps), tokens: settings.tokens.div_ceil(count), steps }
    }

    fn first_step(self, round: u64) -> u64 {
        (u128::from(round) * u128::from(self.steps) / u128::from(self.count)) as u64
    }
}

impl Training<'_> {
    /// The memory that training takes beside the model's.
    pub fn bytes(&self) -> Result<u128> {
        let buffer = self.rounds()?.tokens as u128 * bytes_per_token(self.model, self.sites)? as u128;
        let learner = self.settings.bytes_to_learn(site_widths(self.model, self.sites)?);
        Ok(buffer + (1 + u128::from(self.has_baseline)) * learner)
    }

    fn rounds(&self) -> Result<Rounds> {
        Ok(Rounds::new(self.settings, self.prompts.tokens, bytes_per_token(self.model, self.sites)?))
    }

    /// The state stays in the folder, for the caller to remove once it has saved the dictionary. If the work is
    /// interrupted, the state is saved and the error is [`Error::Stopped`].
    pub fn run(&self, progress: &dyn Fn(f64, &str)) -> Result<Trained> {
        let _no_gradient = tch::no_grad_guard();
        self.settings.check()?;
        let mut state = State::open(self)?;
        let (resumed_at, outcome) = (state.steps_done(), self.train(&mut state, progress));
        let is_stopped = outcome.is_err() && interrupt::check().is_err();
        if state.steps_done() > resumed_at && (outcome.is_ok() || is_stopped) {
            state.save(self.folder)?;
        }
        if is_stopped && state.steps_done() > 0 {
            return Err(Error::Stopped(format!(
                "stopped after step {} of {}, which is saved in {}; repeat the same command to go on",
                state.steps_done(),
                self.settings.steps(),
                self.folder.display()
            )));
        }
        let seconds = outcome?;
        let finished =
            |learner: &Learner| Ok::<_, Error>((learner.to_coder(&state.scalings)?, learner.history.clone()));
        let (coder, history) = finished(&state.learners[0])?;
        Ok(Trained {
            coder,
            history,
            frozen: state.learners.get(1).map(finished).transpose()?,
            resumed_at,
            seconds,
        })
    }

    fn train(&self, state: &mut State, progress: &dyn Fn(f64, &str)) -> Result<Seconds> {
        let mut seconds = Seconds::default();
        let (rounds, &Settings { seed, batch, .. }) = (self.rounds()?, self.settings);
        let (mut buffer, mut saved) =
            (Vectors::zeros(self.model, self.sites, rounds.tokens)?, Instant::now());
        for round in 0..rounds.count {
            let (first, end) = (rounds.first_step(round), rounds.first_step(round + 1));
            if state.steps_done() >= end {
                continue;
            }
            // The model and the steps each count for half of a round.
            let report = |halves: f64, message: &str| {
                progress((round as f64 + halves / 2.0) / rounds.count as f64, message)
            };
            let (prompts, began) =
                (self.prompts.shuffled(seed, round as usize * rounds.tokens), Instant::now());
            buffer.fill(self.model, self.sites, prompts, &|share| report(share, "running the model"))?;
            seconds.model += began.elapsed().as_secs_f64();
            self.prepare(state, &mut buffer)?;
            let began = Instant::now();
            let mut order = order(seed, round, rounds.tokens, (state.steps_done() - first) as usize * batch);
            for step in state.steps_done()..end {
                interrupt::check()?;
                let vectors = buffer.select(&Vec::from_iter(order.by_ref().take(batch)))?;
                let losses = state
                    .learners
                    .iter_mut()
                    .map(|learner| learner.step(&vectors))
                    .collect::<Result<Vec<_>>>()?;
                let message = format!("training, variance explained {:.2}", 1.0 - losses[0]);
                report(1.0 + (step + 1 - first) as f64 / (end - first) as f64, &message);
                if saved.elapsed() > SAVE_EVERY {
                    state.save(self.folder)?;
                    saved = Instant::now();
                }
            }
            seconds.steps += began.elapsed().as_secs_f64();
        }
        Ok(seconds)
    }

    /// Scales a full buffer. The first buffer also decides the scaling, and the learners' first weights.
    fn prepare(&self, state: &mut State, buffer: &mut Vectors) -> Result<()> {
        if state.scalings.is_empty() {
            state.scalings = buffer.matrices.iter().map(Scaling::of).collect::<Result<_>>()?;
        }
        for ((scaling, rows), site) in state.scalings.iter().zip(&mut buffer.matrices).zip(self.sites) {
            require!(
                scaling.varies()?,
                "{site} is the same at every training token; give more tokens, or other texts"
            );
            scaling.apply(rows)?;
        }
        if state.learners.is_empty() {
            let learner = |is_decoder_frozen| Learner::new(self.settings, is_decoder_frozen, buffer);
            state.learners = self.frozen_decoders().map(learner).collect::<Result<_>>()?;
        }
        Ok(())
    }

    /// For each learner, whether its decoder is frozen.
    pub(crate) fn frozen_decoders(&self) -> impl Iterator<Item = bool> + use<> {
        [false].into_iter().chain(self.has_baseline.then_some(true))
    }
}

/// The buffer's rows, in a new order for each pass, without the first `skipped`.
fn order(seed: u64, round: u64, tokens: usize, skipped: usize) -> impl Iterator<Item = i64> {
    let pass = move |pass: u64| {
        let mut rows = Vec::from_iter(0..tokens as i64);
        rows.shuffle(&mut stream(seed, Purpose::DictionaryOrder, [round + 1, pass]));
        rows
    };
    ((skipped / tokens) as u64..).flat_map(pass).skip(skipped % tokens)
}

#[test]
fn the_buffer_is_bounded_whatever_the_corpus() {
    let rounds = |tokens, available| Rounds::new(&Settings::usual(512, tokens, 4), available, 2048);
    assert_eq!((rounds(1_000_000, 5000).count, rounds(1_000_000, 5000).tokens), (1, 5000));
    assert_eq!((rounds(1000, usize::MAX).count, rounds(1000, usize::MAX).tokens), (1, 1000));
    for tokens in [500_000, 1_234_567, 2_000_000_000] {
        let all = rounds(tokens, usize::MAX);
        assert!(all.tokens * 2048 <= 1_000_000_000 && all.count as usize * all.tokens >= tokens);
        assert_eq!(all.first_step(all.count), all.steps);
    }
}
