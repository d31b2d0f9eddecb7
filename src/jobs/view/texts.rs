//! The page of pretrained models on some texts.

use serde_json::{Value, json};

use super::{PageContents, ViewReport, ViewedModel};
use crate::jobs::{
    AnyModel, NoProgress, Texts,
    inspect::{InspectInputs, InspectOptions, inspect},
};
use data::{
    Result,
    error::{require, usage},
    options::{is_command_line, option, option_with},
};
use figure::{
    Page,
    viewer::{Input, InputSet, MAX_MEGABYTES, PAGE_BYTES, Point, Shares, Timeline},
};
use hub::Checkpoint;
use interp::{
    observe::{self, HeadRow, TextAttention, TextReport},
    prompts::{TextPrompt, TextPrompts, TextUse},
    units::UnitName,
};
use model::{HeadName, Unit};

/// Room in a page for one token's label, for one head's scores on one text, and for one report of `inspect`.
const LABEL_BYTES: usize = 50;
const SCORE_BYTES: usize = 60;
const REPORT_BYTES: usize = 20_000;

pub(super) fn on_texts(
    models: &[(String, AnyModel<'_>)],
    texts: &Texts,
    inspected: &[HeadName],
    megabytes: usize,
) -> Result<ViewReport> {
    let inspected = inspected.iter().map(place_of).collect::<Result<Vec<_>>>()?;
    let (mut tokenized, mut bytes) = (Vec::new(), PAGE_BYTES);
    for (name, model) in models {
        let checkpoint = model.pretrained()?;
        let TextPrompts { items: prompts, warnings, .. } = texts.prompts(checkpoint, TextUse::Read)?;
        let heads = checkpoint.model().layers() * checkpoint.model().heads();
        for tokens in prompts.iter().map(|text| text.prompt.tokens().len()) {
            bytes += Shares::bytes(heads * tokens * tokens) + LABEL_BYTES * tokens + SCORE_BYTES * heads;
        }
        inspected
            .iter()
            .try_for_each(|&(layer, head)| Unit::Head { layer, head }.check(checkpoint.model()))?;
        bytes += REPORT_BYTES * inspected.len();
        tokenized.push((name, checkpoint, prompts, warnings));
    }
    let same_texts = |[a, b]: [&Vec<TextPrompt>; 2]| {
        a.iter().map(|text| &text.example).eq(b.iter().map(|text| &text.example))
    };
    require!(
        tokenized.windows(2).all(|models| same_texts([&models[0].2, &models[1].2])),
        "some text is too long for a model, and the two would read different pieces of it; give texts that fit both"
    );
    let needed = bytes.div_ceil(1_000_000);
    require!(
        needed <= megabytes,
        "the page would take {needed} MB, past the limit of {megabytes} MB; {}give fewer or shorter texts, or draw one layer with `attn`",
        if needed <= MAX_MEGABYTES {
            format!("pass {}, ", option_with("max-mb", needed))
        } else {
            String::new()
        }
    );
    let (mut timelines, mut runs) = (Vec::new(), Vec::new());
    for (name, checkpoint, prompts, notes) in tokenized {
        let (layers, heads) = (checkpoint.model().layers(), checkpoint.model().heads());
        runs.push(ViewedModel { run: name.clone(), layers, heads, inputs: prompts.len() });
        let (set, scores) = attention_on(checkpoint, &prompts)?;
        let reports = inspected.iter().map(|&head| report(checkpoint, head)).collect::<Result<Vec<_>>>()?;
        let source = is_command_line().then(|| checkpoint.source().to_owned());
        timelines.push(Timeline {
            run: name.clone(),
            layers,
            heads,
            causal: checkpoint.model().is_causal(),
            reads_text: true,
            about: format!("{}: layers {layers}, heads {heads}.", checkpoint.source()),
            notes,
            points: vec![Point { checkpoint: source, ..Point::checkpoint(1, name) }],
            sets: vec![set],
            details: json!({ "scores": scores, "reports": reports }),
            ..Timeline::default()
        });
    }
    let warnings = timelines.iter().flat_map(|timeline| timeline.notes.clone()).collect();
    Ok(ViewReport { page: Page::new(&timelines, ""), contents: PageContents::Texts { runs, warnings } })
}

/// A head's layer and its place there, both from 1.
fn place_of(name: &HeadName) -> Result<(usize, usize)> {
    let layer = name
        .layer
        .ok_or_else(|| usage!("{} takes heads by name, such as L9H9, not `{name}`", option("inspect")))?;
    Ok((layer, name.head))
}

/// A head, with the text that `inspect` prints for it.
fn report(checkpoint: &Checkpoint, (layer, head): (usize, usize)) -> Result<Value> {
    let (model, name) = (AnyModel::Pretrained(checkpoint), UnitName::Own(Unit::Head { layer, head }));
    let report = inspect(model, &name, InspectInputs::default(), &InspectOptions::default(), &NoProgress)?;
    Ok(json!({ "layer": layer, "head": head, "text": console::strip_ansi_codes(&report.outcome().text) }))
}

/// The attention on each text, and each text's scores.
fn attention_on(checkpoint: &Checkpoint, texts: &[TextPrompt]) -> Result<(InputSet, Vec<Value>)> {
    let (mut inputs, mut attention, mut scores) = (Vec::new(), Shares::default(), Vec::new());
    for text in texts {
        let TextReport { heads, shown: TextAttention { labels, special, layers, .. }, .. } =
            observe::attention(checkpoint, std::slice::from_ref(&text.prompt), 1)?;
        inputs.push(Input { text: text.shown(" | "), labels, special, places: None });
        attention.extend(layers.iter().flatten().map(|&share| f64::from(share)));
        scores.push(by_score(&heads));
    }
    Ok((InputSet { name: None, inputs, attention: vec![attention] }, scores))
}

/// For each score that is defined, its value in every head, to four decimals.
fn by_score(heads: &[HeadRow]) -> Value {
    let rows = Vec::from_iter(heads.iter().map(|head| json!(head.scores)));
    let column = |name: String| {
        let values = rows.iter().map(|row| row[&name].as_f64().map(|value| (value * 1e4).round() / 1e4));
        let values = json!(Vec::from_iter(values));
        (name, values)
    };
    Value::Object(heads[0].scores.defined().into_iter().map(column).collect())
}
