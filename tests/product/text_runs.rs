//! Runs on text: their settings, their scores, and the commands that read them.

use std::collections::BTreeSet;

use lego_interp::{
    hub::{Checkpoint, Loading},
    jobs::{AnyModel, EvalOptions, NoProgress, eval},
    store::read_table,
    text::{Config, ConfigBuilder, Run, TextTask, Training},
};
use serde_json::Value;

use crate::support::{Scratch, assert_near, copy, files};

/// Two experiences on a model that trains in a moment. The second one's test is held out.
pub const CONFIG: &str = r#"
model = { layers = 1, heads = 2, width = 32, positions = 16 }
train = { epochs = 4, batch = 8, lr = 0.003 }
record = { inputs = 4 }

[[experience]]
name = "add"
train = "data/add.jsonl"
test = "data/add-test.jsonl"

[[experience]]
train = "data/max.jsonl"
holdout = 0.2
"#;

fn rows(sign: &str, firsts: std::ops::Range<usize>, answer: fn(usize, usize) -> usize) -> String {
    let pairs = firsts.flat_map(|a| (0..5).map(move |b| (a, b)));
    pairs
        .map(|(a, b)| format!("{{\"prompt\": \"{a} {sign} {b} =\", \"answer\": \" {} .\"}}\n", answer(a, b)))
        .collect()
}

/// A folder with `config.toml` and its data.
pub fn project() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("config.toml", CONFIG);
    scratch.write("data/add.jsonl", rows("+", 0..4, |a, b| a + b));
    scratch.write("data/add-test.jsonl", rows("+", 3..5, |a, b| if a < 4 { a + b } else { b % 2 }));
    scratch.write("data/max.jsonl", rows("max", 0..5, usize::max));
    scratch
}

pub fn builder(scratch: &Scratch, settings: &str) -> ConfigBuilder {
    let builder =
        ConfigBuilder::new().relative_to(&scratch.path("")).file(&scratch.path("config.toml")).unwrap();
    settings.split_whitespace().try_fold(builder, ConfigBuilder::set).unwrap()
}

fn built(scratch: &Scratch, settings: &str) -> Config {
    builder(scratch, settings).build().unwrap()
}

/// Trains in this process, which saves the time that the program takes to start.
pub fn train(scratch: &Scratch, name: &str, builder: ConfigBuilder) -> (TextTask, Run) {
    tch::set_num_threads(1);
    let task = builder.open(&scratch.path(name)).unwrap();
    Training::new(&task, scratch.path(name)).run(|_, _| Ok(())).unwrap();
    (task, Run::open(scratch.path(name)).unwrap())
}

fn evaluated(scratch: &Scratch, model: &str, options: EvalOptions) -> Value {
    let checkpoint = Checkpoint::open(scratch.path(model), Loading::default()).unwrap();
    eval(AnyModel::Pretrained(&checkpoint), &options, &NoProgress).unwrap().outcome().json
}

fn score(report: &Value, set: &str, column: &str) -> f64 {
    let row = report["results"].as_array().unwrap().iter().rfind(|row| row["tested_on"] == set);
    row.unwrap()[column].as_f64().unwrap()
}

#[test]
fn eval_and_the_metrics_agree_with_what_training_logged() {
    let scratch = project();
    let output = scratch.run("train --config config.toml --out checkpoints/sums --set train.epochs=[60,20]");
    let notes = String::from_utf8_lossy(&output.stderr);
    for words in ["5 of the 10 test examples of `add`", "of disk", "expect about", "Ended experience 2 (max)"]
    {
        assert_eq!(notes.matches(words).count(), 1, "{words}: {notes}");
    }
    assert!(String::from_utf8_lossy(&output.stdout).contains("lego-interp metrics --ckpt checkpoints/sums"));

    let log = read_table(&scratch.path("checkpoints/sums/accuracy.csv")).unwrap();
    let logged = |step: u64, set: &str, column: &str| {
        let rows = log.rows().with("step", step).unwrap().with("tested_on", set).unwrap();
        rows.first().unwrap().number(column).unwrap()
    };
    let of = |snapshot| evaluated(&scratch, snapshot, EvalOptions::default());
    for (report, step) in [
        (of("checkpoints/sums@start"), 0),
        (of("checkpoints/sums@after-1"), 180),
        (scratch.json("eval --ckpt sums --after 1"), 180),
        (of("checkpoints/sums"), 240),
    ] {
        for (set, column) in ["add", "max"]
            .into_iter()
            .flat_map(|set| [(set, "accuracy"), (set, "restricted_accuracy"), (set, "loss")])
        {
            assert_near(score(&report, set, column), logged(step, set, column), 1e-4);
        }
    }
    // The training examples are learned by heart, and so is half of the test. The other half is noise.
    assert!(logged(180, "add", "train_accuracy") > 0.7 && logged(180, "add", "accuracy") <= 0.5);
    // The full stop is always right, so counting tokens would flatter the model.
    assert_near(logged(180, "add", "token_accuracy"), (1.0 + logged(180, "add", "accuracy")) / 2.0, 1e-6);
    assert_eq!(logged(0, "add", "chance"), 0.3);
    let on_file = scratch.json("eval --ckpt checkpoints/sums/step-180 --examples data/add-test.jsonl");
    assert_near(score(&on_file, "add-test.jsonl", "loss"), logged(180, "add", "loss"), 1e-4);
    let mut second = EvalOptions::default();
    second.chains.on = Some("2".into());
    assert_eq!(evaluated(&scratch, "checkpoints/sums", second)["results"][0]["tested_on"], "max");

    let metrics = scratch.json("metrics --ckpt sums");
    let change = |set, column, from, to| logged(to, set, column) - logged(from, set, column);
    for (metric, expected) in [
        ("forgetting", -change("add", "accuracy", 180, 240)),
        ("backward_transfer", change("add", "accuracy", 180, 240)),
        ("forward_transfer", change("max", "accuracy", 0, 180)),
        ("forgetting_in_loss", change("add", "loss", 180, 240)),
        ("forward_transfer_in_loss", -change("max", "loss", 0, 180)),
        ("final_loss", (logged(240, "add", "loss") + logged(240, "max", "loss")) / 2.0),
    ] {
        assert_near(metrics[metric].as_f64().unwrap(), expected, 1e-9);
    }
    assert!(scratch.read("figures/metrics/sums.svg").contains("training examples"));
    assert_eq!(scratch.json("list")["runs"][1]["experiences"], "add, max");
    for command in ["explain --ckpt sums", "interchange --ckpt sums@after-1", "bench --config config.toml"] {
        scratch.fails(command, 2, &["only for LEGO"]);
    }
}

#[test]
fn a_run_that_learns_nothing_forgets_and_transfers_nothing() {
    let scratch = project();
    let metrics = train(&scratch, "run", builder(&scratch, "train.lr=0")).1.metrics().unwrap();
    let changes =
        metrics.iter().filter(|one| one.metric.contains("forgetting") || one.metric.contains("transfer"));
    assert_eq!(Vec::from_iter(changes.map(|one| one.value)), [Some(0.0); 6]);
}

#[test]
fn frozen_parts_and_a_loras_base_stay_as_they_were() {
    let scratch = project();
    let changed = |name: &str, settings: &str| {
        train(&scratch, name, builder(&scratch, settings));
        let [start, end] = ["start", "after-2"].map(|label| {
            let checkpoint = Checkpoint::open(scratch.path(&format!("{name}@{label}")), Loading::default());
            checkpoint.unwrap().model.named_parameters()
        });
        let changed = start.iter().zip(&end).filter(|(start, end)| !start.tensor.equal(&end.tensor));
        let mut modules = Vec::from_iter(changed.map(|(start, _)| start.module.to_string()));
        modules.dedup();
        modules.join(" ")
    };
    // The last matrix is the token table, so it changes with the embedding.
    assert_eq!(changed("a", "train.freeze=l0attn"), "embedding L0MLP head");
    assert_eq!(changed("b", "train.freeze=embedding,head,attention"), "L0MLP");
    assert_eq!(changed("c", "train.freeze=head,attention,feed_forward"), "embedding head");
    assert_eq!(changed("d", "lora=true"), "L0Attn");
}

#[test]
fn each_loss_learns_its_task() {
    let scratch = project();
    let labelled = (0..12).map(|number| format!("it is {number},{}\n", ["even", "odd"][number % 2]));
    scratch.write("labels.csv", format!("text,label\n{}", String::from_iter(labelled)));
    scratch.write("plain.txt", "one two three four five\nsix seven eight nine ten\n");
    for (arch, file, loss, counted) in [
        ("llama", "plain.txt", "next_token", "tokens"),
        ("bert", "plain.txt", "masked_token", "tokens"),
        ("gpt_neox", "labels.csv", "label", "answers"),
    ] {
        let settings = format!(
            "model.arch={arch} experience.1.train={file} experience.1.test={file} model.layers=1 model.width=32 \
             train.lr=0.003 train.epochs=150 record.capture=false record.every=0 record.evaluate_every=1000"
        );
        let builder = ConfigBuilder::new().relative_to(&scratch.path(""));
        let (_, run) =
            train(&scratch, loss, settings.split(' ').try_fold(builder, ConfigBuilder::set).unwrap());
        let [start, end] = &run.end_scores().unwrap()[..] else { panic!("there is one experience") };
        assert_eq!((run.config().train.loss.name(), &*end.accuracy_of), (loss, counted));
        assert!(start.accuracy < 0.8 && end.accuracy == 1.0, "{loss}: {start:?} {end:?}");
    }
}

#[test]
fn defaults_suit_the_start_and_the_length_of_the_run() {
    let scratch = project();
    train(&scratch, "base", builder(&scratch, ""));
    let defaults = |settings: &str| {
        let builder =
            ConfigBuilder::new().relative_to(&scratch.path("")).set("experience.1.train=data/max.jsonl");
        settings.split_whitespace().try_fold(builder.unwrap(), ConfigBuilder::set).unwrap().build().unwrap()
    };
    let rate = |settings| defaults(settings).train.lr.at(0);
    // A bare folder counts as pretrained, and a run goes on at its own rate.
    let starts = ["", "init.run=base/step-0", "init.run=base/step-0 lora.rank=2", "init.run=base@after-1"];
    assert_eq!(starts.map(rate), [1e-3, 5e-5, 5e-4, 0.003]);
    assert!(defaults("init.run=base/step-0").train.warmup_steps <= 10);
    assert_eq!(["", "model.width=512"].map(|size| defaults(size).compute.threads), [1, 0]);
    let interval = |settings| defaults(settings).record.evaluate_every.at(0);
    assert_eq!(interval("train.epochs=20"), 0);
    assert!((30..=300).contains(&interval("train.epochs=500 train.epoch_steps=6")));
    assert!((100..=1000).contains(&interval("train.epochs=1 train.epoch_steps=10000")));
}

#[test]
fn settings_are_read_as_people_type_them() {
    let scratch = project();
    let plain = built(&scratch, "experience.2.holdout=0.4 train.freeze=[\"head\"] lora=true");
    assert_eq!(
        built(&scratch, "EXPERIENCE.2.Holdout=\"0.4\" Train.Freeze=head lora.rank=8 model.arch=GPT2"),
        plain
    );
    assert_eq!(
        built(&scratch, "experience.add.test=data/add.jsonl experience.3.task=modular").names(),
        ["add", "max", "add-2"]
    );
    scratch.write("config.toml", format!("{}\n[LoRA]\n", CONFIG.replace("holdout = 0.2", "HoldOut = '0.4'")));
    assert_eq!(built(&scratch, "train.freeze=head"), plain);
    assert_eq!(serde_json::from_value::<Config>(serde_json::json!(plain)).unwrap(), plain);
}

#[test]
fn a_runs_identity_follows_the_contents_of_its_data_and_its_start() {
    let scratch = project();
    let before = built(&scratch, "").identity();
    scratch.write("elsewhere/add.jsonl", scratch.read("data/add.jsonl"));
    assert_eq!(built(&scratch, "experience.1.train=elsewhere/add.jsonl").identity(), before);
    scratch.write("elsewhere/add.jsonl", scratch.read("data/add.jsonl").replacen(" 0 .", " 1 .", 1));
    assert_ne!(built(&scratch, "experience.1.train=elsewhere/add.jsonl").identity(), before);

    train(&scratch, "base", builder(&scratch, ""));
    copy(&scratch.path("base/step-0"), &scratch.path("copy"));
    scratch.write("config.toml", CONFIG.replace("model =", "# model ="));
    let from = |start: &str| built(&scratch, &format!("init.run={start}")).identity();
    assert_eq!(from("base/step-0"), from("copy"));
    assert_ne!(from("base@after-1"), from("base@after-2"));
}

#[test]
fn a_refused_start_names_its_cause_and_leaves_nothing() {
    let scratch = project();
    scratch.write("bad.jsonl", scratch.read("data/add.jsonl") + "{\"prompt\": \"1 + 1 =\"}\n");
    scratch.write(
        "long.jsonl",
        format!(
            "{}{{\"prompt\": \"{}\", \"answer\": \"2\"}}\n",
            scratch.read("data/add.jsonl"),
            "1 ".repeat(20)
        ),
    );
    let before = files(&scratch.path(""));
    for (settings, words) in [
        ("experience.2.train=long.jsonl", "long.jsonl: line 21"),
        ("experience.2.train=gone.jsonl", "gone.jsonl"),
        ("experience.4.task=facts", "no experience `4`"),
        ("experience.1.modulus=7", "`add`: unknown field `modulus`"),
        ("train.epoch=3", "did you mean `train.epochs`"),
        ("train.batch=many", "train.batch = \"many\""),
        ("train.epochs=[1,2,3]", "3 values for 2 experiences"),
        ("task.length=4", "`task.length` is a setting of LEGO"),
        ("train.extra_layers=2", "`train.extra_layers` is a setting of LEGO"),
        ("preset=paper", "`preset` is a setting of LEGO"),
        ("model.arch=gtp2", "llama"),
        ("init.run=hf:some/model", "leave out model.layers"),
        ("init.step=3", "none is named"),
        ("train.freeze=L1Attn", "train.freeze: `L1Attn`"),
        ("train.loss=label", "have no labels"),
        ("signature.1.name=s signature.1.from=last signature.1.to=promt", "`prompt`"),
        ("model.width=1024 train.epochs=1000000 record.every=1 train.epoch_steps=1", "of disk space"),
    ] {
        let builder = settings.split(' ').try_fold(builder(&scratch, ""), ConfigBuilder::set);
        let refusal =
            builder.and_then(|builder| builder.open(&scratch.path("runs/new"))).err().expect(settings);
        assert!(refusal.to_string().contains(words), "{settings}: {refusal}");
    }
    let command =
        "train --config config.toml --out runs/new --tensorboard board --set experience.2.train=bad.jsonl";
    scratch.fails(command, 1, &["bad.jsonl", "line 21"]);
    assert!(
        files(&scratch.path("")) == before
            && !scratch.path("runs").exists()
            && !scratch.path("board").exists()
    );
}

#[test]
fn the_estimate_of_disk_use_is_near_the_truth() {
    let scratch = project();
    for (name, settings) in
        [("whole", ""), ("lora", "lora=true"), ("looped", "model.layers=3 model.shared_layers=true")]
    {
        let (task, run) =
            train(&scratch, name, builder(&scratch, &format!("model.width=64 record.every=3 {settings}")));
        let used = files(&run.location()).values().map(Vec::len).sum::<usize>();
        assert_near(task.disk_use().unwrap().finished as f64 / used as f64, 1.15, 0.15);
    }
}

#[test]
fn a_run_that_starts_from_another_keeps_its_held_out_examples() {
    let scratch = project();
    let held_out = |name: &str, settings: &str| {
        let settings =
            format!("experience.1.train=data/max.jsonl experience.1.holdout=0.4 train.epochs=1 {settings}");
        let builder = ConfigBuilder::new().relative_to(&scratch.path(""));
        let builder = settings.split_whitespace().try_fold(builder, ConfigBuilder::set).unwrap();
        let (task, _) = train(&scratch, name, builder);
        let test = &task.examples()[0].test;
        Vec::from_iter((0..test.len()).map(|index| test.example(index).unwrap().text))
    };
    let first = held_out("base", "seed=1");
    assert_ne!(held_out("other", "seed=2"), first);
    assert_eq!(held_out("next", "seed=2 init.run=base"), first);
    assert_eq!(held_out("last", "seed=3 init.run=next"), first);
}

/// Files of 80 texts, sorted by the labels 1 to 4, in which the first word gives the label away.
fn labelled_project() -> Scratch {
    let scratch = Scratch::new();
    let rows = |word: &str| {
        let row = |row: usize| format!("{word}{0} is w{1},{0}\n", row / 20 + 1, row % 20);
        format!("text,label\n{}", String::from_iter((0..80).map(row)))
    };
    scratch.write("a.csv", rows("a"));
    scratch.write("b.csv", rows("b"));
    scratch.write(
        "config.toml",
        "model = { layers = 1, heads = 2, width = 16 }\nrecord = { capture = false }\n\
         experience = [{ train = 'a.csv', test = 'a.csv' }, { train = 'b.csv', test = 'b.csv' }]",
    );
    scratch
}

#[test]
fn replay_draws_from_the_whole_of_a_sorted_file() {
    let scratch = labelled_project();
    let task = builder(&scratch, "train.replay=0.25 train.batch=100").open(&scratch.path("run")).unwrap();
    let (plan, mut pool) = (train::Plan::new(&task), train::Pool::new(&task));
    let mut replayed = plan.places_of(1).take(2).map(|place| {
        let old = pool.draw(place).into_iter().filter(|origin| origin.experience == 0);
        BTreeSet::from_iter(old.map(|origin| origin.index))
    });
    let first = replayed.next().unwrap();
    assert_eq!((first.len(), replayed.next().as_ref()), (20, Some(&first)));
    assert_eq!(BTreeSet::from_iter(first.iter().map(|index| index / 20)).len(), 4);
}

#[test]
fn labels_count_only_for_a_classifier_and_are_never_taken_for_indices() {
    let scratch = labelled_project();
    train(&scratch, "words", builder(&scratch, "train.epochs=1 train.loss=next_token"));
    let report = evaluated(&scratch, "words", EvalOptions::default());
    assert_eq!(report["results"][0]["accuracy_of"], "tokens");

    train(&scratch, "labels", builder(&scratch, "train.epochs=1"));
    scratch.write("from-zero.csv", "text,label\na1 is w1,0\n");
    let classifier = Checkpoint::open(scratch.path("labels"), Loading::default()).unwrap();
    let options = EvalOptions { examples: Some(scratch.path("from-zero.csv")), ..EvalOptions::default() };
    let error = eval(AnyModel::Pretrained(&classifier), &options, &NoProgress).err().unwrap();
    assert!(error.to_string().contains("`0`, which is no label"), "{error}");
}

#[test]
fn a_modular_experience_does_what_its_name_says() {
    let scratch = project();
    let third = |settings: &str| {
        built(&scratch, &format!("experience.3.task=modular {settings}")).experiences.remove(2)
    };
    assert_eq!(third("experience.3.name=subtract"), third("experience.3.operation=subtract"));
}
