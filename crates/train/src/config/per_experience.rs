//! A setting that may differ between experiences.

use serde::{Deserialize, Serialize};

/// One value, or a list with one for each experience whose last value serves for the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written<T>", into = "Written<T>")]
pub struct PerExperience<T: Copy + PartialEq>(Vec<T>);

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number, or a list with one number for each experience")]
enum Written<T> {
    One(T),
    Each(Vec<T>),
}

impl<T: Copy + PartialEq> PerExperience<T> {
    /// The value for the experience at this index.
    pub fn at(&self, index: usize) -> T {
        self.0[index.min(self.0.len() - 1)]
    }

    /// The values as written, less repeats at the end.
    pub fn values(&self) -> &[T] {
        &self.0
    }
}

impl<T: Copy + PartialEq> TryFrom<Written<T>> for PerExperience<T> {
    type Error = &'static str;

    fn try_from(written: Written<T>) -> Result<Self, Self::Error> {
        let mut values = match written {
            Written::One(value) => vec![value],
            Written::Each(values) => values,
        };
        // One spelling for each meaning, since a run is identified by its config.
        while matches!(values[..], [.., a, b] if a == b) {
            values.pop();
        }
        if values.is_empty() { Err("the list is empty") } else { Ok(Self(values)) }
    }
}

impl<T: Copy + PartialEq> From<PerExperience<T>> for Written<T> {
    fn from(setting: PerExperience<T>) -> Self {
        match setting.0[..] {
            [value] => Self::One(value),
            _ => Self::Each(setting.0),
        }
    }
}
