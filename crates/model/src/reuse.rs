//! Running a model again after a patch, without repeating what the patch cannot change.

use tch::Tensor;

use super::{Part, Recorder, Site, Wiring};
use data::Result;

/// The part of an earlier pass that a later one takes over.
#[derive(Clone, Copy)]
pub struct Reuse<'a> {
    /// The earlier pass's activations at [`Reuse::needs`].
    pub recorded: &'a Recorder,
    /// The first site that the hook changes.
    pub patched: Site,
    /// Whether every other output of attention or of a feed-forward block keeps its earlier value.
    pub direct: bool,
    /// The first position that is computed. Only a causal model can leave any out.
    pub first: i64,
    /// How many times the batch is repeated, each time for another patch.
    pub copies: i64,
}

impl Reuse<'_> {
    /// The sites that a pass must record, so that a later pass can resume from any of `patched`.
    pub fn needs(patched: &[Site], layers: usize, causal: bool, direct: bool) -> Vec<Site> {
        let mut sites = vec![Site::Embedding];
        for &site in patched {
            sites.extend([site, Site::stream(site.layers_before())]);
            let layer = |part| Site::Layer(site.layer(), part);
            if site > layer(Part::AttentionOutput) && site < layer(Part::Residual) {
                sites.push(layer(Part::AttentionOutput));
            } else if site >= layer(Part::Queries) && site <= layer(Part::Pattern) {
                sites.extend([Part::Queries, Part::Keys, Part::Values].map(layer));
            }
        }
        let parts = [
            (causal, [Part::Keys, Part::Values]),
            (direct, [Part::AttentionOutput, Part::FeedForwardOutput]),
        ];
        for part in parts.into_iter().filter(|(needed, _)| *needed).flat_map(|(_, parts)| parts) {
            sites.extend(Site::in_every_layer(part, layers));
        }
        sites
    }

    /// The earlier tensor at a site, if it was recorded and the patch does not reach it.
    pub fn unchanged(&self, site: Site, wiring: Wiring) -> Result<Option<Tensor>> {
        let (patched, layer) = (self.patched, |part| Site::Layer(self.patched.layer(), part));
        let in_attention = patched >= layer(Part::Queries) && patched <= layer(Part::AttentionOutput);
        let is_beside = match site {
            Site::Layer(_, Part::Keys | Part::Values) => site.layer() == patched.layer() && in_attention,
            // The block that holds the patched site has to pass the change on.
            Site::Layer(_, Part::AttentionOutput) => self.direct && site.layer() > patched.layer(),
            Site::Layer(_, Part::FeedForwardOutput) if site.layer() == patched.layer() => {
                in_attention && (self.direct || wiring == Wiring::Parallel)
            }
            Site::Layer(_, Part::FeedForwardOutput) => self.direct,
            _ => false,
        };
        let recorded = self.recorded.find(site).filter(|_| site <= patched || is_beside);
        recorded.map(|tensor| self.crop(tensor, site.position_axis())).transpose()
    }

    /// Keeps the positions that are computed, and repeats the result for every copy.
    pub fn crop(&self, tensor: &Tensor, axis: i64) -> Result<Tensor> {
        self.repeat(&tensor.f_slice(axis, self.first, None, 1)?)
    }

    pub fn repeat(&self, tensor: &Tensor) -> Result<Tensor> {
        let copies = vec![tensor; self.copies as usize];
        Ok(if self.copies == 1 { tensor.shallow_clone() } else { Tensor::f_cat(&copies, 0)? })
    }
}
