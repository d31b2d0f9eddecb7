//! A signature's definition: the attention from one named span to another.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use data::{
    Result,
    analysis::{HeadScores, Links},
    error::{require, suggest, usage},
};
use model::Prompt;

/// An input's spans by name. A span has one or more pieces, and a piece is a list of token indices.
pub type Spans = BTreeMap<String, Vec<Vec<usize>>>;

/// Prompts as inputs that have no spans.
pub fn without_spans(prompts: impl IntoIterator<Item = Prompt>) -> Vec<(Prompt, Spans)> {
    prompts.into_iter().map(|prompt| (prompt, Spans::new())).collect()
}

/// The columns that stand beside the signatures in tables.
const COLUMNS: [&str; 9] =
    ["epoch", "step", "trained_on", "tested_on", "snapshot", "seed", "layer", "head", "name"];
const MAX_SIGNATURES: usize = 100;

/// One `[[signature]]` of a config.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    /// The signature's column in tables.
    pub name: String,
    /// The span of the queries.
    pub from: String,
    /// The span of the keys.
    pub to: String,
    /// Whether each piece of `from` has only the piece of `to` with the same number as its keys.
    #[serde(default)]
    pub paired: bool,
}

impl Signature {
    /// The attention from every token of `from` to all tokens of `to`.
    pub fn new(name: &str, from: &str, to: &str) -> Self {
        Self { name: name.to_owned(), from: from.to_owned(), to: to.to_owned(), paired: false }
    }

    /// The attention from each piece of `from` to its own piece of `to`.
    #[must_use]
    pub fn paired(self) -> Self {
        Self { paired: true, ..self }
    }

    /// The signature's links in one input. There are none if the input lacks either span.
    pub fn links(&self, prompt: &Prompt, spans: &Spans, causal: bool) -> Result<Links> {
        let pieces = |name: &str| spans.get(name).cloned().unwrap_or_default();
        let (Self { name, from, to, .. }, queries, keys) = (self, pieces(&self.from), pieces(&self.to));
        require!(
            queries.iter().chain(&keys).flatten().all(|&index| index < prompt.tokens.len()),
            "the span `{from}` or `{to}` goes past the end of its input; name only the input's own tokens"
        );
        if !self.paired {
            return Ok(Links::new([(queries.concat(), keys.concat())], causal));
        }
        require!(
            queries.len() == keys.len() || queries.is_empty() || keys.is_empty(),
            "the signature `{name}` pairs each piece of `{from}` with a piece of `{to}`, but an example has {} and {} \
             of them; give both spans as many pieces, or leave `paired` out",
            queries.len(),
            keys.len()
        );
        Ok(Links::new(queries.into_iter().zip(keys), causal))
    }

    /// Whether any of the inputs gives the signature a value. An input on which it cannot be measured is an error.
    pub fn has_value_on<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a (Prompt, Spans)>,
        causal: bool,
    ) -> Result<bool> {
        inputs.into_iter().try_fold(false, |has_value, (prompt, spans)| {
            Ok(has_value | self.links(prompt, spans, causal)?.uniform_mass(prompt.tokens.len()).is_some())
        })
    }
}

/// Refuses signatures whose names cannot be columns, and those that none of the inputs could give a value.
pub fn check_signatures<'a>(
    signatures: &[Signature],
    inputs: impl IntoIterator<Item = &'a (Prompt, Spans)>,
    causal: bool,
) -> Result<()> {
    require!(
        signatures.len() <= MAX_SIGNATURES,
        "there are more than {MAX_SIGNATURES} signatures; keep fewer"
    );
    let (general, inputs) = (json!(HeadScores::default()), Vec::from_iter(inputs));
    let known = inputs.iter().flat_map(|(_, spans)| spans.keys().map(String::as_str));
    let known = Vec::from_iter(BTreeSet::from_iter(known));
    for (index, signature @ Signature { name, from, to, .. }) in signatures.iter().enumerate() {
        require!(
            name.starts_with(char::is_alphabetic)
                && name.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter)),
            "a signature cannot be named `{name}`; begin with a letter, and use only letters, digits, `_` and `-`"
        );
        require!(
            general.get(name).is_none()
                && !COLUMNS.contains(&name.as_str())
                && !name.starts_with("uniform_")
                && signatures[..index].iter().all(|earlier| earlier.name != *name),
            "a signature cannot be named `{name}`, since signatures.csv uses that name already; choose another"
        );
        if let Some(span) = [from, to].into_iter().find(|span| !known.contains(&span.as_str())) {
            return Err(usage!(
                "the signature `{name}` names the span `{span}`, which none of the watched test examples has; {}",
                suggest(span, &known)
            ));
        }
        require!(
            signature.has_value_on(inputs.iter().copied(), causal)?,
            "the signature `{name}` has no value, since in no watched test example does a token of `{from}` see a token of \
             `{to}`; {}",
            if causal {
                "a decoder looks only backwards, so `from` must be the later span"
            } else {
                "name both spans in one example"
            }
        );
    }
    Ok(())
}

#[test]
fn a_signature_that_could_have_no_value_is_refused_with_the_reason() {
    let spans = [("early", vec![vec![0], vec![1]]), ("late", vec![vec![2], vec![3]]), ("end", vec![vec![3]])];
    let inputs =
        [(Prompt::new(vec![0; 4]), Spans::from(spans.map(|(name, pieces)| (name.to_owned(), pieces))))];
    let good = Signature::new("back", "late", "early").paired();
    assert_eq!(
        good.links(&inputs[0].0, &inputs[0].1, true).unwrap().uniform_mass(4),
        Some((1.0 / 3.0 + 0.25) / 2.0)
    );
    assert!(
        check_signatures(&[good.clone(), Signature::new("ahead", "early", "late")], &inputs, false).is_ok()
    );
    for (bad, words) in [
        (Signature::new("ahead", "early", "late"), "looks only backwards"),
        (Signature::new("typo", "late", "erly"), "did you mean `early`"),
        (Signature::new("uneven", "end", "early").paired(), "has 1 and 2"),
        (Signature::new("=1+1", "late", "early"), "begin with a letter"),
        (Signature::new("induction", "late", "early"), "uses that name"),
        (good.clone(), "uses that name"),
    ] {
        let refusal = check_signatures(&[good.clone(), bad], &inputs, true).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}
