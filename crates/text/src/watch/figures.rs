//! The figures of a run on text, from the tables that `analyze` wrote.

use std::path::Path;

use data::{
    Result,
    analysis::{HeadScores, Rows, Table},
    error::usage,
    store::{read_index, read_table},
};
use figure::{
    Figure,
    chart::Chart,
    page::{Titled, titled},
    series::{Mark, Series, means},
    style::{BLUE, Dash, GREY, INK, ORANGE, layer_color},
};

/// Each kind of figure, and the table without which a run does not have it.
pub const FIGURES: [(&str, &str); 2] = [("signatures", "training.csv"), ("fourier", "fourier.csv")];
/// The scores that are drawn for a test set that has no span signature.
const GENERAL: [&str; 3] = ["previous_token", "induction", "first_token"];
const MAX_PANELS: usize = 12;
/// In a model with more heads than this, only the highest of each layer is drawn.
const FEW_HEADS: usize = 24;
const MAX_SPECTRA: usize = 4;

/// Draws one of the [`FIGURES`] from the folder of a run's tables.
pub fn draw(folder: &Path, kind: &str) -> Result<Figure> {
    let (about, read) = (read_index(&folder.join("run.csv"))?, |name: &str| read_table(&folder.join(name)));
    let about = about.rows().first()?;
    let (run, source) =
        (about.text("run")?, format!("Model: {}; seed {}.", about.text("model")?, about.text("seed")?));
    match kind {
        "signatures" => signatures(run, &source, &read("training.csv")?, about.count("inputs")?),
        "fourier" => {
            fourier(run, &source, [&read("fourier.csv")?, &read("fourier_top.csv")?, &read("accuracy.csv")?])
        }
        _ => Err(usage!("a run on text has no figure `{kind}`")),
    }
}

/// The last step of every experience but the last, and a sentence about them if there are any.
fn switches(rows: &Rows<'_>) -> Result<(Vec<f64>, &'static str)> {
    let end = |(_, rows): &(&str, Rows<'_>)| Ok(rows.numbers("step")?.into_iter().fold(0.0, f64::max));
    let mut ends = rows.by("trained_on")?.iter().map(end).collect::<Result<Vec<_>>>()?;
    ends.pop();
    let sentence = if ends.is_empty() { "" } else { " Upright lines mark a change of experience." };
    Ok((ends, sentence))
}

fn highest(rows: &Rows<'_>, column: &str) -> Result<f64> {
    Ok(rows.numbers(column)?.into_iter().fold(0.0, f64::max))
}

fn signatures(run: &str, source: &str, log: &Table, inputs: usize) -> Result<Figure> {
    let (rows, general) = (log.rows(), serde_json::json!(HeadScores::default()));
    let scores = log.columns().iter().filter_map(|column| column.strip_prefix("uniform_"));
    let own = Vec::from_iter(scores.filter(|score| general.get(score).is_none()));
    let ((switches, about_switches), mut drawn) = (switches(&rows)?, Vec::new());
    for (set, rows) in rows.by("tested_on")? {
        let defined = |scores: &[&str]| {
            let has_value = |score: &&&str| rows.numbers(score).is_ok_and(|values| !values.is_empty());
            Vec::from_iter(scores.iter().filter(has_value).map(|score| score.to_string()))
        };
        let scores = Some(defined(&own)).filter(|own| !own.is_empty()).unwrap_or_else(|| defined(&GENERAL));
        drawn.extend(scores.into_iter().map(|score| (set, score, rows.clone())));
    }
    let left_out = match drawn.len().saturating_sub(MAX_PANELS) {
        0 => String::new(),
        count => format!(" {count} more panels are left out; training.csv has their numbers."),
    };
    drawn.truncate(MAX_PANELS);
    let has_few_heads = rows.distinct("name")?.len() <= FEW_HEADS;
    let panel = |(set, score, rows): &(&str, String, Rows<'_>)| {
        signature_panel(set, score, rows, has_few_heads, &switches)
    };
    let caption = format!(
        "Each line is {}, as a mean over up to {inputs} test examples. A title names the head with the highest peak; \
         names count from 0.{about_switches}{left_out} {source}",
        if has_few_heads { "one head" } else { "the head with the highest peak in its layer" }
    );
    let mut figure = Figure::new(format!("{run}: attention over training"), caption);
    let across = if [2, 4].contains(&drawn.len()) { 2 } else { 3 };
    figure.grid(175.0, across, drawn.iter().map(panel).collect::<Result<_>>()?);
    Ok(figure)
}

fn signature_panel(
    set: &str,
    score: &str,
    rows: &Rows<'_>,
    has_few_heads: bool,
    switches: &[f64],
) -> Result<Titled> {
    let mut chart = Chart::new("step", "attention").of_shares().divided(switches.to_vec());
    let (layers, mut peaks) = (rows.by("layer")?, Vec::new());
    for (index, (_, rows)) in layers.iter().enumerate() {
        let with_peak = |(name, rows)| Ok((highest(&rows, score)?, name, rows));
        let mut heads = rows.by("name")?.into_iter().map(with_peak).collect::<Result<Vec<_>>>()?;
        heads.sort_by(|a, b| b.0.total_cmp(&a.0));
        heads.truncate(if has_few_heads { usize::MAX } else { 1 });
        for (peak, name, rows) in heads {
            let color = layer_color(index + 1, layers.len());
            chart.add(Series::new(
                format!("L{index}"),
                color,
                Mark::Line(Dash::Solid),
                means(&rows, "step", score)?,
            ));
            peaks.push((peak, name));
        }
    }
    let uniform = rows.first()?.number(&format!("uniform_{score}"))?;
    let top = peaks.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map_or("", |(_, name)| name);
    Ok(titled(format!("{set}: {} ({top})", score.replace('_', " ")), chart.level("uniform", uniform)))
}

fn fourier(run: &str, source: &str, [shares, top, accuracy]: [&Table; 3]) -> Result<Figure> {
    let (switches, about_switches) = switches(&accuracy.rows())?;
    let caption = format!(
        "A frequency's power is that of its sine and its cosine over the numbers, summed over the dimensions of their \
         embeddings. The control gives the same embeddings to the numbers in random orders.{about_switches} {source}"
    );
    let mut figure = Figure::new(format!("{run}: Fourier frequencies in the numbers' embeddings"), caption);
    let line = |name: &str, color, dash, rows: &Rows<'_>, column: &str| {
        Ok::<_, data::Error>(Series::new(name, color, Mark::Line(dash), means(rows, "step", column)?))
    };
    let (sets, mut panels) = (accuracy.rows().by("tested_on")?, Vec::new());
    for (set, rows) in sets.iter().take(MAX_SPECTRA - 1) {
        let chance = rows.first()?.number("chance")?;
        let mut chart =
            Chart::new("step", "accuracy").of_shares().level("chance", chance).divided(switches.clone());
        chart.add(line("test examples", BLUE, Dash::Solid, rows, "accuracy")?);
        chart.add(line("training examples", ORANGE, Dash::Dashed, rows, "train_accuracy")?);
        panels.push(titled(format!("Accuracy on {set}"), chart));
    }
    for (modulus, rows) in top.rows().by("modulus")? {
        let mut chart = Chart::new("step", "share of the power").of_shares().divided(switches.clone());
        chart.add(line("five strongest frequencies", INK, Dash::Solid, &rows, "top_five_share")?);
        chart.add(line("shuffled control", GREY, Dash::Dashed, &rows, "shuffled_top_five_share")?);
        panels.push(titled(format!("Top five frequencies, modulo {modulus}"), chart));
    }
    figure.grid(175.0, if panels.len() == 3 { 3 } else { 2 }, panels);
    for (modulus, rows) in shares.rows().by("modulus")? {
        let mut landmarks = rows.by("snapshot")?;
        landmarks.retain(|(label, _)| !label.starts_with("epoch-"));
        landmarks.truncate(MAX_SPECTRA);
        let peaks = landmarks.iter().map(|(_, rows)| highest(rows, "share")).collect::<Result<Vec<_>>>()?;
        let spectrum = |(label, rows): &(&str, Rows<'_>)| {
            let chart = Chart::new("frequency", "share of the power").reaching(0.0);
            let chart = peaks.iter().copied().fold(chart, Chart::reaching);
            let mut chart = chart.level("flat spectrum", rows.first()?.number("flat_share")?);
            chart.add(Series::new("", INK, Mark::Bars, means(rows, "frequency", "share")?));
            Ok(titled(format!("Spectrum modulo {modulus}, {label}"), chart))
        };
        let across = if landmarks.len() == 3 { 3 } else { 2 };
        figure.grid(175.0, across, landmarks.iter().map(spectrum).collect::<Result<_>>()?);
    }
    Ok(figure)
}
