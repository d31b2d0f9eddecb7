//! Mean activations, for mean ablation.

use std::collections::BTreeMap;

use ndarray::Array2;
use tch::{Device, Kind, Tensor};

use data::Result;
use model::{Model, Prompts, Site, convert::to_tensor};

/// Each site's mean at each token index. The index is the first axis.
pub struct Means(BTreeMap<Site, Tensor>);

impl Means {
    /// The means over any prompts, none of which has more than `longest` tokens.
    pub fn over(
        model: &Model,
        sites: &[Site],
        longest: usize,
        batches: impl Iterator<Item = Result<Prompts>>,
    ) -> Result<Self> {
        let (longest, device) = (longest as i64, model.device());
        // Padding is summed in a last row of its own.
        let mut counts = Tensor::f_zeros([longest + 1], (Kind::Double, device))?;
        let mut sums = BTreeMap::new();
        for prompts in batches {
            let prompts = prompts?;
            let index = token_indices(&prompts, longest, device)?.f_flatten(0, 1)?;
            counts = counts.f_index_add(0, &index, &index.f_ones_like()?.f_to_kind(Kind::Double)?)?;
            for (&site, values) in sites.iter().zip(model.trace(&model.input(&prompts)?, sites)?) {
                let rows =
                    values.f_transpose(1, site.position_axis())?.f_flatten(0, 1)?.f_to_kind(Kind::Double)?;
                let zeros =
                    || Tensor::f_zeros([&[longest + 1], &rows.size()[1..]].concat(), (Kind::Double, device));
                let sum: Tensor = sums.remove(&site).map_or_else(zeros, Ok)?;
                sums.insert(site, sum.f_index_add(0, &index, &rows)?);
            }
        }
        let mean = |(site, sum): (Site, Tensor)| {
            let each = sum.f_transpose(0, -1)?.f_div(&counts.f_clamp_min(1.0)?)?.f_transpose(0, -1)?;
            Ok((site, each.f_to_kind(Kind::Float)?))
        };
        sums.into_iter().map(mean).collect::<Result<_>>().map(Self)
    }

    /// A site's mean at every token of a batch, in the site's own shape.
    pub fn for_batch(&self, site: Site, prompts: &Prompts) -> Result<Tensor> {
        let means = &self.0[&site];
        let index = token_indices(prompts, 0, means.device())?;
        let spread = means.f_index_select(0, &index.f_flatten(0, 1)?)?.f_unflatten(0, index.size())?;
        Ok(spread.f_transpose(1, site.position_axis())?)
    }
}

/// `[input, position]`: each token's index in its own prompt.
fn token_indices(prompts: &Prompts, at_padding: i64, device: Device) -> Result<Tensor> {
    let index = |(input, column): (usize, usize)| {
        column.checked_sub(prompts.starts[input]).map_or(at_padding, |index| index as i64)
    };
    to_tensor(Array2::from_shape_fn(prompts.mask.dim(), index).view(), device)
}
