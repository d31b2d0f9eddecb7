//! Generated texts, for a reader and as JSON.

use serde::Serialize;
use serde_json::json;

use super::{Decoding, Judgement, TextMeasures};
use crate::jobs::{
    Outcome,
    common::text::{bold, merged},
};
use data::printable;
use interp::{dictionary::FitReport, prompts::LeftOut, steer::Steering};
use model::StopReason;

const LABEL_WIDTH: usize = "without".len();

#[derive(Debug)]
pub struct GenerateReport {
    /// The model's name.
    pub source: String,
    pub decoding: Decoding,
    pub steering: Steering,
    /// Each change in words.
    pub changes: Vec<String>,
    /// How well each dictionary fits the model on the prompts.
    pub fits: Vec<FitReport>,
    /// The mean measures of the texts, if a judge was given.
    pub judgement: Option<Judgement>,
    /// The most tokens that the model can read.
    pub positions: usize,
    pub left_out: LeftOut,
    pub warnings: Vec<String>,
    /// Each prompt's samples in turn.
    pub rows: Vec<GeneratedRow>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GeneratedRow {
    pub prompt: String,
    /// All that the model read before its first new token, with any chat template.
    pub prompt_ids: Vec<u32>,
    /// From 1.
    pub sample: usize,
    /// With any change.
    #[serde(flatten)]
    pub generated: GeneratedText,
    /// The untouched model's text, from the same random draws, if any unit was ablated or steered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchanged: Option<GeneratedText>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct GeneratedText {
    /// Without the end token or the stop text.
    pub text: String,
    /// Every new token.
    pub ids: Vec<u32>,
    /// The model's log-probability of each, before any temperature.
    pub log_probabilities: Vec<f32>,
    /// `None` while the text goes on.
    pub stop_reason: Option<Ending>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judged: Option<TextMeasures>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    EndToken,
    StopText,
    Length,
    LastPosition,
}

impl From<StopReason> for Ending {
    fn from(reason: StopReason) -> Self {
        match reason {
            StopReason::StopToken => Self::EndToken,
            StopReason::Ended => Self::StopText,
            StopReason::Length => Self::Length,
            StopReason::LastPosition => Self::LastPosition,
        }
    }
}

impl GeneratedRow {
    /// The number of the first new token that the change altered, from 1.
    pub fn first_difference(&self) -> Option<usize> {
        let mut both = self.generated.ids.iter().zip(&self.unchanged.as_ref()?.ids);
        both.position(|(changed, unchanged)| changed != unchanged).map(|index| index + 1)
    }
}

/// A text beside its label. Every line of the text stands behind a bar, so none can pass for a line of the report.
fn labelled(label: &str, text: &str) -> String {
    let text = printable::lines(text).replace('\n', &format!("\n{:LABEL_WIDTH$} │", ""));
    format!("\n{label:LABEL_WIDTH$} │{text}")
}

impl GenerateReport {
    pub fn heading(&self) -> String {
        let Decoding { temperature, top_k, top_p, seed, .. } = self.decoding;
        let sampled = |seed| format!("sampled at temperature {temperature} with seed {seed}");
        let mut words = vec![seed.map_or_else(|| "greedy".to_owned(), sampled)];
        words.extend(top_k.map(|count| format!("top-k {count}")));
        words.extend(top_p.map(|share| format!("top-p {share}")));
        let heading = bold(printable::line(format!("{}: {}", self.source, words.join(", "))));
        match self.steering.is_empty() {
            true => heading,
            false => {
                let change = format!("The change, at every position: {}", self.changes.join("; "));
                let lines = [change].into_iter().chain(self.fits.iter().map(FitReport::sentence));
                lines.fold(heading, |text, line| format!("{text}\n{}", printable::line(line)))
            }
        }
    }

    /// One row, as far as it has been generated. The text only ever grows at its end, so it can be printed in pieces.
    pub fn row_text(&self, row: &GeneratedRow) -> String {
        let mut shown = format!("\n{}", labelled("prompt", &row.prompt));
        let own_label = if row.unchanged.is_some() { "with" } else { "text" };
        for (label, text) in
            row.unchanged.iter().map(|text| ("without", text)).chain([(own_label, &row.generated)])
        {
            shown += &labelled(label, &text.text);
            let reason = match text.stop_reason {
                None => return shown,
                Some(Ending::EndToken) => "the model ended the text".to_owned(),
                Some(Ending::StopText) => "a stop text came".to_owned(),
                Some(Ending::Length) => "the most that were asked for".to_owned(),
                Some(Ending::LastPosition) => format!("the model's {} positions are full", self.positions),
            };
            let count = text.ids.len();
            shown += &format!(
                "\n{:LABEL_WIDTH$} └ {count} token{}; {reason}",
                "",
                if count == 1 { "" } else { "s" }
            );
        }
        match row.first_difference() {
            Some(token) => shown + &format!("\nThe texts first differ at token {token}."),
            None if row.unchanged.is_some() => shown + "\nThe change alters no token.",
            None => shown,
        }
    }

    pub fn outcome(&self) -> Outcome {
        let rows = self.rows.iter().map(|row| {
            let compared =
                row.unchanged.as_ref().map(|_| json!({ "first_difference": row.first_difference() }));
            merged([json!(row)].into_iter().chain(compared))
        });
        let rest =
            json!({ "left_out": self.left_out, "warnings": self.warnings, "results": Vec::from_iter(rows) });
        let fits = (!self.fits.is_empty()).then(|| json!({ "dictionaries": self.fits }));
        let all = [
            json!({ "source": self.source }),
            json!(self.decoding),
            json!(self.steering),
            json!(self.judgement),
            rest,
        ];
        let json = merged(all.into_iter().chain(fits));
        let text = self.heading() + &String::from_iter(self.rows.iter().map(|row| self.row_text(row)));
        let text = text + &self.judgement.as_ref().map(Judgement::text).unwrap_or_default();
        Outcome { notes: self.warnings.clone(), ..Outcome::new(text, json) }
    }
}
