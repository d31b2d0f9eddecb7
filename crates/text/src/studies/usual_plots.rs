//! The plot that suits each table of a study of text.

use data::Result;
use study::{Plot, Source};

use super::Measure;

pub(super) fn usual_plot(measure: Measure, source: &Source) -> Result<Option<Plot>> {
    let rows = source.table.rows();
    let has_numbers = |column: &&String| rows.numbers(column).is_ok_and(|values| !values.is_empty());
    let defined = source.values.iter().filter(has_numbers).cloned();
    let list = |words: &str| Vec::from_iter(words.split_whitespace().map(String::from));
    let plot = |y: Vec<String>, x: &str, facet: &str| Plot {
        y,
        x: list(x).pop(),
        facet: list(facet),
        ..Plot::default()
    };
    let plot = match measure {
        Measure::Metrics => plot(defined.filter(|metric| !metric.contains("loss")).collect(), "", ""),
        Measure::Accuracy => plot(list("accuracy"), "step", "tested_on"),
        // The user's own signatures come first among a head's scores. Which head learns what depends on the seed.
        Measure::Signatures => {
            Plot { mean_over: list("head"), ..plot(defined.take(1).collect(), "layer", "tested_on") }
        }
        Measure::Training => {
            Plot { mean_over: list("head"), ..plot(defined.take(1).collect(), "step", "tested_on") }
        }
        Measure::Cosine => {
            let ends = rows.groups(&["from", "to"])?.into_iter().map(|(ends, _)| ends);
            // What the second experience did to the first, or else what the only one did.
            let Some(ends) = ends.min_by_key(|ends| *ends != ["after-1", "after-2"]) else { return Ok(None) };
            let filters = vec![format!("from={}", ends[0]), format!("to={}", ends[1])];
            Plot { filters, ..plot(list("attention_cosine"), "layer", "tested_on") }
        }
        Measure::Forgetting | Measure::ForgettingQuick => plot(list("later"), "test", ""),
        Measure::FourierTop => plot(list("top_five_share"), "step", ""),
        Measure::Mastery => plot(list("steps"), "learned", "tested_on"),
        Measure::ChainAccuracy => plot(list("accuracy"), "position", "snapshot"),
        Measure::Carriers => plot(list("followed"), "carrier", "snapshot"),
        Measure::Measures => Plot::of_recorded(source),
        // Each seed learns other frequencies, so their mean shows nothing.
        Measure::Fourier => return Ok(None),
    };
    Ok((!plot.y.is_empty()).then_some(plot))
}
