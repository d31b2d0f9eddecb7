//! The labels along one side of a heatmap.

/// In the page's units: labels that would stand closer than `CLOSEST` are thinned to about `THINNED` apart.
const CLOSEST: f64 = 5.5;
const THINNED: f64 = 11.0;
const LONGEST_TOKEN: usize = 24;

#[derive(Clone, Copy, Debug)]
pub struct Token {
    /// From 1.
    pub position: usize,
    pub is_special: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Side {
    pub title: String,
    pub labels: Vec<String>,
    /// The tokens that the cells stand for, if any. In a heatmap of tiles, these are the tokens of one tile.
    pub tokens: Vec<Token>,
}

impl Side {
    pub fn new<T: ToString>(title: &str, labels: impl IntoIterator<Item = T>) -> Self {
        let labels = labels.into_iter().map(|label| label.to_string()).collect();
        Self { title: title.to_owned(), labels, tokens: Vec::new() }
    }

    /// Says that the cells are tokens, and which of them are special.
    pub fn of_tokens(mut self, special: impl IntoIterator<Item = bool>) -> Self {
        self.tokens = special
            .into_iter()
            .zip(1..)
            .map(|(is_special, position)| Token { position, is_special })
            .collect();
        for label in self.labels.iter_mut().filter(|label| label.chars().count() > LONGEST_TOKEN) {
            *label = label.chars().take(LONGEST_TOKEN - 1).chain(['…']).collect();
        }
        self
    }

    pub fn is_special(&self, cell: usize) -> bool {
        !self.tokens.is_empty() && self.tokens[cell % self.tokens.len()].is_special
    }

    /// A label that no other cell has: a token's comes after its position.
    pub fn full_label(&self, index: usize) -> String {
        match self.tokens.get(index).filter(|_| self.tokens.len() == self.labels.len()) {
            Some(token) if !self.labels[index].starts_with(&format!("{} ", token.position)) => {
                format!("{} {}", token.position, self.labels[index].trim()).trim_end().to_owned()
            }
            _ => self.labels[index].clone(),
        }
    }

    /// How many cells each label has to itself: more than one where its neighbours are blank.
    pub fn spacing(&self) -> f64 {
        let places = Vec::from_iter((0..self.labels.len()).filter(|&place| !self.labels[place].is_empty()));
        places.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or(1) as f64
    }

    /// A copy with only as many labels as can be read, if each cell has `room` units of the page.
    pub fn legible(&self, room: f64) -> Self {
        let (mut side, room) = (self.clone(), room * self.spacing());
        if room < CLOSEST {
            let places = (0..self.labels.len()).filter(|&place| !self.labels[place].is_empty());
            side.labels.fill(String::new());
            for place in places.step_by((THINNED / room).ceil() as usize) {
                side.labels[place] = self.full_label(place);
            }
        }
        side
    }
}
