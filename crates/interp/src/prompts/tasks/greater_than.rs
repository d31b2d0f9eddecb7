//! Greater-than (Hanna et al., arXiv 2305.00586). In the corrupted prompt the period starts in the year 01.

use rand::{Rng, RngExt};

use super::{TextPair, Wording};

const EVENTS: &[&str] = &[
    "war",
    "siege",
    "journey",
    "reign",
    "famine",
    "feud",
    "voyage",
    "trial",
    "alliance",
    "dispute",
    "marriage",
    "project",
    "campaign",
    "occupation",
    "rivalry",
    "decline",
    "expansion",
    "partnership",
    "construction",
    "rebellion",
];

pub(super) fn draw(wording: &Wording<'_>, random: &mut impl Rng) -> Option<TextPair> {
    let event = wording.word(EVENTS, random)?;
    let (century, start): (u32, u32) = (random.random_range(11..=17), random.random_range(2..=98));
    let (opening, ending) = (format!(" lasted from the year {century}"), format!(" to the year {century}"));
    // A year must be its century's tokens and then more, or the model has never seen it as the prompt splits it.
    let stem = (wording.encode)(&format!(" {century}"));
    let [year, first] = [start, 1].map(|year| (wording.encode)(&format!(" {century}{year:02}")));
    if wording.mask.is_some()
        || !year.starts_with(&stem)
        || !first.starts_with(&stem)
        || year.len() != first.len()
    {
        return None;
    }
    let [(clean, spans), (corrupted, _)] = [start, 1].map(|year| {
        let year = format!("{year:02}");
        wording.write(
            &[("", "The "), ("event", event), ("", &opening), ("start year", &year), ("", &ending)],
            "",
        )
    });
    let answers = [start + 1..=99, 0..=start].map(|years| years.map(|year| format!("{year:02}")).collect());
    Some(TextPair { prompts: [clean, corrupted], answers, spans, ..TextPair::default() })
}
