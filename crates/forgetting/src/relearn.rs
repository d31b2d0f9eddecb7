//! Relearning on half of the old examples, tested on the other half.

use rand::seq::SliceRandom;

use crate::{
    CurvePoint, Test, TestRow,
    exam::{Exam, Marks, targets},
};
use data::{
    Error, Result,
    random::{Purpose, stream},
};
use interp::diff::EvalSet;
use model::{Dropout, Model, Noise, Trainable};
use train::{
    Sequence,
    config::{ComputeConfig, DeviceName, EngineChoice, Optimizer, Precision},
    engine::{Batch, Engine, LibtorchEngine, Loss, UpdateRule},
};

/// The steps after which the held-out half is scored.
const STEPS: [usize; 5] = [0, 5, 10, 20, 40];
const WARMUP_STEPS: usize = 5;
const BATCH_EXAMPLES: usize = 16;
const BATCH_TOKENS: usize = 1024;
const MOST_EXAMPLES: usize = 1024;
const LEAST_GROUPS: usize = 4;
/// A step of Adam moves a layer's output in proportion to its width, so the rate is this number over the width.
const RATE_TIMES_WIDTH: f64 = 0.1;
const HIGHEST_RATE: f64 = 1e-3;
/// The three models, and one more with its gradient and Adam's two averages, all in f32.
const BYTES_PER_WEIGHT: u128 = 7 * 4;
const TOO_LARGE: &str = "training the model does not fit in memory";
const DIVERGED: &str = "training the later model or the control gave NaN or infinity";

/// The batches of all steps, which both models get. Each pass over the examples has its own order.
fn batches(examples: &EvalSet) -> Result<Vec<Batch>> {
    let all = Vec::from_iter(
        examples
            .examples
            .iter()
            .map(|one| Sequence { prompt: one.prompt.clone(), targets: targets(one).to_vec() }),
    );
    let longest = all.iter().map(|one| one.prompt.tokens.len()).max().unwrap_or(1);
    let size = (BATCH_TOKENS / longest).clamp(1, BATCH_EXAMPLES).min(all.len());
    let mut drawn = (0..).flat_map(|pass| {
        let mut order = all.clone();
        order.shuffle(&mut stream(0, Purpose::Relearning, [pass, 0]));
        order
    });
    (0..STEPS[STEPS.len() - 1]).map(|_| Batch::of(&Vec::from_iter(drawn.by_ref().take(size)))).collect()
}

/// Trains a copy of a model, and gives its marks after each of [`STEPS`].
fn curve(
    model: &Model,
    batches: &[Batch],
    score: &dyn Fn(&Model) -> Result<Marks>,
    progress: &dyn Fn(f64),
) -> Result<Vec<Marks>> {
    let mut curve = vec![score(model)?];
    let rule = UpdateRule { optimizer: Optimizer::Adam, clip: 1.0, ..UpdateRule::PLAIN };
    // This engine stays on the device of its weights.
    let compute = ComputeConfig {
        engine: EngineChoice::Libtorch,
        device: DeviceName::Cpu,
        precision: Precision::F32,
        threads: tch::get_num_threads() as usize,
    };
    let mut engine =
        LibtorchEngine::new(Trainable::new(model, |_| true, Dropout::default())?, rule, &compute)?;
    let rate = (RATE_TIMES_WIDTH / model.width() as f64).min(HIGHEST_RATE);
    for (batch, step) in batches.iter().zip(1..) {
        engine.backward(batch, batch.readouts(), Loss::CrossEntropy, Noise::OFF)?;
        engine.update(rate * (step as f64 / WARMUP_STEPS as f64).min(1.0))?;
        if STEPS.contains(&step) {
            curve.push(score(engine.weights()?.model())?);
        }
        progress(step as f64 / batches.len() as f64);
    }
    Ok(curve)
}

fn fits_in_memory(model: &Model) -> Result<bool> {
    model::memory::fits(model.device(), BYTES_PER_WEIGHT * model.parameter_count() as u128)
}

/// `models` are the earlier one, which is only scored, the later one and the control.
pub(crate) fn test(
    exam: &Exam,
    [earlier, later, control]: [&Model; 3],
    progress: &dyn Fn(f64),
) -> Result<(TestRow, Vec<CurvePoint>)> {
    let not_run = |reason: &str| Ok((TestRow::not_run(Test::Relearning, reason), Vec::new()));
    let exam = exam.thinned(MOST_EXAMPLES);
    if exam.group_count() < LEAST_GROUPS {
        return not_run("there are too few examples to learn from some and test on others");
    }
    if !fits_in_memory(later)? {
        return not_run(TOO_LARGE);
    }
    let [learned, held_out] = [0, 1].map(|half| exam.subset(&exam.indices(|group| group % 2 == half)));
    let score = |model: &Model| held_out.eval_set.score(model).map(|scores| exam.restricted(&scores));
    let (batches, earlier) = (batches(&learned.eval_set)?, score(earlier)?);
    let curves = curve(later, &batches, &score, &|done| progress(done / 2.0))
        .and_then(|later| Ok([later, curve(control, &batches, &score, &|done| progress(0.5 + done / 2.0))?]));
    let [later, control] = match curves {
        // A GPU tells only now that it is too small.
        Err(Error::OutOfMemory(_)) => return not_run(TOO_LARGE),
        Err(Error::NotFinite(_)) => return not_run(DIVERGED),
        other => other?,
    };
    let row = held_out
        .compare(Test::Relearning, [&earlier, &held_out.best_of(&later), &held_out.best_of(&control)]);
    let point =
        |(index, &steps): (usize, &usize)| held_out.point(steps, [&earlier, &later[index], &control[index]]);
    Ok((row, STEPS.iter().enumerate().map(point).collect()))
}
