use crate::{
    Error, Result,
    config::Preset,
    study::{Claim, Evidence, Verdict, judge_claims},
};

use super::{
    options::{Analyses, Json},
    output::{grid, markdown_table, print, print_json},
};

/// Judge the paper's claims from the studies' tables
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp claims --json")]
pub struct Arguments {
    /// Use the tables that `study --preset` made at this size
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
        let claims = judge_claims(&self.analyses.analyses, self.preset)?;
        if claims
            .iter()
            .flat_map(|claim| &claim.evidence)
            .all(|test| test.ours.is_none() && test.missing == 0)
        {
            let folder = self.analyses.analyses.display();
            return Err(Error::Failed(format!(
                "{folder} holds no tables of the paper's studies; run them with `lego-interp study NAME`, or give --analyses"
            )));
        } else if self.json.json {
            return print_json(&serde_json::json!({ "claims": claims }));
        }
        let count = |verdict: &Verdict| {
            format!("{} {verdict}", claims.iter().filter(|claim| claim.verdict == *verdict).count())
        };
        let tally = format!(
            "Of {} claims: {}.",
            claims.len(),
            Verdict::ALL.iter().map(count).collect::<Vec<_>>().join(", ")
        );
        if self.markdown {
            print(format!("# Verdicts\n\nWritten by `lego-interp claims --markdown`. {tally}"))?;
            return claims.iter().try_for_each(|claim| print(markdown(claim)));
        }
        for Claim { id, claim, paper, verdict, evidence, .. } in &claims {
            let title = console::style(format!("{id}. {claim}: {}", verdict.name().to_uppercase())).bold();
            print(format!("{title}\n paper: {paper}\n{}\n", grid(HEADER, evidence.iter().map(cells))))?;
        }
        print(tally)
    }
}

fn cells(test: &Evidence) -> Vec<String> {
    let seeds = test.ours.map_or(0, |ours| ours.seeds);
    vec![
        test.quantity.clone(),
        test.needs.clone(),
        test.ours.map_or("none".to_owned(), |ours| format!("{ours:.3}")),
        if test.missing == 0 { seeds.to_string() } else { format!("{seeds} ({} missing)", test.missing) },
        if test.decides { test.finding.to_string() } else { format!("({})", test.finding) },
        match test.aids.as_str() {
            "" => format!("{} (not run)", test.study),
            "none" => format!("{} ({}, {})", test.study, test.preset, test.encoding),
            _ => format!("{} ({}, {}, with aids)", test.study, test.preset, test.encoding),
        },
    ]
}

fn markdown(Claim { id, claim, paper, verdict, evidence, .. }: &Claim) -> String {
    format!(
        "\n## {id}. {claim}\n\n**{verdict}**. The paper: {paper}.\n\n{}",
        markdown_table(HEADER, evidence.iter().map(cells))
    )
}
