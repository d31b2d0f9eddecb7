//! The figure of a trained dictionary beside its baselines.

use std::collections::BTreeMap;

use figure::{
    Figure,
    bars::Bars,
    chart::Chart,
    page::titled,
    series::{Datum, Mark, Series},
    style::{BLUE, Dash, GREY, ORANGE},
};
use interp::dictionary::Fit;

/// The width of a bin of frequencies, in powers of ten.
const BIN: f64 = 0.2;

/// The dictionary, or one baseline.
pub struct FitBar {
    pub name: &'static str,
    pub fit: Fit,
    /// The tokens trained on so far, and the variance explained in training. It is empty for an untrained baseline.
    pub curve: Vec<(u64, f64)>,
}

/// The dictionary's bar comes first. `frequencies` has each feature's share of the tokens.
pub fn dictionary_figure([title, caption]: [&str; 2], bars: &[FitBar], frequencies: &[f64]) -> Figure {
    let (mut variance, mut loss) =
        (Bars::new("variance explained", 1.0), Bars::new("added loss (nats)", 0.0));
    let mut training = Chart::new("tokens trained on (millions)", "variance explained").of_shares();
    for (index, FitBar { name, fit, curve }) in bars.iter().enumerate() {
        let color = if index == 0 {
            BLUE
        } else if curve.is_empty() {
            GREY
        } else {
            ORANGE
        };
        variance.add(*name, fit.variance_explained, color);
        loss.add_estimate(*name, fit.added_loss, color);
        // The first steps may explain less than the mean does.
        let point = |&(tokens, explained): &(u64, f64)| Datum::plain(tokens as f64 / 1e6, explained.max(0.0));
        if !curve.is_empty() {
            training.add(Series::new(
                *name,
                color,
                Mark::Line(Dash::Solid),
                curve.iter().map(point).collect(),
            ));
        }
    }
    let mut bins = BTreeMap::<i64, f64>::new();
    for frequency in frequencies.iter().filter(|&&frequency| frequency > 0.0) {
        *bins.entry((frequency.log10() / BIN).ceil() as i64).or_default() += 1.0;
    }
    let bins = bins.into_iter().map(|(bin, count)| Datum::plain((bin as f64 - 0.5) * BIN, count));
    let mut histogram = Chart::new("log10 of the share of tokens", "features").histogram(BIN);
    histogram.add(Series::new("", BLUE, Mark::Bars, bins.collect()));

    let (fit, mut figure) = (bars[0].fit, Figure::new(title, caption));
    let held_out = [
        titled("Held-out reconstruction", variance).filter(|_| fit.variance_explained.is_finite()),
        titled("Held-out cost to the model", loss).filter(|_| fit.added_loss.mean.is_finite()),
    ];
    figure.row(Bars::height(bars.len()), held_out);
    figure.row(170.0, [titled("Training", training), titled("How often each feature is active", histogram)]);
    figure
}
