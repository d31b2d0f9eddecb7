//! Random starts, new heads and LoRA, saved and opened again. tests/python/test_export.py holds them to `transformers`.

use std::path::Path;

use hub::{Architecture, Checkpoint, Loading, LoraConfig, RunSnapshot, is_pretrained};
use model::{Model, NamedParameter, NoHook, Output, Prompts};
use tch::{Device, Kind, Tensor};

const FAMILIES: [&str; 15] = [
    "gpt2",
    "gpt_neox",
    "llama",
    "qwen2",
    "bert",
    "roberta",
    "xlm-roberta",
    "distilbert",
    "albert",
    "mistral",
    "qwen3",
    "gemma2",
    "gemma3_text",
    "olmo2",
    "modernbert",
];

fn strings(text: &str) -> Vec<String> {
    text.split(' ').map(String::from).collect()
}

fn tiny(arch: &str) -> Architecture {
    Architecture { arch: arch.into(), heads: 2, width: 16, positions: 12, ..Architecture::default() }
}

fn random(architecture: &Architecture, seed: u64) -> Checkpoint {
    tch::set_num_threads(1);
    let output = if architecture.is_causal().unwrap() { Output::NextToken } else { Output::MaskedToken };
    Checkpoint::random(architecture, &strings("1 12 2 + ="), output, &[], seed, Loading::default()).unwrap()
}

fn open(name: impl AsRef<Path>) -> Checkpoint {
    Checkpoint::open(name, Loading::default()).unwrap()
}

/// The model with noise added to each parameter that training may change. Those that share memory still do.
fn trained(checkpoint: &Checkpoint) -> Model {
    let mut changed = std::collections::HashMap::new();
    let change = |parameter: &NamedParameter| {
        let (old, count) = (&parameter.tensor, changed.len() as f64);
        let wave = (Tensor::arange(old.numel() as i64, (Kind::Float, Device::Cpu)).square() + count).sin();
        let new =
            if checkpoint.is_trained(parameter) { old + wave.reshape(old.size()) * 0.3 } else { old.copy() };
        Ok(changed.entry(old.data_ptr()).or_insert(new).shallow_clone())
    };
    checkpoint.model.map_parameters(change).unwrap()
}

fn logits(checkpoint: &Checkpoint, model: &Model) -> Tensor {
    let text = format!("12 + 1 = {}", checkpoint.mask().unwrap_or_default());
    let prompts = checkpoint.prompts(&[text], &[]).unwrap();
    model.forward(&model.input(&Prompts::new(&prompts)).unwrap(), &mut NoHook).unwrap()
}

fn distance(first: &Tensor, second: &Tensor) -> f64 {
    (first - second).abs().max().double_value(&[])
}

#[test]
fn every_family_opens_as_it_was_saved_with_each_head_whole_or_as_an_adapter() {
    for (index, arch) in FAMILIES.into_iter().enumerate() {
        for case in 0..4 {
            let (has_labels, has_lora, shared_layers) =
                (case % 2 == 1, case >= 2, (index + case / 2 + case) % 2 == 0 && arch != "modernbert");
            let mut start = random(&Architecture { shared_layers, ..tiny(arch) }, 1);
            if has_labels {
                start = start.with_head(Output::SequenceLabel, &strings("low middle high"), 2).unwrap();
            }
            let before = logits(&start, &start.model);
            if has_lora {
                let lora = LoraConfig { rank: 3, alpha: 5.0, targets: strings("all-linear") };
                start = start.with_lora(&lora, 3).unwrap();
                assert_eq!(distance(&logits(&start, &start.model), &before), 0.0);
            }
            let (run, model) = (tempfile::tempdir().unwrap(), trained(&start));
            start.save_start(&run.path().join("step-0")).unwrap();
            start.save(&model, &run.path().join("step-1")).unwrap();

            let (opened, expected) = (open(run.path().join("step-1")), logits(&start, &model));
            assert!(distance(&expected, &before) > 0.005, "{arch} {case}");
            assert!(distance(&logits(&opened, &opened.model), &expected) < 1e-4, "{arch} {case}");
            assert!(distance(&logits(&start, &model.merged().unwrap()), &expected) < 1e-4, "{arch} {case}");
            assert_eq!((&opened.labels, &opened.model.block_of), (&start.labels, &model.block_of));
            assert_eq!(model.blocks.len(), if shared_layers || arch == "albert" { 1 } else { 2 });
            assert_eq!(run.path().join("step-1/adapter_config.json").exists(), has_lora);
            assert_eq!(opened.numbering.limit, 12);
        }
    }
}

#[test]
fn the_digest_tells_starts_apart_and_equal_weights_give_equal_files() {
    let [first, again, other] = [1, 1, 2].map(|seed| random(&tiny("gpt_neox"), seed));
    assert_eq!(first.digest().unwrap(), again.digest().unwrap());
    assert_ne!(first.digest().unwrap(), other.digest().unwrap());
    let settings = toml::toml! { rotary_emb_base = 100 };
    assert_ne!(
        random(&Architecture { settings, ..tiny("gpt_neox") }, 1).digest().unwrap(),
        first.digest().unwrap()
    );
    let words = strings("12 1 2 + =");
    let reordered =
        Checkpoint::random(&tiny("gpt_neox"), &words, Output::NextToken, &[], 1, Loading::default());
    assert_ne!(reordered.unwrap().digest().unwrap(), first.digest().unwrap());

    let folder = tempfile::tempdir().unwrap();
    let [a, b] = ["a", "b"].map(|name| folder.path().join(name));
    first.save(&other.model, &a).unwrap();
    let reopened = open(&a);
    assert_eq!(reopened.digest().unwrap(), other.digest().unwrap());
    reopened.with_weights(&other.model).unwrap().save_start(&b).unwrap();
    for name in data::store::names_in(&a).unwrap() {
        assert!(std::fs::read(a.join(&name)).unwrap() == std::fs::read(b.join(&name)).unwrap(), "{name}");
    }
}

#[test]
fn a_classifier_is_kept_only_for_its_own_labels() {
    let labelled =
        |start: Checkpoint, labels, seed| start.with_head(Output::SequenceLabel, &strings(labels), seed);
    let start = || labelled(random(&tiny("bert"), 1), "a b c", 1).unwrap();
    assert_eq!(labelled(start(), "c a", 2).unwrap().digest().unwrap(), start().digest().unwrap());
    let other = labelled(start(), "a b d", 2).unwrap();
    assert_ne!(other.digest().unwrap(), start().digest().unwrap());
    assert_eq!((other.labels.concat().as_str(), other.warnings().len()), ("abd", 1));
    assert!(labelled(start(), "z", 1).unwrap_err().to_string().contains("two or more labels"));
    assert!(start().with_head(Output::NextToken, &[], 1).unwrap_err().to_string().contains("use a decoder"));
}

#[test]
fn an_unknown_word_is_refused_by_name() {
    for arch in ["gpt2", "qwen2", "bert"] {
        let checkpoint = random(&tiny(arch), 1);
        let ids = checkpoint.ids_of(" 12\t+  1\n2[PAD]").unwrap();
        assert_eq!(checkpoint.tokenizer.decode(&ids), "12 + 1 2 [PAD]");
        assert!(checkpoint.ids_of("1 + 21").unwrap_err().to_string().contains("no word `21`"), "{arch}");
    }
}

#[test]
fn a_wrong_model_table_is_refused_with_its_key() {
    let check = |table: &str| toml::from_str::<Architecture>(table).unwrap().check();
    for (table, expected) in [
        ("arch = 'gpt3'", "use one of: gpt2"),
        ("layers = 0", "model.layers must be"),
        ("width = 1000000000000", "model.width must be"),
        ("width = 32768\nlayers = 200", "past the limit"),
        ("heads = 5", "does not divide"),
        ("dropout = nan", "model.dropout"),
        ("settings.n_embd = 8", "model.settings.n_embd follows"),
        ("settings.hidden_size = 8", "model.settings.hidden_size follows"),
        ("settings.hidden_act = 'relu'", "would change nothing in gpt2"),
        ("settings.activation_function = 'cubic'", "[model] has activation_function = cubic"),
        ("settings.initializer_range = -1", "initializer_range"),
        ("arch = 'llama'\nsettings.num_key_value_heads = 3", "does not divide 4"),
    ] {
        let error = check(table).unwrap_err().to_string();
        assert!(error.contains(expected), "{table}: {error}");
    }
    check("arch = 'Llama'\nsettings = { rope_theta = 100, num_key_value_heads = 2, tie_word_embeddings = true }").unwrap();

    let lora = LoraConfig { targets: strings("q_proj"), ..LoraConfig::default() };
    assert!(
        random(&tiny("gpt2"), 1)
            .with_lora(&lora, 1)
            .unwrap_err()
            .to_string()
            .contains("c_attn, c_fc, c_proj")
    );
}

#[test]
fn a_run_opens_at_any_listed_snapshot_wherever_it_has_been_moved() {
    let (folder, start) = (tempfile::tempdir().unwrap(), random(&tiny("gpt2"), 1));
    let (written, run) = (folder.path().join("written"), folder.path().join("run"));
    let start = start.with_lora(&LoraConfig::default(), 1).unwrap();
    let model = trained(&start);
    start.save_start(&written.join("step-0")).unwrap();
    start.save(&model, &written.join("step-7")).unwrap();
    std::fs::write(written.join("run.toml"), "[[experience]]\nname = 'add'\n").unwrap();
    let listed = "step,epoch,trained_on,label\n0,0,1,start\n7,1,1,epoch-1\n7,1,1,after-1\n9,2,2,aft";
    std::fs::write(written.join("snapshots.csv"), listed).unwrap();
    std::fs::rename(written, &run).unwrap();

    let (run, other) = (run.display(), random(&tiny("gpt2"), 2));
    for (asked, label) in [
        ("/", "after-1"),
        ("@After-1", "after-1"),
        ("@step-7", "after-1"),
        ("@epoch-1", "epoch-1"),
        ("@0", "start"),
    ] {
        assert!(is_pretrained(format!("{run}{asked}")));
        // An earlier checkpoint must not become the base of a run's adapter.
        let opened =
            Checkpoint::open_after(Some(&other), format!("{run}{asked}"), Loading::default()).unwrap();
        assert_eq!(opened.source, format!("{run}@{label}"));
        let expected = logits(&start, if label == "start" { &start.model } else { &model });
        assert!(distance(&logits(&opened, &opened.model), &expected) < 1e-5);
    }
    let (exported, moved) = (folder.path().join("exported"), folder.path().join("moved"));
    RunSnapshot::find(run.to_string()).unwrap().unwrap().export(&exported).unwrap();
    std::fs::rename(exported, &moved).unwrap();
    assert_eq!(open(moved).digest().unwrap(), open(run.to_string()).digest().unwrap());

    let error = Checkpoint::open(format!("{run}@step-9"), Loading::default()).unwrap_err();
    assert!(error.to_string().contains("after-1 (step-7)"), "{error}");
}

#[test]
fn a_model_cut_down_to_some_words_gives_them_the_logits_that_it_gave() {
    for arch in FAMILIES {
        let whole = random(&tiny(arch), 1);
        let changed = whole.with_weights(&trained(&whole)).unwrap();
        let (kept, before) = (strings("= 12 + 1"), logits(&changed, &changed.model));
        let ids = |checkpoint: &Checkpoint| {
            Tensor::from_slice(&Vec::from_iter(
                kept.iter().map(|word| i64::from(checkpoint.ids_of(word).unwrap()[0])),
            ))
        };
        let before = before.index_select(-1, &ids(&changed));
        let cut = changed.with_only_words(&kept);
        if arch.contains("roberta") {
            assert!(cut.unwrap_err().to_string().contains("init.only_words"));
            continue;
        }
        let (cut, folder) = (cut.unwrap(), tempfile::tempdir().unwrap());
        cut.save_start(folder.path()).unwrap();
        let opened = open(folder.path());
        let after = logits(&opened, &opened.model);
        assert_eq!(after.size()[2] as usize + 1, whole.tokenizer.vocabulary_size(), "{arch}");
        assert!(distance(&after.index_select(-1, &ids(&opened)), &before) < 1e-5, "{arch}");
    }
}
