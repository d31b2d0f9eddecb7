//! Interventions on models whose algorithm is known, because it was planted.

use lego_interp::{
    analysis::{LinearCka, Order, Queries},
    causal::{self, Ablation, By, ChainPairs, Method, Paths, Replace, Selection},
    inspect::Subject,
    model::{Encoder, Mode, NoHook, Part, Recorder, Site},
    store::{Pick, Run},
    task::{Chain, Change, Dataset, Split, Story, StoryName},
};
use ndarray::array;
use proptest::prelude::*;
use serde_json::Value;

use crate::{
    planted::{jumping, looping, on_five_tokens},
    support::{Scratch, TINY, assert_near, cases, config, distance, root, shipped},
};

fn planted(run: &Run) -> Subject<'_> {
    Subject::new(run, Pick::After(1), None).unwrap()
}

/// The (layer, clause) cells with the whole effect; every other must have none.
fn path(subject: &Subject<'_>, pairs: &ChainPairs) -> Vec<(usize, usize)> {
    let rows = causal::patch(subject, pairs, &Selection::stream(subject.config()), By::Clause, Method::Exact)
        .unwrap();
    let whole = |row: &&causal::PatchRow| {
        assert_near(row.effect.unwrap(), row.effect.unwrap().round().clamp(0.0, 1.0), 0.02);
        row.effect.unwrap() > 0.5
    };
    let cells = |rows: &[causal::PatchRow]| {
        rows.iter()
            .filter(whole)
            .map(|row| (row.layer, row.patched[7..].parse().unwrap()))
            .collect::<Vec<_>>()
    };
    let (denoised, noised) = rows.split_at(rows.len() / 2);
    assert_eq!(cells(denoised), cells(noised));
    cells(denoised)
}

#[test]
fn the_verdict_follows_the_algorithm_and_not_the_architecture() {
    let scratch = Scratch::new();
    drop([looping(&scratch, "albert"), looping(&scratch, "bert"), jumping(&scratch)]);
    for (run, verdict) in [
        ("looping-albert --after 1", "loop"),
        ("looping-bert --after 1", "loop"),
        ("jumping --after 1", "shortcut"),
        ("jumping --step 0", "not learned"),
    ] {
        let report = scratch.json(&format!("explain --ckpt {run}"));
        assert_eq!(report["verdict"], verdict, "{run}: {}", report["evidence"]);
        assert!(scratch.read(report["figure"].as_str().unwrap()).contains(verdict));
    }
}

#[test]
fn on_five_tokens_idle_attention_does_not_hide_the_algorithm() {
    let scratch = Scratch::new();
    on_five_tokens(&scratch);
    for (run, verdict, needs_first_clause) in [("looping", "loop", "no"), ("jumping", "shortcut", "yes")] {
        let flags = format!("--ckpt {run}-tokens --after 1");
        let found = scratch.json(&format!("explain {flags}"));
        assert_eq!(
            (&found["verdict"], &found["needs_first_clause"]),
            (&verdict.into(), &needs_first_clause.into()),
            "{}",
            found["evidence"]
        );
        assert_eq!(found["evidence"]["control_accuracy"], 1.0);
        let kept = |more: &str, condition: &str| {
            accuracies(&scratch.json(&format!("ablate {flags} --keep own,previous {more}")), condition)
        };
        let resampled = kept("", "together");
        assert_eq!((resampled[1], resampled[3] == 1.0), (1.0, verdict == "loop"), "{resampled:?}");
        // Neither model reads another clause for a1.
        assert_eq!(kept("", "layer 1")[0], 1.0);
        // Removing the same edges breaks even a1 and a2, which need none of them.
        let removed = kept("--with zero", "together");
        assert!(removed[1] < 0.75, "{removed:?}");
    }
}

#[test]
fn patching_finds_the_planted_path_and_no_other() {
    let scratch = Scratch::new();
    let (looping, jumping) = (looping(&scratch, "albert"), jumping(&scratch));
    let (looping, jumping) = (planted(&looping), planted(&jumping));
    let mut pairs = ChainPairs::new(&looping, Change::Root, 40);
    assert_eq!(path(&looping, &pairs), [(0, 1), (1, 2), (2, 3), (3, 4), (4, 4), (5, 4)]);
    assert_eq!(path(&jumping, &pairs), [(0, 1), (1, 1), (2, 1), (3, 4)]);
    (pairs.change, pairs.clause) = (Change::Relation, 3);
    assert_eq!(path(&looping, &pairs), [(0, 3), (1, 3), (2, 3), (3, 4), (4, 4), (5, 4)]);
    assert_eq!(path(&jumping, &pairs), [(0, 3), (1, 3), (2, 4), (3, 4)]);
    // Matched clause by clause, the order changes nothing in this encoding.
    pairs.change = Change::Order;
    assert_eq!(path(&looping, &pairs), []);
}

#[test]
fn path_patching_finds_the_planted_edges_and_no_other() {
    let scratch = Scratch::new();
    let edges = |run: &Run, input: Part| {
        let rows = causal::patch_paths(
            &planted(run),
            &ChainPairs::new(&planted(run), Change::Root, 20),
            &Paths::to(input),
        )
        .unwrap();
        rows.iter().for_each(|row| assert_near(row.effect, row.effect.round().clamp(0.0, 1.0), 0.02));
        rows[..rows.len() / 2]
            .iter()
            .filter(|row| row.effect > 0.5)
            .map(|row| format!("{} > {}", row.sender, row.receiver))
            .collect::<Vec<_>>()
    };
    let looping = looping(&scratch, "albert");
    assert_eq!(
        edges(&looping, Part::Values),
        ["embedding > attention 1", "feed-forward 1 > attention 2", "feed-forward 2 > attention 3"]
    );
    assert!(edges(&looping, Part::Queries).is_empty() && edges(&looping, Part::Keys).is_empty());
    assert_eq!(edges(&jumping(&scratch), Part::Values), ["embedding > attention 3"]);
}

#[test]
fn probes_interchange_and_rollout_show_one_step_in_each_layer() {
    let scratch = Scratch::new();
    let (looping, jumping) = (looping(&scratch, "albert"), jumping(&scratch));
    let (looping, jumping) = (planted(&looping), planted(&jumping));
    let lens = causal::lens(&looping, 400).unwrap();
    assert_eq!(causal::solved_layers(&lens), [0, 1, 2, 3, 4, 5].map(Some));
    assert!(lens.iter().all(|row| (row.logit_lens == 1.0) == (row.layer + 1 >= row.position)));
    assert_near(lens.iter().map(|row| row.shuffled_probe).sum::<f64>() / lens.len() as f64, 0.5, 0.05);
    assert_eq!(causal::solved_layers(&causal::lens(&jumping, 400).unwrap())[..4], [0, 3, 3, 3].map(Some));
    for row in causal::interchange(&looping, 50).unwrap() {
        assert_eq!(row.accuracy == 1.0, row.layer + 1 == row.clause, "{row:?}");
        assert!(row.layer < row.clause || row.accuracy == 0.0, "{row:?}");
    }
    // Two layers of half staying and half stepping back, then one of half staying and half the root.
    let flow =
        causal::rollout(&jumping, 10).unwrap().clause_matrix(Order::Chain, Queries::default()).unwrap();
    assert_near(flow[[5, 4]] - flow[[2, 4]], 0.25, 1e-3);
    assert_near(flow.row(5).sum(), 1.0, 1e-5);
}

/// The accuracy by position under the named condition.
fn accuracies(report: &Value, condition: &str) -> Vec<f64> {
    let rows = report["results"].as_array().unwrap().iter().filter(|row| row["condition"] == condition);
    rows.map(|row| row["accuracy"].as_f64().unwrap()).collect()
}

#[test]
fn ablations_break_exactly_what_depends_on_them() {
    let scratch = Scratch::new();
    drop([looping(&scratch, "albert"), jumping(&scratch)]);
    let intact = |flags: &str, condition: &str| {
        let found = accuracies(&scratch.json(&format!("ablate --after 1 --ckpt {flags}")), condition);
        found.iter().take_while(|&&accuracy| accuracy == 1.0).count()
    };
    assert_eq!(intact("looping-albert --keep own,previous", "untouched"), 6);
    assert_eq!(intact("looping-albert --keep own,previous", "together"), 6);
    assert_eq!(intact("looping-albert --keep own,previous --by head", "head 1"), 6);
    assert_eq!(intact("looping-albert --cut previous --clause 4", "together"), 3);
    assert_eq!(intact("looping-albert --cut first,back-2,next", "together"), 6);
    assert!(intact("looping-albert --cut first", "random control") < 6);
    assert_eq!(intact("jumping --cut first", "layer 3"), 2);
    assert_eq!(intact("jumping --cut first", "layer 1"), 4);
    // With one pass lost, the loop gets one variable less far.
    assert_eq!(intact("looping-albert --site attention_output --with zero", "layer 2"), 5);
    for with in ["zero", "mean", "resample"] {
        assert_eq!(
            intact(
                &format!("looping-albert --site residual --layer 2 --by clause --with {with}"),
                "clause 3"
            ),
            2,
            "{with}"
        );
    }
}

#[test]
fn a_mean_or_resampled_value_goes_to_the_same_clause() {
    // Layer 1's pattern is the same on every chain once it is put in chain order, so nothing may change.
    let scratch = Scratch::new();
    let run = looping(&scratch, "albert");
    for ablation in [Ablation::Mean, Ablation::Resample] {
        let rows = causal::ablate(
            &planted(&run),
            &Selection::named("pattern", &[], run.config()).unwrap(),
            ablation,
            By::Layer,
            400,
        )
        .unwrap();
        assert!(rows.len() == 7 * 6 && rows.iter().all(|row| row.accuracy == 1.0), "{ablation}");
    }
}

#[test]
fn a_whole_stream_gives_the_donors_logits_and_a_runs_own_changes_nothing() {
    for (arch, inputs) in [("bert", 1), ("bert", 8), ("albert", 1), ("albert", 8)] {
        let config = config(&format!("{TINY} model.arch={arch} model.init_std=0.5"));
        let encoder =
            Encoder::new(&lego_interp::model::Weights::random(&config.shape(), 1), tch::Device::Cpu).unwrap();
        let chains = config.test_chains("1", 6).unwrap();
        let (clean, corrupt): (Vec<Chain>, Vec<Chain>) =
            (0..inputs).map(|index| chains.pair(index, Change::Root, 2).unwrap()).unzip();
        let [clean, corrupt] = [clean, corrupt]
            .map(|chains| encoder.input(&config.vocabulary().encode(&chains).unwrap()).unwrap());
        let plain = |input| encoder.forward(input, Mode::Eval, &mut NoHook).unwrap();
        let at = |input, site| encoder.trace(input, &[site]).unwrap().remove(0);
        assert!(distance(&plain(&clean), &plain(&corrupt)) > 1e-3);
        for site in [Site::stream(1), Site::stream(4)] {
            let (mut hook, earlier) =
                (Replace::new().all(site, at(&clean, site)), Site::Layer(1, Part::Pattern));
            assert!(distance(&hook.run(&encoder, &corrupt).unwrap(), &plain(&clean)) < 1e-5);
            let mut recorder = Recorder::new(&[earlier]);
            let mut both = |site, tensor| {
                lego_interp::model::Hook::visit(
                    &mut recorder,
                    site,
                    lego_interp::model::Hook::visit(&mut hook, site, tensor)?,
                )
            };
            drop(encoder.forward(&corrupt, Mode::Eval, &mut both).unwrap());
            assert!(recorder.get(earlier).unwrap().equal(&at(&corrupt, earlier)));
        }
        let sites = Part::ALL.iter().flat_map(|&part| Site::in_every_layer(part, 4));
        let mut own = sites.fold(Replace::new(), |hook, site| hook.all(site, at(&corrupt, site)));
        assert!(distance(&own.run(&encoder, &corrupt).unwrap(), &plain(&corrupt)) < 1e-5);

        let error =
            |site, tensor| Replace::new().all(site, tensor).run(&encoder, &corrupt).unwrap_err().to_string();
        assert!(error(Site::stream(99), at(&clean, Site::stream(1))).contains("1 to 4"));
        let message = error(Site::stream(1), at(&clean, Site::stream(1)).narrow(1, 0, 1));
        assert!(
            message.contains(&format!("[{inputs}, 1, 16]"))
                && message.contains(&format!("[{inputs}, 6, 16]")),
            "{message}"
        );
    }
}

#[test]
fn sweeps_and_paths_match_pytorch_hooks_on_transformers() {
    let expected: Value =
        serde_json::from_slice(&std::fs::read(root().join("tests/fixtures/patching.json")).unwrap()).unwrap();
    for (name, expected) in expected.as_object().unwrap() {
        let run = shipped(name);
        let subject = Subject::new(&run, Pick::Last, None).unwrap();
        let mut pairs = ChainPairs::new(&subject, Change::Root, 24);
        pairs.directions.truncate(1);
        let rows =
            causal::patch(&subject, &pairs, &Selection::stream(run.config()), By::Clause, Method::Both)
                .unwrap();
        let paths = causal::patch_paths(&subject, &pairs, &Paths::to(Part::Values)).unwrap();
        let paths = paths.iter().filter(|row| row.sender.starts_with("attention")).map(|row| row.effect);
        let found = [
            rows.iter().filter_map(|row| row.effect).collect(),
            rows.iter().filter_map(|row| row.attribution).collect(),
            Vec::from_iter(paths),
        ];
        for (key, found) in ["effect", "attribution", "paths"].into_iter().zip(found) {
            let expected: Vec<f64> = serde_json::from_value(expected[key].clone()).unwrap();
            assert_eq!(found.len(), expected.len());
            found.into_iter().zip(expected).for_each(|(found, expected)| assert_near(found, expected, 1e-4));
        }
    }
}

#[test]
fn a_swap_restores_what_was_broken_and_nothing_else_does() {
    let scratch = Scratch::new();
    let run = looping(&scratch, "albert");
    let mut broken = planted(&run).weights().clone();
    broken.get_mut("block1.key.weight").unwrap().fill(0.0);
    lego_interp::store::write_weights(&scratch.path("looping-albert/step-2/model.safetensors"), &broken)
        .unwrap();
    let report = scratch.json("forgetting --ckpt looping-albert");
    assert_eq!(report["smallest_swap"], "attention");
    for swap in report["swaps"].as_array().unwrap() {
        assert_eq!(
            swap["accuracy"] == 1.0,
            swap["restored"].as_str().unwrap().contains("attention"),
            "{swap}"
        );
    }
    let whole = report["transplants"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["accuracy"] == 1.0 && row["direction"] == "earlier into later");
    assert_eq!(
        Vec::from_iter(whole.map(|row| row["site"].as_str().unwrap())),
        ["stream 3", "stream 4", "stream 5", "patterns"]
    );
    assert_near(report["drift"][0]["cka"].as_f64().unwrap(), 1.0, 1e-9);
    assert!(
        report["drift"][5]["cka"].as_f64().unwrap() < 0.95
            && report["drift"][5]["later_probe"].as_f64().unwrap() < 0.9
    );
}

#[test]
fn cka_ignores_rotation_scale_and_shift_and_is_a_squared_correlation_in_one_unit() {
    let cka = |a: ndarray::Array2<f32>, b: ndarray::Array2<f32>| {
        let mut cka = LinearCka::new(a.ncols(), b.ncols());
        (0..a.nrows()).for_each(|row| {
            cka.add(a.slice(ndarray::s![row..=row, ..]), b.slice(ndarray::s![row..=row, ..])).unwrap()
        });
        cka.value()
    };
    let points = array![[1.0, 0.0], [0.0, 2.0], [3.0, 1.0], [-1.0, 5.0]];
    assert_near(cka(points.clone(), points.dot(&array![[3.0, 4.0], [-4.0, 3.0]]) + 7.0).unwrap(), 1.0, 1e-9);
    assert_near(cka(array![[1.0], [2.0], [3.0]], array![[1.0], [3.0], [2.0]]).unwrap(), 0.25, 1e-9);
    assert_eq!(cka(points, ndarray::Array2::from_elem((4, 1), 0.3)), None);
}

#[test]
fn nothing_that_matches_nothing_passes_for_a_zero_effect() {
    let scratch = Scratch::new();
    for (flags, words) in [
        ("ablate --site residuals", "did you mean `residual`"),
        ("ablate --layer 7", "1 to 6"),
        ("ablate --layer 0", "1 to 6"),
        ("ablate --head 2", "1 to 1"),
        ("ablate --site residual --head 1", "has no heads"),
        ("ablate --site embedding --layer 1", "in no layer"),
        ("ablate --role operand", "has no role"),
        ("ablate --cut back-6", "no `back-6` edge"),
        ("ablate --cut prevous", "did you mean `previous`"),
        ("ablate --cut previous --clause 1", "removes no edge"),
        ("ablate --inputs 0", "must be 1 to"),
        ("patch --clause 7", "1 to 6"),
        ("patch --by head", "has no heads"),
        ("patch --target 9", "1 to 6"),
        ("patch --change relation --at 5", "no bearing on a4"),
        ("patch --change relation --at 1", "only clauses 2 to 6"),
        ("patch --at 3", "add --change relation"),
        ("patch --path-to keys --by role", "by layer or by head"),
        ("patch --path-to pattern", "queries, keys or values"),
        ("patch --path-to keys --layer 4 --to-layer 2", "later layer"),
        ("patch --inputs 100001", "past the limit of 100000"),
        ("patch --span changed", "--span is for pairs of prompts"),
        ("patch --path-to keys --site values", "--site plays no part in --path-to"),
        ("patch --to-head 1", "--to-head means nothing without --path-to"),
        ("ablate --cut first --keep own", "not both"),
        ("ablate --cut first --site values", "--site plays no part"),
        ("lens --direct", "--direct is for pairs of prompts"),
        ("circuit --seed 2", "--seed is for pairs of prompts"),
        ("forgetting --from 2 --after 1", "does not come after"),
    ] {
        scratch.fails(&format!("{flags} --ckpt run7"), 2, &[words]);
    }
    scratch.fails("patch --ckpt run7 --step 0", 1, &["does not answer a4"]);
}

#[test]
fn results_that_could_mislead_come_with_a_warning() {
    let scratch = Scratch::new();
    scratch.train("joined", &format!("{TINY} task.story=full"));
    let warnings = |line: &str| scratch.json(&format!("{line} --inputs 32"))["warnings"].to_string();
    assert_eq!(warnings("patch --ckpt run7"), "[]");
    assert!(warnings("patch --ckpt run7 --target 6").contains("right about a6 on only"));
    assert!(warnings("interchange --ckpt run7 --after 2 --on 1").contains("right about a4 on only 0.0"));
    assert!(warnings("explain --ckpt joined").contains("Only 0.5"));
    let one = scratch.json("ablate --ckpt run7 --site residual --layer 6 --inputs 1");
    assert!(one["results"][9]["loss"].as_f64().unwrap() > 0.3, "an input is not its own mean");
}

#[test]
fn a_model_that_the_cut_merely_breaks_is_no_shortcut() {
    let scratch = Scratch::new();
    let mut signs = causal::explain(&planted(&jumping(&scratch)), 64).unwrap().evidence;
    assert_eq!((signs.verdict(), signs.control_accuracy), (causal::Algorithm::Shortcut, Some(1.0)));
    signs.control_accuracy = Some(0.5);
    assert_eq!(signs.verdict(), causal::Algorithm::Mixed);
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn a_pair_differs_in_one_thing_and_stays_on_the_graph(seed: u64, change in prop::sample::select(Change::ALL), clause in 2..=5usize) {
        let story = Story::new(StoryName::Full);
        let graph = &story.test_sets[0].graph;
        let (a, b) = Dataset::new(&story, graph, Split::Test, seed, 5).unwrap().pair(3, change, clause).unwrap();
        let factors = Vec::from_iter((1..=5).filter(|at| a.factors()[at - 1] != b.factors()[at - 1]));
        let expected = match change {
            Change::Root => vec![1],
            Change::Relation => vec![clause],
            _ => Vec::new(),
        };
        prop_assert_eq!((factors, a.variables() != b.variables(), a.shown() != b.shown()), (expected, change == Change::Letters, change == Change::Order));
        prop_assert!((1..5).all(|at| graph.edges().any(|edge| edge == (b.values()[at - 1], b.factors()[at]))));
    }
}
