//! The top-level help, which lists the commands by purpose.

use clap::Command;

pub const MAX_WIDTH: usize = 110;

/// Each heading with its commands, in the order shown. Any other command is listed last.
const GROUPS: [(&str, &[&str]); 6] = [
    ("Run a model", &["predict", "generate", "eval"]),
    (
        "Find out what a model computes",
        &["attn", "view", "inspect", "lens", "probe", "dictionary", "patch", "ablate", "circuit"],
    ),
    ("Train models", &["train", "study", "list", "import", "export"]),
    ("Find out what training changed", &["diff", "forgetting", "metrics", "analyze", "check"]),
    ("Report results", &["plot", "figures", "league"]),
    ("Work with the LEGO task", &["sample", "experiences", "explain", "interchange", "claims"]),
];

pub const TERMS_AND_EXAMPLES: &str = "\
Terms:
  run         One training of a model, saved in a folder. A small example, run7, is built in
  snapshot    A run's weights at one training step
  experience  One task in the sequence of tasks that a run is trained on
  pair        A clean prompt and a corrupted prompt, which differ in the property under study
  LEGO        A synthetic reasoning task. Its inputs are chains of clauses: a = spin, b = a * val

Examples:
  lego-interp attn --ckpt run7 --layer 4
  lego-interp patch --help";

/// clap has only one heading for all commands, so each group is rendered separately into the template.
pub fn group_commands(program: Command) -> Command {
    let groups = GROUPS.map(|(heading, names)| {
        let commands = names.iter().filter_map(|name| program.find_subcommand(name));
        section(&program, heading, commands, false)
    });
    let ungrouped = program
        .get_subcommands()
        .filter(|command| GROUPS.iter().all(|(_, names)| !names.contains(&command.get_name())));
    let commands = groups.concat() + &section(&program, "Other commands", ungrouped, true);
    let header = *program.get_styles().get_header();
    program.help_template(format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n\
         {commands}{header}Options:{header:#}\n{{options}}{{after-help}}"
    ))
}

fn section<'a>(
    program: &Command,
    heading: &str,
    commands: impl Iterator<Item = &'a Command>,
    lists_help: bool,
) -> String {
    let list = Command::new("section")
        .subcommands(commands.enumerate().map(|(order, command)| command.clone().display_order(order)))
        .disable_help_subcommand(!lists_help)
        .max_term_width(MAX_WIDTH)
        .help_template("{subcommands}")
        .render_help();
    let header = program.get_styles().get_header();
    format!("{header}{heading}:{header:#}\n{}\n", list.ansi())
}
