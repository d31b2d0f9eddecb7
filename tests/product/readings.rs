//! The other readings of "compositional" compare like with like, and their figure shows the full task.

use lego_interp::{analysis::mean, config::Config, store::read_table, study::Study};

use crate::support::{Scratch, assert_near, root};

#[test]
fn each_storys_full_task_is_its_joined_graph_for_as_many_epochs() {
    let study = Study::named("readings", &root().join("analyses"), None).unwrap();
    let config = |condition: String| {
        study.runs.iter().find(|run| run.labels[0].1 == condition).unwrap().job.config.clone()
    };
    let joined = |config: &Config| config.story().test_sets.pop().unwrap().graph;
    let epochs = |config: &Config| {
        let spans: usize = config.story().experiences.iter().map(|experience| experience.span).sum();
        spans * config.train.epochs.values()[0]
    };
    for (story, degrees) in [("pair", &[1, 1, 2][..]), ("star", &[1, 1, 1, 3]), ("path", &[1, 1, 2, 2])] {
        let full = config(format!("{story}, full task"));
        let graph = full.story().experiences.remove(0).graph;
        // Every element also loops to itself.
        let neighbours = |element| graph.edges().filter(|edge| edge.0 == element).count() - 1;
        let mut found = Vec::from_iter(graph.elements().into_iter().map(neighbours));
        found.sort();
        assert_eq!(found, degrees, "{story}");
        for training in ["no replay", "10% replay"] {
            let told = config(format!("{story}, {training}"));
            assert_eq!((joined(&told), epochs(&told)), (graph.clone(), epochs(&full)), "{story}, {training}");
        }
    }
}

#[test]
fn the_figure_shows_the_joined_graph_at_the_end_of_training() {
    let (scratch, analyses) = (Scratch::new(), root().join("analyses"));
    scratch.ok(&format!("figures readings --numbers --out figures --analyses `{}`", analyses.display()));
    let drawn = read_table(&scratch.path("figures/readings.numbers.csv")).unwrap();
    let windows = read_table(&analyses.join("readings/windows.csv")).unwrap();
    for (panel, condition, trained_on, tested_on) in [
        ("A", "pair, no replay", 2, "full"),
        ("A", "pair, full task", 1, "full"),
        ("B", "star, 10% replay", 3, "full"),
        ("C", "path, full task", 1, "1"),
    ] {
        let rows = windows.rows().with("condition", condition).unwrap().with("position", 5).unwrap();
        let rows = rows.with("trained_on", trained_on).unwrap().with("tested_on", tested_on).unwrap();
        let training = condition.split_once(", ").unwrap().1;
        let marks = drawn.rows().with("panel", panel).unwrap().with("x", training).unwrap();
        let with_interval = marks.iter().find(|mark| mark.number("low").is_ok()).unwrap();
        let expected = mean(&rows.numbers("accuracy").unwrap()).unwrap();
        assert_near(with_interval.number("value").unwrap(), expected, 1e-5);
    }
}
