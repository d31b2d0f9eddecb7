//! What decoders learn of LEGO as text, and what is left of chains and of facts once they have learned others.

use super::{Studies, dots};
use ::forgetting::Verdict;
use data::{Result, analysis::Rows};
use figure::{
    Figure,
    chart::Chart,
    grids::{Scale, heatmap},
    page::{Titled, titled},
    style::CONDITION_COLORS,
};

/// A flip-flop has two answers.
const GUESS: f64 = 0.5;

pub(super) fn figure(studies: &Studies<'_>) -> Result<Figure> {
    let seeds = |study| Ok::<_, data::Error>(studies.read(study, "runs")?.rows().distinct("seed")?.len());
    let caption = format!(
        "A-D: two flip-flops of LEGO as text, with one token a word ({} seeds); the legend's colours are for A-C. Pythia is the \
         pretrained Pythia-14m, tuned at a rate of 3e-4. The Llamas have 4 layers of width 64, and train from random weights at \
         1e-3. With steps, the answer writes out a1 to a4. In B, one earlier variable has the states of a chain with another root; \
         only pairs that the model gets right count. A seed that never reaches 0.9 has no dot in C, and one near chance has no \
         verdict. E-G: Pythia-14m, with one token a word, learns 200 invented facts and then 200 others, for 70 epochs each ({} \
         seeds). In F, it relearns half of the old facts and is tested on the other half, among the 20 cities. {} A mean needs \
         three seeds.",
        seeds("lego-text")?,
        seeds("facts")?,
        dots::READING
    );
    let mut figure = Figure::new("Decoders: what they learn, and whether they erase it", caption);
    chains(&mut figure, studies)?;
    facts(&mut figure, studies)?;
    Ok(figure)
}

fn chains(figure: &mut Figure, studies: &Studies<'_>) -> Result<()> {
    let [runs, accuracy, carriers, mastery, verdicts] =
        ["runs", "chain_accuracy", "carriers", "mastery", "forgetting"]
            .map(|table| studies.read("lego-text", table));
    let (runs, accuracy, carriers, mastery) = (runs?, accuracy?, carriers?, mastery?);
    let conditions = runs.rows().distinct("condition")?;
    // One series for each condition, over the values of a column.
    let compared = |mut chart: Chart, rows: Rows<'_>, (x, prefix): (&str, &str), y: &str| -> Result<Chart> {
        let places = rows.distinct(x)?;
        chart = chart.named(places.iter().map(|place| format!("{prefix}{place}")));
        for (index, (&condition, color)) in
            conditions.iter().zip(CONDITION_COLORS.into_iter().cycle()).enumerate()
        {
            let groups = places.iter().map(|place| rows.matching("condition", condition)?.matching(x, place));
            let series = dots::with_seeds((condition, color), (index, conditions.len()), groups, y)?;
            series.into_iter().for_each(|series| chart.add(series));
        }
        Ok(chart)
    };
    let free =
        Chart::new("variable; a5 and a6 are never trained", "accuracy").of_shares().level("a guess", GUESS);
    let free = compared(free, accuracy.rows().with("snapshot", "after-1")?, ("position", "a"), "accuracy")?;
    let followed = Chart::new("the variable that is changed", "share of answers").of_shares();
    let followed =
        compared(followed, carriers.rows().with("snapshot", "after-1")?, ("carrier", "a"), "followed")?;
    figure.row(
        175.0,
        [
            titled("chains: running freely, after experience 1", free),
            titled("chains: what a4 follows", followed),
        ],
    );
    let own_test = mastery.rows().filter(|row| row.text("learned").ok() == row.text("tested_on").ok());
    let steps =
        compared(Chart::new("experience", "steps").reaching(0.0), own_test, ("learned", ""), "steps")?;
    let verdicts = tally("chains: experience 1, after experience 2", &verdicts?.rows())?;
    figure.row(160.0, [titled("chains: steps to an accuracy of 0.9", steps), verdicts]);
    Ok(())
}

fn facts(figure: &mut Figure, studies: &Studies<'_>) -> Result<()> {
    let (mastery, verdicts) = (studies.read("facts", "mastery")?, studies.read("facts", "forgetting")?);
    let matched = mastery.rows().with("learned", "new")?.with("tested_on", "old")?;
    let chance = matched.first()?.number("chance")?;
    let chart = || Chart::new("", "accuracy on the old facts").of_shares().level("a guess", chance);
    let relearned = verdicts.rows().with("test", "relearning")?;
    figure.row(
        165.0,
        [
            titled("facts: when the new ones reach 0.9", dots::by_condition(chart(), &matched, "accuracy")?),
            titled("facts: at the end, after relearning", dots::by_condition(chart(), &relearned, "later")?),
        ],
    );
    figure.row(135.0, [tally("facts: the old ones, at the end", &verdicts.rows())?]);
    Ok(())
}

/// The share of each condition's seeds that get each verdict. A run has one row for each test, and all bear its verdict.
fn tally(title: &str, rows: &Rows<'_>) -> Result<Titled> {
    let verdicts = Vec::from_iter(Verdict::ALL.iter().map(|verdict| verdict.name()));
    let conditions = rows.by("condition")?.into_iter().map(|(name, rows)| (name.to_owned(), rows));
    Ok(titled(title, heatmap(&dots::tally_of(&verdicts, conditions, "verdict")?, Scale::Share(None))))
}
