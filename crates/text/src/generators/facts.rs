//! Invented facts: `Dr. Alice Abbott was born in` is followed by a city that only memory can tell.

use rand::{RngExt, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::{Generate, check_range, writer::Writer};
use data::{
    Result,
    error::require,
    random::{Purpose, stream},
};
use interp::{observe::Signature, prompts::TextExample};
use lego::task::Split;

const FIRST_NAMES: &str = "Alice Brian Clara Derek Elena Felix Grace Henry Iris Jacob Karen Leon Maria Nathan Olivia Peter \
    Rachel Simon Teresa Victor Wendy Aaron Betty Colin Diana Edgar Fiona Gordon Helen Ivan Julia Keith Laura Martin Nina \
    Oscar Paula Ralph Sarah Trevor Vera Walter Amy Bruce Carol Dennis Emma Frank Gloria Hugo Jane Kevin Linda Marcus Nora \
    Owen Ruth Samuel Tina Vincent Anna Carl Donna Eric";
const LAST_NAMES: &str = "Abbott Barker Carver Dalton Ellis Foster Garner Hale Ingram Jensen Keller Lambert Mercer Nolan \
    Osborne Porter Quinn Reeves Sawyer Tucker Vaughn Walsh Yates Archer Boyd Conway Doyle Emerson Fleming Gibbs Harmon \
    Irwin Joyce Kerr Lowe Maxwell Norris Olsen Parsons Ramsey Sutton Thornton Vance Weaver Atkins Bishop Crosby Dixon \
    Erickson Frost Goodman Holt Jennings Knox Larson Manning Nash Pratt Rhodes Shaw Tate Wade Briggs Cobb";
const CITIES: &str = "Paris Tokyo Cairo Sydney Berlin Madrid Toronto Moscow Dublin Vienna Boston Rome Athens Oslo Lisbon \
    Seoul Delhi Prague Denver Geneva London Beijing Chicago Warsaw Bangkok Munich Seattle Milan Istanbul Stockholm \
    Montreal Manila Glasgow Houston Budapest Helsinki Jakarta Miami Naples Brussels";
/// The words before and after a name. Training uses the first wording.
const WORDINGS: [[&str; 2]; 4] = [
    ["Dr.", "was born in"],
    ["The birthplace of Dr.", "is"],
    ["Dr.", "is a native of"],
    ["The city where Dr.", "was born is"],
];

fn listed(words: &'static str) -> Vec<&'static str> {
    words.split_whitespace().collect()
}

/// The keys of `task = "facts"`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Facts {
    pub people: usize,
    pub cities: usize,
    /// The number of the first person, from 1. By default, the first whom no earlier experience has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_person: Option<usize>,
    /// Whether the test asks for each fact in three wordings that are never trained on.
    pub reworded: bool,
}

impl Default for Facts {
    fn default() -> Self {
        Self { people: 200, cities: 20, first_person: None, reworded: false }
    }
}

impl Facts {
    fn first_index(&self) -> usize {
        self.first_person.map_or(0, |number| number - 1)
    }

    pub(super) fn resolve<'a>(&mut self, earlier: impl Iterator<Item = &'a Self>) -> Result<()> {
        let names = listed(FIRST_NAMES).len() * listed(LAST_NAMES).len();
        let taken = earlier.map(|other| other.first_index() + other.people).max().unwrap_or(0);
        let first = *self.first_person.get_or_insert(taken + 1);
        check_range("cities", self.cities, 2..=listed(CITIES).len())?;
        check_range("people", self.people, 1..=names)?;
        require!(
            (1..=names - self.people + 1).contains(&first),
            "people are numbered 1 to {names}, so there are not {} from number {first} on; lower `people`, or set \
             `first_person`",
            self.people
        );
        Ok(())
    }

    pub(super) fn open(&self, seed: u64) -> Birthplaces {
        let [first_names, last_names, cities] = [FIRST_NAMES, LAST_NAMES, CITIES].map(listed);
        Birthplaces { task: self.clone(), seed, first_names, last_names, cities }
    }

    pub(super) fn signatures() -> Vec<Signature> {
        vec![
            Signature::new("subject", "last", "person"),
            Signature::new("name_binding", "last_name", "first_name"),
        ]
    }
}

#[derive(Debug)]
pub(super) struct Birthplaces {
    task: Facts,
    seed: u64,
    first_names: Vec<&'static str>,
    last_names: Vec<&'static str>,
    cities: Vec<&'static str>,
}

impl Birthplaces {
    /// A person's name depends only on their number, and their city on the seed too. So an experience can teach the facts of
    /// an earlier one again.
    fn fact(&self, index: usize, wording: usize) -> TextExample {
        let (person, cities) = (self.task.first_index() + index, self.task.cities);
        // Each name is shared by several people, so neither name alone tells the city.
        let (first, round) = (person % self.first_names.len(), person / self.first_names.len());
        let last = (first + round) % self.last_names.len();
        // Each run of people has every city once, so always guessing one city scores exactly chance.
        let mut order = self.cities[..cities].to_vec();
        order.shuffle(&mut stream(self.seed, Purpose::Birthplaces, [(person / cities) as u64, 0]));

        let ([before, after], mut writer) = (WORDINGS[wording], Writer::new());
        writer.word(before);
        let [first, last] = [self.first_names[first], self.last_names[last]].map(|name| writer.word(name));
        writer.span("first_name", &first);
        writer.span("last_name", &last);
        writer.span("person", &(first.start..last.end));
        writer.named("relation", after);
        writer.answer(order[person % cities])
    }

    fn wordings(&self, split: Split) -> std::ops::Range<usize> {
        if split == Split::Test && self.task.reworded { 1..WORDINGS.len() } else { 0..1 }
    }
}

impl Generate for Birthplaces {
    fn count(&self, split: Split) -> usize {
        self.task.people * self.wordings(split).len()
    }

    fn example(&self, split: Split, index: usize) -> TextExample {
        let wordings = self.wordings(split);
        self.fact(index / wordings.len(), wordings.start + index % wordings.len())
    }

    /// Two people in one wording.
    fn pair(&self, random: &mut ChaCha8Rng) -> Option<[TextExample; 2]> {
        let wording = random.random_range(self.wordings(Split::Test));
        Some([(); 2].map(|()| self.fact(random.random_range(0..self.task.people), wording)))
    }
}
