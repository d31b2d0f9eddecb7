//! DER++'s three terms.

use tch::Tensor;

use super::kept::Form;
use crate::{
    engine::{Batch, LogitLoss, labelled_loss},
    strategy::losses::{shared_cross_entropy, sum_over_rows, targets_of},
};
use data::Result;

/// A batch is the `new` examples, then `held` that are held to their old logits, then those held to their labels.
#[derive(Clone, Copy)]
pub(super) struct DerLoss<'a> {
    pub batch: &'a Batch,
    pub supervised: usize,
    pub new: usize,
    pub held: usize,
    pub alpha: f32,
    pub beta: f32,
}

impl DerLoss<'_> {
    /// The loss of a piece that begins at the input `first`. `kept` has the old logits of each held example.
    pub fn of_piece(
        &self,
        (form, kept): (Form, &[Tensor]),
        piece: &Batch,
        first: usize,
        logits: &Tensor,
    ) -> Result<Tensor> {
        let ends = [0, self.new, self.new + self.held, self.batch.inputs()];
        let within = ends.map(|end| end.clamp(first, first + piece.inputs()));
        let targets = |ends: [usize; 4]| {
            [0, 1, 2].map(|term| targets_of(self.batch, ends[term]..ends[term + 1], self.supervised))
        };
        let (counts, totals) = (targets(within), targets(ends));
        let (parts, labels) = (
            logits.f_split_with_sizes(counts.map(|count| count as i64), 0)?,
            piece.target_labels(self.supervised),
        );
        let labelled = |term: usize, labels: &[i64], weight: f32| {
            shared_cross_entropy(&parts[term], labels, &vec![weight / totals[term] as f32; labels.len()])
        };
        let loss = labelled(0, &labels[..counts[0]], 1.0)?.f_add(&labelled(
            2,
            &labels[counts[0] + counts[1]..],
            self.beta,
        )?)?;
        if counts[1] == 0 {
            return Ok(loss);
        }
        let (kept, share) = (
            Tensor::f_cat(&kept[within[1] - self.new..within[2] - self.new], 0)?,
            self.alpha / totals[1] as f32,
        );
        let errors = |rows: crate::strategy::losses::Rows, logits: &Tensor| {
            Ok(form.errors(&rows.of(&kept)?, logits)?.f_mul_scalar(f64::from(share))?)
        };
        Ok(loss.f_add(&sum_over_rows(&parts[1], errors)?)?)
    }
}

/// The same loss for [`Step::takes_losses_on_host`](crate::strategy::Step), with each held example's old logits.
pub(super) struct OnHost<'a>(pub DerLoss<'a>, pub Vec<Vec<f32>>);

impl LogitLoss for OnHost<'_> {
    fn gradient(&self, input: usize, logits: &[f32], gradient: &mut [f32]) -> f32 {
        let Self(DerLoss { batch, supervised, new, held, alpha, beta }, old_logits) = self;
        let share = match input.checked_sub(*new).map(|index| old_logits.get(index)) {
            None => 1.0 / *new as f32,
            Some(None) => beta / (batch.inputs() - new - held) as f32,
            Some(Some(old)) => {
                let share = alpha / (held * logits.len()) as f32;
                let square = |((slope, logit), old): ((&mut f32, &f32), &f32)| {
                    *slope = 2.0 * share * (logit - old);
                    share * (logit - old).powi(2)
                };
                return gradient.iter_mut().zip(logits).zip(old).map(square).sum();
            }
        };
        labelled_loss(batch.labels.row(input), *supervised, share / *supervised as f32, logits, gradient)
    }
}

#[test]
fn the_three_terms_are_those_worked_by_hand() {
    use ndarray::{Array2, Array3, array};
    let (batch, ln3) =
        (Batch::new(Array3::zeros((4, 1, 1)), Array2::zeros((4, 1)), array![[0], [0], [1], [1]]), 3f32.ln());
    let loss = DerLoss { batch: &batch, supervised: 1, new: 2, held: 1, alpha: 0.1, beta: 0.5 };
    let on_host = OnHost(loss, vec![vec![1.0, 4.0]]);
    // Logits (ln 3, 0) are the probabilities (3/4, 1/4).
    let cases = [
        (0, [ln3, 0.0], [0.143_841, -0.125, 0.125]), // ln(4/3), as one of two
        (2, [2.0, 1.0], [0.5, 0.1, -0.3]),           // 0.1 (1 + 9) / 2
        (3, [ln3, 0.0], [2f32.ln(), 0.375, -0.375]), // 0.5 ln 4
    ];
    for (input, logits, expected) in cases {
        let mut slopes = [0.0; 2];
        let found = [on_host.gradient(input, &logits, &mut slopes), slopes[0], slopes[1]];
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6), "{found:?}");
    }
    let (logits, kept) = (
        Tensor::from_slice2(&[[ln3, 0.0], [0.3, 2.0], [2.0, 1.0], [ln3, 0.0]]),
        [Tensor::from_slice2(&[[1f32, 4.0]])],
    );
    crate::strategy::losses::assert_forms_agree(&batch, &logits, &on_host, &|piece, first, logits| {
        loss.of_piece((Form::Logits, &kept), piece, first, logits)
    });
}
