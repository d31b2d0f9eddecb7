//! Finding the direction that separates some labels at each layer, and testing whether the model uses it.

mod options;
mod report;

pub use self::{options::ProbeOptions, report::ProbeReport};
use super::{
    AnyModel, InputKind, PairsInput, Progress, Texts,
    common::{announce_time, text::quoted},
};
use data::{
    Result,
    error::usage,
    options::option,
    store::{OutputKind, Outputs},
};
use hub::Checkpoint;
use interp::{
    probe::{PairLabels, ProbeSet, Search, search},
    prompts::tokenize_pairs,
};
use lego::{causal::ChainPairs, inspect::Subject, task::Change};
use model::Model;

const PAIRS_OF_A_TASK: usize = 256;
const INPUTS_OF_A_RUN: usize = 512;

#[derive(Clone, Debug)]
pub enum ProbeInput {
    /// Texts with labels, or prompts with answers.
    Examples(Texts),
    Pairs(PairsInput),
}

/// Without an input, a run on text is probed for the answers to its test examples, and a LEGO run for the value of a
/// variable.
pub fn probe(
    model: AnyModel<'_>,
    input: Option<&ProbeInput>,
    options: &ProbeOptions,
    progress: &dyn Progress,
) -> Result<ProbeReport> {
    let (kind, has_pairs) = (model.input_kind(input.is_some()), matches!(input, Some(ProbeInput::Pairs(_))));
    options.check(kind, has_pairs)?;
    options.save.iter().try_for_each(|path| Outputs::default().check(path, OutputKind::Direction))?;
    let report = |name: String, model: &Model, set: ProbeSet| {
        let plan = Search {
            sites: &options.sites(model)?,
            method: options.method(has_pairs),
            sparse: options.sparse,
            steps: options.steps(),
            progress: &|share, stage| progress.report(share, stage),
            announce: &|operations| announce_time(progress, model, operations),
        };
        search(model, &set, &plan).map(|findings| ProbeReport::new(name, set, findings))
    };
    if let (InputKind::Chains, AnyModel::Snapshot(..)) = (kind, model) {
        let subject = model.subject(&options.chains)?;
        let about = subject.about();
        return report(
            format!("{}@{}", about.run, about.snapshot),
            subject.encoder().model(),
            of_chains(&subject, options)?,
        );
    }

    let checkpoint = model.pretrained()?;
    let set = match input {
        Some(ProbeInput::Pairs(pairs)) => of_pairs(checkpoint, pairs, options)?,
        Some(ProbeInput::Examples(texts)) => {
            ProbeSet::of_examples(checkpoint, texts, options.inputs, options.selection())?
        }
        None if kind == InputKind::Own => {
            let subject = text::watch::Subject::new(checkpoint, options.chains.on.as_deref())?;
            let examples = subject.examples(options.inputs.unwrap_or(INPUTS_OF_A_RUN))?;
            let source = format!("the test set of {}", subject.experience.name);
            ProbeSet::of_examples(checkpoint, &Texts::new(source, examples), None, options.selection())?
        }
        None => return Err(lack_of_input(checkpoint.source())),
    };
    if options.save.is_some() {
        set.two_labels()?;
    }
    let (label, tokens, read) = set.first();
    let [tokens, read] = [tokens, &read].map(|ids| quoted(checkpoint, ids));
    let first = format!("The first example, labelled {label:?}:\n  tokens  {tokens}\n  read    {read}");
    let mut report = report(checkpoint.source().to_owned(), &checkpoint.model, set)?;
    report.first_example = Some(first);
    report.saved = options
        .save
        .as_ref()
        .map(|path| report.findings.save(path, checkpoint, &report.set).map(|()| path.clone()));
    Ok(report)
}

/// The refusal of a pretrained model that is given nothing to probe for.
pub fn lack_of_input(model: &str) -> data::Error {
    usage!(
        "{model} is a pretrained model; give it labelled texts with {}, or {}",
        option("examples"),
        option("pairs")
    )
}

fn of_pairs(checkpoint: &Checkpoint, input: &PairsInput, options: &ProbeOptions) -> Result<ProbeSet> {
    let seed = options.seed.filter(|_| !matches!(input, PairsInput::Given(_)));
    let texts = input.texts(checkpoint, options.inputs, seed, PAIRS_OF_A_TASK)?;
    let mut pairs = tokenize_pairs(checkpoint, &texts)?;
    let has_groups = texts.pairs[0].columns.iter().any(|(name, _)| name == "group");
    if let Some(column) = options.group.as_deref().or(has_groups.then_some("group")) {
        pairs.set_groups(&texts.column(column)?);
    }
    let name = |answer: &[u32]| String::from_iter(answer.iter().map(|&id| checkpoint.class_name(id)));
    let mut set =
        ProbeSet::of_pairs(&checkpoint.model, &pairs, PairLabels::usual(&pairs, &name), options.selection())?;
    set.warnings.splice(0..0, checkpoint.warnings().iter().cloned());
    Ok(set)
}

/// Each test chain is paired with a copy that has another root, and so other values.
fn of_chains(subject: &Subject<'_>, options: &ProbeOptions) -> Result<ProbeSet> {
    let usual = ChainPairs::new(subject, Change::Root, options.inputs.unwrap_or(INPUTS_OF_A_RUN));
    let pairs = ChainPairs { target: options.target.unwrap_or(usual.target), ..usual }.prompts(subject)?;
    let story = subject.config().story();
    let name = |answer: &[u32]| story.group.names()[answer[0] as usize].clone();
    ProbeSet::of_pairs(subject.encoder().model(), &pairs, PairLabels::Answers(&name), options.selection())
}
