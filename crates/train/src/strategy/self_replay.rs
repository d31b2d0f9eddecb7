//! Self-generated replay. The decoder as it was before an experience samples texts, and training is held to that
//! decoder's predictions on them.
//!
//! A loss on answers alone never teaches a model to write a prompt, so its samples would hold none of the old questions.
//! As in LAMOL (Sun et al., arXiv 1909.03329), the model therefore learns the prompts too.

use rand::{Rng, RngExt};
use tch::Tensor;

use super::{
    Step, Strategy,
    losses::{divergences, shared_cross_entropy, sum_over_rows, targets_of},
    teacher::Teacher,
};
use crate::{
    Drawn, Origin, Sequence, Task,
    engine::{Batch, Engine, Loss, target_logits},
    runs::Memory,
};
use data::{
    Result,
    random::{Purpose, stream},
};
use model::{GenerationOptions, Model, NoHook, Prompt, Sampling};

/// The weight of the mean loss on prompts, beside 1 for that on answers.
const PROMPT_WEIGHT: f32 = 0.25;
/// Samples of a pretrained model's own language are at least this long, so that they are more than openings.
const LEAST_PROSE: usize = 32;
/// Generation is bound by reading the weights, so the samples of several steps are drawn together: about this many tokens.
const ROUND_TOKENS: usize = 4096;

/// What training starts from, if that is not random weights.
#[derive(Clone, Copy, Debug)]
pub struct PretrainedStart {
    /// The token that began its texts. Without one, a sample begins as a new example does.
    pub first_token: Option<u32>,
    pub positions: usize,
}

/// The strategy `generative` for a decoder.
pub struct SelfReplay {
    start: Option<PretrainedStart>,
    teacher: Teacher,
    /// The samples of some steps, by their first step. They follow from the teacher and the seed, so they are not saved.
    round: Option<(u64, Vec<Sequence>)>,
    /// How many of the read-outs of each of this step's new examples are of its answer. Those of its prompt follow.
    answers: Vec<usize>,
}

/// Adds a read-out for each token that is not yet predicted.
fn predict_every_token(Sequence { prompt, targets }: &mut Sequence) {
    let mut is_read = vec![false; prompt.tokens.len()];
    prompt.readouts.iter().for_each(|&readout| is_read[readout] = true);
    for (readout, &next) in prompt.tokens.iter().skip(1).enumerate().filter(|&(readout, _)| !is_read[readout])
    {
        prompt.readouts.push(readout);
        targets.push(next);
    }
}

impl SelfReplay {
    pub fn new(start: Option<PretrainedStart>) -> Self {
        Self { start, teacher: Teacher::default(), round: None, answers: Vec::new() }
    }

    /// A sample's first token and length. Each earlier experience, and a pretrained start, is as likely to give them.
    fn opening<T: Task<Example = Sequence>>(
        &self,
        step: Step<'_, T>,
        sizes: &[usize],
        random: &mut impl Rng,
    ) -> Result<(u32, usize)> {
        let experience = random.random_range(0..step.place.experience + usize::from(self.start.is_some()));
        let origin = Origin { experience, index: random.random_range(0..sizes[experience]) };
        let tokens = step.example(origin)?.prompt.tokens;
        Ok(match self.start.filter(|_| experience == step.place.experience) {
            Some(PretrainedStart { first_token: Some(token), positions }) => {
                (token, tokens.len().max(LEAST_PROSE).min(positions))
            }
            _ => (tokens[0], tokens.len()),
        })
    }

    /// The samples of the round that begins with the experience's step `first`.
    fn sample<T: Task<Example = Sequence>>(
        &self,
        step: Step<'_, T>,
        teacher: &Model,
        first: u64,
        count: usize,
    ) -> Result<Vec<Sequence>> {
        let mut random =
            stream(step.task.settings().seed, Purpose::SelfReplay, [step.place.experience as u64, first]);
        let sizes = Vec::from_iter(step.task.experiences().iter().map(|experience| experience.examples));
        let openings =
            (0..count).map(|_| self.opening(step, &sizes, &mut random)).collect::<Result<Vec<_>>>()?;
        let (seed, longest) =
            (random.random(), openings.iter().map(|&(_, length)| length).max().unwrap_or(1));
        let mut samples = Vec::new();
        // One long example must not make the cache of the whole round long.
        for openings in openings.chunks((2 * ROUND_TOKENS / longest).max(1)) {
            let prompts = Vec::from_iter(openings.iter().map(|&(token, _)| Prompt::new(vec![token])));
            let options = GenerationOptions {
                tokens: openings.iter().map(|&(_, length)| length - 1).max().unwrap_or(0),
                sampling: Sampling::Random { temperature: 1.0, seed, first_prompt: samples.len() as u64 },
                ..GenerationOptions::default()
            };
            for (&(token, length), text) in
                openings.iter().zip(teacher.generate(&prompts, &options, &mut NoHook, |_| Ok(()))?)
            {
                let tokens = [token].into_iter().chain(text.tokens).take(length).collect();
                let mut sample = Sequence {
                    prompt: Prompt { readouts: Vec::new(), ..Prompt::new(tokens) },
                    targets: Vec::new(),
                };
                predict_every_token(&mut sample);
                samples.push(sample);
            }
        }
        Ok(samples)
    }
}

/// A batch is the new examples, and then the samples.
struct ReplayLoss<'a> {
    batch: &'a Batch,
    answers: &'a [usize],
    weight: f64,
}

impl ReplayLoss<'_> {
    /// The loss of a piece that begins at the input `first`. `teach` gives the old model's logits.
    fn of_piece(
        &self,
        piece: &Batch,
        first: usize,
        logits: &Tensor,
        teach: impl Fn(&Batch) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (all_new, answered) = (self.answers.len(), self.answers.iter().sum::<usize>());
        let prompted = targets_of(self.batch, 0..all_new, usize::MAX) - answered;
        let sampled = targets_of(self.batch, all_new..self.batch.inputs(), usize::MAX);
        let new = all_new.saturating_sub(first).min(piece.inputs());
        let share = |[input, readout]: [usize; 2]| match readout < self.answers[first + input] {
            true => 1.0 / answered as f32,
            false => PROMPT_WEIGHT / prompted as f32,
        };
        let shares =
            Vec::from_iter(piece.target_places(usize::MAX).take_while(|&[input, _]| input < new).map(share));
        let parts = logits.f_tensor_split_indices([shares.len() as i64], 0)?;
        let loss =
            shared_cross_entropy(&parts[0], &piece.target_labels(usize::MAX)[..shares.len()], &shares)?;
        if parts[1].numel() == 0 {
            return Ok(loss);
        }
        let old = teach(&piece.select(&Vec::from_iter(new..piece.inputs())))?;
        let held = sum_over_rows(&parts[1], |rows, own| {
            Ok(divergences(&rows.of(&old)?, own)?.f_mul_scalar(self.weight / sampled as f64)?)
        })?;
        Ok(loss.f_add(&held)?)
    }
}

impl<T: Task<Example = Sequence>> Strategy<T> for SelfReplay {
    fn begin_experience(&mut self, step: Step<'_, T>, engine: &mut dyn Engine) -> Result<()> {
        if step.place.experience > 0 || self.start.is_some() { self.teacher.copy(engine) } else { Ok(()) }
    }

    fn fill(&mut self, step: Step<'_, T>, drawn: &mut Vec<Drawn<Sequence>>) -> Result<()> {
        self.answers = drawn.iter().map(|one| one.example.targets.len()).collect();
        // Nothing will be sampled from the model that the last experience leaves.
        if step.place.experience + 1 < step.task.experiences().len() {
            drawn.iter_mut().for_each(|one| predict_every_token(&mut one.example));
        }
        let Some(teacher) = self.teacher.weights() else { return Ok(()) };
        let each = step.config().replaced(step.task.settings().train.batch);
        let steps =
            (ROUND_TOKENS / (each * step.task.numbers_in_an_example().max(LEAST_PROSE))).max(1) as u64;
        let within = step.place.step_in_experience % steps;
        let samples = match self.round.take() {
            Some((first, samples)) if first == step.taken - within => samples,
            _ => self.sample(
                step,
                teacher.model(),
                step.place.step_in_experience - within,
                each * steps as usize,
            )?,
        };
        let own = samples[each * within as usize..][..each].iter();
        drawn.extend(own.map(|sample| Drawn { origin: None, example: sample.clone() }));
        self.round = Some((step.taken - within, samples));
        Ok(())
    }

    fn backward(&mut self, step: Step<'_, T>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
        if batch.targets == self.answers {
            return step.backward(engine, batch, Loss::CrossEntropy);
        }
        let loss = ReplayLoss { batch, answers: &self.answers, weight: step.config().weight };
        let teach = |samples: &Batch| {
            let teacher = self.teacher.weights().expect("only a teacher adds samples");
            target_logits(teacher.model(), samples, usize::MAX)
        };
        step.backward(
            engine,
            batch,
            Loss::OnLogits(&|piece, first, logits| loss.of_piece(piece, first, logits, teach)),
        )
    }

    fn save(&self) -> Result<Memory> {
        Ok(self.teacher.save())
    }

    fn restore(&mut self, _: &T, engine: &dyn Engine, memory: Memory) -> Result<()> {
        *self = Self { teacher: Teacher::restore(engine, &memory)?, ..Self::new(self.start) };
        Ok(())
    }

    fn numbers_kept(&self, _: &T) -> usize {
        self.teacher.numbers()
    }
}

#[test]
fn the_loss_is_the_one_worked_by_hand() {
    // The example 0 1 → 0 has an answer and one token of its prompt to predict. The sample 1 1 has one read-out.
    let mut example =
        Sequence { prompt: Prompt { readouts: vec![1], ..Prompt::new(vec![0, 1, 0]) }, targets: vec![0] };
    let sample =
        Sequence { prompt: Prompt { readouts: vec![0], ..Prompt::new(vec![1, 1]) }, targets: vec![1] };
    predict_every_token(&mut example);
    assert_eq!((&example.prompt.readouts, &example.targets), (&vec![1, 0], &vec![0, 1]));
    let batch = Batch::of(&[example, sample]).unwrap();
    let loss = ReplayLoss { batch: &batch, answers: &[1], weight: 2.0 };
    // Logits (ln 3, 0) are the probabilities (3/4, 1/4). On the sample, the learner is even.
    let leaning = [3f32.ln(), 0.0];
    let logits = Tensor::from_slice2(&[leaning, leaning, [0.0, 0.0]]).set_requires_grad(true);
    let teach = |_: &Batch| Ok(Tensor::from_slice2(&[leaning]));
    let whole = loss.of_piece(&batch, 0, &logits, teach).unwrap();
    // ln(4/3) + 0.25 ln 4 + 2 (0.75 ln 1.5 + 0.25 ln 0.5)
    assert!((whole.double_value(&[]) - 0.895_880).abs() < 1e-5, "{whole}");
    whole.backward();
    let slopes = Tensor::from_slice2(&[[-0.25f32, 0.25], [0.1875, -0.1875], [-0.5, 0.5]]);
    assert!(logits.grad().allclose(&slopes, 0.0, 1e-6, false));
    let piece =
        |input: usize, rows: Tensor| loss.of_piece(&batch.select(&[input]), input, &rows, teach).unwrap();
    assert!(
        (piece(0, logits.narrow(0, 0, 2)) + piece(1, logits.narrow(0, 2, 1)))
            .allclose(&whole, 1e-6, 0.0, false)
    );
}
