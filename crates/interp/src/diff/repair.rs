//! Choosing a repair. Each method is fitted on half of the inputs, and the other half decides among them.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Diff, HeadBias, Metric, Remedy, Repair, RepairMethod, RepairMode, RestoredRow, Scores,
    gap::Gap,
    head_bias::correctable,
    merit::{LEAST_RECOVERY, Merit, best},
};
use data::{Result, error::usage};

/// The shares of the way back, in percent, that are always shown. The search starts from them.
const INTERPOLATIONS: [u8; 4] = [25, 50, 75, 90];
/// The search then tries these distances to either side of its best share.
const REFINEMENTS: [u8; 2] = [10, 5];

/// Inputs of the old skill and of any new one, each with the metric that it is judged by.
#[derive(Clone, Copy)]
pub(super) struct Skills<'a> {
    pub old: (&'a Gap, Metric),
    pub new: Option<(&'a Gap, Metric)>,
}

impl Diff<'_> {
    /// The repaired model's scores on the old skill, and on any new one.
    fn try_remedy(&self, remedy: &Remedy, skills: Skills<'_>) -> Result<(Scores, Option<Scores>)> {
        let mut model = self.pairing.repaired(remedy)?;
        let old = skills.old.0.eval_set.score(&model)?;
        let Some(((gap, _), new)) = skills.new.zip(self.new_skill.as_ref()) else { return Ok((old, None)) };
        if self.before.has_other_head(self.after) {
            drop(model);
            model = new.pairing.repaired(remedy)?;
        }
        Ok((old, Some(gap.eval_set.score(&model)?)))
    }

    fn merit(&self, remedy: &Remedy, skills: Skills<'_>, old: &Scores, new: Option<&Scores>) -> Merit {
        let shares = |metric: Option<Metric>| {
            let closed = |((gap, own), scores): ((&Gap, Metric), &Scores)| {
                gap.share_closed(scores, metric.unwrap_or(own))
            };
            (closed((skills.old, old)).unwrap_or(0.0), skills.new.zip(new).and_then(closed))
        };
        Merit::new(shares(None), shares(Some(Metric::Loss)), self.distance(remedy))
    }

    pub(super) fn row(
        &self,
        remedy: &Remedy,
        skills: Skills<'_>,
        old: &Scores,
        new: Option<&Scores>,
    ) -> RestoredRow {
        let (lost, new) = (skills.old.0, skills.new.zip(new));
        RestoredRow {
            restored: remedy.to_string(),
            method: remedy.method(),
            share: self.share_changed(remedy),
            distance: self.distance(remedy),
            value: lost.eval_set.value(old),
            accuracy: old.mean(Metric::Accuracy),
            recovery: lost.closed_by(old, Metric::Loss),
            accuracy_recovery: lost.closed_by(old, Metric::Accuracy),
            cost: new.and_then(|((gap, _), scores)| scores.gain_over(&gap.better, Metric::Loss)),
            new_accuracy: new.and_then(|(_, scores)| scores.mean(Metric::Accuracy)),
            retained: new.and_then(|((gap, metric), scores)| gap.closed_by(scores, metric)),
        }
    }

    /// What a remedy regains and costs.
    pub(super) fn restored_row(&self, remedy: &Remedy, skills: Skills<'_>) -> Result<RestoredRow> {
        let (old, new) = self.try_remedy(remedy, skills)?;
        Ok(self.row(remedy, skills, &old, new.as_ref()))
    }

    /// The share of the way back, in percent, that does best on these inputs.
    fn fit_interpolation(&self, skills: Skills<'_>) -> Result<u8> {
        let (mut merits, mut shares, mut chosen) = (BTreeMap::new(), INTERPOLATIONS.to_vec(), 0);
        for next in REFINEMENTS.into_iter().chain([0]) {
            shares.retain(|percent| *percent < 100 && !merits.contains_key(percent));
            for percent in shares {
                let remedy = Remedy::Interpolation(percent.into());
                let (old, new) = self.try_remedy(&remedy, skills)?;
                merits.insert(percent, self.merit(&remedy, skills, &old, new.as_ref()));
            }
            chosen = best(merits.clone()).unwrap_or(chosen);
            shares = vec![chosen - next, chosen + next];
        }
        Ok(chosen)
    }

    /// The bias that can be corrected, or why there is none.
    pub(super) fn bias_to_correct(&self) -> Result<&'static str> {
        if self.before.has_other_head(self.after) {
            return Err(usage!(
                "the head's bias cannot be corrected, since the later model has another head"
            ));
        }
        correctable(self.later()).ok_or_else(|| {
            usage!("the head's bias cannot be corrected, since neither the last matrix nor the final norm has one")
        })
    }

    /// Each method's candidates. `alone` has the scores on the old inputs with one module restored.
    fn fit(&self, methods: &[RepairMethod], skills: Skills<'_>, alone: &[Scores]) -> Result<Vec<Remedy>> {
        let ((lost, metric), mut remedies) = (skills.old, Vec::new());
        for method in methods {
            match method {
                RepairMethod::Parts => remedies.push(Remedy::Parts(self.search(lost, metric, alone)?)),
                RepairMethod::Interpolation => {
                    let shares = BTreeSet::from_iter(
                        INTERPOLATIONS.into_iter().chain([self.fit_interpolation(skills)?]),
                    );
                    remedies.extend(shares.into_iter().map(|percent| Remedy::Interpolation(percent.into())));
                }
                RepairMethod::Bias => {
                    let Ok(parameter) = self.bias_to_correct() else { continue };
                    let new = skills.new.map(|(gap, _)| &gap.eval_set);
                    remedies.extend(
                        HeadBias::fit(parameter, &self.pairing, &lost.eval_set, new)?
                            .into_iter()
                            .map(Remedy::Bias),
                    );
                }
            }
            (self.progress)(0.8 + 0.05 * *method as u8 as f64);
        }
        Ok(remedies)
    }

    /// Tests remedies on inputs that did not fit them. With no `choosing_inputs`, the first remedy is the user's choice.
    fn compare(
        &self,
        mut remedies: Vec<Remedy>,
        skills: Skills<'_>,
        choosing_inputs: usize,
    ) -> Result<Repair> {
        let (mut results, mut merits) = (Vec::new(), Vec::new());
        for remedy in &remedies {
            let (old, new) = self.try_remedy(remedy, skills)?;
            merits.push(self.merit(remedy, skills, &old, new.as_ref()));
            results.push(self.row(remedy, skills, &old, new.as_ref()));
        }
        let chosen = best(merits.into_iter().enumerate()).filter(|_| choosing_inputs > 0).unwrap_or(0);
        let ((lost, metric), gained) = (skills.old, skills.new.map(|(gap, _)| gap));
        let end = |name: &str, percent: f64, old: &Scores, new: Option<&Scores>| RestoredRow {
            restored: name.to_owned(),
            ..self.row(&Remedy::Interpolation(percent), skills, old, new)
        };
        Ok(Repair {
            modules: if let Remedy::Parts(modules) = &remedies[0] { modules.clone() } else { Vec::new() },
            choosing_inputs,
            tested_inputs: lost.eval_set.inputs(),
            judged_by: metric,
            new_judged_by: skills.new.filter(|(gap, metric)| gap.exists(*metric)).map(|(_, metric)| metric),
            earlier: end("the earlier model", 100.0, &lost.better, gained.map(|gap| &gap.worse)),
            later: end("the later model", 0.0, &lost.worse, gained.map(|gap| &gap.better)),
            results,
            best: chosen,
            remedy: remedies.swap_remove(chosen),
            left_out: None,
        })
    }

    /// `alone` has the scores with one module restored, if anything was lost.
    pub(super) fn repair(
        &self,
        mode: &RepairMode,
        skills: Skills<'_>,
        alone: Option<&[Scores]>,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Repair>> {
        let (methods, alone) = match (mode, alone) {
            (RepairMode::Given(given), _) => {
                let others = INTERPOLATIONS.map(|percent| Remedy::Interpolation(percent.into()));
                let remedies =
                    [given.clone()].into_iter().chain(others.into_iter().filter(|other| other != given));
                return self.compare(remedies.collect(), skills, 0).map(Some);
            }
            (RepairMode::Search, Some(alone)) => (RepairMethod::ALL, alone),
            (RepairMode::Only(method), Some(alone)) => (std::slice::from_ref(method), alone),
            _ => return Ok(None),
        };
        let ((lost, metric), gained) = (skills.old, skills.new.map(|(gap, metric)| (gap.halves(), metric)));
        let halves = lost.halves();
        if !halves.iter().all(|half| half.exists(metric)) {
            warnings.push(
                "No repair was chosen, since that needs a loss on each half of the inputs; give more."
                    .to_owned(),
            );
            return Ok(None);
        }
        let [choosing, held_out] = [0, 1].map(|half| Skills {
            old: (&halves[half], metric),
            new: (gained.as_ref().map(|(halves, metric)| (&halves[half], *metric)))
                .filter(|(gap, _)| gap.eval_set.inputs() > 0),
        });
        let [indices, _] = lost.eval_set.halves();
        let alone = Vec::from_iter(alone.iter().map(|scores| scores.select(&indices)));
        let repair = self.compare(self.fit(methods, choosing, &alone)?, held_out, indices.len())?;
        warnings.extend(repair.warning());
        let left_out = self.bias_to_correct().err().filter(|_| *mode == RepairMode::Search);
        Ok(Some(Repair { left_out: left_out.map(|reason| reason.to_string()), ..repair }))
    }
}

impl Repair {
    /// Says so if even the best repair is poor.
    fn warning(&self) -> Option<String> {
        let row = &self.results[self.best];
        let regained =
            if self.judged_by == Metric::Loss { row.recovery } else { row.accuracy_recovery }?.mean;
        match row.retained.map(|retained| 1.0 - retained.mean) {
            _ if regained < LEAST_RECOVERY => Some(format!(
                "The best repair regains only {regained:.2} of the lost {}, on the inputs that did not fit it.",
                self.judged_by
            )),
            Some(given_up) if given_up > LEAST_RECOVERY => Some(format!(
                "The best repair regains {regained:.2} of the old skill, but gives up {given_up:.2} of the new one; \
                 training with replay may keep both."
            )),
            _ => None,
        }
    }
}
