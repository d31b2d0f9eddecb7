//! The name, shape and place of every parameter in one flat vector.

use std::ops::Range;

use super::Shape;

/// One named tensor among a model's weights.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// Its name in `model.safetensors`, such as `block1.query.weight`.
    pub name: String,
    /// Its dimensions; a matrix is `[out, in]`.
    pub shape: Vec<usize>,
    /// Where its values are in the flat vector.
    pub range: Range<usize>,
}

/// A linear map or a LayerNorm, as indices into [`Layout::parameters`].
#[derive(Clone, Copy, Debug)]
pub struct Affine {
    pub weight: usize,
    pub bias: usize,
}

/// The weights of one layer.
#[derive(Clone, Debug)]
pub struct BlockLayout {
    pub query: Affine,
    pub key: Affine,
    pub value: Affine,
    pub output: Affine,
    pub attention_norm: Affine,
    pub up: Affine,
    pub down: Affine,
    pub output_norm: Affine,
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub parameters: Vec<Parameter>,
    pub tokens: usize,
    pub positions: Option<usize>,
    pub embedding_norm: Affine,
    pub projection: Option<Affine>,
    pub blocks: Vec<BlockLayout>,
    pub head: Affine,
    /// In a pre-norm model, the LayerNorm before the head.
    pub final_norm: Option<Affine>,
}

#[derive(Default)]
struct Builder(Vec<Parameter>);

impl Builder {
    fn tensor(&mut self, name: String, shape: &[usize]) -> usize {
        let start = self.0.last().map_or(0, |last| last.range.end);
        let range = start..start + shape.iter().product::<usize>();
        self.0.push(Parameter { name, shape: shape.to_vec(), range });
        self.0.len() - 1
    }

    fn affine(&mut self, name: &str, shape: &[usize]) -> Affine {
        Affine {
            weight: self.tensor(format!("{name}.weight"), shape),
            bias: self.tensor(format!("{name}.bias"), &shape[..1]),
        }
    }
}

impl Layout {
    pub fn new(shape: &Shape) -> Self {
        let model = &shape.model;
        let (width, table, hidden) = (model.width, model.table_width(), model.feed_forward);
        let mut builder = Builder::default();
        let tokens = builder.tensor("embedding.tokens.weight".into(), &[shape.vocabulary, table]);
        let positions = (shape.positions > 0)
            .then(|| builder.tensor("embedding.positions.weight".into(), &[shape.positions, table]));
        let embedding_norm = builder.affine("embedding.norm", &[table]);
        let projection =
            (model.embedding_width > 0).then(|| builder.affine("embedding.projection", &[width, table]));
        let block = |number: usize| {
            let mut part =
                |name: &str, shape: &[usize]| builder.affine(&format!("block{number}.{name}"), shape);
            BlockLayout {
                query: part("query", &[width, width]),
                key: part("key", &[width, width]),
                value: part("value", &[width, width]),
                output: part("output", &[width, width]),
                attention_norm: part("attention_norm", &[width]),
                up: part("up", &[hidden, width]),
                down: part("down", &[width, hidden]),
                output_norm: part("output_norm", &[width]),
            }
        };
        let blocks = (1..=model.blocks()).map(block).collect();
        let head = builder.affine("head", &[shape.classes, width]);
        let final_norm = model.pre_norm.then(|| builder.affine("head.norm", &[width]));
        Self {
            parameters: builder.0,
            tokens,
            positions,
            embedding_norm,
            projection,
            blocks,
            head,
            final_norm,
        }
    }

    pub fn size(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.range.end)
    }

    pub fn range(&self, parameter: usize) -> Range<usize> {
        self.parameters[parameter].range.clone()
    }
}

impl Shape {
    /// The number of weights.
    pub fn parameters(&self) -> usize {
        Layout::new(self).size()
    }
}
