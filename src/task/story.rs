//! Sequences of experiences, and the test sets that go with them.

use super::{Graph, Group};
use crate::{Result, error::usage, names::named_enum};

named_enum! {
    /// The built-in stories.
    pub enum StoryName as "story" {
        /// Three flip-flops that share no element.
        Flipflop = "flipflop",
        /// Two flip-flops that share one element.
        Compositional = "compositional",
        /// The first of those two, then both joined.
        Incremental = "incremental",
        /// The joined graph from the start, for as long as two experiences.
        Full = "full",
    }
}

/// One stretch of training.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Experience {
    /// What its chains walk on.
    pub graph: Graph,
    /// How many experiences' worth of epochs it lasts.
    pub span: usize,
}

/// A named source of held-out chains.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TestSet {
    /// The number of an experience, or `full`.
    pub name: String,
    /// What its chains walk on.
    pub graph: Graph,
}

/// A group, the experiences in the order of training, and the test sets.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Story {
    /// The group of all values and relations.
    pub group: Group,
    /// The experiences, first to last.
    pub experiences: Vec<Experience>,
    /// One set for each experience, then `full` if the story has a joined graph.
    pub test_sets: Vec<TestSet>,
}

impl Story {
    /// One of the built-in stories on D3.
    pub fn new(name: StoryName) -> Self {
        let group = Group::d3();
        let flip_flop = |element: &str, relation: &str| {
            let [from, by] = [element, relation].map(|name| group.element(name).expect("a name of D3"));
            Graph::new(&group, &[from, group.compose(from, by)], &[group.identity(), by])
        };
        let (first, linked) = (flip_flop("spin", "reflect"), flip_flop("spin", "mirror"));
        let joined = first.join(&linked);
        let (graphs, span) = match name {
            StoryName::Flipflop => (vec![first, flip_flop("rotate", "mirror"), flip_flop("val", "flip")], 1),
            StoryName::Compositional => (vec![first, linked], 1),
            StoryName::Incremental => (vec![first, joined.clone()], 1),
            StoryName::Full => (vec![joined.clone()], 2),
        };
        let numbered =
            graphs.iter().zip(1..).map(|(graph, number): (_, u32)| (number.to_string(), graph.clone()));
        let full = (name != StoryName::Flipflop).then(|| ("full".to_owned(), joined));
        let test_sets = numbered.chain(full).map(|(name, graph)| TestSet { name, graph }).collect();
        let experiences = graphs.into_iter().map(|graph| Experience { graph, span }).collect();
        Self { group, experiences, test_sets }
    }

    /// The test set with this name.
    pub fn test_set(&self, name: &str) -> Result<&TestSet> {
        self.test_sets.iter().find(|set| set.name.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let known: Vec<_> = self.test_sets.iter().map(|set| set.name.as_str()).collect();
            usage!("there is no test set `{name}`; choose from: {}", known.join(", "))
        })
    }
}
