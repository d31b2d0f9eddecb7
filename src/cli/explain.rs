use crate::{
    figure::Scale,
    lego::causal::{Algorithm, Explanation, Need, SignRow, explain, resamples_edges},
    task::Change,
};
use data::Result;
use serde_json::json;

use super::{
    call::Call, interchange, lens::solved_sentence, options::SubjectOptions, outcome::Outcome,
    report::ReportOptions,
};

/// Say whether a model runs a loop or a shortcut, from a battery of interventions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp explain --ckpt run7")]
pub struct Arguments {
    #[command(flatten)]
    subject: SubjectOptions,
    #[command(flatten)]
    report: ReportOptions,
}

impl Arguments {
    pub fn run(self, call: &Call<'_>) -> Result<Outcome> {
        self.report.out.check(4)?;
        let run = self.subject.run()?;
        let subject = self.subject.subject(&run)?;
        let mut report = self.report.begin(call, "explain", "explain", &subject)?;
        report.expect_partners(&subject, Change::Root, 2)?;
        let found = explain(&subject, self.report.inputs)?;
        report.add(
            "Accuracy with edges cut",
            &found.cuts,
            ["condition", "position", "accuracy"],
            report.accuracy,
        )?;
        interchange::add_transfer(&mut report, &found.interchange)?;
        report.add(
            "Where a linear probe finds each value",
            &found.lens,
            ["layer", "position", "probe"],
            report.accuracy,
        )?;
        let title = format!("Where a changed root travels to a{}", subject.config().task.supervised);
        report.add(title, &found.patching, ["layer", "patched", "effect"], Scale::Effect)?;
        let lines =
            [solved_sentence(&found.solved_layers)].into_iter().chain(found.intervals.iter().map(sign_line));
        let summary = Vec::from_iter(lines.chain(conclusion(&found))).join("\n");
        let cutting = if resamples_edges(subject.config()) { RESAMPLED } else { "" };
        let method = format!(
            "Layer 0 is the embedding. Skill is accuracy from a3 on, scaled so that chance is 0 and the untouched model is 1. \
             {cutting}{}{} Brackets hold 95% intervals over chains.",
            interchange::TRANSFER,
            interchange::holding(&subject)
        );
        let title = format!("verdict “{}”{}", found.verdict, if found.close_call { CLOSE } else { "" });
        report.finish(&title, &method, &summary, json!(found))
    }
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

fn conclusion(found: &Explanation) -> Vec<String> {
    let first_clause = found.needs_first_clause.map(|need| {
        let verb = match need {
            Need::Yes => "needs",
            Need::No => "does not need",
            _ => "partly needs",
        };
        format!("From a3 on, the model {verb} attention to the first clause; needing it is what the paper calls a shortcut.")
    });
    let meaning = (found.verdict == Algorithm::Shortcut)
        .then(|| "The verdict “shortcut” means “not the loop”, and no more.".to_owned());
    let doubt = if found.close_call {
        format!("{CLOSE}: an interval holds a threshold that decides it, and more --inputs may settle that")
    } else {
        String::new()
    };
    first_clause.into_iter().chain(meaning).chain([format!("Verdict: {}{doubt}.", found.verdict)]).collect()
}
