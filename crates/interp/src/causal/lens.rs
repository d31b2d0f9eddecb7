//! Reading the residual stream with the model's own head: the logit lens, and direct logit attribution.

use ndarray::Array2;
use tch::{Kind, Tensor};

use super::{Experiment, Findings, Objective, Place, Sweep, Unit, chunk::Chunk, plan::Plan, tokens::Target};
use crate::prompts::{Pair, PairSet, Side};
use data::{Result, error::require};
use model::{Backward, Detail, Part, Site, View, convert::to_tensor, gather};

impl Experiment<'_> {
    /// The objective on the clean prompts if the stream at each depth went straight to the final norm and the head.
    /// By layer it is read where the model answers; by position or span, there or at the span's last token.
    pub fn logit_lens(&self, sweep: &Sweep) -> Result<Findings> {
        require!(
            matches!(sweep.by, Unit::Position | Unit::Span)
                || (sweep.by == Unit::Layer && sweep.positions.is_empty() && sweep.spans.is_empty()),
            "the logit lens goes by layer, or by position or span if any is chosen"
        );
        if sweep.by != Unit::Layer {
            self.require_of_answers("the lens reads an answer at other positions", |pair| {
                pair.clean.readouts.len() == 1
            })?;
        }
        let plan = self.plan(&sweep.at(Part::Residual.name(), sweep.by))?;
        let (places, mut top) = (plan.all_places(), Vec::new());
        let measured = self.measure(&plan.sites(), places.len(), |chunk, collector| {
            let first = chunk.pairs.iter().position(|&pair| std::ptr::eq(pair, &self.pairs.pairs[0]));
            let (columns, is_there) = lens_columns(&plan, chunk, self.model.device())?;
            let is_real = to_tensor(chunk.prompts.mask.view(), self.model.device())?;
            for site in plan.sites() {
                let (stream, readout) = (chunk.runs[0].activations.get(site)?, columns.f_flatten(1, 2)?);
                let normalise = |read: &Tensor| self.model.normalise(read, Backward::Gradient);
                let states = match sweep.by {
                    Unit::Layer => {
                        self.model.final_states(&stream, [Some(&readout), Some(&is_real)], normalise)?
                    }
                    _ => normalise(&gather(&stream, &readout)?)?,
                };
                // [cell, input, read-out, width]
                let states = states.f_unflatten(1, &columns.size()[1..])?.f_transpose(0, 1)?;
                if let Some(first) = first {
                    let logits = self.model.logits(&states.f_select(1, first as i64)?.f_select(1, 0)?)?;
                    let ids = logits
                        .f_argmax(1, false)?
                        .f_where_scalarother(&is_there.f_select(1, first as i64)?, -1)?;
                    top.extend(Vec::<i64>::try_from(ids.f_to_device(tch::Device::Cpu)?)?);
                }
                collector.push(chunk.scorer.score(&states.f_flatten(0, 1)?)?.f_mul(&is_there)?)?;
            }
            Ok(())
        })?;
        let mut rows = self.effects(&places, measured.rows(), Target::CLEAN);
        rows.iter_mut().zip(top).for_each(|(row, id)| row.top_id = id.try_into().ok());
        self.findings(&measured, rows, Vec::new())
    }

    /// Each head's, neuron's or layer's direct share of the logit difference on the clean prompts, with every norm's
    /// scale held at its value. By head or layer, the shares and the row `biases` sum to the logit difference.
    pub fn direct_attribution(&self, sweep: &Sweep) -> Result<Findings> {
        require!(
            self.objective == Objective::LogitDifference,
            "only the logit difference is a sum of direct shares; give incorrect answers and no other objective, or patch paths to the logits"
        );
        require!(
            matches!(sweep.by, Unit::Layer | Unit::Head | Unit::Neuron)
                && sweep.positions.is_empty()
                && sweep.spans.is_empty(),
            "direct shares are those at the read-out, by layer, head or neuron; choose no position or span"
        );
        self.require_of_answers("the logit difference is a sum of direct shares", |pair| {
            pair.answers.iter().all(|side| side.len() == 1 && side[0].len() == 1)
        })?;
        let (plans, last) = match sweep.by {
            Unit::Neuron => {
                (vec![self.plan(&sweep.at(Detail::Neurons.name(), sweep.by))?], Detail::Neurons.name())
            }
            _ => (self.senders(sweep)?, Part::FeedForwardOutput.name()),
        };
        let named = |name| Site::all_named(name, self.model.layers());
        let outputs = [vec![Site::Embedding], named(Part::HeadOutputs.name())?, named(last)?].concat();
        let has_all = sweep.by != Unit::Neuron && !sweep.is_narrowed();
        let biases = has_all.then(|| Place { name: "biases".to_owned(), ..Place::default() });
        let places = Vec::from_iter(plans.iter().flat_map(Plan::all_places).chain(biases));
        let measured = self.measure(&outputs, places.len(), |chunk, collector| {
            let (clean, mut rest) = (&chunk.runs[0], chunk.scores[0].shallow_clone());
            let gradients: std::collections::BTreeMap<_, _> =
                outputs.iter().zip(clean.direct_gradients(&outputs, &chunk.scorer)?).collect();
            for (plan, view) in plans.iter().flat_map(|plan| plan.views.iter().map(move |view| (plan, view)))
            {
                let shares = plan
                    .cells(view, chunk, Target::CLEAN)?
                    .sums(&clean.values(view)?.f_mul(&gradients[&view.site()])?)?;
                rest = rest.f_sub(&shares.f_sum_dim_intlist(0, true, Kind::Double)?)?;
                collector.push(shares)?;
            }
            if has_all { collector.push(rest) } else { Ok(()) }
        })?;
        self.findings(
            &measured,
            self.ranked(self.effects(&places, measured.rows(), Target::CLEAN), true),
            Vec::new(),
        )
    }

    fn require_of_answers(&self, what: &str, holds: impl Fn(&Pair) -> bool) -> Result<()> {
        let others = self.pairs.pairs.iter().filter(|pair| !holds(pair)).map(|pair| pair.row.as_str());
        let rows = PairSet::name_rows(others).unwrap_or_default();
        require!(
            rows.is_empty(),
            "{what} only if each answer is one single token, which is not so in {rows} of {}; use such answers, or the \
             lens by layer",
            self.pairs.source
        );
        Ok(())
    }
}

/// The columns that the lens reads, `[input, cell, read-out]`; and whether a prompt reaches them, `[cell, input]`.
fn lens_columns(plan: &Plan<'_>, chunk: &Chunk<'_>, device: tch::Device) -> Result<(Tensor, Tensor)> {
    let cells = plan.places(&View::Site(Site::Embedding)).len();
    let index = |(input, cell): (usize, usize)| match plan.sweep.by {
        Unit::Layer => Some(0),
        _ => plan.tokens[cell].own(chunk.pairs[input], Side::Clean).last().copied(),
    };
    let indices = Array2::from_shape_fn((chunk.pairs.len(), cells), index);
    let column = |(input, cell): (usize, usize)| {
        (chunk.prompts.starts[input] + indices[[input, cell]].unwrap_or(0)) as i64
    };
    let columns = match plan.sweep.by {
        Unit::Layer => to_tensor(chunk.prompts.readouts.view(), device)?.f_unsqueeze(1)?,
        _ => to_tensor(Array2::from_shape_fn(indices.dim(), column).view(), device)?.f_unsqueeze(2)?,
    };
    Ok((columns, to_tensor(indices.mapv(|index| index.is_some()).t(), device)?))
}
