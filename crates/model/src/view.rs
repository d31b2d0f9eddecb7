//! A site's activation in the coordinates of some units, and the hook that changes it in those coordinates.

use std::{collections::BTreeMap, sync::Arc};

use tch::Tensor;

use super::{Basis, Hook, Model, Site};
use data::{Result, error::usage};

/// The coordinates in which a tool reads and changes a site.
#[derive(Clone, Debug)]
pub enum View {
    /// The site's own tensor, which holds heads and neurons.
    Site(Site),
    /// The activations of a basis's units, `[input, position, unit]`.
    Features(Arc<dyn Basis>),
    /// What those units leave unexplained, `[input, position, width]`.
    Remainder(Arc<dyn Basis>),
}

impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Site(a), Self::Site(b)) => a == b,
            (Self::Features(a), Self::Features(b)) | (Self::Remainder(a), Self::Remainder(b)) => {
                Arc::ptr_eq(a, b)
            }
            _ => false,
        }
    }
}

impl Eq for View {}

impl View {
    pub fn basis(&self) -> Option<&Arc<dyn Basis>> {
        match self {
            Self::Site(_) => None,
            Self::Features(basis) | Self::Remainder(basis) => Some(basis),
        }
    }

    /// The site that is read, and the site that is changed.
    pub fn sites(&self) -> [Site; 2] {
        match self {
            Self::Site(site) => [*site; 2],
            Self::Features(basis) | Self::Remainder(basis) => [basis.reads(), basis.writes()],
        }
    }

    /// The site that is changed.
    pub fn site(&self) -> Site {
        self.sites()[1]
    }

    /// Whether the values have an axis of heads, before that of positions.
    pub fn has_heads(&self) -> bool {
        matches!(self, Self::Site(site) if site.has_heads())
    }

    pub fn position_axis(&self) -> i64 {
        1 + i64::from(self.has_heads())
    }

    /// Whether ablation leaves a prompt's first token alone. In a decoder that token has far larger activations than
    /// any other, and many bases are not fitted on it.
    pub fn spares_first_token(&self, model: &Model) -> bool {
        model.is_causal() && self.basis().is_some_and(|basis| !basis.covers_first_token())
    }

    /// The values in a pass, given that pass's tensors at [`View::sites`].
    pub fn values(&self, at: impl Fn(Site) -> Result<Tensor>) -> Result<Tensor> {
        let by_token = |site: Site| site.by_token(&at(site)?);
        match self {
            Self::Site(site) => at(*site),
            Self::Features(basis) => basis.encode(&by_token(basis.reads())?),
            Self::Remainder(basis) => {
                basis.remainder(&by_token(basis.writes())?, &basis.encode(&by_token(basis.reads())?)?)
            }
        }
    }

    /// [`View::values`], from a list of the tensors at [`View::sites`].
    pub fn values_of(&self, tensors: &[Tensor]) -> Result<Tensor> {
        self.values(|site| Ok(tensors[usize::from(site == self.site())].shallow_clone()))
    }

    /// The site's tensor after the values have gone from `old` to `new`. Where they are equal, it keeps its bits.
    pub fn changed(&self, at_site: &Tensor, old: &Tensor, new: &Tensor) -> Result<Tensor> {
        let shift = match self {
            Self::Site(_) => return Ok(new.shallow_clone()),
            Self::Features(basis) => basis.along_directions(&new.f_sub(old)?)?,
            Self::Remainder(_) => new.f_sub(old)?,
        };
        Ok(at_site.f_add(&self.site().laid_out(&shift, at_site)?)?)
    }

    /// From a gradient at the site to the gradient at the values. An encoder plays no part in it, so a feature that
    /// is off has a gradient too.
    pub fn gradient(&self, at_site: &Tensor) -> Result<Tensor> {
        match self {
            Self::Site(_) => Ok(at_site.shallow_clone()),
            Self::Features(basis) => {
                Ok(self.site().by_token(at_site)?.f_matmul(&basis.decoder()?.f_tr()?)?)
            }
            Self::Remainder(_) => self.site().by_token(at_site),
        }
    }
}

/// The hook that changes some views. All the bases at a site read the tensor that arrives there, so their order does
/// not matter. A view of the site itself comes after them.
pub struct EditViews<'a, F> {
    views: &'a [View],
    edit: F,
    /// The tensors that wait for the site which a transcoder writes.
    read: BTreeMap<Site, Tensor>,
}

impl<'a, F: FnMut(usize, &Tensor) -> Result<Tensor>> EditViews<'a, F> {
    /// `edit` takes a view's index and its values in this pass, and returns the new values.
    pub fn new(views: &'a [View], edit: F) -> Self {
        Self { views, edit, read: BTreeMap::new() }
    }
}

impl<F: FnMut(usize, &Tensor) -> Result<Tensor>> Hook for EditViews<'_, F> {
    fn visit(&mut self, site: Site, mut tensor: Tensor) -> Result<Tensor> {
        let (arrived, views) = (tensor.shallow_clone(), self.views);
        let here = || views.iter().enumerate().filter(|(_, view)| view.site() == site);
        for (index, view) in here().filter(|(_, view)| view.basis().is_some()) {
            let old = view.values(|wanted| {
                let found = if wanted == site { Some(&arrived) } else { self.read.get(&wanted) };
                found.map(Tensor::shallow_clone).ok_or_else(|| usage!("this pass leaves out {wanted}"))
            })?;
            tensor = view.changed(&tensor, &old, &(self.edit)(index, &old)?)?;
        }
        for (index, _) in here().filter(|(_, view)| view.basis().is_none()) {
            tensor = (self.edit)(index, &tensor)?;
        }
        if views.iter().any(|view| view.sites()[0] == site && view.site() != site) {
            self.read.insert(site, tensor.shallow_clone());
        }
        Ok(tensor)
    }

    fn wants(&self, site: Site) -> bool {
        self.views.iter().any(|view| view.sites().contains(&site))
    }
}
