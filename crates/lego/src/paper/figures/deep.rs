//! Figure 2: the full-depth models over all three experiences.

use super::{MODELS, Studies, graphs::Sequence};
use crate::task::{Story, StoryName};
use data::{Result, analysis::Rows};
use figure::{
    Figure,
    chart::Chart,
    page::titled,
    series::{Mark, Series, summarised, switches},
    style::{Dash, position_color},
};

pub(super) fn figure(studies: &Studies<'_>) -> Result<Figure> {
    let caption = format!(
        "A-C: the three flip-flops, trained one after another with no replay. D-I: held-out accuracy on each after every epoch; \
         only a1 to a4 are in the loss. Lines are means and bands are 95% intervals over seeds ({}). Upright lines mark a change \
         of experience.",
        studies.describe("deep")?
    );
    let mut figure =
        Figure::new("Figure 2. BERT and ALBERT with 12 layers and 12 heads on continual LEGO", caption);
    let Story { group, experiences, .. } = Story::new(StoryName::Flipflop);
    let sketches = experiences.into_iter().zip(1..).map(|(experience, number): (_, usize)| {
        titled(
            format!("experience {number}"),
            Sequence { group: group.clone(), graphs: vec![experience.graph] },
        )
    });
    figure.row(85.0, sketches);
    let curves = studies.read("deep", "curves")?;
    for model in MODELS {
        let panel = |(set, rows): (&str, Rows<'_>)| {
            let mut chart = Chart::new("epoch", "accuracy")
                .of_shares()
                .level("chance on a flip-flop", 0.5)
                .divided(switches(&rows)?);
            for position in 4..=6 {
                let data = summarised(&rows.with("position", position)?, "epoch")?;
                chart.add(Series::new(
                    format!("a{position}"),
                    position_color(position),
                    Mark::Line(Dash::Solid),
                    data,
                ));
            }
            Ok(titled(format!("{}, tested on experience {set}", model.to_uppercase()), chart))
        };
        figure.row(
            170.0,
            curves
                .rows()
                .with("arch", model)?
                .by("tested_on")?
                .into_iter()
                .map(panel)
                .collect::<Result<Vec<_>>>()?,
        );
    }
    Ok(figure)
}
