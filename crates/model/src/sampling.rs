//! Choosing the next token from logits.

use rand::RngExt;
use tch::Tensor;

use data::{
    Error, Result,
    error::require,
    options::option,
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

/// Which tokens a draw may give, as in `transformers`: `top_p` applies to what `top_k` leaves.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Truncation {
    /// Only this many of the likeliest.
    pub top_k: Option<usize>,
    /// Only the fewest of the likeliest that together have this probability.
    pub top_p: Option<f64>,
}

impl Truncation {
    pub fn check(self) -> Result<()> {
        require!(self.top_k != Some(0), "{} must be at least 1", option("top-k"));
        let top_p = self.top_p.unwrap_or(1.0);
        require!(
            top_p > 0.0 && top_p <= 1.0,
            "{} must be above 0 and at most 1, not {top_p}",
            option("top-p")
        );
        Ok(())
    }

    /// Sets to zero the shares, `[input, token]`, of the tokens that are cut. Tokens that tie are kept together.
    fn apply(self, shares: Tensor) -> Result<Tensor> {
        if self == Self::default() {
            return Ok(shares);
        }
        let words = shares.size2()?.1;
        let count = self.top_k.map_or(words, |count| count.min(words as usize) as i64);
        let (ranked, _) = shares.f_topk(count, 1, true, true)?;
        let least = match self.top_p {
            None => ranked.f_narrow(1, -1, 1)?,
            Some(top_p) => {
                let totals = ranked.f_cumsum(1, None)?;
                let needed = totals.f_narrow(1, -1, 1)?.f_mul_scalar(top_p)?;
                let last = totals.f_lt_tensor(&needed)?.f_sum_dim_intlist(1, true, None)?;
                ranked.f_gather(1, &last, false)?
            }
        };
        Ok(shares.f_masked_fill(&shares.f_lt_tensor(&least)?, 0.0)?)
    }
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
    pub(super) fn choose(self, logits: &Tensor, truncation: Truncation, taken: usize) -> Result<Vec<u32>> {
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
                let totals = truncation.apply(shares)?.f_cumsum(1, None)?;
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
    let tokens = sampling.choose(&logits, Truncation::default(), 0).unwrap();
    let counts = [0, 1, 2, 3].map(|token| tokens.iter().filter(|&&drawn| drawn == token).count());
    // 1000 is expected, with a standard deviation of 27.
    assert!((900..1100).contains(&counts[1]) && counts[1] + counts[2] == 4000, "{counts:?}");
    assert_ne!(tokens, sampling.choose(&logits, Truncation::default(), 1).unwrap());
    assert!(sampling.choose(&(logits * f64::NAN), Truncation::default(), 0).is_err());
}

#[test]
fn truncation_keeps_only_the_likeliest_tokens() {
    let logits = Tensor::from_slice(&[0.1f32, 0.4, 0.2, 0.3]).log().expand([300, 4], false);
    let drawn = |top_k, top_p| {
        let sampling = Sampling::Random { temperature: 1.0, seed: 1, first_prompt: 0 };
        let tokens = sampling.choose(&logits, Truncation { top_k, top_p }, 0).unwrap();
        Vec::from_iter(std::collections::BTreeSet::from_iter(tokens))
    };
    assert_eq!(drawn(Some(99), Some(1.0)), [0, 1, 2, 3]);
    assert_eq!(drawn(Some(2), None), [1, 3]);
    assert_eq!(drawn(None, Some(0.75)), [1, 2, 3]);
    assert_eq!(drawn(Some(3), Some(0.75)), [1, 3]);
    assert_eq!(drawn(None, Some(1e-9)), [1]);
}
