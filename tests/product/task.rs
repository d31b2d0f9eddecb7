use std::collections::HashSet;

use lego_interp::task::{Chain, Dataset, Encoding, Group, Split, Story, StoryName, Vocabulary};
use proptest::prelude::*;

use crate::support::{assert_near, cases};

fn values(text: &str) -> String {
    let group = Group::d3();
    Chain::parse(text, &group)
        .unwrap()
        .values()
        .iter()
        .map(|&value| group.name(value))
        .collect::<Vec<_>>()
        .join(" ")
}

fn chains(story: StoryName, set: &str, split: Split, seed: u64, clauses: usize) -> Dataset {
    let story = Story::new(story);
    Dataset::new(&story, &story.test_set(set).unwrap().graph, split, seed, clauses).unwrap()
}

#[test]
fn the_papers_three_examples_come_out() {
    assert_eq!(values("a = spin, b = a * val, c = b * reflect, d = c * reflect"), "spin spin mirror spin");
    assert_eq!(
        values("a = rotate, b = a * val, c = b * mirror, d = c * val"),
        "rotate rotate reflect reflect"
    );
    assert_eq!(values("a = val, b = a * flip, c = b * flip, d = c * flip"), "val flip val flip");
}

#[test]
fn d3_is_a_group_that_does_not_commute() {
    let group = Group::d3();
    for (a, b, c) in (0..216).map(|index| (index / 36, index / 6 % 6, index % 6)) {
        assert_eq!(group.compose(group.compose(a, b), c), group.compose(a, group.compose(b, c)));
        assert_eq!(group.compose(a, b) == group.compose(a, c), b == c);
    }
    assert_eq!(values("a = reflect, b = a * rotate"), "reflect mirror");
    assert_eq!(values("a = rotate, b = a * reflect"), "rotate flip");
}

#[test]
fn each_test_set_has_its_own_elements_and_relations() {
    let group = Group::d3();
    for (story, set, elements, relations) in [
        (StoryName::Flipflop, "1", "spin mirror", "val reflect"),
        (StoryName::Flipflop, "2", "rotate reflect", "val mirror"),
        (StoryName::Flipflop, "3", "val flip", "val flip"),
        (StoryName::Compositional, "2", "spin flip", "val mirror"),
        (StoryName::Incremental, "2", "spin mirror flip", "val reflect mirror"),
        (StoryName::Full, "full", "spin mirror flip", "val reflect mirror"),
    ] {
        let chains = chains(story, set, Split::Test, 1, 6).chains(0..200);
        let seen = |part: fn(&Chain) -> &[usize]| {
            chains.iter().flat_map(part).map(|&one| group.name(one)).collect::<HashSet<_>>()
        };
        assert_eq!(seen(Chain::values), elements.split(' ').collect());
        assert_eq!(seen(|chain| &chain.factors()[1..]), relations.split(' ').collect());
    }
}

#[test]
fn walks_and_orders_are_uniform() {
    let chains = chains(StoryName::Full, "full", Split::Train, 3, 6).chains(0..9000);
    let share =
        |holds: &dyn Fn(&Chain) -> bool| chains.iter().filter(|chain| holds(chain)).count() as f64 / 9000.0;
    let spin = Group::d3().element("spin").unwrap();
    assert_near(share(&|chain| chain.values()[0] == spin), 1.0 / 3.0, 0.02);
    // Spin has three edges and the two ends have two each, one of which leads to spin.
    assert_near(share(&|chain| chain.values()[1] == spin), 1.0 / 9.0 + 2.0 / 6.0, 0.02);
    let story = Story::new(StoryName::Full);
    assert_near(
        story.experiences[0].graph.chance(&story.group, 5),
        share(&|chain| chain.values()[4] == spin),
        0.02,
    );
    assert_near(share(&|chain| chain.shown()[0] == 0), 1.0 / 6.0, 0.02);
}

#[test]
fn no_test_chain_is_a_training_chain_in_any_order_or_seed() {
    // Short chains, since there are few enough of them for the sets to be all but whole.
    let content = |split, seed| {
        let chains = chains(StoryName::Flipflop, "1", split, seed, 2).chains(0..20_000);
        chains
            .iter()
            .map(|chain| (chain.variables().to_vec(), chain.factors().to_vec()))
            .collect::<HashSet<_>>()
    };
    let (train, test) = (content(Split::Train, 1), content(Split::Test, 2));
    assert!(train.is_disjoint(&test));
    assert!(train.len() + test.len() > 26 * 25 * 4 - 10);
}

#[test]
fn a_chain_reads_the_same_however_it_is_typed() {
    let parse = |text| Chain::parse(text, &Group::d3()).unwrap();
    for text in [
        "B=A*Reflect;A=SPIN;",
        "\u{feff}b = a ∘ reflect\r\n\r\na = spin.\r\n",
        "[CLS] b = reflect a , a = val spin , [SEP]",
        "  b\t=  a \u{a0}· reflect ,a = spin",
    ] {
        assert_eq!(parse(text), parse("b = a * reflect, a = spin"), "{text}");
    }
}

#[test]
fn both_encodings_lay_a_chain_out_as_documented() {
    let group = Group::d3();
    let chain = [Chain::parse("b = a * reflect, a = spin", &group).unwrap()];
    let encode = |encoding| {
        let vocabulary = Vocabulary::new(&Story::new(StoryName::Flipflop), encoding);
        let batch = vocabulary.encode(&chain).unwrap();
        (vocabulary.position_labels(&batch, 0).join(" "), batch)
    };
    let (text, batch) = encode(Encoding::Tokens);
    assert_eq!(text, "[CLS] b = reflect a , a = val spin , [SEP]");
    assert_eq!(batch.clause.row(0).to_vec(), [0, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 0]);
    assert_eq!(batch.role.row(0).to_vec(), [0, 1, 2, 3, 4, 5, 1, 2, 3, 4, 5, 0]);
    assert_eq!((batch.readout.row(0).to_vec(), batch.labels.row(0).to_vec()), (vec![6, 1], vec![2, 5]));
    let (text, batch) = encode(Encoding::Compact);
    assert_eq!((text.as_str(), batch.readout.row(0).to_vec()), ("b = reflect a a = val spin", vec![1, 0]));
    // The letter `a` has one id as a variable and another as an operand.
    assert_ne!(batch.tokens[[0, 0, 2]], batch.tokens[[0, 1, 0]]);
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn a_printed_chain_parses_back(seed: u64, clauses in 1..=26usize) {
        let (group, chain) = (Group::d3(), chains(StoryName::Full, "full", Split::Test, seed, clauses).chain(0));
        prop_assert_eq!(Chain::parse(&chain.text(&group), &group).unwrap(), chain);
    }

    #[test]
    fn any_text_is_a_whole_chain_or_a_message(text in "(([a-d] ?= ?)?([a-d]|spin|val|é|) ?[*=]? ?([a-d]|flip|)[,;]){0,5}") {
        match Chain::parse(&text, &Group::d3()) {
            Ok(chain) => prop_assert_eq!(chain.clauses(), text.matches('=').count()),
            Err(error) => prop_assert!(matches!(error, lego_interp::Error::Usage(_))),
        }
    }
}
