//! The test examples on which a run's attention is followed, and the signatures that are measured on them.

use std::path::Path;

use serde_json::json;

use crate::Experience;
use data::{Result, error::usage};
use hub::Checkpoint;
use interp::{
    observe::{self, LayerSignatures, PatternCapture, Signature, Spans, check_signatures},
    prompts::Masks,
};
use model::{Model, Prompt};
use train::runs::FRAME_INPUTS;

impl Experience {
    /// The [sample](crate::ExampleSet::sample) of at most `count` test examples, as prompts with their spans.
    pub fn watched(&self, checkpoint: &Checkpoint, count: usize) -> Result<Vec<(Prompt, Spans)>> {
        let tokenized = |index| {
            let example = self.test.tokenized(index, checkpoint, Masks::Fixed)?;
            Ok((example.sequence.prompt, example.spans))
        };
        self.test.sample(count).into_iter().map(tokenized).collect()
    }
}

/// A config's own signatures, and then those of its generators that have other names.
pub fn with_usual_signatures(
    own: &[Signature],
    usual: impl IntoIterator<Item = Signature>,
) -> Vec<Signature> {
    let mut all = own.to_vec();
    for signature in usual {
        if all.iter().all(|known| known.name != signature.name) {
            all.push(signature);
        }
    }
    all
}

pub(crate) fn prompts_of(inputs: &[(Prompt, Spans)]) -> Vec<Prompt> {
    inputs.iter().map(|(prompt, _)| prompt.clone()).collect()
}

#[derive(Clone, Debug)]
struct WatchedSet {
    name: String,
    inputs: Vec<(Prompt, Spans)>,
    in_frames: Vec<Prompt>,
}

/// What training needs to log signatures and to save captures.
#[derive(Clone, Debug)]
pub struct Watched {
    sets: Vec<WatchedSet>,
    signatures: Vec<Signature>,
    separator: Option<u32>,
}

impl Watched {
    /// Watches `inputs` test examples of each fitted experience. Refuses a signature of the config that would have no
    /// value on them.
    pub fn new(
        checkpoint: &Checkpoint,
        experiences: &[Experience],
        own: &[Signature],
        inputs: usize,
    ) -> Result<Self> {
        let set = |experience: &Experience| {
            Ok(WatchedSet {
                name: experience.name.clone(),
                inputs: experience.watched(checkpoint, inputs)?,
                in_frames: prompts_of(&experience.watched(checkpoint, FRAME_INPUTS)?),
            })
        };
        let sets = experiences.iter().map(set).collect::<Result<Vec<_>>>()?;
        check_signatures(own, sets.iter().flat_map(|set| &set.inputs), checkpoint.model.is_causal())?;
        let usual = experiences.iter().flat_map(|experience| experience.signatures.iter().cloned());
        let signatures = with_usual_signatures(own, usual);
        Ok(Self { sets, signatures, separator: checkpoint.tokenizer.separator_id() })
    }

    fn set(&self, name: &str) -> Result<&WatchedSet> {
        self.sets.iter().find(|set| set.name == name).ok_or_else(|| usage!("there is no test set `{name}`"))
    }

    /// Each layer's signatures and general scores on a test set. Every set gives the same columns.
    pub fn signatures(&self, model: &Model, set: &str) -> Result<Vec<LayerSignatures>> {
        observe::signatures(model, &self.set(set)?.inputs, &self.signatures, self.separator)
    }

    fn captured(&self, set: &str, inputs: usize) -> Result<Vec<Prompt>> {
        let set = self.set(set)?;
        Ok(if inputs == FRAME_INPUTS { set.in_frames.clone() } else { prompts_of(&set.inputs) })
    }

    /// Saves a model's attention at a step. `inputs` is a frame's number of examples, or else that of
    /// [`Watched::new`]. The checkpoint only spells the tokens.
    pub fn save_capture(
        &self,
        path: &Path,
        step: u64,
        model: &Model,
        checkpoint: &Checkpoint,
        set: &str,
        inputs: usize,
    ) -> Result<()> {
        let info = json!({ "step": step, "tested_on": set });
        PatternCapture::write(path, model, &self.captured(set, inputs)?, &|ids| checkpoint.tokens(ids), info)
    }

    /// The size of the file that [`Watched::save_capture`] writes, or a little more.
    pub fn capture_bytes(&self, model: &Model, set: &str, inputs: usize) -> Result<u64> {
        Ok(PatternCapture::bytes(model.layers(), model.heads(), &self.captured(set, inputs)?))
    }
}
