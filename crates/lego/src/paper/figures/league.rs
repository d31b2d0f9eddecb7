//! The figures of the league of strategies, and of generative replay compared with the training that it replaces.

use super::{Studies, dots};
use crate::task::{Story, StoryName};
use data::Result;
use figure::{
    Figure,
    chart::Chart,
    grids::{Scale, heatmap},
    page::titled,
};

/// A chart of the accuracy at a position of the full task, with its chance level.
fn full_task(position: usize) -> Chart {
    let full = Story::new(StoryName::Full);
    Chart::new("", "accuracy")
        .of_shares()
        .level("the best constant guess", full.experiences[0].graph.chance(&full.group, position))
}

pub(super) fn league(studies: &Studies<'_>) -> Result<Figure> {
    let caption = format!(
        "ALBERT on the compositional story ({}). Accuracies are over the last tenth of the last experience. The cosine compares \
         attention on experience 1 after it and at the end, as a mean over layers. Transfer is the speed-up on experience 2, and time is \
         relative to plain fine-tuning (none). Joint training has no maintenance or transfer. lwf: learning without forgetting; \
         ewc: online elastic weight consolidation; attention: attention distillation; der: DER++. {} A mean needs three seeds.",
        studies.describe("league")?,
        dots::READING
    );
    let (mut figure, table) = (
        Figure::new("Continual-learning strategies side by side", caption),
        studies.read("league", "league")?,
    );
    let rows = table.rows();
    let panels = [
        (
            "final accuracy on a4, mean of both experiences",
            "final_accuracy",
            Chart::new("", "accuracy").of_shares().level("the best constant guess", 0.5),
        ),
        (
            "experience 1 kept (0: nothing lost)",
            "performance_maintenance",
            Chart::new("", "maintenance").reaching(0.0),
        ),
        ("a4 on the full task", "full_task_accuracy", full_task(4)),
        ("a5 on the full task", "full_generalization_accuracy", full_task(5)),
        (
            "forward transfer",
            "forward_transfer",
            Chart::new("", "speed-up").reaching(0.0).level("no speed-up", 1.0),
        ),
        ("attention kept", "attention_cosine_centered", Chart::new("", "centred cosine").of_shares()),
        ("memory kept", "memory_kb", Chart::new("", "kB").reaching(0.0)),
        ("time of a step", "relative_time", Chart::new("", "relative time").reaching(0.0)),
    ];
    let panel = |(title, column, chart)| Ok(titled(title, dots::by_condition(chart, &rows, column)?));
    figure.grid(140.0, 2, panels.into_iter().map(panel).collect::<Result<_>>()?);
    let verdicts = |(title, column)| {
        Ok(titled(title, heatmap(&dots::tally_conditions(&rows, column)?, Scale::Share(None))))
    };
    let tallies = [
        ("the algorithm on experience 1, at the end", "verdict_on_first"),
        ("the algorithm on experience 2", "verdict_on_last"),
    ];
    figure.row(175.0, tallies.into_iter().map(verdicts).collect::<Result<Vec<_>>>()?);
    Ok(figure)
}

pub(super) fn generative(studies: &Studies<'_>) -> Result<Figure> {
    let caption = format!(
        "ALBERT's accuracy on chains that walk the whole joined graph, over the last tenth of experience 2 ({}). Only incremental \
         training is shown real chains of that graph. The generator learns from the first 512 chains of each experience, or the \
         first 16. {}",
        studies.describe("generative")?,
        dots::READING
    );
    let (mut figure, table) = (
        Figure::new("Generative replay composes two experiences", caption),
        studies.read("generative", "windows")?,
    );
    let rows = table.rows().with("tested_on", "full")?.with("trained_on", 2)?;
    let panel = |position: usize| {
        let chart = dots::by_condition(full_task(position), &rows.with("position", position)?, "accuracy")?;
        Ok(titled(format!("a{position} on the full task"), chart))
    };
    figure.row(190.0, [4, 5].into_iter().map(panel).collect::<Result<Vec<_>>>()?);
    Ok(figure)
}
