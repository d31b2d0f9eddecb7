//! A small set of modules that brings a skill back, beside moving all the weights part of the way.

use std::collections::{BTreeSet, HashSet};

use ndarray::ArrayView2;

use super::{Diff, Module, Repair, RepairMode, measure::Losses};
use data::{Result, random::stable_hash};

const TARGET_RECOVERY: f64 = 0.9;
/// The search stops dropping modules when this many in a row have proved to be needed.
const NEEDED_IN_A_ROW: usize = 3;
const INTERPOLATIONS: [f64; 4] = [0.25, 0.5, 0.75, 0.9];

impl Diff<'_> {
    /// Splits the examples into those that choose the repair and those that test it. Equal prompts stay together.
    fn halves(&self) -> (Vec<usize>, Vec<usize>) {
        let key = |index: usize| {
            stable_hash(self.eval_set.examples[index].prompt.slots().flatten().map(|&id| u64::from(id)))
        };
        let keys = BTreeSet::from_iter(self.eval_set.all().into_iter().map(key));
        let choosing = HashSet::<u64>::from_iter(keys.iter().copied().take(keys.len() / 2));
        self.eval_set.all().into_iter().partition(|&index| choosing.contains(&key(index)))
    }

    /// Takes the modules in the order of what each regains alone, until they regain enough together; then drops
    /// those that are not needed, the weakest first.
    fn search(
        &self,
        untouched: &Losses,
        alone: ArrayView2<'_, f32>,
        indices: &[usize],
    ) -> Result<Vec<Module>> {
        let sum = |losses: ndarray::ArrayView1<'_, f32>| {
            indices.iter().map(|&index| f64::from(losses[index])).sum::<f64>()
        };
        let mut ranked =
            Vec::from_iter(Module::all(self.before.model).into_iter().zip(alone.outer_iter().map(sum)));
        ranked.retain(|(module, _)| {
            self.weight_changes.get(module).is_some_and(|moved| moved.relative() > 0.0)
        });
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        let mut chosen = Vec::from_iter(ranked.into_iter().map(|(module, _)| module));
        let most = TARGET_RECOVERY * sum(untouched.before.view())
            + (1.0 - TARGET_RECOVERY) * sum(untouched.after.view());
        let is_enough = |modules: &[Module]| {
            let model = self.pairing.restored(|module| modules.contains(&module))?;
            self.eval_set.losses(&model, indices).map(|losses| sum(losses.view()) <= most)
        };
        let (mut short, mut enough) = (0, chosen.len());
        while enough - short > 1 {
            let tried = short.midpoint(enough);
            *if is_enough(&chosen[..tried])? { &mut enough } else { &mut short } = tried;
        }
        chosen.truncate(enough);
        (self.progress)(0.8);
        let mut needed = 0;
        for index in (0..enough.saturating_sub(1)).rev() {
            let fewer = [&chosen[..index], &chosen[index + 1..]].concat();
            (chosen, needed) = if is_enough(&fewer)? { (fewer, 0) } else { (chosen, needed + 1) };
            if needed == NEEDED_IN_A_ROW {
                break;
            }
        }
        chosen.sort_unstable();
        Ok(chosen)
    }

    /// `alone`, `[module, example]`, has the losses with one module restored, if anything was lost.
    pub(super) fn repair(
        &self,
        mode: &RepairMode,
        untouched: &Losses,
        alone: Option<ArrayView2<'_, f32>>,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Repair>> {
        let (modules, tested) = match (mode, alone, self.halves()) {
            (RepairMode::Given(modules), ..) => (modules.clone(), self.eval_set.all()),
            (RepairMode::Search, Some(alone), (choosing, testing))
                if untouched.is_worse(&choosing) && untouched.is_worse(&testing) =>
            {
                (self.search(untouched, alone, &choosing)?, testing)
            }
            (RepairMode::Search, Some(_), _) => {
                warnings.push(
                    "No repair was chosen, since that needs a loss on each half of the inputs; give more."
                        .to_owned(),
                );
                return Ok(None);
            }
            _ => return Ok(None),
        };
        (self.progress)(0.9);
        let (is_in, on) = (|module| modules.contains(&module), (untouched, &tested[..]));
        let names = Vec::from_iter(modules.iter().map(Module::to_string)).join(", ");
        let mut results =
            vec![self.restored_row((names, self.share_of(is_in)), |models| models.restored(is_in), on)?];
        for share in INTERPOLATIONS {
            let name = format!("all weights {:.0}% back", 100.0 * share);
            results.push(self.restored_row((name, 1.0), |models| models.interpolated(share), on)?);
        }
        Ok(Some(Repair {
            choosing_inputs: self.eval_set.inputs() - tested.len(),
            tested_inputs: tested.len(),
            modules,
            results,
        }))
    }
}
