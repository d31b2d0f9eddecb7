//! Reading a decoder as a [`Network`], and saying why a model is not one that the kernels can train.

use std::collections::HashMap;

use super::network::{Heads, LayerSettings, Network};
use crate::host_row::HostRow;
use data::{
    Result,
    error::{require, usage},
};
use model::{
    Affine, Attention, Block, BlockLayout, Model, NamedParameter, Nonlinearity, Norm, Parameter, Trainable,
    Wiring, convert::to_vec,
};

/// Places a model's parameters by their names, and notices any that are left over.
struct Places<'a> {
    trainable: &'a Trainable,
    unplaced: HashMap<String, tch::Tensor>,
    parameters: Vec<Parameter>,
    values: Vec<f32>,
}

impl Places<'_> {
    fn freeze(&mut self, name: &str, shape: Vec<usize>, values: &[f32]) -> usize {
        let range = self.values.len()..self.values.len() + values.len();
        self.values.extend(values);
        self.parameters.push(Parameter { name: name.to_owned(), shape, range });
        self.parameters.len() - 1
    }

    /// The parameter's index, if the model has it.
    fn tensor(&mut self, name: &str) -> Result<Option<usize>> {
        let Some(tensor) = self.unplaced.remove(name) else { return Ok(None) };
        Ok(Some(match self.trainable.index_of(name) {
            Some(index) => index,
            None => self.freeze(
                name,
                tensor.size().iter().map(|&size| size as usize).collect(),
                &to_vec(&tensor)?,
            ),
        }))
    }

    fn affine(&mut self, name: &str) -> Result<Option<Affine>> {
        let Some(weight) = self.tensor(&format!("{name}.weight"))? else { return Ok(None) };
        let (name, outputs) = (format!("{name}.bias"), self.parameters[weight].shape[0]);
        let bias =
            self.tensor(&name)?.unwrap_or_else(|| self.freeze(&name, vec![outputs], &vec![0.0; outputs]));
        Ok(Some(Affine { weight, bias }))
    }

    fn required(&mut self, name: &str) -> Result<Affine> {
        self.affine(name)?.ok_or_else(|| usage!("the model has no {name}"))
    }
}

/// The error names a setting that the kernels lack. A tensor that they lack is noticed by [`Places`].
fn settings(model: &Model, block: &Block) -> Result<LayerSettings> {
    // Without `..`, so that a new setting cannot be left out.
    let Attention {
        key,
        heads,
        head_width,
        scale,
        causal,
        window,
        rotary,
        soft_cap,
        query: _,
        value: _,
        output: _,
        query_norm: _,
        key_norm: _,
        output_norm: _,
        may_fuse: _,
    } = &block.attention;
    require!(window.is_none(), "the model has a sliding window");
    require!(soft_cap.is_none(), "the model caps its attention scores");
    require!(
        rotary.as_ref().is_none_or(|rotary| rotary.factor == 1.0),
        "the model scales its rotary features"
    );
    let norm =
        block.attention_norm.as_ref().ok_or_else(|| usage!("the model has no norm before attention"))?;
    let (count, width) = (*heads as usize, *head_width as usize);
    Ok(LayerSettings {
        heads: Heads { count, width, group: count * width / key.weight.size()[0] as usize },
        scale: *scale as f32,
        causal: *causal,
        wiring: model.wiring,
        nonlinearity: block.feed_forward.nonlinearity,
        norm_epsilon: norm.epsilon as f32,
        centred_norm: norm.is_centred,
    })
}

impl Network {
    /// The error says what the kernels lack.
    pub fn of_decoder(trainable: &Trainable) -> Result<Self> {
        let model = trainable.model();
        let layer = settings(model, &model.blocks[0])?;
        require!(layer.causal, "the model is not a decoder");
        require!(
            model.wiring != Wiring::PostNorm && !model.injection,
            "the model's residual stream is not a plain sum"
        );
        require!(layer.nonlinearity != Nonlinearity::Tanh, "the model's neurons use tanh");
        let named = model.named_parameters();
        require!(!named.iter().any(NamedParameter::is_low_rank), "the model has a LoRA");
        require!(model.embedding.scale == 1.0, "the model scales its embedding");
        require!(model.head()?.soft_cap.is_none(), "the model caps its logits");
        let (is_gated, rotary) =
            (model.blocks[0].feed_forward.gate.is_some(), &model.blocks[0].attention.rotary);
        let is_alike = |norm: &Norm| {
            (norm.epsilon as f32, norm.is_centred) == (layer.norm_epsilon, layer.centred_norm)
                && !norm.adds_one
        };
        for block in &model.blocks {
            let norms = [&block.attention_norm, &block.feed_forward_norm, &model.final_norm];
            require!(
                settings(model, block)? == layer
                    && block.feed_forward.gate.is_some() == is_gated
                    && block.attention.rotary == *rotary
                    && norms.into_iter().flatten().all(is_alike),
                "the model's layers differ in their settings"
            );
        }

        let trained = trainable.values().numel();
        let mut places = Places {
            trainable,
            unplaced: named.into_iter().map(|named| (named.name, named.tensor)).collect(),
            parameters: trainable.parameters().to_vec(),
            values: vec![0.0; trained],
        };
        let tokens = places.tensor("embedding.tokens")?.expect("every model has a token table");
        let positions = places.tensor("embedding.positions")?;
        let (mut blocks, mut gates) = (Vec::new(), Vec::new());
        for index in 0..model.blocks.len() {
            gates.extend(places.affine(&format!("blocks.{index}.feed_forward.gate"))?);
            let mut part = |name: &str| places.required(&format!("blocks.{index}.{name}"));
            blocks.push(BlockLayout {
                query: part("attention.query")?,
                key: part("attention.key")?,
                value: part("attention.value")?,
                output: part("attention.output")?,
                attention_norm: part("attention_norm")?,
                up: part("feed_forward.up")?,
                down: part("feed_forward.down")?,
                output_norm: part("feed_forward_norm")?,
            });
        }
        let (head, final_norm) = (places.required("head.logits")?, places.affine("final_norm")?);
        if let Some(name) = places.unplaced.keys().min() {
            return Err(usage!("there is no kernel for the parameter {name}"));
        }
        Ok(Self {
            values: HostRow::of(&places.values),
            trained,
            parameters: places.parameters,
            tokens,
            positions,
            embedding_norm: None,
            projection: None,
            blocks,
            gates,
            final_norm,
            head,
            block_of: model.block_of.clone(),
            layer,
            injection: false,
            rotary: rotary.as_ref().map(|rotary| rotary.frequencies.to_vec()).unwrap_or_default(),
            dropout: *trainable.dropout(),
            encoder: None,
        })
    }
}
