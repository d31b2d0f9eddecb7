//! The one intervention: at a site, a mask and a replacement.

use std::collections::BTreeMap;

use tch::Tensor;

use data::{Result, error::require};
use model::{Encoder, Hook, Input, Mode, Site};

/// A hook that puts other values into the forward pass.
#[derive(Debug, Default)]
pub struct Replace(BTreeMap<Site, (Tensor, Option<Tensor>)>);

impl Replace {
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces a whole site by a tensor of its shape, or by a single number.
    #[must_use]
    pub fn all(mut self, site: Site, replacement: Tensor) -> Self {
        self.0.insert(site, (replacement, None));
        self
    }

    /// Replaces a site only where a boolean mask is true. Any axis of the mask may have size 1.
    #[must_use]
    pub fn masked(mut self, site: Site, mask: Tensor, replacement: Tensor) -> Self {
        self.0.insert(site, (replacement, Some(mask)));
        self
    }

    /// The logits with the replacements made. A site that the model lacks is an error.
    pub fn run(&mut self, encoder: &Encoder, input: &Input) -> Result<Tensor> {
        self.0.keys().try_for_each(|&site| encoder.model().check(site))?;
        encoder.forward(input, Mode::Eval, self)
    }

    /// Like [`Replace::run`], but starts from the residual stream after `done` layers.
    pub fn run_from(
        &mut self,
        encoder: &Encoder,
        input: &Input,
        (done, stream): (usize, &Tensor),
    ) -> Result<Tensor> {
        encoder.forward_from(input, done, stream, self)
    }
}

impl Hook for Replace {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        let Some((replacement, mask)) = self.0.get(&site) else { return Ok(tensor) };
        require!(
            replacement.dim() == 0 || replacement.size() == tensor.size(),
            "the replacement for {site} has shape {:?}, but the site has shape {:?}",
            replacement.size(),
            tensor.size()
        );
        let Some(mask) = mask else { return Ok(replacement.f_expand_as(&tensor)?) };
        require!(
            mask.dim() == tensor.dim()
                && mask.size().into_iter().zip(tensor.size()).all(|(own, whole)| own == 1 || own == whole),
            "the mask for {site} has shape {:?}, but the site has shape {:?}",
            mask.size(),
            tensor.size()
        );
        Ok(replacement.f_where_self(mask, &tensor)?)
    }

    fn wants(&self, site: Site) -> bool {
        self.0.contains_key(&site)
    }
}
