//! Two models on the same inputs, with no intervention: how alike their attention, streams and predictions are.

use ndarray::{Array2, Array4, Axis, Ix2, s};
use rand::seq::SliceRandom;
use tch::{Device, Tensor};

use super::{
    ChangedInput, CkaRow, CosineRow, EvalSet,
    batch::{Batch, ROWS},
    swap::RecordedPass,
};
use crate::observe::HeadCosines;
use data::{
    Result,
    analysis::LinearCka,
    random::{Purpose, stream},
};
use model::{Model, Part, Site, convert::to_array};

/// The number of tokens that CKA is taken over.
const CKA_TOKENS: usize = 1024;
const MAX_CHANGED_INPUTS: usize = 10;
/// KL below this is rounding.
const ROUNDING: f64 = 1e-6;

/// Sums over batches, in constant memory.
pub(super) struct Similarity<'a> {
    eval_set: &'a EvalSet,
    models: [&'a Model; 2],
    cosines: HeadCosines,
    /// For each example, the tokens that are sampled.
    sampled: Vec<Vec<usize>>,
    /// For each depth and model, the streams at the sampled tokens.
    streams: Vec<[Vec<Tensor>; 2]>,
    changed: Vec<ChangedInput>,
}

impl<'a> Similarity<'a> {
    pub fn new(eval_set: &'a EvalSet, models: [&'a Model; 2]) -> Self {
        let (model, mut sampled) = (models[0], vec![Vec::new(); eval_set.inputs()]);
        // The stream at a sink can be so large that it would decide CKA alone.
        let tokens = (0..eval_set.inputs()).flat_map(|index| {
            let sinks = eval_set.sinks(index, model.is_causal()).into_iter().enumerate();
            sinks.filter(|(_, is_sink)| !is_sink).map(move |(token, _)| (index, token))
        });
        for (index, token) in
            rand::seq::IteratorRandom::sample(tokens, &mut stream(0, Purpose::CkaSample, [0, 0]), CKA_TOKENS)
        {
            sampled[index].push(token);
        }
        Self {
            eval_set,
            models,
            cosines: HeadCosines::new(model),
            sampled,
            streams: (0..=model.layers()).map(|_| Default::default()).collect(),
            changed: Vec::new(),
        }
    }

    pub fn sites(&self) -> Vec<Site> {
        let layers = self.models[0].layers();
        (0..=layers).map(Site::stream).chain(Site::in_every_layer(Part::Pattern, layers)).collect()
    }

    pub fn add(&mut self, batch: &Batch<'_>, runs: &[RecordedPass<'_>; 2]) -> Result<()> {
        let (starts, length) = (&batch.prompts.starts, batch.prompts.mask.ncols());
        for layer in 1..=self.models[0].layers() {
            let pattern =
                |run: &RecordedPass<'_>| to_array(&run.activations.get(Site::Layer(layer, Part::Pattern))?);
            let [old, new]: [Array4<f32>; 2] = [pattern(&runs[0])?, pattern(&runs[1])?];
            for (input, (&index, &start)) in batch.indices.iter().zip(starts).enumerate() {
                let sinks = self.eval_set.sinks(index, self.models[0].is_causal());
                let end = start + sinks.len();
                let own = [&old, &new].map(|all| all.slice(s![input, .., start..end, start..end]));
                self.cosines.add(layer, own, &sinks);
            }
        }
        let rows = batch.indices.iter().zip(starts).enumerate().flat_map(|(input, (&index, start))| {
            self.sampled[index].iter().map(move |token| (input * length + start + token) as i64)
        });
        let rows = Tensor::f_from_slice(&Vec::from_iter(rows))?.f_to_device(self.models[0].device())?;
        for (depth, streams) in self.streams.iter_mut().enumerate().filter(|_| rows.numel() > 0) {
            for (kept, run) in streams.iter_mut().zip(runs) {
                kept.push(
                    run.activations
                        .get(Site::stream(depth))?
                        .f_flatten(0, 1)?
                        .f_index_select(0, &rows)?
                        .f_to_device(Device::Cpu)?,
                );
            }
        }
        self.add_predictions(batch, runs)
    }

    fn add_predictions(&mut self, batch: &Batch<'_>, runs: &[RecordedPass<'_>; 2]) -> Result<()> {
        let (mut divergences, mut likeliest) = (Vec::<f64>::new(), [Vec::<i64>::new(), Vec::new()]);
        let pieces =
            |run: &RecordedPass<'_>| Ok::<_, data::Error>(batch.counted(&run.states)?.f_split(ROWS, 0)?);
        for (old, new) in pieces(&runs[0])?.iter().zip(&pieces(&runs[1])?) {
            let predicted = |side: usize, states| {
                Ok::<_, data::Error>(self.models[side].logits(states)?.f_log_softmax(-1, None)?)
            };
            let (old, new) = (predicted(0, old)?, predicted(1, new)?);
            let terms = new.f_narrow(1, 0, old.size2()?.1)?.f_kl_div(&old, tch::Reduction::None, true)?;
            divergences.extend(Vec::<f64>::try_from(terms.f_sum_dim_intlist(
                1,
                false,
                tch::Kind::Double,
            )?)?);
            for (all, side) in likeliest.iter_mut().zip([old, new]) {
                all.extend(Vec::<i64>::try_from(side.f_argmax(1, false)?)?);
            }
        }
        let mut first = 0;
        for &index in &batch.indices {
            let (example, rows) =
                (&self.eval_set.examples[index], first..first + self.eval_set.readouts(index));
            let largest =
                rows.clone().max_by(|&a, &b| divergences[a].total_cmp(&divergences[b])).unwrap_or(first);
            self.changed.push(ChangedInput {
                input: example.number,
                text: example.name.clone(),
                kl: divergences[rows.clone()].iter().sum::<f64>() / rows.len() as f64,
                position: example.prompt.readouts[largest - first] + 1,
                before_id: likeliest[0][largest] as u32,
                after_id: likeliest[1][largest] as u32,
            });
            first = rows.end;
        }
        self.changed.retain(|row| row.kl > ROUNDING);
        self.changed.sort_by(|a, b| b.kl.total_cmp(&a.kl));
        self.changed.truncate(MAX_CHANGED_INPUTS);
        Ok(())
    }

    pub fn finish(self) -> Result<(Vec<CosineRow>, Vec<CkaRow>, Vec<ChangedInput>)> {
        let cka = |(layer, [old, new]): (usize, &[Vec<Tensor>; 2])| {
            if old.is_empty() {
                return Ok(CkaRow { layer, cka: None, shuffled_cka: None });
            }
            let (old, new) =
                (to_array::<Ix2>(&Tensor::f_cat(old, 0)?)?, to_array::<Ix2>(&Tensor::f_cat(new, 0)?)?);
            let between = |new: &Array2<f32>| {
                let mut sums = LinearCka::new(old.ncols(), new.ncols());
                sums.add(old.view(), new.view()).map(|()| sums.value())
            };
            let mut order = Vec::from_iter(0..new.nrows());
            order.shuffle(&mut stream(0, Purpose::CkaSample, [1, 0]));
            Ok(CkaRow { layer, cka: between(&new)?, shuffled_cka: between(&new.select(Axis(0), &order))? })
        };
        let streams = self.streams.iter().enumerate().map(cka).collect::<Result<_>>()?;
        Ok((self.cosines.rows(), streams, self.changed))
    }
}
