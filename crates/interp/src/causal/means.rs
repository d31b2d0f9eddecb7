//! Mean activations, for mean ablation.

use ndarray::Array2;
use tch::{Device, Kind, Tensor};

use data::{Result, error::usage};
use model::{Model, Prompts, View, convert::to_tensor};

/// Each view's mean at each token index. The index is the first axis.
pub struct Means(Vec<(View, Tensor)>);

impl Means {
    /// The means over any prompts, none of which has more than `longest` tokens.
    pub fn over(
        model: &Model,
        views: &[View],
        longest: usize,
        batches: impl Iterator<Item = Result<Prompts>>,
    ) -> Result<Self> {
        let (longest, device) = (longest as i64, model.device());
        // Padding is summed in a last row of its own.
        let mut counts = Tensor::f_zeros([longest + 1], (Kind::Double, device))?;
        let (sites, mut sums) = (Vec::from_iter(views.iter().flat_map(View::sites)), Vec::<Tensor>::new());
        for prompts in batches {
            let prompts = prompts?;
            let index = token_indices(&prompts, longest, device)?.f_flatten(0, 1)?;
            counts = counts.f_index_add(0, &index, &index.f_ones_like()?.f_to_kind(Kind::Double)?)?;
            let traced = model.trace(&model.input(&prompts)?, &sites)?;
            for (number, (view, at)) in views.iter().zip(traced.chunks(2)).enumerate() {
                let values = view.values_of(at)?;
                let rows =
                    values.f_transpose(1, view.position_axis())?.f_flatten(0, 1)?.f_to_kind(Kind::Double)?;
                if number == sums.len() {
                    let shape = [&[longest + 1], &rows.size()[1..]].concat();
                    sums.push(Tensor::f_zeros(shape, (Kind::Double, device))?);
                }
                drop(sums[number].f_index_add_(0, &index, &rows)?);
            }
        }
        let mean = |(view, sum): (&View, Tensor)| {
            let each = sum.f_transpose(0, -1)?.f_div(&counts.f_clamp_min(1.0)?)?.f_transpose(0, -1)?;
            Ok((view.clone(), each.f_to_kind(Kind::Float)?))
        };
        views.iter().zip(sums).map(mean).collect::<Result<_>>().map(Self)
    }

    /// A view's mean at every token of a batch, in the view's own shape.
    pub fn for_batch(&self, view: &View, prompts: &Prompts) -> Result<Tensor> {
        let found = self.0.iter().find(|(own, _)| own == view);
        let (_, means) = found.ok_or_else(|| usage!("no mean was taken at {}", view.site()))?;
        let index = token_indices(prompts, 0, means.device())?;
        let spread = means.f_index_select(0, &index.f_flatten(0, 1)?)?.f_unflatten(0, index.size())?;
        Ok(spread.f_transpose(1, view.position_axis())?)
    }
}

/// `[input, position]`: each token's index in its own prompt.
fn token_indices(prompts: &Prompts, at_padding: i64, device: Device) -> Result<Tensor> {
    let index = |(input, column): (usize, usize)| {
        column.checked_sub(prompts.starts[input]).map_or(at_padding, |index| index as i64)
    };
    to_tensor(Array2::from_shape_fn(prompts.mask.dim(), index).view(), device)
}
