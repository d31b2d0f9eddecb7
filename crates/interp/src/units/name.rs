//! A unit as a user types it, in one word.

use std::{fmt, path::Path, str::FromStr};

use data::{Error, Result, error::usage};
use model::Unit;

/// A part of a basis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Member {
    /// From 0.
    Feature(usize),
    Remainder,
}

/// `L9H9`, `sentiment.safetensors`, `DIR:123` or `DIR:remainder`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum UnitName {
    Own(Unit),
    /// A path or a hub address. Without a member, it stands for all the units that are saved there.
    Saved {
        source: String,
        member: Option<Member>,
    },
}

impl FromStr for UnitName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if let Ok(unit) = text.parse() {
            return Ok(Self::Own(unit));
        }
        let (source, member) = match text.rsplit_once(':') {
            Some((source, end)) if end.eq_ignore_ascii_case("remainder") => (source, Some(Member::Remainder)),
            Some((source, end)) if let Ok(index) = end.parse() => (source, Some(Member::Feature(index))),
            _ => (text, None),
        };
        let is_saved = member.is_some()
            || source.starts_with("hf:")
            || source.ends_with(".safetensors")
            || Path::new(source).exists();
        if is_saved && !source.is_empty() {
            return Ok(Self::Saved { source: source.to_owned(), member });
        }
        Err(usage!(
            "`{text}` names no part of a model, and no file; write a head as L9H9, a neuron as L11N2627, or a block as \
             L3ATTN or L3MLP, counting from 0; or give a saved direction's path, or a dictionary's with :123 or :remainder"
        ))
    }
}

impl TryFrom<String> for UnitName {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Member {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Feature(index) => index.fmt(formatter),
            Self::Remainder => formatter.write_str("remainder"),
        }
    }
}

impl fmt::Display for UnitName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(unit) => unit.fmt(formatter),
            Self::Saved { source, member: None } => formatter.write_str(source),
            Self::Saved { source, member: Some(member) } => write!(formatter, "{source}:{member}"),
        }
    }
}

#[test]
fn only_the_last_colon_sets_a_member_apart() {
    for (text, source, member) in [
        ("hf:owner/saes/layer_3@main:12", "hf:owner/saes/layer_3@main", Some(Member::Feature(12))),
        ("hf:owner/saes", "hf:owner/saes", None),
        (" My SAE:Remainder ", "My SAE", Some(Member::Remainder)),
        ("L3MLP:0", "L3MLP", Some(Member::Feature(0))),
        ("at:noon.safetensors", "at:noon.safetensors", None),
    ] {
        assert_eq!(text.parse::<UnitName>().unwrap(), UnitName::Saved { source: source.to_owned(), member });
    }
    assert!(matches!("l9h9".parse(), Ok(UnitName::Own(_))));
    for wrong in ["", "L9H", ":3", "sae:-1", "sae:first"] {
        assert!(wrong.parse::<UnitName>().is_err(), "{wrong}");
    }
}
