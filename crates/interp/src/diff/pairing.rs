//! Two models' weights side by side, and models that are made of both.

use std::collections::BTreeMap;

use tch::{Kind, Tensor};

use super::{Module, ModuleKind};
use data::{
    Result,
    error::{require, usage},
};
use model::{Block, Embedding, Head, Linear, Model, Norm, Output};

const REMEDY: &str = "compare two models of one shape, such as a model and its fine-tune";

/// From a module, and the later and the earlier model's tensor there, to the tensor that takes their place.
type Mix<'a> = dyn FnMut(Module, &Tensor, &Tensor) -> Result<Tensor> + 'a;

/// Walks through one module of two models.
struct Walk<'a, 'b> {
    module: Module,
    mix: &'a mut Mix<'b>,
}

impl Walk<'_, '_> {
    /// With `may_grow`, the later tensor may have further rows.
    fn rows(&mut self, later: &Tensor, earlier: &Tensor, may_grow: bool) -> Result<Tensor> {
        let (new, old) = (later.size(), earlier.size());
        require!(
            new == old || may_grow && new[0] > old[0] && new[1..] == old[1..],
            "the earlier model has weights of shape {old:?} in {}, where the later has {new:?}; {REMEDY}",
            self.module
        );
        (self.mix)(self.module, later, earlier)
    }

    fn tensor(&mut self, later: &Tensor, earlier: &Tensor) -> Result<Tensor> {
        self.rows(later, earlier, false)
    }

    fn optional<T>(
        &mut self,
        (later, earlier): (&Option<T>, &Option<T>),
        each: impl FnOnce(&mut Self, &T, &T) -> Result<T>,
    ) -> Result<Option<T>> {
        require!(
            later.is_some() == earlier.is_some(),
            "only one of the models has a bias, norm or table in {}; {REMEDY}",
            self.module
        );
        later.as_ref().zip(earlier.as_ref()).map(|(later, earlier)| each(self, later, earlier)).transpose()
    }

    fn linear(&mut self, later: &Linear, earlier: &Linear) -> Result<Linear> {
        let weight = self.tensor(&later.weight, &earlier.weight)?;
        Ok(Linear::new(weight, self.optional((&later.bias, &earlier.bias), Self::tensor)?))
    }

    fn norm(&mut self, later: &Norm, earlier: &Norm) -> Result<Norm> {
        let gain = self.tensor(&later.gain, &earlier.gain)?;
        Ok(Norm {
            gain,
            bias: self.optional((&later.bias, &earlier.bias), Self::tensor)?,
            epsilon: later.epsilon,
        })
    }

    fn embedding(&mut self, later: &Embedding, earlier: &Embedding) -> Result<Embedding> {
        Ok(Embedding {
            tokens: self.rows(&later.tokens, &earlier.tokens, true)?,
            types: self.optional((&later.types, &earlier.types), Self::tensor)?,
            positions: self.optional((&later.positions, &earlier.positions), Self::tensor)?,
            norm: self.optional((&later.norm, &earlier.norm), Self::norm)?,
            projection: self.optional((&later.projection, &earlier.projection), Self::linear)?,
        })
    }

    fn block(&mut self, layer: usize, later: &Block, earlier: &Block) -> Result<Block> {
        self.module = Module { layer, part: ModuleKind::Attention };
        let (query, key) =
            (self.linear(&later.query, &earlier.query)?, self.linear(&later.key, &earlier.key)?);
        let (value, output) =
            (self.linear(&later.value, &earlier.value)?, self.linear(&later.output, &earlier.output)?);
        let attention_norm = self.norm(&later.attention_norm, &earlier.attention_norm)?;
        self.module.part = ModuleKind::FeedForward;
        Ok(Block {
            query,
            key,
            value,
            output,
            attention_norm,
            up: self.linear(&later.up, &earlier.up)?,
            linear_up: self.optional((&later.linear_up, &earlier.linear_up), Self::linear)?,
            down: self.linear(&later.down, &earlier.down)?,
            feed_forward_norm: self.norm(&later.feed_forward_norm, &earlier.feed_forward_norm)?,
        })
    }

    /// `table` is the mixed embedding table, if the last matrix is tied to it.
    fn head(&mut self, later: &Head, earlier: &Head, table: Option<&Tensor>) -> Result<Head> {
        let (new, old) = (&later.logits, &earlier.logits);
        let weight = table
            .map_or_else(|| self.rows(&new.weight, &old.weight, true), |table| Ok(table.shallow_clone()))?;
        Ok(Head {
            output: later.output,
            logits: Linear::new(
                weight,
                self.optional((&new.bias, &old.bias), |walk, a, b| walk.rows(a, b, true))?,
            ),
            hidden: self.optional((&later.hidden, &earlier.hidden), |walk, a, b| {
                Ok((walk.linear(&a.0, &b.0)?, a.1))
            })?,
            norm: self.optional((&later.norm, &earlier.norm), Self::norm)?,
        })
    }
}

fn is_tied(model: &Model) -> bool {
    model.head.as_ref().is_ok_and(|head| head.logits.weight.data_ptr() == model.embedding.tokens.data_ptr())
}

/// A model with the later one's settings, and with each tensor made from both models'.
pub(super) fn mix(later: &Model, earlier: &Model, each: &mut Mix<'_>) -> Result<Model> {
    let mut walk = Walk { module: Module { layer: 0, part: ModuleKind::Embedding }, mix: each };
    let embedding = walk.embedding(&later.embedding, &earlier.embedding)?;
    let blocks = later.blocks.iter().zip(&earlier.blocks).zip(1..);
    let blocks = blocks
        .map(|((later, earlier), layer)| walk.block(layer, later, earlier))
        .collect::<Result<Vec<_>>>()?;
    walk.module = Module { layer: blocks.len() + 1, part: ModuleKind::Head };
    let head = match (&later.head, &earlier.head) {
        (Ok(new), Ok(old)) => {
            Ok(walk.head(new, old, (is_tied(later) && is_tied(earlier)).then_some(&embedding.tokens))?)
        }
        (Err(reason), _) | (_, Err(reason)) => Err(reason.clone()),
    };
    Ok(Model {
        final_norm: walk.optional((&later.final_norm, &earlier.final_norm), Walk::norm)?,
        embedding,
        blocks,
        head,
        block_of: later.block_of.clone(),
        rotary: later.rotary.as_ref().map(Tensor::shallow_clone),
        ..*later
    })
}

/// A model that shares another's memory, with the head of a third.
fn with_head(model: &Model, owner: &Model) -> Result<Model> {
    let shared = |model| mix(model, model, &mut |_, tensor, _| Ok(tensor.shallow_clone()));
    Ok(Model { head: shared(owner)?.head, ..shared(model)? })
}

/// Rounding would otherwise be reported as a change of the weights.
fn check_run_alike(before: &Model, after: &Model) -> Result<()> {
    let [old, new] = [before, after]
        .map(|model| format!("{} on {:?}", if model.is_bf16() { "bf16" } else { "f32" }, model.device()));
    require!(
        old == new,
        "one model runs in {old} and the other in {new}; load both with the same precision and device"
    );
    Ok(())
}

fn check_shapes(before: &Model, after: &Model) -> Result<()> {
    let describe = |model: &Model| {
        [
            ("depth", model.layers().to_string()),
            ("number of blocks", model.blocks.len().to_string()),
            ("width", model.width().to_string()),
            ("number of heads", model.heads().to_string()),
            ("number of neurons", model.neurons().to_string()),
            ("place of the norms", format!("{:?}", model.wiring)),
            ("activation function", format!("{:?}", model.nonlinearity)),
            ("causal mask", model.causal.to_string()),
            ("input injection", model.injection.to_string()),
            ("order of shared blocks", format!("{:?}", model.block_of)),
        ]
    };
    match describe(before).into_iter().zip(describe(after)).find(|(old, new)| old != new) {
        Some(((setting, old), (_, new))) => {
            Err(usage!("the models differ in {setting}, {old} against {new}; {REMEDY}"))
        }
        None => Ok(()),
    }
}

/// Whether two heads answer the same question. A vocabulary may have grown, but not a list of labels.
pub(super) fn have_like_heads(before: &Model, after: &Model) -> bool {
    let question = |model: &Model| {
        let head = model.head.as_ref().ok()?;
        let has_labels = matches!(head.output, Output::SequenceLabel | Output::TokenLabel);
        Some((head.output, has_labels.then(|| head.logits.weight.size())))
    };
    question(before) == question(after)
}

/// Two models whose tensors correspond one to one.
pub struct Pairing {
    /// Its tables have the later model's rows for any new tokens.
    earlier: Model,
    pub later: Model,
}

impl Pairing {
    /// If `head` names a model, both get its head.
    pub fn new(before: &Model, after: &Model, head: Option<&Model>) -> Result<Self> {
        check_shapes(before, after)?;
        check_run_alike(before, after)?;
        let later = with_head(after, head.unwrap_or(after))?;
        let earlier = mix(&later, &with_head(before, head.unwrap_or(before))?, &mut |_, new, old| {
            Ok(match old.size()[0] {
                rows if rows < new.size()[0] => Tensor::f_cat(&[old, &new.f_slice(0, rows, None, 1)?], 0)?,
                _ => old.shallow_clone(),
            })
        })?;
        Ok(Self { earlier, later })
    }

    pub(super) fn mixed(&self, each: &mut Mix<'_>) -> Result<Model> {
        mix(&self.later, &self.earlier, each)
    }

    /// The later model with some modules' earlier weights. Nothing is copied.
    pub fn restored(&self, is_restored: impl Fn(Module) -> bool) -> Result<Model> {
        self.mixed(&mut |module, new, old| Ok(if is_restored(module) { old } else { new }.shallow_clone()))
    }

    /// Every weight moved back by a share of its change.
    pub(super) fn interpolated(&self, share: f64) -> Result<Model> {
        self.mixed(&mut |_, new, old| {
            Ok(if new.f_equal(old)? { new.shallow_clone() } else { new.f_lerp(old, share)? })
        })
    }

    pub(super) fn movements(&self) -> Result<BTreeMap<Module, Movement>> {
        let mut all = BTreeMap::<Module, Movement>::new();
        self.mixed(&mut |module, new, old| {
            let sums = all.entry(module).or_default();
            sums.weights += new.numel();
            // In pieces, since an embedding table is large, and a sum in f32 over all of it inexact.
            for (new, old) in new.f_split(256, 0)?.iter().zip(old.f_split(256, 0)?) {
                let old = old.f_to_kind(Kind::Float)?;
                let squares = |x: &Tensor| x.f_square()?.f_sum(None)?.f_double_value(&[]);
                sums.changes += squares(&new.f_sub(&old)?)?;
                sums.sizes += squares(&old)?;
            }
            Ok(new.shallow_clone())
        })?;
        Ok(all)
    }
}

/// How far some weights moved.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Movement {
    pub weights: usize,
    /// Sums of squares.
    changes: f64,
    sizes: f64,
}

impl Movement {
    /// The norm of the change over that of the earlier weights.
    pub fn relative(self) -> f64 {
        if self.changes == 0.0 { 0.0 } else { (self.changes / self.sizes).sqrt() }
    }
}

impl std::iter::Sum for Movement {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            weights: a.weights + b.weights,
            changes: a.changes + b.changes,
            sizes: a.sizes + b.sizes,
        })
    }
}
