//! `model.safetensors`.

use std::path::Path;

use safetensors::Dtype;

use data::{
    Result,
    store::{OpenFile, TensorReader, TensorWriter},
};
use model::{Layout, Shape, Weights};

const KIND: &str = "weights";

/// Saves weights under their names.
pub fn write_weights(path: &Path, weights: &Weights) -> Result<()> {
    let parameters = weights.parameters();
    let declared =
        parameters.iter().map(|parameter| (parameter.name.clone(), Dtype::F32, parameter.shape.clone()));
    let mut file = TensorWriter::create(path, KIND, &(), declared.collect())?;
    for parameter in parameters {
        file.append(&parameter.name, &weights.values()[parameter.range.clone()])?;
    }
    file.commit()
}

/// Loads the weights of a model of this shape. The file must hold exactly its tensors; any writer will do.
pub fn read_weights(path: &Path, shape: &Shape) -> Result<Weights> {
    from_file(OpenFile::file(path)?, shape)
}

pub fn from_file(file: OpenFile, shape: &Shape) -> Result<Weights> {
    let mut file = TensorReader::open(file)?;
    let parameters = Layout::new(shape).parameters;
    parameters.iter().try_for_each(|parameter| file.expect::<f32>(&parameter.name, &parameter.shape))?;
    if let Some(extra) = file.names().iter().find(|name| parameters.iter().all(|known| known.name != **name))
    {
        return Err(
            file.problem(format!("has a tensor `{extra}` that this model lacks; restore the run's own file"))
        );
    }
    let mut weights = Weights::zeros(shape);
    for parameter in parameters {
        file.read_finite(&parameter.name, 0, &mut weights.values_mut()[parameter.range])?;
    }
    Ok(weights)
}
