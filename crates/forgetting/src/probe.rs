//! Fresh linear probes for the answer at each depth, cross-validated.

use tch::{Kind, Tensor};

use crate::{
    CurvePoint, Test, TestRow,
    exam::{Exam, Marks, answer, ranks},
};
use data::{Result, interrupt};
use interp::probe::{RidgeProbes, read_vectors};
use model::{Model, Prompt, Site, convert::to_vec};

const FOLDS: usize = 5;
const MOST_EXAMPLES: usize = 1024;
/// The standard deviation of each feature. Less than 1 strengthens the probes' fixed ridge, as few examples need.
const FEATURE_SIZE: f64 = 0.3;

/// Each prompt, read out where the answers first differ. Later read-outs would have seen a part of the answer.
fn prompts(exam: &Exam) -> Vec<Prompt> {
    let examples = &exam.eval_set.examples;
    let is_shared = |at: &usize| {
        examples.iter().all(|example| {
            at + 1 < answer(example).len() && answer(example)[*at] == answer(&examples[0])[*at]
        })
    };
    let shared = (0..).take_while(is_shared).count();
    Vec::from_iter(examples.iter().map(|example| {
        let first = example.answer.as_ref().map_or(0, |readouts| readouts.start);
        Prompt { readouts: vec![example.prompt.readouts[first + shared]], ..example.prompt.clone() }
    }))
}

/// The residual stream at the read-out, `[example, width]`, at each depth.
fn streams(model: &Model, prompts: &[Prompt]) -> Result<Vec<Tensor>> {
    let sites = Vec::from_iter((0..=model.layers()).map(Site::stream));
    let read = Vec::from_iter(prompts.iter().map(|prompt| (prompt, &prompt.readouts[..])));
    read_vectors(model, &read, &sites, &|_| {})
}

/// Standardises a stream, `[example, width]`, and gives `[example, 1, feature]`.
fn features(stream: &Tensor) -> Result<Tensor> {
    let stream = stream.f_to_kind(Kind::Double)?;
    let centred = stream.f_sub(&stream.f_mean_dim(0, true, None)?)?;
    let size = centred.f_square()?.f_mean_dim(0, true, None)?.f_sqrt()?.f_add_scalar(1e-6)?;
    let mut features = centred.f_div(&size)?.f_mul_scalar(FEATURE_SIZE)?;
    if features.size2()?.1 > features.size2()?.0 {
        // A ridge sees only the examples' inner products, and a smaller basis keeps those.
        features = Tensor::f_linalg_qr(&features.f_transpose(0, 1)?, "r")?.1.f_transpose(0, 1)?;
    }
    Ok(features.f_unsqueeze(1)?)
}

/// For each depth, the marks of probes on examples that they were not fitted on.
fn probed(model: &Model, exam: &Exam, prompts: &[Prompt], classes: &[i64]) -> Result<Vec<Marks>> {
    let rows = |all: &Tensor, indices: &[usize]| {
        all.f_index_select(
            0,
            &Tensor::f_from_slice(&Vec::from_iter(indices.iter().map(|&index| index as i64)))?,
        )
    };
    let targets = Tensor::f_from_slice(classes)?.f_one_hot(-1)?.f_unsqueeze(1)?;
    let at_depth = |stream: &Tensor| {
        interrupt::check()?;
        let (features, mut marks) = (features(stream)?, Marks::zeros(classes.len()));
        for fold in 0..FOLDS {
            let [held_out, fitted] =
                [true, false].map(|is_in| exam.indices(|group| (group % FOLDS == fold) == is_in));
            let mut probes = RidgeProbes::default();
            probes.add(&rows(&features, &fitted)?, &rows(&targets, &fitted)?)?;
            let chosen = to_vec(&probes.fit()?.predict(&rows(&features, &held_out)?)?.f_argmax(2, false)?)?;
            for (index, class) in held_out.into_iter().zip(chosen) {
                marks[index] = f32::from(class as i64 == classes[index]);
            }
        }
        Ok(marks)
    };
    streams(model, prompts)?.iter().map(at_depth).collect()
}

/// `models` are the earlier one, the later one and the control.
pub(crate) fn test(exam: &Exam, models: [&Model; 3]) -> Result<(TestRow, Vec<CurvePoint>)> {
    let not_run = |reason: &str| Ok((TestRow::not_run(Test::Probe, reason), Vec::new()));
    if !exam.eval_set.has_answers {
        return not_run("a probe needs examples with answers or labels");
    }
    let exam = exam.thinned(MOST_EXAMPLES);
    let answers = Vec::from_iter(exam.eval_set.examples.iter().map(answer));
    let classes = Vec::from_iter(ranks(&answers).into_iter().map(|class| class as i64));
    let class_count = classes.iter().max().map_or(0, |last| *last as usize + 1);
    if exam.group_count() < FOLDS.max(2 * class_count) {
        return not_run("a probe needs several examples of each answer");
    }
    let prompts = prompts(&exam);
    let [earlier, later, control] = models.map(|model| probed(model, &exam, &prompts, &classes));
    let by_depth = [earlier?, later?, control?];
    let best = by_depth.each_ref().map(|depths| exam.best_of(depths));
    let point = |depth: usize| exam.point(depth, by_depth.each_ref().map(|depths| &depths[depth]));
    Ok((exam.compare(Test::Probe, best.each_ref()), (0..by_depth[0].len()).map(point).collect()))
}
