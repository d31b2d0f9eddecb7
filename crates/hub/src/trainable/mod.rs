//! Hugging Face's BERT and ALBERT to and from [`model::Weights`], the form in which they train on LEGO.

mod comparison;
mod conversion;
mod export;
mod imported;
mod names;
mod settings;

use safetensors::Dtype;

use data::{Result, store::TensorWriter};

pub use comparison::{Outputs, sample_tokens};
pub use conversion::Conversion;
pub use export::export_token_classifier;
pub use imported::ImportedModel;
pub use settings::{read_shape, token_labels};

/// A tensor's name, shape and values.
type TensorData = (String, Vec<usize>, Vec<f32>);

fn write_tensors(
    tensors: &[TensorData],
    create: impl FnOnce(Vec<(String, Dtype, Vec<usize>)>) -> Result<TensorWriter>,
) -> Result<()> {
    let declared = tensors.iter().map(|(name, shape, _)| (name.clone(), Dtype::F32, shape.clone()));
    let mut file = create(declared.collect())?;
    for (name, _, values) in tensors {
        data::interrupt::check()?;
        file.append(name, values)?;
    }
    file.commit()
}
