//! Whether a LEGO run computes by a loop or by a shortcut.

use super::{ChainTestOptions, GridReport, Grids, interchange, lens::solved_sentence, options::CHAINS};
use crate::jobs::AnyModel;
use data::{Result, options::option};
use figure::Scale;
use lego::{
    causal::{self, Algorithm, Explanation, Need, SignRow, resamples_edges},
    task::Change,
};

pub fn explain(model: AnyModel<'_>, options: &ChainTestOptions) -> Result<GridReport<Explanation>> {
    let (subject, inputs) = (model.subject(&options.chains)?, options.inputs.unwrap_or(CHAINS));
    let mut grids = Grids::new(&subject, inputs, "explain")?;
    grids.warn_of_missing_partners(&subject, Change::Root, 2)?;
    let (found, accuracy) = (causal::explain(&subject, inputs)?, grids.accuracy);
    grids.add("Accuracy with edges cut", &found.cuts, ["condition", "position", "accuracy"], accuracy)?;
    interchange::add_transfer(&mut grids, &found.interchange)?;
    grids.add(
        "Where a linear probe finds each value",
        &found.lens,
        ["layer", "position", "probe"],
        accuracy,
    )?;
    let title = format!("Where a changed root travels to a{}", subject.config().task.supervised);
    grids.add(title, &found.patching, ["layer", "patched", "effect"], Scale::Effect)?;
    let lines =
        [solved_sentence(&found.solved_layers)].into_iter().chain(found.intervals.iter().map(sign_line));
    let cutting = if resamples_edges(subject.config()) { RESAMPLED } else { "" };
    Ok(GridReport {
        title: format!("verdict “{}”{}", verdict_in_words(&found), if found.close_call { CLOSE } else { "" }),
        method: format!(
            "Layer 0 is the embedding. Skill is accuracy from a3 on, scaled so that chance is 0 and the untouched model is 1. \
             {cutting}{}",
            interchange::transfer_method(&subject)
        ),
        summary: Vec::from_iter(lines.chain(conclusion(&found))).join("\n"),
        grids,
        results: found,
    })
}

const RESAMPLED: &str = "A cut edge leads to a chain with the same letters and order, but other values. ";
const CLOSE: &str = ", a close call";

fn sign_line(&SignRow { sign, value, low, high, chance, close_to, .. }: &SignRow) -> String {
    let (name, rule) = match sign {
        "accuracy" => ("Lowest supervised accuracy", "learned from 0.9"),
        "skill_with_local_edges" => {
            ("Skill with only own and previous clause", "loop from 0.75, shortcut up to 0.5")
        }
        "control_accuracy" => ("Lower of a1 and a2 with those edges", "shortcut from 0.75"),
        "skill_without_previous" => ("Skill without the previous clause", "loop up to 0.5"),
        "skill_without_first" => ("Skill without the first clause", "needed up to 0.5, not from 0.75"),
        _ => ("Interchange transfer, worst middle clause", "loop from 0.5, shortcut below"),
    };
    let remark = match close_to {
        Some(threshold) => format!(" Too close to {threshold} to call."),
        None if (low..=high).contains(&chance) => " No different from chance.".to_owned(),
        None => String::new(),
    };
    format!("{name}: {value:.2} [{low:.2}, {high:.2}], chance {chance:.2} ({rule}).{remark}")
}

/// The bare word "shortcut" is kept for the paper's, in which later clauses read the first.
fn verdict_in_words(found: &Explanation) -> &'static str {
    match (found.verdict, found.needs_first_clause) {
        (Algorithm::Shortcut, Some(Need::Partly)) => "shortcut over longer edges, only partly the paper's",
        (Algorithm::Shortcut, Some(Need::No)) => "shortcut over longer edges, not the paper's",
        (verdict, _) => verdict.name(),
    }
}

fn conclusion(found: &Explanation) -> Vec<String> {
    let first_clause = found.needs_first_clause.map(|need| {
        let verb = match need {
            Need::Yes => "needs",
            Need::No => "does not need",
            _ => "partly needs",
        };
        format!("From a3 on, the model {verb} attention to the first clause; needing it is what the paper calls a shortcut.")
    });
    let doubt = if found.close_call {
        format!(
            "{CLOSE}: an interval holds a threshold that decides it, and more {} may settle that",
            option("inputs")
        )
    } else {
        String::new()
    };
    first_clause.into_iter().chain([format!("Verdict: {}{doubt}.", verdict_in_words(found))]).collect()
}
