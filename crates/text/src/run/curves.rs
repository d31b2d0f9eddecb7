//! The figure of a text run's accuracy and loss over training.

use super::Run;
use data::{Result, analysis::Rows};
use figure::{
    Figure,
    chart::Chart,
    page::{Titled, titled},
    series::{Mark, Series, means},
    style::{BLUE, Dash, ORANGE},
};

const MOST_ACROSS: usize = 3;

impl Run {
    /// For each experience, a panel of accuracy and one of loss, on its test and on its training examples.
    pub fn curves(&self) -> Result<Figure> {
        let (table, config) = (self.require_evaluations()?, &self.config);
        let (rows, last) = (table.rows(), config.experiences.len());
        let ends = self.snapshots().iter().filter(|one| one.ends_experience() && one.trained_on < last);
        let switches = Vec::from_iter(ends.map(|end| end.step as f64));
        let highest_loss =
            [rows.numbers("loss")?, rows.numbers("train_loss")?].concat().into_iter().fold(0.0, f64::max);
        let panel = |(set, rows): &(&str, Rows<'_>), column: &str| -> Result<Titled> {
            let first = rows.first()?;
            let mut chart = match column {
                "loss" => Chart::new("step", "loss (nats a target)").reaching(0.0).reaching(highest_loss),
                _ => Chart::new("step", &format!("accuracy of {}", first.text("accuracy_of")?))
                    .of_shares()
                    .level("chance", first.number("chance")?),
            };
            let training = means(rows, "step", &format!("train_{column}"))?;
            chart.add(Series::new(
                "test examples",
                BLUE,
                Mark::Line(Dash::Solid),
                means(rows, "step", column)?,
            ));
            chart.add(Series::new("training examples", ORANGE, Mark::Line(Dash::Dashed), training));
            Ok(titled(*set, chart.divided(switches.clone())))
        };
        let order = match last {
            1 => String::new(),
            _ => format!(
                " Upright lines mark a change of experience, in the order {}.",
                config.names().join(", ")
            ),
        };
        let caption = format!(
            "Each point scores up to {} test examples and some training examples. An answer is right if all of its \
             tokens are the likeliest; text without answers counts single tokens. Chance is the best constant guess.{order} \
             Start: {}; strategy: {}; replay: {}; seed {}.",
            config.record.test_examples,
            config.start_name(),
            config.strategy.name,
            config.train.replay,
            config.seed
        );
        let mut figure = Figure::new(format!("{}: accuracy and loss over training", self.name()), caption);
        let sets = rows.by("tested_on")?;
        if let [only] = &sets[..] {
            figure.row(175.0, [panel(only, "accuracy")?, panel(only, "loss")?]);
            return Ok(figure);
        }
        let across = sets.len().div_ceil(sets.len().div_ceil(MOST_ACROSS));
        for column in ["accuracy", "loss"] {
            figure.grid(175.0, across, sets.iter().map(|set| panel(set, column)).collect::<Result<_>>()?);
        }
        Ok(figure)
    }
}
