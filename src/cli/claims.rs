use crate::study::{Claim, Evidence, Verdict, Verdicts, judge_all, judge_if_run};
use data::{Result, store::shipped};
use lego::config::Preset;

use super::{
    options::{Analyses, Json},
    output::{print, print_json},
};
use crate::jobs::common::text::{grid, markdown_table};

/// Test the claims of the continual LEGO paper against the studies' tables
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp claims --json")]
pub struct Arguments {
    /// Use the tables that `study --preset` wrote for this preset
    #[arg(long)]
    preset: Option<Preset>,
    /// Print a Markdown page instead of text
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    analyses: Analyses,
    #[command(flatten)]
    json: Json,
}

const HEADER: [&str; 6] =
    ["test", "needs", "ours [95% interval]", "seeds", "finding", "study (preset, encoding)"];

impl Arguments {
    pub fn run(self) -> Result<()> {
        self.analyses.warn_of_stale_tables(self.preset);
        let own = &self.analyses.analyses;
        let verdicts = match judge_if_run(own, self.preset)? {
            Some(verdicts) => verdicts,
            None => {
                let shipped = shipped::analyses(own).filter(|_| self.preset.is_none());
                judge_all(&self.analyses.or_shipped(shipped, "the claims"), self.preset)?
            }
        };
        if self.json.json {
            return print_json(&verdicts);
        }
        let Verdicts { claims, causal_claims: causal } = verdicts;
        let tallies = [tally("claims", &claims), tally("causal forms of claims 8 to 11", &causal)];
        if self.markdown {
            print(format!(
                "# Verdicts\n\nWritten by `lego-interp claims --markdown`. {}",
                tallies.join("\n\n")
            ))?;
            let mut sections =
                claims.iter().map(|claim| (claim, "")).chain(causal.iter().map(|claim| (claim, CAUSAL)));
            return sections.try_for_each(|(claim, form)| print(markdown(claim, form)));
        }
        claims.iter().try_for_each(|claim| print(text(claim, "")))?;
        causal.iter().try_for_each(|claim| print(text(claim, CAUSAL)))?;
        print(tallies.join("\n"))
    }
}

/// Follows the number of a claim's causal form.
const CAUSAL: &str = ", by intervention";

fn tally(kind: &str, claims: &[Claim]) -> String {
    let counts = |verdicts: &[Verdict]| {
        let count =
            |kind: &Verdict| format!("{} {kind}", verdicts.iter().filter(|verdict| *verdict == kind).count());
        Vec::from_iter(Verdict::ALL.iter().map(count)).join(", ")
    };
    let aided = Vec::from_iter(claims.iter().filter_map(|claim| claim.verdict_with_aids));
    let beside = (!aided.is_empty())
        .then(|| format!("\nOf the {} that five tokens test, with aids: {}.", aided.len(), counts(&aided)));
    let own = counts(&Vec::from_iter(claims.iter().map(|claim| claim.verdict)));
    format!("Of {} {kind}: {own}.{}", claims.len(), beside.unwrap_or_default())
}

fn with_aids(claim: &Claim) -> String {
    claim
        .verdict_with_aids
        .map(|verdict| format!(" (on five tokens, with aids: {verdict})"))
        .unwrap_or_default()
}

fn text(whole @ Claim { id, claim, paper, verdict, evidence, .. }: &Claim, form: &str) -> String {
    let title = console::style(format!("{id}{form}. {claim}: {}", verdict.name().to_uppercase())).bold();
    format!("{title}{}\n paper: {paper}\n{}\n", with_aids(whole), grid(HEADER, evidence.iter().map(cells)))
}

fn cells(test: &Evidence) -> Vec<String> {
    let seeds = test.ours.map_or(0, |ours| ours.seeds);
    let limit =
        test.largest_effect.map(|effect| format!(", no effect beyond {effect:.3}")).unwrap_or_default();
    let finding = format!("{}{limit}{}", test.finding, if test.superseded { "; superseded" } else { "" });
    vec![
        test.quantity.clone(),
        test.needs.clone(),
        test.ours.map_or("none".to_owned(), |ours| format!("{ours:.3}")),
        if test.missing == 0 { seeds.to_string() } else { format!("{seeds} ({} missing)", test.missing) },
        if test.decides { finding } else { format!("({finding})") },
        match test.aids.as_str() {
            "" => format!("{} (not run)", test.study),
            "none" => format!("{} ({}, {})", test.study, test.preset, test.encoding),
            _ => format!("{} ({}, {}, with aids)", test.study, test.preset, test.encoding),
        },
    ]
}

fn markdown(whole @ Claim { id, claim, paper, verdict, evidence, .. }: &Claim, form: &str) -> String {
    format!(
        "\n## {id}{form}. {claim}\n\n**{verdict}**{}. The paper: {paper}.\n\n{}",
        with_aids(whole),
        markdown_table(HEADER, evidence.iter().map(cells))
    )
}
