//! The flags that choose part of the forward pass.

use crate::{config::Config, lego::causal::Selection};
use data::{Error, Result};
use model::HeadName;

#[derive(clap::Args)]
pub struct SelectionOptions {
    /// Only these layers, joined by commas [default: all]
    #[arg(long, value_name = "L", value_delimiter = ',')]
    pub layer: Vec<usize>,
    /// Only these heads, by number from 1 or by a name such as L9H9, which counts from 0 [default: all]
    #[arg(long, value_name = "H", value_delimiter = ',')]
    pub head: Vec<HeadName>,
    /// Only the positions of these clauses, in chain order [default: all]
    #[arg(long, value_name = "T", value_delimiter = ',', conflicts_with = "pairs")]
    clause: Vec<usize>,
    /// Only the tokens of these roles: variable, equals, relation, operand or comma [default: all]
    #[arg(long, value_delimiter = ',', conflicts_with = "pairs")]
    role: Vec<String>,
}

/// On chains, the same heads are taken in every chosen layer; so names must all be of one layer.
pub fn layers_and_heads(layers: &[usize], heads: &[HeadName]) -> Result<[Vec<usize>; 2]> {
    let layers = match heads.iter().find_map(|name| name.layer) {
        None => layers.to_vec(),
        Some(layer)
            if heads.iter().all(|name| name.layer == Some(layer))
                && layers.iter().all(|&own| own == layer) =>
        {
            vec![layer]
        }
        Some(_) => return Err(Error::Usage(
            "here the named heads must all be in one layer, and no other layer chosen; give numbers instead"
                .into(),
        )),
    };
    Ok([layers, heads.iter().map(|name| name.head).collect()])
}

impl SelectionOptions {
    pub fn of(&self, site: &str, config: &Config) -> Result<Selection> {
        let roles = config.task.encoding.roles();
        let role = |name: &String| {
            let unknown = || {
                Error::Usage(format!(
                    "the {} encoding has no role `{name}`; choose from: {}",
                    config.task.encoding,
                    roles.join(", ")
                ))
            };
            roles
                .iter()
                .position(|role| role.eq_ignore_ascii_case(name.trim()))
                .map(|index| index + 1)
                .ok_or_else(unknown)
        };
        let [layers, heads] = layers_and_heads(&self.layer, &self.head)?;
        let mut selection = Selection::named(site, &layers, config)?;
        (selection.heads, selection.clauses) = (heads, self.clause.clone());
        selection.roles = self.role.iter().map(role).collect::<Result<_>>()?;
        Ok(selection)
    }

    /// For a caption: what was chosen, if not everything.
    pub fn describe(&self) -> String {
        let numbers = |list: &[usize]| list.iter().map(usize::to_string).collect::<Vec<_>>();
        let lists = [
            ("layers", numbers(&self.layer)),
            ("heads", self.head.iter().map(HeadName::to_string).collect()),
            ("clauses", numbers(&self.clause)),
            ("roles", self.role.clone()),
        ];
        lists
            .iter()
            .filter(|(_, list)| !list.is_empty())
            .map(|(name, list)| format!(" Only {name} {}.", list.join(", ")))
            .collect()
    }
}
