//! A tokenizer's chat template, rendered as `apply_chat_template` renders it.

use std::sync::{Arc, OnceLock};

use minijinja::{Environment, ErrorKind, Value, context, syntax::SyntaxConfig};

use super::{CONFIG, TextTokenizer, options::ROLES};
use crate::{Files, Message, side_files::SideFiles};
use data::{
    Error, Result,
    error::{require, usage},
    options::option,
};

const FILE: &str = "chat_template.jinja";
/// The steps after which a template is taken never to end. One message takes some hundreds.
const FUEL: u64 = 2_000_000;

/// It is read and compiled only when a conversation needs it.
#[derive(Clone, Debug, Default)]
pub(super) struct ChatTemplate {
    files: Option<SideFiles>,
    compiled: Arc<OnceLock<Environment<'static>>>,
}

fn failed(error: minijinja::Error) -> Error {
    usage!("the model's chat template fails ({error}); correct the messages, or give plain text instead")
}

impl ChatTemplate {
    pub fn of(files: &Files) -> Result<Self> {
        Ok(Self { files: Some(SideFiles::of_chat_template(files)?), ..Self::default() })
    }

    pub fn source(&self) -> Result<Option<String>> {
        let Some(files) = &self.files else { return Ok(None) };
        let contents = files.contents()?;
        let text = |name: &str| contents.get(name).map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let in_config = || {
            let config: serde_json::Value =
                serde_json::from_str(text(CONFIG)?.trim_start_matches('\u{feff}')).ok()?;
            let template = match &config["chat_template"] {
                serde_json::Value::Array(named) => {
                    &named.iter().find(|one| one["name"] == "default")?["template"]
                }
                template => template,
            };
            template.as_str().map(String::from)
        };
        Ok(text(FILE).or_else(in_config))
    }

    fn environment(&self) -> Result<&Environment<'static>> {
        if let Some(environment) = self.compiled.get() {
            return Ok(environment);
        }
        let source = self.source()?.ok_or_else(|| {
            usage!("the model's tokenizer has no chat template; use a chat model, or give plain text instead")
        })?;
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.map_err(failed)?);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| {
            Err::<String, _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_template_owned(FILE, as_plain_jinja(&source)).map_err(failed)?;
        Ok(self.compiled.get_or_init(|| environment))
    }
}

/// Jinja reads every line end as `\n`. The `generation` tags of `transformers` only mark the assistant's words.
fn as_plain_jinja(source: &str) -> String {
    let plain_tag = |text: &str| {
        let tag = text.split_once("%}").map_or("", |(tag, _)| tag);
        match tag.trim_matches(|letter: char| letter == '-' || letter.is_whitespace()) {
            "generation" => text.replacen("generation", "if true", 1),
            "endgeneration" => text.replacen("endgeneration", "endif", 1),
            _ => text.to_owned(),
        }
    };
    source.replace("\r\n", "\n").split_inclusive("{%").map(plain_tag).collect()
}

impl TextTokenizer {
    /// Refuses the option `chat` for a model that has no template.
    pub fn check_chat_template(&self, model: &str) -> Result<()> {
        require!(
            self.chat_template.source()?.is_some(),
            "{model} has no chat template; leave {} out, or use a model that was tuned to chat",
            option("chat")
        );
        Ok(())
    }

    /// A conversation as the model reads it. With `asks_for_reply`, the text ends where the assistant's reply begins.
    pub fn chat_text(&self, messages: &[Message], asks_for_reply: bool) -> Result<String> {
        let message = |Message { role, content }: &Message| context! { role => role, content => content };
        let special =
            ROLES.into_iter().filter_map(|role| Some((role, Value::from(self.settings[role].as_str()?))));
        let variables = special.chain([
            ("messages", Value::from_iter(messages.iter().map(message))),
            ("add_generation_prompt", asks_for_reply.into()),
            // A reasoning model would otherwise begin to think at the position where its answer is read.
            ("enable_thinking", false.into()),
            ("tools", ().into()),
            ("documents", ().into()),
        ]);
        let template = self.chat_template.environment()?.get_template(FILE).map_err(failed)?;
        template.render(Value::from_pairs(variables)).map_err(failed)
    }
}
