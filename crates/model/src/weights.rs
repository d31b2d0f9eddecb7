//! A model's weights in main memory: what engines, files and encoders exchange.

use rand::RngExt;
use rand_distr::StandardNormal;

use super::{Arch, Layout, Parameter, Shape};
use data::{
    Result,
    error::require,
    random::{Purpose, stream},
};

/// All parameters of a model, end to end in one vector.
#[derive(Clone, Debug)]
pub struct Weights {
    shape: Shape,
    layout: Layout,
    values: Vec<f32>,
}

impl Weights {
    /// All zeros, to be filled in.
    pub fn zeros(shape: &Shape) -> Self {
        let layout = Layout::new(shape);
        Self { shape: shape.clone(), values: vec![0.0; layout.size()], layout }
    }

    /// Takes values that are laid out like [`Weights::values`].
    pub fn from_values(shape: &Shape, values: Vec<f32>) -> Result<Self> {
        let layout = Layout::new(shape);
        require!(
            values.len() == layout.size(),
            "{} values are not the {} of this model",
            values.len(),
            layout.size()
        );
        Ok(Self { shape: shape.clone(), layout, values })
    }

    /// Hugging Face's initialisation: normal matrices, zero biases, unit LayerNorm gains.
    pub fn random(shape: &Shape, seed: u64) -> Self {
        let mut weights = Self::zeros(shape);
        let deviation = shape.model.init_std as f32;
        for (index, parameter) in weights.layout.parameters.iter().enumerate() {
            let values = &mut weights.values[parameter.range.clone()];
            if parameter.shape.len() == 2 {
                let mut random = stream(seed, Purpose::Weights, [index as u64, 0]);
                values.fill_with(|| deviation * random.sample::<f32, _>(StandardNormal));
            } else if parameter.name.ends_with(".weight") {
                values.fill(1.0);
            }
        }
        weights
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The named tensors, in the order of [`Weights::values`].
    pub fn parameters(&self) -> &[Parameter] {
        &self.layout.parameters
    }

    pub fn values(&self) -> &[f32] {
        &self.values
    }

    pub fn values_mut(&mut self) -> &mut [f32] {
        &mut self.values
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut [f32]> {
        let parameter = self.layout.parameters.iter().find(|parameter| parameter.name == name)?;
        Some(&mut self.values[parameter.range.clone()])
    }

    /// The same weights at another depth. ALBERT runs its block `layers` times, and BERT keeps its first `layers`
    /// layers.
    pub fn with_layers(&self, layers: usize) -> Result<Self> {
        let trained = self.shape.model.layers;
        require!(
            self.shape.model.arch == Arch::Albert || (1..=trained).contains(&layers),
            "this BERT has weights for layers 1 to {trained}, so it cannot run {layers}; only ALBERT can go deeper"
        );
        require!(
            self.shape.model.groups == 1 || layers == trained,
            "this ALBERT has {} groups of layers, so it runs only at its own depth of {trained}",
            self.shape.model.groups
        );
        let mut shape = self.shape.clone();
        shape.model.layers = layers;
        shape.model.check()?;
        let mut resized = Self::zeros(&shape);
        for parameter in self.parameters() {
            if let Some(values) = resized.get_mut(&parameter.name) {
                values.copy_from_slice(&self.values[parameter.range.clone()]);
            }
        }
        Ok(resized)
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The values of the parameter at an index of the layout.
    pub fn at(&self, parameter: usize) -> &[f32] {
        &self.values[self.layout.range(parameter)]
    }
}
