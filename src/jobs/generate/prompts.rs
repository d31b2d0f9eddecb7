//! What `generate` continues: texts, conversations or token ids.

use super::GenerateOptions;
use data::{
    Result,
    error::require,
    options::{option, refuse},
};
use hub::{Checkpoint, Message};
use interp::prompts::{ExampleKind, LeftOut, TextExample, TextUse, Texts};
use model::Prompt;

#[derive(Clone, Copy)]
pub enum GenerateInput<'a> {
    Texts(&'a Texts),
    /// Each prompt's tokens, to which nothing is added.
    Ids(&'a [Vec<i64>]),
}

pub(super) struct ReadPrompts {
    /// Each prompt as a report shows it, and as the model reads it.
    pub prompts: Vec<(String, Prompt)>,
    pub has_chat: bool,
    pub left_out: LeftOut,
    pub warnings: Vec<String>,
}

impl GenerateInput<'_> {
    pub(super) fn read(self, checkpoint: &Checkpoint, options: &GenerateOptions) -> Result<ReadPrompts> {
        match self {
            Self::Texts(texts) => of_texts(checkpoint, texts, options),
            Self::Ids(rows) => {
                let given = [("chat", options.as_chat), ("system", options.system.is_some())];
                refuse(&given, "is for texts, and token ids are read as they are")?;
                require!(!rows.is_empty(), "there is no prompt; give at least one");
                let prompt = |ids: &Vec<i64>| {
                    let prompt = checkpoint.prompt_of_ids(ids, None, None)?;
                    Ok((checkpoint.tokenizer.decode(&prompt.tokens), prompt))
                };
                Ok(ReadPrompts {
                    prompts: rows.iter().map(prompt).collect::<Result<_>>()?,
                    has_chat: checkpoint.chat,
                    left_out: LeftOut::default(),
                    warnings: checkpoint.warnings().to_vec(),
                })
            }
        }
    }
}

fn is_conversation(example: &TextExample) -> bool {
    matches!(example.kind, ExampleKind::Chat(_))
}

fn of_texts(checkpoint: &Checkpoint, texts: &Texts, options: &GenerateOptions) -> Result<ReadPrompts> {
    refuse(&[("pair", !texts.seconds.is_empty())], "is for a model that reads two sentences")?;
    let mut texts = texts.clone();
    if options.as_chat || options.system.is_some() {
        checkpoint.tokenizer.check_chat_template(checkpoint.source())?;
        for (example, number) in texts.examples.iter_mut().zip(1..) {
            *example = as_conversation(example, number, options.system.as_deref())?;
        }
    }
    let has_chat = checkpoint.chat || texts.examples.iter().any(is_conversation);
    let mut read = texts.prompts(checkpoint, TextUse::Prompt)?;
    let spaced = read.items.iter().filter(|item| item.text.ends_with(' ') && !is_conversation(&item.example));
    let count = spaced.count();
    if count > 0 && !checkpoint.chat && !checkpoint.tokenizer.is_of_spaced_words() {
        read.warnings.push(format!(
            "A space ends {count} of the prompts. That space is a token of its own, after which most models go on badly; \
             leave it out."
        ));
    }
    let prompts = read.items.into_iter().map(|item| match &item.example.kind {
        ExampleKind::Chat(messages) if messages.len() > 1 => (item.shown(""), item.prompt),
        _ => (item.text, item.prompt),
    });
    Ok(ReadPrompts { prompts: prompts.collect(), has_chat, left_out: read.left_out, warnings: read.warnings })
}

fn as_conversation(example: &TextExample, number: usize, system: Option<&str>) -> Result<TextExample> {
    let mut messages = match &example.kind {
        ExampleKind::Chat(messages) => messages.clone(),
        _ => vec![Message::user(example.prompt_and_answer().0)],
    };
    if let Some(system) = system {
        require!(
            messages.iter().all(|message| message.role != "system"),
            "{} has a system message of its own; leave {} out",
            example.name(number),
            option("system")
        );
        messages.insert(0, Message::new("system", system));
    }
    Ok(TextExample { line: example.line, ..TextExample::chat(messages) })
}
