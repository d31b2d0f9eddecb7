//! The figures of one run, from the tables that `analyze` wrote.

use std::path::Path;

use super::attention;
use crate::{config::AidsConfig, task::Encoding};
use data::{
    Result,
    analysis::{Rows, Table},
    store::{read_index, read_table},
};
use figure::{
    Figure,
    chart::Chart,
    page::{Titled, titled},
    series::{Mark, Series, means, switches},
    style::{Dash, GREY, layer_color, model_color, position_color},
};
use model::MAX_LAYERS;

type Draw = fn(&Tables<'_>) -> Result<Figure>;

/// For each kind of figure: the suffix of its name (`RUN-heatmaps`), the table that it needs, and the function that
/// draws it.
pub(crate) const KINDS: [(&str, &str, Draw); 3] = [
    ("heatmaps", "heatmap.csv", heatmaps),
    ("signatures", "signatures.csv", signatures),
    ("accuracy", "accuracy.csv", accuracy),
];

pub(crate) struct Tables<'a> {
    folder: &'a Path,
    about: Table,
}

impl<'a> Tables<'a> {
    pub fn open(folder: &'a Path) -> Result<Self> {
        Ok(Self { folder, about: read_index(&folder.join("run.csv"))? })
    }

    fn read(&self, name: &str) -> Result<Table> {
        read_table(&self.folder.join(format!("{name}.csv")))
    }

    fn has(&self, name: &str) -> bool {
        self.folder.join(format!("{name}.csv")).exists()
    }

    fn about(&self, column: &str) -> Result<&str> {
        self.about.rows().first()?.text(column)
    }

    fn layers(&self) -> Result<usize> {
        let row = self.about.rows().first()?;
        match row.count("layers")? {
            layers @ 1..=MAX_LAYERS => Ok(layers),
            layers => {
                Err(row.problem(&format!("layers is {layers}, not 1 to {MAX_LAYERS}; run `analyze` again")))
            }
        }
    }

    fn figure(&self, subject: &str, caption: &str) -> Result<Figure> {
        let [run, arch, layers, heads, width, encoding, seed] =
            ["run", "arch", "layers", "heads", "width", "encoding", "seed"].map(|column| self.about(column));
        let mut model = format!(
            "Layers {}, heads {}, width {}, {} encoding, seed {}",
            layers?, heads?, width?, encoding?, seed?
        );
        for column in ["variants", "strategy", "replay"] {
            if !["none", "0"].contains(&self.about(column)?) {
                model += &format!("; {column}: {}", self.about(column)?);
            }
        }
        let warnings = self.about("warnings").map(|text| format!(" Warning: {text}")).unwrap_or_default();
        Ok(Figure::new(
            format!("{} ({}): {subject}", run?, arch?.to_uppercase()),
            format!("{caption} {model}; aids: {}.{warnings}", self.about("aids")?),
        ))
    }
}

fn heatmaps(tables: &Tables<'_>) -> Result<Figure> {
    let (table, encoding) = (tables.read("heatmap")?, tables.about("encoding")?.parse()?);
    let caption = format!(
        "Mean over heads and {} test chains of experience 1. Each clause defines a variable from the one before it: a3 from a2 and a relation, x3. {}",
        tables.about("inputs")?,
        attention::READING
    );
    let mut figure = tables.figure("attention in each layer after experience 1", &caption)?;
    let panel = |(layer, rows): (&str, Rows<'_>)| {
        Ok((
            format!("layer {layer}"),
            attention::from_rows(&rows, encoding, tables.about("variants")?.contains("causal"))?,
        ))
    };
    let panels = table
        .rows()
        .with("snapshot", "after-1")?
        .by("layer")?
        .into_iter()
        .map(panel)
        .collect::<Result<_>>()?;
    let panels = attention::on_one_scale(panels, encoding);
    match encoding {
        Encoding::Compact => figure.grid(205.0, 3, panels),
        _ => figure.grid(315.0, 2, panels),
    }
    Ok(figure)
}

const SIGNATURES: [(&str, &str); 3] = [
    ("previous_clause_mass", "previous-clause mass"),
    ("first_clause_mass", "first-clause mass"),
    ("first_clause_concentration", "first-clause concentration"),
];

/// A chart of a signature, with its uniform level if chains are long enough to have it.
fn signature_chart(
    tables: &Tables<'_>,
    rows: &Rows<'_>,
    x: &str,
    (column, label): (&str, &str),
) -> Result<Chart> {
    let tokens = tables.about("encoding")?.parse::<Encoding>()?.roles().len() as f64;
    let level = match column {
        "previous_clause_mass" => rows.first()?.optional("uniform_mass")?,
        "first_clause_mass" => rows.first()?.optional("uniform_concentration")?.map(|each| each * tokens),
        _ => rows.first()?.optional("uniform_concentration")?,
    };
    Ok(level.into_iter().fold(Chart::new(x, label), |chart, level| chart.level("uniform", level)))
}

/// A chart with a curve for each snapshot but a random start, on that snapshot's own test set.
fn by_snapshot(
    tables: &Tables<'_>,
    rows: &Rows<'_>,
    mut chart: Chart,
    (x, y): (&str, &str),
) -> Result<Chart> {
    let control = AidsConfig::control_snapshot(tables.about("aids")?);
    for (snapshot, rows) in
        rows.by("snapshot")?.into_iter().filter(|(name, _)| *name != "start" || *name == control)
    {
        let own = rows.with("tested_on", snapshot.strip_prefix("after-").unwrap_or("1"))?;
        let mark = Mark::Line(Dash::of_snapshot(snapshot));
        chart.add(Series::new(
            snapshot.replace('-', " "),
            model_color(tables.about("arch")?),
            mark,
            means(&own, x, y)?,
        ));
    }
    Ok(chart.reaching(0.0))
}

fn signatures(tables: &Tables<'_>) -> Result<Figure> {
    let change = " F compares attention on the same chains of experience 1, after experiences 1 and 2; centred, the uniform \
        level is first taken from every entry. Upright lines mark a change of experience.";
    let caption = format!(
        "Means over heads and {} test chains of the experience being trained. {}D and E also average over layers.{}",
        tables.about("inputs")?,
        if tables.about("encoding")? == "compact" {
            "With one position a clause, B and C are the same. "
        } else {
            ""
        },
        if tables.has("cosine") { change } else { "" }
    );
    let (mut figure, layers) = (tables.figure("attention signatures", &caption)?, tables.layers()?);
    let (landmarks, profile) = (tables.read("signatures")?, tables.read("profile")?);
    let landmarks = landmarks.rows().with("role", "all")?;

    let by_layer = |(column, label): (&str, &str)| {
        let chart = signature_chart(tables, &landmarks, "layer", (column, label))?.named(1..=layers);
        Ok(titled(format!("{label} by layer"), by_snapshot(tables, &landmarks, chart, ("layer", column))?))
    };
    figure.row(165.0, SIGNATURES.into_iter().map(by_layer).collect::<Result<Vec<_>>>()?);

    let by_clause = |order: &str, label: &str| {
        let rows = profile.rows().with("order", order)?;
        let mut chart = Chart::new(label, "attention received").named(rows.distinct("clause")?);
        chart.add(Series::new(
            "uniform",
            GREY,
            Mark::Line(Dash::Dotted),
            means(&rows, "clause", "uniform_mass")?,
        ));
        by_snapshot(tables, &rows, chart, ("clause", "mass"))
            .map(|chart| titled(format!("by {label}"), chart))
    };
    figure.row(
        165.0,
        [
            by_clause("chain", "key clause, in chain order")?,
            by_clause("shown", "key clause, as shown")?,
            cosine(tables)?,
        ],
    );

    // An imported run has no record of its training.
    if !tables.has("training") {
        return Ok(figure);
    }
    let training = tables.read("training")?;
    let training = training.rows();
    let over_training = |(column, label): (&str, &str)| {
        let mut chart = signature_chart(tables, &training, "epoch", (column, label))?.reaching(0.0);
        for (_, rows) in training.by("layer")? {
            let layer = rows.first()?.count("layer")?.max(1);
            chart.add(Series::new(
                format!("layer {layer}"),
                layer_color(layer, layers),
                Mark::Line(Dash::Solid),
                means(&rows, "epoch", column)?,
            ));
        }
        Ok(titled("over training", chart.divided(switches(&training)?)))
    };
    figure.row(165.0, SIGNATURES.into_iter().map(over_training).collect::<Result<Vec<_>>>()?);
    Ok(figure)
}

/// A story of one experience has no cosine.
fn cosine(tables: &Tables<'_>) -> Result<Titled> {
    if !tables.has("cosine") {
        return Ok(None);
    }
    let table = tables.read("cosine")?;
    let rows = table.rows().with("from", "after-1")?.with("to", "after-2")?.with("tested_on", "1")?;
    let mut chart = Chart::new("layer", "cosine").named(1..=tables.layers()?).reaching(0.0).reaching(1.0);
    for (column, name, dash) in [
        ("attention_cosine", "cosine", Dash::Solid),
        ("attention_cosine_centered", "centred cosine", Dash::Dashed),
    ] {
        chart.add(Series::new(
            name,
            figure::style::REPLAY_COLORS[0],
            Mark::Line(dash),
            means(&rows, "layer", column)?,
        ));
    }
    Ok(titled("attention cosine by layer", chart))
}

fn accuracy(tables: &Tables<'_>) -> Result<Figure> {
    let caption = format!(
        "Accuracy on {} held-out chains of each test set after every epoch, from the last supervised variable on. Any upright lines mark \
         a change of experience. Chance is the best constant guess at the last supervised variable.",
        tables.about("test_chains")?
    );
    let (mut figure, table) = (tables.figure("accuracy over training", &caption)?, tables.read("accuracy")?);
    let chances = tables.read("chance")?;
    let panel = |(set, rows): (&str, Rows<'_>)| {
        let mut chart = Chart::new("epoch", "accuracy")
            .of_shares()
            .level("chance", chances.rows().with("tested_on", set)?.first()?.number("chance")?)
            .divided(switches(&rows)?);
        let positions = rows.by("position")?;
        for (position, rows) in
            positions.iter().skip(tables.about.rows().first()?.count("supervised")?.saturating_sub(1)).take(3)
        {
            let color = position_color(rows.first()?.count("position")?);
            chart.add(Series::new(
                format!("a{position}"),
                color,
                Mark::Line(Dash::Solid),
                means(rows, "epoch", "accuracy")?,
            ));
        }
        Ok(titled(format!("test set {set}"), chart))
    };
    let panels: Vec<_> = table.rows().by("tested_on")?.into_iter().map(panel).collect::<Result<_>>()?;
    let across = if panels.len() == 4 { 2 } else { panels.len().clamp(1, 3) };
    if across == 1 {
        figure = figure.narrow(340.0);
    }
    figure.grid(175.0, across, panels);
    Ok(figure)
}
