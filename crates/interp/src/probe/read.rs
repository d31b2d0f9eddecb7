//! One vector for each prompt at each of some sites.

use ndarray::Array2;
use tch::{Device, Kind, Tensor};

use data::Result;
use model::{Model, Prompt, Prompts, Site, convert::to_tensor};

const BATCH_TOKENS: usize = 1024;

/// Indices into `lengths`, in batches of alike lengths that are closed once they hold `tokens` tokens.
pub(super) fn batches_by_length(lengths: &[usize], tokens: usize) -> Vec<Vec<usize>> {
    let (mut order, mut batches) = (Vec::from_iter(0..lengths.len()), Vec::<Vec<usize>>::new());
    order.sort_by_key(|&index| lengths[index]);
    for index in order {
        match batches.last_mut().filter(|batch| batch.len() * lengths[index] < tokens) {
            Some(batch) => batch.push(index),
            None => batches.push(vec![index]),
        }
    }
    batches
}

/// `[input, position]`: 1 at each prompt's chosen tokens, and 0 elsewhere.
pub(super) fn token_mask<'a>(prompts: &Prompts, tokens: impl Iterator<Item = &'a [usize]>) -> Array2<f32> {
    let mut mask = Array2::zeros(prompts.mask.dim());
    for (input, tokens) in tokens.enumerate() {
        tokens.iter().for_each(|token| mask[[input, prompts.starts[input] + token]] = 1.0);
    }
    mask
}

/// For each site, its mean over each prompt's chosen tokens: `[prompt, width]`, in main memory. `progress` is told the
/// share of the prompts that are done.
pub fn read_vectors(
    model: &Model,
    prompts: &[(&Prompt, &[usize])],
    sites: &[Site],
    progress: &dyn Fn(f64),
) -> Result<Vec<Tensor>> {
    let (mut all, mut done) = (Vec::new(), 0);
    let lengths = Vec::from_iter(prompts.iter().map(|(prompt, _)| prompt.tokens.len()));
    let longest = lengths.iter().copied().max().unwrap_or(1);
    for batch in batches_by_length(
        &lengths,
        model.batch_tokens(BATCH_TOKENS, longest, model.site_floats(sites, longest))?,
    ) {
        let padded = Prompts::new(batch.iter().map(|&index| prompts[index].0));
        let mask = token_mask(&padded, batch.iter().map(|&index| prompts[index].1));
        let mask = to_tensor(mask.view(), model.device())?.f_unsqueeze(1)?;
        let weights = mask.f_div(&mask.f_sum_dim_intlist(2, true, None)?)?;
        let rows = indices(&batch)?;
        for (index, (site, tensor)) in
            sites.iter().zip(model.trace(&model.input(&padded)?, sites)?).enumerate()
        {
            let means =
                weights.f_matmul(&site.by_token(&tensor)?)?.f_squeeze_dim(1)?.f_to_device(Device::Cpu)?;
            if all.len() == index {
                all.push(Tensor::f_empty(
                    [prompts.len() as i64, means.size2()?.1],
                    (Kind::Float, Device::Cpu),
                )?);
            }
            drop(all[index].f_index_copy_(0, &rows, &means)?);
        }
        done += batch.len();
        progress(done as f64 / prompts.len() as f64);
    }
    Ok(all)
}

pub(super) fn indices(values: &[usize]) -> Result<Tensor> {
    Ok(Tensor::f_from_slice(&Vec::from_iter(values.iter().map(|&value| value as i64)))?)
}
