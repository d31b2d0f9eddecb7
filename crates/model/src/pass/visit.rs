//! How a pass shows a site: first to the model's intervention, and then to its own hook.

use tch::Tensor;

use super::Pass;
use crate::{Detail, Hook, Norm, Site, intervention::same_shape, parts::Backward};
use data::{Error, Result};

impl Hook for Pass<'_> {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        let tensor = self.model.intervening(self.input).visit(site, tensor)?;
        self.show(site, tensor)
    }

    fn wants(&self, site: Site) -> bool {
        self.hook.wants(site) || self.model.intervening(self.input).wants(site)
    }
}

impl Pass<'_> {
    /// Runs until the hook has seen a site, and computes nothing after it.
    pub fn run_through(&mut self, last: Site) -> Result<()> {
        self.last = Some(last);
        let outcome = self.run();
        let has_stopped = self.last.take().is_none();
        if has_stopped { Ok(()) } else { outcome.map(drop) }
    }

    /// Shows a site to the hook alone. A tensor from an earlier pass has had the intervention already.
    pub(super) fn show(&mut self, site: Site, mut tensor: Tensor) -> Result<Tensor> {
        if self.hook.wants(site) {
            let expected = tensor.size();
            tensor = same_shape(site, &expected, self.hook.visit(site, tensor)?)?;
        }
        // The error only leaves the pass, for `run_through` to drop.
        match self.last.take_if(|last| site >= *last) {
            Some(last) => Err(Error::Stopped(format!("the pass has reached {last}"))),
            None => Ok(tensor),
        }
    }

    /// A site's tensor once the hook has seen it. It is computed only if an earlier pass cannot supply it.
    pub(super) fn at(
        &mut self,
        site: Site,
        compute: impl FnOnce(&mut Self) -> Result<Tensor>,
    ) -> Result<Tensor> {
        match self.reuse.map(|reuse| reuse.unchanged(site, self.model.wiring)).transpose()?.flatten() {
            Some(earlier) if site.has_heads() => self.show(site, earlier),
            Some(earlier) => self.show(site, self.narrowed(&earlier)?),
            None => compute(self).and_then(|tensor| self.visit(site, tensor)),
        }
    }

    /// The output of any norm. `details` name its scale and the normalized stream.
    pub(super) fn norm(
        &mut self,
        norm: Option<&Norm>,
        layer: usize,
        details: [Detail; 2],
        x: &Tensor,
    ) -> Result<Tensor> {
        let Some(norm) = norm else { return Ok(x.shallow_clone()) };
        let [scale_site, normalized_site] = details.map(|detail| Site::Detail(layer, detail));
        if !self.wants(scale_site) && !self.wants(normalized_site) {
            return norm.apply(x, self.backward);
        }
        let centred = norm.centred(x)?;
        let scale = norm.variance(&centred)?.f_sqrt()?;
        let scale = if self.backward == Backward::Relevance { scale.f_detach()? } else { scale };
        let normalized = centred.f_div(&self.visit(scale_site, scale)?)?;
        norm.affine(&self.visit(normalized_site, normalized)?)
    }
}
