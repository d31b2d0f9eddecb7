//! Writing weights as a folder that `transformers` loads as a token classifier.

use std::path::{Path, PathBuf};

use serde_json::json;
use tch::Device;

use super::{
    Outputs, TensorData,
    names::{TOKEN_TABLE, TOKEN_TYPES, hugging_face_names},
    sample_tokens, settings, write_tensors,
};
use crate::{Checkpoint, Loading, TextTokenizer, families::ALBERT_PROJECTION};
use data::{
    Result,
    error::require,
    store::{NewFolder, TensorWriter, write_file},
};
use model::{Arch, Encoder, Shape, Weights};

/// Writes a model, and a tokenizer of its `words`, into a new or empty folder. Returns the files.
pub fn export_token_classifier(
    name: &str,
    weights: &Weights,
    words: &[String],
    classes: &[String],
    folder: &Path,
) -> Result<Vec<PathBuf>> {
    let model = &weights.shape().model;
    require!(
        !(model.pre_norm || model.injection || model.causal),
        "{name} has variants ({}) that Hugging Face's BERT and ALBERT lack; export a plain model",
        model.variants().join(", ")
    );
    let staged = NewFolder::begin(folder)?;
    let words = [words, &["[UNK]".to_owned()]].concat();
    let shape = Shape { vocabulary: words.len(), ..weights.shape().clone() };
    let tokenizer_config = json!({
        "tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": shape.positions, "pad_token": "[PAD]",
        "cls_token": "[CLS]", "sep_token": "[SEP]", "unk_token": "[UNK]",
    });
    let files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"];
    let [config_path, weights_path, tokenizer_path, options_path] =
        files.map(|name| staged.path().join(name));
    write_file(&config_path, format!("{:#}\n", settings::write(&shape, classes)).as_bytes())?;
    write_tensors(&tensors_of(weights)?, |declared| TensorWriter::for_transformers(&weights_path, declared))?;
    write_file(&tokenizer_path, TextTokenizer::of_words(&words)?.to_json()?.as_bytes())?;
    write_file(&options_path, format!("{tokenizer_config:#}\n").as_bytes())?;

    let copy = Checkpoint::of_hugging_face(&staged.path().to_string_lossy(), None, Loading::default())?;
    let tokens = sample_tokens(words.len() - 1, shape.positions);
    let expected = Outputs::of(Encoder::new(weights, Device::Cpu)?.model(), &tokens)?;
    expected.check_copy(&Outputs::of(copy.model(), &tokens)?, name)?;
    staged.commit().map(|()| files.map(|name| folder.join(name)).into())
}

/// Hugging Face's models have token types, and its ALBERT a projection. Where we have none, they change nothing.
fn tensors_of(weights: &Weights) -> Result<Vec<TensorData>> {
    let (model, names) = (&weights.shape().model, hugging_face_names(weights.shape())?);
    let (width, with_prefix) = (model.table_width(), |name: &str| format!("{}.{name}", model.arch));
    let mut tensors = vec![(with_prefix(TOKEN_TYPES), vec![2, width], vec![0.0; 2 * width])];
    if model.arch == Arch::Albert && model.embedding_width == 0 {
        let identity = (0..width * width).map(|index| f32::from(index / width == index % width)).collect();
        tensors.push((with_prefix(&format!("{ALBERT_PROJECTION}.weight")), vec![width, width], identity));
        tensors.push((with_prefix(&format!("{ALBERT_PROJECTION}.bias")), vec![width], vec![0.0; width]));
    }
    for parameter in weights.parameters() {
        let (mut shape, mut values) =
            (parameter.shape.clone(), weights.values()[parameter.range.clone()].to_vec());
        let name = names.get(&parameter.name).map(String::as_str);
        if name == Some(TOKEN_TABLE) {
            // A row for [UNK].
            shape[0] += 1;
            values.resize(shape[0] * width, 0.0);
        }
        tensors.push((name.map_or(parameter.name.replace("head", "classifier"), with_prefix), shape, values));
    }
    Ok(tensors)
}
