//! Estimates of the memory and the time that a pass takes. `length` is the number of tokens in each input.

use std::{collections::BTreeSet, time::Instant};

use tch::{Kind, Tensor};

use super::{Detail, Model, Part, Site, memory};
use data::Result;

impl Model {
    /// For each token, the numbers in one layer's attention pattern, or 0 if attention is fused.
    fn unfused_pattern(&self, length: usize) -> usize {
        if self.blocks[0].attention.is_fused(length as i64) { 0 } else { self.heads() * length }
    }

    /// For each token, the numbers that a pass without a gradient holds at its peak.
    pub fn working_floats(&self, length: usize) -> usize {
        8 * self.width() + 3 * self.neurons() + 3 * self.unfused_pattern(length)
    }

    /// For each token, the numbers that a pass keeps for its backward pass.
    pub fn gradient_floats(&self, length: usize) -> usize {
        let attention = &self.blocks[0].attention;
        let pattern = if attention.soft_cap.is_some() {
            2 * self.heads() * length
        } else {
            self.unfused_pattern(length)
        };
        let hidden = if self.blocks[0].feed_forward.gate.is_some() { 3 } else { 1 };
        self.layers() * (6 * self.width() + hidden * self.neurons() + pattern)
    }

    /// For each token, the keys and values that generation keeps.
    pub fn cache_floats(&self) -> usize {
        2 * self.layers() * self.blocks[0].attention.key.weight.size()[0] as usize
    }

    /// For each token, the numbers in some sites' tensors.
    pub fn site_floats(&self, sites: &[Site], length: usize) -> usize {
        let floats = |site: &Site| match site {
            _ if site.has_keys() => self.heads() * length,
            Site::Detail(_, Detail::HeadResults) => self.heads() * self.width(),
            Site::Detail(_, Detail::NeuronInputs | Detail::GatedValues | Detail::Neurons) => self.neurons(),
            Site::Layer(_, Part::Queries | Part::Keys | Part::Values | Part::HeadOutputs) => {
                self.heads() * self.blocks[0].attention.head_width as usize
            }
            _ => self.width(),
        };
        BTreeSet::from_iter(sites).into_iter().map(floats).sum()
    }

    /// The tokens of one batch: `on_cpu` on a CPU and more on a GPU, or fewer if memory is short. Beside the pass's own
    /// memory, the caller keeps `kept_floats` numbers for each token.
    pub fn batch_tokens(&self, on_cpu: usize, length: usize, kept_floats: usize) -> Result<usize> {
        let wanted = memory::fastest_batch(self.device(), on_cpu);
        memory::fitting_batch(self.device(), wanted, self.working_floats(length) + kept_floats)
    }

    /// The floating-point operations of one token's way through all layers.
    pub fn operations(&self, length: usize) -> f64 {
        let mut block = self.blocks[0].clone();
        let weights: usize = block.matrices_mut().map(|matrix| matrix.weight.numel()).sum();
        2.0 * (self.layers() * (weights + self.width() * length)) as f64
    }

    /// The operations a second that this model's products reach now, from a few tenths of a second of them.
    pub fn operations_per_second(&self) -> Result<f64> {
        let (map, rows) = (&self.blocks[0].feed_forward.up, memory::fastest_batch(self.device(), 256));
        let input = Tensor::f_ones([rows as i64, self.width() as i64], (Kind::Float, self.device()))?;
        // Reading a number waits for a GPU.
        let product = || Ok::<_, data::Error>(map.apply(&input)?.f_double_value(&[0, 0])?);
        product()?;
        let (began, mut products) = (Instant::now(), 0);
        while began.elapsed().as_secs_f64() < 0.1 {
            product()?;
            products += 1;
        }
        Ok(2.0 * (products * rows * map.weight.numel()) as f64 / began.elapsed().as_secs_f64())
    }
}
