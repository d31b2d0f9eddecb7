//! The flags that give a model texts, and say what a file calls its columns.

use std::path::PathBuf;

use crate::jobs::inspect::split_columns;
use data::{Result, options::refuse};
use interp::prompts::{Columns, Corpus, Texts};

#[derive(Clone, clap::Args)]
pub struct ColumnFlags {
    /// Map the expected column names to the names in your file, as in clean=prefix,correct=good or text=body
    #[arg(long, value_name = "NAME=KEY,...")]
    columns: Option<Columns>,
}

impl ColumnFlags {
    /// The map, which is refused unless a file is read.
    pub fn of_file(&self, has_file: bool) -> Result<Columns> {
        refuse(
            &[("columns", self.columns.is_some() && !has_file)],
            "names the columns of a file, and none is read",
        )?;
        Ok(self.columns.clone().unwrap_or_default())
    }
}

#[derive(Clone, clap::Args)]
pub struct TextFlags {
    /// An input text. May be repeated
    #[arg(long, group = "texts", allow_hyphen_values = true)]
    text: Vec<String>,
    /// A file with one text per line, or a .jsonl, .json or .csv file with a `text`, `prompt` or `messages`
    /// column
    #[arg(long, value_name = "FILE", group = "texts")]
    text_file: Option<PathBuf>,
    /// A second sentence, for a model that takes sentence pairs. Give one for each --text
    #[arg(long, value_name = "TEXT", requires = "text", allow_hyphen_values = true)]
    pair: Vec<String>,
    #[command(flatten)]
    columns: ColumnFlags,
}

impl TextFlags {
    pub fn read(&self) -> Result<Option<Texts>> {
        let columns = self.columns.of_file(self.text_file.is_some())?;
        match &self.text_file {
            Some(file) => Texts::read(file, &columns).map(Some),
            None => Ok((!self.text.is_empty()).then(|| Texts::typed(self.text.clone(), self.pair.clone()))),
        }
    }

    /// The texts, for a job that reads a file of any size one text at a time.
    pub fn corpus(&self) -> Result<Option<Corpus>> {
        refuse(&[("pair", !self.pair.is_empty())], "is not read here")?;
        match &self.text_file {
            Some(file) => Corpus::open(file, &self.columns.of_file(true)?).map(Some),
            None => Ok(self.read()?.map(Into::into)),
        }
    }

    /// The same, for a job that also reads pairs; and the names in `--columns` that are left for those.
    pub fn corpus_beside_pairs(&self) -> Result<(Option<Corpus>, Columns)> {
        let (all, mut own) = (self.columns.of_file(true)?, self.clone());
        let [of_texts, of_pairs] =
            if self.text_file.is_some() { split_columns(all) } else { [Columns::default(), all] };
        own.columns.columns = Some(of_texts).filter(|columns| !columns.is_empty());
        Ok((own.corpus()?, of_pairs))
    }
}
