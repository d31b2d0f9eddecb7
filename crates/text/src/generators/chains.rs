//! LEGO chains as text: `given a reflect b , start spin a , then` is followed by ` a spin b mirror`.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::{Generate, MAX_EXAMPLES, check_range, writer::Writer};
use data::{
    Result,
    random::{Purpose, stream},
};
use interp::{observe::Signature, prompts::TextExample};
use lego::task::{Chain, Change, Dataset, Graph, Group, LETTERS, Split, Story, StoryName};

/// The variables that are asked for by default, as in the paper.
const DEPTH: usize = 4;

/// The keys of `task = "lego"`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Chains {
    pub story: StoryName,
    /// Which of the story's experiences, from 1. By default, the one after the last that the config has had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub experience: Option<usize>,
    /// Whether the answer writes out each variable and its value. Otherwise the prompt asks for one variable.
    pub steps: bool,
    pub clauses: usize,
    /// How far along the chain training asks. By default 4, or all clauses if there are fewer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub depth: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test_clauses: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test_depth: Option<usize>,
    pub examples: usize,
    pub test_examples: usize,
}

impl Default for Chains {
    fn default() -> Self {
        Self {
            story: StoryName::Flipflop,
            experience: None,
            steps: true,
            clauses: 6,
            depth: None,
            test_clauses: None,
            test_depth: None,
            examples: 20_000,
            test_examples: 500,
        }
    }
}

impl Chains {
    pub(crate) fn clauses_in(&self, split: Split) -> usize {
        self.test_clauses.filter(|_| split == Split::Test).unwrap_or(self.clauses)
    }

    pub(crate) fn depth_in(&self, split: Split) -> usize {
        let trained = self.depth.unwrap_or(DEPTH.min(self.clauses));
        if split == Split::Train {
            trained
        } else {
            self.test_depth.unwrap_or(trained.min(self.clauses_in(split)))
        }
    }

    pub(super) fn resolve<'a>(&mut self, earlier: impl Iterator<Item = &'a Self>) -> Result<()> {
        let last =
            earlier.filter(|other| other.story == self.story).filter_map(|other| other.experience).last();
        let count = Story::new(self.story).experiences.len();
        check_range("experience", *self.experience.get_or_insert(last.unwrap_or(0) % count + 1), 1..=count)?;
        for (split, prefix, examples) in
            [(Split::Train, "", self.examples), (Split::Test, "test_", self.test_examples)]
        {
            check_range(&format!("{prefix}clauses"), self.clauses_in(split), 2..=LETTERS)?;
            check_range(&format!("{prefix}depth"), self.depth_in(split), 1..=self.clauses_in(split))?;
            check_range(&format!("{prefix}examples"), examples, 1..=MAX_EXAMPLES)?;
        }
        Ok(())
    }

    pub(crate) fn open(&self, seed: u64) -> Result<ChainTexts> {
        let story = Story::new(self.story);
        let graph = &story.experiences[self.experience.map_or(0, |number| number - 1)].graph;
        let chains = |split| Dataset::new(&story, graph, split, seed, self.clauses_in(split));
        let (train, test) = (chains(Split::Train)?, chains(Split::Test)?);
        let letters = (0..LETTERS).map(|variable| story.group.variable_name(variable)).collect();
        Ok(ChainTexts {
            task: self.clone(),
            seed,
            graph: graph.clone(),
            group: story.group,
            letters,
            train,
            test,
        })
    }

    pub(super) fn signatures() -> Vec<Signature> {
        vec![
            Signature::new("previous_clause", "later_clause", "previous_clause").paired(),
            Signature::new("first_clause", "later_clause", "first_clause"),
            Signature::new("clause_lookup", "asked", "asked_clause").paired(),
        ]
    }
}

#[derive(Debug)]
pub(crate) struct ChainTexts {
    task: Chains,
    seed: u64,
    group: Group,
    graph: Graph,
    letters: Vec<String>,
    train: Dataset,
    test: Dataset,
}

impl ChainTexts {
    /// Writes the clauses in the order shown, and returns their bytes in chain order. A clause ends in its own variable,
    /// so that a decoder has read the rest of the clause by then.
    fn write_clauses(&self, writer: &mut Writer, chain: &Chain) -> Vec<std::ops::Range<usize>> {
        let mut clauses = vec![0..0; chain.clauses()];
        writer.word("given");
        for &index in chain.shown() {
            let parent = index.checked_sub(1).map_or("start", |parent| self.letter(chain, parent));
            let factor = self.group.name(chain.factors()[index]);
            clauses[index] = writer.word(format!("{parent} {factor} {}", self.letter(chain, index)));
            writer.word(",");
        }
        writer.word("then");
        clauses
    }

    /// Asks for the variable at a chain index, after the true steps before it if steps are written. The span `aN` has
    /// the clause that defines aN, with its comma, and the step that gives its value.
    pub fn question(&self, chain: &Chain, asked: usize) -> TextExample {
        let mut writer = Writer::new();
        for (clause, number) in self.write_clauses(&mut writer, chain).iter().zip(1..) {
            writer.span(&format!("a{number}"), &(clause.start..clause.end + " ,".len()));
        }
        for step in (0..asked).filter(|_| self.task.steps) {
            writer.named(&format!("a{}", step + 1), self.step(chain, step));
        }
        writer.word(self.letter(chain, asked));
        writer.answer(self.value(chain, asked))
    }

    /// A chain whose answer is every step, to its last clause.
    pub fn worked_through(&self, chain: &Chain) -> TextExample {
        let mut writer = Writer::new();
        self.write_clauses(&mut writer, chain);
        writer.answer(Vec::from_iter((0..chain.clauses()).map(|step| self.step(chain, step))).join(" "))
    }

    pub fn test_chains(&self) -> &Dataset {
        &self.test
    }

    /// The accuracy of the best constant guess at a variable, from 1.
    pub fn chance(&self, position: usize) -> f64 {
        self.graph.chance(&self.group, position)
    }

    fn step(&self, chain: &Chain, index: usize) -> String {
        format!("{} {}", self.letter(chain, index), self.value(chain, index))
    }

    fn letter(&self, chain: &Chain, index: usize) -> &str {
        &self.letters[chain.variables()[index]]
    }

    fn value(&self, chain: &Chain, index: usize) -> &str {
        self.group.name(chain.values()[index])
    }
}

impl Generate for ChainTexts {
    fn count(&self, split: Split) -> usize {
        if split == Split::Train { self.task.examples } else { self.task.test_examples }
    }

    fn example(&self, split: Split, index: usize) -> TextExample {
        let chain = if split == Split::Train { &self.train } else { &self.test }.chain(index);
        let (mut writer, depth) = (Writer::new(), self.task.depth_in(split));
        let clauses = self.write_clauses(&mut writer, &chain);
        writer.span("first_clause", &clauses[0]);
        for neighbours in clauses.windows(2) {
            writer.span("previous_clause", &neighbours[0]);
            writer.span("later_clause", &neighbours[1]);
        }
        if self.task.steps {
            writer.begin_answer();
            for (step, clause) in clauses.iter().enumerate().take(depth) {
                writer.named("asked", self.letter(&chain, step));
                writer.span("asked_clause", clause);
                writer.named("value", self.value(&chain, step));
            }
            return writer.finish();
        }
        // The nearer variables are the only way to learn the farther ones, so training asks for all of them.
        let asked = match split {
            Split::Train => {
                stream(self.seed, Purpose::AskedVariable, [index as u64, 0]).random_range(0..depth)
            }
            Split::Test => depth - 1,
        };
        writer.named("asked", self.letter(&chain, asked));
        writer.span("asked_clause", &clauses[asked]);
        writer.answer(self.value(&chain, asked))
    }

    /// The prompts end at the last variable that the test asks for. With steps they differ in that variable's relation, so
    /// that the steps before it agree. Without steps they differ in the root's value.
    fn pair(&self, random: &mut ChaCha8Rng) -> Option<[TextExample; 2]> {
        let asked = self.task.depth_in(Split::Test) - 1;
        let change = if self.task.steps && asked > 0 { Change::Relation } else { Change::Root };
        let chains = self.test.pair(random.random::<u32>() as usize, change, asked + 1).ok()?;
        Some(<[Chain; 2]>::from(chains).map(|chain| {
            let mut writer = Writer::new();
            for (clause, number) in self.write_clauses(&mut writer, &chain).iter().zip(1..) {
                writer.span(&format!("clause_{number}"), clause);
            }
            for step in (0..asked).filter(|_| self.task.steps) {
                writer.named(&format!("step_{}", step + 1), self.step(&chain, step));
            }
            writer.named("asked", self.letter(&chain, asked));
            writer.answer(self.value(&chain, asked))
        }))
    }
}
