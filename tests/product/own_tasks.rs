//! Other groups, written stories and long chains.

use lego_interp::task::{Chain, Dataset, Group, Outline, Split};
use proptest::prelude::*;

use crate::support::{Scratch, TINY, cases, config, flags};

/// The Klein four-group, with the identity last and names that other programs would run.
const KLEIN: &str = "*,<s>,=1+1,σ,e\n<s>,e,σ,=1+1,<s>\n=1+1,σ,e,<s>,=1+1\nσ,=1+1,<s>,e,σ\ne,<s>,=1+1,σ,e\n";
const STORY: &str = "[task]\ngroup = \"klein.csv\"\n[[task.story]]\nelements = [\"<s>\", \"=1+1\"]\nrelations = [\"e\", \"σ\"]\n\
    [[task.story]]\nelements = [\"σ\", \"<s>\"]\nrelations = [\"e\", \"=1+1\"]\n";

#[test]
fn named_groups_obey_the_axioms_and_have_the_known_numbers_of_involutions() {
    for (name, order, involutions, commutes) in [
        ("D3", 6, 3, false),
        ("d4", 8, 5, false),
        ("Z6", 6, 1, true),
        ("C7", 7, 0, true),
        ("S4", 24, 9, false),
        ("S_5", 120, 25, false),
    ] {
        let group = Group::named(name).unwrap();
        assert_eq!(Group::from_table(&group.to_table()).unwrap(), group, "{name}");
        assert_eq!(
            (group.order(), Outline::flip_flops(&group).len()),
            (order, involutions * order / 2),
            "{name}"
        );
        assert_eq!(
            (0..order).all(|a| (0..a).all(|b| group.compose(a, b) == group.compose(b, a))),
            commutes,
            "{name}"
        );
    }
    let product = |group: &str, a, b| {
        let group = Group::named(group).unwrap();
        group.name(group.compose(group.element(a).unwrap(), group.element(b).unwrap())).to_owned()
    };
    assert_eq!(
        [product("D4", "s", "r"), product("D4", "r2", "s"), product("S3", "213", "132")],
        ["r3s", "r2s", "231"]
    );
}

#[test]
fn a_table_that_is_no_group_is_refused_with_the_place() {
    let scratch = Scratch::new();
    // The smallest Latin square with an identity that is not associative.
    let quasi = ",1,2,3,4,5\n1,1,2,3,4,5\n2,2,1,4,5,3\n3,3,5,1,2,4\n4,4,3,5,1,2\n5,5,4,2,3,1\n";
    for (table, words) in [
        (quasi, "(2 ∘ 2) ∘ 3 is `3`, but 2 ∘ (2 ∘ 3) is `5`"),
        (",e,a\ne,e,a\na,a,a\n", "the row `a` holds `a` twice"),
        (",e,a\ne,e,a\na,e,a\n", "the column `e` holds `e` twice"),
        (",e,a\ne,e,a\na,a,x\n", "the row `a` has `x` in the column `a`"),
        (",e,a\ne,e,a\na,a\n", "the row `a` has 1 products"),
        (",e,a\n#N/A,e,a\na,a,e\n", "the row `#N/A`"),
        (",e,a\ne,e,a\n", "no row for `a`"),
        (",e,e\ne,e,e\n", "names `e` twice"),
        ("", "needs a header row"),
    ] {
        scratch.write("bad.csv", table);
        scratch.fails("experiences --group bad.csv", 1, &["bad.csv", words]);
    }
}

#[test]
fn a_table_as_a_spreadsheet_saves_it_is_the_same_group() {
    let scratch = Scratch::new();
    let read = |text: &str| {
        scratch.write("my tables/Klein é.CSV", text);
        scratch.ok("experiences --toml --group `my tables/Klein é.CSV`")
    };
    let (clean, rows) = (read(KLEIN), Vec::from_iter(KLEIN.lines()));
    for variant in [
        format!("\u{feff}{}", KLEIN.replace('\n', "\r\n")),
        KLEIN.replace(',', ";").replace('*', ""),
        KLEIN.replace(',', "\t"),
        KLEIN.replace(',', " , ").replace('\n', "\n\n"),
        KLEIN.replace("=1+1", "'=1+1"),
        KLEIN.replace('σ', "\"σ\"").replace('\n', ",,\n,,,,,,\n"),
        format!("Klein group, by me, 2026, final, v2\n,,,,\n{KLEIN}"),
        format!("Klein,,,,,\n{}", String::from_iter(rows.iter().map(|row| format!(",{row}\n")))),
        [rows[0], rows[4], rows[2], rows[1], &rows[3].replace('e', "E")].join("\n"),
    ] {
        assert_eq!(read(&variant), clean, "{variant}");
    }
    // Names that differ only in case are two elements.
    assert!(read(",e,a,A\ne,e,a,A\na,a,A,e\nA,A,e,a\n").contains("no flip-flop"));
}

#[test]
fn every_command_works_on_a_users_group_and_its_names_stay_text() {
    let scratch = Scratch::new();
    scratch.write("task/klein.csv", KLEIN);
    scratch.write("task/story.toml", STORY);
    scratch
        .ok(&format!("train --out run --config task/story.toml {} --set task.encoding=tokens", flags(TINY)));
    std::fs::remove_dir_all(scratch.path("task")).unwrap();
    for command in [
        "eval --on full --inputs 20",
        "explain --inputs 20",
        "forgetting --inputs 20",
        "metrics",
        "analyze",
        "view --out v.html",
        "export --out hf",
    ] {
        scratch.ok(&format!("{command} --ckpt run"));
    }
    scratch.ok("figures");
    let report = scratch.json("attn --ckpt run --input `b = a * σ, a = <s>, c = b * \"=1+1\"`");
    let truth = Vec::from_iter(
        report["predictions"].as_array().unwrap().iter().map(|row| row["truth"].as_str().unwrap()),
    );
    assert_eq!(truth, ["<s>", "=1+1", "e"]);
    let svg = scratch.read(report["figure"].as_str().unwrap());
    let document = roxmltree::Document::parse(&svg).unwrap();
    for name in ["<s>", "=1+1", "σ"] {
        assert!(
            document.descendants().any(|node| node.is_text() && node.text().unwrap().trim() == name),
            "{name}"
        );
    }
    assert!(!scratch.read("v.html").contains("<s>"));
}

#[test]
fn a_story_that_cannot_be_walked_says_why() {
    let scratch = Scratch::new();
    for (elements, relations, words) in [
        ("'r', 'rs'", "'r'", "no relation leads from `r`"),
        ("'r', 'rs'", "'e', 'r2'", "the relation `r2`"),
        ("'r', 'r9'", "'e'", "no element `r9`"),
        ("'r'", "'e'", "at least two elements"),
    ] {
        scratch.write(
            "story.toml",
            format!("[[Task.Story]]\nElements = [{elements}]\nrelations = [{relations}]"),
        );
        scratch.fails("sample --set task.group=D4 --story story.toml", 2, &["experience 1", words]);
    }
    scratch.fails("sample --set task.group=D4", 2, &["is on D3", "experiences --toml"]);
    scratch.fails("experiences --group S7", 2, &["at most 720"]);
}

#[test]
fn the_listed_flip_flops_are_a_story_of_any_length() {
    let scratch = Scratch::new();
    scratch.write("all.toml", scratch.ok("experiences --group D4 --toml"));
    let short = format!(
        "{TINY} train.epochs=1 train.epoch_steps=1 record.capture=false model.layers=1 task.test_chains=4 record.inputs=2"
    );
    let accuracy =
        &scratch.json(&format!("train --out run --config all.toml {}", flags(&short)))["accuracy_by_set"];
    assert_eq!(accuracy.as_object().unwrap().len(), 20 + 1);
}

#[test]
fn chains_of_64_clauses_get_as_many_names() {
    let scratch = Scratch::new();
    scratch.train("run", &format!("{TINY} task.length=64 train.epochs=1 model.layers=2"));
    let chain = scratch.json("sample --set task.length=64 --inputs 1")["chains"][0]["chain"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(chain.contains("bl = "));
    assert_eq!(
        scratch.json(&format!("attn --ckpt run --input `{chain}`"))["predictions"].as_array().unwrap().len(),
        64
    );
    for command in
        ["analyze --ckpt run", "figures run", "view --ckpt run --out v.html", "lens --ckpt run --inputs 16"]
    {
        scratch.ok(command);
    }
    scratch.fails("attn --ckpt run7 --input `aa = spin`", 2, &["only 26 variable names"]);
    scratch.fails("eval --ckpt run7 --length 27", 2, &["task.variables"]);
}

#[test]
fn a_sample_of_another_length_has_the_chains_that_the_run_is_tested_on() {
    let scratch = Scratch::new();
    for (file, same_as) in [
        ("", "task.variables=30"),
        ("task.variables = 64", "task.variables=64"),
        ("task.length = 40", "task.variables=40"),
    ] {
        scratch.write("own.toml", file);
        let config = config(same_as);
        let expected = config.test_chains("1", 30).unwrap().chain(0).text(&config.story().group);
        assert_eq!(scratch.json("sample --config own.toml --length 30")["chains"][0]["chain"], expected);
    }
    scratch.write("own.toml", "task.variables = 28");
    scratch.fails("sample --config own.toml --length 30", 2, &["task.variables"]);
}

proptest! {
    #![proptest_config(cases(60))]

    #[test]
    fn a_chain_reads_back_whatever_the_elements_are_called(
        names in prop::collection::hash_set("[a-cA-C\"“=*,; .<σ\\[\\]]{1,3}", 4), seed: u32,
    ) {
        let names = Vec::from_iter(names.into_iter().map(|name| name.replace(' ', "x y")));
        let mut story = config("task.group=C4 task.story=[{elements=['e','r'],relations=['e']}]").story();
        let rename = |old: &String| story.group.element(old).map_or(String::new(), |element| names[element].clone());
        let table = Vec::from_iter(story.group.to_table().iter().map(|row| row.iter().map(rename).collect()));
        story.group = Group::from_table(&table).unwrap();
        let outline = serde_json::from_value(serde_json::json!({ "elements": names, "relations": names })).unwrap();
        let story = lego_interp::task::Story::written(&story.group, &[outline]).unwrap();
        let chain = Dataset::new(&story, &story.experiences[0].graph, Split::Test, seed.into(), 8).unwrap().chain(0);
        prop_assert_eq!(Chain::parse(&chain.text(&story.group), &story.group).unwrap(), chain);
    }
}
