//! The seam through which everything reads or changes the forward pass.

use std::collections::BTreeMap;

use tch::Tensor;

use super::Site;
use data::{Result, error::usage};

/// Sees each [`Site`] once in a forward pass. A hook is passed per call; the model never keeps one.
///
/// Any `FnMut(Site, Tensor) -> Result<Tensor>` is a hook.
pub trait Hook {
    /// Returns the tensor to go on with: the same one, or another of its shape. Do not change it in place.
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor>;

    /// Whether to be shown a site. By default that is every site but a [`Site::Detail`]. A hook that asks for
    /// fewer lets the pass skip work.
    fn wants(&self, site: Site) -> bool {
        !matches!(site, Site::Detail(..))
    }

    fn visit_if_wanted(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        if self.wants(site) { self.visit(site, tensor) } else { Ok(tensor) }
    }
}

impl<F: FnMut(Site, Tensor) -> Result<Tensor>> Hook for F {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        self(site, tensor)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct NoHook;

impl Hook for NoHook {
    fn visit(&mut self, _: Site, tensor: Tensor) -> Result<Tensor> {
        Ok(tensor)
    }

    fn wants(&self, _: Site) -> bool {
        false
    }
}

/// The hook that keeps the tensors of some sites.
#[derive(Debug)]
pub struct Recorder(BTreeMap<Site, Option<Tensor>>);

impl Recorder {
    pub fn new(sites: &[Site]) -> Self {
        Self(sites.iter().map(|&site| (site, None)).collect())
    }

    /// The tensor that passed a site.
    pub fn get(&self, site: Site) -> Result<Tensor> {
        self.find(site).map(Tensor::shallow_clone).ok_or_else(|| usage!("site {site} was not recorded"))
    }

    pub fn find(&self, site: Site) -> Option<&Tensor> {
        self.0.get(&site)?.as_ref()
    }
}

impl Hook for Recorder {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        if let Some(slot) = self.0.get_mut(&site) {
            *slot = Some(tensor.shallow_clone());
        }
        Ok(tensor)
    }

    fn wants(&self, site: Site) -> bool {
        self.0.contains_key(&site)
    }
}

/// Two hooks, the second of which sees what the first returns.
pub struct HookChain<'a>(pub &'a mut dyn Hook, pub &'a mut dyn Hook);

impl Hook for HookChain<'_> {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        self.1.visit_if_wanted(site, self.0.visit_if_wanted(site, tensor)?)
    }

    fn wants(&self, site: Site) -> bool {
        self.0.wants(site) || self.1.wants(site)
    }
}
