//! The flags that choose part of the forward pass.

use lego_interp::{Error, Result, causal::Selection, config::Config};

#[derive(clap::Args)]
pub struct SelectionOptions {
    /// Only these layers, joined by commas [default: all]
    #[arg(long, value_name = "L", value_delimiter = ',')]
    pub layer: Vec<usize>,
    /// Only these heads [default: all]
    #[arg(long, value_name = "H", value_delimiter = ',')]
    pub head: Vec<usize>,
    /// Only the positions of these clauses, in chain order [default: all]
    #[arg(long, value_name = "T", value_delimiter = ',')]
    clause: Vec<usize>,
    /// Only the tokens of these roles: variable, equals, relation, operand or comma [default: all]
    #[arg(long, value_delimiter = ',')]
    role: Vec<String>,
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
        let mut selection = Selection::named(site, &self.layer, config)?;
        (selection.heads, selection.clauses) = (self.head.clone(), self.clause.clone());
        selection.roles = self.role.iter().map(role).collect::<Result<_>>()?;
        Ok(selection)
    }

    /// For a caption: what was chosen, if not everything.
    pub fn describe(&self) -> String {
        let numbers = |list: &[usize]| list.iter().map(usize::to_string).collect::<Vec<_>>();
        let lists = [
            ("layers", numbers(&self.layer)),
            ("heads", numbers(&self.head)),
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
