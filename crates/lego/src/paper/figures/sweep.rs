//! Figure 3: four metrics over layers and heads.

use ndarray::Array2;

use super::{MODELS, Studies};
use data::{
    Result,
    analysis::{Rows, mean},
};
use figure::{
    Figure,
    heatmap::{Heatmap, Side},
    page::titled,
};

const TRANSFER: &str = "forward_transfer";
/// Each metric, its title, its unit and its colour range.
const METRICS: [(&str, &str, &str, (f64, f64)); 4] = [
    ("task_accuracy", "task accuracy", "accuracy on a4", (0.5, 1.0)),
    ("generalization_accuracy", "generalisation accuracy", "accuracy on a5", (0.4, 1.0)),
    (TRANSFER, "forward transfer", "log10 of the ratio", (0.0, 1.2)),
    ("performance_maintenance", "performance maintenance", "−1 is all lost", (-1.0, 0.0)),
];

pub(super) fn figure(studies: &Studies<'_>) -> Result<Figure> {
    let caption = format!(
        "Each cell is a mean over seeds ({}). The minimal model is framed. Chance on a flip-flop is 0.5. Forward transfer is \
         undefined for a run in which a4 never passes 0.9: * marks a mean over the other seeds, and a dash a cell with no \
         such seed.",
        studies.describe("sweep")?
    );
    let mut figure =
        Figure::new("Figure 3. Continual-learning metrics by depth and number of heads", caption);
    let (table, runs) = (studies.read("sweep", "metrics")?, studies.read("sweep", "runs")?);
    let (layers, heads) = (runs.rows().distinct("layers")?, runs.rows().distinct("heads")?);
    let seeds = runs.rows().distinct("seed")?.len();
    for (metric, title, unit, range) in METRICS {
        let panel = |model: &str| {
            let rows: Rows<'_> = table.rows().with("arch", model)?.with("metric", metric)?;
            let values = Array2::from_elem((heads.len(), layers.len()), f64::NAN);
            let mut heatmap =
                Heatmap::new(values, Side::new("heads", &heads), Side::new("layers", &layers), unit, range);
            for (row, column) in ndarray::indices(heatmap.values.dim()) {
                let values = rows
                    .matching("heads", heads[row])?
                    .matching("layers", layers[column])?
                    .numbers("value")?;
                let values: Vec<_> = values
                    .into_iter()
                    .map(|value| if metric == TRANSFER { value.log10() } else { value })
                    .collect();
                heatmap.values[[row, column]] = mean(&values).unwrap_or(f64::NAN);
                heatmap.starred.extend((1..seeds).contains(&values.len()).then_some((row, column)));
                heatmap.framed =
                    heatmap.framed.or(((heads[row], layers[column]) == ("1", "6")).then_some((row, column)));
            }
            Ok(titled(format!("{}: {title}", model.to_uppercase()), heatmap))
        };
        figure.row(145.0, MODELS.into_iter().map(panel).collect::<Result<Vec<_>>>()?);
    }
    Ok(figure)
}
