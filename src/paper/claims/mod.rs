//! Judging the paper's claims from the studies' tables.

mod criteria;
mod evidence;
mod quantities;
mod sample;

use std::path::Path;

pub use evidence::{Evidence, Finding};
use serde::Serialize;

use crate::{Result, lego::config::Preset, names::named_enum};

named_enum! {
    /// What the tables say of a claim.
    pub enum Verdict as "verdict" {
        /// Every deciding test holds.
        Reproduced = "reproduced",
        /// A deciding test fails.
        NotReproduced = "not reproduced",
        /// Neither.
        Inconclusive = "inconclusive",
    }
}

/// One claim, judged.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Claim {
    /// Its number.
    pub id: usize,
    /// What the paper says.
    pub claim: &'static str,
    /// The paper's value, and where it stands.
    pub paper: &'static str,
    /// What our runs say.
    pub verdict: Verdict,
    /// The fewest seeds behind a deciding test.
    pub seeds: usize,
    /// The tests.
    pub evidence: Vec<Evidence>,
}

/// Judges every claim from the studies under `analyses`. One whose study has not run is inconclusive.
pub fn judge_claims(analyses: &Path, preset: Option<Preset>) -> Result<Vec<Claim>> {
    let studies = sample::Studies::new(analyses, preset);
    let judge = |(criterion, id): (&criteria::Criterion, usize)| {
        let evidence = (criterion.tests)(&studies)?;
        let deciding = || evidence.iter().filter(|test| test.decides);
        let verdict = if deciding().any(|test| test.finding == Finding::Fails) {
            Verdict::NotReproduced
        } else if deciding().all(|test| test.finding == Finding::Holds)
            && deciding().any(|test| test.encoding == "tokens" || !criterion.needs_tokens)
        {
            Verdict::Reproduced
        } else {
            Verdict::Inconclusive
        };
        let seeds = deciding().map(|test| test.ours.map_or(0, |ours| ours.seeds)).min().unwrap_or(0);
        Ok(Claim { id, claim: criterion.claim, paper: criterion.paper, verdict, seeds, evidence })
    };
    criteria::CRITERIA.iter().zip(1..).map(judge).collect()
}
