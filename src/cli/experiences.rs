use std::path::Path;

use data::{Error, Result};
use lego::{config::GroupChoice, task::Outline};
use serde_json::json;

use super::{
    options::Json,
    output::{print, print_json},
};
use crate::jobs::common::text::grid;

/// List the flip-flop experiences that a group allows
///
/// A flip-flop is a LEGO task with two elements of the group, and a relation that maps each element to the
/// other.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp experiences --group D4 --toml")]
pub struct Arguments {
    /// The group: a name such as D4, C6 or S4, or a CSV file with a Cayley table
    #[arg(long, default_value = "D3")]
    group: String,
    /// Print the experiences as a TOML config that you can edit
    #[arg(long, conflicts_with = "json")]
    toml: bool,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let choice = GroupChoice::open(&self.group, Path::new(""))?;
        let (group, found) = (choice.group(), Outline::flip_flops(choice.group()));
        if self.json.json {
            return print_json(
                &json!({ "group": choice.to_string(), "elements": group.names(), "experiences": found }),
            );
        } else if found.is_empty() {
            return print(
                "# The group's order is odd, so it has no flip-flop; write experiences with more elements.",
            );
        } else if self.toml {
            let config = toml::to_string(&json!({ "task": { "group": choice, "story": found } }));
            return print(config.map_err(|error| Error::Failed(error.to_string()))?.trim_end());
        }
        let rows = found.into_iter().map(|one| [one.elements, one.relations].concat());
        print(format!("Elements: {}", data::printable::line(group.names().join(", "))))?;
        print(grid(["element", "other element", "stays by", "swaps by"], rows))
    }
}
