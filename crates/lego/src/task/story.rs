//! Sequences of experiences, and the test sets that go with them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Element, Graph, Group, LETTERS};
use data::{
    Result,
    error::{require, usage},
    names::named_enum,
};

const MAX_EXPERIENCES: usize = 256;

named_enum! {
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

/// An experience as a user writes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outline {
    /// The names of the values that a variable can take.
    pub elements: Vec<String>,
    /// The names of the relations. Each is allowed wherever it leads to one of the elements.
    pub relations: Vec<String>,
}

impl Outline {
    /// Every flip-flop of a group: two elements, and a relation that leads from each to the other.
    pub fn flip_flops(group: &Group) -> Vec<Self> {
        let (all, identity) = (0..group.order(), group.identity());
        let names = |pair: [Element; 2]| pair.map(|element| group.name(element).to_owned()).to_vec();
        let swaps = all.clone().filter(|&by| by != identity && group.compose(by, by) == identity);
        let edges = swaps.flat_map(|by| all.clone().map(move |from| (from, by, group.compose(from, by))));
        edges
            .filter(|(from, _, to)| from < to)
            .map(|(from, by, to)| Self { elements: names([from, to]), relations: names([identity, by]) })
            .collect()
    }

    fn graph(&self, group: &Group) -> Result<Graph> {
        let find = |names: &[String]| {
            names.iter().map(|name| group.find(name)).collect::<Result<BTreeSet<_>>>().map(Vec::from_iter)
        };
        let (elements, relations) = (find(&self.elements)?, find(&self.relations)?);
        require!(elements.len() > 1, "it needs at least two elements");
        let graph = Graph::new(group, &elements, &relations);
        let reached = graph.elements();
        if let Some(&stuck) = elements.iter().find(|element| !reached.contains(element)) {
            return Err(usage!(
                "no relation leads from `{}` to one of its elements, so a chain would be stuck there; add one, \
                 such as `{}`",
                group.name(stuck),
                group.name(group.identity())
            ));
        }
        let is_used = |by: &&Element| reached.iter().any(|&at| graph.relations(at).binary_search(by).is_ok());
        match relations.iter().find(|by| !is_used(by)) {
            Some(&idle) => Err(usage!(
                "the relation `{}` leads from none of its elements to another (relations act on the right); \
                 remove it, or add elements",
                group.name(idle)
            )),
            None => Ok(graph),
        }
    }
}

/// One task in a continual-learning sequence: the elements and relations that its chains use.
#[derive(Clone, Debug)]
pub struct Experience {
    pub graph: Graph,
    /// How many experiences' worth of epochs it lasts.
    pub span: usize,
}

/// A named source of held-out chains.
#[derive(Clone, Debug)]
pub struct TestSet {
    /// The number of an experience, or `full`.
    pub name: String,
    pub graph: Graph,
}

/// A group, the experiences in the order of training, and the test sets.
#[derive(Clone, Debug)]
pub struct Story {
    /// The group of all values and relations.
    pub group: Group,
    pub experiences: Vec<Experience>,
    /// One set for each experience, then `full` if the story has a joined graph.
    pub test_sets: Vec<TestSet>,
    /// How many variable names its chains draw from.
    pub variables: usize,
    /// Whether its chains are shown in chain order, for a causal model, instead of shuffled.
    pub ordered: bool,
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
        let joined = Graph::join(&[first.clone(), linked.clone()]);
        let (graphs, span) = match name {
            StoryName::Flipflop => (vec![first, flip_flop("rotate", "mirror"), flip_flop("val", "flip")], 1),
            StoryName::Compositional => (vec![first, linked], 1),
            StoryName::Incremental => (vec![first, joined.clone()], 1),
            StoryName::Full => (vec![joined.clone()], 2),
        };
        Self::of_graphs(group, graphs, span, (name != StoryName::Flipflop).then_some(joined))
    }

    /// A story on any group. If two experiences share an element, the test set `full` walks them all.
    pub fn written(group: &Group, outlines: &[Outline]) -> Result<Self> {
        require!(
            (1..=MAX_EXPERIENCES).contains(&outlines.len()),
            "a story has 1 to {MAX_EXPERIENCES} experiences, not {}",
            outlines.len()
        );
        let graph = |(outline, number): (&Outline, usize)| {
            outline.graph(group).map_err(|error| usage!("experience {number} of the story: {error}"))
        };
        let graphs = outlines.iter().zip(1..).map(graph).collect::<Result<Vec<_>>>()?;
        let joined = Graph::join(&graphs);
        let overlap = joined.elements().len() < graphs.iter().map(|graph| graph.elements().len()).sum();
        Ok(Self::of_graphs(group.clone(), graphs, 1, overlap.then_some(joined)))
    }

    fn of_graphs(group: Group, graphs: Vec<Graph>, span: usize, joined: Option<Graph>) -> Self {
        let numbered =
            graphs.iter().zip(1..).map(|(graph, number): (_, u32)| (number.to_string(), graph.clone()));
        let full = joined.map(|joined| ("full".to_owned(), joined));
        let test_sets = numbered.chain(full).map(|(name, graph)| TestSet { name, graph }).collect();
        let experiences = graphs.into_iter().map(|graph| Experience { graph, span }).collect();
        Self { group, experiences, test_sets, variables: LETTERS, ordered: false }
    }

    pub fn test_set(&self, name: &str) -> Result<&TestSet> {
        self.test_sets.iter().find(|set| set.name.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let known: Vec<_> = self.test_sets.iter().map(|set| set.name.as_str()).collect();
            usage!("there is no test set `{name}`; choose from: {}", known.join(", "))
        })
    }
}
