use serde_json::{Value, json};

use super::*;

/// Everything that the comparison covers, laid out as Python lays out its own.
fn behaviour(tokenizer: &TextTokenizer, input: &Value) -> Value {
    let first = input["text"].as_str().unwrap();
    let encoded = match input["pair"].as_str() {
        Some(second) => tokenizer.encode_pair(first, second),
        None => tokenizer.encode(first, input["framed"] == true),
    };
    encoded.map_or(Value::Null, |encoded| {
        json!({
            "ids": encoded.get_ids(), "labels": encoded.get_tokens(), "types": encoded.get_type_ids(),
            "roles": [tokenizer.start_id(), tokenizer.separator_id(), tokenizer.mask_id()],
        })
    })
}

#[test]
#[ignore = "tests/python/test_tokenizers.py runs it, with what transformers gives"]
fn equals_transformers() {
    let cases = read_json(Path::new(&std::env::var("TOKENIZER_CASES").expect("Python sets it"))).unwrap();
    let mut differences = Vec::new();
    for case in cases.as_array().unwrap() {
        let (source, scratch) = (case["source"].as_str().unwrap(), tempfile::tempdir().unwrap());
        let loaded = TextTokenizer::of(&Files::open(source).unwrap()).unwrap();
        loaded.write(&scratch.path().join(FILE)).unwrap();
        let stored = TextTokenizer::read(&scratch.path().join(FILE)).unwrap();
        let inputs = case["inputs"].as_array().unwrap();
        differences.extend([("loaded", loaded), ("stored", stored)].iter().find_map(|(how, tokenizer)| {
            let input = inputs.iter().find(|input| behaviour(tokenizer, input) != input["expected"])?;
            Some(format!("{source}, {how}:\n{input}\nbut got {}", behaviour(tokenizer, input)))
        }));
    }
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n\n"));
}

#[test]
fn a_stored_tokenizer_keeps_its_roles_types_and_spaces() {
    let frozen = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/frozen/tokenizer").join(FILE);
    let tokenizer = TextTokenizer::read(&frozen).unwrap();
    assert_eq!(
        [tokenizer.start_id(), tokenizer.separator_id(), tokenizer.mask_id()],
        [Some(0), Some(2), Some(4)]
    );
    let pair = tokenizer.encode_pair("cats", "dog").unwrap();
    assert_eq!(pair.get_tokens(), ["<s>", "▁cat", "s", "</s>", "</s>", "▁", "<unk>", "</s>"]);
    assert_eq!(pair.get_type_ids(), [0; 8]);
    assert_eq!(pair.get_sequence_ids(), [None, Some(0), Some(0), None, None, Some(1), Some(1), None]);
    assert_eq!(tokenizer.decode(&pair.get_ids()[1..4]), " cats</s>");
    assert_eq!(tokenizer.decode(&pair.get_ids()[2..3]), "s");
}
