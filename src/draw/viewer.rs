//! What the viewer shows of a pretrained model: its attention on some texts, at one checkpoint or along a row.

use serde::Serialize;
use serde_json::{Value, json};

use crate::lego::inspect::{MAX_MEGABYTES, PAGE_BYTES, Shares};
use data::{Result, error::require};
use figure::Page;
use hub::Checkpoint;
use interp::{
    diff::{Attended, Stage},
    observe::TextAttention,
};

/// The page of a row of checkpoints.
const ROW_MEGABYTES: usize = 50;

#[derive(Clone, Debug, Serialize)]
struct Input {
    text: String,
    labels: Vec<String>,
    special: Vec<bool>,
}

/// One model's part of a page.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TextTimeline {
    pub(crate) run: String,
    pub(crate) layers: usize,
    pub(crate) heads: usize,
    pub(crate) notes: Vec<String>,
    about: String,
    /// Whether its rows have no one uniform level to mark.
    causal: bool,
    texts: Vec<Input>,
    /// The checkpoints' names.
    checkpoints: Vec<String>,
    /// For each checkpoint and text, `[layer, head, query, key]`.
    attention: Vec<Vec<Shares>>,
    /// What is followed along a row.
    row: Option<Value>,
    #[serde(skip)]
    expected: usize,
    #[serde(skip)]
    bytes: usize,
}

fn packed(layers: &[ndarray::Array3<f32>]) -> Shares {
    layers.iter().flatten().map(|&share| f64::from(share)).collect()
}

impl TextTimeline {
    pub fn page(timelines: &[Self]) -> Page {
        Page::new(json!({ "kind": "texts", "runs": timelines }))
    }

    /// One for each named model, on the same texts and second sentences. A page that would be too large is refused
    /// before any work.
    pub(crate) fn gather<'a>(
        models: impl Iterator<Item = (String, &'a Checkpoint)>,
        (texts, seconds): (&[String], &[String]),
        megabytes: usize,
    ) -> Result<Vec<Self>> {
        require!(
            (1..=MAX_MEGABYTES).contains(&megabytes),
            "--max-mb must be 1 to {MAX_MEGABYTES}, not {megabytes}"
        );
        let models = models
            .map(|(name, model)| Ok((name, model, model.prompts(texts, seconds)?)))
            .collect::<Result<Vec<_>>>()?;
        let each = models.iter().flat_map(|(_, model, prompts)| {
            let maps = model.model().layers() * model.model().heads();
            prompts.iter().map(move |prompt| {
                Shares::bytes(maps * prompt.tokens().len().pow(2)) + 50 * prompt.tokens().len()
            })
        });
        let needed = (PAGE_BYTES + each.sum::<usize>()).div_ceil(1_000_000);
        require!(
            needed <= megabytes,
            "the page would take {needed} MB, past the limit of {megabytes} MB; {}give fewer or shorter texts, or draw one layer with `attn`",
            if needed <= MAX_MEGABYTES { format!("pass --max-mb {needed}, ") } else { String::new() }
        );
        let timeline = |(run, model, prompts): (String, &Checkpoint, Vec<_>)| {
            let (layers, heads) = (model.model().layers(), model.model().heads());
            let mut timeline = Self {
                layers,
                heads,
                notes: [model.warnings(), &model.warnings_about(&prompts)].concat(),
                about: format!("{}: layers {layers}, heads {heads}.", model.source()),
                causal: model.model().causal,
                checkpoints: vec![run.clone()],
                attention: vec![Vec::new()],
                run,
                ..Self::default()
            };
            for (index, prompt) in prompts.chunks(1).enumerate() {
                let TextAttention { labels, special, layers, .. } =
                    interp::observe::attention(model, prompt, 1)?.shown;
                let text = Vec::from_iter([&texts[index]].into_iter().chain(seconds.get(index)).cloned())
                    .join(" | ");
                timeline.texts.push(Input { text, labels, special });
                timeline.attention[0].push(packed(&layers));
            }
            Ok(timeline)
        };
        models.into_iter().map(timeline).collect()
    }

    /// For a row of at least so many checkpoints, with the attention on one input.
    pub(crate) fn of_checkpoints(expected: usize) -> Self {
        Self { expected, causal: true, ..Self::default() }
    }

    /// Once the page is too large, no more attention is kept.
    pub(crate) fn add_checkpoint(&mut self, name: &str, attended: &Attended) {
        let Attended { tokens, special, patterns, .. } = attended;
        self.checkpoints.push(name.to_owned());
        (self.layers, self.heads) = (patterns.len(), patterns[0].dim().0);
        self.bytes =
            self.expected.max(self.checkpoints.len()) * Shares::bytes(patterns.len() * patterns[0].len());
        self.texts = vec![Input {
            text: Vec::from_iter(tokens.iter().map(|token| token.trim())).join(" "),
            labels: tokens.clone(),
            special: special.clone(),
        }];
        if self.check_size().is_ok() {
            self.attention.push(vec![packed(patterns)]);
        }
    }

    pub(crate) fn check_size(&self) -> Result<()> {
        let needed = self.bytes.div_ceil(1_000_000);
        require!(
            needed <= ROW_MEGABYTES,
            "the page would take {needed} MB, past the limit of {ROW_MEGABYTES} MB; put a shorter input first, or give fewer checkpoints"
        );
        Ok(())
    }

    /// The page of a row, which opens on one score of the head with an index.
    pub(crate) fn page_with_curves(
        &self,
        [title, caption, measure]: [&str; 3],
        stages: &[Stage],
        (score, head): (&str, usize),
    ) -> Result<Page> {
        self.check_size()?;
        let row = Some(json!({ "measure": measure, "stages": stages, "score": score, "head": head }));
        Ok(Self::page(&[Self { run: title.to_owned(), about: caption.to_owned(), row, ..self.clone() }]))
    }
}
