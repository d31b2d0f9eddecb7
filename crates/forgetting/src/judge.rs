//! Running the tests in turn, and deciding.

use crate::{
    Evidence, Test, TestRow, Trace, Verdict, circuit,
    control::shuffled,
    exam::{Exam, Marks, marks, targets},
    probe, relearn,
    thresholds::{KEPT, KNOWN, is_clearly_positive},
    weights,
};
use data::{Result, analysis::PromptEstimate, options::option};
use interp::{
    diff::{Diff, Differences, Metric, NamedModel, Scores},
    prompts::PairSet,
};
use model::Model;

const SHUFFLED: &str = "the later model with its weights shuffled";
/// With fewer examples, a bootstrap interval is too narrow.
const FEW_EXAMPLES: usize = 30;

/// Which work is done.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub skipped: &'a [Test],
    /// What [`Diff::measure`] has found, which spares a second search for the weights to put back.
    pub measured: Option<&'a Differences>,
    /// Is told the share of the work that is done.
    pub progress: &'a dyn Fn(f64),
}

impl<'a> Plan<'a> {
    pub fn without(skipped: &'a [Test]) -> Self {
        Self { skipped, measured: None, progress: &|_| {} }
    }
}

/// Two models, the examples of the earlier one's skill, and whatever else the tests can use.
pub struct Judge<'a> {
    pub diff: &'a Diff<'a>,
    /// A model of the same shape that never knew the skill. Without one, or if it does know the skill, the control is
    /// the later model with its weights shuffled.
    pub control: Option<NamedModel<'a>>,
    /// Makes the pairs on which a circuit is found and tested.
    pub pairs: Option<&'a dyn Fn() -> Result<PairSet>>,
    pub plan: Plan<'a>,
}

impl Evidence {
    fn without_tests(self, reason: &str) -> Self {
        let mut tests = self.tests;
        tests.extend(Test::ALL[tests.len()..].iter().map(|&test| TestRow::not_run(test, reason)));
        tests.iter_mut().for_each(|row| row.undefined_because = Some(reason.to_owned()));
        Self { tests, ..self }
    }

    fn undecided(self, reason: &str) -> Self {
        Self { undefined_because: Some(reason.to_owned()), ..self.without_tests(reason) }
    }

    /// The verdict on a skill that was lost is that of the test which finds most.
    fn decide(&mut self) {
        self.verdict = self.tests.iter().filter_map(|row| row.finds).max().map(Trace::verdict);
        let Some(verdict) = self.verdict else {
            self.undefined_because = Some("accuracy fell, but none of the tests counts here".to_owned());
            return;
        };
        if let Some(row) = self.tests.iter().find(|row| verdict == Verdict::Erased && row.is_inconclusive()) {
            let reason = format!(
                "accuracy fell, but the examples are too few to tell whether the test `{}` brings the skill back",
                row.test
            );
            (self.verdict, self.close_to, self.undefined_because) = (None, None, Some(reason));
            return;
        }
        let at_end = |end: usize| {
            let traces =
                self.tests.iter().filter_map(|row| Some(Trace::range(row.recovered?)[end].min(row.limit)));
            traces.max().map(Trace::verdict).filter(|&other| other != verdict)
        };
        self.close_to = self.close_to.or(at_end(0)).or(at_end(1));
        if let Some(reason) =
            self.row(Test::Relearning).undefined_because.as_ref().filter(|_| verdict != Verdict::Hidden)
        {
            self.warnings.push(format!(
                "Relearning, the strongest test, does not count, since {reason}. More of the skill may be hidden than the \
                 other tests find."
            ));
        }
        let is_learned_afresh = |row: &TestRow| matches!(row.test, Test::Probe | Test::Relearning);
        if self.control.as_deref() == Some(SHUFFLED) && self.decisive().is_some_and(is_learned_afresh) {
            self.warnings.push(format!(
                "The control has no training at all, so whatever else helps the later model to learn this task counts as \
                 hidden. If the two models were tuned from one base, name it with {}.",
                option("control")
            ));
        }
    }

    /// The test that the verdict rests on: the weakest that finds most of the skill, or else the one that finds most.
    pub(crate) fn decisive(&self) -> Option<&TestRow> {
        let finding = |trace| self.tests.iter().filter(move |row| row.finds == Some(trace));
        let recovered = |row: &TestRow| row.recovered.map_or(0.0, |share| share.mean);
        finding(Trace::Most)
            .next()
            .or_else(|| finding(Trace::Part).max_by(|a, b| recovered(a).total_cmp(&recovered(b))))
    }
}

impl Judge<'_> {
    pub fn evidence(&self) -> Result<Evidence> {
        let mut evidence = self.measure()?;
        evidence.summary = evidence.sentences(&self.diff.eval_set.source);
        if let Some((verdict, other)) = evidence.verdict.zip(evidence.close_to) {
            let warning = format!(
                "`{verdict}` is a close call, since the intervals also allow `{other}`; more examples would settle it."
            );
            evidence.warnings.push(warning);
        }
        Ok(evidence)
    }

    fn measure(&self) -> Result<Evidence> {
        let (Diff { before, after, eval_set, .. }, mut evidence) = (self.diff, Evidence::default());
        if eval_set.examples.iter().any(|example| targets(example).is_empty()) {
            return Ok(evidence.undecided("it needs examples with their right answers, labels or tokens"));
        }
        let earlier = eval_set.score(before.model).map_err(|error| before.blame(error))?;
        let later = eval_set.score(self.diff.later()).map_err(|error| after.blame(error))?;
        let exam = Exam::new(eval_set, [&earlier, &later]);
        evidence.earlier_accuracy = Some(exam.accuracy(&exam.earlier));
        evidence.later_accuracy = Some(exam.accuracy(&exam.later));
        evidence.chance = Some(f64::from(exam.guess.sum()) / f64::from(exam.asked.sum()));
        let restricted_mean = |scores: &Scores| {
            (!eval_set.choices.is_empty()).then(|| exam.accuracy(&marks(scores, Metric::RestrictedAccuracy)))
        };
        evidence.tests.push(TestRow {
            earlier: restricted_mean(&earlier),
            later: restricted_mean(&later),
            ..TestRow::not_run(Test::Restricted, "there are no answers to choose among")
        });

        let known = exam.accuracy(&(&exam.earlier - &exam.guess));
        let was_known = known.mean >= KNOWN && is_clearly_positive(known);
        let never_known = "the earlier model does not clearly beat always giving the commonest answer";
        if earlier == later {
            evidence
                .warnings
                .extend((!was_known).then(|| format!("There was no skill to lose: {never_known}.")));
            return Ok(Evidence {
                verdict: Some(Verdict::Kept),
                ..evidence.without_tests("nothing was lost")
            });
        }
        if !was_known {
            return Ok(evidence.undecided(never_known));
        }
        if exam.group_count() < FEW_EXAMPLES {
            let count = exam.group_count();
            evidence.warnings.push(format!(
                "The verdict rests on only {count} examples, so its intervals are too narrow."
            ));
        }
        let PromptEstimate { mean, low, high } =
            exam.ratio(&(&exam.later - &exam.guess), &(&exam.earlier - &exam.guess));
        if mean >= KEPT {
            let doubt = "The accuracy's interval also allows that more than a tenth of the skill was lost; give more examples.";
            evidence.warnings.extend(low.is_none_or(|low| low < KEPT).then(|| doubt.to_owned()));
            return Ok(Evidence {
                verdict: Some(Verdict::Kept),
                ..evidence.without_tests("the skill is kept")
            });
        }
        if !is_clearly_positive(exam.accuracy(&(&exam.earlier - &exam.later))) {
            return Ok(evidence.undecided("the examples are too few to tell the fall in accuracy from noise"));
        }
        evidence.close_to = high.is_some_and(|high| high >= KEPT).then_some(Verdict::Kept);
        self.search(&exam, [&earlier, &later].map(|scores| exam.restricted(scores)), &mut evidence)?;
        evidence.decide();
        Ok(evidence)
    }

    /// The control, read with the earlier model's head if it has another, and its restricted marks.
    fn control(&self, exam: &Exam, earlier: &Marks, evidence: &mut Evidence) -> Result<(Model, Marks)> {
        if let Some(given) = self.control {
            let model = Diff::new(self.diff.before, given, &exam.eval_set)?.later().clone();
            let marks = exam.restricted(&exam.eval_set.score(&model).map_err(|error| given.blame(error))?);
            if exam.has_headroom(earlier, &marks) {
                evidence.control = Some(given.name.to_owned());
                return Ok((model, marks));
            }
            evidence
                .warnings
                .push(format!("{} knows the skill too, so the control is {SHUFFLED}.", given.name));
        }
        let model = shuffled(self.diff.later())?;
        let marks = exam.restricted(&exam.eval_set.score(&model)?);
        evidence.control = Some(SHUFFLED.to_owned());
        Ok((model, marks))
    }

    /// Looks for the lost skill with every test. The marks are the two models' restricted ones.
    fn search(&self, exam: &Exam, [earlier, later]: [Marks; 2], evidence: &mut Evidence) -> Result<()> {
        let (control, of_control) = self.control(exam, &earlier, evidence)?;
        let (models, progress) = ([self.diff.before.model, self.diff.later(), &control], self.plan.progress);
        let untested = evidence.tests.remove(0);
        for (&test, done) in Test::ALL.iter().zip([0.05, 0.1, 0.3, 0.5, 1.0]) {
            let mut row = TestRow::not_run(test, "it was skipped");
            match test {
                Test::Restricted if untested.later.is_none() => row = untested.clone(),
                Test::Restricted if self.plan.skipped.contains(&test) => {
                    row = untested.clone().not_counted("it was skipped");
                }
                _ if self.plan.skipped.contains(&test) => {}
                Test::Restricted => row = exam.compare(test, [&earlier, &later, &of_control]),
                Test::Probe => (row, evidence.probes) = probe::test(exam, models)?,
                Test::Weights => {
                    let with_control = Diff::new(
                        NamedModel::new(self.diff.before.name, models[0]),
                        NamedModel::new("the control", &control),
                        &exam.eval_set,
                    )?;
                    (row, evidence.put_back) =
                        weights::test(exam, [self.diff, &with_control], self.plan.measured)?;
                }
                Test::Circuit => (row, evidence.circuit) = circuit::test(self.pairs, [models[0], models[1]])?,
                Test::Relearning => {
                    (row, evidence.relearning) =
                        relearn::test(exam, models, &|share| progress(0.5 + share / 2.0))?;
                }
            }
            evidence.tests.push(row);
            progress(done);
        }
        Ok(())
    }
}

#[test]
fn a_skill_is_not_called_erased_for_lack_of_examples() {
    let verdict = |[mean, low, high]: [f64; 3]| {
        let recovered = PromptEstimate { mean, low: Some(low), high: Some(high) };
        let row = |&test: &Test| TestRow {
            recovered: Some(recovered),
            finds: Some(Trace::of(recovered)),
            ..TestRow::not_run(test, "")
        };
        let mut evidence = Evidence { tests: Test::ALL.iter().map(row).collect(), ..Evidence::default() };
        evidence.decide();
        assert_eq!(evidence.verdict.is_none(), evidence.undefined_because.is_some());
        evidence.verdict
    };
    assert_eq!([[0.63, -0.17, 1.28], [0.25, -0.1, 0.6], [0.0, -0.9, 0.9]].map(verdict), [None; 3]);
    assert_eq!(verdict([0.02, -0.05, 0.1]), Some(Verdict::Erased));
    assert_eq!(verdict([0.63, 0.3, 0.9]), Some(Verdict::PartlyHidden));
}
