//! What is read from logits. Over a large vocabulary, no further tensor of their size is made.

use cpu::InstructionSet;
use tch::{Device, Kind, Tensor};

use super::Model;
use data::Result;

/// With fewer classes, our kernels gain nothing.
const LEAST_CLASSES: i64 = 1024;
/// The allocator keeps the memory of this many logits for the next ones. For more, it would ask the system each time.
const KEPT_LOGITS: i64 = 7 << 20;
/// With fewer rows, a product spends much of its time on reading the last matrix.
const LEAST_ROWS: i64 = 96;
const MOST_ROWS: i64 = 256;

impl Model {
    /// How many rows of logits over the whole vocabulary should be computed at once.
    pub fn logit_rows(&self) -> i64 {
        match &self.head {
            Ok(head) if self.device() == Device::Cpu => {
                (KEPT_LOGITS / head.logits.weight.size()[0]).clamp(LEAST_ROWS, MOST_ROWS)
            }
            _ => MOST_ROWS,
        }
    }
}

/// The softmax of some logits, `[…, read-out, class]`.
pub struct Softmax {
    /// The log-probabilities; or the logits, if there is a summary.
    values: Tensor,
    /// The logarithm of the denominator, and the likeliest class; both `[…, read-out]`.
    summary: Option<[Tensor; 2]>,
}

impl Softmax {
    pub fn of(logits: Tensor) -> Result<Self> {
        let mut shape = logits.size();
        if shape.pop() >= Some(LEAST_CLASSES)
            && let Some([sums, classes]) =
                cpu::log_sum_exp_and_argmax(InstructionSet::chosen(), &logits.f_flatten(0, -2)?)?
        {
            return Ok(Self {
                values: logits,
                summary: Some([sums.f_reshape(&shape)?, classes.f_reshape(&shape)?]),
            });
        }
        Ok(Self { values: logits.f_log_softmax(-1, None)?, summary: None })
    }

    pub fn from_log_probabilities(values: Tensor) -> Self {
        Self { values, summary: None }
    }

    /// The log-probabilities of some classes at some read-outs. All three are `[…, count]`.
    pub fn log_probabilities(&self, readouts: &Tensor, classes: &Tensor) -> Result<Tensor> {
        let index = readouts.f_mul_scalar(self.values.size()[self.values.dim() - 1])?.f_add(classes)?;
        let values = self.values.f_flatten(-2, -1)?.f_gather(-1, &index, false)?;
        let Some([sums, _]) = &self.summary else { return Ok(values) };
        Ok(values.f_sub(&sums.f_gather(-1, readouts, false)?)?.f_to_kind(values.kind())?)
    }

    /// The likeliest class, `[…, read-out]`.
    pub fn likeliest(&self) -> Result<Tensor> {
        match &self.summary {
            Some([_, classes]) => Ok(classes.shallow_clone()),
            None => Ok(self.values.f_argmax(-1, false)?),
        }
    }

    /// The likeliest of some classes, `[…, read-out]`.
    pub fn likeliest_among(&self, classes: &Tensor) -> Result<Tensor> {
        Ok(classes.f_take(&self.values.f_index_select(-1, classes)?.f_argmax(-1, false)?)?)
    }

    /// The KL divergence in f64 from this prediction, `[read-out, class]`, to another, `[…, read-out, class]`. The other
    /// may have further classes, which this one gives no probability.
    pub fn divergence_to(&self, other: &Self) -> Result<Tensor> {
        let (mut shape, classes) = (other.values.size(), self.values.size2()?.1);
        if shape.pop() == Some(classes)
            && classes >= LEAST_CLASSES
            && let Some(divergences) =
                cpu::divergences(InstructionSet::chosen(), &self.values, &other.values.f_flatten(0, -2)?)?
        {
            return Ok(divergences.f_reshape(shape)?.f_to_kind(Kind::Double)?);
        }
        let (own, other) =
            (self.all_log_probabilities()?, other.all_log_probabilities()?.f_narrow(-1, 0, classes)?);
        Ok(own.f_sub(&other)?.f_mul(&own.f_exp()?)?.f_sum_dim_intlist(-1, false, Kind::Double)?)
    }

    fn all_log_probabilities(&self) -> Result<Tensor> {
        Ok(if self.summary.is_some() {
            self.values.f_log_softmax(-1, None)?
        } else {
            self.values.shallow_clone()
        })
    }
}

#[test]
fn a_softmax_reads_the_same_with_and_without_a_gradient() {
    let waves = |step: f64| {
        (Tensor::arange(6 * 1100, (Kind::Float, Device::Cpu)) * step).sin().view([2, 3, 1100]) * 5
    };
    let (readouts, classes) =
        (Tensor::from_slice2(&[[2i64, 0], [1, 1]]), Tensor::from_slice2(&[[7i64, 1099], [0, 3]]));
    let read = |has_gradient: bool| {
        let softmax = |logits: Tensor| Softmax::of(logits.set_requires_grad(has_gradient)).unwrap();
        let own = softmax(waves(0.7));
        assert_eq!(own.summary.is_none(), has_gradient);
        [
            own.log_probabilities(&readouts, &classes),
            own.likeliest(),
            own.likeliest_among(&classes.get(0)),
            softmax(waves(0.3).get(0)).divergence_to(&own),
            softmax(waves(0.3).get(0).narrow(1, 0, 1090)).divergence_to(&own),
        ]
        .map(Result::unwrap)
    };
    assert!(
        read(false)
            .iter()
            .zip(read(true))
            .all(|(found, expected)| found.allclose(&expected, 1e-5, 0.0, false))
    );
}
