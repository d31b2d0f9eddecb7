//! A model's intervention, such as a user's hooks from Python, in the rewired pass.
//!
//! A hook inside a node changes what that node sends. A hook on the residual stream, or on the sum of a layer's heads,
//! acts on each receiver's own stream, as a post-norm model's norms do. Shapes are as in [`super::batch`].

use std::rc::Rc;

use tch::Tensor;

use data::{Result, error::require};
use model::{Backward, Detail, FeedForward, Hook, Input, Model, Part, Site};

#[derive(Clone)]
pub(super) struct Hooks<'a> {
    model: &'a Model,
    input: Rc<Input>,
    /// Whether any hook acts on the stream between a sender and a receiver.
    pub act_on_stream: bool,
}

/// The site of the sum of a stage's heads, if it has any.
pub(super) fn summed_heads(stage: usize) -> Option<Site> {
    (stage % 2 == 1).then(|| Site::Layer(stage.div_ceil(2), Part::AttentionOutput))
}

/// The site of the stream after a stage.
pub(super) fn stream_after(stage: usize) -> Site {
    if stage % 2 == 1 {
        Site::Detail(stage.div_ceil(2), Detail::ResidualMid)
    } else {
        Site::stream(stage / 2)
    }
}

fn is_hooked(model: &Model, site: Site) -> bool {
    model.intervention.as_ref().is_some_and(|intervention| intervention.wants(site))
}

/// Refuses a hook at a site that the rewired pass does not compute as one tensor.
pub(super) fn check_hooks(model: &Model, has_neurons: bool, has_dictionaries: bool) -> Result<()> {
    require!(
        !has_dictionaries || (model.intervention.is_none() && !model.injection),
        "a circuit whose nodes are features cannot keep hooks, or an embedding that is added again in each layer; \
         leave the hooks or the dictionaries out"
    );
    require!(
        !(has_dictionaries && has_neurons),
        "a circuit's nodes may be neurons or features; choose one of the two"
    );
    use Detail::{FinalNorm, GatedValues, NeuronInputs, Neurons, ResidualMid};
    let sites = model.named_sites().into_iter().map(|named| named.site);
    for site in sites.filter(|&site| is_hooked(model, site) && !site.is_before_layers()) {
        let is_in_block = matches!(
            site,
            Site::Layer(_, Part::FeedForwardOutput) | Site::Detail(_, NeuronInputs | GatedValues | Neurons)
        );
        require!(
            is_in_block || matches!(site, Site::Layer(..) | Site::Detail(_, ResidualMid | FinalNorm)),
            "a circuit cannot keep a hook at {site}; hook head_outputs or the residual stream instead"
        );
        require!(
            !(is_in_block && has_neurons),
            "a circuit whose nodes are neurons cannot keep a hook at {site}; take whole blocks as nodes, or hook \
             the residual stream"
        );
    }
    Ok(())
}

impl<'a> Hooks<'a> {
    pub fn new(model: &'a Model, input: Input) -> Self {
        let mut sites = (1..=2 * model.layers())
            .flat_map(|stage| summed_heads(stage).into_iter().chain([stream_after(stage)]));
        Self { model, input: Rc::new(input), act_on_stream: sites.any(|site| is_hooked(model, site)) }
    }

    pub fn want(&self, site: Site) -> bool {
        is_hooked(self.model, site)
    }

    pub fn at(&self, site: Site, tensor: Tensor) -> Result<Tensor> {
        self.model.intervening(&self.input).visit(site, tensor)
    }

    /// A block's hidden layer.
    pub fn neurons(
        &self,
        block: &FeedForward,
        layer: usize,
        input: &Tensor,
        backward: Backward,
    ) -> Result<Tensor> {
        let hidden =
            block.hooked_neurons(input, backward, layer, &mut self.model.intervening(&self.input))?;
        self.at(Site::Detail(layer, Detail::Neurons), hidden)
    }

    /// Replaces each of some changes, `[C, T, K, D]`, by what it becomes behind a hook whose input is `at`,
    /// `[C, B, N, D]`. A central difference is exact for a hook that adds, scales or projects.
    pub fn carry(&self, site: Site, at: &Tensor, changes: &Tensor) -> Result<()> {
        for mut change in changes.f_unbind(2)? {
            let half = change.f_reshape_as(at)?.f_mul_scalar(0.5)?;
            let carried = self.at(site, at.f_add(&half)?)?.f_sub(&self.at(site, at.f_sub(&half)?)?)?;
            change.f_copy_(&carried.f_flatten(1, 2)?)?;
        }
        Ok(())
    }
}
