//! Forgetting and backward transfer from other tools' accuracies.

use crate::support::{Scratch, assert_near};

const MATRIX: &str = ".9,.6,.1\n.7,.4,.1\n.5,.3,.8\n";

fn avalanche() -> String {
    let rows = MATRIX.lines().zip(0..).flat_map(|(row, trained)| {
        row.split(',')
            .zip(0..)
            .map(move |(accuracy, tested)| format!("{tested},{trained},0{accuracy}000,1.2345,0\n"))
    });
    format!("eval_exp,training_exp,eval_accuracy,eval_loss,forgetting\n{}", String::from_iter(rows))
}

#[test]
fn every_form_of_a_matrix_gives_the_same_metrics() {
    let scratch = Scratch::new();
    let report = |text: &str| {
        scratch.write("table.csv", text);
        scratch.json("metrics --csv table.csv")
    };
    // Test set 2 was at 0.6 before it was trained on, which does not count: (0.9 - 0.5 + 0.4 - 0.3) / 2.
    let clean = report(MATRIX);
    assert_near(clean["forgetting"].as_f64().unwrap(), 0.25, 1e-12);
    assert_near(clean["backward_transfer"].as_f64().unwrap(), -0.25, 1e-12);
    for metric in ["task_accuracy", "forward_transfer", "performance_maintenance"] {
        assert_eq!(clean["undefined"][metric], "the table has only the end of each experience");
    }
    for text in [
        &avalanche(),
        &avalanche().replacen('\n', "\n0,None,0.1000,2.3026,0\n", 1),
        &format!("\u{feff}{}", avalanche().replace(',', ";").replace('.', ",").replace('\n', "\r\n")),
        &format!("0,1,2\n{MATRIX}"),
        &format!("My run\n\n{}", MATRIX.replace(',', ";").replace('.', "0,")),
        ",0,1,2\n0,.9,.6,.1\n1,.7,.4,.1\n2,.5,.3,.8\n",
        "after\tA\tB\tC\nA\t90%\t\t\nB\t70%\t40%\t\nC\t50%\t30%\t80%\n",
        "9.0e-01 nan nan\n7.0e-01 4.0e-01 nan\n5.0e-01  3.0e-01 8.0e-01\n",
        &format!("```csv\n{MATRIX}```\n"),
        ".9\n.7,.4\n.5,.3,.8",
    ] {
        assert_eq!(report(text), clean, "{text}");
    }
    let long = MATRIX.lines().zip(1..).flat_map(|(row, after)| {
        row.split(',').zip(1..).map(move |(accuracy, set)| format!("{after},{after},{set},4,{accuracy}\n"))
    });
    let long = report(&format!("epoch,trained_on,tested_on,position,accuracy\n{}", String::from_iter(long)));
    assert_eq!(long["forgetting"], clean["forgetting"]);
    let unchanged = report(".9,.1\n.9,.8");
    assert_eq!([&unchanged["forgetting"], &unchanged["backward_transfer"]], [0.0, 0.0]);
}

#[test]
fn a_matrix_that_could_be_misread_is_refused() {
    let scratch = Scratch::new();
    for (text, words) in [
        (&*format!("{MATRIX}.5,.3,.8\n"), "square matrix"),
        (".9,.6,.1\n.7,.4,.1\n", "square matrix"),
        (&MATRIX.replace(".7", "n/a"), "After experience 2, test set 1 has `n/a`"),
        (",B,A\nA,.1,.9\nB,.8,.5\n", "in the same order"),
        ("90,60\n70,40\n", "from 0 to 1"),
        (".9,.7,.5\n,.4,.3\n,,.8\n", "no gaps below the diagonal"),
        (",A,B,mean\nA,.9,.1,.5\nB,.5,.9,.7\nMean,.7,.5,.6\n", "no means"),
        (&format!("{}0,2,0.5000,1,0\n", avalanche()), "appears twice"),
        (&avalanche().replace("eval_accuracy", "top1"), "no column eval_accuracy"),
    ] {
        scratch.write("table.csv", text);
        scratch.fails("metrics --csv table.csv", 1, &["table.csv", words]);
    }
}
