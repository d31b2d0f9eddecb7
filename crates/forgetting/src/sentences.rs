//! The two sentences: what was lost, and where.

use crate::{CircuitEvidence, Evidence, PutBack, Test, TestRow, Trace, Verdict, thresholds::HIDDEN};
use data::analysis::PromptEstimate;

/// More parts than this are counted, not named.
const NAMED_PARTS: usize = 5;

fn shown(value: Option<PromptEstimate>) -> String {
    value.map_or_else(String::new, |value| format!("{:.3}", value.mean))
}

fn percent(share: f64) -> String {
    if share < 0.01 { "under 1%".to_owned() } else { format!("{:.0}%", 100.0 * share) }
}

fn listed(PutBack { parts, .. }: &PutBack) -> String {
    let name = |part: &String| if part.starts_with('L') { part.clone() } else { format!("the {part}") };
    match &Vec::from_iter(parts.iter().map(name))[..] {
        [only] => only.clone(),
        [first @ .., last] if first.len() < NAMED_PARTS => format!("{} and {last}", first.join(", ")),
        all => format!("{} parts", all.len()),
    }
}

fn what_it_finds(row: &TestRow) -> String {
    let (later, control) = (shown(row.later), shown(row.control));
    let found = match row.test {
        Test::Restricted => format!("choosing only among the old answers gives {later}"),
        Test::Probe => format!("a fresh probe reads the answers with an accuracy of {later}"),
        Test::Weights | Test::Circuit => format!("putting a few weights back gives {later}"),
        Test::Relearning => format!("relearning half of the examples gives {later} on the other half"),
    };
    format!("{found}, against {control} for the control")
}

impl Evidence {
    pub(crate) fn sentences(&self, source: &str) -> Vec<String> {
        let accuracy = |verb: &str| {
            let (earlier, later) = (shown(self.earlier_accuracy), shown(self.later_accuracy));
            format!("accuracy on {source} {verb} from {earlier} to {later}")
        };
        let (fall, found) = (accuracy("falls"), self.decisive().map(what_it_finds).unwrap_or_default());
        let what = match self.verdict {
            None => {
                return vec![format!(
                    "There is no verdict, since {}.",
                    self.undefined_because.as_deref().unwrap_or_default()
                )];
            }
            Some(Verdict::Kept) => {
                let nowhere = "No weights need to be put back.".to_owned();
                return vec![format!("The skill is kept: {}.", accuracy("goes")), nowhere];
            }
            Some(Verdict::Hidden) => format!("The skill is hidden, not erased: {fall}, but {found}."),
            Some(Verdict::PartlyHidden) => format!("The skill is partly hidden: {fall}, but {found}."),
            Some(Verdict::Erased) if self.close_to.is_some() => format!(
                "What was lost seems erased: {fall}, and no test clearly brings back a fifth of that loss, but the examples \
                 are too few to be sure."
            ),
            Some(Verdict::Erased) => {
                format!(
                    "What was lost is erased: {fall}, and no test clearly brings back a fifth of that loss."
                )
            }
        };
        // A remnant of an erased skill may still run through the old circuit, which says nothing of the loss.
        let circuit =
            if self.verdict == Some(Verdict::Erased) { String::new() } else { self.circuit_clause() };
        vec![what, format!("{}{circuit}.", self.place())]
    }

    fn place(&self) -> String {
        if let Some(set) = &self.put_back {
            let verb = if set.share > 0.5 { "is spread over" } else { "sits in" };
            return format!(
                "The loss {verb} {} ({} of the weights), whose earlier values give an accuracy of {}",
                listed(set),
                percent(set.share),
                shown(self.row(Test::Weights).later)
            );
        }
        let chance = self.chance.unwrap_or(0.0);
        let is_lost = |point: &&crate::CurvePoint| {
            point.later.high < point.earlier.low
                && point.later.mean - chance < HIDDEN * (point.earlier.mean - chance)
        };
        match self.probes.iter().find(is_lost) {
            _ if self.row(Test::Probe).finds.is_none() => {
                "Where the loss sits is not known, since neither the weights nor the probes could be tested"
                    .to_owned()
            }
            Some(point) if point.after == 0 => "The probes find the loss in the embedding already".to_owned(),
            Some(point) => {
                format!("The probes first find the loss after layer {}, counted from 0", point.after - 1)
            }
            None if self.row(Test::Probe).finds == Some(Trace::Most) => {
                "The probes find no loss at any depth, so it lies in how the answer is read out".to_owned()
            }
            // A small loss, or one among few examples, shows at no depth even if it is there.
            None => "Where the loss sits is not known, since the probes neither bring most of it back nor show it \
                     clearly at any depth"
                .to_owned(),
        }
    }

    fn circuit_clause(&self) -> String {
        let Some(CircuitEvidence { is_faithful: Some(is_faithful), .. }) = self.circuit else {
            return String::new();
        };
        let (row, state) = (self.row(Test::Circuit), if is_faithful { "still" } else { "no longer" });
        format!("; the old circuit is {state} faithful ({}, from {})", shown(row.later), shown(row.earlier))
    }
}

#[test]
fn the_read_out_is_blamed_only_if_a_probe_finds_the_skill() {
    let blames_read_out = |finds| {
        let row = |&test: &Test| TestRow { finds: Some(finds), ..TestRow::not_run(test, "") };
        let evidence = Evidence { tests: Test::ALL.iter().map(row).collect(), ..Evidence::default() };
        evidence.place().contains("read out")
    };
    assert_eq!([Trace::Nothing, Trace::Part, Trace::Most].map(blames_read_out), [false, false, true]);
}
