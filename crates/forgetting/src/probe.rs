//! Fresh linear probes for the answer at each depth, cross-validated.

use tch::Tensor;

use crate::{
    CurvePoint, Test, TestRow,
    exam::{Exam, Marks, answer, ranks},
};
use data::{Result, interrupt};
use interp::probe::{cross_validate, read_vectors};
use model::{Model, Prompt, Site};

const FOLDS: usize = 5;
const MOST_EXAMPLES: usize = 1024;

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

/// For each depth, the marks of probes on examples that they were not fitted on.
fn probed(model: &Model, exam: &Exam, prompts: &[Prompt], classes: &[usize]) -> Result<Vec<Marks>> {
    let folds = Vec::from_iter((0..FOLDS).map(|fold| exam.indices(|group| group % FOLDS == fold)));
    let at_depth = |stream: &Tensor| {
        interrupt::check()?;
        let mut marks = Marks::zeros(classes.len());
        for (index, class) in cross_validate(stream, classes, &folds)? {
            marks[index] = f32::from(class == classes[index]);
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
    let classes = ranks(&answers);
    let class_count = classes.iter().max().map_or(0, |last| last + 1);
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
