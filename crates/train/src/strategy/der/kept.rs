//! What DER++ keeps of a target's logits.

use tch::{Kind, Tensor};

use data::Result;

/// How many classes of a large vocabulary are kept.
const LIKELIEST: i64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Logits,
    /// The log-probabilities of the likeliest classes, that of all others together, and then those classes. A language
    /// model's raw logits all drift together by tens, which says nothing of what it predicts.
    Likeliest,
}

impl Form {
    /// The form that takes less room.
    pub fn for_classes(classes: i64) -> Self {
        if classes <= Self::Likeliest.width(classes) { Self::Logits } else { Self::Likeliest }
    }

    /// The numbers that are kept of one target.
    pub fn width(self, classes: i64) -> i64 {
        match self {
            Self::Logits => classes,
            Self::Likeliest => 2 * LIKELIEST + 1,
        }
    }

    /// `[target, class]` to `[target, width]`.
    pub fn keep(self, logits: &Tensor) -> Result<Tensor> {
        if self == Self::Logits {
            return Ok(logits.shallow_clone());
        }
        let classes = logits.f_topk(LIKELIEST, 1, true, true)?.1;
        Ok(Tensor::f_cat(&[log_probabilities(logits, &classes)?, classes.f_to_kind(Kind::Float)?], 1)?)
    }

    /// For each target, the mean squared error between what was kept and the same numbers of these logits.
    pub fn errors(self, kept: &Tensor, logits: &Tensor) -> Result<Tensor> {
        let differences = match self {
            Self::Logits => logits.f_sub(kept)?,
            Self::Likeliest => {
                let classes = kept.f_narrow(1, LIKELIEST + 1, LIKELIEST)?.f_to_kind(Kind::Int64)?;
                log_probabilities(logits, &classes)?.f_sub(&kept.f_narrow(1, 0, LIKELIEST + 1)?)?
            }
        };
        Ok(differences.f_square()?.f_mean_dim(1, false, None)?)
    }
}

/// Of some classes, and then of all others together.
fn log_probabilities(logits: &Tensor, classes: &Tensor) -> Result<Tensor> {
    let others = logits.f_scatter_value(1, classes, f64::NEG_INFINITY)?.f_logsumexp(1, true)?;
    Ok(Tensor::f_cat(&[logits.f_gather(1, classes, false)?, others], 1)?.f_log_softmax(1, None)?)
}

#[test]
fn the_likeliest_classes_ignore_a_common_shift_and_notice_any_other_class() {
    let logits = Tensor::linspace(0, 4, 500, (Kind::Float, tch::Device::Cpu)).view([1, 500]);
    let form = Form::for_classes(500);
    let kept = form.keep(&logits).unwrap();
    assert_eq!(kept.size(), [1, 65]);
    let error = |logits: Tensor| form.errors(&kept, &logits).unwrap().double_value(&[0]);
    assert!(error(&logits - 30) < 1e-9);
    // The least likely class takes half of the probability. The 32 lose ln 2, and the others' share r becomes (1 + r) / 2.
    let raised = logits.copy();
    drop(raised.narrow(1, 0, 1).fill_((logits.exp().sum(None).double_value(&[]) + 1.0).ln()));
    let rest = logits.softmax(1, None).narrow(1, 0, 468).sum(None).double_value(&[]);
    let expected = (32.0 * 2f64.ln().powi(2) + ((1.0 + rest) / (2.0 * rest)).ln().powi(2)) / 33.0;
    assert!((error(raised) - expected).abs() < 1e-5);
}
