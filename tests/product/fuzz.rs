//! Seeded mutations of every file and text that we parse; nothing may panic. `FUZZ_SECONDS` gives each parser
//! so long, instead of a few hundred cases, and `FUZZ_SEED` other cases.

use std::{
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::atomic::AtomicBool,
    time::Instant,
};

use lego_interp::{
    Result,
    analysis::continual_metrics,
    config::{ConfigBuilder, GroupChoice},
    figure,
    hub::{Checkpoint, Loading},
    inspect::{Scope, Subject, Timeline},
    model::Output,
    prompts::{Columns, Corpus, TextPairs, TextUse, Texts, tokenize_pairs},
    store::{Import, Pick, Run, read_accuracy_log},
    study::{Study, standings},
    task::{Chain, Group},
    train::{Training, run_metrics},
};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use crate::{
    examples::{letter_tokenizer, model_for, open},
    readers::letter_model,
    support::{Scratch, copy, root},
};

const WORDS: [&str; 30] = [
    "0",
    "1",
    "-1",
    "2",
    "3",
    "7",
    "64",
    "65",
    "999",
    "4294967296",
    "9223372036854775807",
    "18446744073709551615",
    "1e308",
    "nan",
    "inf",
    "",
    "\"",
    "\"\"",
    ",",
    ";",
    "\n",
    "=",
    "[]",
    "{}",
    "null",
    "true",
    "é",
    "\u{feff}",
    "full",
    "after-9",
];

/// Replaces, repeats or removes a word or a line, or changes a byte.
fn mutate(bytes: &mut Vec<u8>, random: &mut ChaCha8Rng) {
    if bytes.is_empty() {
        return;
    }
    let at = random.random_range(0..bytes.len());
    let whole_line = random.random_bool(0.15);
    let ends = |byte: &u8| {
        if whole_line { *byte == b'\n' } else { !(byte.is_ascii_alphanumeric() || b"._-".contains(byte)) }
    };
    let start = bytes[..at].iter().rposition(ends).map_or(0, |before| before + 1);
    let end =
        bytes[at..].iter().position(ends).map_or(bytes.len(), |after| at + after + usize::from(whole_line));
    let replacement = match random.random_range(0..10) {
        0 => vec![random.random()],
        1 => bytes[start..end].repeat(2),
        2 => return bytes.truncate(at),
        _ => WORDS.choose(random).unwrap().as_bytes().to_vec(),
    };
    bytes.splice(start..end, replacement);
}

/// Mutates a file of the frozen set again and again; of a safetensors file, the header.
fn fuzz(file: &str, seed: Option<&str>, parse: impl Fn(&Scratch) -> Result<()>) {
    let (scratch, variable) =
        (Scratch::new(), |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap()));
    tch::set_num_threads(1);
    copy(&root().join("tests/frozen/1"), &scratch.path(""));
    seed.into_iter().for_each(|text| scratch.write(file, text));
    let whole = std::fs::read(scratch.path(file)).unwrap();
    parse(&scratch).unwrap();
    let (header, data) = match file.ends_with(".safetensors") {
        true => whole[8..].split_at(u64::from_le_bytes(whole[..8].try_into().unwrap()) as usize),
        false => (&whole[..], &[][..]),
    };
    let (began, mut random) = (Instant::now(), ChaCha8Rng::seed_from_u64(variable("FUZZ_SEED").unwrap_or(1)));
    let (mut cases, mut refused) = (0, 0);
    while variable("FUZZ_SECONDS").map_or(cases < 100, |seconds| began.elapsed().as_secs() < seconds) {
        let mut text = header.to_vec();
        (0..random.random_range(1..=2)).for_each(|_| mutate(&mut text, &mut random));
        let length = (text.len() as u64).to_le_bytes();
        scratch.write(file, [if data.is_empty() { &[][..] } else { &length }, &text, data].concat());
        let outcome = catch_unwind(AssertUnwindSafe(|| parse(&scratch)));
        let shown = String::from_utf8_lossy(&text[..text.len().min(3000)]);
        let error = outcome.unwrap_or_else(|_| panic!("{file}, case {cases}:\n{shown}")).err();
        assert!(
            !matches!(error, Some(lego_interp::Error::Torch(_) | lego_interp::Error::OutOfMemory(_))),
            "{file}, case {cases}: {error:?}\n{shown}"
        );
        (cases, refused) = (cases + 1, refused + usize::from(error.is_some()));
    }
    println!("{file}: {cases} cases, {refused} refused");
    assert!(refused > 0, "no mutation of {file} was noticed");
}

#[test]
fn typed_chains() {
    let seed = "[CLS] b = a * val, a = spin; d = \"flip\" c,\nc = b ∘ reflect. [SEP]";
    fuzz("chain", Some(seed), |scratch| {
        Chain::parse(&String::from_utf8_lossy(&std::fs::read(scratch.path("chain")).unwrap()), &Group::d3())
            .map(drop)
    });
}

#[test]
fn configs_studies_and_cayley_tables() {
    fuzz("run/run.toml", None, |scratch| {
        ConfigBuilder::new().file(&scratch.path("run/run.toml"))?.build().map(|config| _ = config.shape())
    });
    fuzz("analyses/small/study.toml", None, |scratch| {
        Study::open(Path::new("small"), &scratch.path("analyses"), None).map(drop)
    });
    let table = "C3;;;\n*;e;a;\"b;\"\ne;e;a;\"b;\"\na;a;\"b;\";e\n\"b;\";\"b;\";e;a\n";
    fuzz("c3.csv", Some(table), |scratch| GroupChoice::open("c3.csv", &scratch.path("")).map(drop));
}

#[test]
fn tables() {
    fuzz("run/accuracy.csv", None, |scratch| {
        read_accuracy_log(&scratch.path("run/accuracy.csv")).map(|log| drop(continual_metrics(&log)))
    });
    for (table, figure) in
        [("run", "signatures"), ("heatmap", "heatmaps"), ("training", "signatures"), ("accuracy", "accuracy")]
    {
        fuzz(&format!("analyses/runs/run/{table}.csv"), None, |scratch| {
            figure::draw(&format!("run-{figure}"), &scratch.path("analyses"), None)?.to_svg().map(drop)
        });
    }
    let league = std::fs::read_to_string(root().join("analyses/tuning/league.csv")).unwrap();
    fuzz("analyses/small/league.csv", Some(&league), |scratch| {
        standings(&scratch.path("analyses/small")).map(drop)
    });
}

#[test]
fn example_files() {
    let rows = r#"{"prompt": "1 + 2 =", "answer": "3", "spans": {"terms": ["1", "2#1"]}}
{"prompt": "1 + 3 =", "answer": " 4"}
{"text": "a é b", "label": 1}
{"messages": [{"role": "user", "content": " a b"}, {"role": "assistant", "content": "c"}], "spans": {"x": "b"}}"#;
    let files = [
        ("a.jsonl", rows.to_owned()),
        ("a.json", format!("[{}]", rows.replace('\n', ",\n"))),
        ("held.json", format!("{{\"data\": [{},\n\"a é\"]}}", rows.replace('\n', ",\n"))),
        ("a.csv", "Sums\r\nprompt;answer;span a\r\n\"1\r\n+ 2\";3;2\r\n;;\r\n\"2 \"\" é\";4;\r\n".to_owned()),
        ("a.txt", format!("a b\n\nc\n{}", "Some words, é. ".repeat(6))),
    ];
    let reader = letter_model(32);
    for (name, text) in files {
        fuzz(name, Some(&text), |scratch| {
            let (path, columns) = (scratch.path(name), Columns::default());
            for text_use in [TextUse::Prompt, TextUse::Read, TextUse::Scored] {
                drop(Texts::read(&path, &columns).and_then(|texts| texts.prompts(&reader, text_use)));
            }
            let scan =
                |corpus: Corpus| corpus.for_each_prompt(&reader, Some(5), |_| Ok(ControlFlow::Continue(())));
            drop(Corpus::open(&path, &columns).and_then(scan));
            let mut opened = open(scratch, &format!("{{train = '{name}', test = '{name}'}}"), 1)?;
            let model = model_for(
                &opened,
                Output::NextToken,
                &format!("positions = 32\n{}", letter_tokenizer(scratch)),
            )?;
            opened.fit(&model)?;
            drop((opened.warnings(), opened[0].pairs(&model, 4, 1)));
            Ok(())
        });
    }
}

#[test]
fn pairs_files() {
    let rows = r#"{"clean": "a é", "corrupted": "b c é", "correct": [" A", "b"], "incorrect_id": 7, "spans": {"x": "é#1"}, "corrupted span x": "é"}
{"clean": [{"role": "user", "content": "a"}], "corrupted": "b", "correct": "1", "incorrect_id": "2"}"#;
    let facts =
        r#"[{"requested_rewrite": {"prompt": "{} é", "subject": "A b", "target_true": {"str": "C"}}}]"#;
    let table = "Pairs\r\n;a;b;correct_idx;span x\r\n0;\"é\" b;\"c\r\n\"\"\";3;b\r\n;;\r\n1;a;b;4;";
    let files = [
        (rows.to_owned(), "subject="),
        (format!("{{\"a\": [\"é\"], \"rows\": [{}], \"b\": {{}}}}", rows.replace('\n', ",\n")), "subject="),
        (facts.to_owned(), "incorrect="),
        (table.to_owned(), "clean={a} {b},corrupted=b"),
    ];
    let model = letter_model(32);
    let read = |scratch: &Scratch, columns: &str| {
        let pairs = TextPairs::read(&scratch.path("pairs"), &columns.parse()?)?;
        drop((pairs.to_json_lines(), pairs.column("a")));
        tokenize_pairs(&model, &pairs).map(drop)
    };
    for (text, columns) in &files {
        fuzz("pairs", Some(text), |scratch| read(scratch, columns));
    }
    fuzz("columns", Some(files[3].1), |scratch| {
        scratch.write("pairs", table);
        read(scratch, &String::from_utf8_lossy(&std::fs::read(scratch.path("columns")).unwrap()))
    });
}

#[test]
fn baselines() {
    fuzz("baseline.toml", Some(include_str!("../frozen/baseline-1/run7.toml")), |scratch| {
        lego_interp::check::Baseline::open(scratch.path("baseline.toml")).map(drop)
    });
}

#[test]
fn runs() {
    for file in [
        "run.toml",
        "snapshots.csv",
        "signatures.csv",
        "step-0/model.safetensors",
        "step-0/attention-on-1.safetensors",
    ] {
        fuzz(&format!("run/{file}"), None, |scratch| {
            let run = Run::open(scratch.path("run"))?;
            let subject = Subject::new(&run, Pick::Step(0), None)?;
            subject.attention(&subject.test_inputs(2))?;
            run.capture(run.snapshot(Pick::Step(0))?, "1")?;
            Timeline::gather(std::slice::from_ref(&run), &Scope::default())?;
            run_metrics(&run).map(drop)
        });
    }
    fuzz("unfinished/resume/state.safetensors", None, |scratch| {
        drop(std::fs::remove_dir_all(scratch.path("copy")));
        copy(&scratch.path("unfinished"), &scratch.path("copy"));
        let config = Run::open(scratch.path("copy"))?.config().clone();
        Training::new(&config, scratch.path("copy"))
            .resume(true)
            .stop_on(&AtomicBool::new(true))
            .run(&mut [])
            .map(drop)
    });
}

#[test]
fn hugging_face_folders() {
    for file in ["config.json", "tokenizer.json", "model.safetensors"] {
        fuzz(&format!("exported/{file}"), None, |scratch| {
            drop(std::fs::remove_dir_all(scratch.path("new")));
            let mut import = Import::default();
            import.sources.push(scratch.path("exported").to_string_lossy().into_owned());
            import.run(&scratch.path("new"))?;
            let model = Checkpoint::open(scratch.path("new"), Loading::default())?;
            lego_interp::observe::attention(&model, &model.prompts(&["a = e r , é".to_owned()], &[])?, 1)
                .map(drop)
        });
    }
}
