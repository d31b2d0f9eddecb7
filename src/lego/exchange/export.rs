//! Writing a snapshot as a folder that `transformers` loads as a token classifier.

use std::path::{Path, PathBuf};

use safetensors::Dtype;
use serde_json::json;
use tch::Device;

use super::{
    names,
    probe::{self, Probe},
    settings,
};
use crate::lego::{
    runs::{Run, Snapshot},
    task::Encoding,
};
use data::{
    Result,
    error::require,
    interrupt,
    store::{NewFolder, TensorWriter, write_file},
};
use hub::{Checkpoint, Loading, TextTokenizer};
use model::{Arch, Encoder, Shape, Weights};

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
    let files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"];
    let [config_path, weights_path, tokenizer_path, options_path] =
        files.map(|name| staged.path().join(name));
    let (settings, weights) = (settings::write(&shape, config.story().group.names()), run.weights(snapshot)?);
    write_file(&config_path, format!("{settings:#}\n").as_bytes())?;
    write_tensors(&weights_path, &weights)?;
    write_file(&tokenizer_path, TextTokenizer::of_words(&words)?.to_json()?.as_bytes())?;
    write_file(&options_path, format!("{tokenizer_config:#}\n").as_bytes())?;

    let copy = Checkpoint::of_hugging_face(&staged.path().to_string_lossy(), None, Loading::default())?;
    let tokens = probe::tokens(words.len() - 1, shape.positions);
    let expected = Probe::of(Encoder::new(&weights, Device::Cpu)?.model(), &tokens)?;
    expected.check_copy(&Probe::of(copy.model(), &tokens)?, run.name())?;
    staged.commit().map(|()| files.map(|name| folder.join(name)).into())
}

fn write_tensors(path: &Path, weights: &Weights) -> Result<()> {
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
    let declared = tensors.iter().map(|(name, shape, _)| (name.clone(), Dtype::F32, shape.clone()));
    let mut file = TensorWriter::for_transformers(path, declared.collect())?;
    for (name, _, values) in &tensors {
        interrupt::check()?;
        file.append(name, values)?;
    }
    file.commit()
}
