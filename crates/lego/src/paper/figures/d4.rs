//! Four experiences of D4.

use super::{MODELS, Studies, replay::by_replay};
use data::Result;
use figure::{
    Figure,
    chart::Chart,
    series::{summarised, switches},
};

pub(super) fn figure(studies: &Studies<'_>) -> Result<Figure> {
    let caption = format!(
        "Held-out accuracy after every epoch; upright lines mark a change of experience. Lines are means and bands are 95% \
         intervals over seeds ({}).",
        studies.describe("d4")?
    );
    let (mut figure, curves) =
        (Figure::new("Four flip-flops of D4, one after another", caption), studies.read("d4", "curves")?);
    for (position, model) in [4, 5].into_iter().flat_map(|position| MODELS.map(|model| (position, model))) {
        let mut panels = Vec::new();
        for (set, rows) in curves.rows().with("arch", model)?.with("position", position)?.by("tested_on")? {
            let chart = Chart::new("epoch", "accuracy")
                .of_shares()
                .level("chance on a flip-flop", 0.5)
                .divided(switches(&rows)?);
            let title = format!("{}, a{position} of set {set}", model.to_uppercase());
            panels.push(by_replay(title, chart, &rows, |rows| summarised(rows, "epoch"))?);
        }
        figure.row(135.0, panels);
    }
    Ok(figure)
}
