//! Experiences from files: reading, holding out, checking, and the tokens that a model gets.

use std::collections::BTreeSet;

use lego_interp::{
    Result,
    hub::{Architecture, Checkpoint, Loading},
    model::Output,
    prompts::{Masks, TextExample, tokenize_pairs},
};
use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};
use text::{ExampleSet, ExperienceConfig, Experiences};

use crate::support::{Scratch, cases};

/// Opens experiences that are written as inline tables, such as `{train = "a.csv"}, {task = "facts"}`.
pub fn open(scratch: &Scratch, tables: &str, seed: u64) -> Result<Experiences> {
    let mut table: toml::Table = format!("all = [{tables}]").parse().unwrap();
    let configs = table.remove("all").unwrap().try_into::<Vec<ExperienceConfig>>();
    let mut configs = configs.map_err(|error| lego_interp::Error::Usage(error.to_string()))?;
    ExperienceConfig::resolve(&mut configs, &scratch.path(""))?;
    assert_eq!(serde_json::from_value::<Vec<ExperienceConfig>>(json!(configs)).unwrap(), configs);
    Experiences::open(&configs, seed)
}

/// A tiny model for these experiences. `keys` are further lines of its `[model]` table.
pub fn model_for(experiences: &Experiences, output: Output, keys: &str) -> Result<Checkpoint> {
    tch::set_num_threads(1);
    let arch = if output == Output::MaskedToken { "bert" } else { "gpt2" };
    let architecture: Architecture =
        toml::from_str(&format!("arch = '{arch}'\nlayers = 1\nheads = 1\nwidth = 8\n{keys}")).unwrap();
    Checkpoint::random(
        &architecture,
        &experiences.words()?,
        output,
        &experiences.labels()?,
        1,
        Loading::default(),
    )
}

/// Saves a chat tokenizer with a token for each letter, and for a space before a capital. Returns its key in `[model]`.
pub fn letter_tokenizer(scratch: &Scratch) -> String {
    let merges = Vec::from_iter(('A'..='Z').map(|capital| [" ".to_owned(), capital.to_string()]));
    let tokens =
        (' '..='~').chain(['\n', 'é']).map(String::from).chain(merges.iter().map(|merge| merge.concat()));
    let vocabulary = Value::from_iter(tokens.zip(0..).map(|(token, id): (_, u32)| (token, id)));
    let model = json!({ "type": "BPE", "vocab": vocabulary, "merges": merges });
    let template = "{% for m in messages %}{{ m.role }}: {{ m.content | trim }}<end>\n\n{% endfor %}\
                    {% if add_generation_prompt %}assistant:{% endif %}";
    let config = json!({ "tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<end>", "chat_template": template });
    std::fs::create_dir_all(scratch.path("letters")).unwrap();
    scratch.write(
        "letters/tokenizer.json",
        json!({ "model": model, "decoder": { "type": "Fuse" } }).to_string(),
    );
    scratch.write("letters/tokenizer_config.json", config.to_string());
    format!("tokenizer = {:?}", scratch.path("letters"))
}

pub fn all(set: &ExampleSet) -> Vec<TextExample> {
    set.iter().map(Result::unwrap).collect()
}

/// The tokens of each piece of a span.
pub fn span(set: &ExampleSet, index: usize, model: &Checkpoint, name: &str) -> Vec<String> {
    let example = set.tokenized(index, model, Masks::Fixed).unwrap();
    let ids =
        |piece: &Vec<usize>| Vec::from_iter(piece.iter().map(|&place| example.sequence.prompt.tokens[place]));
    example.spans[name].iter().map(|piece| model.tokens(&ids(piece)).join("|")).collect()
}

fn lines(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

fn open_one(scratch: &Scratch, name: &str, text: impl AsRef<[u8]>) -> Result<Experiences> {
    scratch.write(name, text);
    open(scratch, &format!("{{train = '{name}', test = '{name}'}}"), 1)
}

proptest! {
    #![proptest_config(cases(24))]

    #[test]
    fn every_format_gives_back_what_was_written(rows in vec(["[a-c ,;\"\n{}\\\\é]{0,6}x", "y[a-c ,;\"\n\\]é]{0,6}"], 1..6)) {
        let (scratch, quoted) = (Scratch::new(), |cell: &String| format!("\"{}\"", cell.replace('"', "\"\"")));
        let objects = Vec::from_iter(rows.iter().map(|[prompt, answer]| json!({ "prompt": prompt, "answer": answer })));
        let csv = String::from_iter(rows.iter().map(|[prompt, answer]| format!("{};{}\n;\n", quoted(answer), quoted(prompt))));
        let files = [
            ("a.jsonl", lines(objects.clone())),
            ("a.json", format!("```json\n{:#}\n```\n", json!(objects))),
            ("a.CSV", format!("\u{feff}My sums\n\nAnswer;PROMPT\n{csv}")),
        ];
        let expected = Vec::from_iter(rows.iter().map(|[prompt, answer]| TextExample::answered(prompt, answer)));
        for ((name, text), end) in files.iter().flat_map(|file| ["\n", "\r\n", "\r"].map(|end| (file, end))) {
            let opened = open_one(&scratch, name, text.replace('\n', end)).unwrap();
            prop_assert_eq!(&all(&opened[0].train), &expected);
        }
    }
}

#[test]
fn the_held_out_share_has_no_duplicate_in_training_and_ignores_the_order_of_rows() {
    let scratch = Scratch::new();
    let rows = Vec::from_iter((0..300).map(|row| format!("n{}{}x\n", row % 100, " ".repeat(1 + row / 100))));
    scratch.write("a.txt", rows.concat());
    scratch.write("b.txt", String::from_iter(rows.into_iter().rev()));
    let words = |set: &ExampleSet| {
        BTreeSet::from_iter(all(set).iter().map(|example| String::from_iter(example.words())))
    };
    let [a, reversed, reseeded] = [("a", 1), ("b", 1), ("a", 2)].map(|(name, seed)| {
        open(&scratch, &format!("{{train = '{name}.txt', holdout = 0.2}}"), seed).unwrap()
    });
    assert_eq!((a[0].train.len(), a[0].test.len(), a[0].seen_in_training), (240, 60, 0));
    assert!(words(&a[0].train).is_disjoint(&words(&a[0].test)) && a.warnings().is_empty());
    assert!(words(&a[0].test) == words(&reversed[0].test) && words(&a[0].test) != words(&reseeded[0].test));
    assert_eq!(a.words().unwrap(), reversed.words().unwrap());

    // The second experience trains on the first one's test. One of its own two test examples is among the rows.
    scratch
        .write("c.jsonl", lines([json!({ "prompt": "n7", "answer": "x" }), json!({ "text": "new words" })]));
    let tables = "{train = 'a.txt'}, {train = 'b.txt', test = 'c.jsonl'}";
    let both = open(&scratch, tables, 1).unwrap();
    assert_eq!([both[0].seen_in_training, both[1].seen_in_training], [30, 1]);
    assert!(both.warnings()[1].starts_with("1 of the 2 test examples of `b`"));
}

#[test]
fn a_file_is_hashed_and_a_change_in_it_is_noticed() {
    let scratch = Scratch::new();
    let opened = open_one(&scratch, "a.txt", "abc").unwrap();
    // The test vector of FIPS 180-2.
    assert_eq!(opened[0].files[0].sha256, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    for changed in ["abd", "a"] {
        scratch.write("a.txt", changed);
        assert!(opened[0].train.example(0).unwrap_err().to_string().contains("a.txt: has changed"));
    }
    scratch.write("a.txt", "abc");
    std::fs::remove_file(scratch.path("a.txt")).unwrap();
    assert_eq!(all(&opened[0].train), [TextExample::whole("abc")]);
}

#[test]
fn bad_rows_and_keys_are_named() {
    let scratch = Scratch::new();
    let check = |opened: Result<Experiences>, output| {
        opened.and_then(|mut opened| opened.fit(&model_for(&opened, output, "positions = 4")?))
    };
    for (name, text, output, words) in [
        (
            "a.csv",
            "prompt,answer\r\n\"a\r\nb\",c\r\n\r\na b c d,e",
            Output::NextToken,
            "a.csv: line 5: the example has 5 tokens",
        ),
        ("a.csv", "text,span x\na b,a\nc,c", Output::NextToken, "line 3: the example has one token"),
        (
            "a.csv",
            "prompt,answer\na,b\nc, ",
            Output::NextToken,
            "line 3: the example has no token in its answer",
        ),
        ("a.csv", "prompt,answer\na,b\nc,", Output::NextToken, "line 3 has `prompt`;"),
        ("a.csv", "text\na b\n\"c d\ne f", Output::NextToken, "line 3 opens a quote"),
        (
            "a.csv",
            "text,span x\na b,c",
            Output::NextToken,
            "line 2 has the span `c`, which is not in its text",
        ),
        ("a.csv", "text,label\na,x\nb,y\nc,", Output::SequenceLabel, "line 4: the example has no `label`"),
        (
            "a.csv",
            "text,label\na,Good\nb,good",
            Output::SequenceLabel,
            "line 3: the label `good` is spelled `Good`",
        ),
        ("a.json", "[{\"text\": \"a b\"},\n5]", Output::NextToken, "line 2 has something else"),
        (
            "a.jsonl",
            r#"{"messages": [{"role": "user", "content": "a"}]}"#,
            Output::NextToken,
            "line 1 has no reply",
        ),
        ("a.txt", "{\"text\": \"a b\"}\nc d", Output::NextToken, "line 2 is no JSON object"),
        ("a.txt", "a\nb", Output::NextToken, "no line that has a token to predict"),
        ("a.txt", "\n \n", Output::NextToken, "holds no example"),
        ("a.csv", "", Output::NextToken, "holds no example"),
        (
            "a.csv",
            "text,label\na,no\nb,ｎｏ.",
            Output::SequenceLabel,
            "line 3: the label `ｎｏ.` is spelled `no`",
        ),
        ("a.txt", "a é\nb e\u{301}", Output::NextToken, "line 2: the accents of"),
    ] {
        let message = check(open_one(&scratch, name, text), output).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    assert!(
        open_one(&scratch, "a.txt", b"a b\ncaf\xe9")
            .unwrap_err()
            .to_string()
            .contains("UTF-8 text on line 2")
    );
    scratch.write("a.txt", "a é\na  e\u{301}");
    for (tables, words) in [
        ("{train = 'a.txt'}", "only one distinct example"),
        ("{train = 'a.txt', test = 'a.txt', holdout = 0.5}", "both `test` and `holdout`"),
        ("{train = 'a.txt', holdout = nan}", "`holdout` must be above 0"),
        ("{train = '.'}", "no plain file"),
        ("{train = 'a.txt', task = 'facts'}", "give either `train`"),
        ("{task = 'modulr'}", "did you mean `modular`"),
        ("{name = 'x', task = 'modular', people = 3}", "experience `x`: unknown field `people`"),
        ("{task = 'modular', modulus = 1}", "`modulus` must be 2 to 1000"),
        ("{task = 'lego', depth = 7}", "`depth` must be 1 to 6"),
        (
            "{task = 'facts', people = 3000}, {task = 'facts', people = 3000}",
            "experience `facts-2`: people are numbered",
        ),
        ("{task = 'facts', name = 'A'}, {task = 'lego', name = 'a'}", "two experiences are called `a`"),
        ("{task = 'facts', name = '../a'}", "choose another"),
    ] {
        let message = open(&scratch, tables, 1).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn plain_text_is_split_to_fit_and_nothing_else_is_lost() {
    let scratch = Scratch::new();
    let long = String::from_iter((0..4000).map(|number| format!("Wé{} ", number % 50)));
    let text = format!("a b\n\n  x\r\n{long}\nUnbrokenAndLongerThanAnyPiece and so on");
    for keys in [String::new(), letter_tokenizer(&scratch)] {
        let mut opened = open_one(&scratch, "a.txt", &text).unwrap();
        let model = model_for(&opened, Output::NextToken, &format!("positions = 16\n{keys}")).unwrap();
        opened.fit(&model).unwrap();
        let (pieces, letters) =
            (all(&opened[0].train), |text: &str| String::from_iter(text.split_whitespace()));
        let joined = letters(&String::from_iter(pieces.iter().map(|piece| &piece.text[..])));
        assert_eq!(joined, letters(&text.replace("  x", "")));
        assert!(opened[0].train.longest() <= 16 && opened[0].train.tokens() > 12 * pieces.len() as u64);
        assert!(pieces[1..pieces.len() - 3].iter().all(|piece| piece.text.starts_with('W')));
        assert!(
            opened.warnings()[1].contains("were split")
                && opened.warnings()[1].contains("and 1 were skipped")
        );
    }
}

#[test]
fn each_loss_has_its_targets_and_spans() {
    let scratch = Scratch::new();
    let sum =
        json!({ "prompt": "1 + 2 =", "answer": "3 10", "spans": { "terms": ["1", "2"], "tens": "10" } });
    let long = String::from_iter((0..20).map(|number| format!("{number} ")));
    let opened = open_one(&scratch, "a.jsonl", lines([sum, json!({ "text": long })])).unwrap();
    let (set, decoder) = (&opened[0].train, model_for(&opened, Output::NextToken, "").unwrap());
    let sequence = set.tokenized(0, &decoder, Masks::Fixed).unwrap().sequence;
    assert_eq!(
        (&sequence.prompt.readouts[..], decoder.tokens(&sequence.targets).join(" ")),
        (&[3, 4][..], "3 10".into())
    );
    let spans = ["first", "prompt", "answer", "last", "terms", "tens"]
        .map(|name| span(set, 0, &decoder, name).join(", "));
    assert_eq!(spans, ["1", "1|+|2|=", "3|10", "=|3", "1, 2", "10"]);
    assert_eq!(set.tokenized(1, &decoder, Masks::Fixed).unwrap().sequence.targets.len(), 19);

    let encoder = model_for(&opened, Output::MaskedToken, "").unwrap();
    let masked = |index, masks| set.tokenized(index, &encoder, masks).unwrap().sequence;
    let [early, late] = [1, 2].map(|step| Masks::Drawn { seed: 1, step });
    assert_eq!(
        encoder.tokens(&masked(0, early).prompt.tokens).join(" "),
        "[CLS] 1 + 2 = [MASK] [MASK] [SEP]"
    );
    assert!(masked(1, early) == masked(1, early) && masked(1, early) != masked(1, late));
    let hidden = masked(1, late);
    assert_eq!(
        encoder.tokens(&hidden.targets),
        Vec::from_iter(hidden.prompt.readouts.iter().map(|at| (at - 1).to_string()))
    );
    assert_eq!(hidden.targets.len(), 3);

    let opened = open_one(&scratch, "a.csv", "text,label\na b,10\na c,2\nb, no").unwrap();
    let classifier = model_for(&opened, Output::SequenceLabel, "").unwrap();
    assert!(opened.is_labelled() && classifier.labels == ["2", "10", "no"]);
    assert_eq!(opened[0].train.tokenized(0, &classifier, Masks::Fixed).unwrap().sequence.targets, [1]);
    assert_eq!(opened[0].pairs(&classifier, 9, 1).unwrap().pairs.len(), 1);
    let message =
        open_one(&scratch, "b.csv", "text,label\na,2\nb,nope").unwrap().fit(&classifier).unwrap_err();
    assert!(message.to_string().contains("line 3: the example has the label `nope`"), "{message}");
}

#[test]
fn a_real_tokenizer_joins_prompt_and_answer_and_ends_a_reply() {
    let scratch = Scratch::new();
    let chat = |asked: &str, reply: &str| {
        let turns = [("user", "a"), ("assistant", "b"), ("user", asked), ("Assistant", reply)];
        json!({ "messages": turns.map(|(role, content)| json!({ "role": role, "content": content })), "spans": { "cue": asked.trim() } })
    };
    let rows = [("is in", " Rome"), ("is on ", "Oslo"), ("is at", "Bern")]
        .map(|(prompt, answer)| json!({ "prompt": prompt, "answer": answer }));
    let mut opened =
        open_one(&scratch, "a.jsonl", lines(rows.into_iter().chain([chat(" us ", "Up"), chat("er", "No")])))
            .unwrap();
    let model = model_for(&opened, Output::NextToken, &letter_tokenizer(&scratch)).unwrap();
    opened.fit(&model).unwrap();
    let answers = [0, 1, 2, 3].map(|index| span(&opened[0].train, index, &model, "answer").concat());
    assert_eq!(answers, [" R|o|m|e", " O|s|l|o", "B|e|r|n", " |b|<end>| U|p|<end>"]);
    assert!(opened.warnings()[1].contains("in 1 training examples, the first on line 3"));
    assert_eq!(opened[0].train.tokenized(3, &model, Masks::Fixed).unwrap().spans["cue"], [[31, 32]]);

    let pairs = opened[0].pairs(&model, 9, 1).unwrap();
    let answers = BTreeSet::from_iter(pairs.pairs.iter().map(|pair| pair.answers[0][0].as_str()));
    assert!(answers.contains(" Oslo") || pairs.pairs.iter().any(|pair| pair.answers[1] == [" Oslo"]));
    assert!(answers.contains(" Up") || answers.contains(" No"), "{answers:?}");
    assert!(tokenize_pairs(&model, &pairs).unwrap().warnings.is_empty());

    let plain = open_one(&scratch, "b.txt", "a b\nc d").unwrap();
    assert!(plain[0].pairs(&model, 9, 1).unwrap_err().to_string().contains("gives no pairs"));
    let message = opened.fit(&model_for(&opened, Output::NextToken, "").unwrap()).unwrap_err().to_string();
    assert!(message.contains("line 4") && message.contains("no chat template"), "{message}");
}
