//! Correcting the head's bias, so that the later model gives each token as often as it should.
//!
//! The bias minimises the KL divergence from the earlier model's predictions on the old inputs, and from the later
//! model's own on the new inputs. That is convex, and is least when the mean predictions agree. A bias for each
//! class needs several examples of every answer, so one shift for all of the old answers together is fitted too.
//!
//! Shapes: R read-outs, C classes, D width.

use tch::{Kind, Tensor};

use super::{EvalSet, pairing::ModelPair};
use data::{Result, interrupt};
use model::{Model, NoHook, Pass, convert::to_vec};

const OF_LOGITS: &str = "head.logits.bias";
const OF_FINAL_NORM: &str = "final_norm.bias";
/// The most logits of one skill that are held for the fit.
const LOGITS: usize = 1 << 24;
const STEPS: usize = 30;
/// The fit ends when a step gains less than this many nats.
const SETTLED: f64 = 1e-4;
/// A step in the final norm's bias is aimed at this many of the classes, those that matter most.
const AIMED_AT: i64 = 1024;
/// Shares of the mean prediction that differ by less are the same. Their odds may still be far apart.
const SAME_SHARE: f64 = 1e-3;
const DAMPING: f64 = 0.01;

/// What is added to one bias of the later model.
#[derive(Clone, Debug, PartialEq)]
pub struct HeadBias {
    /// The parameter's name.
    pub parameter: &'static str,
    pub shift: Vec<f32>,
    /// Whether the old skill's answers all move by one amount, and not each class by its own.
    pub is_shared: bool,
}

/// The bias that adds a constant to each logit: the last matrix's own or, as in GPT-2, that of the norm before it.
pub(super) fn correctable(model: &Model) -> Option<&'static str> {
    let head = model.head.as_ref().ok()?;
    let follows_norm = head.hidden.is_none() && head.norm.is_none();
    let has_norm_bias = model.final_norm.as_ref().is_some_and(|norm| norm.bias.is_some());
    head.logits.bias.as_ref().map(|_| OF_LOGITS).or((follows_norm && has_norm_bias).then_some(OF_FINAL_NORM))
}

/// `[R, C]`, at as many read-outs as may be held, spread over the set.
fn log_probabilities(model: &Model, eval_set: &EvalSet) -> Result<Tensor> {
    let most = (LOGITS / model.head()?.logits.weight.size2()?.0 as usize).max(1);
    let readouts: usize = (0..eval_set.inputs()).map(|index| eval_set.readouts(index)).sum();
    let sample = eval_set.subset(&Vec::from_iter((0..eval_set.inputs()).step_by(readouts.div_ceil(most))));
    let mut states = Vec::new();
    for batch in sample.batches(model) {
        let batch = batch?;
        states.push(batch.counted(&Pass::new(model, &batch.input, &mut NoHook)?.run()?)?);
    }
    let states = Tensor::f_cat(&states, 0)?;
    let stride = (states.size2()?.0 as usize).div_ceil(most) as i64;
    Ok(model.logits(&states.f_slice(0, None, None, stride)?.f_contiguous()?)?.f_log_softmax(1, None)?)
}

/// The logarithm of the mean prediction, `[C]`, in which each skill has the same weight.
fn log_mean(skills: impl Iterator<Item = Result<Tensor>>) -> Result<Tensor> {
    let mean = |rows: &Tensor| {
        Ok::<_, data::Error>(rows.f_logsumexp(0, false)?.f_sub_scalar((rows.size2()?.0 as f64).ln())?)
    };
    let means = skills.map(|rows| mean(&rows?)).collect::<Result<Vec<_>>>()?;
    mean(&Tensor::f_stack(&means, 0)?)
}

/// A change to the logits, `[C]`, and how much it matters in each class.
struct Aim {
    change: Tensor,
    weights: Tensor,
}

impl Aim {
    /// Moves the mean prediction from `present` to `wanted`. The weights are the logarithmic means of the two, with
    /// which a step through the last matrix always goes downhill.
    fn of_each_class(wanted: &Tensor, present: &Tensor) -> Result<Self> {
        let change = wanted.f_sub(present)?;
        let size = change.f_abs()?.f_clamp_min(1e-6)?;
        let weights =
            wanted.f_maximum(present)?.f_exp()?.f_mul(&size.f_neg()?.f_expm1()?.f_neg()?.f_div(&size)?)?;
        Ok(Self { change: change.f_sub(&change.f_mean(None)?)?, weights })
    }

    /// Gives the classes in `group`, a mask, their wanted share of the mean prediction; `None` if they have it.
    fn of_group(wanted: &Tensor, present: &Tensor, group: &Tensor) -> Result<Option<Self>> {
        let without = |all: &Tensor, classes: &Tensor| all.f_masked_fill(classes, f64::NEG_INFINITY);
        let log_sum = |all: &Tensor, left_out: &Tensor| {
            without(all, left_out)?.f_logsumexp(0, false)?.f_double_value(&[])
        };
        let others = group.f_logical_not()?;
        let [should, does] = [log_sum(wanted, &others)?, log_sum(present, &others)?];
        if (should.exp() - does.exp()).abs() < SAME_SHARE {
            return Ok(None);
        }
        let log_odds_ratio = (should - log_sum(wanted, group)?) - (does - log_sum(present, group)?);
        let (members, rivals) = (group.f_to_kind(Kind::Float)?, without(&wanted.f_maximum(present)?, group)?);
        Ok(Some(Self {
            change: members.f_mul_scalar(log_odds_ratio)?,
            weights: members.f_div(&members.f_sum(None)?)?.f_add(&rivals.f_softmax(0, None)?)?,
        }))
    }
}

/// The change to the final norm's bias, `[D]`, that comes nearest to an aim, by damped least squares.
fn through_matrix(matrix: &Tensor, aim: &Aim) -> Result<Tensor> {
    let (change, weights) = (aim.change.f_to_kind(Kind::Double)?, aim.weights.f_to_kind(Kind::Double)?);
    let (weights, classes) = weights.f_topk(AIMED_AT.min(weights.size1()?), 0, true, false)?;
    let rows = matrix.f_index_select(0, &classes)?.f_to_kind(Kind::Double)?;
    // Adding one number to every logit changes nothing.
    let rows = rows.f_sub(&weights.f_matmul(&rows)?.f_div(&weights.f_sum(None)?)?)?;
    let weighted = rows.f_tr()?.f_mul(&weights)?;
    let (curvature, width) = (weighted.f_matmul(&rows)?, rows.size2()?.1);
    let damping = DAMPING * curvature.f_trace()?.f_double_value(&[])? / width as f64 + 1e-12;
    let damped =
        curvature.f_add(&Tensor::f_eye(width, (Kind::Double, rows.device()))?.f_mul_scalar(damping)?)?;
    let slope = weighted.f_matmul(&change.f_index_select(0, &classes)?)?;
    Ok(Tensor::f_linalg_solve(&damped, &slope, true)?.f_to_kind(Kind::Float)?)
}

/// A length of step that lowers `loss_at` below `present`, and the loss there; `None` if there is none.
fn step_length(present: f64, loss_at: impl Fn(f64) -> Result<f64>) -> Result<Option<(f64, f64)>> {
    let mut best = (1.0, loss_at(1.0)?);
    let factor = if best.1 < present { 2.0 } else { 0.5 };
    for _ in 0..8 {
        let next = (factor * best.0, loss_at(factor * best.0)?);
        if best.1 < present && next.1 >= best.1 {
            break;
        }
        best = next;
    }
    Ok((best.1 < present).then_some(best))
}

struct Fit {
    /// The later model's log-probabilities, `[R, C]`, on the old skill and on any new one.
    skills: Vec<Tensor>,
    /// The logarithm of the mean prediction that it should make.
    wanted: Tensor,
    /// The last matrix, if the bias stands before it.
    matrix: Option<Tensor>,
}

impl Fit {
    /// The KL divergence with a bias on the logits, less its value without one.
    fn loss(&self, bias: &Tensor) -> Result<f64> {
        let mut loss = -self.wanted.f_exp()?.f_dot(bias)?.f_double_value(&[])?;
        for rows in &self.skills {
            let totals = rows.f_add(bias)?.f_logsumexp(1, false)?;
            loss += totals.f_mean(Kind::Double)?.f_double_value(&[])? / self.skills.len() as f64;
        }
        Ok(loss)
    }

    /// What to add to the bias. With a `group`, only its classes move, and all by one amount.
    fn solve(&self, group: Option<&Tensor>) -> Result<Vec<f32>> {
        let Self { skills, wanted, matrix } = self;
        let (mut at_logits, mut loss) = (wanted.f_zeros_like()?, 0.0);
        let mut shift =
            matrix.as_ref().map_or(Ok(wanted.shallow_clone()), |all| all.f_get(0))?.f_zeros_like()?;
        for _ in 0..STEPS {
            interrupt::check()?;
            let present =
                log_mean(skills.iter().map(|rows| Ok(rows.f_add(&at_logits)?.f_log_softmax(1, None)?)))?;
            let aim = match group {
                Some(group) => Aim::of_group(wanted, &present, group)?,
                None => Some(Aim::of_each_class(wanted, &present)?),
            };
            let Some(aim) = aim else { break };
            let step =
                matrix.as_ref().map_or(Ok(aim.change.shallow_clone()), |all| through_matrix(all, &aim))?;
            let effect = matrix.as_ref().map_or(Ok(step.shallow_clone()), |all| all.f_matmul(&step))?;
            let moved = |start: &Tensor, by: &Tensor, length: f64| start.f_add(&by.f_mul_scalar(length)?);
            let found = step_length(loss, |length| self.loss(&moved(&at_logits, &effect, length)?))?;
            let Some((length, lower)) = found else { break };
            (shift, at_logits) = (moved(&shift, &step, length)?, moved(&at_logits, &effect, length)?);
            if std::mem::replace(&mut loss, lower) - lower < SETTLED {
                break;
            }
        }
        to_vec(&shift)
    }
}

impl HeadBias {
    /// A correction for each class; and a shared one, if the old answers are only some of the classes. `parameter` is
    /// what [`correctable`] names.
    pub(super) fn fit(
        parameter: &'static str,
        models: &ModelPair,
        old: &EvalSet,
        new: Option<&EvalSet>,
    ) -> Result<Vec<Self>> {
        let later = &models.later;
        let skills = [old].into_iter().chain(new).map(|eval_set| log_probabilities(later, eval_set));
        let skills = skills.collect::<Result<Vec<_>>>()?;
        let kept = skills[1..].iter().map(|rows| Ok(rows.shallow_clone()));
        let wanted = log_mean([log_probabilities(&models.restored(|_| true)?, old)].into_iter().chain(kept))?;
        let matrix = (parameter == OF_FINAL_NORM).then(|| later.head()).transpose()?;
        let matrix = matrix.map(|head| head.logits.weight.f_to_kind(Kind::Float)).transpose()?;
        let mut is_answer = vec![false; wanted.numel()];
        old.choices.iter().for_each(|&class| is_answer[class as usize] = true);
        let group = Tensor::f_from_slice(&is_answer)?.f_to_device(wanted.device())?;
        let shared = (1..is_answer.len()).contains(&old.choices.len()).then_some(Some(&group));
        let fit = Fit { skills, wanted, matrix };
        let solve = |group: Option<&Tensor>| {
            Ok(Self { parameter, shift: fit.solve(group)?, is_shared: group.is_some() })
        };
        [None].into_iter().chain(shared).map(solve).collect()
    }

    /// The values of the bias with this correction, in f32.
    pub(super) fn add_to(&self, bias: &Tensor) -> Result<Tensor> {
        Ok(Tensor::f_from_slice(&self.shift)?
            .f_to_device(bias.device())?
            .f_add(&bias.f_to_kind(Kind::Float)?)?)
    }
}
