//! Running the model on training prompts, up to the dictionary's sites and no further.

use tch::{Kind, Tensor};

use crate::{Vectors, vectors::padded};
use data::{Error, Result, interrupt};
use interp::dictionary::{site_width, skipped_tokens};
use model::{Model, Prompt, Prompts, Site, convert::is_finite};

/// This many tokens of prompts are sorted by length together, so that batches have little padding.
const SORTED_TOKENS: usize = 1 << 14;
const CPU_BATCH_TOKENS: usize = 1024;

/// One site for an autoencoder, and two for a transcoder.
fn distinct(sites: &[Site; 2]) -> &[Site] {
    &sites[..1 + usize::from(sites[0] != sites[1])]
}

pub(crate) fn site_widths(model: &Model, sites: [Site; 2]) -> Result<[usize; 2]> {
    Ok([site_width(model, sites[0])?, site_width(model, sites[1])?])
}

pub(crate) fn bytes_per_token(model: &Model, sites: [Site; 2]) -> Result<usize> {
    let widths = distinct(&sites).iter().zip(site_widths(model, sites)?);
    Ok(widths.map(|(_, width)| size_of::<f32>() * padded(width) as usize).sum())
}

impl Vectors {
    pub(crate) fn zeros(model: &Model, sites: [Site; 2], tokens: usize) -> Result<Self> {
        let widths = site_widths(model, sites)?;
        let zeros =
            |(_, width)| Ok(Tensor::f_zeros([tokens as i64, padded(width)], (Kind::Float, model.device()))?);
        Ok(Self { matrices: distinct(&sites).iter().zip(widths).map(zeros).collect::<Result<_>>()?, widths })
    }

    /// Overwrites every row with activations of the prompts, which must not run out. `progress` is told the share done.
    pub(crate) fn fill(
        &mut self,
        model: &Model,
        sites: [Site; 2],
        mut prompts: impl Iterator<Item = Result<Prompt>>,
        progress: &dyn Fn(f64),
    ) -> Result<()> {
        let mut filled = 0;
        while filled < self.count() {
            let (mut group, mut tokens) = (Vec::new(), 0);
            while tokens < SORTED_TOKENS.min(self.count() - filled) {
                let prompt = prompts
                    .next()
                    .ok_or_else(|| Error::Failed("there are no prompts to train on".into()))??;
                tokens += prompt.tokens.len() - skipped_tokens(model);
                group.push(prompt);
            }
            group.sort_by_key(|prompt| prompt.tokens.len());
            while let Some(longest) = group.last().filter(|_| filled < self.count()) {
                interrupt::check()?;
                let length = longest.tokens.len();
                let inputs = (model.batch_tokens(CPU_BATCH_TOKENS, length, 0)? / length).max(1);
                // The rows are in one order, whatever the size of a batch.
                let batch = Vec::from_iter(std::iter::from_fn(|| group.pop()).take(inputs));
                filled += self.write(filled, model, distinct(&sites), &Prompts::new(&batch))?;
                progress(filled as f64 / self.count() as f64);
            }
        }
        Ok(())
    }

    /// Writes a batch's vectors from row `first` on, as far as there is room. Returns how many it wrote.
    fn write(&mut self, first: usize, model: &Model, sites: &[Site], batch: &Prompts) -> Result<usize> {
        let length = batch.mask.ncols();
        let counted =
            batch.starts.iter().enumerate().flat_map(|(input, start)| {
                input * length + start + skipped_tokens(model)..(input + 1) * length
            });
        let counted = Vec::from_iter(counted.take(self.count() - first).map(|row| row as i64));
        let rows = Tensor::f_from_slice(&counted)?.f_to_device(model.device())?;
        let traced = model.trace(&model.input(batch)?, sites)?;
        for ((site, tensor), matrix) in sites.iter().zip(traced).zip(&self.matrices) {
            let vectors = site.by_token(&tensor)?.f_flatten(0, 1)?.f_index_select(0, &rows)?;
            if !is_finite(&vectors)? {
                return Err(Error::Failed(format!(
                    "the model gives NaN or infinity at {site}; check its weights"
                )));
            }
            matrix
                .f_narrow(0, first as i64, counted.len() as i64)?
                .f_narrow(1, 0, vectors.size2()?.1)?
                .f_copy_(&vectors)?;
        }
        Ok(counted.len())
    }
}
