//! A trained dictionary's report, as text, JSON and a figure.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{
    draw::{FitBar, dictionary_figure},
    jobs::{
        Outcome,
        common::text::{bold, grid, merged, number},
    },
};
use data::{names::named_enum, options::option, printable};
use dictionary::{Architecture, History, Seconds, Settings};
use interp::{dictionary::Fit, prompts::LeftOut};

/// A dictionary that explains this much less on held-out inputs than in training has overfitted.
const OVERFITTING: f64 = 0.05;
/// Below this many held-out tokens, the figures are rough.
const FEW_TOKENS: usize = 1000;
/// With fewer inputs, a percentile interval over them is markedly too narrow.
const FEW_INPUTS: usize = 10;

named_enum! {
    /// What reconstructs the site in one row of the report.
    pub enum Method as "method" {
        Dictionary = "dictionary",
        /// The same training, with a decoder that stays random.
        FrozenDecoder = "frozen_decoder",
        /// The k neurons that write most to a feed-forward block's output.
        Neurons = "neurons",
        /// The site's k largest coordinates, which stand for neurons at any other site.
        Coordinates = "coordinates",
        Pca = "pca",
    }
}

impl Method {
    fn in_words(self) -> &'static str {
        match self {
            Self::Dictionary => "dictionary",
            Self::FrozenDecoder => "frozen random decoder",
            Self::Neurons => "neurons",
            Self::Coordinates => "neurons (coordinates)",
            Self::Pca => "PCA",
        }
    }
}

#[derive(Clone, Debug)]
pub struct DictionaryReport {
    pub model: String,
    pub out: PathBuf,
    /// The site or sites, under TransformerLens's names.
    pub site: String,
    pub is_transcoder: bool,
    pub settings: Settings,
    pub source: String,
    /// The tokens from which the training tokens were drawn.
    pub text_tokens: usize,
    /// The length of the longest training prompt.
    pub context: usize,
    pub held_out_inputs: usize,
    /// The name of the model's loss; `None` for a model without a head.
    pub measure: Option<String>,
    /// The steps that an earlier call had taken.
    pub resumed_at: u64,
    pub seconds: Seconds,
    /// On the held-out inputs. The dictionary comes first.
    pub results: Vec<(Method, Fit)>,
    pub history: History,
    pub frozen_history: Option<History>,
    pub left_out: LeftOut,
    pub(super) input_warnings: Vec<String>,
}

impl DictionaryReport {
    pub const MOST_PANELS: usize = 4;

    pub fn fit(&self) -> &Fit {
        &self.results[0].1
    }

    fn training_variance_explained(&self) -> f64 {
        self.history.curve().last().map_or(f64::NAN, |point| point.1)
    }

    fn dead_share_in_training(&self) -> f64 {
        let frequencies = self.history.frequencies();
        frequencies.iter().filter(|&&share| share == 0.0).count() as f64 / frequencies.len() as f64
    }

    pub fn warnings(&self) -> Vec<String> {
        let (fit, trained, mut warnings) =
            (self.fit(), self.training_variance_explained(), self.input_warnings.clone());
        if fit.tokens < FEW_TOKENS || self.held_out_inputs < FEW_INPUTS {
            warnings.push(format!(
                "Only {} tokens are held out, in {} inputs, so the figures are rough.",
                fit.tokens, self.held_out_inputs
            ));
        }
        if trained - fit.variance_explained > OVERFITTING {
            warnings.push(format!(
                "The dictionary explains {trained:.2} of the variance in training, and {:.2} on the held-out inputs, so it \
                 may have overfitted. Train on more text, or lower {} or {}.",
                fit.variance_explained,
                option("features"),
                option("passes")
            ));
        }
        if self.frozen_history.is_some() && self.results.len() == 2 {
            warnings.push("The site is too wide for the baselines of neurons and PCA.".to_owned());
        }
        warnings
    }

    /// Names each baseline that does at least as well as the dictionary.
    fn verdict(&self) -> Option<String> {
        let rivals = |is_as_good: fn(&Fit, &Fit) -> bool| {
            let rows = self.results[1..].iter().filter(|(_, fit)| is_as_good(fit, self.fit()));
            Vec::from_iter(rows.map(|(method, _)| method.in_words())).join(", ")
        };
        let on_variance = match rivals(|rival, own| rival.variance_explained >= own.variance_explained) {
            _ if self.results.len() == 1 || self.fit().variance_explained.is_nan() => return None,
            names if names.is_empty() => {
                "The dictionary explains more variance than every baseline.".to_owned()
            }
            names => format!("These baselines explain as much variance as the dictionary, or more: {names}."),
        };
        // A lower mean is no win while the intervals overlap, or if there are too few inputs for an interval.
        let on_loss = match rivals(|Fit { added_loss: rival, .. }, Fit { added_loss: own, .. }| {
            rival.low.zip(own.high).is_none_or(|(low, high)| low <= high)
        }) {
            _ if self.measure.is_none() => String::new(),
            names if names.is_empty() => " The dictionary adds less loss than every baseline.".to_owned(),
            names => format!(" The dictionary does not clearly add less loss than: {names}."),
        };
        Some(on_variance + &on_loss)
    }

    fn title(&self) -> String {
        let architecture = match self.settings.architecture {
            Architecture::TopK => "TopK",
            Architecture::BatchTopK => "BatchTopK",
        };
        let kind = if self.is_transcoder { "transcoder" } else { "sparse autoencoder" };
        format!("{}: {architecture} {kind} at {}", self.model, self.site)
    }

    fn how_trained(&self) -> String {
        let Self { settings, source, .. } = self;
        let distinct = self.text_tokens.min(settings.tokens);
        format!(
            "{} features, {} active. Trained for {} steps of {} tokens, on {distinct} tokens of {source}, in inputs of up to \
             {} tokens.",
            settings.features,
            settings.k,
            settings.steps(),
            settings.batch,
            self.context
        )
    }

    fn how_measured(&self) -> String {
        let (inputs, Fit { tokens, loss, .. }) = (self.held_out_inputs, self.fit());
        let loss =
            self.measure.as_ref().map_or("The model has no head, and so no loss.".to_owned(), |measure| {
                format!("The untouched model's {measure} is {loss:.3} nats.")
            });
        format!(
            "Measured on {tokens} tokens of {inputs} held-out inputs. A decoder's first token is left out. {loss}"
        )
    }

    fn text(&self) -> String {
        let known = |value: f64| number(Some(value).filter(|value| !value.is_nan()));
        let row = |(method, fit): &(Method, Fit)| {
            let interval = fit.added_loss.low.zip(fit.added_loss.high);
            vec![
                method.in_words().to_owned(),
                known(fit.variance_explained),
                known(fit.added_loss.mean),
                interval.map_or("-".to_owned(), |(low, high)| format!("{} to {}", number(low), number(high))),
                format!("{:.1}", fit.active),
                number(fit.dead_share),
            ]
        };
        let header =
            ["method", "variance explained", "added loss (nats)", "95% interval", "active", "dead share"];
        let mut lines = vec![bold(printable::line(self.title())), printable::line(self.how_trained())];
        lines.extend(
            (self.resumed_at > 0).then(|| format!("Training went on from step {}.", self.resumed_at)),
        );
        lines.extend([self.how_measured(), grid(header, self.results.iter().map(row))]);
        lines.extend(self.verdict());
        lines.push(format!(
            "A dead feature is active at no held-out token. In the last tenth of training, the dead share was {}. Dead \
             features were revived {} times.",
            number(self.dead_share_in_training()),
            self.history.revived
        ));
        lines.extend(self.warnings().iter().map(|warning| format!("Warning: {warning}")));
        lines.push(format!("Saved the dictionary in {}", printable::line(self.out.display())));
        lines.join("\n")
    }

    fn curve(&self, history: &History) -> Vec<(u64, f64)> {
        history
            .curve()
            .into_iter()
            .map(|(steps, explained)| (steps * self.settings.batch as u64, explained))
            .collect()
    }

    pub fn json(&self) -> Value {
        let figures = |fit: &Fit| {
            json!({
                "variance_explained": fit.variance_explained,
                "added_loss": fit.added_loss.mean,
                "added_loss_low": fit.added_loss.low,
                "added_loss_high": fit.added_loss.high,
                "active": fit.active,
                "dead_share": fit.dead_share,
            })
        };
        let row = |(method, fit): &(Method, Fit)| merged([json!({ "method": method }), figures(fit)]);
        let point = |(tokens, explained)| json!({ "tokens": tokens, "variance_explained": explained });
        merged([
            json!({ "model": self.model, "out": self.out.to_string_lossy(), "site": self.site, "transcoder": self.is_transcoder }),
            json!(self.settings),
            json!({
                "steps": self.settings.steps(),
                "resumed_at": self.resumed_at,
                "seconds": self.seconds,
                "source": self.source,
                "text_tokens": self.text_tokens,
                "context": self.context,
                "held_out_inputs": self.held_out_inputs,
                "held_out_tokens": self.fit().tokens,
                "measure": self.measure,
                "loss": self.fit().loss,
            }),
            figures(self.fit()),
            json!({
                "training_variance_explained": self.training_variance_explained(),
                "training_dead_share": self.dead_share_in_training(),
                "revived": self.history.revived,
                "verdict": self.verdict(),
                "results": Vec::from_iter(self.results.iter().map(row)),
                "curve": Vec::from_iter(self.curve(&self.history).into_iter().map(point)),
                "left_out": self.left_out,
                "warnings": self.warnings(),
            }),
        ])
    }

    pub fn outcome(&self) -> Outcome {
        let curves = [Some(&self.history), self.frozen_history.as_ref()];
        let bars = self.results.iter().enumerate().map(|(index, (method, fit))| FitBar {
            name: method.in_words(),
            fit: *fit,
            curve: curves
                .get(index)
                .copied()
                .flatten()
                .map(|history| self.curve(history))
                .unwrap_or_default(),
        });
        let caption = format!(
            "{} {} Lines on the bars are 95% intervals over the inputs. Frequencies are from the last tenth of training, in \
             which {:.1}% of the features were never active.",
            self.how_trained(),
            self.how_measured(),
            100.0 * self.dead_share_in_training()
        );
        let figure =
            dictionary_figure([&self.title(), &caption], &Vec::from_iter(bars), &self.history.frequencies());
        Outcome { figure: Some(Ok(figure)), ..Outcome::new(self.text(), self.json()) }
    }
}
