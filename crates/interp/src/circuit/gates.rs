//! The gradient of a circuit's score with respect to a gate on each of its edges. Shapes are as in [`super::batch`].

use std::collections::BTreeMap;

use tch::Tensor;

use super::{
    batch::Batch,
    budget::cpu_tokens,
    graph::{Link, Node},
    pass::{Edges, Rewired},
};
use crate::causal::objective::Scorer;
use data::Result;
use model::Backward;

/// Prompts with more computed positions than this are taken back one stage at a time.
const LONG: i64 = 256;

/// `gates` and the result are `[link, B, 1, 1]`. The gradient follows RelP's rules.
pub(super) fn gate_slopes(
    batch: &Batch<'_>,
    links: &[Link],
    gates: &Tensor,
    scorer: &Scorer<'_>,
) -> Result<Tensor> {
    let gates = gates.f_detach()?.f_set_requires_grad(true)?;
    if batch.spans.size4()?.2 > LONG || batch.rows() > cpu_tokens(batch.model, batch.graph) {
        return by_stage(batch, links, &gates, scorer);
    }
    let states =
        Rewired::new(batch, Edges::Kept, links, Some(&gates))?.run(&batch.embedded, Backward::Relevance)?;
    let total = scorer.score_with(&states, Backward::Relevance)?.f_sum(None)?;
    Ok(Tensor::f_run_backward(&[total], &[&gates], false, false)?.swap_remove(0))
}

/// A whole backward pass keeps several copies of the stream for each receiver. This one keeps only what each sender
/// sent and the gradient there, and computes each stage again, from the last to the first.
fn by_stage(batch: &Batch<'_>, links: &[Link], gates: &Tensor, scorer: &Scorer<'_>) -> Result<Tensor> {
    let mut sent = {
        let _untracked = tch::no_grad_guard();
        let mut pass = Rewired::new(batch, Edges::Kept, links, Some(gates))?;
        drop(pass.run(&batch.embedded, Backward::Relevance)?);
        pass.changes
    };
    for change in sent.values_mut() {
        *change = change.f_detach()?.f_set_requires_grad(true)?;
    }
    let (mut slopes, mut at_senders) = (gates.f_zeros_like()?, BTreeMap::<Node, Tensor>::new());
    for stage in (0..=batch.graph.last_stage()).rev() {
        drop(sent.split_off(&Node::whole(stage)));
        let mut pass = Rewired::new(batch, Edges::Kept, links, Some(gates))?;
        pass.begin(&batch.embedded, Backward::Relevance)?;
        pass.changes.extend(sent.iter().map(|(&node, change)| (node, change.shallow_clone())));
        let mut totals = Vec::new();
        if stage == batch.graph.last_stage() {
            totals.push(scorer.score_with(&pass.finish()?, Backward::Relevance)?.f_sum(None)?);
        } else {
            pass.run_stage(stage)?;
            for (node, gradient) in at_senders.split_off(&Node::whole(stage)) {
                totals.push(pass.changes[&node].f_mul(&gradient)?.f_sum(None)?);
            }
        }
        drop(pass);
        totals.retain(Tensor::requires_grad);
        if totals.is_empty() {
            continue;
        }
        let inputs = Vec::from_iter(sent.values().chain([gates]));
        let mut gradients = Tensor::f_run_backward(&totals, &inputs, false, false)?;
        // A tensor that this stage did not read has no gradient.
        if let Some(own) = gradients.pop().filter(Tensor::defined) {
            slopes = slopes.f_add(&own)?;
        }
        for (&node, gradient) in sent.keys().zip(gradients).filter(|(_, gradient)| gradient.defined()) {
            let sum = at_senders.remove(&node).iter().try_fold(gradient, |sum, later| sum.f_add(later))?;
            at_senders.insert(node, sum);
        }
    }
    Ok(slopes)
}
