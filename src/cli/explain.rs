use lego_interp::{
    Result,
    causal::{Signs, explain},
    figure::Scale,
    task::Change,
};
use serde_json::json;

use super::{interchange, lens::solved_sentence, options::SubjectOptions, report::ReportOptions};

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
    pub fn run(self) -> Result<()> {
        let run = self.subject.run()?;
        let subject = self.subject.subject(&run)?;
        let mut report = self.report.begin("explain", "explain", &subject)?;
        report.expect_partners(&subject, Change::Root, 2)?;
        let found = explain(&subject, self.report.inputs)?;
        report.add(
            "Accuracy with edges cut",
            &found.cuts,
            ["condition", "position", "accuracy"],
            report.accuracy,
        )?;
        report.add(
            interchange::TITLE,
            &found.interchange,
            ["layer", "clause", "accuracy"],
            report.accuracy,
        )?;
        report.add(
            "Where a linear probe finds each value",
            &found.lens,
            ["layer", "position", "probe"],
            report.accuracy,
        )?;
        let title = format!("Where a changed root travels to a{}", subject.config().task.supervised);
        report.add(title, &found.patching, ["layer", "patched", "effect"], Scale::Effect)?;
        let summary = format!(
            "{}\n{}\nVerdict: {}.",
            solved_sentence(&found.solved_layers),
            evidence(&found.evidence),
            found.verdict
        );
        let method = "Layer 0 is the embedding. Skill is accuracy from a3 on, scaled so that chance is 0 and the untouched model is 1.";
        report.finish(
            &format!("verdict “{}”", found.verdict),
            &format!("{method}{}", interchange::holding(&subject)),
            &summary,
            json!(found),
        )
    }
}

fn evidence(signs: &Signs) -> String {
    let lines = [
        ("Lowest supervised accuracy", Some(signs.accuracy), "learned from 0.9"),
        (
            "Skill with only own and previous clause",
            signs.skill_with_local_edges,
            "loop from 0.75, shortcut up to 0.5",
        ),
        ("Lower of a1 and a2 with those edges", signs.control_accuracy, "shortcut from 0.75"),
        ("Skill without the previous clause", signs.skill_without_previous, "loop up to 0.5"),
        ("Skill without the first clause", signs.skill_without_first, "decides nothing"),
        ("Interchange, worst middle clause", signs.interchange, "loop from 0.75, shortcut below"),
    ];
    let line = |(name, value, rule): (&str, Option<f64>, &str)| {
        value.map(|value| format!("{name}: {value:.2} ({rule})."))
    };
    lines.into_iter().filter_map(line).collect::<Vec<_>>().join("\n")
}
