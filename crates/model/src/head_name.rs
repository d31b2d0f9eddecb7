//! Naming an attention head.

use std::{fmt, str::FromStr};

use super::Unit;
use data::{Error, Result, error::usage};

/// A head of every layer, typed as its number from 1; or of one layer, typed as the field names it: `L9H9` counts
/// from 0, and so is head 10 of layer 10.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct HeadName {
    /// The layer, from 1.
    pub layer: Option<usize>,
    /// The head, from 1.
    pub head: usize,
}

impl HeadName {
    /// One layer's head; both count from 1.
    pub fn new(layer: usize, head: usize) -> Self {
        Self { layer: Some(layer), head }
    }
}

impl FromStr for HeadName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = || match text.parse() {
            Ok(Unit::Head { layer, head }) => Some(Self::new(layer, head)),
            _ => None,
        };
        text.trim().parse().ok().map(|head| Self { layer: None, head }).or_else(named).ok_or_else(|| {
            usage!(
                "`{text}` is no head; give its number, from 1, or a name such as L9H9, which counts from 0"
            )
        })
    }
}

impl TryFrom<String> for HeadName {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for HeadName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.layer {
            Some(layer) => Unit::Head { layer, head: self.head }.fmt(formatter),
            None => write!(formatter, "{}", self.head),
        }
    }
}

#[test]
fn a_name_counts_from_zero_and_a_number_from_one() {
    assert_eq!(" l9h0".parse::<HeadName>().unwrap(), HeadName::new(10, 1));
    assert_eq!("9".parse::<HeadName>().unwrap(), HeadName { layer: None, head: 9 });
    assert_eq!(HeadName::new(10, 1).to_string(), "L9H0");
    assert!("9.9".parse::<HeadName>().is_err());
}
