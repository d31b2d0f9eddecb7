//! Two models on the same inputs, with no intervention: how alike their attention, streams and predictions are.

use ndarray::{Array4, s};
use rand::seq::SliceRandom;
use tch::{Device, Kind, Tensor};

use super::{ChangedInput, CkaRow, CosineRow, EvalSet, batch::Batch, swap::RecordedPass};
use crate::observe::HeadCosines;
use data::{
    Result,
    random::{Purpose, stream},
};
use model::{Model, Part, Site, Softmax, convert::to_array};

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
        let pieces = |run: &RecordedPass<'_>| {
            Ok::<_, data::Error>(batch.counted(&run.states)?.f_split(self.models[1].logit_rows(), 0)?)
        };
        for (old, new) in pieces(&runs[0])?.iter().zip(&pieces(&runs[1])?) {
            let predicted = |side: usize, states| Softmax::of(self.models[side].logits(states)?);
            let (old, new) = (predicted(0, old)?, predicted(1, new)?);
            divergences.extend(Vec::<f64>::try_from(old.divergence_to(&new)?)?);
            for (all, side) in likeliest.iter_mut().zip([old, new]) {
                all.extend(Vec::<i64>::try_from(side.likeliest()?)?);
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
            let undefined = CkaRow { layer, cka: None, shuffled_cka: None };
            if old.is_empty() {
                return Ok(undefined);
            }
            let (old, new) = (centred_gram(old)?, centred_gram(new)?);
            let Some((old, new)) = old.zip(new) else { return Ok(undefined) };
            let between =
                |new: &Tensor| old.f_view([-1])?.f_dot(&new.f_view([-1])?)?.f_double_value(&[]).map(Some);
            let mut order = Vec::from_iter(0..new.size2()?.0);
            order.shuffle(&mut stream(0, Purpose::CkaSample, [1, 0]));
            let order = Tensor::f_from_slice(&order)?;
            let shuffled =
                new.f_index_select(0, &order)?.f_tr()?.f_contiguous()?.f_index_select(0, &order)?;
            Ok(CkaRow { layer, cka: between(&new)?, shuffled_cka: between(&shuffled)? })
        };
        let streams = self.streams.iter().enumerate().map(cka).collect::<Result<_>>()?;
        Ok((self.cosines.rows(), streams, self.changed))
    }
}

/// The products of each token's centred stream with every other's, scaled to a norm of 1; `None` if the stream is
/// constant. Linear CKA is the inner product of two such matrices, whose size does not grow with the model's width.
fn centred_gram(streams: &[Tensor]) -> Result<Option<Tensor>> {
    let all = Tensor::f_cat(streams, 0)?.f_to_kind(Kind::Double)?;
    let centred = all.f_sub(&all.f_mean_dim(0, true, None)?)?;
    let mut products = centred.f_mm(&centred.f_tr()?)?;
    let [size, uncentred] = [products.f_norm()?.f_double_value(&[])?, all.f_norm()?.f_double_value(&[])?];
    Ok((size > 1e-12 * uncentred * uncentred).then(|| products.f_div_scalar_(size)).transpose()?)
}
