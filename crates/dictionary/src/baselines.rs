//! Bases that need no training, used as sparsely as a dictionary: at each token, only the k largest units count.

use tch::{Kind, Tensor};

use crate::{Training, Vectors, activations::bytes_per_token, weights::row_lengths};
use data::Result;
use interp::dictionary::{SparseCoder, Sparsity, site_width};
use model::{Detail, Model, Part, Site};

/// A baseline has square matrices, so a wider site gets none.
const MAX_WIDTH: usize = 8192;
const SAMPLE_BYTES: usize = 500_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BaselineKind {
    /// The neurons of the feed-forward block whose output is reconstructed.
    Neurons,
    /// The coordinates of the reconstructed site.
    Coordinates,
    /// The principal components of the reconstructed site.
    Pca,
}

pub struct Baseline {
    pub kind: BaselineKind,
    pub sites: [Site; 2],
    pub coder: SparseCoder,
}

/// The neurons or coordinates, and then PCA, fitted on a sample of the training prompts. There are none for a very wide site.
pub fn fit_baselines(training: &Training<'_>) -> Result<Vec<Baseline>> {
    let &Training { model, sites: [_, output], prompts, settings, .. } = training;
    let width = site_width(model, output)?;
    if width > MAX_WIDTH {
        return Ok(Vec::new());
    }
    let _no_gradient = tch::no_grad_guard();
    let neurons = neurons_of(model, output)?;
    let sites = [neurons.as_ref().map_or(output, |(site, _)| *site), output];
    let tokens = (32 * width).min(SAMPLE_BYTES / bytes_per_token(model, sites)?).min(prompts.tokens);
    let mut sample = Vectors::zeros(model, sites, tokens)?;
    sample.fill(model, sites, prompts.shuffled(settings.seed, 0), &|_| ())?;
    let mut vectors = sample.targets().f_narrow(1, 0, width as i64)?;
    let mean = vectors.f_mean_dim(0, false, None)?;
    let read_mean = sample.inputs().f_narrow(1, 0, sample.widths[0] as i64)?.f_mean_dim(0, false, None)?;

    // A unit's activation is its distance from its mean, so a unit that is left out stays at its mean.
    let baseline = |kind, sites: [Site; 2], encoder: Tensor, decoder: Tensor| -> Result<Baseline> {
        let bias = if sites[0] == output { &mean } else { &read_mean }.f_matmul(&encoder)?.f_neg()?;
        let sparsity = Sparsity::AbsTopK(settings.k.min(decoder.size2()?.0 as usize));
        Ok(Baseline {
            kind,
            sites,
            coder: SparseCoder::new(encoder, bias, decoder, mean.shallow_clone(), sparsity),
        })
    };
    let own_units = match neurons {
        // A neuron ranks by the length that it writes.
        Some((_, written)) => {
            let lengths = row_lengths(&written)?;
            baseline(
                BaselineKind::Neurons,
                sites,
                lengths.f_squeeze_dim(1)?.f_diag(0)?,
                written.f_div(&lengths)?,
            )?
        }
        None => {
            let identity = Tensor::f_eye(width as i64, (Kind::Float, model.device()))?;
            baseline(BaselineKind::Coordinates, sites, identity.shallow_clone(), identity)?
        }
    };
    let centred = vectors.f_sub_(&mean)?;
    let (_, components) = centred.f_tr()?.f_matmul(&centred)?.f_linalg_eigh("L")?;
    Ok(vec![
        own_units,
        baseline(BaselineKind::Pca, [output; 2], components.shallow_clone(), components.f_tr()?)?,
    ])
}

/// If a site is a sum over a block's neurons: the site of those neurons, and what each writes, `[neuron, width]`.
fn neurons_of(model: &Model, site: Site) -> Result<Option<(Site, Tensor)>> {
    let Site::Layer(layer, Part::FeedForwardOutput) = site else { return Ok(None) };
    let (block, neurons) = (&model.block(layer).feed_forward, Site::Detail(layer, Detail::Neurons));
    let count = site_width(model, neurons)?;
    if block.output_norm.is_some() || count > MAX_WIDTH {
        return Ok(None);
    }
    // Through the layer itself, so that an adapter counts too.
    let each = Tensor::f_eye(count as i64, (Kind::Float, model.device()))?;
    let written =
        block.down.apply(&each)?.f_sub(&block.down.apply(&each.f_narrow(0, 0, 1)?.f_zeros_like()?)?)?;
    Ok(Some((neurons, written.f_to_kind(Kind::Float)?)))
}
