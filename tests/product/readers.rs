//! Files of pairs and of texts as people have them.

use std::ops::ControlFlow;

use lego_interp::{
    Result,
    hub::Checkpoint,
    model::Output,
    prompts::{Columns, Corpus, ExampleKind, Reason, TextExample, TextPair, TextPairs, TextUse, Texts},
};
use proptest::{collection::vec, prelude::*};
use serde_json::json;

use crate::{
    examples::{all, letter_tokenizer, model_for, open},
    support::{Scratch, cases},
};

/// A tiny chat model with a token for each letter.
pub fn letter_model(positions: usize) -> Checkpoint {
    let scratch = Scratch::new();
    let keys = format!("positions = {positions}\n{}", letter_tokenizer(&scratch));
    let experiences = open(&scratch, "{task = 'modular', modulus = 3}", 1).unwrap();
    let model = model_for(&experiences, Output::NextToken, &keys).unwrap();
    // The template is read when it is first needed, and its folder is about to go.
    model.tokenizer.chat_text(&[], false).unwrap();
    model
}

fn columns(typed: &str) -> Columns {
    if typed.is_empty() { Columns::default() } else { typed.parse().unwrap() }
}

fn pairs(text: &str, map: &str) -> Result<TextPairs> {
    let scratch = Scratch::new();
    scratch.write("pairs", text);
    TextPairs::read(&scratch.path("pairs"), &columns(map))
}

fn texts(name: &str, text: &str, map: &str) -> Result<Texts> {
    let scratch = Scratch::new();
    scratch.write(name, text);
    Texts::read(&scratch.path(name), &columns(map))
}

#[test]
fn published_layouts_give_the_same_pairs() {
    let row = json!({ "clean": "a [b] {", "corrupt": "c", "answers": [" d"], "wrong_answers": [" e"] });
    let holder =
        json!({ "labels": ["x", "[{"], "words": [{ "x": 1 }], "prompts": [row, row], "about": { "y": "]" } });
    let nested = json!({ "q": "a [b]", "other": { "Q": "c" }, "choices": ["d", "e"] });
    for (text, map) in [
        (format!("{holder:#}"), ""),
        (format!("\u{feff}```json\n{holder}\n```\n"), ""),
        (format!("{:#}", json!([row, row])), ""),
        (format!("{row:#}\n{row:#}"), ""),
        ("clean, corrupted, correct, incorrect\na [b] {,c, d, e".to_owned(), ""),
        ("clean_prefix,patch_prefix,clean_answer,patch_answer\na [b] {,c, d, e\n".to_owned(), ""),
        (
            "Title\nclean;corrupted;Hard one;A;B\na [b] {;x;c; d; e".to_owned(),
            "corrupted=hard one,correct=a,incorrect=B",
        ),
        (
            format!("{nested}\n{nested}"),
            "clean={q} {,corrupted=other.q,correct= {choices.0},incorrect= {choices.1}",
        ),
    ] {
        for TextPair { prompts, answers, are_ids, .. } in pairs(&text, map).unwrap().pairs {
            assert_eq!(prompts, ["a [b] {", "c"], "{text}");
            assert!(answers == [[" d"], [" e"]] && are_ids == [false; 2], "{text}");
        }
    }
}

#[test]
fn ids_facts_and_conversations_are_read_and_saved() {
    let fact = json!({ "case_id": 7, "requested_rewrite": {
        "prompt": "{} lies in", "subject": "Oslo", "target_true": { "str": "Norway" }, "target_new": { "str": "Peru" },
    } });
    let chat = |content| json!([{ "role": "system", "content": "s" }, { "from": "human", "value": content }]);
    let [ids, mapped, words, known, counter, talk] = [
        (",clean,corrupted,correct_idx,incorrect_idx\n0,a,b,673,\"[4, 5.0]\"".to_owned(), ""),
        ("clean,correct,no\na,673,4".to_owned(), "correct_id=correct,incorrect=no"),
        (
            json!({ "one_prefix_prefix": "It", "one_prefix_word_good": "is", "one_prefix_word_bad": "are" })
                .to_string(),
            "",
        ),
        (json!([{ "subject": "Al", "prompt": "Alma met Al, and Al", "attribute": "ran" }]).to_string(), ""),
        (fact.to_string(), ""),
        (
            json!({ "clean": chat("a"), "corrupted": chat("b"), "correct": "c", "corrupted span x": "b" })
                .to_string(),
            "",
        ),
    ]
    .map(|(text, map)| {
        let read = pairs(&text, map).unwrap();
        let again = pairs(&read.to_json_lines(), "").unwrap().pairs.remove(0);
        assert_eq!(TextPair { row: read.pairs[0].row.clone(), ..again }, read.pairs[0]);
        read
    });
    assert!(ids.pairs[0].answers == [vec!["673"], vec!["4", "5"]] && ids.pairs[0].are_ids == [true; 2]);
    assert_eq!(mapped.pairs[0].are_ids, [true, false]);
    assert!(words.pairs[0].answers == [[" is"], [" are"]] && !words.has_corrupted() && words.has_incorrect());
    assert!(known.pairs[0].spans == [("subject".to_owned(), 9..11)] && !known.has_incorrect());
    assert_eq!((&*counter.pairs[0].prompts[0], &*counter.pairs[0].answers[1][0]), ("Oslo lies in", " Peru"));
    assert_eq!(counter.column("Case ID").unwrap(), ["7"]);
    assert!(counter.column("case").unwrap_err().to_string().contains("`case_id`"));
    assert!(talk.pairs[0].conversations[1][1].role == "user" && talk.pairs[0].corrupted_spans.len() == 1);
}

#[test]
fn spans_that_some_rows_lack_are_in_reading_order() {
    let read = pairs("clean,correct,span c,span a,span b\na c,x,c,a,\na b c,x,c,a,b", "").unwrap();
    assert_eq!(read.span_names(), ["a", "b", "c"]);
}

#[test]
fn quotes_are_kept_or_refused() {
    let clean = |cell: &str| {
        Ok(pairs(&format!("correct,clean,note\na,{cell},n"), "")?.pairs.remove(0).prompts[0].clone())
    };
    for typed in [r#""Hi" said Kate to"#, r#""Hi, you" said "Al" to"#, r#"Kate said "Hi""#, r#"a 5" nail"#] {
        assert_eq!(clean(typed).unwrap(), typed);
    }
    assert_eq!(clean(r#""""Hi"", said Kate""#).unwrap(), r#""Hi", said Kate"#);
    for typed in
        [r#""She said "Hi" to""#, r#""She said \"Hi\" to""#, r#""Hi" "#, "\"a\nb\" c", r#""Say "Hi", Al""#]
    {
        let refusal: lego_interp::Error = clean(typed).unwrap_err();
        assert!(refusal.to_string().contains("line 2 has the cell \""), "{typed}: {refusal}");
    }
}

#[test]
fn a_file_that_cannot_be_read_in_one_way_is_refused_with_its_names() {
    let row = json!({ "clean": "a", "correct": "b" });
    for (text, map, words) in [
        (json!({ "data": [{ "start": "a", "good": "b" }] }).to_string(), "", "`start`, `good`; if one"),
        ("My pairs\nstart;good\na;b".to_owned(), "clean=start", "--columns correct=NAME"),
        (row.to_string(), "corrupted=other", "no `other`, which is mapped to `corrupted`"),
        (row.to_string(), "claen=a", "did you mean `clean`?"),
        ("prefix,prompt,correct\na,b,c".to_owned(), "", "both `prefix` and `prompt`"),
        (json!({ "train": [row], "test": [row] }).to_string(), "", "a second list"),
        (
            "clean,corrupted,correct\na,,b\nc,d,e".to_owned(),
            "",
            "row 1 (line 2) has no `corrupted`, though row 2",
        ),
        ("clean,correct_id\na,Paris".to_owned(), "", "holds token ids"),
        (format!("{{\n\"rows\": [\n{row},\n{{\"clean\": \"a\"}}]}}"), "", "row 2 (line 4) has no `correct`"),
    ] {
        let refusal = pairs(&text, map).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn texts_are_read_from_every_kind_of_file() {
    let text = "two\nlines";
    let row = json!({ "body": text, "prompt": "a", "answer": "b" });
    for (name, content, map) in [
        ("a.jsonl", json!({ "text": text, "completion": "x", "conversation": "y" }).to_string(), ""),
        ("piped", json!({ "text": text }).to_string(), ""),
        ("a.json", format!("{:#}", json!([text])), ""),
        ("a.json", json!({ "version": 1, "data": [{ "sentence": text }] }).to_string(), ""),
        ("a.jsonl", row.to_string(), "text=body"),
        ("a.txt", "first\tsecond\ntwo\tlines".to_owned(), "text={first}\n{second}"),
    ] {
        let read = texts(name, &content, map).unwrap().examples;
        assert!(read.len() == 1 && read[0].text == text && read[0].kind == ExampleKind::Whole, "{content}");
    }
    let plain = texts("a.txt", "```\n[a]\n{\"x\": 1}", "").unwrap().examples;
    assert_eq!(Vec::from_iter(plain.iter().map(|line| &line.text)), ["```", "[a]", "{\"x\": 1}"]);
}

#[test]
fn an_experience_maps_its_columns_and_may_be_a_chat() {
    let scratch = Scratch::new();
    scratch.write("a.csv", "Question,reply\na,b");
    let keys = "train = 'a.csv', test = 'a.csv', columns = {prompt = 'question', answer = 'reply'}";
    let example = TextExample::answered("a", "b");
    for (chat, expected) in [("", example.clone()), (", chat = true", example.as_chat())] {
        assert_eq!(all(&open(&scratch, &format!("{{{keys}{chat}}}"), 1).unwrap()[0].train), [expected]);
    }
}

#[test]
fn a_corpus_in_rows_is_trained_on_as_its_plain_text_is() {
    let (scratch, lines) = (Scratch::new(), ["ab", "", "é", "ab \"cd\" é fgh ij kl mnopqrstuvw x", "yz"]);
    scratch.write("a.txt", lines.join("\n"));
    scratch.write("a.jsonl", lines.map(|line| json!({ "text": line, "id": 1 }).to_string()).join("\n"));
    let [plain, rows] = ["txt", "jsonl"].map(|ending| {
        let mut opened =
            open(&scratch, &format!("{{train = 'a.{ending}', test = 'a.{ending}', max_tokens = 9}}"), 1)
                .unwrap();
        opened.fit(&letter_model(16)).unwrap();
        assert_eq!(
            json!(opened[0].train.left_out()),
            json!({ "too_short": 1 + usize::from(ending == "jsonl"), "split": 1 })
        );
        opened.fit(&letter_model(4)).unwrap();
        all(&opened[0].train)
    });
    assert!(plain == rows && plain.len() > 8, "{plain:?} {rows:?}");
}

#[test]
fn what_does_not_fit_is_counted_and_a_fault_has_its_line() {
    let (model, long) = (letter_model(8), "ab ".repeat(9));
    let rows = [
        json!({ "text": "a" }),
        json!({ "text": "" }),
        json!({ "text": long }),
        json!({ "prompt": "ab", "answer": long }),
        json!({ "messages": [{ "role": "user", "content": "a" }, { "role": "assistant", "content": "b" }] }),
        json!({ "text": "ab" }),
    ];
    let read = texts("a.jsonl", &String::from_iter(rows.iter().map(|row| format!("\n{row}\n"))), "").unwrap();
    for (text_use, left_out, lines) in [
        (TextUse::Scored, json!({ "too_short": 2, "too_long": 2, "split": 1 }), vec![6, 12]),
        (TextUse::Read, json!({ "too_short": 1, "too_long": 2, "split": 1 }), vec![2, 6, 12]),
        (TextUse::Prompt, json!({ "too_short": 1, "too_long": 2 }), vec![2, 8, 12]),
    ] {
        let fitted = read.prompts(&model, text_use).unwrap();
        let mut found = Vec::from_iter(fitted.items.iter().filter_map(|item| item.example.line));
        found.dedup();
        assert_eq!((json!(fitted.left_out), found), (left_out, lines));
    }
    let short_end = texts("a.txt", "abcdefghi", "").unwrap().prompts(&model, TextUse::Scored).unwrap();
    assert_eq!(json!(short_end.left_out), json!({ "too_short": 1, "split": 1 }));
    let whole = texts("a.txt", "ab\ncd", "").unwrap().prompts(&model, TextUse::Scored).unwrap();
    assert!(json!(whole.left_out) == json!({}) && whole.warnings.is_empty());
    for (content, words) in
        [("prompt,answer\n\na,b\nc,", "line 4 has `prompt`"), ("text\na", "nothing to measure")]
    {
        let refusal = texts("a.csv", content, "").unwrap().prompts(&model, TextUse::Scored).unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
}

/// Every piece of a corpus with its line, and the number of lines that were split.
fn pieces(corpus: Corpus, model: &Checkpoint, limit: usize) -> (Vec<(usize, String)>, usize) {
    let mut found = Vec::new();
    let left_out = corpus.for_each_prompt(model, Some(limit), |piece| {
        assert!(piece.prompt.tokens.len() <= limit && piece.offsets.len() == piece.prompt.tokens.len());
        found.push((piece.example.line.unwrap(), piece.text));
        Ok(ControlFlow::Continue(()))
    });
    (found, left_out.unwrap().count(Reason::Split))
}

#[test]
fn splitting_loses_no_letter_in_memory_or_streamed() {
    let (model, scratch) = (letter_model(256), Scratch::new());
    let check = |lines: &[String], limit: usize| {
        scratch.write("a.txt", lines.join("\r\n"));
        let (path, none) = (scratch.path("a.txt"), Columns::default());
        for corpus in [Corpus::open(&path, &none).unwrap(), Texts::read(&path, &none).unwrap().into()] {
            let (found, split) = pieces(corpus, &model, limit);
            assert_eq!(split, lines.iter().filter(|line| line.trim().chars().count() > limit).count());
            for (line, number) in lines.iter().zip(1..) {
                let joined =
                    String::from_iter(found.iter().filter(|piece| piece.0 == number).map(|piece| &*piece.1));
                assert_eq!(joined.replace(' ', ""), line.replace(' ', ""));
            }
        }
    };
    // This line is longer than both a passage of the stream and a window of the tokenizer.
    check(&["a b".to_owned(), String::from_iter((0..18_500).map(|number| format!("é{number} ")))], 256);
    proptest!(cases(16), |(lines in vec("[a-cé ]{0,40}", 0..6), limit in 1..12_usize)| {
        check(&[lines, vec!["a".to_owned()]].concat(), limit);
    });
}
