//! Edge pruning. Attribution scores each edge with all others in place, whereas pruning finds edges that work together.
//!
//! Each round takes the slope of every pair's errors with respect to every edge of the present circuit. It then removes
//! edges one at a time, each time the one that leaves the least squared error by those slopes. So two edges that
//! cancel can go together, and an edge whose twin has gone stays.

use tch::{Kind, Tensor};

use super::{
    batch::Batch,
    gates::gate_slopes,
    graph::Link,
    judge::{Judge, Judged, mean},
};
use crate::causal::objective::Scorer;
use data::Result;

// These five were chosen on GPT-2's pairs of another seed than those that the manual reports on.
/// The objective's slopes are taken with every edge partly closed, since a saturated model has none.
const GATE: f64 = 0.85;
/// Slopes are only estimates, so an edge's own effect counts this many times against the error that it would cancel.
const CAUTION: f64 = 2.0;
/// The shares of its edges that a round tries to remove.
const STEPS: [f64; 4] = [0.32, 0.16, 0.08, 0.04];
/// On the way to a given size: how many edges compete for each that is kept, and the faithfulness that a step may lose.
const CANDIDATES: usize = 6;
const LOSS_PER_ROUND: f64 = 0.03;

/// Keeps the slope of a root finite where KL is 0.
const LEAST_KL: f64 = 1e-4;
/// In a large circuit, edges leave in this many groups a round.
const MAX_REMOVALS: usize = 256;

/// `[edge, pair]`: the slope of each pair's score with respect to each edge, where every edge is open by `gate`.
fn slopes<'a>(
    judge: &Judge<'a>,
    links: &[Link],
    gate: f64,
    scorer: for<'b> fn(&'b Batch<'a>) -> &'b Scorer<'a>,
) -> Result<Tensor> {
    let mut slopes = Vec::new();
    for batch in &judge.batches {
        // Each pair has gates of its own, so that one backward pass gives every pair's slopes.
        let shape = [links.len() as i64, batch.embedded.size4()?.1, 1, 1];
        let gates = Tensor::f_full(shape, gate, (Kind::Float, batch.model.device()))?;
        slopes.push(gate_slopes(batch, links, &gates, scorer(batch))?);
    }
    Ok(Tensor::f_cat(&slopes, 1)?.f_flatten(1, 3)?.f_to_kind(Kind::Double)?)
}

/// A circuit's errors on the choosing pairs, and how each edge moves them.
struct Linearised {
    /// The sum of their squares is the loss.
    errors: Tensor,
    /// `[edge, error]`.
    slopes: Tensor,
}

impl Linearised {
    fn new(judge: &Judge<'_>, Judged { links, values, .. }: &Judged) -> Result<Self> {
        // The errors are each pair's objective, their mean, and the root of each pair's KL. Each kind has a sum of
        // squares of 1 in the circuit with no edges.
        let pairs = judge.gaps.size1()? as f64;
        let each = (1.0 / pairs / mean(&judge.gaps.f_square()?)?).sqrt();
        let overall = 1.0 / pairs / mean(&judge.gaps)?;
        let of_objective = |rows: Tensor| {
            let sum = rows.f_sum_dim_intlist(-1, true, None)?.f_mul_scalar(overall)?;
            Tensor::f_cat(&[rows.f_mul_scalar(each)?, sum], -1)
        };
        let roots = values
            .f_get(1)?
            .f_div_scalar(judge.empty_kl)?
            .f_clamp_min(LEAST_KL)?
            .f_div_scalar(pairs)?
            .f_sqrt()?;
        // KL's slope says in which direction the circuit errs, so it must be taken at the circuit itself.
        let of_kl = slopes(judge, links, 1.0, |batch| &batch.divergence)?;
        let of_roots = of_kl.f_div(&roots.f_mul_scalar(2.0 * pairs * judge.empty_kl)?)?;
        let objective = slopes(judge, links, GATE, |batch| &batch.scorer)?;
        Ok(Self {
            errors: Tensor::f_cat(&[of_objective(values.f_get(0)?.f_sub(&judge.gaps)?)?, roots], 0)?,
            slopes: Tensor::f_cat(&[of_objective(objective)?, of_roots], 1)?,
        })
    }

    /// The circuit's edges: first `size` that stay, in their order, and then the others, the first to go last.
    fn ranking(&self, links: &[Link], size: usize) -> Result<Vec<Link>> {
        let (mut errors, mut removed, count) = (self.errors.shallow_clone(), Vec::new(), links.len() - size);
        let mut squares = self.slopes.f_square()?.f_sum_dim_intlist(1, false, None)?.f_mul_scalar(CAUTION)?;
        while removed.len() < count {
            let added_loss = squares.f_sub(&self.slopes.f_mv(&errors)?.f_mul_scalar(2.0)?)?;
            let group = count.div_ceil(MAX_REMOVALS).min(count - removed.len());
            let (_, chosen) = added_loss.f_topk(group as i64, 0, false, true)?;
            errors =
                errors.f_sub(&self.slopes.f_index_select(0, &chosen)?.f_sum_dim_intlist(0, false, None)?)?;
            squares = squares.f_index_fill(0, &chosen, f64::INFINITY)?;
            removed.extend(Vec::<i64>::try_from(chosen)?.into_iter().map(|index| index as usize));
        }
        let mut stays = vec![true; links.len()];
        removed.iter().for_each(|&index| stays[index] = false);
        let staying = (0..links.len()).filter(|&index| stays[index]);
        Ok(staying.chain(removed.into_iter().rev()).map(|index| links[index]).collect())
    }
}

/// One round, which leaves `least` edges or more. It takes the longest step that keeps a faithfulness of `floor`, or
/// else the shortest.
fn round(judge: &Judge<'_>, circuit: &Judged, least: usize, floor: f64) -> Result<Judged> {
    let size_after = |step: f64| ((circuit.links.len() as f64 * (1.0 - step)) as usize).max(least);
    let mut sizes = Vec::from(STEPS.map(size_after));
    sizes.dedup();
    let ranking = Linearised::new(judge, circuit)?.ranking(&circuit.links, sizes[0])?;
    let mut smaller = judge.best(&ranking, sizes[0])?;
    for &size in &sizes[1..] {
        if smaller.faithfulness < floor {
            smaller = judge.best(&ranking, size)?;
        }
    }
    Ok(smaller)
}

/// The share of the way from one size to another, by rounds of equal ratios.
fn share_done([first, present, last]: [usize; 3]) -> f64 {
    ((first as f64 / present as f64).ln() / (first as f64 / last as f64).ln()).min(1.0)
}

/// A circuit of `size` edges, pruned from the best of a ranking.
pub(super) fn pruned_to_size(
    judge: &Judge<'_>,
    ranked: &[Link],
    size: usize,
    progress: &dyn Fn(f64),
) -> Result<Vec<Link>> {
    let mut circuit = judge.best(ranked, size.saturating_mul(CANDIDATES))?;
    let first = circuit.links.len();
    while circuit.links.len() > size {
        progress(share_done([first, circuit.links.len(), size]));
        circuit = round(judge, &circuit, size, circuit.faithfulness - LOSS_PER_ROUND)?;
    }
    Ok(circuit.links)
}

/// The smallest circuit that pruning finds with a faithfulness of `share`.
pub(super) fn pruned_to_faithfulness(
    judge: &Judge<'_>,
    ranked: &[Link],
    share: f64,
    progress: &dyn Fn(f64),
) -> Result<Vec<Link>> {
    let unpruned = judge.first_faithful(ranked, share)?;
    // Pruning starts from twice as many edges, to have a choice; and again from the faithful ones if that ends worse.
    let first = 2 * unpruned.links.len();
    let prune = |mut circuit: Judged| -> Result<Judged> {
        while circuit.links.len() > 1 {
            progress(share_done([first, circuit.links.len(), first.div_ceil(8)]));
            // A circuit that falls short may be mended by the loss of edges that mislead it.
            let floor = share.min(circuit.faithfulness);
            match round(judge, &circuit, 1, floor)? {
                smaller if smaller.faithfulness >= floor && !smaller.links.is_empty() => circuit = smaller,
                _ => break,
            }
        }
        Ok(circuit)
    };
    match prune(judge.best(ranked, first)?)? {
        pruned if pruned.faithfulness >= share && pruned.links.len() <= unpruned.links.len() => {
            Ok(pruned.links)
        }
        _ => Ok(prune(unpruned)?.links),
    }
}
