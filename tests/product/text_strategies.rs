//! Each strategy on text. `tests/python/test_strategies.py` compares their gradients with PyTorch's.

use lego_interp::{
    hub::{Checkpoint, Loading},
    model::convert::to_vec,
    store::read_table,
    text,
};

use crate::{
    resume::assert_text_resumes_exactly,
    support::Scratch,
    text_runs::{builder, project},
};

const ALL: [&str; 7] = [
    "joint",
    "reservoir strategy.memory=9",
    "lwf",
    "der strategy.memory=9",
    "ewc strategy.samples=3",
    "attention",
    "generative",
];
const SHORT: &str = "train.epochs=2 record.capture=false record.evaluate_every=100";

fn train(scratch: &Scratch, name: &str, settings: &str) {
    let task = builder(scratch, settings).open(&scratch.path(name)).unwrap();
    text::Training::new(&task, scratch.path(name)).run(|_, _| Ok(())).unwrap();
}

fn weights(scratch: &Scratch, snapshot: &str) -> Vec<Vec<f32>> {
    let model = Checkpoint::open(scratch.path(snapshot), Loading::default()).unwrap().model;
    model.named_parameters().iter().map(|parameter| to_vec(&parameter.tensor).unwrap()).collect()
}

/// Texts of unequal lengths from more than 65 words, so that DER++ keeps only the likeliest of them.
fn labelled_project() -> Scratch {
    let scratch = project();
    for (file, first) in [("add", 0), ("add-test", 0), ("max", 40)] {
        let row = |row: usize| {
            let words =
                Vec::from_iter((0..3 + row % 5).map(|at| format!("w{}", first + (7 * row + at) % 40)));
            format!("{{\"text\": \"{}\", \"label\": \"c{}\"}}\n", words.join(" "), first + row % 3)
        };
        scratch.write(&format!("data/{file}.jsonl"), String::from_iter((0..20).map(row)));
    }
    scratch
}

#[test]
fn every_strategy_acts_under_every_loss_and_on_part_of_a_model() {
    let scratch = labelled_project();
    for (index, model) in [
        "model.arch=llama train.loss=next_token lora.rank=2",
        "model.arch=bert train.loss=masked_token train.freeze=embedding",
        "model.arch=bert train.loss=label",
    ]
    .into_iter()
    .enumerate()
    {
        train(&scratch, &format!("plain{index}"), &format!("{SHORT} {model}"));
        let plain = [1, 2].map(|after| weights(&scratch, &format!("plain{index}@after-{after}")));
        for strategy in ALL {
            let (name, settings) =
                (format!("{}{index}", &strategy[..3]), format!("{SHORT} {model} strategy.name={strategy}"));
            if strategy == "generative" && index > 0 {
                let refusal = builder(&scratch, &settings).build().unwrap_err().to_string();
                assert!(refusal.contains("so it writes none"), "{refusal}");
                continue;
            }
            train(&scratch, &name, &settings);
            let is_plain =
                [1, 2].map(|after| weights(&scratch, &format!("{name}@after-{after}")) == plain[after - 1]);
            assert_eq!(is_plain, [strategy != "joint", false], "{settings}");
        }
    }
}

#[test]
fn every_strategy_resumes_exactly_on_text() {
    let models = ["model.dropout=0.1", "model.arch=llama lora.rank=2"];
    for (strategy, model) in ALL.into_iter().skip(1).zip(models.into_iter().cycle()) {
        assert_text_resumes_exactly(&format!("{SHORT} {model} strategy.name={strategy}"), &[2, 6, 8, -10]);
    }
    assert_text_resumes_exactly(
        &format!("{SHORT} model.arch=bert strategy.name=der strategy.memory=9"),
        &[2, 8],
    );
}

#[test]
fn each_added_loss_is_alike_on_both_engines() {
    let scratch = project();
    for strategy in ["lwf", "der", "generative"] {
        let [fused, libtorch] = ["fused", "libtorch"].map(|engine| {
            let name = format!("{strategy}-{engine}");
            train(&scratch, &name, &format!("{SHORT} train.optimizer=sgd train.lr=0.1 compute.engine={engine} strategy.name={strategy}"));
            weights(&scratch, &name).concat()
        });
        assert!(fused.iter().zip(libtorch).all(|(one, other)| (one - other).abs() < 1e-5), "{strategy}");
    }
}

#[test]
fn a_decoder_that_replays_its_own_samples_forgets_less() {
    let scratch = Scratch::new();
    let facts = "[[experience]]\ntask = 'facts'\npeople = 96\n";
    scratch.write("config.toml", format!("model = {{ layers = 1, width = 48 }}\n{facts}{facts}"));
    let learned = |strategy: &str| {
        let settings = "train.epochs=100 train.batch=32 train.lr=3e-3 record.evaluate_every=300";
        train(&scratch, strategy, &format!("{settings} record.capture=false strategy.name={strategy}"));
        let log = read_table(&scratch.path(strategy).join("accuracy.csv")).unwrap();
        let last = log.rows().with("step", 600).unwrap();
        Vec::from_iter(last.iter().map(|row| row.number("accuracy").unwrap()))
    };
    let (plain, replayed) = (learned("none"), learned("generative"));
    assert!(plain[0] < 0.5 && replayed[0] > 0.8 && replayed[1] > 0.8, "{plain:?} {replayed:?}");
}
