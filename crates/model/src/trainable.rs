//! A model in training: the parameters that are trained lie end to end in one tensor.

use std::{collections::HashMap, sync::Arc};

use tch::{Device, Kind, Tensor};

use super::{
    Dropout, Encoder, Model, NamedParameter, Parameter, Shape, Weights,
    convert::{sizes, to_vec},
};
use data::{
    Result,
    error::{require, usage},
};

/// A [`Model`] whose trained parameters are views of one flat `f32` tensor. Clones share their memory, and frozen
/// parameters share that of the model which they came from.
#[derive(Debug)]
pub struct Trainable {
    model: Model,
    values: Tensor,
    arrangement: Arc<Arrangement>,
}

#[derive(Debug)]
struct Arrangement {
    parameters: Vec<Parameter>,
    /// From each name of a trained parameter to its index. A tied table has two names.
    indices: HashMap<String, usize>,
    dropout: Dropout,
    /// Set if the model is an [`Encoder`].
    shape: Option<Shape>,
}

impl Clone for Trainable {
    fn clone(&self) -> Self {
        Self {
            model: self.model.clone(),
            values: self.values.shallow_clone(),
            arrangement: self.arrangement.clone(),
        }
    }
}

/// The same for parameters that are one tensor.
fn identity(tensor: &Tensor) -> (usize, Vec<i64>, Vec<i64>) {
    (tensor.data_ptr() as usize, tensor.size(), tensor.stride())
}

impl Trainable {
    /// Copies the parameters that are trained. Those that share memory become one, which is trained only if it is
    /// under each of its names. Frozen parameters in half precision are widened to f32.
    pub fn new(
        model: &Model,
        is_trained: impl Fn(&NamedParameter) -> bool,
        dropout: Dropout,
    ) -> Result<Self> {
        let named = model.named_parameters();
        let frozen =
            Vec::from_iter(named.iter().filter(|one| !is_trained(one)).map(|one| identity(&one.tensor)));
        let (mut parameters, mut sources) = (Vec::<Parameter>::new(), Vec::new());
        let (mut indices, mut seen) = (HashMap::new(), HashMap::new());
        for NamedParameter { name, tensor, .. } in
            named.iter().filter(|one| !frozen.contains(&identity(&one.tensor)))
        {
            let index = *seen.entry(identity(tensor)).or_insert_with(|| {
                let start = parameters.last().map_or(0, |last| last.range.end);
                let shape = tensor.size().into_iter().map(|size| size as usize).collect();
                parameters.push(Parameter {
                    name: name.clone(),
                    shape,
                    range: start..start + tensor.numel(),
                });
                sources.push(tensor);
                parameters.len() - 1
            });
            indices.insert(name.clone(), index);
        }
        let count = parameters.last().map_or(0, |last| last.range.end);
        require!(count > 0, "every parameter of the model is frozen; leave some part out of train.freeze");
        let values = Tensor::f_empty([count as i64], (Kind::Float, model.device()))?;
        let arrangement = Arc::new(Arrangement { parameters, indices, dropout, shape: None });
        let mut widened = HashMap::new();
        let model = model.map_parameters(|NamedParameter { tensor, .. }| {
            let key = identity(tensor);
            if frozen.contains(&key) && !widened.contains_key(&key) {
                widened.insert(key.clone(), tensor.f_to_kind(Kind::Float)?);
            }
            Ok(widened.get(&key).unwrap_or(tensor).shallow_clone())
        })?;
        let source = Self { model, values, arrangement };
        for (mut view, tensor) in source.views(&source.values)?.into_iter().zip(sources) {
            view.f_copy_(&tensor.f_detach()?)?;
        }
        source.with_values(source.values.shallow_clone())
    }

    /// An encoder, all of which is trained.
    pub fn of_weights(weights: &Weights, device: Device) -> Result<Self> {
        Self::of_encoder(weights, Tensor::f_from_slice(weights.values())?.f_to_device(device)?)
    }

    /// An encoder of the same shape as `weights`, over the memory of `values`.
    pub fn of_encoder(weights: &Weights, values: Tensor) -> Result<Self> {
        let (shape, parameters) = (weights.shape(), weights.parameters().to_vec());
        let model = Encoder::over(shape, &values)?.model().clone();
        let index = |named: NamedParameter| {
            let index = parameters.iter().position(|parameter| *parameter.name == *named.stored_name)?;
            Some((named.name, index))
        };
        let indices = model.named_parameters().into_iter().filter_map(index).collect();
        let arrangement =
            Arrangement { parameters, indices, dropout: (&shape.model).into(), shape: Some(shape.clone()) };
        Ok(Self { model, values, arrangement: Arc::new(arrangement) })
    }

    /// An encoder's weights in main memory.
    pub fn to_weights(&self) -> Result<Weights> {
        let shape = self.encoder_shape().ok_or_else(|| usage!("the model is not one of our own encoders"))?;
        Weights::from_values(shape, to_vec(&self.values)?)
    }

    /// The shape of a model that came from [`Trainable::of_weights`].
    pub fn encoder_shape(&self) -> Option<&Shape> {
        self.arrangement.shape.as_ref()
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    /// All trained parameters. Changing this tensor in place changes the model.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    pub fn dropout(&self) -> &Dropout {
        &self.arrangement.dropout
    }

    /// The trained parameters, in the order of [`Trainable::values`].
    pub fn parameters(&self) -> &[Parameter] {
        &self.arrangement.parameters
    }

    /// The index in [`Trainable::parameters`] of the one with this [`NamedParameter::name`]; `None` if it is frozen.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.arrangement.indices.get(name).copied()
    }

    /// The parameter with this [`NamedParameter::name`]; `None` if it is frozen.
    pub fn place_of(&self, name: &str) -> Option<&Parameter> {
        self.index_of(name).map(|index| &self.parameters()[index])
    }

    /// Each parameter's part of a tensor that is laid out like [`Trainable::values`]. Nothing is copied.
    pub fn views(&self, flat: &Tensor) -> Result<Vec<Tensor>> {
        let (found, needed) = (flat.numel(), self.values.numel());
        require!(found == needed, "{found} values are not the {needed} of this model");
        let view = |Parameter { shape, range, .. }: &Parameter| {
            Ok(flat
                .f_narrow(0, range.start as i64, range.len() as i64)?
                .f_view(&sizes(shape)[..])?
                .f_detach()?)
        };
        self.parameters().iter().map(view).collect()
    }

    /// The model with these tensors as its trained parameters.
    pub fn model_over(&self, tensors: &[Tensor]) -> Result<Model> {
        self.model.map_parameters(|named| {
            Ok(self.index_of(&named.name).map_or(&named.tensor, |index| &tensors[index]).shallow_clone())
        })
    }

    /// The same model with other trained values. They are copied only if they are on another device.
    pub fn with_values(&self, values: Tensor) -> Result<Self> {
        let values = values.f_to_device(self.values.device())?;
        Ok(Self {
            model: self.model_over(&self.views(&values)?)?,
            values,
            arrangement: self.arrangement.clone(),
        })
    }

    /// A copy that further training does not change.
    pub fn copy(&self) -> Result<Self> {
        let mut values = self.values.f_empty_like()?;
        values.f_copy_(&self.values)?;
        self.with_values(values)
    }

    /// The model for autograd, over the same memory, and its trained parameters.
    pub fn differentiable(&self) -> Result<(Model, Vec<Tensor>)> {
        let leaves = self.views(&self.values)?;
        leaves.iter().try_for_each(|leaf| leaf.f_set_requires_grad(true).map(drop))?;
        Ok((self.model_over(&leaves)?, leaves))
    }

    /// Adds the gradient of a scalar that is computed from the model to `gradient`, which is laid out like
    /// [`Trainable::values`].
    pub fn add_gradient_of(
        &self,
        loss: &mut dyn FnMut(&Model) -> Result<Tensor>,
        gradient: &Tensor,
    ) -> Result<()> {
        let (model, leaves) = self.differentiable()?;
        let loss = loss(&model)?;
        // The loss may read only frozen parts.
        if loss.requires_grad() {
            let slopes = Tensor::f_run_backward(&[loss], &leaves, false, false)?;
            for (mut sum, slope) in
                self.views(gradient)?.into_iter().zip(slopes).filter(|(_, slope)| slope.defined())
            {
                drop(sum.f_add_(&slope)?);
            }
        }
        Ok(())
    }
}
