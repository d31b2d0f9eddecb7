//! Writing a snapshot as a folder that `transformers` loads as a token classifier.

use std::path::{Path, PathBuf};

use safetensors::{Dtype, tensor::TensorView};
use serde_json::json;

use super::{names, settings};
use crate::{
    Error, Result,
    error::require,
    hub::TextTokenizer,
    lego::{
        runs::{Run, Snapshot},
        task::Encoding,
    },
    model::{Arch, Shape, Weights},
    store::{NewFolder, write_file},
};

/// Writes the model and its tokenizer into a new or empty folder, and returns the files.
pub fn export(run: &Run, snapshot: &Snapshot, folder: &Path) -> Result<Vec<PathBuf>> {
    let (config, model) = (run.config(), &run.config().model);
    require!(
        config.task.encoding == Encoding::Tokens,
        "{} has the {} encoding, which no tokenizer can give; export a run of the tokens preset",
        run.name(),
        config.task.encoding
    );
    require!(
        !(model.pre_norm || model.injection || model.causal),
        "{} has variants ({}) that Hugging Face's BERT and ALBERT lack; export a plain model",
        run.name(),
        model.variants().join(", ")
    );
    let staged = NewFolder::begin(folder)?;
    let words = [config.vocabulary().words(), &["[UNK]".to_owned()]].concat();
    let shape = Shape { vocabulary: words.len(), ..config.shape() };
    let tokenizer_config = json!({
        "tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": shape.positions, "pad_token": "[PAD]",
        "cls_token": "[CLS]", "sep_token": "[SEP]", "unk_token": "[UNK]",
    });
    let files = [
        (
            "config.json",
            format!("{:#}\n", settings::write(&shape, config.story().group.names())).into_bytes(),
        ),
        ("model.safetensors", tensors(&run.weights(snapshot)?)?),
        ("tokenizer.json", TextTokenizer::of_words(&words)?.to_json()?.into_bytes()),
        ("tokenizer_config.json", format!("{tokenizer_config:#}\n").into_bytes()),
    ];
    files.iter().try_for_each(|(name, bytes)| write_file(&staged.path().join(name), bytes))?;
    staged.commit().map(|()| files.iter().map(|(name, _)| folder.join(name)).collect())
}

fn tensors(weights: &Weights) -> Result<Vec<u8>> {
    let model = &weights.shape().model;
    let (width, inner) = (model.table_width(), |name: &str| format!("{}.{name}", model.arch));
    let mut tensors = vec![(inner(names::TOKEN_TYPES), vec![2, width], vec![0.0; 2 * width])];
    if model.arch == Arch::Albert && model.embedding_width == 0 {
        let identity = ndarray::Array2::<f32>::eye(width).into_iter().collect();
        tensors.push((inner(&format!("{}.weight", names::PROJECTION)), vec![width, width], identity));
        tensors.push((inner(&format!("{}.bias", names::PROJECTION)), vec![width], vec![0.0; width]));
    }
    for parameter in weights.parameters() {
        let (mut shape, mut values) =
            (parameter.shape.clone(), weights.values()[parameter.range.clone()].to_vec());
        let name = names::theirs(&parameter.name, model);
        if name.as_deref() == Some(names::WORDS) {
            // A row for [UNK].
            shape[0] += 1;
            values.resize(shape[0] * width, 0.0);
        }
        tensors.push((
            name.map_or(parameter.name.replace("head", "classifier"), |name| inner(&name)),
            shape,
            values,
        ));
    }
    let views = tensors.iter().map(|(name, shape, values)| {
        TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).map(|view| (name, view))
    });
    let metadata = [("format".to_owned(), "pt".to_owned())].into();
    let bytes = views
        .collect::<std::result::Result<Vec<_>, _>>()
        .and_then(|views| safetensors::serialize(views, Some(metadata)));
    bytes.map_err(|error| Error::Failed(format!("cannot lay out the weights: {error}")))
}
