//! Sentences and numbers that several reports share.

use serde_json::{Value, json};

use crate::jobs::common::text::quoted;
use data::analysis::PromptEstimate;
use hub::Checkpoint;
use interp::{
    causal::{Objective, Untouched},
    prompts::{Corruption, PairSet},
};

pub const BY_ATTRIBUTION: &str = " Effects are estimated by attribution under RelP's rules; the highest and the lowest are then measured exactly.";

/// For a caption: a sentence that names the chosen layers or heads, say. Nothing if the list is empty.
pub fn only<T: ToString>(what: &str, chosen: &[T]) -> String {
    match chosen {
        [] => String::new(),
        _ => format!(" Only {what} {}.", Vec::from_iter(chosen.iter().map(T::to_string)).join(", ")),
    }
}

pub fn warning_lines(warnings: &[String]) -> String {
    warnings.iter().map(|warning| format!("\nWarning: {warning}")).collect()
}

/// An objective as it reads in a sentence.
pub fn in_words(objective: Objective) -> String {
    match objective {
        Objective::Kl => "KL divergence from the clean run".to_owned(),
        Objective::Custom => "custom objective".to_owned(),
        Objective::LogProbability => "log-probability".to_owned(),
        other => other.name().replace('-', " "),
    }
}

pub fn interval(low: Option<f64>, high: Option<f64>) -> String {
    low.zip(high)
        .map_or("-".to_owned(), |(low, high)| format!("[{low:.3}, {high:.3}]").replace("-0.000", "0.000"))
}

/// A value, with its interval if it has one.
pub fn estimate(PromptEstimate { mean, low, high, .. }: PromptEstimate) -> String {
    format!("{mean:.3} {}", interval(low, high)).trim_end_matches(" -").replace("-0.000", "0.000")
}

pub fn describe_untouched(objective: Objective, untouched: &Untouched) -> String {
    let verb = if untouched.has_incorrect { "preferred" } else { "the likeliest" };
    let (mut values, mut shares) = (
        format!("{} on clean prompts", estimate(untouched.clean)),
        format!("{:.0}%", 100.0 * untouched.accuracy),
    );
    if untouched.corruption != Corruption::Missing {
        let corrupted =
            if untouched.corruption == Corruption::Prompt { "on corrupted ones" } else { "with the noise" };
        values += &format!(" and {} {corrupted}", estimate(untouched.corrupted));
        shares += &format!(" and {:.0}%", 100.0 * untouched.corrupted_accuracy);
    }
    format!("Untouched, the {} is {values}; the correct answer is {verb} on {shares}.", in_words(objective))
}

/// The first pair's tokens and answers, as lines of text and for JSON.
pub fn first_pair(checkpoint: &Checkpoint, pairs: &PairSet) -> (String, Value) {
    let first = &pairs.pairs[0];
    let [clean, corrupted] = [first.clean.tokens(), first.corrupted.tokens()];
    let [correct, incorrect] = first.first_answers().map(|ids| match ids[..] {
        [id] => vec![checkpoint.class_name(id)],
        _ => checkpoint.readable(&ids),
    });
    let joined =
        |tokens: &[String]| Vec::from_iter(tokens.iter().map(|token| format!("{token:?}"))).join(" ");
    let (mut text, mut json) = (
        format!("The first pair:\n  clean      {}", quoted(checkpoint, clean)),
        json!({ "clean": checkpoint.readable(clean) }),
    );
    match first.corruption {
        Corruption::Prompt => {
            text += &format!("\n  corrupted  {}", quoted(checkpoint, corrupted));
            json["corrupted"] = json!(checkpoint.readable(corrupted));
        }
        Corruption::Noise(noise) => {
            let noised = Vec::from_iter(first.spans[noise.span].iter().map(|&index| clean[index]));
            text += &format!("\n  noised     {}", quoted(checkpoint, &noised));
            json["noised"] = json!(checkpoint.readable(&noised));
        }
        Corruption::Missing => {}
    }
    text += &format!("\n  correct {}", joined(&correct));
    json["correct"] = json!(correct);
    if !incorrect.is_empty() {
        text += &format!(", incorrect {}", joined(&incorrect));
        json["incorrect"] = json!(incorrect);
    }
    (text, json)
}
