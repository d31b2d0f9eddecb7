//! A snapshot's test chains as an evaluation set, and its signatures as head scores.

use ndarray::Axis;

use crate::{inspect::Subject, signatures::Queries, task::Encoding};
use data::{Result, error::require};
use hub::MAX_TEXTS;
use interp::diff::{Attended, EvalSet, Example, HeadValues, Target};

impl Subject<'_> {
    /// The snapshot's name as `diff` takes it, such as `run7@after-1`.
    pub fn name(&self) -> String {
        let about = self.about();
        format!("{}@{}", about.run, about.snapshot)
    }

    /// The first chains of the test set, with the loss on their supervised variables and the accuracy on the last of those.
    pub fn eval_set(&self, inputs: usize) -> Result<EvalSet> {
        require!(inputs <= MAX_TEXTS, "{inputs} chains are past the limit of {MAX_TEXTS}; choose fewer");
        let (supervised, mut examples) = (self.config().task.supervised, Vec::new());
        for batch in self.test_inputs(inputs).batches(self.config())? {
            let batch = batch?;
            for (input, labels) in batch.labels.outer_iter().enumerate() {
                examples.push(Example {
                    number: examples.len() + 1,
                    name: format!("chain {}", examples.len() + 1),
                    prompt: batch.prompt(input, 1..=supervised),
                    target: Target::Classes(
                        labels.iter().take(supervised).map(|&label| label as u32).collect(),
                    ),
                    answer: Some(supervised - 1..supervised),
                    subject: None,
                });
            }
        }
        let (source, measure) =
            (format!("test set {}", self.about().tested_on), format!("loss on a1 to a{supervised}"));
        let choices = self.config().answer_classes(&self.about().tested_on)?;
        let has_cls_and_sep = self.config().task.encoding == Encoding::Tokens;
        Ok(EvalSet {
            has_cls_and_sep,
            choices,
            accuracy_of: format!("a{supervised}"),
            ..EvalSet::new(source, measure, examples)
        })
    }

    /// Refuses a later snapshot whose tokens or classes mean something else.
    pub fn check_same_tokens(&self, later: &Subject<'_>) -> Result<()> {
        let [old, new] = [self.config(), later.config()];
        require!(
            old.task.encoding == new.task.encoding
                && old.story().group == new.story().group
                && old.task.variables == new.task.variables,
            "{} and {} differ in their encoding, group or variables, so their tokens mean different things; compare runs of one task",
            self.about().run,
            later.about().run
        );
        Ok(())
    }

    /// Every head's signatures on `inputs` test chains, and its attention pattern on the first chain.
    pub fn attended(&self, inputs: usize) -> Result<Attended> {
        let mut heads = Vec::new();
        for (summary, layer) in self.attention(&self.test_inputs(inputs))?.iter().zip(1..) {
            for head in 1..=summary.heads() {
                heads.push(HeadValues::new(layer, head, summary.signatures(Queries::of(Some(head), None))?));
            }
        }
        let vocabulary = self.config().vocabulary();
        let first = vocabulary.encode(&[self.test_chains()?.chain(0)])?;
        let patterns =
            self.patterns(&first)?.into_iter().map(|layer| layer.index_axis_move(Axis(0), 0)).collect();
        let special = first.clause.iter().map(|&clause| clause == 0).collect();
        Ok(Attended {
            heads,
            causal: self.config().model.causal,
            reads_text: false,
            text: vocabulary.input_text(&first, 0),
            special,
            tokens: vocabulary.position_labels(&first, 0),
            patterns,
        })
    }
}
