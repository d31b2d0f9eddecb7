//! What each strategy does to a whole run. Their losses are tested beside their code.

use lego_interp::{
    inspect::Subject,
    store::{Pick, Run},
};

use crate::{
    resume::assert_resumes_exactly,
    support::{Scratch, TINY, files, flags, root},
};

const ALL: [&str; 7] = [
    "joint",
    "reservoir strategy.memory=30",
    "lwf",
    "der strategy.memory=30",
    "ewc strategy.samples=8 strategy.decay=0.5",
    "attention",
    "generative strategy.samples=20",
];

pub fn weights(run: &Run, after: usize) -> Vec<f32> {
    run.weights(run.snapshot(Pick::After(after)).unwrap()).unwrap().values().to_vec()
}

#[test]
fn every_strategy_resumes_exactly_on_both_engines() {
    for strategy in ALL {
        for engine in ["fused", "libtorch"] {
            let settings = format!(
                "{TINY} model.dropout=0.1 record.capture=false compute.engine={engine} strategy.name={strategy}"
            );
            assert_resumes_exactly(&settings, &[1, 12, 13, -20, 24, 30]);
        }
    }
}

#[test]
fn a_strategy_acts_from_experience_2_on_and_alike_on_both_engines() {
    let (scratch, settings) = (
        Scratch::new(),
        format!("{TINY} train.optimizer=sgd train.lr=0.1 train.warmup_steps=0 record.capture=false"),
    );
    let plain = scratch.train("plain", &settings);
    let distance =
        |a: Vec<f32>, b: Vec<f32>| a.iter().zip(b).fold(0.0, |most: f32, (a, b)| most.max((a - b).abs()));
    for (index, strategy) in ALL.into_iter().enumerate() {
        let [fused, libtorch] = ["auto", "libtorch"].map(|engine| {
            scratch.train(
                &format!("{engine}{index}"),
                &format!("{settings} compute.engine={engine} strategy.name={strategy}"),
            )
        });
        assert_eq!(fused.provenance()[0].engine, plain.provenance()[0].engine);
        assert_eq!(weights(&fused, 1) == weights(&plain, 1), strategy != "joint", "{strategy}");
        let effect = distance(weights(&fused, 2), weights(&plain, 2));
        assert!(
            effect > 1e-3 && distance(weights(&fused, 2), weights(&libtorch, 2)) < effect / 20.0,
            "{strategy}: {effect}"
        );
    }
}

#[test]
fn replay_of_any_kind_keeps_what_fine_tuning_loses() {
    let scratch = Scratch::new();
    let short = "model.layers=2 model.width=32 task.length=3 task.train_length=3 task.supervised=2 train.lr=2e-3 \
        train.epochs=[6,6,1] train.epoch_steps=100 task.test_chains=10 record.capture=false";
    for (strategy, keeps) in
        [("none", false), ("joint", true), ("reservoir", true), ("der", true), ("generative", true)]
    {
        let run = scratch.train(strategy, &format!("{short} strategy.name={strategy}"));
        let subject = Subject::new(&run, Pick::After(2), Some("1")).unwrap();
        let a2 = subject.score(&subject.test_inputs(300)).unwrap().accuracy()[1];
        assert!(if keeps { a2 > 0.8 } else { a2 < 0.1 }, "{strategy}: {a2}");
    }
}

#[test]
fn the_league_joins_results_with_costs() {
    let scratch = Scratch::new();
    let base = String::from_iter(TINY.split_whitespace().map(|setting| format!("{setting}\n")));
    let axis = "[axes]\nstrategy.name = [\"generative\", \"reservoir\"]";
    scratch.write("s/study.toml", format!("seeds = [1, 2]\ntables = [\"league\", \"recovery\"]\n[base]\n{base}task.story = \"compositional\"\n{axis}"));
    scratch.fails("league s", 1, &["lego-interp study s"]);
    scratch.ok("study s");
    let league = scratch.json("league s")["standings"].take();
    // 3 roots and 7 steps of 3 numbers; and chains of 22 numbers, of which 12 steps of 16 and 12 of 8 were new.
    let memory = |row: usize| {
        (
            league[row]["condition"].as_str().unwrap(),
            league[row]["measures"]["memory_kb"]["mean"].as_f64().unwrap(),
        )
    };
    assert_eq!([memory(0), memory(1)], [("generative", 0.096), ("reservoir", 25.344)]);
    assert_eq!(league[0]["verdicts"]["verdict_on_first"]["not learned"], 2);
    assert_eq!(league[0]["verdicts"]["verdict_on_last"]["not learned"], 2);
    assert!(scratch.read("s/recovery.csv").starts_with("strategy,seed,trained_on,chains\ngenerative,1,1,"));
}

#[test]
fn a_setting_that_would_do_nothing_is_refused() {
    let scratch = Scratch::new();
    for (settings, words) in [
        ("strategy.memory=50", "does not use strategy.memory"),
        ("strategy.name=joint train.replay=0.1", "train.replay = 0"),
        ("strategy.name=der strategy.share=1", "below 1"),
        ("strategy.name=der strategy.share=0.005", "is none of it"),
        ("strategy.name=generative task.supervised=1", "two labels"),
        ("model.arch=bert model.groups=2", "BERT shares no weights"),
        ("model.arch=bert train.extra_layers=2", "one shared block"),
        ("train.decoy_layers=2", "model.injection"),
    ] {
        scratch.fails(&format!("train --out run {}", flags(settings)), 2, &[words]);
    }
}

#[test]
fn a_weight_is_the_one_given_or_else_the_strategys_own() {
    let scratch = Scratch::new();
    scratch.train("lwf", &format!("{TINY} strategy.name=lwf strategy.weight=1"));
    // A run keeps its weight, though the default is another.
    scratch.ok("train --out lwf --resume --strategy lwf");
    let weight = |flags: &str| {
        scratch.json(&format!("bench --seconds 0 {flags}"))["config"]["strategy"]["weight"].as_f64().unwrap()
    };
    assert_eq!(weight("--strategy lwf --set strategy.weight=0"), 0.0);
    assert_eq!(weight("--config lwf/run.toml"), 1.0);
    assert_eq!(weight("--config lwf/run.toml --strategy der"), 0.1);
    assert_eq!(weight("--config lwf/run.toml --set strategy.weight=3 --set strategy.name=der"), 3.0);
}

#[test]
fn joint_training_neither_forgets_nor_transfers() {
    let scratch = Scratch::new();
    scratch.train("run", &format!("{TINY} strategy.name=joint"));
    let metrics = scratch.json("metrics --ckpt run");
    assert!(metrics["task_accuracy"].is_number());
    for metric in ["forgetting", "performance_maintenance", "retention"] {
        assert!(metrics["undefined"][metric].as_str().unwrap().contains("joint"), "{metric}");
    }
}

#[test]
fn only_ewc_with_noise_is_trained_again_since_the_first_release() {
    let scratch = Scratch::new();
    let base = "strategy.name='ewc' strategy.weight=1 strategy.samples=2 model.layers=1 model.width=8 train.epochs=1 \
        train.epoch_steps=1 task.test_chains=4 record.inputs=4";
    let axis = "[axes]\nmodel.dropout = [0, 0.1]";
    scratch.write(
        "s/study.toml",
        format!("seeds = [1]\ntables = []\n[base]\n{}\n{axis}", base.replace(' ', "\n")),
    );
    scratch.ok("study s");
    let runs = lego_interp::store::read_table(&scratch.path("s/runs.csv")).unwrap();
    let [plain, noisy] = runs.rows().distinct("id").unwrap()[..] else { panic!("there are two runs") };
    assert!(plain == "22a00b4de551ce90" && noisy != "a5d8723b3cf5f6e0");
    let manifest = format!("runs/{noisy}/run.toml");
    scratch.write(&manifest, scratch.read(&manifest).replace("numerics = 2", "numerics = 1"));
    scratch.fails(&format!("train --resume --out runs/{noisy}"), 1, &["numerics 1"]);
}

#[test]
fn the_league_calls_a_lost_experience_forgotten() {
    let scratch = Scratch::new();
    // The shipped run forgets experience 1. Under shorter settings, and so without its captures, it is quick to time.
    let is_capture = |name: &std::path::Path| name.to_string_lossy().contains("-on-");
    for (name, bytes) in
        files(&root().join("checkpoints/run7")).into_iter().filter(|file| !is_capture(&file.0))
    {
        scratch.write(&format!("run/{}", name.display()), bytes);
    }
    let settings = scratch.read("run/run.toml").replace("batch = 64", "batch = 1");
    scratch.write(
        "run/run.toml",
        settings.replace("epoch_steps = 25", "epoch_steps = 1").replace("epochs = 100", "epochs = 2"),
    );
    let table = lego_interp::study::Measure::League.of(&Run::open(scratch.path("run")).unwrap()).unwrap();
    let verdicts = ["verdict_on_first", "verdict_on_last"]
        .map(|column| table.rows().first().unwrap().text(column).unwrap());
    assert_eq!(verdicts, ["forgotten", "loop"]);
}
