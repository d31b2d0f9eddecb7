//! A probe's inputs from examples that have a label or an answer. Examples of different labels are coupled,
//! within their group if possible.

use std::collections::{BTreeSet, HashMap, HashSet};

use rand::seq::{SliceRandom, index};

use super::{
    Split,
    partners::partners,
    set::{Couple, Item, ProbeSet, Selection, without_sink},
};
use crate::{
    causal::{Objective, Portion},
    observe::Spans,
    prompts::{ExampleKind, Masks, Pair, TextPrompt, TextUse, Texts, one_spelling, tokens_in},
};
use data::{
    Result,
    error::{require, usage},
    names::normal,
    options::option_with,
    random::{Purpose, stable_hash, stream},
};
use hub::{Checkpoint, blame};
use model::{Output, Prompt};

/// The span of all of an example's words.
const WORDS: &str = "prompt";
const SHOWN_SPELLINGS: usize = 5;

fn hash(name: &str) -> u64 {
    stable_hash(one_spelling(name).bytes().map(u64::from))
}

/// An example as the model reads it.
struct Labelled {
    name: String,
    prompt: Prompt,
    spans: Spans,
    label: String,
    group: Option<u64>,
    is_answered: bool,
    /// Whether the prompt's last characters are lost to a token that reaches into the answer.
    is_cut: bool,
    /// The tokens or the class by which the model would give the label, if it can.
    answer: Option<Vec<u32>>,
}

impl Labelled {
    fn new(checkpoint: &Checkpoint, text: TextPrompt, number: usize) -> Result<Self> {
        let TextPrompt { example, prompt, offsets, .. } = text;
        let (name, output) = (example.name(number), checkpoint.model.output().ok());
        // Examples about one subject with one label are wordings of one fact.
        let fact = |label: &str| example.subject().map(|subject| stable_hash([subject, hash(label)]));
        let group = |label: &str| example.group.as_deref().map(hash).or_else(|| fact(label));
        match &example.kind {
            ExampleKind::Label(label) => {
                let mut spans = Spans::new();
                for (span, bytes) in &example.spans {
                    spans.entry(span.clone()).or_default().push(tokens_in(bytes, &offsets).collect());
                }
                spans
                    .entry(WORDS.to_owned())
                    .or_insert(vec![tokens_in(&(0..usize::MAX), &offsets).collect()]);
                // A probe's labels need not be among those of a classifier.
                let scored = (output == Some(Output::SequenceLabel))
                    .then(|| example.tokenize(checkpoint, &name, Masks::Fixed));
                let answer = scored.and_then(Result::ok).map(|scored| scored.targets);
                Ok(Self {
                    name,
                    prompt,
                    spans,
                    label: label.clone(),
                    group: group(label),
                    is_answered: false,
                    is_cut: false,
                    answer,
                })
            }
            ExampleKind::Answer { start } if *start < example.text.len() => {
                let scored = example.tokenize(checkpoint, &name, Masks::Fixed)?;
                let mut prompt = scored.prompt;
                if output == Some(Output::NextToken) {
                    prompt.branches[prompt.readouts[0] + 1..].fill(1);
                }
                let label = example.prompt_and_answer().1.to_owned();
                Ok(Self {
                    name,
                    prompt: prompt.without_answers(),
                    spans: scored.spans,
                    group: group(&label),
                    label,
                    is_answered: true,
                    is_cut: !checkpoint.chat
                        && scored.offsets.iter().any(|bytes| bytes.start < *start && *start < bytes.end),
                    answer: Some(scored.targets),
                })
            }
            _ => Err(usage!(
                "{name} has no label; give each row `text` and `label`, or `prompt` and `answer`. Other columns can be \
                 mapped, as with {}",
                option_with("columns", "label=sentiment")
            )),
        }
    }

    fn prompt_hash(&self) -> u64 {
        stable_hash(self.prompt.tokens.iter().map(|&token| u64::from(token)))
    }

    /// The tokens of a span or of a portion of one, or else those at which the model answers.
    fn tokens(&self, span: Option<&str>) -> Result<Vec<usize>> {
        let Some(typed) = span else { return Ok(self.prompt.readouts.clone()) };
        let find = |name: &str| {
            let loose = |name: &str| normal(&name.trim().replace(' ', "_"));
            let (_, pieces) = self.spans.iter().find(|(known, _)| loose(known) == loose(name))?;
            Some(Vec::from_iter(
                pieces.concat().into_iter().filter(|&index| index < self.prompt.tokens.len()),
            ))
        };
        let tokens = match (find(typed), typed.rsplit_once(':')) {
            (None, Some((span, portion))) => portion.parse::<Portion>()?.of(&find(span).unwrap_or_default()),
            (tokens, _) => tokens.unwrap_or_default(),
        };
        require!(
            !tokens.is_empty(),
            "{} has no token in a span `{typed}` of its prompt; name the span in every row, or choose `{WORDS}` for all words",
            self.name
        );
        Ok(tokens)
    }
}

/// The reason that the model gives no one answer to every example, if there is one.
fn lack_of_answer(checkpoint: &Checkpoint, examples: &[Labelled]) -> Option<&'static str> {
    match checkpoint.model.output() {
        Err(_) => Some("the model has no output head"),
        Ok(Output::TokenLabel) => Some("the model labels each token, and pairs must say which token to read"),
        Ok(_) => examples
            .iter()
            .any(|one| one.prompt.readouts.is_empty())
            .then_some("some text has no mask for the model to fill"),
    }
}

/// Refuses answers of several lengths for a masked model, whose prompt has a mask for each token of its answer.
fn require_equal_masks(examples: &[Labelled]) -> Result<()> {
    let mut answered =
        examples.iter().filter(|one| one.is_answered).map(|one| (&one.name, one.prompt.readouts.len()));
    let Some((first, length)) = answered.next() else { return Ok(()) };
    answered.try_for_each(|(name, own)| {
        require!(
            own == length,
            "the answers of {first} and {name} have {length} and {own} tokens, so the number of masks would tell a probe the \
             answer; give answers of one length, or rows of `label` and a `text` with one mask"
        );
        Ok(())
    })
}

/// Refuses prompts that lose their end to only some of the answers, since a probe could read the answer from that.
fn require_equal_ends(examples: &[Labelled]) -> Result<()> {
    let first = |is_cut| examples.iter().find(|one| one.is_answered && one.is_cut == is_cut);
    let Some((cut, whole)) = first(true).zip(first(false)) else { return Ok(()) };
    Err(usage!(
        "one token joins the prompt to the answer in {}, but not in {}, which could tell a probe the answer; end each prompt \
         without a space, and begin each answer with one",
        cut.name,
        whole.name
    ))
}

/// Leaves out the answers that are too rare to be in every split, unless fewer than two others would remain. A rare
/// label is refused instead, as it is more often a slip. Returns a warning.
fn leave_out_rare_answers(source: &str, examples: &mut Vec<Labelled>) -> Option<String> {
    let mut cases = HashMap::<String, HashSet<u64>>::new();
    for example in examples.iter().filter(|example| example.is_answered) {
        cases
            .entry(example.label.clone())
            .or_default()
            .insert(example.group.unwrap_or(example.prompt_hash()));
    }
    let (answers, all) = (cases.len(), examples.len());
    cases.retain(|_, cases| cases.len() >= Split::ALL.len());
    (2..answers).contains(&cases.len()).then(|| {
        examples.retain(|example| !example.is_answered || cases.contains_key(&example.label));
        format!(
            "{} of {all} examples of {source} are left out, because fewer than {} different examples have their answer.",
            all - examples.len(),
            Split::ALL.len()
        )
    })
}

impl ProbeSet {
    /// Uses at most `count` examples. They are drawn at random, since files are often sorted by label.
    pub fn of_examples(
        checkpoint: &Checkpoint,
        texts: &Texts,
        count: Option<usize>,
        selection: Selection<'_>,
    ) -> Result<Self> {
        let (all, mut random) = (texts.examples.len(), stream(selection.seed, Purpose::ProbeSplit, [1, 0]));
        let mut drawn = index::sample(&mut random, all, count.unwrap_or(all).min(all)).into_vec();
        drawn.sort_unstable();
        let texts =
            Texts::new(&texts.source, drawn.iter().map(|&index| texts.examples[index].clone()).collect());
        let (source, is_causal) = (&texts.source, checkpoint.model.is_causal());
        let read = texts.prompts(checkpoint, TextUse::Prompt)?;
        let examples =
            read.items.into_iter().zip(drawn).map(|(text, index)| Labelled::new(checkpoint, text, index + 1));
        let mut examples = examples.collect::<Result<Vec<_>>>().map_err(blame(source))?;
        let rare = selection.label.is_none().then(|| leave_out_rare_answers(source, &mut examples)).flatten();
        if checkpoint.model.output().is_ok_and(|output| output == Output::MaskedToken) {
            require_equal_masks(&examples).map_err(blame(source))?;
        }
        require_equal_ends(&examples).map_err(blame(source))?;
        let lack = lack_of_answer(checkpoint, &examples);
        let selection =
            Selection { span: selection.span.or(lack.filter(|_| !is_causal).map(|_| WORDS)), ..selection };

        let (mut items, mut answers, mut spellings, mut seen) =
            (Vec::new(), Vec::new(), HashMap::new(), HashSet::new());
        let mut respelled = BTreeSet::new();
        for example in &examples {
            let tokens = without_sink(example.tokens(selection.span).map_err(blame(source))?, is_causal);
            // `Positive` and `positive` are one label, as are `1` and `1.0`. Answers that differ in case are different tokens.
            let spelled =
                (example.answer.clone(), example.answer.is_none().then(|| one_spelling(&example.label)));
            let label = spellings.entry(spelled).or_insert(&example.label).clone();
            respelled.extend((label != example.label).then(|| format!("`{}` as `{label}`", example.label)));
            if seen.insert((example.prompt_hash(), tokens.clone(), label.clone())) {
                items.push(Item {
                    row: example.name.clone(),
                    prompt: example.prompt.clone(),
                    tokens,
                    label,
                    group: example.group.unwrap_or(example.prompt_hash()),
                });
                answers.push(example.answer.clone());
            }
        }
        let copies = examples.len() - items.len();
        let mut set = Self::new(source, items, is_causal, selection)?;
        set.left_out = read.left_out;
        set.warnings.splice(0..0, read.warnings.into_iter().chain(rare));
        set.warnings.extend(
            (copies > 0)
                .then(|| format!("{copies} examples of {source} repeat others, and are counted once.")),
        );
        set.warnings.extend((!respelled.is_empty()).then(|| {
            let shown = Vec::from_iter(respelled.into_iter().take(SHOWN_SPELLINGS)).join(", ");
            format!("Labels that differ only in spelling are read as one: {shown}.")
        }));

        let answers = Option::<Vec<_>>::from_iter(answers);
        set.objective = match lack {
            Some(reason) => Err(reason.to_owned()),
            None => Ok(if answers.is_some() { Objective::LogitDifference } else { Objective::Custom }),
        };
        if lack.is_none() {
            let answers =
                answers.unwrap_or_else(|| set.classes.iter().map(|&class| vec![class as u32]).collect());
            set.couple(&answers, checkpoint.model.output()? == Output::NextToken);
        }
        Ok(set)
    }

    /// Gives each item at most one partner. With `continues`, the model writes an answer one token at a time.
    fn couple(&mut self, answers: &[Vec<u32>], continues: bool) {
        for split in Split::ALL {
            let mut members = self.members(split);
            members.shuffle(&mut stream(self.seed, Purpose::ProbePartners, [0, split as u64]));
            members.sort_by_key(|&item| stable_hash([self.seed, self.items[item].group]));
            let groups = members.chunk_by(|&one, &other| self.items[one].group == self.items[other].group);
            for [first, second] in partners(groups, &self.classes) {
                let (own, other) = (&answers[first], &answers[second]);
                // An answer is always likelier than a longer one that begins with it, and masks fix an answer's length.
                let are_comparable = if continues {
                    !own.starts_with(other) && !other.starts_with(own)
                } else {
                    own.len() == other.len()
                };
                if are_comparable {
                    let prompts = [first, second].map(|item| self.items[item].prompt.clone());
                    let pair = Pair::new(
                        String::new(),
                        prompts,
                        &[vec![own.clone()], vec![other.clone()]],
                        continues,
                    );
                    let (items, prompts) = ([first, second], [pair.clean, pair.corrupted]);
                    self.couples.push(Couple { items, prompts, answers: pair.answers });
                }
            }
        }
    }
}
