//! The runs, imported models and studies that can be opened by name.

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::{AnyRun, AnyStudy};
use crate::study::Study;
use data::Result;
use hub::trainable::ImportedModel;
use lego::runs::Run;

/// Each list has a row for each name.
#[derive(Debug, Serialize)]
pub struct ListReport {
    /// A run on text has `experiences`, and other columns than a LEGO run.
    pub runs: Vec<Value>,
    pub models: Vec<Value>,
    pub studies: Vec<Value>,
    /// Why some names could not be opened.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

pub fn list(analyses: &Path) -> ListReport {
    let mut warnings = Vec::new();
    let mut rows = |names: Vec<String>, row: &dyn Fn(&str) -> Result<Value>| {
        names
            .iter()
            .filter_map(|name| row(name).map_err(|error| warnings.push(error.to_string())).ok())
            .collect()
    };
    let models = rows(ImportedModel::known_names(), &model_row);
    let runs = rows(Run::known_names(), &run_row);
    let studies = rows(AnyStudy::known_names(analyses), &|name| {
        // Opening a study of text would read its data and download its starts.
        if AnyStudy::is_of_text(name.as_ref(), analyses) {
            let description = text::studies::Study::description_of(name, analyses)?;
            return Ok(json!({ "study": name, "runs": null, "description": description }));
        }
        let study = Study::named(name, analyses, None)?;
        Ok(json!({ "study": name, "runs": study.runs.len(), "description": study.description }))
    });
    ListReport { runs, models, studies, warnings }
}

fn run_row(name: &str) -> Result<Value> {
    let run = match AnyRun::open(name)? {
        AnyRun::Lego(run) => run,
        AnyRun::Text(run) => {
            let config = run.config();
            return Ok(json!({
                "run": name, "start": config.start_name(), "lora": config.lora.is_some(),
                "experiences": config.names().join(", "), "strategy": config.strategy.name, "seed": config.seed,
                "finished": run.is_finished(),
            }));
        }
    };
    let config = run.config();
    Ok(json!({
        "run": name, "arch": config.model.arch, "layers": config.model.layers, "heads": config.model.heads,
        "encoding": config.task.encoding, "story": config.task.story.to_string(), "seed": config.seed,
        "finished": run.is_finished(), "aids": config.aids.summary(),
    }))
}

fn model_row(name: &str) -> Result<Value> {
    let import = ImportedModel::open(name)?;
    let model = &import.shape().model;
    Ok(json!({
        "model": name, "arch": model.arch, "layers": model.layers, "heads": model.heads, "width": model.width,
        "source": import.source(),
    }))
}
