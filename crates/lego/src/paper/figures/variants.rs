//! How the verdict of `explain` changes with weight sharing, and with other variants of the model.

use super::{Studies, dots};
use data::{Result, analysis::Rows};
use figure::{
    Figure,
    chart::Chart,
    grids::{Scale, heatmap},
    page::titled,
};

/// The verdicts, their two main signs, and a5.
fn add_panels(figure: &mut Figure, axis: &str, verdicts: &Rows<'_>, windows: &Rows<'_>) -> Result<()> {
    let mut tally = dots::tally_conditions(verdicts, "verdict")?;
    tally.names[0] = axis.to_owned();
    let sign = |label, threshold| {
        Chart::new(axis, label).reaching(0.0).reaching(1.0).level("threshold for a loop", threshold)
    };
    let a5 = Chart::new(axis, "accuracy").of_shares().level("chance", 0.5);
    figure.row(
        165.0,
        [
            titled("verdicts", heatmap(&tally, Scale::Share(None))),
            titled(
                "a5, which is not supervised",
                dots::by_condition(a5, &windows.with("position", 5)?, "accuracy")?,
            ),
        ],
    );
    figure.row(
        165.0,
        [
            titled(
                "only own and previous clause seen",
                dots::by_condition(sign("skill left", 0.75), verdicts, "skill_with_local_edges")?,
            ),
            titled(
                "interchange of a middle clause",
                dots::by_condition(sign("transfer (0 is none)", 0.5), verdicts, "interchange")?,
            ),
        ],
    );
    Ok(())
}

pub(super) fn sharing(studies: &Studies<'_>) -> Result<Figure> {
    let caption = format!(
        "Six layers in groups that share their weights: 6 sets of weights are BERT, and 1 is ALBERT. All is measured after and on \
         experience 3 ({}). {}",
        studies.describe("sharing")?,
        dots::READING
    );
    let mut figure = Figure::new("The algorithm, as weight sharing goes from none to full", caption);
    let (verdicts, windows) = (studies.read("sharing", "explain")?, studies.read("sharing", "windows")?);
    let windows = windows.rows().with("trained_on", 3)?.with("tested_on", 3)?;
    add_panels(&mut figure, "sets of weights", &verdicts.rows().with("snapshot", "after-3")?, &windows)?;
    Ok(figure)
}

pub(super) fn variants(studies: &Studies<'_>) -> Result<Figure> {
    let caption = format!(
        "ALBERT with one change at a time, trained on experience 1 alone ({}). A run that has not learned has no dot in C and D, \
         and a mean needs three. With injection, the swap of D is held in every later layer. {}",
        studies.describe("variants")?,
        dots::READING
    );
    let mut figure = Figure::new("The algorithm in variants of ALBERT", caption);
    add_panels(
        &mut figure,
        "",
        &studies.read("variants", "explain")?.rows(),
        &studies.read("variants", "windows")?.rows(),
    )?;
    Ok(figure)
}
