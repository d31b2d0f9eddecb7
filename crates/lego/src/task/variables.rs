//! The names of variables: `a` to `z`, then `aa`, `ab` and so on, less any that names an element.

use super::Group;

/// The number of variable names, unless a run asks for more.
pub const LETTERS: usize = 26;

/// The most variable names that a run may have.
pub(crate) const MAX_VARIABLES: usize = 512;

impl Group {
    pub(crate) fn variable_names(&self) -> impl Iterator<Item = String> + use<> {
        let taken: Vec<String> = self.names().iter().map(|name| name.to_lowercase()).collect();
        let spell = |number: usize| {
            let digits = std::iter::successors(Some(number), |rest| (rest / LETTERS).checked_sub(1));
            let letters: Vec<char> = digits.map(|digit| char::from(b'a' + (digit % LETTERS) as u8)).collect();
            letters.into_iter().rev().collect::<String>()
        };
        (0..).map(spell).filter(move |name| !taken.contains(name)).take(MAX_VARIABLES)
    }

    pub fn variable_name(&self, variable: usize) -> String {
        self.variable_names().nth(variable).unwrap_or_default()
    }
}
