//! The keys and values of the tokens that a decoder has read, so that each new token costs one position.
//!
//! Shapes: B inputs, N new positions, H heads, E head width.

use std::{fmt::Debug, sync::Arc};

use tch::{Device, Kind, Tensor};

use super::{AttentionMask, Hook, Input, Model, Part, Pass, Rotation};
use data::{Result, error::require};

/// A model's layers as kernels, which show no site to a hook.
pub trait FusedLayers: Debug + Send + Sync {
    /// The stream after a block, `[B, N, D]`. The block's new keys and values are written into the cache.
    fn run(&self, block: usize, stream: &Tensor, step: &CachedStep<'_>) -> Result<Tensor>;
}

/// One layer's part of a cache, and what else its attention needs.
pub struct CachedStep<'a> {
    /// These two are `[B, stored heads, capacity, E]`.
    pub keys: Tensor,
    pub values: Tensor,
    /// The columns before the new ones.
    pub columns: usize,
    /// `[B, capacity]`; empty if there is no padding.
    pub is_padding: &'a [bool],
    pub rotation: Option<&'a Rotation>,
}

/// Room for a fixed number of columns, padding included. It serves one model and one batch.
#[derive(Debug)]
pub struct KeyValueCache {
    /// Each layer's keys, already rotated, and its values: `[B, stored heads, capacity, E]`. Layers that share
    /// their weights do not share these.
    layers: Vec<[Option<Tensor>; 2]>,
    /// `[B, capacity]`.
    is_padding: Tensor,
    has_padding: bool,
    length: i64,
    pub(super) fused: Option<Arc<dyn FusedLayers>>,
    /// A copy of `is_padding` for the fused layers.
    host_padding: Vec<bool>,
}

impl KeyValueCache {
    pub fn new(model: &Model, inputs: usize, capacity: usize) -> Result<Self> {
        require!(
            model.is_causal(),
            "this model is an encoder: its tokens see later ones, so it cannot read a text piece by piece; use a decoder"
        );
        Ok(Self {
            layers: (0..model.layers()).map(|_| [None, None]).collect(),
            is_padding: Tensor::f_zeros([inputs as i64, capacity as i64], (Kind::Bool, model.device()))?,
            has_padding: false,
            length: 0,
            fused: None,
            host_padding: Vec::new(),
        })
    }

    /// The columns that have been read.
    pub fn columns(&self) -> usize {
        self.length as usize
    }

    /// The columns that can still be read.
    pub(super) fn room(&self) -> usize {
        (self.is_padding.size()[1] - self.length) as usize
    }

    /// Takes back the last columns.
    pub(super) fn forget(&mut self, columns: usize) {
        self.length -= columns as i64;
    }

    fn device(&self) -> Device {
        self.is_padding.device()
    }

    /// Notes the padding of an input that follows the cached columns, and returns its mask over all keys.
    pub(super) fn admit(&mut self, model: &Model, input: &Input) -> Result<AttentionMask> {
        let ((inputs, new, _), (rows, capacity)) = (input.tokens.size3()?, self.is_padding.size2()?);
        let keys = self.length + new;
        require!(
            inputs == rows && keys <= capacity,
            "the cache is for {rows} inputs of {capacity} tokens, so it cannot take {inputs} of {keys}"
        );
        require!(input.branches.is_none(), "a prompt with several answers cannot be cached");
        let mut own = self.is_padding.f_narrow(1, self.length, new)?;
        match &input.mask {
            Some(is_real) => own.f_copy_(&is_real.f_eq(0)?)?,
            None => drop(own.f_zero_()?),
        }
        self.has_padding |= input.mask.is_some();
        if self.fused.is_some() && input.mask.is_some() {
            self.host_padding = Vec::try_from(self.is_padding.f_view([-1])?)?;
        }
        let mut masks = Vec::new();
        if self.has_padding {
            masks.push(self.is_padding.f_narrow(1, 0, keys)?.f_view([inputs, 1, 1, keys])?);
        }
        if new > 1 {
            masks.push(
                Tensor::f_ones([1, 1, new, keys], (Kind::Bool, self.device()))?.f_triu(self.length + 1)?,
            );
        }
        AttentionMask::any_of(model, masks, [new, keys], None)
    }

    /// Stores new keys or values, `[B, H, N, E]`, and returns all so far. Each run of `copies` heads is equal, as
    /// under grouped-query attention, and is stored once.
    pub(super) fn extend(&mut self, layer: usize, part: Part, new: &Tensor, copies: i64) -> Result<Tensor> {
        let (_, heads, count, width) = new.size4()?;
        let stored = self.stored(layer, part, [heads / copies, width], new)?;
        let distinct = new.f_slice(1, None, None, heads / stored.size4()?.1)?;
        stored.f_narrow(2, self.length, count)?.f_copy_(&distinct)?;
        Ok(stored.f_narrow(2, 0, self.length + count)?)
    }

    /// A layer's keys or values, with at least this many heads of this width, in the number format of `like`.
    fn stored(
        &mut self,
        layer: usize,
        part: Part,
        [heads, width]: [i64; 2],
        like: &Tensor,
    ) -> Result<Tensor> {
        let (inputs, capacity) = self.is_padding.size2()?;
        let slot = &mut self.layers[layer - 1][usize::from(part == Part::Values)];
        let stored = match slot.take() {
            None => Tensor::f_empty([inputs, heads, capacity, width], (like.kind(), like.device()))?,
            // A hook has begun to tell the heads of a group apart.
            Some(stored) if stored.size4()?.1 < heads => {
                stored.f_repeat_interleave_self_int(heads / stored.size4()?.1, 1, heads)?
            }
            Some(stored) => stored,
        };
        Ok(slot.insert(stored).shallow_clone())
    }

    /// The stream after a layer, if there are fused layers.
    pub(super) fn run_fused(
        &mut self,
        model: &Model,
        layer: usize,
        stream: &Tensor,
        rotation: Option<&Rotation>,
    ) -> Result<Option<Tensor>> {
        let Some(fused) = self.fused.clone() else { return Ok(None) };
        let attention = &model.block(layer).attention;
        // A hook may have told the heads of only the keys apart, or only those of the values.
        let kept = self.layers[layer - 1].iter().flatten().map(|stored| stored.size()[1]);
        let sizes =
            [kept.fold(attention.heads / attention.group_size(Part::Keys)?, i64::max), attention.head_width];
        let step = CachedStep {
            keys: self.stored(layer, Part::Keys, sizes, stream)?,
            values: self.stored(layer, Part::Values, sizes, stream)?,
            columns: self.columns(),
            is_padding: &self.host_padding,
            rotation,
        };
        fused.run(model.block_of[layer - 1], stream, &step).map(Some)
    }
}

impl Model {
    /// [`Model::forward`] for an input that follows those which the cache has seen, without gradients.
    ///
    /// The hook sees only the new positions, but scores and patterns have every key. Keys and values are cached as
    /// the hook returns them.
    pub fn forward_cached(
        &self,
        input: &Input,
        cache: &mut KeyValueCache,
        hook: &mut dyn Hook,
    ) -> Result<Tensor> {
        require!(cache.layers.len() == self.layers(), "the cache was made for another model");
        let _no_gradient = tch::no_grad_guard();
        let input = input.after_columns(cache.length)?;
        let states = Pass::new(self, &input, hook)?.run_after(cache)?;
        cache.length += input.tokens.size3()?.1;
        self.logits(&states)
    }
}
