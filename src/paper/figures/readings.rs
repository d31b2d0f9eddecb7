//! Claim 14 under other readings of the paper's compositional flip-flops.

use super::{Studies, dots};
use crate::{
    Result,
    analysis::Rows,
    figure::{Figure, chart::Chart, page::titled, style::model_color},
};

/// The first word of a condition's name, which its training follows; and the panel's title.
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
    let conditions = table.rows().with("position", 5)?.by("condition")?;
    let panel = |(story, title): (&str, &str)| {
        let (trainings, rows): (Vec<_>, Vec<_>) =
            conditions.iter().filter_map(|(name, rows)| Some((name.strip_prefix(story)?, rows))).unzip();
        let mut chart = Chart::new("", "accuracy on a5")
            .named(trainings.iter().map(|training| training.replace(' ', "\n")))
            .of_shares()
            .level("the paper, with no replay", PAPER_WITHOUT_REPLAY);
        let groups = rows.into_iter().map(on_the_full_task);
        let series = dots::with_seeds(("", model_color("albert")), (0, 1), groups, "accuracy")?;
        series.into_iter().for_each(|series| chart.add(series));
        Ok(titled(title, chart))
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
