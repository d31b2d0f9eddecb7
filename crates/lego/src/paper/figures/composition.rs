//! Figure 6: composing across experiences.

use super::{MODELS, Studies, graphs::Sequence};
use crate::task::{Story, StoryName};
use data::Result;
use figure::{
    Figure,
    chart::Chart,
    page::titled,
    series::{Datum, Mark, Series},
    style::{INK, model_color},
};

pub(super) fn figure(studies: &Studies<'_>) -> Result<Figure> {
    let caption = format!(
        "A-C: the experiences of each story, in order; all three take as many steps. D-G: accuracy on chains that walk the whole \
         joined graph, over the last tenth of the last experience. Bars are means, error bars are standard deviations and dots \
         are single seeds ({}).",
        studies.describe("composition")?
    );
    let mut figure =
        Figure::new("Figure 6. The full task after compositional, incremental and full training", caption);
    let sketch = |name: StoryName| {
        let Story { group, experiences, .. } = Story::new(name);
        titled(
            name.name(),
            Sequence { group, graphs: experiences.into_iter().map(|experience| experience.graph).collect() },
        )
    };
    figure.row(150.0, [StoryName::Compositional, StoryName::Incremental, StoryName::Full].map(sketch));
    let full = Story::new(StoryName::Full);
    let table = studies.read("composition", "windows")?;
    let windows = table.rows().with("tested_on", "full")?;
    let conditions = windows.distinct("condition")?;
    let label = |condition: &&str| {
        condition
            .strip_prefix("replay-")
            .map_or(condition.to_string(), |share| format!("compositional,\n{share}% replay"))
    };
    for position in [5, 6] {
        let panel = |model: &str| {
            let mut chart = Chart::new("", "accuracy")
                .named(conditions.iter().map(label))
                .of_shares()
                .level("the best constant guess", full.experiences[0].graph.chance(&full.group, position));
            let (mut bars, mut seeds) = (Vec::new(), Vec::new());
            for (condition, x) in conditions.iter().zip((1..).map(f64::from)) {
                let rows = windows
                    .with("arch", model)?
                    .with("position", position)?
                    .matching("condition", condition)?;
                let values = rows
                    .by("trained_on")?
                    .last()
                    .map(|(_, last)| last.numbers("accuracy"))
                    .transpose()?
                    .unwrap_or_default();
                bars.extend(Datum::deviation(x, &values));
                seeds.extend(values.into_iter().map(|value| Datum::plain(x + 0.24, value)));
            }
            chart.add(Series::new("", model_color(model), Mark::Bars, bars));
            chart.add(Series::new("one seed", INK, Mark::Specks, seeds));
            Ok(titled(format!("{}, a{position} on the full task", model.to_uppercase()), chart))
        };
        figure.row(165.0, MODELS.into_iter().map(panel).collect::<Result<Vec<_>>>()?);
    }
    Ok(figure)
}
