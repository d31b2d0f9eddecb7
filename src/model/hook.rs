//! The seam through which everything reads or changes the forward pass.

use std::collections::BTreeMap;

use tch::Tensor;

use super::Site;
use crate::{Result, error::usage};

/// Sees each [`Site`] once in a forward pass. A hook is passed per call; the model never keeps one.
///
/// Any `FnMut(Site, Tensor) -> Result<Tensor>` is a hook.
pub trait Hook {
    /// Returns the tensor to go on with: the same one, or another of its shape. Do not change it in place.
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor>;
}

impl<F: FnMut(Site, Tensor) -> Result<Tensor>> Hook for F {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        self(site, tensor)
    }
}

/// The hook that does nothing.
#[derive(Clone, Copy, Debug)]
pub struct NoHook;

impl Hook for NoHook {
    fn visit(&mut self, _: Site, tensor: Tensor) -> Result<Tensor> {
        Ok(tensor)
    }
}

/// The hook that keeps the tensors of some sites.
#[derive(Debug)]
pub struct Recorder(BTreeMap<Site, Option<Tensor>>);

impl Recorder {
    /// Will keep these sites.
    pub fn new(sites: &[Site]) -> Self {
        Self(sites.iter().map(|&site| (site, None)).collect())
    }

    /// The tensor that passed a site.
    pub fn get(&self, site: Site) -> Result<Tensor> {
        let kept = self.0.get(&site).and_then(Option::as_ref);
        kept.map(Tensor::shallow_clone).ok_or_else(|| usage!("site {site} was not recorded"))
    }
}

impl Hook for Recorder {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        if let Some(slot) = self.0.get_mut(&site) {
            *slot = Some(tensor.shallow_clone());
        }
        Ok(tensor)
    }
}
