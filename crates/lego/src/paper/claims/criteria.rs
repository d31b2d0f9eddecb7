//! What each claim of Redman, Johnson and Robinson (arXiv 2605.05495) has to pass.

use super::{
    Evidence,
    evidence::Bound::{Above, Below, Between},
    follow_up::followed_up,
    quantities::LEARNED,
    sample::{Sample, Studies},
};
use crate::{config::AidsConfig, studies::Measure};
use data::{
    Result,
    analysis::{kendall_tau, range::CORRELATION},
};

/// Halfway from a flip-flop's chance level to perfect.
const GENERALISES: f64 = 0.75;
const NEAR_CHANCE: f64 = 0.65;
/// A difference in accuracy smaller than this counts as none.
const SAME: f64 = 0.05;
/// Attention counts as concentrated above this many times the uniform level.
const CONCENTRATED: f64 = 1.4;
/// A rise with depth counts as steady above this rank correlation.
const STEADY: f64 = 0.5;

pub(super) const MODELS: [(&str, &str); 2] = [("ALBERT", "arch=albert"), ("BERT", "arch=bert")];
pub(super) const ALBERT: &str = MODELS[0].1;
pub(super) const BERT: &str = MODELS[1].1;
/// The full-depth models, and beside them the minimal ones on five tokens.
const DEEP: [&str; 2] = ["deep", "tokens"];
/// The minimal models, in both encodings.
const MINIMAL: [&str; 2] = ["minimal", "tokens"];
/// Two layers learn slowest, so their tests have a study at the preset's own rate, twice the sweep's.
const TWO_LAYERS: &str = "two-layers";

pub(super) type Tests = Result<Vec<Evidence>>;

pub(super) struct Criterion {
    pub claim: &'static str,
    pub paper: &'static str,
    /// Only unaided runs in the `tokens` encoding can confirm it, though `compact` can refute it.
    pub needs_tokens: bool,
    pub tests: fn(&Studies<'_>) -> Tests,
}

pub(super) const fn claim(
    claim: &'static str,
    paper: &'static str,
    tests: fn(&Studies<'_>) -> Tests,
) -> Criterion {
    Criterion { claim, paper, needs_tokens: false, tests }
}

pub(super) const CRITERIA: [Criterion; 16] = [
    claim("Both models learn a4 in experience 1", "about 100% (Fig. 2)", both_learn),
    claim(
        "ALBERT generalises to a5 and a6; BERT does not",
        "BERT near 50% (Fig. 2, 3B, 3F)",
        only_albert_generalises,
    ),
    claim("ALBERT generalises better with each experience", "rises (Fig. 2)", generalisation_rises),
    claim("ALBERT has the stronger forward transfer", "stronger (Fig. 2, 3C, 3G)", albert_transfers_more),
    claim("Both models forget without replay", "nearly 0% (Fig. 2, 3D, 3H)", both_forget),
    claim(
        "Two layers are enough for BERT to learn a4, given heads",
        "learned (Fig. 3A)",
        shallow_bert_learns,
    ),
    claim("ALBERT needs 4 layers for a4, and 6 for a5", "4 and 6 layers (Fig. 3E, 3F)", albert_needs_depth),
    claim(
        "ALBERT's later layers look at the previous clause more than BERT's",
        "more (Fig. 4A, 4C)",
        albert_loops,
    ),
    claim("ALBERT looks at the previous clause more after experience 2", "grows (Fig. 4B, 4C)", loop_grows),
    Criterion {
        needs_tokens: true,
        ..claim(
            "Only BERT's later layers fix on one token of the first clause",
            "one token (Fig. 4D, 4E)",
            bert_takes_a_shortcut,
        )
    },
    claim(
        "BERT's shortcut outlasts experience 2, a little weaker",
        "slightly reduced (Fig. 4E)",
        shortcut_persists,
    ),
    claim(
        "1% replay stops forgetting, at no cost to transfer or generalisation",
        "nearly none (Fig. 5A-C)",
        replay_protects,
    ),
    claim(
        "10% replay keeps attention more alike across experiences",
        "higher cosine (Fig. 5D, 5E)",
        replay_holds_attention,
    ),
    claim(
        "ALBERT's a5 on the full task: no replay, replay, trained on it",
        "35%, 60%, 85% (Fig. 6)",
        composition_levels,
    ),
    claim(
        "Incremental training matches full training for ALBERT only",
        "similar; lower for BERT (Fig. 6)",
        incremental_matches,
    ),
    claim(
        "Depth helps ALBERT steadily, but not BERT, which can fail at 12 layers",
        "1 seed of 4 fails (Fig. 2, 3)",
        depth_helps_albert,
    ),
];

/// Runs `tests` on each item, and concatenates the evidence.
pub(super) fn each<T>(things: impl IntoIterator<Item = T>, tests: impl Fn(T) -> Tests) -> Tests {
    Ok(things.into_iter().map(tests).collect::<Result<Vec<_>>>()?.concat())
}

fn both_learn(studies: &Studies<'_>) -> Tests {
    each(DEEP, |study| {
        each(MODELS, |(name, model)| {
            let a4 = studies.window(study, model, (1, "1"), "4")?;
            Ok(vec![Evidence::level(format!("{name} a4"), &a4, Above(1.0 - SAME))])
        })
    })
}

fn only_albert_generalises(studies: &Studies<'_>) -> Tests {
    let levels = |study, (name, model), bounds: [_; 2]| {
        each(["5", "6"].into_iter().zip(bounds), |(position, bound)| {
            let accuracy = studies.window(study, model, (3, "3"), position)?;
            Ok(vec![Evidence::level(format!("{name} a{position}, experience 3"), &accuracy, bound)])
        })
    };
    each(DEEP, |study| {
        let albert = |study| levels(study, MODELS[0], [Above(GENERALISES), Above(0.6)]);
        Ok([followed_up(studies, study, albert)?, levels(study, MODELS[1], [Below(NEAR_CHANCE); 2])?]
            .concat())
    })
}

fn generalisation_rises(studies: &Studies<'_>) -> Tests {
    let tests = |study| {
        let level =
            |experience: usize| studies.window(study, ALBERT, (experience, &experience.to_string()), "5|6");
        each([2, 3], |later| {
            let quantity = format!("mean of a5 and a6, experience {later} minus {}", later - 1);
            Ok(vec![Evidence::level(quantity, &level(later)?.minus(level(later - 1)?), Above(0.0))])
        })
    };
    each(DEEP, |study| followed_up(studies, study, tests))
}

fn albert_transfers_more(studies: &Studies<'_>) -> Tests {
    each(["deep", "minimal", "tokens"], |study| {
        let transfer =
            |model| studies.metric(study, model, "forward_transfer").map(|sample| sample.map(f64::log10));
        let (albert, bert) = (transfer(ALBERT)?, transfer(BERT)?);
        let reason = AidsConfig::why_no_transfer(&albert.origin.aids);
        let undefined = reason.map(|reason| format!(" (undefined: {reason})")).unwrap_or_default();
        let quantity = format!("log10 transfer, ALBERT minus BERT{undefined}");
        Ok(vec![Evidence::difference(quantity, &albert, &bert, Above(0.0))])
    })
}

fn both_forget(studies: &Studies<'_>) -> Tests {
    each(["deep", "minimal", "tokens"], |study| {
        each(MODELS, |(name, model)| {
            let left = studies.window(study, model, (2, "1"), "4")?;
            Ok(vec![Evidence::level(format!("{name} a4 of experience 1, after 2"), &left, Below(0.1))])
        })
    })
}

fn shallow_bert_learns(studies: &Studies<'_>) -> Tests {
    let heads = studies.axis(TWO_LAYERS, "heads")?.last().copied().unwrap_or_default();
    let accuracy = studies.metric(TWO_LAYERS, &format!("{BERT} heads={heads}"), "task_accuracy")?;
    Ok(vec![Evidence::level("a4 with 2 layers and the most heads", &accuracy, Above(LEARNED))])
}

fn albert_needs_depth(studies: &Studies<'_>) -> Tests {
    let (a4, a5) = (("a4", "task_accuracy"), ("a5", "generalization_accuracy"));
    let tests = [
        (a4, 2, Below(LEARNED)),
        (a4, 4, Above(LEARNED)),
        (a5, 4, Below(GENERALISES)),
        (a5, 6, Above(GENERALISES)),
    ];
    each(tests, |((name, metric), layers, bound)| {
        let accuracy = match layers {
            2 => studies.metric(TWO_LAYERS, ALBERT, metric)?,
            _ => studies.metric("sweep", &format!("{ALBERT} layers={layers}"), metric)?,
        };
        Ok(vec![Evidence::level(format!("{name} with {layers} layers, mean over heads"), &accuracy, bound)])
    })
}

fn albert_loops(studies: &Studies<'_>) -> Tests {
    each(MINIMAL, |study| {
        let (albert, bert) =
            (studies.previous_clause(study, ALBERT, 1)?, studies.previous_clause(study, BERT, 1)?);
        Ok(vec![Evidence::difference(
            "previous-clause mass, layers 4-6, ALBERT minus BERT",
            &albert,
            &bert,
            Above(0.0),
        )])
    })
}

fn loop_grows(studies: &Studies<'_>) -> Tests {
    each(MINIMAL, |study| {
        let growth =
            studies.previous_clause(study, ALBERT, 2)?.minus(studies.previous_clause(study, ALBERT, 1)?);
        Ok(vec![Evidence::level(
            "previous-clause mass, layers 4-6, after 2 minus after 1",
            &growth,
            Above(0.0),
        )])
    })
}

fn bert_takes_a_shortcut(studies: &Studies<'_>) -> Tests {
    let peak = |study, (name, model), bound| {
        let quantity = format!("{name} peak concentration / uniform, layers 4-6");
        Ok(vec![Evidence::level(quantity, &studies.shortcut(study, model, 1)?, bound)])
    };
    each(MINIMAL, |study| {
        let bert = followed_up(studies, study, |study| peak(study, MODELS[1], Above(CONCENTRATED)))?;
        Ok([peak(study, MODELS[0], Below(CONCENTRATED))?, bert].concat())
    })
}

fn shortcut_persists(studies: &Studies<'_>) -> Tests {
    let tests = |study| {
        let after = studies.shortcut(study, BERT, 2)?;
        Ok(vec![
            Evidence::level("peak concentration / uniform after 2", &after, Above(1.2)),
            Evidence::level(
                "the same, minus that after 1",
                &after.minus(studies.shortcut(study, BERT, 1)?),
                Below(0.0),
            ),
        ])
    };
    each(MINIMAL, |study| followed_up(studies, study, tests))
}

fn replay_protects(studies: &Studies<'_>) -> Tests {
    each(MODELS, |(name, model)| {
        let with =
            |replay: &str, metric| studies.metric("replay", &format!("{model} replay={replay}"), metric);
        let transfer = |replay| with(replay, "forward_transfer").map(|sample| sample.map(f64::log2));
        let a5 = |replay| with(replay, "generalization_accuracy");
        Ok(vec![
            Evidence::level(
                format!("{name} maintenance"),
                &with("0.01", "performance_maintenance")?,
                Above(-SAME),
            ),
            Evidence::level(
                format!("{name} log2 transfer, 1% minus none"),
                &transfer("0.01")?.minus(transfer("0")?),
                Above(-1.0),
            ),
            Evidence::level(format!("{name} a5, 1% minus none"), &a5("0.01")?.minus(a5("0")?), Above(-SAME)),
        ])
    })
}

fn replay_holds_attention(studies: &Studies<'_>) -> Tests {
    each(MODELS, |(name, model)| {
        let filter = |replay| format!("{model} replay={replay} from=after-1 to=after-2 tested_on=1");
        let cosine = |replay| studies.sample("replay", Measure::Cosine, &filter(replay), "attention_cosine");
        Ok(vec![Evidence::level(
            format!("{name} cosine over layers, 10% minus none"),
            &cosine("0.1")?.minus(cosine("0")?),
            Above(0.0),
        )])
    })
}

fn composition_levels(studies: &Studies<'_>) -> Tests {
    let tests = [
        ("compositional", Between(0.25, 0.45)),
        ("replay-10", Between(0.5, 0.7)),
        ("full", Between(0.75, 0.95)),
    ];
    each(tests, |(condition, bound)| {
        let a5 = studies.full_task("composition", ALBERT, condition)?;
        Ok(vec![Evidence::level(format!("a5, {condition}"), &a5, bound)])
    })
}

fn incremental_matches(studies: &Studies<'_>) -> Tests {
    let gap = |study, (name, model), bound| {
        let a5 = |condition| studies.full_task(study, model, condition);
        let gap = a5("incremental")?.minus(a5("full")?);
        Ok(vec![Evidence::level(format!("{name} a5, incremental minus full"), &gap, bound)])
    };
    let bert = followed_up(studies, "composition", |study| gap(study, MODELS[1], Below(-SAME)))?;
    Ok([gap("composition", MODELS[0], Above(-SAME))?, bert].concat())
}

fn depth_helps_albert(studies: &Studies<'_>) -> Tests {
    let mut tests =
        each(MODELS.into_iter().zip([Above(STEADY), Below(STEADY)]), |((name, model), bound)| {
            let a5 = |layers| {
                studies.metric("sweep", &format!("{model} layers={layers}"), "generalization_accuracy")
            };
            let by_depth =
                studies.axis("sweep", "layers")?.into_iter().map(a5).collect::<Result<Vec<_>>>()?;
            let trend = |a5: &[f64]| {
                kendall_tau(&a5.iter().zip(0..).map(|(&a5, rank)| (f64::from(rank), a5)).collect::<Vec<_>>())
            };
            Ok(vec![Evidence::level(
                format!("{name} Kendall tau of a5 with depth"),
                &Sample::combine(&by_depth, CORRELATION, trend),
                bound,
            )])
        })?;
    let mut collapses = vec![studies.collapses("deep", BERT)?];
    for heads in studies.axis("sweep", "heads")? {
        collapses.push(studies.collapses("sweep", &format!("{BERT} layers=12 heads={heads}"))?);
    }
    let count = Evidence::count("12-layer BERTs that learn experience 1 and fail a later one", &collapses);
    tests.push(Evidence { study: "deep and sweep", ..count });
    Ok(tests)
}
