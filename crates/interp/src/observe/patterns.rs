//! Every layer's attention on many prompts, with only one layer of one batch in memory at a time.

use ndarray::{Array4, ArrayView3, s};
use tch::Tensor;

use data::{Result, interrupt};
use model::{Hook, Model, Part, Pass, Prompt, Prompts, Site, convert::to_array};

/// The tokens that go through the model at once.
pub(super) const CHUNK: usize = 512;

pub(super) fn longest(prompts: &[Prompt]) -> usize {
    prompts.iter().map(|prompt| prompt.tokens.len()).max().unwrap_or(1)
}

struct OnPattern<F>(F);

impl<F: FnMut(usize, Array4<f32>)> Hook for OnPattern<F> {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        if let Site::Layer(layer, Part::Pattern) = site {
            self.0(layer, to_array(&tensor)?);
        }
        Ok(tensor)
    }

    fn wants(&self, site: Site) -> bool {
        matches!(site, Site::Layer(_, Part::Pattern))
    }
}

/// Calls `visit` with a prompt's index, a layer from 1, and that layer's patterns on the prompt:
/// `[head, query, key]`, without padding. A prompt's layers come in order, and so do a layer's prompts.
pub fn each_pattern(
    model: &Model,
    prompts: &[Prompt],
    visit: &mut dyn FnMut(usize, usize, ArrayView3<'_, f32>),
) -> Result<()> {
    let _no_gradients = tch::no_grad_guard();
    let length = longest(prompts);
    let size = model.batch_tokens(CHUNK, length, 3 * model.heads() * length)?.div_ceil(length);
    for (chunk, first) in prompts.chunks(size).zip((0..).step_by(size)) {
        interrupt::check()?;
        let input = model.input(&Prompts::starting_together(chunk, longest(chunk)))?;
        let mut hook = OnPattern(|layer, patterns: Array4<f32>| {
            for (index, Prompt { tokens, .. }) in chunk.iter().enumerate() {
                visit(first + index, layer, patterns.slice(s![index, .., ..tokens.len(), ..tokens.len()]));
            }
        });
        Pass::new(model, &input, &mut hook)?.run_through(Site::Layer(model.layers(), Part::Pattern))?;
    }
    Ok(())
}
