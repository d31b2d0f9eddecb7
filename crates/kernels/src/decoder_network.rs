//! Reading a decoder as a [`Network`], and saying why a model is not one that the kernels can train.

use std::collections::HashMap;

use super::network::{Heads, LayerSettings, Network};
use crate::host_row::HostRow;
use data::{
    Result,
    error::{require, usage},
};
use model::{
    Affine, Block, BlockLayout, Model, NamedParameter, Nonlinearity, Parameter, Trainable, Wiring,
    convert::to_vec,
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

fn settings(model: &Model, block: &Block) -> LayerSettings {
    let attention = &block.attention;
    let (count, width) = (attention.heads as usize, attention.head_width as usize);
    LayerSettings {
        heads: Heads { count, width, group: count * width / attention.key.weight.size()[0] as usize },
        scale: attention.scale as f32,
        causal: attention.causal,
        wiring: model.wiring,
        nonlinearity: block.feed_forward.nonlinearity,
        norm_epsilon: block.attention_norm.epsilon as f32,
        centred_norm: block.attention_norm.bias.is_some(),
    }
}

impl Network {
    /// The error says what the kernels lack.
    pub fn of_decoder(trainable: &Trainable) -> Result<Self> {
        let model = trainable.model();
        let layer = settings(model, &model.blocks[0]);
        require!(layer.causal, "the model is not a decoder");
        require!(
            model.wiring != Wiring::PostNorm && !model.injection,
            "the model's residual stream is not a plain sum"
        );
        require!(layer.nonlinearity != Nonlinearity::Tanh, "the model's neurons use tanh");
        let named = model.named_parameters();
        require!(!named.iter().any(NamedParameter::is_low_rank), "the model has a LoRA");
        let mut norms = model.blocks.iter().map(|block| &block.feed_forward_norm).chain(&model.final_norm);
        let is_gated = model.blocks[0].feed_forward.gate.is_some();
        require!(
            model
                .blocks
                .iter()
                .all(|block| settings(model, block) == layer && block.feed_forward.gate.is_some() == is_gated)
                && norms.all(|norm| (norm.epsilon as f32, norm.bias.is_some())
                    == (layer.norm_epsilon, layer.centred_norm)),
            "the model's layers differ in their settings"
        );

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
            rotary: model.rotary.as_deref().map(to_vec).transpose()?.unwrap_or_default(),
            dropout: *trainable.dropout(),
            encoder: None,
        })
    }
}
