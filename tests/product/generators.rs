//! The built-in tasks of text. Each answer is worked out again from the words of its prompt.

use std::collections::{BTreeMap, BTreeSet};

use lego_interp::{
    model::Output,
    observe::check_signatures,
    prompts::{Masks, TextExample, tokenize_pairs},
    task::Group,
};

use crate::{
    examples::{all, letter_tokenizer, model_for, open, span},
    support::Scratch,
};

const SMALL: &str = "examples = 200, test_examples = 40";

/// Gives a prompt's answer.
type Solver = fn(&str) -> String;

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

fn sum(prompt: &str) -> String {
    let [a, sign, b, "="] = words(prompt)[..] else { panic!("{prompt}") };
    let [a, b] = [a, b].map(|number| number.parse::<i64>().unwrap());
    BTreeMap::from([("+", a + b), ("-", a - b), ("*", a * b)])[sign].rem_euclid(11).to_string()
}

fn successor(prompt: &str) -> String {
    let words = words(prompt);
    words[1 + words.iter().position(|word| Some(word) == words.last()).unwrap()].to_owned()
}

/// The value of the prompt's last word.
fn value(prompt: &str) -> String {
    let (group, words) = (Group::d3(), words(prompt));
    let (mut variable, mut product) = (words[words.len() - 1], group.identity());
    while variable != "start" {
        let clause = words[1..].chunks(4).find(|clause| clause[2] == variable).unwrap();
        (variable, product) = (clause[0], group.compose(group.find(clause[1]).unwrap(), product));
    }
    group.name(product).to_owned()
}

#[test]
fn answers_and_pairs_are_right_for_any_tokenizer_and_loss() {
    let scratch = Scratch::new();
    let tasks: [(String, Solver); 6] = [
        ("'modular', modulus = 11".into(), sum),
        ("'modular', modulus = 11, operation = 'subtract'".into(), sum),
        ("'modular', modulus = 11, operation = 'multiply'".into(), sum),
        (format!("'induction', {SMALL}"), successor),
        (format!("'lego', test_clauses = 8, test_depth = 7, {SMALL}"), value),
        (format!("'lego', steps = false, story = 'incremental', experience = 2, {SMALL}"), value),
    ];
    for (keys, solve) in tasks {
        let [opened, again, reseeded] =
            [1, 1, 2].map(|seed| open(&scratch, &format!("{{task = {keys}}}"), seed).unwrap());
        let (experience, examples) = (&opened[0], all(&opened[0].train));
        assert!(examples == all(&again[0].train) && examples != all(&reseeded[0].train));
        assert_eq!(experience.seen_in_training, 0);
        for example in examples.iter().chain(&all(&experience.test)) {
            let (before, last) = example.text.rsplit_once(' ').unwrap();
            assert_eq!(solve(before), last, "{}", example.text);
        }
        // Letter by letter, no two of LEGO's relations have equally many tokens.
        let letters = if experience.name == "lego" { String::new() } else { letter_tokenizer(&scratch) };
        for (output, keys) in
            [(Output::NextToken, ""), (Output::MaskedToken, ""), (Output::NextToken, &letters)]
        {
            let model = model_for(&opened, output, keys).unwrap();
            let pairs = experience.pairs(&model, 8, 1).unwrap();
            assert_eq!(tokenize_pairs(&model, &pairs).unwrap().distinct(), 8);
            for (prompt, answer) in pairs.pairs.iter().flat_map(|pair| pair.prompts.iter().zip(&pair.answers))
            {
                assert_eq!(solve(prompt.trim_end_matches(" [MASK]")), answer[0].trim(), "{prompt}");
            }
            let tokenized =
                (0..5).map(|index| experience.test.tokenized(index, &model, Masks::Fixed).unwrap());
            let inputs = Vec::from_iter(tokenized.map(|example| (example.sequence.prompt, example.spans)));
            check_signatures(&experience.signatures, &inputs, output == Output::NextToken).unwrap();
        }
    }
}

#[test]
fn no_position_or_distance_solves_induction() {
    let opened = open(&Scratch::new(), "{task = 'induction', examples = 500, test_examples = 1}", 1).unwrap();
    let (set, model) = (&opened[0].train, model_for(&opened, Output::NextToken, "").unwrap());
    // For each position that predicts: how often the answer stands at each earlier position.
    let mut sources = BTreeMap::<usize, BTreeMap<usize, usize>>::new();
    for index in 0..set.len() {
        let example = set.tokenized(index, &model, Masks::Fixed).unwrap();
        assert_eq!(example.spans["repeat"].concat(), example.sequence.prompt.readouts);
        assert_eq!(span(set, index, &model, "successor"), model.tokens(&example.sequence.targets));
        assert_eq!(span(set, index, &model, "original"), span(set, index, &model, "repeat"));
        for (query, key) in example.spans["repeat"].iter().zip(&example.spans["successor"]) {
            *sources.entry(query[0]).or_default().entry(key[0]).or_default() += 1;
        }
    }
    let best: usize = sources.values().filter_map(|counts| counts.values().max()).sum();
    let total: usize = sources.values().flat_map(BTreeMap::values).sum();
    assert!(best * 3 < total, "the best rule of positions gets {best} of {total}");
}

#[test]
fn later_experiences_have_other_people_and_other_elements() {
    let scratch = Scratch::new();
    let tables = "{task = 'facts'}, {task = 'facts', people = 3896}, {task = 'facts', first_person = 1, people = 50, reworded = true}";
    let opened = open(&scratch, tables, 1).unwrap();
    let [first, second, again] = [0, 1, 2].map(|index| all(&opened[index].train));
    let prompts = BTreeSet::from_iter(first.iter().chain(&second).map(|fact| fact.prompt_and_answer().0));
    assert!(prompts.len() == 4096 && again == first[..50] && all(&opened[0].test) == first);
    assert_eq!(first.iter().filter(|fact| fact.text.ends_with(" Paris")).count(), 10);
    assert_eq!([opened[0].seen_in_training, opened[2].seen_in_training, opened[2].test.len()], [200, 0, 150]);
    let fact = |example: &TextExample| {
        (example.text[example.spans[2].1.clone()].to_owned(), example.prompt_and_answer().1.to_owned())
    };
    assert_eq!(BTreeSet::from_iter(all(&opened[2].test).iter().map(fact)), again.iter().map(fact).collect());
    let model = model_for(&opened, Output::NextToken, &letter_tokenizer(&scratch)).unwrap();
    assert_eq!(tokenize_pairs(&model, &opened[0].pairs(&model, 20, 1).unwrap()).unwrap().distinct(), 20);

    let opened =
        open(&scratch, &format!("{{task = 'lego', {SMALL}}}, {{task = 'lego', {SMALL}}}"), 1).unwrap();
    let values = |index: usize| {
        BTreeSet::from_iter(
            all(&opened[index].train).iter().map(|chain| chain.words().last().unwrap().to_owned()),
        )
    };
    assert!(values(0).is_disjoint(&values(1)) && opened[1].name == "lego-2");
}
