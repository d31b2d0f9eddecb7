//! Activation patching and path patching on the chains of a LEGO run.

use serde::Serialize;

use super::{GridReport, Grids, PartOptions, PatchOptions, options::CHAINS};
use data::{Result, analysis::mean, error::require};
use figure::Scale;
use interp::causal::Method;
use lego::{
    causal::{self, By, ChainPairs, PatchRow, PathRow, Paths},
    inspect::Subject,
    task::Change,
};
use model::{Part, Site};

/// What `patch` finds on chains. The errors are those of attribution, over the rows that were measured exactly.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum PatchResults {
    Sweep {
        change: Change,
        target: usize,
        site: String,
        results: Vec<PatchRow>,
        mean_error: Option<f64>,
        largest_error: Option<f64>,
    },
    Paths {
        change: Change,
        target: usize,
        path_to: Part,
        results: Vec<PathRow>,
    },
}

pub(super) fn on_chains(subject: &Subject<'_>, options: &PatchOptions) -> Result<GridReport<PatchResults>> {
    let by: Option<By> = options.by.as_deref().map(str::parse).transpose()?;
    let pairs = options.changes.pairs(subject, options.inputs.unwrap_or(CHAINS))?;
    let pairs = ChainPairs { directions: options.directions(), ..pairs };
    match &options.path_to {
        Some(input) => {
            require!(
                !matches!(by, Some(By::Clause | By::Role)),
                "paths are swept by layer or by head, over all positions"
            );
            let paths = Paths {
                input: input.parse()?,
                by_head: by == Some(By::Head),
                senders: options.part.components(),
                receivers: options.receiving_components(),
            };
            paths_on_chains(subject, &pairs, &paths, options)
        }
        None => sweep_on_chains(subject, &pairs, by.unwrap_or(By::Clause), options),
    }
}

/// A report with no panels yet, and with any warning about the pairs.
fn empty_grids(subject: &Subject<'_>, pairs: &ChainPairs, name: &str) -> Result<Grids> {
    let mut grids = Grids::new(subject, pairs.count, &format!("{}-{name}", pairs.change))?;
    grids.warn_unless_answered(subject, pairs.target)?;
    grids.warn_of_missing_partners(subject, pairs.change, pairs.clause)?;
    Ok(grids)
}

fn method_on_chains(ChainPairs { change, clause, target, .. }: &ChainPairs, part: &PartOptions) -> String {
    let (difference, whole) = match change {
        Change::Root => ("the root's value".to_owned(), "the other chain's answer"),
        Change::Relation => (format!("the relation of clause {clause}"), "the other chain's answer"),
        _ => (format!("their {change}, and so in no answer"), "a wrong answer held as firmly"),
    };
    format!(
        "Pairs differ in {difference}. The effect is the normalised logit difference of a{target}: 0 is no change, and 1 is {whole}.{}",
        part.describe()
    )
}

fn sweep_on_chains(
    subject: &Subject<'_>,
    pairs: &ChainPairs,
    by: By,
    options: &PatchOptions,
) -> Result<GridReport<PatchResults>> {
    let site = options.site.as_deref().unwrap_or(Part::Residual.name());
    let mut selection = options.part.selection(site, subject.config())?;
    if options.part.layer.is_empty() && selection.sites[0] == Site::stream(1) {
        selection.sites.insert(0, Site::Embedding);
    }
    let (site, method) = (site.trim().to_lowercase(), options.method.unwrap_or(Method::Exact));
    let mut grids = empty_grids(subject, pairs, &format!("{site}-by-{by}"))?;
    let rows = causal::patch(subject, pairs, &selection, by, method)?;
    let exact = (method != Method::Attribution).then_some(("effect", "Exact"));
    let estimated = (method != Method::Exact).then_some(("attribution", "Estimated by attribution"));
    for (column, title) in exact.into_iter().chain(estimated) {
        for direction in &pairs.directions {
            let rows = rows.iter().filter(|row| row.direction == *direction);
            grids.add(format!("{title}, {direction}"), rows, ["layer", "patched", column], Scale::Effect)?;
        }
    }
    let errors = Vec::from_iter(rows.iter().filter_map(|row| row.error.map(f64::abs)));
    let (mean_error, largest_error) = (mean(&errors), errors.into_iter().reduce(f64::max));
    let measured = if method == Method::Both { "all rows" } else { "the highest and the lowest rows" };
    let summary = mean_error.zip(largest_error).map(|(mean, worst)| {
        format!("In {measured}, measured exactly, the estimate is off by {mean:.3} on average, and by {worst:.3} at worst.")
    });
    let &ChainPairs { change, target, .. } = pairs;
    Ok(GridReport {
        title: format!("patching {site}"),
        method: method_on_chains(pairs, &options.part),
        summary: summary.unwrap_or_default(),
        grids,
        results: PatchResults::Sweep { change, target, site, results: rows, mean_error, largest_error },
    })
}

fn paths_on_chains(
    subject: &Subject<'_>,
    pairs: &ChainPairs,
    paths: &Paths,
    options: &PatchOptions,
) -> Result<GridReport<PatchResults>> {
    let (input, &ChainPairs { change, target, .. }) = (paths.input, pairs);
    let mut grids = empty_grids(subject, pairs, &format!("paths-to-{input}"))?;
    let rows = causal::patch_paths(subject, pairs, paths)?;
    for direction in &pairs.directions {
        let rows = rows.iter().filter(|row| row.direction == *direction);
        grids.add(
            format!("Into {input}, {direction}"),
            rows,
            ["sender", "receiver", "effect"],
            Scale::Effect,
        )?;
    }
    Ok(GridReport {
        title: format!("direct paths into {input}"),
        method: method_on_chains(pairs, &options.part),
        summary: String::new(),
        grids,
        results: PatchResults::Paths { change, target, path_to: input, results: rows },
    })
}
