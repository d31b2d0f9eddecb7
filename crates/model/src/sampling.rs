//! Choosing the next token from logits.

use rand::RngExt;
use tch::Tensor;

use data::{
    Error, Result,
    error::require,
    random::{Purpose, stream},
};

/// How each token is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Sampling {
    /// The likeliest token.
    #[default]
    Greedy,
    /// A draw from the softmax of the logits over `temperature`.
    Random {
        temperature: f64,
        seed: u64,
        /// The number of the batch's first prompt. A prompt's draws depend only on the seed and its own number, so
        /// a list of prompts gives the same texts however it is cut into batches.
        first_prompt: u64,
    },
}

impl Sampling {
    pub(super) fn check(self) -> Result<()> {
        if let Self::Random { temperature, .. } = self {
            require!(
                temperature > 0.0 && temperature.is_finite(),
                "the temperature must be a number above 0, not {temperature}"
            );
        }
        Ok(())
    }

    /// A token for each row of `logits`, `[input, token]`, at the step that follows `taken` others.
    pub(super) fn choose(self, logits: &Tensor, taken: usize) -> Result<Vec<u32>> {
        let (largest, likeliest) = logits.f_max_dim(1, true)?;
        if !bool::try_from(largest.f_isfinite()?.f_all()?)? {
            return Err(Error::Failed(
                "the model's logits hold NaN or infinity, so no token can be chosen".into(),
            ));
        }
        let chosen = match self {
            Self::Greedy => likeliest,
            Self::Random { temperature, seed, first_prompt } => {
                let draw = |row| stream(seed, Purpose::Sampling, [first_prompt + row, taken as u64]).random();
                let draws: Vec<f32> = (0..logits.size2()?.0 as u64).map(draw).collect();
                let draws = Tensor::f_from_slice(&draws)?.f_unsqueeze(1)?.f_to_device(logits.device())?;
                let temperature = temperature.max(f32::MIN_POSITIVE.into());
                let shares = logits.f_sub(&largest)?.f_div_scalar_(temperature)?.f_exp_()?;
                let totals = shares.f_cumsum(1, None)?;
                let thresholds = draws.f_mul(&totals.f_narrow(1, -1, 1)?)?;
                thresholds.f_searchsorted::<Tensor>(&totals, false, true, "right", None)?
            }
        };
        Ok(Vec::<i64>::try_from(chosen.f_view([-1])?)?.into_iter().map(|token| token as u32).collect())
    }
}

#[test]
fn tokens_are_drawn_as_often_as_their_tempered_shares() {
    // At temperature 2, the shares are 0, 1/4, 3/4 and 0.
    let logits = Tensor::from_slice(&[f32::NEG_INFINITY, 0.0, 9f32.ln(), -1e30]).expand([4000, 4], false);
    let sampling = Sampling::Random { temperature: 2.0, seed: 1, first_prompt: 0 };
    let tokens = sampling.choose(&logits, 0).unwrap();
    let counts = [0, 1, 2, 3].map(|token| tokens.iter().filter(|&&drawn| drawn == token).count());
    // 1000 is expected, with a standard deviation of 27.
    assert!((900..1100).contains(&counts[1]) && counts[1] + counts[2] == 4000, "{counts:?}");
    assert_ne!(tokens, sampling.choose(&logits, 1).unwrap());
    assert!(sampling.choose(&(logits * f64::NAN), 0).is_err());
}
