//! A change that stays on through all the passes of an experiment, such as a steering vector beside a sweep.

use std::{collections::BTreeMap, fmt::Debug};

use tch::{Device, Kind, Tensor};

use super::{Hook, Input, Model, Site};
use data::{Result, error::require};

/// A function of each prompt's own activations. An experiment repeats its prompts, batches them as it likes and
/// reuses earlier results, so the function must not mix rows, draw random numbers or keep any state.
pub trait Intervention: Debug + Send + Sync {
    /// What a report says that the model ran with, such as `hooks at layer3.residual`.
    fn name(&self) -> String;

    fn wants(&self, site: Site) -> bool;

    /// Returns a tensor of the same shape. Its rows are `prompts`, which have one length and no padding. Only their
    /// tokens, read-outs and branches are given.
    fn apply(&self, site: Site, tensor: Tensor, prompts: &Input) -> Result<Tensor>;
}

/// A model's intervention, if it has one, as a hook for one input. A tensor may hold several copies of the input, one
/// after another or along further axes in front.
#[derive(Clone, Copy)]
pub struct Intervening<'a> {
    intervention: Option<&'a dyn Intervention>,
    input: &'a Input,
}

impl Model {
    pub fn intervening<'a>(&'a self, input: &'a Input) -> Intervening<'a> {
        Intervening { intervention: self.intervention.as_deref(), input }
    }

    /// The model's name in a report, which must not pass for one about the plain model.
    pub fn name_with_intervention(&self, name: &str) -> String {
        self.intervention
            .as_ref()
            .map_or_else(|| name.to_owned(), |own| format!("{name} with {}", own.name()))
    }
}

impl Hook for Intervening<'_> {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        let Some(intervention) = self.intervention.filter(|own| own.wants(site)) else { return Ok(tensor) };
        let (shape, (inputs, positions, _)) = (tensor.size(), self.input.tokens.size3()?);
        let mut all = tensor.f_flatten(0, -2 - site.position_axis())?;
        require!(
            site.is_after_layers() || all.size()[site.position_axis() as usize] == positions,
            "an intervention needs every position of {site}, and this pass leaves some out"
        );
        let copies = all.size()[0] / inputs;
        let index = |numbers: &[i64]| Tensor::f_from_slice(numbers)?.f_to_device(tensor.device());
        for (columns, alike) in self.inputs_by_real_columns()? {
            let rows = (0..copies).flat_map(|copy| alike.iter().map(move |input| copy * inputs + input));
            let (rows, columns) = (index(&Vec::from_iter(rows))?, index(&columns)?);
            let prompts = self.prompts(&rows.f_remainder(inputs)?, &columns)?;
            let mut selection = vec![(0, &rows)];
            selection.extend((!site.is_after_layers()).then_some((site.position_axis(), &columns)));
            selection.extend(site.has_keys().then_some((3, &columns)));
            all = change_within(all, &selection, &|part| {
                let expected = part.size();
                same_shape(site, &expected, intervention.apply(site, part, &prompts)?)
            })?;
        }
        let changed = all.f_reshape(&shape[..])?;
        // Autograd must reach earlier sites even if the intervention ignores its input, and must not follow the
        // intervention's own parameters in a pass without gradients.
        Ok(if tensor.requires_grad() {
            changed.f_add(&tensor.f_mul_scalar(0.0)?)?
        } else {
            changed.f_detach()?
        })
    }

    fn wants(&self, site: Site) -> bool {
        self.intervention.is_some_and(|intervention| intervention.wants(site))
    }
}

impl Intervening<'_> {
    /// Some columns of some of the inputs.
    fn prompts(&self, inputs: &Tensor, columns: &Tensor) -> Result<Input> {
        let select = |all: &Tensor| all.f_index_select(0, inputs)?.f_index_select(1, columns);
        let columns_before = |readout: &Tensor| {
            let readout = readout.f_index_select(0, inputs)?.f_unsqueeze(2)?;
            readout.f_gt_tensor(columns)?.f_sum_dim_intlist(2, false, Kind::Int64)
        };
        Ok(Input {
            readout: self.input.readout.as_ref().map(columns_before).transpose()?,
            branches: self.input.branches.as_ref().map(select).transpose()?,
            ..Input::new(select(&self.input.tokens)?)
        })
    }

    /// The inputs, grouped by the columns at which they have no padding.
    fn inputs_by_real_columns(&self) -> Result<BTreeMap<Vec<i64>, Vec<i64>>> {
        let (inputs, positions, _) = self.input.tokens.size3()?;
        let masks = match &self.input.mask {
            Some(mask) => Vec::<Vec<bool>>::try_from(mask.f_to_device(Device::Cpu)?.f_to_kind(Kind::Bool)?)?,
            None => vec![vec![true; positions as usize]; inputs as usize],
        };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (is_real, input) in masks.into_iter().zip(0..) {
            let columns = Vec::from_iter((0..positions).filter(|&column| is_real[column as usize]));
            groups.entry(columns).or_default().push(input);
        }
        Ok(groups)
    }
}

/// `tensor`, with `change` applied to the part that ascending indices select along some axes.
fn change_within(
    tensor: Tensor,
    selection: &[(i64, &Tensor)],
    change: &dyn Fn(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let Some((&(axis, indices), rest)) = selection.split_first() else { return change(tensor) };
    if indices.size1()? == tensor.size()[axis as usize] {
        return change_within(tensor, rest, change);
    }
    let part = change_within(tensor.f_index_select(axis, indices)?, rest, change)?;
    Ok(tensor.f_index_copy(axis, indices, &part)?)
}

/// Refuses what a hook returned if it has another shape. Broadcasting would let most such tensors through, with a
/// wrong answer.
pub(super) fn same_shape(site: Site, expected: &[i64], returned: Tensor) -> Result<Tensor> {
    require!(
        returned.size() == expected,
        "the hook at {site} returned shape {:?}, but the site has shape {expected:?}",
        returned.size()
    );
    Ok(returned)
}
