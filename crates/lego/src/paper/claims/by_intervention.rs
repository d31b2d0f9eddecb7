//! Claims 8 to 11 as statements about what a model needs, where the paper reads attention maps.

use super::{
    Evidence,
    criteria::{ALBERT, BERT, Criterion, Tests, claim, each},
    evidence::Bound::{Above, Below},
    sample::Studies,
};
use crate::causal::{BROKEN, SURVIVED};

/// The verdicts of `explain` on the minimal models, in both encodings.
const STUDIES: [&str; 2] = ["mechanism", "tokens"];

/// The number of the claim that the first criterion restates.
pub(super) const FIRST_ID: usize = 8;

pub(super) const CRITERIA: [Criterion; 4] = [
    claim("ALBERT needs only the previous clause", "a loop, by its attention (Fig. 4A, 4C)", |studies| {
        albert_needs_only_the_previous_clause(studies, 1)
    }),
    claim(
        "ALBERT still needs only the previous clause after experience 2",
        "the same loop (Fig. 4B, 4C)",
        |studies| albert_needs_only_the_previous_clause(studies, 2),
    ),
    claim("BERT needs the first clause", "a shortcut, by its attention (Fig. 4D, 4E)", |studies| {
        bert_needs_the_first_clause(studies, 1)
    }),
    claim(
        "BERT still needs the first clause after experience 2",
        "the shortcut persists (Fig. 4E)",
        |studies| bert_needs_the_first_clause(studies, 2),
    ),
];

fn albert_needs_only_the_previous_clause(studies: &Studies<'_>, after: usize) -> Tests {
    each(STUDIES, |study| {
        let skill = |column| studies.skill(study, ALBERT, after, column);
        Ok(vec![
            Evidence::level(
                "skill with only own and previous clause",
                &skill("skill_with_local_edges")?,
                Above(SURVIVED),
            ),
            Evidence::level(
                "skill without the previous clause",
                &skill("skill_without_previous")?,
                Below(BROKEN),
            ),
        ])
    })
}

fn bert_needs_the_first_clause(studies: &Studies<'_>, after: usize) -> Tests {
    each(STUDIES, |study| {
        let skill = studies.skill(study, BERT, after, "skill_without_first")?;
        Ok(vec![Evidence::level("skill without the first clause", &skill, Below(BROKEN))])
    })
}
