//! An observer and strategies of the user's own, in a study.

use std::{collections::BTreeMap, path::Path};

use study::Study;

use super::kinds::Kind;
use crate::jobs::Additions;
use data::{
    Result,
    error::{require, usage},
};

/// Gives one run its observer and its strategy. It is told the run's folder, and the name of its strategy if that is
/// one of the user's own.
pub type AdditionsFor<'a> = dyn Fn(&Path, Option<&str>) -> Result<Additions<'a>> + Sync + 'a;

/// Code that a study's file cannot describe. Each piece comes with a text that changes whenever the piece does. That
/// text is part of the id of each run that the piece is used in.
pub struct OwnCode<'a> {
    pub observer: Option<String>,
    /// The text of each strategy, by the name that follows `python:` in the study's file.
    pub strategies: BTreeMap<String, String>,
    pub additions: &'a AdditionsFor<'a>,
}

/// Writes into each job which code it runs with, and gathers what an observer records.
pub(super) fn attach<D: Kind>(study: &mut Study<D>, code: &OwnCode<'_>) -> Result<()> {
    for name in code.strategies.keys() {
        require!(
            study.configs().any(|config| D::own_strategy(config) == Some(name)),
            "no run of {} uses the strategy `{name}`; add \"python:{name}\" to its `strategy.name`",
            study.name
        );
    }
    if code.observer.is_some() && !study.tables.contains(&D::RECORDED) {
        study.tables.push(D::RECORDED);
    }
    for run in &mut study.runs {
        let strategy = D::own_strategy(&run.job.config)
            .map(|name| code.strategies.get(name).ok_or_else(|| lacking(name)));
        let pieces = [("observer", code.observer.as_ref()), ("strategy", strategy.transpose()?)];
        let pieces = pieces.into_iter().filter_map(|(kind, text)| Some(format!("{kind} {}", text?)));
        run.job.own_code = Vec::from_iter(pieces).join(", ");
        run.job.tables.clone_from(&study.tables);
    }
    Ok(())
}

/// Refuses a study that cannot run without code.
pub(super) fn refuse_need<D: Kind>(study: &Study<D>) -> Result<()> {
    require!(
        !study.tables.contains(&D::RECORDED),
        "the table {} holds what an observer records; run the study from Python, as li.study(…, observer=…)",
        D::RECORDED
    );
    study.configs().find_map(D::own_strategy).map_or(Ok(()), |name| Err(lacking(name)))
}

fn lacking(name: &str) -> data::Error {
    usage!(
        "the strategy `{name}` is a Python class; run the study as li.study(…, strategies={{\"{name}\": …}})"
    )
}
