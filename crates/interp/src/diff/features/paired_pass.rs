//! One batch in both models, and the later model's pass with some units as they were in the earlier one.

use std::{collections::BTreeMap, ops::RangeInclusive};

use tch::{Kind, Reduction, Tensor};

use super::Bases;
use crate::{
    causal::objective::Scorer,
    diff::{EvalSet, Target, batch::Batch},
};
use data::{Result, error::usage};
use model::{Backward, Basis, Detail, Hook, Model, Norm, Part, Pass, Site};

/// What is patched back. A tensor, `[unit]` or `[input, 1, unit]`, holds each unit's share: 0 leaves it, 1 restores it.
pub(super) enum Patch {
    Features(Tensor),
    /// Of all of [`neuron_layers`], one layer after another.
    Neurons(Tensor),
    /// The axes of the site that the basis writes.
    Coordinates(Tensor),
    /// All of the site's change that the features do not carry.
    Remainder,
    WholeSite,
}

/// The layers whose neurons are set against a site's features: all that write to a residual stream, or the site's own.
pub(super) fn neuron_layers(site: Site) -> RangeInclusive<usize> {
    match site {
        Site::Layer(layer, Part::Residual) => 1..=layer,
        Site::Detail(layer, Detail::ResidualMid) => 1..=(layer - 1).max(1),
        _ => site.layer().max(1)..=site.layer().max(1),
    }
}

pub(super) struct PairedPass<'a> {
    models: [&'a Model; 2],
    basis: &'a dyn Basis,
    pub batch: &'a Batch<'a>,
    recorded: [BTreeMap<Site, Tensor>; 2],
    /// `[input, position, 1]`: 1 at every real token but a decoder's first, which dictionaries do not fit.
    pub counted: Tensor,
    /// The earlier and the later activations, `[input, position, feature]`. They are 0 where a token does not count.
    pub activations: [Tensor; 2],
    /// The written site in the earlier model minus that in the later one, `[input, position, width]`.
    pub site_change: Tensor,
}

impl<'a> PairedPass<'a> {
    /// The earlier model comes first. Unless `is_patched`, only the basis's own sites are recorded.
    pub fn new(
        models: [&'a Model; 2],
        bases: Bases<'a>,
        batch: &'a Batch<'a>,
        is_patched: bool,
    ) -> Result<Self> {
        let basis = bases[0];
        let (read, written) = (basis.reads(), basis.writes());
        let mut sites = vec![read, written];
        if is_patched {
            let layers = neuron_layers(written);
            sites.extend([Site::stream(*layers.start() - 1), Site::stream(layers_before(written))]);
            sites.extend(layers.map(|layer| Site::Detail(layer, Detail::Neurons)));
        }
        let record = |model: &Model| -> Result<_> {
            Ok(BTreeMap::from_iter(sites.iter().copied().zip(model.trace(&batch.input, &sites)?)))
        };
        let recorded = [record(models[0])?, record(models[1])?];
        let counted = crate::dictionary::counted_tokens(models[0], &batch.prompts)?.f_unsqueeze(2)?;
        let at = |side: usize, site: Site| site.by_token(&recorded[side][&site]);
        let encode =
            |side: usize| -> Result<_> { Ok(bases[side].encode(&at(side, read)?)?.f_mul(&counted)?) };
        let (activations, site_change) = ([encode(0)?, encode(1)?], at(0, written)?.f_sub(&at(1, written)?)?);
        Ok(Self { models, basis, batch, recorded, counted, activations, site_change })
    }

    /// The later model's final states.
    pub fn run(&self, patch: &Patch) -> Result<Tensor> {
        let (site, [earlier, later]) = (self.basis.writes(), &self.activations);
        let shift = match patch {
            Patch::Features(shares) => self.basis.along_directions(&earlier.f_sub(later)?.f_mul(shares)?)?,
            Patch::Coordinates(shares) => self.site_change.f_mul(&self.counted)?.f_mul(shares)?,
            Patch::Remainder => {
                self.site_change.f_sub(&self.basis.along_directions(&earlier.f_sub(later)?)?)?
            }
            Patch::WholeSite => self.site_change.shallow_clone(),
            Patch::Neurons(shares) => {
                let layers = neuron_layers(site);
                return self.run_from(
                    *layers.start() - 1,
                    &mut EarlierNeurons { pass: self, shares, layers, own: None },
                );
            }
        };
        let mut hook = Shift { site, shift };
        // A pass that resumes from the stream would skip the embedding tables.
        if site.is_before_layers() {
            return Pass::new(self.models[1], &self.batch.input, &mut hook)?.run();
        }
        self.run_from(layers_before(site), &mut hook)
    }

    fn run_from(&self, done: usize, hook: &mut dyn Hook) -> Result<Tensor> {
        Pass::new(self.models[1], &self.batch.input, hook)?
            .run_from(done, &self.recorded[1][&Site::stream(done)])
    }

    /// The sum of the batch's losses, with a gradient.
    pub fn loss(&self, eval_set: &EvalSet, states: &Tensor) -> Result<Tensor> {
        let (model, (mut classes, mut wanted, mut answers)) =
            (self.models[1], (Vec::new(), Vec::<f32>::new(), Vec::new()));
        for &index in &self.batch.indices {
            match &eval_set.examples[index].target {
                Target::Classes(own) => classes.extend(own.iter().map(|&class| i64::from(class))),
                Target::Distribution(own) => wanted.extend(own),
                Target::Answers(own) => answers.push(own),
            }
        }
        if let Some(objective) = eval_set.objective {
            let scorer = Scorer::new(model, objective, &answers, states)?.with(eval_set.custom.as_ref());
            return Ok(scorer.score(states)?.f_sum(None)?.f_neg()?);
        }
        let predicted = model.logits(&self.batch.counted(states)?)?.f_log_softmax(-1, None)?;
        Ok(if classes.is_empty() {
            let wanted = Tensor::f_from_slice(&wanted)?.f_to_device(model.device())?.f_view_as(&predicted)?;
            predicted.f_kl_div(&wanted, Reduction::Sum, true)?
        } else {
            let classes = Tensor::f_from_slice(&classes)?.f_to_device(model.device())?.f_unsqueeze(1)?;
            predicted.f_gather(1, &classes, false)?.f_sum(Kind::Float)?.f_neg()?
        })
    }
}

/// The layers after which a pass that changes a site can resume.
fn layers_before(site: Site) -> usize {
    if site >= Site::stream(site.layer()) { site.layer() } else { site.layer().saturating_sub(1) }
}

struct Shift {
    site: Site,
    shift: Tensor,
}

impl Hook for Shift {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        Ok(tensor.f_add(&site.laid_out(&self.shift, &tensor)?)?)
    }

    fn wants(&self, site: Site) -> bool {
        site == self.site
    }
}

/// Gives neurons their earlier activations and their earlier output weights. A feature that is patched back also
/// writes its earlier direction, so activations alone would be too weak a baseline.
struct EarlierNeurons<'a> {
    pass: &'a PairedPass<'a>,
    shares: &'a Tensor,
    layers: RangeInclusive<usize>,
    /// This pass's neurons, until their layer's output comes.
    own: Option<Tensor>,
}

impl Hook for EarlierNeurons<'_> {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        let (layer, neurons) = (site.layer(), Site::Detail(site.layer(), Detail::Neurons));
        if site == neurons {
            self.own = Some(tensor.shallow_clone());
            return Ok(tensor);
        }
        let own = self.own.take().ok_or_else(|| usage!("this pass leaves out {neurons}"))?;
        let [earlier, later] = self.pass.models.map(|model| &model.block(layer).feed_forward);
        let count = self.pass.models[1].neurons() as i64;
        let shares = self.shares.f_narrow(-1, (layer - self.layers.start()) as i64 * count, count)?;
        let shares = shares.f_mul(&self.pass.counted)?;
        let restored = earlier.down.apply(&self.pass.recorded[0][&neurons].f_mul(&shares)?)?;
        let restored = earlier.down.bias.iter().try_fold(restored, |sum, bias| sum.f_sub(bias))?;
        let output = later.down.apply(&own.f_sub(&own.f_mul(&shares)?)?)?.f_add(&restored)?;
        Norm::apply_any(later.output_norm.as_ref(), &output, Backward::Gradient)
    }

    fn wants(&self, site: Site) -> bool {
        matches!(site, Site::Detail(_, Detail::Neurons) | Site::Layer(_, Part::FeedForwardOutput))
            && self.layers.contains(&site.layer())
    }
}
