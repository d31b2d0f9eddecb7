//! One snapshot of a run on text, and the experience that it is measured on.

use crate::{Experience, Run};
use data::{
    Result,
    error::{require, usage},
    options::option,
};
use hub::Checkpoint;
use interp::{
    observe::{Signature, Spans},
    prompts::TextExample,
};
use model::Prompt;
use train::runs::Pick;

#[derive(Debug)]
pub struct Subject<'a> {
    pub checkpoint: &'a Checkpoint,
    pub run: Run,
    /// Its test set is fitted to the checkpoint.
    pub experience: Experience,
}

impl<'a> Subject<'a> {
    /// `on` is an experience's name or number; by default, it is the one that was being trained at the snapshot.
    pub fn new(checkpoint: &'a Checkpoint, on: Option<&str>) -> Result<Self> {
        let (run, snapshot) = Run::of(checkpoint)?.zip(checkpoint.snapshot.as_ref()).ok_or_else(|| {
            usage!(
                "{} is no run on text, so it has no test examples; give it texts or pairs",
                checkpoint.source()
            )
        })?;
        let index =
            on.map_or_else(|| run.index_at(run.snapshot(Pick::Step(snapshot.step))?), |on| run.index_of(on))?;
        let mut experience = run.experiences()?[index].clone();
        experience.test.fit(checkpoint)?;
        Ok(Self { checkpoint, run, experience })
    }

    /// At most `count` test examples, spread over the set.
    pub fn examples(&self, count: usize) -> Result<Vec<TextExample>> {
        require!(count > 0, "{} must be at least 1", option("inputs"));
        let test = &self.experience.test;
        test.sample(count).into_iter().map(|index| test.example(index)).collect()
    }

    /// The same examples as prompts with their spans. By default they are those of the run's `signatures.csv`.
    pub fn watched(&self, count: Option<usize>) -> Result<Vec<(Prompt, Spans)>> {
        require!(count != Some(0), "{} must be at least 1", option("inputs"));
        self.experience.watched(self.checkpoint, count.unwrap_or(self.run.config().record.inputs))
    }

    /// Those of the run's signatures that have a value on some inputs.
    pub fn signatures_on(&self, inputs: &[(Prompt, Spans)]) -> Result<Vec<Signature>> {
        let mut defined = Vec::new();
        for signature in self.run.config().all_signatures() {
            if signature.has_value_on(inputs, self.checkpoint.model.is_causal())? {
                defined.push(signature);
            }
        }
        Ok(defined)
    }
}
