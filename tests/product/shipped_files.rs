//! In a folder without them, commands read the shipped runs, tables and examples, and say so.

use crate::support::{Scratch, copy, root};

const SHIPPED: &str = "ship with lego-interp";

/// All that a command prints, which must succeed.
fn printed(scratch: &Scratch, line: &str) -> String {
    let output = scratch.run(line);
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{line}: {text}");
    text
}

#[test]
fn an_empty_folder_gives_the_results_of_a_clone() {
    let (scratch, analyses) = (Scratch::new(), root().join("analyses"));
    for line in ["league", "plot league --y final_accuracy"] {
        assert!(printed(&scratch, line).contains(SHIPPED), "{line}");
        assert!(!printed(&scratch, &format!("{line} --analyses `{}`", analyses.display())).contains(SHIPPED));
    }
    assert!(printed(&scratch, "figures generative looped-accuracy").contains(SHIPPED));
    for figure in ["figures/generative.svg", "figures/looped-accuracy.svg"] {
        assert!(scratch.read(figure) == std::fs::read_to_string(root().join(figure)).unwrap(), "{figure}");
    }
    assert_eq!(scratch.json("list --ckpt run8")["run"], "run8");
    assert!(!scratch.path("analyses").exists());
    scratch.fails("figures generativ", 2, &["did you mean `generative`"]);
    scratch.fails("league --analyses mine", 1, &["lego-interp study"]);
}

#[test]
fn the_users_own_tables_are_never_replaced_or_mixed_with_shipped_ones() {
    let scratch = Scratch::new();
    let league = std::fs::read_to_string(root().join("analyses/league/study.toml")).unwrap();
    scratch.write("analyses/league/study.toml", league);
    for line in ["league", "plot league --y final_accuracy", "figures league"] {
        scratch.fails(line, 1, &["lego-interp study"]);
    }
    // The figure draws on `minimal` and `tokens`.
    copy(&root().join("analyses/tokens"), &scratch.path("analyses/tokens"));
    scratch.fails("figures fig4", 1, &["lego-interp study minimal"]);

    scratch.write("analyses/mine/study.toml", "seeds = [1]");
    copy(&root().join("analyses/precision"), &scratch.path("analyses/precision"));
    let all = printed(&scratch, "figures");
    assert!(all.contains("only if you name them: precision"), "{all}");
    assert!(all.contains("mine has no tables") && all.contains("not drawn: fig2, fig3, fig4"), "{all}");
}

#[test]
fn an_example_is_read_unless_the_user_has_a_file_of_that_name() {
    let (scratch, example) = (Scratch::new(), "examples/grokking.toml");
    let line = format!("train --config {example} --set model.heads=0 --out run");
    scratch.fails(&line, 2, &["shipped copy", "heads"]);
    scratch.write(example, "not a config");
    let error = String::from_utf8_lossy(&scratch.run(&line).stderr).into_owned();
    assert!(error.contains(example) && !error.contains("shipped"), "{error}");
}
