//! What a dictionary is trained and measured on: the user's texts, a run's own examples, or LEGO chains.

use super::DictionaryOptions;
use crate::jobs::Progress;
use data::{Result, interrupt, options::refuse};
use dictionary::{DividedTexts, PromptStore, Settings, divide_texts};
use hub::Checkpoint;
use interp::{
    dictionary::{Fit, SparseCoder, fit_without_loss, measure_fits, skipped_tokens},
    diff::EvalSet,
    prompts::{Corpus, ExampleKind, LeftOut, Reason, Texts},
};
use lego::{
    inspect::Subject,
    task::{Dataset, Split},
};
use model::{Model, Prompt, Site};

/// Chains are encoded this many at a time.
const CHAINS: usize = 256;
/// A run's own examples are held in memory while they are tokenised.
const MAX_OWN_TOKENS: usize = 50_000_000;
const MAX_OWN_EXAMPLES: usize = 1_000_000;

pub(super) enum HeldOut {
    Scored(Box<EvalSet>),
    /// For a model without a head, which has no loss.
    Unscored(Vec<Prompt>),
}

impl HeldOut {
    pub fn measure(&self, model: &Model, sites: [Site; 2], coders: &[&SparseCoder]) -> Result<Vec<Fit>> {
        match self {
            Self::Scored(eval_set) => measure_fits(model, eval_set, sites, coders),
            Self::Unscored(prompts) => {
                coders.iter().map(|coder| fit_without_loss(model, prompts, sites, coder)).collect()
            }
        }
    }

    /// The number of inputs, and the name of their loss.
    pub fn about(&self) -> (usize, Option<String>) {
        match self {
            Self::Scored(eval_set) => (eval_set.inputs(), Some(eval_set.measure.clone())),
            Self::Unscored(prompts) => (prompts.len(), None),
        }
    }
}

pub(super) struct Inputs {
    /// What the report calls the training data.
    pub source: String,
    pub training: PromptStore,
    pub held_out: HeldOut,
    pub left_out: LeftOut,
    pub warnings: Vec<String>,
}

impl Inputs {
    /// Without texts, a run on text has the training examples of one experience.
    pub fn of_texts(
        checkpoint: &Checkpoint,
        texts: Option<Corpus>,
        (options, settings): (&DictionaryOptions, &Settings),
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (has_texts, wanted) = (texts.is_some(), [settings.tokens_to_read(), options.held_out_tokens()]);
        let corpus = texts.map_or_else(|| own_examples(checkpoint, options, wanted[0] + wanted[1]), Ok)?;
        let (source, report) =
            (corpus.source.clone(), |share: f64| progress.report(share.min(1.0), "reading the texts"));
        let DividedTexts { training, held_out, left_out, is_whole } =
            divide_texts(checkpoint, corpus, options.context(has_texts), wanted, &report)?;
        let mut warnings = checkpoint.warnings().to_vec();
        let (long, context) =
            (left_out.count(Reason::TooLong), options.context(has_texts).min(checkpoint.numbering.limit));
        warnings.extend((long > 0).then(|| {
            format!(
                "In {source}, {long} inputs were left out: they have more than {context} tokens, and an input with an \
                 answer or spans cannot be split."
            )
        }));
        warnings.extend((has_texts && !is_whole).then(|| {
            format!(
                "Only the first {} tokens of {source} were read, so the training and held-out texts come from that part. \
                 If the texts are sorted, shuffle them.",
                training.tokens
            )
        }));
        let (mut examples, prompts): (Vec<_>, Vec<_>) = held_out.into_iter().unzip();
        // A label is true of a whole text, and perhaps of no piece. A classifier is then scored against itself.
        for example in examples.iter_mut().filter(|_| left_out.count(Reason::Split) > 0) {
            if matches!(example.kind, ExampleKind::Label(_)) {
                example.kind = ExampleKind::Whole;
            }
        }
        let held_out = match checkpoint.model.output() {
            Ok(_) => HeldOut::Scored(EvalSet::of_texts(checkpoint, &source, &examples)?.into()),
            Err(_) => HeldOut::Unscored(prompts),
        };
        Ok(Self { source, training, held_out, left_out, warnings })
    }

    /// Training chains of the subject's set, and its test chains.
    pub fn of_chains(
        subject: &Subject<'_>,
        options: &DictionaryOptions,
        settings: &Settings,
    ) -> Result<Self> {
        refuse(&[("context", options.context.is_some())], "is for texts, and a LEGO run reads chains")?;
        let skipped = skipped_tokens(subject.encoder().model());
        let (config, about, mut training) = (subject.config(), subject.about(), PromptStore::new(skipped)?);
        let (story, vocabulary) = (config.story(), config.vocabulary());
        let graph = &story.test_set(&about.tested_on)?.graph;
        let chains = Dataset::new(&story, graph, Split::Train, config.seed, config.task.length)?;
        let each = config.task.encoding.positions(config.task.length).saturating_sub(skipped).max(1);
        let count = settings.tokens.div_ceil(each);
        for first in (0..count).step_by(CHAINS) {
            interrupt::check()?;
            let batch = vocabulary.encode(&chains.chains(first..count.min(first + CHAINS)))?;
            (0..batch.inputs()).try_for_each(|input| training.add(&batch.prompt(input, 1..=1)))?;
        }
        let held_out = HeldOut::Scored(subject.eval_set(options.held_out_tokens().div_ceil(each))?.into());
        let source = format!("the training chains of {}", about.tested_on);
        Ok(Self { source, training, held_out, left_out: LeftOut::default(), warnings: about.warnings })
    }
}

/// Training examples of a run's experience with about this many tokens, drawn from all over the set.
fn own_examples(checkpoint: &Checkpoint, options: &DictionaryOptions, tokens: usize) -> Result<Corpus> {
    let experience = text::watch::Subject::new(checkpoint, options.on.as_deref())?.experience;
    let (source, mut set) = (format!("the training examples of {}", experience.name), experience.train);
    set.fit(checkpoint)?;
    let each = (set.tokens() as usize / set.len()).saturating_sub(skipped_tokens(&checkpoint.model)).max(1);
    let indices = set.sample(tokens.min(MAX_OWN_TOKENS).div_ceil(each).min(MAX_OWN_EXAMPLES));
    let examples = indices.into_iter().map(|index| set.example(index)).collect::<Result<_>>()?;
    Ok(Texts::new(source, examples).into())
}
