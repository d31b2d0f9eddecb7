//! Seeded random weights for the tensors that a model lacks, distributed as `transformers` draws them.

use rand::RngExt;
use rand_distr::StandardNormal;
use tch::{Device, Kind, Tensor};

use super::{Stored, Tensors, in_layer};
use data::{
    Result,
    random::{Purpose, stable_hash, stream},
};

/// How a model's new weights are drawn. Names are matched by their endings.
#[derive(Clone, Debug)]
pub struct Fresh {
    pub seed: u64,
    /// What the names of the base model's tensors begin with.
    pub prefix: &'static str,
    /// The standard deviation of a matrix.
    pub deviation: f64,
    /// Matrices with another standard deviation.
    pub scaled: [(&'static [&'static str], f64); 2],
    /// No weight of a matrix lies more than this many deviations from 0.
    pub cutoff: f32,
    pub norm_weight: f64,
    /// Tables in which the padding token's row is zero, and that row.
    pub padded: (&'static [&'static str], Option<i64>),
    pub shares_layers: bool,
}

/// The values of one new tensor. They depend on the seed and the tensor's name, and not on any other tensor.
#[derive(Debug)]
pub(super) enum Draw {
    Constant(f64),
    Normal { seed: u64, name_hash: u64, deviation: f64, cutoff: f32, zero_row: Option<i64> },
}

impl Fresh {
    fn draw(&self, name: &str, shape: &[i64]) -> Draw {
        if shape.len() == 1 {
            // Any other vector is a norm's weight.
            return Draw::Constant(if name.ends_with("bias") { 0.0 } else { self.norm_weight });
        }
        let is_among = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        Draw::Normal {
            seed: self.seed,
            name_hash: stable_hash(name.bytes().map(u64::from)),
            deviation: self
                .scaled
                .iter()
                .find(|(names, _)| is_among(names))
                .map_or(self.deviation, |own| own.1),
            cutoff: self.cutoff,
            zero_row: self.padded.1.filter(|_| is_among(self.padded.0)),
        }
    }
}

impl Draw {
    pub fn values(&self, shape: &[i64]) -> Result<Tensor> {
        let (seed, name_hash, deviation, cutoff, zero_row) = match *self {
            Self::Constant(value) => return Ok(Tensor::f_full(shape, value, (Kind::Float, Device::Cpu))?),
            Self::Normal { seed, name_hash, deviation, cutoff, zero_row } => {
                (seed, name_hash, deviation, cutoff, zero_row)
            }
        };
        let normal = stream(seed, Purpose::NamedWeights, [name_hash, 0]).sample_iter(StandardNormal);
        let normal = normal.filter(|value: &f32| value.abs() <= cutoff);
        let values: Vec<f32> = normal.take(shape.iter().product::<i64>() as usize).collect();
        let tensor = Tensor::f_from_slice(&values)?.f_view(shape)?.f_mul_scalar_(deviation)?;
        if let Some(row) = zero_row {
            drop(tensor.f_get(row)?.f_zero_()?);
        }
        Ok(tensor)
    }
}

impl Tensors {
    /// No tensors yet: each one is drawn when it is asked for.
    pub fn random(fresh: Fresh, device: Device, matmul_dtype: Kind) -> Self {
        Self { fresh: Some(fresh), ..Self::empty(device, matmul_dtype) }
    }

    pub fn will_draw(&self, name: &str) -> bool {
        self.fresh.is_some() && !self.has(name)
    }

    pub(super) fn draw_if_missing(&mut self, name: &str, shape: &[i64]) {
        let Some(fresh) = self.fresh.as_ref().filter(|_| !self.has(name)) else { return };
        let shared = self.stored.get(&in_layer(name, 0)).filter(|_| fresh.shares_layers);
        let stored = shared
            .map_or_else(|| Stored::random(name, shape, fresh.draw(name, shape)), |first| first.named(name));
        self.stored.insert(name.to_owned(), stored);
    }
}
