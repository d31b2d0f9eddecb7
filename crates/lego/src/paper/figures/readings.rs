//! Claim 14 under other readings of the paper's compositional flip-flops.

use super::{Studies, dots};
use data::{Result, analysis::Rows};
use figure::{Figure, chart::Chart, page::titled};

/// For each story: the prefix of its conditions' names, and the panel's title. The rest of a name is the kind of
/// training.
const STORIES: [(&str, &str); 3] = [
    ("pair, ", "two that share an element"),
    ("star, ", "three that share an element"),
    ("path, ", "three in a row"),
];
const PAPER_WITHOUT_REPLAY: f64 = 0.35;

pub(super) fn figure(studies: &Studies<'_>) -> Result<Figure> {
    let caption = format!(
        "ALBERT's a5 on chains that walk all of a story's flip-flops, over the last tenth of the last experience ({}). On the \
         full task it trains for as many steps as on the whole story. {}",
        studies.describe("readings")?,
        dots::READING
    );
    let mut figure = Figure::new("The full task, for three ways to join flip-flops", caption);
    let table = studies.read("readings", "windows")?;
    let a5 = table.rows().with("position", 5)?;
    let panel = |(story, title): (&str, &str)| {
        let trainings = dots::levels(&a5, story)?.into_iter();
        let groups = trainings.map(|(name, rows)| Ok((name, on_the_full_task(&rows)?)));
        let chart = Chart::new("", "accuracy on a5")
            .of_shares()
            .level("the paper, with no replay", PAPER_WITHOUT_REPLAY);
        Ok(titled(title, dots::by_group(chart, groups.collect::<Result<_>>()?, "accuracy")?))
    };
    figure.row(165.0, STORIES.into_iter().map(panel).collect::<Result<Vec<_>>>()?);
    Ok(figure)
}

/// A condition's rows at the end of training, on its last test set: `full`, or the only one of a story of one experience.
fn on_the_full_task<'a>(rows: &Rows<'a>) -> Result<Rows<'a>> {
    ["trained_on", "tested_on"].into_iter().try_fold(rows.clone(), |rows, column| {
        let last = rows.distinct(column)?.pop().unwrap_or_default();
        rows.with(column, last)
    })
}
