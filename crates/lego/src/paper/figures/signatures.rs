//! Figure 4: the minimal models' attention, in both encodings.

use super::{MODELS, Studies, seeds::over_seeds};
use crate::{causal::LEARNED, config::AidsConfig, figures::attention};
use data::{Result, analysis::Rows};
use figure::{
    Figure,
    chart::Chart,
    page::{Titled, titled},
    series::{Mark, Series},
    style::{Dash, model_color},
};

/// The paper's three heatmaps: the model, its layer, and the experience just ended.
const HEATMAPS: [(&str, usize, usize); 3] = [("albert", 4, 1), ("albert", 4, 2), ("bert", 5, 1)];
const LAST_SUPERVISED: usize = 4;

pub(super) fn figure(studies: &Studies<'_>) -> Result<Figure> {
    let caption = format!(
        "A-F: {}. G-L: {}; dotted curves are the control, taken with the aids in place and before any label. Heatmaps show the \
         study's first seed after an experience that it learned, as the mean over test chains and heads; in G-I a clause is five tokens (variable, =, relation, operand, \
         comma) between [CLS] and [SEP]. {} Curves are means with 95% intervals over seeds, each on the \
         experience just trained; the clause profile is a mean over layers 4 to 6.",
        studies.describe("minimal")?,
        studies.describe("tokens")?,
        attention::READING
    );
    let mut figure = Figure::new("Figure 4. Attention in the minimal models, of 6 layers", caption);
    for study in ["minimal", "tokens"] {
        let runs = studies.read(study, "runs")?;
        let (encoding, aids) =
            (runs.rows().first()?.text("encoding")?.parse()?, runs.rows().first()?.text("aids")?);
        let control = AidsConfig::control_snapshot(aids);
        let (patterns, windows) = (studies.read(study, "heatmap")?, studies.read(study, "windows")?);
        let heatmap = |(model, layer, after): (&str, usize, usize)| {
            let after = first_learned(&windows.rows().with("arch", model)?, after)?;
            let rows = patterns
                .rows()
                .with("arch", model)?
                .with("snapshot", format!("after-{after}"))?
                .with("layer", layer)?;
            Ok((
                format!("{} layer {layer}, after experience {after}", model.to_uppercase()),
                attention::labelled_by_clause(attention::from_rows(&rows, encoding, false)?, encoding),
            ))
        };
        figure.row(
            205.0,
            attention::on_one_scale(HEATMAPS.into_iter().map(heatmap).collect::<Result<_>>()?, encoding),
        );

        let (signatures, profile) = (studies.read(study, "signatures")?, studies.read(study, "profile")?);
        let signatures = signatures.rows().with("role", "all")?;
        let profile = profile.rows().with("order", "chain")?.within("layer", &["4", "5", "6"])?;
        figure.row(
            165.0,
            [
                curves(
                    "the loop's signature",
                    (&signatures, control),
                    ("layer", "layer"),
                    ("previous_clause_mass", "previous-clause mass", "uniform_mass"),
                )?,
                curves(
                    "the shortcut's signature",
                    (&signatures, control),
                    ("layer", "layer"),
                    ("first_clause_concentration", "first-clause concentration", "uniform_concentration"),
                )?,
                curves(
                    "clause profile",
                    (&profile, control),
                    ("clause", "key clause, in chain order"),
                    ("mass", "attention received", "uniform_mass"),
                )?,
            ],
        );
    }
    Ok(figure)
}

/// The first experience from `asked` on that the first seed learned; `asked` if there is none.
fn first_learned(windows: &Rows<'_>, asked: usize) -> Result<usize> {
    let of_seed = windows.with("seed", windows.first()?.text("seed")?)?.with("position", LAST_SUPERVISED)?;
    for row in of_seed.iter() {
        let trained_on = row.count("trained_on")?;
        let is_own_test = row.text("tested_on")? == trained_on.to_string();
        if is_own_test && trained_on >= asked && row.number("accuracy")? >= LEARNED {
            return Ok(trained_on);
        }
    }
    Ok(asked)
}

fn curves(
    title: &str,
    (rows, control): (&Rows<'_>, &str),
    (x, x_label): (&str, &str),
    (y, y_label, uniform): (&str, &str, &str),
) -> Result<Titled> {
    let mut chart = Chart::new(x_label, y_label)
        .named(rows.distinct(x)?)
        .reaching(0.0)
        .level("uniform", rows.first()?.number(uniform)?);
    for model in MODELS {
        for (snapshot, set) in [(control, 1), ("after-1", 1), ("after-2", 2)] {
            let rows =
                rows.with("arch", model)?.matching("snapshot", snapshot)?.matching("tested_on", set)?;
            let (name, data) = (
                format!("{} {}", model.to_uppercase(), snapshot.replace('-', " ")),
                over_seeds(&rows, x, y)?,
            );
            if !data.is_empty() {
                chart.add(Series::new(
                    name,
                    model_color(model),
                    Mark::Line(Dash::of_snapshot(snapshot)),
                    data,
                ));
            }
        }
    }
    Ok(titled(title, chart))
}
