use lego_interp::{
    analysis::{AccuracyLog, Interval, Metric, activation_overlap, continual_metrics, kendall_tau},
    train::ashley_metrics,
};
use ndarray::array;

use crate::support::{Scratch, TINY, assert_near, root};

/// A log in which `accuracy` gives (experience, epoch within it, test set, position).
fn metrics(
    experiences: usize,
    epochs: usize,
    accuracy: impl Fn(usize, usize, usize, usize) -> f64,
) -> Vec<Metric> {
    let mut log = AccuracyLog::default();
    for (experience, epoch, set, position) in ndarray::indices((experiences, epochs, experiences, 6)) {
        let value = accuracy(experience + 1, epoch + 1, set + 1, position + 1);
        log.add(experience * epochs + epoch + 1, experience + 1, &(set + 1).to_string(), position + 1, value)
            .unwrap();
    }
    continual_metrics(&log)
}

fn get(metrics: &[Metric], name: &str) -> Result<f64, String> {
    let metric = metrics.iter().find(|metric| metric.metric == name).unwrap();
    metric.value.ok_or_else(|| metric.undefined_because.clone().unwrap())
}

#[test]
fn forgetting_is_not_off_by_one_experience() {
    let rows = [[0.9, 0.0, 0.0], [1.0, 0.8, 0.0], [0.2, 0.4, 1.0]];
    let found = metrics(3, 1, |experience, _, set, _| rows[experience - 1][set - 1]);
    assert_near(get(&found, "forgetting").unwrap(), 0.6, 1e-12);
    assert_near(get(&found, "backward_transfer").unwrap(), -0.55, 1e-12);
}

#[test]
fn windows_transfer_and_maintenance_follow_their_definitions() {
    // Over 25 epochs, so that a window is 3. a4 passes 0.9 at epoch 23 of experience 1, and 2 of experience 2.
    let found = metrics(2, 25, |experience, epoch, set, position| match (experience, set, position) {
        (1, 1, 4) => epoch as f64 / 25.0,
        (2, 1, 4) => 0.24,
        (2, 2, 4) => [0.9, 1.0][usize::from(epoch > 1)],
        (2, 2, 5) => epoch as f64 / 100.0,
        _ => 0.0,
    });
    for (name, expected) in [
        ("task_accuracy", 1.0),
        ("generalization_accuracy", 0.24),
        ("forward_transfer", 11.5),
        ("performance_maintenance", (0.24 - 0.96) / (0.24 + 0.96)),
        ("performance_maintenance_as_printed", 0.1 * (2.4 - 2.2) / (2.4 + 2.2)),
    ] {
        assert_near(get(&found, name).unwrap(), expected, 1e-12);
    }
}

#[test]
fn an_undefined_metric_says_why() {
    let (single, blank) = (metrics(1, 12, |_, _, _, _| 1.0), metrics(2, 12, |_, _, _, _| 0.0));
    assert!(get(&single, "forgetting").unwrap_err().contains("only one experience"));
    assert!(get(&single, "backward_transfer").is_err() && get(&single, "forward_transfer").is_err());
    assert!(get(&blank, "forward_transfer").unwrap_err().contains("never passes 0.9 in experience 1"));
    assert!(get(&blank, "performance_maintenance").unwrap_err().contains("0 both before and after"));
    let untrained = ashley_metrics(&Scratch::new().train("run", TINY)).unwrap();
    assert!(
        untrained
            .iter()
            .all(|metric| metric.undefined_because.as_deref() == Some("experience 1 was never mastered"))
    );
}

#[test]
fn a_supervised_variable_shows_no_generalisation() {
    let scratch = Scratch::new();
    scratch.train("run", &format!("{TINY} task.supervised=5"));
    assert_eq!(
        scratch.json("metrics --ckpt run")["undefined"]["generalization_accuracy"],
        "a5 is supervised"
    );
}

#[test]
fn intervals_and_rank_correlations_match_scipy() {
    let cases: Vec<serde_json::Value> =
        serde_json::from_slice(&std::fs::read(root().join("tests/fixtures/scipy.json")).unwrap()).unwrap();
    for case in cases {
        let [first, second] =
            ["first", "second"].map(|name| serde_json::from_value::<Vec<f64>>(case[name].clone()).unwrap());
        for (name, interval) in [
            ("student", Interval::student(&first).unwrap()),
            ("welch", Interval::welch(&first, &second).unwrap()),
        ] {
            assert_near(interval.low.unwrap(), case[name][0].as_f64().unwrap(), 1e-6);
            assert_near(interval.high.unwrap(), case[name][1].as_f64().unwrap(), 1e-6);
        }
        assert_near(
            kendall_tau(&Vec::from_iter(first.into_iter().zip(second))).unwrap(),
            case["tau"].as_f64().unwrap(),
            1e-12,
        );
    }
    assert_eq!(Interval::student(&[0.5]).unwrap().low, None);
    assert_eq!(Interval::welch(&[1.0, 1.0], &[0.0, 0.0]).unwrap().low, Some(1.0));
}

#[test]
fn overlap_averages_over_distinct_pairs() {
    let overlap = activation_overlap(array![[3.0, 4.0], [4.0, 3.0], [0.0, 5.0]].view()).unwrap();
    assert_near(overlap.dot, (24.0 + 20.0 + 15.0) / 3.0, 1e-12);
    assert_near(overlap.cosine, 59.0 / 75.0, 1e-12);
    assert_near(overlap.minimum, (3.0 + 2.0 + 1.5) / 3.0, 1e-12);
}

const TABLE: &str = "epoch,trained_on,tested_on,position,accuracy\n1,1,1,4,0.955\n2,2,1,4,0.25\n2,2,2,4,1\n";

#[test]
fn a_table_gives_the_same_metrics_however_it_was_saved() {
    let scratch = Scratch::new();
    let report = |text: String| {
        scratch.write("table.csv", text);
        scratch.json("metrics --csv table.csv")
    };
    let clean = report(TABLE.to_owned());
    assert_near(clean["forgetting"].as_f64().unwrap(), 0.705, 1e-12);
    assert!(
        clean["generalization_accuracy"].is_null()
            && clean["undefined"]["generalization_accuracy"].is_string()
    );
    for text in [
        format!("\u{feff}{}", TABLE.replace('\n', "\r\n")),
        format!("My results\n\n{}\n;;;;\n", TABLE.replace(',', ";").replace('.', ",")),
        TABLE.to_uppercase().replace('_', " ").replace(',', " \t "),
        TABLE.replace("0.955", "95.5%").replace(",1,4", ",1.0,4"),
        TABLE.lines().map(|line| format!("x,{line}\n\n")).collect(),
    ] {
        assert_eq!(report(text.clone()), clean, "{text}");
    }
}

#[test]
fn a_table_that_could_be_misread_is_refused() {
    let scratch = Scratch::new();
    for (text, words) in [
        (TABLE.replace("0.955", "95.5"), "from 0 to 1"),
        (TABLE.replace("0.955", "0,955"), "more cells than the header"),
        (TABLE.replace("0.955", "NaN"), "no finite number"),
        (TABLE.replace("position", "place"), "no column position"),
        (TABLE.replace("2,2,", "1,2,"), "without starting again"),
        (format!("{TABLE}2,2,2,4,0.5\n"), "appears twice"),
        (TABLE.replace("\n1,1,", "\n0,1,"), "count from 1"),
        (String::new(), "header must name"),
    ] {
        scratch.write("table.csv", text);
        scratch.fails("metrics --csv table.csv", 1, &["table.csv", words]);
    }
    scratch.write("table.csv", TABLE.replace("2,2,", "5,2,"));
    assert_eq!(
        scratch.json("metrics --csv table.csv")["undefined"]["task_accuracy"],
        "a4 of test set 2 was not measured after epoch 2"
    );
}
