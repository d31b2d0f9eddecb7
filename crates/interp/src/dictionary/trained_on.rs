//! What a dictionary's files say of its model and its texts, and whether a job matches that.

use data::{Result, error::require, options::option};
use hub::{Checkpoint, Kinship, ModelIdentity};
use model::Prompt;

#[derive(Clone, Debug, Default)]
pub(super) struct TrainedOn {
    pub model_name: Option<String>,
    /// The model's branch or commit on the hub.
    pub revision: Option<String>,
    /// Only our own files have it.
    pub identity: Option<ModelIdentity>,
    pub context_size: Option<usize>,
    /// Whether every text began with the start token.
    pub has_start_token: bool,
    /// Whether its site's name means one tensor in TransformerLens 2, and another in later versions.
    pub is_site_ambiguous: bool,
}

/// A model's name without its owner and without the words in which tools differ, and whether it is tuned for chat.
fn plain_name(name: &str) -> (String, bool) {
    const CHAT: [&str; 3] = ["it", "instruct", "chat"];
    const OPTIONAL: [&str; 4] = ["meta", "hf", "pt", "v0.1"];
    let name = name.split('@').next().unwrap_or(name).trim_end_matches('/').to_lowercase();
    let name = name.rsplit(['/', ':']).next().unwrap_or_default();
    let name = name.replace("gpt2-small", "gpt2").replace("gemma-v3", "gemma-3");
    let words = Vec::from_iter(name.split(['-', '_']));
    let kept = words.iter().filter(|word| !CHAT.contains(word) && !OPTIONAL.contains(word));
    (kept.copied().collect(), words.iter().any(|word| CHAT.contains(word)))
}

/// A revision that names other weights than the final ones. A commit's hash does not tell.
fn branch(revision: Option<&str>) -> Option<&str> {
    let is_commit = |name: &str| name.len() >= 7 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    revision.filter(|&name| name != "main" && !is_commit(name))
}

impl TrainedOn {
    pub fn of(checkpoint: &Checkpoint, context_size: usize) -> Result<Self> {
        let source = &checkpoint.source;
        let start = checkpoint.tokenizer.start_id();
        let framed = checkpoint.tokenizer.encode("", true)?.get_ids().first().copied();
        Ok(Self {
            model_name: Some(source.strip_prefix("hf:").unwrap_or(source).to_owned()),
            identity: Some(ModelIdentity::of(checkpoint)?),
            context_size: Some(context_size),
            has_start_token: start.is_some() && checkpoint.start_token.or(framed) == start,
            ..Self::default()
        })
    }

    /// `None` if the files do not tell. A folder's name proves nothing against a model, since anyone may rename it.
    pub fn kinship(&self, checkpoint: &Checkpoint) -> Result<Option<Kinship>> {
        if let Some(identity) = &self.identity {
            return identity.kinship(checkpoint).map(Some);
        }
        let Some(name) = &self.model_name else { return Ok(None) };
        let (own, given) = (plain_name(name), plain_name(&checkpoint.source));
        let are_hub_names = checkpoint.source.starts_with("hf:") && !name.starts_with(['/', '.']);
        let given_revision = checkpoint.source.rsplit_once('@').map(|(_, revision)| revision);
        let own_revision = self.revision.as_deref().or(name.rsplit_once('@').map(|(_, revision)| revision));
        Ok(match own.0 == given.0 {
            true => Some(if own.1 == given.1 && branch(own_revision) == branch(given_revision) {
                Kinship::Same
            } else {
                Kinship::FineTuned
            }),
            false => are_hub_names.then_some(Kinship::Other),
        })
    }

    pub fn refuse_other_model(&self, checkpoint: &Checkpoint) -> Result<()> {
        let remedy = match self.identity {
            Some(_) => "whose weights are unrelated; give that model, or train a dictionary on this one",
            None => {
                "which is another model; give the model that it was trained on. If the two are one model, copy the \
                 dictionary's folder and correct the name in its config"
            }
        };
        require!(
            self.kinship(checkpoint)? != Some(Kinship::Other),
            "was trained on {}, and not on {}, {remedy}",
            self.model_name.as_deref().unwrap_or("another model"),
            checkpoint.source
        );
        Ok(())
    }

    /// Each way in which a job differs from the training of the dictionary that is called `name`.
    pub fn warnings(&self, name: &str, checkpoint: &Checkpoint, prompts: &[Prompt]) -> Result<Vec<String>> {
        let (source, mut warnings) = (&checkpoint.source, Vec::new());
        let at = self.revision.as_ref().map(|revision| format!(" at {revision}")).unwrap_or_default();
        match (self.kinship(checkpoint)?, &self.model_name) {
            (Some(Kinship::FineTuned), Some(model)) => warnings.push(format!(
                "{name} was trained on {model}{at}. {source} is a related model with other weights, so a feature may \
                 mean something else there."
            )),
            (None, Some(model)) => warnings
                .push(format!("{name} says that it was trained on {model}. Check that {source} is that model.")),
            _ => {}
        }
        warnings.extend(self.is_site_ambiguous.then(|| {
            format!(
                "{name} reads `hook_normalized`, which is taken before the norm's gain and bias. TransformerLens 2 took it \
                 after them. If that version trained it, change the `hook_name` in its config to end in `mlp.hook_in` or \
                 `attn.input`."
            )
        }));
        let longest = prompts.iter().map(|prompt| prompt.tokens().len()).max().unwrap_or(0);
        warnings.extend(self.context_size.filter(|&size| longest > size).map(|size| {
            format!(
                "{name} was trained on texts of at most {size} tokens, and the longest input has {longest}. A \
                 dictionary often fails at later positions."
            )
        }));
        let start = checkpoint.tokenizer.start_id().filter(|_| self.has_start_token);
        if start.is_some_and(|start| prompts.iter().any(|prompt| prompt.tokens.first() != Some(&start))) {
            warnings.push(format!(
                "{name} was trained on texts that begin with the start token, and these inputs do not. Add {}, or \
                 distrust the features at the first position.",
                option("start-token")
            ));
        }
        Ok(warnings)
    }
}

#[test]
fn one_model_has_one_plain_name_in_every_tool() {
    for (theirs, ours) in [
        ("gpt2-small", "hf:openai-community/gpt2"),
        ("pythia-70m-deduped", "hf:EleutherAI/pythia-70m-deduped@step1000"),
        ("gemma-v3-1b-pt", "models/gemma-3-1b-pt/"),
        ("meta-llama/Meta-Llama-3-8B", "hf:meta-llama/Llama-3-8B"),
    ] {
        assert_eq!(plain_name(theirs), plain_name(ours));
    }
    assert_ne!(plain_name("pythia-70m").0, plain_name("pythia-70m-deduped").0);
    assert_eq!(plain_name("gemma-2-2b-it"), (plain_name("gemma-2-2b").0, true));
}
