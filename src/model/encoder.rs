//! A model on a device, and the ways to run it.

use tch::{Device, Tensor};

use super::{
    Hook, Input, Layout, NoHook, Noise, Part, Recorder, Shape, Site, Weights, convert::sizes, pass::Pass,
};
use crate::Result;

/// Whether dropout is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// No dropout.
    Eval,
    /// Dropout, with this step's masks.
    Train(Noise),
}

/// A transformer encoder with a linear classifier.
#[derive(Debug)]
pub struct Encoder {
    pub(super) shape: Shape,
    pub(super) layout: Layout,
    pub(super) parameters: Vec<Tensor>,
}

impl Encoder {
    /// Copies weights to a device.
    pub fn new(weights: &Weights, device: Device) -> Result<Self> {
        Self::over(weights.shape(), &Tensor::f_from_slice(weights.values())?.f_to_device(device)?)
    }

    /// An encoder whose parameters share the memory of one flat tensor.
    pub(crate) fn over(shape: &Shape, flat: &Tensor) -> Result<Self> {
        let layout = Layout::new(shape);
        let view = |parameter: &super::Parameter| {
            let values = flat.f_narrow(0, parameter.range.start as i64, parameter.range.len() as i64)?;
            Ok(values.f_view(&sizes(&parameter.shape)[..])?.f_detach()?)
        };
        let parameters = layout.parameters.iter().map(view).collect::<Result<_>>()?;
        Ok(Self { shape: shape.clone(), layout, parameters })
    }

    /// The model's sizes.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Where the weights are.
    pub fn device(&self) -> Device {
        self.parameters[0].device()
    }

    pub(crate) fn parameters(&self) -> &[Tensor] {
        &self.parameters
    }

    /// The logits, `[input, read-out, class]`. The hook visits every site on the way.
    pub fn forward(&self, input: &Input, mode: Mode, hook: &mut dyn Hook) -> Result<Tensor> {
        let mut pass = Pass::new(self, input, mode, hook);
        let stream = pass.up_to(pass.layers())?;
        pass.classify(&pass.read_out(&stream)?)
    }

    /// The tensors at some sites, without dropout. Nothing past the last of them is computed.
    pub fn trace(&self, input: &Input, sites: &[Site]) -> Result<Vec<Tensor>> {
        sites.iter().try_for_each(|site| site.check(self.shape.model.layers))?;
        let mut recorder = Recorder::new(sites);
        let mut pass = Pass::new(self, input, Mode::Eval, &mut recorder);
        match sites.iter().max() {
            Some(&Site::Layer(layer, part)) if part <= Part::Pattern => {
                let stream = pass.up_to(layer - 1)?;
                let stream = pass.enter(layer - 1, &stream)?;
                drop(pass.attend(layer - 1, &stream)?);
            }
            Some(&Site::Layer(layer, _)) => drop(pass.up_to(layer)?),
            _ => drop(pass.up_to(0)?),
        }
        sites.iter().map(|&site| recorder.get(site)).collect()
    }

    /// The logits of [`Encoder::forward`] with no hook. `carried` is a stream for the first layer to go on from.
    pub(crate) fn logits(&self, input: &Input, mode: Mode, carried: Option<Tensor>) -> Result<Tensor> {
        let mut hook = NoHook;
        let mut pass = Pass::new(self, input, mode, &mut hook);
        let embedded = pass.start()?;
        let stream = carried.map(|carried| carried.f_add(&embedded)).transpose()?.unwrap_or(embedded);
        pass.complete(0, stream, Site::Embedding)
    }

    /// The last layer's output.
    pub(crate) fn last_stream(&self, input: &Input, mode: Mode) -> Result<Tensor> {
        let mut hook = NoHook;
        let mut pass = Pass::new(self, input, mode, &mut hook);
        pass.up_to(pass.layers())
    }

    /// The logits from the residual stream after `done` layers, which is the first site that the hook
    /// sees. The hook must leave alone every site after `last`.
    pub(crate) fn forward_from(
        &self,
        input: &Input,
        done: usize,
        stream: &Tensor,
        last: Site,
        hook: &mut dyn Hook,
    ) -> Result<Tensor> {
        let mut pass = Pass::new(self, input, Mode::Eval, hook);
        let stream = pass.visit(Site::stream(done), stream.shallow_clone())?;
        if self.shape.model.injection {
            pass.embedded = Some(if done == 0 { stream.shallow_clone() } else { pass.embed()? });
        }
        pass.complete(done, stream, last)
    }
}
