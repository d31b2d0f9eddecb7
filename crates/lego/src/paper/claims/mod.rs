//! Judging the paper's claims from the studies' tables.

mod by_intervention;
mod criteria;
mod evidence;
mod follow_up;
mod quantities;
mod sample;

use std::path::Path;

use criteria::Criterion;
pub use evidence::{Evidence, Finding};
use sample::Studies;
use serde::Serialize;

use crate::config::Preset;
use data::{Error, Result, names::named_enum};

named_enum! {
    /// What the tables say of a claim.
    pub enum Verdict as "verdict" {
        /// Every deciding test holds.
        Reproduced = "reproduced",
        /// A deciding test fails.
        NotReproduced = "not reproduced",
        /// No deciding test fails, but the tests do not confirm the claim.
        Inconclusive = "inconclusive",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Claim {
    pub id: usize,
    /// What the paper says.
    pub claim: &'static str,
    /// The paper's value, and where it stands.
    pub paper: &'static str,
    /// What our runs say.
    pub verdict: Verdict,
    /// The verdict of the same tests on the five-token runs, if the claim has such tests. Those runs have aids, so this
    /// verdict is counted separately.
    pub verdict_with_aids: Option<Verdict>,
    /// The fewest seeds behind a deciding test.
    pub seeds: usize,
    pub evidence: Vec<Evidence>,
}

/// Judges every claim from the studies under `analyses`. One whose study has not run is inconclusive.
pub fn judge_claims(analyses: &Path, preset: Option<Preset>) -> Result<Vec<Claim>> {
    judge(&criteria::CRITERIA, 1, &Studies::new(analyses, preset))
}

#[derive(Clone, Debug, Serialize)]
pub struct Verdicts {
    pub claims: Vec<Claim>,
    /// Claims 8 to 11 again, tested by intervention. The paper does not make these.
    pub causal_claims: Vec<Claim>,
}

/// Judges the claims and their causal forms. `None` if none of their studies has run.
pub fn judge_if_run(analyses: &Path, preset: Option<Preset>) -> Result<Option<Verdicts>> {
    let claims = judge_claims(analyses, preset)?;
    let causal_claims =
        judge(&by_intervention::CRITERIA, by_intervention::FIRST_ID, &Studies::new(analyses, preset))?;
    let mut tests = claims.iter().chain(&causal_claims).flat_map(|claim| &claim.evidence);
    let has_run = tests.any(|test| test.ours.is_some() || test.missing > 0);
    Ok(has_run.then_some(Verdicts { claims, causal_claims }))
}

/// [`judge_if_run`], which fails if none of the studies has run.
pub fn judge_all(analyses: &Path, preset: Option<Preset>) -> Result<Verdicts> {
    judge_if_run(analyses, preset)?.ok_or_else(|| {
        Error::Failed(format!(
            "{} holds no tables of the paper's studies; run them with `lego-interp study NAME`, or give --analyses",
            analyses.display()
        ))
    })
}

fn judge(criteria: &[Criterion], first_id: usize, studies: &Studies<'_>) -> Result<Vec<Claim>> {
    let judge = |(criterion, id): (&Criterion, usize)| {
        let evidence = (criterion.tests)(studies)?;
        let (deciding, aided): (Vec<_>, Vec<_>) =
            evidence.iter().filter(|test| !test.superseded).partition(|test| test.decides);
        Ok(Claim {
            id,
            claim: criterion.claim,
            paper: criterion.paper,
            verdict: verdict(criterion, &deciding),
            verdict_with_aids: (!aided.is_empty()).then(|| verdict(criterion, &aided)),
            seeds: deciding.iter().map(|test| test.ours.map_or(0, |ours| ours.seeds)).min().unwrap_or(0),
            evidence,
        })
    };
    criteria.iter().zip(first_id..).map(judge).collect()
}

fn verdict(criterion: &Criterion, tests: &[&Evidence]) -> Verdict {
    if tests.iter().any(|test| test.finding == Finding::Fails) {
        Verdict::NotReproduced
    } else if tests.iter().all(|test| test.finding == Finding::Holds)
        && tests.iter().any(|test| test.encoding == "tokens" || !criterion.needs_tokens)
    {
        Verdict::Reproduced
    } else {
        Verdict::Inconclusive
    }
}
