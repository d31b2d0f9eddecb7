//! The last matrix and the cross-entropy, forward and back by hand. With a large vocabulary they are half of a step.
//!
//! Shapes: T targets, C classes, D width.

use ndarray::aview1;
use tch::{Device, Kind, Tensor};

use super::sums::Sums;
use data::Result;
use kernels::{ROW_MULTIPLE, Verdict, cross_entropy_in_place};
use model::{
    Head, Linear,
    convert::{host_values, to_tensor, to_vec},
    matmul::{self, Destination},
};

/// A CPU takes this many classes at a time. Products run faster so, and their copies stay small.
const CPU_CLASSES: i64 = 8192;

/// The first class and the number of classes of each block.
fn blocks(last: &Linear) -> impl Iterator<Item = (i64, i64)> {
    let classes = last.weight.size()[0];
    let size = if last.weight.device() == Device::Cpu { CPU_CLASSES } else { classes };
    (0..classes).step_by(size as usize).map(move |first| (first, size.min(classes - first)))
}

/// Logits in f32, in rows of the length that the CPU's kernel needs.
pub(super) struct Logits {
    rows: Tensor,
    classes: i64,
    soft_cap: Option<f64>,
}

impl Logits {
    /// The logits of features, `[T, D]`. They are written into `memory`, which is replaced if it is too small.
    pub fn new(head: &Head, features: &Tensor, memory: &mut Option<Tensor>) -> Result<Self> {
        let (last, soft_cap) = (&head.logits, head.soft_cap);
        let (targets, classes) = (features.size2()?.0, last.weight.size2()?.0);
        let length = (classes as usize).next_multiple_of(ROW_MULTIPLE) as i64;
        let memory = match memory.take().filter(|old| old.numel() as i64 >= targets * length) {
            Some(old) => memory.insert(old),
            None => memory.insert(Tensor::f_empty([targets * length], (Kind::Float, features.device()))?),
        };
        let rows = memory.f_narrow(0, 0, targets * length)?.f_view([targets, length])?;
        let features = features.f_detach()?.f_to_kind(last.matmul_dtype())?;
        for (first, count) in blocks(last) {
            let (map, mut block) = (last.outputs(first, count)?, rows.f_narrow(1, first, count)?);
            matmul::outputs(&features, &map.weight, Destination::Overwrite(&block))?;
            map.bias.map(|bias| block.f_add_(&bias)).transpose()?;
            soft_cap.map(|cap| block.f_div_scalar_(cap)?.f_tanh_()?.f_mul_scalar_(cap)).transpose()?;
        }
        Ok(Self { rows, classes, soft_cap })
    }

    /// Runs a loss that gives its value and its gradient at the logits, and takes that gradient back through any cap.
    pub fn through_cap(
        self,
        loss: impl FnOnce(Self) -> Result<(Tensor, Tensor)>,
    ) -> Result<(Tensor, Tensor)> {
        // The loss may overwrite the logits.
        let values = self.values()?;
        let of_cap =
            self.soft_cap.map(|cap| values.f_square()?.f_div_scalar_(-cap * cap)?.f_add_scalar_(1.0));
        let (of_cap, (value, slopes)) = (of_cap.transpose()?, loss(self)?);
        Ok((value, of_cap.into_iter().try_fold(slopes, |slopes, mut of_cap| of_cap.f_mul_(&slopes))?))
    }

    /// `[T, C]`.
    pub fn values(&self) -> Result<Tensor> {
        Ok(self.rows.f_narrow(1, 0, self.classes)?)
    }

    fn on_host(&mut self, labels: &[i64], share: f64) -> Result<Vec<Verdict>> {
        let (threads, rows) = (tch::get_num_threads() as usize, host_values(&mut self.rows)?);
        Ok(cross_entropy_in_place(threads, rows, self.classes as usize, labels, share as f32))
    }

    /// The log-probabilities, `[T, C]`, and the labels and their log-probabilities, `[T, 1]`.
    fn on_device(&self, labels: &[i64]) -> Result<[Tensor; 3]> {
        let labels = to_tensor(aview1(labels), self.rows.device())?.f_unsqueeze(1)?;
        let all = self.values()?.f_log_softmax(1, None)?;
        let wanted = all.f_gather(1, &labels, false)?;
        Ok([all, labels, wanted])
    }

    /// `share` times the summed cross-entropy, and its gradient at the logits.
    pub fn cross_entropy(mut self, labels: &[i64], share: f64) -> Result<(Tensor, Tensor)> {
        if self.rows.device() != Device::Cpu {
            return self.cross_entropy_on_device(labels, share);
        }
        let sum: f64 = self.on_host(labels, share)?.iter().map(|verdict| f64::from(verdict.loss)).sum();
        Ok((Tensor::from((share * sum) as f32), self.values()?))
    }

    fn cross_entropy_on_device(&self, labels: &[i64], share: f64) -> Result<(Tensor, Tensor)> {
        let [mut all, labels, wanted] = self.on_device(labels)?;
        let slopes = all.f_exp_()?.f_scatter_(1, &labels, &wanted.f_expm1()?)?.f_mul_scalar_(share)?;
        Ok((wanted.f_sum(None)?.f_mul_scalar(-share)?, slopes))
    }

    pub fn verdicts(mut self, labels: &[i64], choices: &[u32]) -> Result<Vec<Verdict>> {
        // The CPU's kernel overwrites the logits.
        let chosen = self.likeliest_among(choices)?;
        let mut verdicts = match self.rows.device() {
            Device::Cpu => self.on_host(labels, 1.0)?,
            _ => self.verdicts_on_device(labels)?,
        };
        for ((verdict, label), chosen) in verdicts.iter_mut().zip(labels).zip(chosen) {
            verdict.is_right_among_choices = *label == chosen;
        }
        Ok(verdicts)
    }

    /// A class for each target, or none at all if there are no choices.
    fn likeliest_among(&self, choices: &[u32]) -> Result<Vec<i64>> {
        if choices.is_empty() {
            return Ok(Vec::new());
        }
        let choices = to_tensor(aview1(choices).mapv(i64::from).view(), self.rows.device())?;
        Ok(choices.f_take(&self.rows.f_index_select(1, &choices)?.f_argmax(1, false)?)?.try_into()?)
    }

    fn verdicts_on_device(&self, labels: &[i64]) -> Result<Vec<Verdict>> {
        let [_, labels, wanted] = self.on_device(labels)?;
        let hits = to_vec(&self.values()?.f_argmax(1, true)?.f_eq_tensor(&labels)?)?;
        let both = to_vec(&wanted)?.into_iter().zip(hits);
        Ok(both
            .map(|(wanted, hit)| Verdict { loss: -wanted, is_right: hit > 0.0, ..Verdict::default() })
            .collect())
    }
}

/// Takes the gradient at its results, `[T, C]`, back through the last matrix. It adds to the sums of the matrix and
/// its bias, and returns the gradient at the features if they need one.
pub(super) fn backward(
    last: &Linear,
    features: &Tensor,
    slopes: &Tensor,
    sums: &mut Sums<'_>,
) -> Result<Option<Tensor>> {
    if let Some(sum) = sums.begin("head.logits.bias") {
        sum.destination(sum.part).put(&slopes.f_sum_dim_intlist(0, false, None)?)?;
    }
    let at_features = features.requires_grad().then(|| features.f_zeros_like()).transpose()?;
    let (features, sum) =
        (features.f_detach()?.f_to_kind(last.weight.kind())?, sums.begin("head.logits.weight"));
    for (first, count) in blocks(last) {
        let weight = last.weight.f_narrow(0, first, count)?;
        let slopes = slopes.f_narrow(1, first, count)?.f_to_kind(weight.kind())?;
        if let Some(sum) = &sum {
            matmul::weight_gradient(
                &slopes,
                &features,
                &weight,
                sum.destination(&sum.part.f_narrow(0, first, count)?),
            )?;
        }
        at_features
            .iter()
            .try_for_each(|sum| matmul::input_gradient(&slopes, &weight, Destination::AddTo(sum)))?;
    }
    Ok(at_features)
}

#[test]
fn a_gpus_arithmetic_gives_what_the_cpus_kernel_does() {
    let tensor = |size: &[i64]| {
        (Tensor::arange(size.iter().product::<i64>(), (Kind::Float, Device::Cpu)) * 1.7).sin().view(size)
    };
    let last = Linear::new(model::NamedTensor::new("", tensor(&[CPU_CLASSES + 5, 7])), None);
    let head = Head::new(model::Output::NextToken, last.clone());
    let (features, logits) = (tensor(&[3, 7]), || Logits::new(&head, &tensor(&[3, 7]), &mut None).unwrap());
    assert!(logits().values().unwrap().allclose(&last.apply(&features).unwrap(), 1e-5, 1e-5, false));
    let labels = [logits().values().unwrap().argmax(1, false).int64_value(&[0]), 3, CPU_CLASSES + 4];
    let (host, device) = (
        logits().cross_entropy(&labels, 0.5).unwrap(),
        logits().cross_entropy_on_device(&labels, 0.5).unwrap(),
    );
    assert!(host.0.allclose(&device.0, 1e-5, 0.0, false) && host.1.allclose(&device.1, 1e-4, 1e-9, false));
    let (host, device) =
        (logits().verdicts(&labels, &[3]).unwrap(), logits().verdicts_on_device(&labels).unwrap());
    assert!(host.iter().zip(device).all(|(a, b)| a.is_right == b.is_right && (a.loss - b.loss).abs() < 1e-4));
    assert!(host[0].is_right && !host[1].is_right);
    assert!(!host[0].is_right_among_choices && host[1].is_right_among_choices);
}
