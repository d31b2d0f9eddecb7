//! Distributed alignment search (DAS): gradient descent on a subspace, so that swapping it between two prompts swaps the
//! model's answers.

use tch::{Device, Kind, Tensor};

use super::{
    Split,
    fit::{gaussian, orthonormal},
    shift::{CouplePass, Tester, project, towards_partner},
};
use data::{Result, random::Purpose};
use model::{Site, memory};

pub(super) const BATCH_COUPLES: usize = 8;
const BATCH_TOKENS: usize = 2048;
const MAX_COUPLES: usize = 256;
/// The number of batches whose gradients choose where the search starts.
const STARTING_BATCHES: usize = 4;
/// How far the first step may turn a direction, in radians. The rate then falls to 0.
const FIRST_TURN: f64 = 0.1;
const MOMENTUM: f64 = 0.7;

/// One site's search. The first subspace learns the true swaps. The second is the control: for half of the couples, it
/// is asked to move the objective the other way.
struct Learner {
    /// `[2, rank, width]`, with orthonormal rows.
    subspaces: Tensor,
    velocity: Tensor,
}

/// Orthonormal rows with the same span, differentiably.
fn straightened(rows: &Tensor) -> Result<Tensor> {
    let factor = rows.f_matmul(&rows.f_transpose(1, 2)?)?.f_linalg_cholesky(false)?;
    Ok(factor.f_linalg_solve_triangular(rows, false, true, false)?)
}

/// The objective's gradient at a site, for each prompt: `[prompt, width]`.
fn gradients(pass: &CouplePass<'_>, site: Site, vectors: &Tensor) -> Result<Tensor> {
    let shifts = pass.select(vectors)?.f_zeros_like()?.f_unsqueeze(0)?.f_set_requires_grad(true)?;
    let gradient =
        Tensor::f_run_backward(&[pass.shifted(site, &shifts)?.f_sum(None)?], &[&shifts], false, false)?
            .remove(0);
    Ok(gradient.f_flatten(0, 2)?.f_to_kind(Kind::Double)?.f_to_device(Device::Cpu)?)
}

impl Learner {
    /// Starts at the directions to which the objective is most sensitive. From a random start, a search tends to end in a
    /// mixture of the cause and something that merely goes with it. `random`, `[rank, width]`, fills any lack of rank.
    fn new(gradients: &Tensor, random: &Tensor) -> Result<Self> {
        let gradients = gradients.f_div(&gradients.f_norm()?.f_clamp_min(1e-30)?)?;
        let rows = Tensor::f_cat(&[gradients, random.f_mul_scalar(1e-6)?], 0)?.f_unsqueeze(0)?;
        let subspaces = orthonormal(&rows, random.size2()?.0)?.f_repeat([2, 1, 1])?;
        Ok(Self { velocity: subspaces.f_zeros_like()?, subspaces })
    }

    fn step(
        &mut self,
        pass: &CouplePass<'_>,
        site: Site,
        vectors: &Tensor,
        targets: &Tensor,
        turn: f64,
    ) -> Result<()> {
        let rows = self.subspaces.f_detach()?.f_set_requires_grad(true)?;
        let differences = towards_partner(&pass.select(vectors)?, 1)?;
        let on_device = straightened(&rows)?.f_to_kind(Kind::Float)?.f_to_device(differences.device())?;
        let found = pass.shifted(site, &project(&differences, &on_device.f_unsqueeze(1)?)?)?;
        let loss = found.f_sub(targets)?.f_square()?.f_sum(None)?;
        let gradient = Tensor::f_run_backward(&[loss], &[&rows], false, false)?.remove(0);
        // Steps have a set length, since the gradient is of a very different size at each layer.
        let unit = |all: &Tensor| all.f_div(&all.f_norm_scalaropt_dim(2, [1, 2], true)?.f_clamp_min(1e-30)?);
        self.velocity = self.velocity.f_mul_scalar(MOMENTUM)?.f_add(&unit(&gradient)?)?;
        let length = turn * (self.subspaces.size3()?.1 as f64).sqrt();
        self.subspaces = straightened(&self.subspaces.f_sub(&unit(&self.velocity)?.f_mul_scalar(length)?)?)?;
        Ok(())
    }
}

/// What the objective should become, `[learner, couple, side]`.
fn targets(pass: &CouplePass<'_>) -> Result<Tensor> {
    let (moves, device) = (towards_partner(&pass.untouched, 1)?, pass.untouched.device());
    // The couples are in a random order, so alternate ones are a random half.
    let signs = Vec::from_iter((0..moves.size2()?.0).map(|couple| if couple % 2 == 0 { 1.0 } else { -1.0 }));
    let signs = Tensor::f_from_slice::<f64>(&signs)?.f_unsqueeze(1)?.f_to_device(device)?;
    Ok(Tensor::f_stack(&[&moves, &moves.f_mul(&signs)?], 0)?.f_add(&pass.untouched)?)
}

/// For each site, the subspace that is found and that of the control: `[2, rank, width]`. `vectors` has every item's
/// vector at each site.
pub(super) fn find_subspaces(
    tester: &Tester<'_>,
    (sites, vectors): (&[Site], &[Tensor]),
    steps: usize,
    progress: &dyn Fn(f64),
) -> Result<Vec<Tensor>> {
    let (set, width) = (tester.set, vectors[0].size2()?.1);
    let couples = set.couples_in(Split::Training, MAX_COUPLES);
    let longest = couples.iter().map(|couple| 2 * couple.longest()).max().unwrap_or(1);
    let batches = Vec::from_iter(couples.chunks((BATCH_TOKENS / longest).clamp(2, BATCH_COUPLES)));
    let bytes = size_of::<f32>() * couples.len() * longest * tester.kept_floats;
    let keeps_passes = memory::fits(tester.model.device(), 2 * bytes as u128)?;

    let rank = (set.labels.len() as i64 - 1).min(width);
    let (mut kept, mut found) =
        (Vec::from_iter(batches.iter().map(|_| None)), Vec::from_iter(sites.iter().map(|_| Vec::new())));
    for (batch, kept) in batches.iter().zip(&mut kept).take(STARTING_BATCHES) {
        let pass = tester.run(batch)?;
        for ((found, &site), vectors) in found.iter_mut().zip(sites).zip(vectors) {
            found.push(gradients(&pass, site, vectors)?);
        }
        *kept = keeps_passes.then_some(pass);
    }
    let start = |(site, found): (&Site, Vec<Tensor>)| {
        let random =
            gaussian([1, rank, width], set.seed, Purpose::AlignmentSearch, [site.layer() as u64, 0])?;
        Learner::new(&Tensor::f_cat(&found, 0)?, &random.f_get(0)?)
    };
    let mut learners = sites.iter().zip(found).map(start).collect::<Result<Vec<_>>>()?;
    for step in 0..steps {
        let batch = step % batches.len();
        let pass = kept[batch].take().map_or_else(|| tester.run(batches[batch]), Ok)?;
        let (targets, turn) = (targets(&pass)?, FIRST_TURN * (1.0 - step as f64 / steps as f64).powi(2));
        for ((learner, &site), vectors) in learners.iter_mut().zip(sites).zip(vectors) {
            learner.step(&pass, site, vectors, &targets, turn)?;
        }
        kept[batch] = keeps_passes.then_some(pass);
        progress((step + 1) as f64 / steps as f64);
    }
    Ok(learners.into_iter().map(|learner| learner.subspaces).collect())
}
