//! The flags that put `attn` and `view` on texts, in place of chains.

use std::path::PathBuf;

use crate::jobs::Texts;
use data::Result;
use interp::prompts::read_texts;

#[derive(clap::Args)]
pub struct TextFlags {
    /// A text to use instead of chains; may be repeated
    #[arg(long, group = "texts", allow_hyphen_values = true)]
    text: Vec<String>,
    /// A UTF-8 file with one text on each line
    #[arg(long, value_name = "FILE", group = "texts")]
    text_file: Option<PathBuf>,
    /// A second sentence, for a model that reads two; one for each --text
    #[arg(long, value_name = "TEXT", requires = "text", allow_hyphen_values = true)]
    pair: Vec<String>,
}

impl TextFlags {
    pub fn read(&self) -> Result<Option<Texts>> {
        let texts = match &self.text_file {
            Some(file) => Some(read_texts(file)?),
            None => Some(self.text.clone()).filter(|texts| !texts.is_empty()),
        };
        Ok(texts.map(|texts| Texts { texts, seconds: self.pair.clone() }))
    }
}
