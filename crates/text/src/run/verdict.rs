//! Whether what a model that reads text has lost is erased or hidden.

use super::Run;
use crate::watch::Subject;
use data::Result;
use forgetting::{Evidence, Judge, Plan, Test, snapshot_before};
use hub::{Checkpoint, Loading};
use interp::{
    diff::{Diff, EvalSet},
    prompts::{PairSet, tokenize_pairs},
};
use train::runs::Pick;

/// Half of them choose the circuit.
const PAIRS: usize = 64;
/// The test examples of a study's table.
const EXAMPLES: usize = 256;

/// The skill that the earlier model had.
pub struct OldSkill<'a> {
    pub earlier: &'a Checkpoint,
    /// The experience whose test examples measure the skill, if they are a run's.
    pub subject: Option<&'a Subject<'a>>,
}

impl OldSkill<'_> {
    /// The snapshot of the earlier model's run from before the skill was trained. It may have been deleted to save space.
    fn own_control(&self) -> Option<Checkpoint> {
        let run = Run::of(self.earlier).ok()??;
        let index = self.subject.map_or(Ok(0), |subject| run.index_of(&subject.experience.name)).ok()?;
        run.checkpoint(Pick::Step(snapshot_before(run.snapshots(), index + 1)?.step), self.earlier.loading())
            .ok()
    }

    /// `diff` compares the earlier model with a later one on the examples.
    pub fn verdict(&self, diff: &Diff<'_>, control: Option<&Checkpoint>, plan: Plan<'_>) -> Result<Evidence> {
        let own = control.is_none().then(|| self.own_control()).flatten();
        let pairs = self.subject.map(|subject| {
            move || tokenize_pairs(self.earlier, &subject.experience.pairs(self.earlier, PAIRS, 1)?)
        });
        let judge = Judge {
            diff,
            control: control.or(own.as_ref()).map(Into::into),
            pairs: pairs.as_ref().map(|pairs| pairs as &dyn Fn() -> Result<PairSet>),
            plan,
        };
        judge.evidence()
    }
}

impl Run {
    /// The verdict on experience 1 after experience 2.
    pub(crate) fn verdict(&self, skipped: &[Test]) -> Result<Evidence> {
        let open = |experience| self.checkpoint(Pick::After(experience), Loading::default());
        let (earlier, later) = (open(1)?, open(2)?);
        let mut experience = self.experiences()?[0].clone();
        experience.test.fit(&earlier)?;
        let subject = Subject { checkpoint: &earlier, run: self.clone(), experience };
        let examples = subject.examples(EXAMPLES)?;
        let eval_set = EvalSet::of_texts(&earlier, &subject.experience.name, &examples)?;
        let diff = Diff::new((&earlier).into(), (&later).into(), &eval_set)?;
        let skill = OldSkill { earlier: &earlier, subject: Some(&subject) };
        skill.verdict(&diff, None, Plan::without(skipped))
    }
}
