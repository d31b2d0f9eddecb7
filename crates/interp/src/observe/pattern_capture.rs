//! The attention that training saves: a capture of patterns whose size is bounded, whatever the model and the texts.

use std::path::Path;

use ndarray::{Array2, Array4, Array5, Axis, s};
use safetensors::Dtype;
use serde_json::Value;

use super::{each_pattern, patterns::longest};
use data::{
    Error, Result,
    store::{OpenFile, TEXT_KIND, TensorReader, TensorWriter},
};
use model::{Model, Part, Prompt, Site};

/// The most values of one input, over all layers and heads. Only the first tokens of a longer input are kept.
const INPUT_VALUES: usize = 1 << 19;
/// A capture may hold this many values for each input that is asked for, within [`CAPTURE_VALUES`].
const VALUES_AN_INPUT: usize = 1 << 16;
const CAPTURE_VALUES: usize = 1 << 22;
/// The most that two devices or engines differ by, in one value.
const ROUNDING: f32 = 0.01;

/// An open capture, in the format of `attn --save`.
pub struct PatternCapture {
    file: TensorReader,
    info: Value,
    /// `[input, layer, head, query, key]`.
    shape: [usize; 5],
}

fn pattern_name(layer: usize) -> String {
    Site::Layer(layer, Part::Pattern).to_string()
}

impl PatternCapture {
    /// How many tokens of an input a capture of this model keeps at most.
    pub fn window(layers: usize, heads: usize) -> usize {
        (INPUT_VALUES / (layers * heads)).isqrt().max(2)
    }

    /// How many of the prompts a capture holds, from the first on, and the positions that it has for each.
    pub fn extent(layers: usize, heads: usize, prompts: &[Prompt]) -> (usize, usize) {
        let positions = |count: usize| longest(&prompts[..count]).min(Self::window(layers, heads));
        let room = (prompts.len() * VALUES_AN_INPUT).clamp(INPUT_VALUES, CAPTURE_VALUES);
        let fitting = room / (layers * heads * positions(prompts.len()).pow(2));
        let count = fitting.max(1).min(prompts.len());
        (count, positions(count))
    }

    /// The size of the file that [`PatternCapture::write`] would write, or a little more.
    pub fn bytes(layers: usize, heads: usize, prompts: &[Prompt]) -> u64 {
        let (inputs, positions) = Self::extent(layers, heads, prompts);
        let header = 1000 + 120 * layers + 20 * inputs * positions;
        (header + inputs * positions * (16 + 4 * layers * heads * positions)) as u64
    }

    /// Saves the attention on as many of the prompts as fit. `words` spells tokens, and `info` is an object that says
    /// what made the capture.
    pub fn write(
        path: &Path,
        model: &Model,
        prompts: &[Prompt],
        words: &dyn Fn(&[u32]) -> Vec<String>,
        mut info: Value,
    ) -> Result<()> {
        let (layers, heads) = (model.layers(), model.heads());
        let (inputs, positions) = Self::extent(layers, heads, prompts);
        let prompts = &prompts[..inputs];
        let (patterns, (tokens, mask)) =
            (Self::compute(model, prompts, positions)?, padded(prompts, positions));
        let kept = prompts.iter().map(|prompt| words(&prompt.tokens[..prompt.tokens.len().min(positions)]));
        info["words"] = kept.collect();
        let mut declared = vec![
            ("tokens".to_owned(), Dtype::I64, vec![inputs, positions, 1]),
            ("mask".to_owned(), Dtype::I64, vec![inputs, positions]),
        ];
        let shape = vec![inputs, heads, positions, positions];
        declared.extend((1..=layers).map(|layer| (pattern_name(layer), Dtype::F32, shape.clone())));
        let mut file = TensorWriter::create(path, TEXT_KIND, &info, declared)?;
        file.append("tokens", &tokens.flatten().to_vec())?;
        file.append("mask", &mask.flatten().to_vec())?;
        for (values, layer) in patterns.axis_iter(Axis(1)).zip(1..) {
            file.append(&pattern_name(layer), &values.flatten().to_vec())?;
        }
        file.commit()
    }

    /// The attention among each prompt's first `positions` tokens, `[input, layer, head, query, key]`. Padding is 0.
    pub fn compute(model: &Model, prompts: &[Prompt], positions: usize) -> Result<Array5<f32>> {
        let mut all = Array5::zeros((prompts.len(), model.layers(), model.heads(), positions, positions));
        each_pattern(model, prompts, &mut |input, layer, heads| {
            let kept = heads.dim().1.min(positions);
            all.slice_mut(s![input, layer - 1, .., ..kept, ..kept]).assign(&heads.slice(s![
                ..,
                ..kept,
                ..kept
            ]));
        })?;
        Ok(all)
    }

    pub fn open(file: OpenFile) -> Result<Self> {
        let file = TensorReader::open(file)?;
        let (info, names) = (file.info(TEXT_KIND)?, file.names());
        let [inputs, heads, positions, _] = file.shape(&pattern_name(1))?[..] else {
            return Err(file.problem("holds no attention of the form [input, head, query, key]; delete it"));
        };
        let layers = (1..).take_while(|&layer| names.contains(&pattern_name(layer))).count();
        for layer in 1..=layers {
            file.expect::<f32>(&pattern_name(layer), &[inputs, heads, positions, positions])?;
        }
        file.expect::<i64>("tokens", &[inputs, positions, 1])?;
        Ok(Self { file, info, shape: [inputs, layers, heads, positions, positions] })
    }

    /// The `info` that the capture was written with.
    pub fn info(&self) -> &Value {
        &self.info
    }

    /// The sizes of `[input, layer, head, query, key]`.
    pub fn shape(&self) -> [usize; 5] {
        self.shape
    }

    pub fn problem(&self, problem: &str) -> Error {
        self.file.problem(problem)
    }

    /// Whether the capture's first inputs are these prompts.
    pub fn holds(&mut self, prompts: &[Prompt]) -> Result<bool> {
        let [inputs, .., positions] = self.shape;
        if prompts.len() > inputs {
            return Ok(false);
        }
        let mut tokens = vec![0i64; prompts.len() * positions];
        self.file.read("tokens", 0, &mut tokens)?;
        Ok(padded(prompts, positions).0.iter().eq(&tokens))
    }

    /// The attention on the input at an index, `[layer, head, query, key]`, with its padding.
    pub fn patterns(&mut self, input: usize) -> Result<Array4<f32>> {
        let [inputs, layers, heads, positions, _] = self.shape;
        if input >= inputs {
            return Err(self.problem(&format!("has only {inputs} inputs")));
        }
        let mut all = Array4::zeros((layers, heads, positions, positions));
        for (mut values, layer) in all.outer_iter_mut().zip(1..) {
            let values = values.as_slice_mut().unwrap_or_default();
            self.file.read_finite(&pattern_name(layer), input * values.len(), values)?;
        }
        Ok(all)
    }

    /// Whether a model gives the captured attention on the capture's first input, which is `prompt`.
    pub fn is_of(&mut self, model: &Model, prompt: &Prompt) -> Result<bool> {
        let (prompts, saved) = (std::slice::from_ref(prompt), self.patterns(0)?);
        let fresh = Self::compute(model, prompts, saved.dim().2)?.remove_axis(Axis(0));
        Ok(self.holds(prompts)?
            && fresh.dim() == saved.dim()
            && fresh.iter().zip(&saved).all(|(fresh, saved)| (fresh - saved).abs() < ROUNDING))
    }
}

/// The prompts' first tokens and their mask, each `[input, position]`.
fn padded(prompts: &[Prompt], positions: usize) -> (Array2<i64>, Array2<i64>) {
    let tokens = Array2::from_shape_fn((prompts.len(), positions), |(input, position)| {
        prompts[input].tokens.get(position).copied()
    });
    (tokens.mapv(|token| token.map_or(0, i64::from)), tokens.mapv(|token| i64::from(token.is_some())))
}

#[test]
fn a_capture_stays_small_for_any_model_and_texts() {
    for (layers, heads) in [(1, 1), (2, 4), (12, 12), (32, 32), (80, 64)] {
        for (count, length) in [(1, 1024), (8, 5), (8, 1024), (500, 30), (500, 1024)] {
            let prompts = vec![Prompt::new(vec![0; length]); count];
            let (inputs, positions) = PatternCapture::extent(layers, heads, &prompts);
            assert!((1..=count).contains(&inputs) && (2..=length).contains(&positions));
            let limit = if count <= 8 { 2_200_000 } else { 18_000_000 };
            assert!(
                PatternCapture::bytes(layers, heads, &prompts) < limit,
                "{layers} {heads} {count} {length}"
            );
        }
    }
    assert_eq!(PatternCapture::extent(2, 4, &vec![Prompt::new(vec![0; 24]); 64]), (64, 24));
}
