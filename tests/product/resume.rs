//! However a run is interrupted, it ends with the same bytes.

use std::{
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
};

use lego_interp::{
    Error, Result,
    store::Run,
    text,
    train::{Ending, Moment, Observer, Training},
};

use crate::{
    support::{Scratch, TINY, assert_same_files, config, copy, files, flags, wait_until},
    text_runs,
};

const NOISY: &str = "task.story=compositional model.dropout=0.1 model.attention_dropout=0.1 train.replay=0.1 \
    train.schedule=cosine train.cosine_epochs=4 train.warmup_steps=3 record.every=2";

/// At a step, asks training to stop; or, like a crash, ends it with nothing saved.
struct Interrupt<'a> {
    step: u64,
    stop: Option<&'a AtomicBool>,
}

impl Observer for Interrupt<'_> {
    fn step(&mut self, moment: Moment) -> Result<()> {
        match self.stop {
            Some(stop) => stop.store(moment.step == self.step, Ordering::Relaxed),
            None if moment.step == self.step => return Err(Error::Failed("crash".into())),
            None => {}
        }
        Ok(())
    }
}

/// Positive steps are stops, and negative ones are crashes.
pub fn assert_resumes_exactly(settings: &str, steps: &[i64]) {
    let (scratch, config) = (Scratch::new(), config(settings));
    scratch.train("straight", settings);
    for &step in steps {
        let stop = AtomicBool::new(false);
        let mut interrupt = Interrupt { step: step.unsigned_abs(), stop: (step > 0).then_some(&stop) };
        let ending = Training::new(&config, scratch.path("broken"))
            .resume(true)
            .stop_on(&stop)
            .run(&mut [&mut interrupt]);
        assert_eq!(ending.ok(), u64::try_from(step).ok().map(Ending::Stopped));
        assert!(!Run::open(scratch.path("broken")).unwrap().is_finished());
    }
    for expected in [Ending::Finished, Ending::AlreadyFinished] {
        assert_eq!(
            Training::new(&config, scratch.path("broken")).resume(true).run(&mut []).unwrap(),
            expected
        );
        assert_same_files(&scratch.path("straight"), &scratch.path("broken"));
    }
}

#[test]
fn stops_at_the_boundary_after_an_epoch_and_within_one_leave_no_trace() {
    for compute in [
        "compute.engine=fused",
        "compute.engine=libtorch",
        "compute.threads=2",
        "compute.precision=bf16",
        "train.optimizer=sgd",
    ] {
        assert_resumes_exactly(&format!("{TINY} {NOISY} {compute}"), &[12, 16, 19]);
    }
}

#[test]
fn work_after_the_last_save_is_undone() {
    assert_resumes_exactly(&format!("{TINY} {NOISY} train.epoch_steps=0"), &[-9, 5, -23, -7, 30, -42]);
}

#[test]
fn the_warm_start_and_the_curriculum_resume_too() {
    let aided = "preset=tokens aids.warm_start_steps=6 task.story=full train.lr=0.01 train.warmup_steps=0 train.epoch_steps=40 model.layers=2";
    assert_resumes_exactly(&format!("{TINY} {aided}"), &[3, 6, 50, -170, 200]);
}

#[test]
fn signals_save_and_even_kill_9_loses_nothing() {
    let (scratch, settings) =
        (Scratch::new(), format!("{TINY} {NOISY} train.epochs=40 train.epoch_steps=30 record.every=10"));
    scratch.train("straight", &settings);
    let logged = || std::fs::metadata(scratch.path("broken/accuracy.csv")).map_or(0, |file| file.len());
    for signal in ["KILL", "INT", "KILL", "TERM", "KILL"] {
        let (before, mut command) =
            (logged(), scratch.command(&format!("train --out broken --resume {}", flags(&settings))));
        let child = command.stderr(Stdio::piped()).spawn().unwrap();
        wait_until(|| logged() > before + 1000);
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{signal} {}", child.id())])
                .status()
                .unwrap()
                .success()
        );
        let output = child.wait_with_output().unwrap();
        assert!(!output.status.success());
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains("--resume goes on"), signal != "KILL");
        scratch.ok("eval --ckpt broken --inputs 10");
    }
    scratch.ok("train --out broken --resume");
    assert_same_files(&scratch.path("straight"), &scratch.path("broken"));
}

#[test]
fn a_folder_that_is_taken_is_refused_and_left_as_it_was() {
    let scratch = Scratch::new();
    scratch.train("run", TINY);
    scratch.write("notes/ideas.txt", "mine");
    scratch.write("hidden/.run.toml.backup", "mine");
    scratch.train("old", TINY);
    scratch.write("old/run.toml", scratch.read("old/run.toml").replace("numerics = 1", "numerics = 0"));
    let before = files(&scratch.path(""));
    scratch.fails("train --out run", 2, &["run already holds a run", "--resume"]);
    scratch.fails("train --out run --resume --seed 2", 2, &["seed = 1 (not 2)"]);
    scratch.fails("train --out notes --resume", 2, &["notes is not empty"]);
    scratch.fails("train --out hidden", 2, &["hidden is not empty"]);
    scratch.fails("train --out old --resume", 1, &["numerics 0"]);
    scratch.fails("train --out new --config run/run.toml --preset paper", 2, &["would change nothing"]);
    assert!(files(&scratch.path("")) == before);
}

#[test]
fn a_second_writer_is_turned_away() {
    struct Intrude<'a>(&'a Scratch, bool);
    impl Observer for Intrude<'_> {
        fn begin(&mut self, _: Moment) -> Result<()> {
            self.0.fails("train --out run --resume", 1, &["another process is training"]);
            self.1 = true;
            Ok(())
        }
    }
    let scratch = Scratch::new();
    let mut intrude = Intrude(&scratch, false);
    Training::new(&config(TINY), scratch.path("run")).run(&mut [&mut intrude]).unwrap();
    assert!(intrude.1);
}

/// [`assert_resumes_exactly`] for the run on text of [`text_runs::project`], with further settings.
pub fn assert_text_resumes_exactly(settings: &str, steps: &[i64]) {
    tch::set_num_threads(1);
    let scratch = text_runs::project();
    let train = |name: &str, at: i64| {
        let (folder, stop) = (scratch.path(name), AtomicBool::new(false));
        let task = text_runs::builder(&scratch, settings).open(&folder)?;
        let mut interrupt = Interrupt { step: at.unsigned_abs(), stop: (at > 0).then_some(&stop) };
        text::Training::new(&task, folder).resume(true).stop_on(&stop).run(|event, _| match event {
            text::Event::Step(moment) => interrupt.step(moment),
            _ => Ok(()),
        })
    };
    assert_eq!(train("straight", 0).unwrap(), Ending::Finished);
    for &step in steps {
        assert_eq!(train("broken", step).ok(), u64::try_from(step).ok().map(Ending::Stopped), "{settings}");
    }
    for expected in [Ending::Finished, Ending::AlreadyFinished] {
        assert_eq!(train("broken", 0).unwrap(), expected);
        assert_same_files(&scratch.path("straight"), &scratch.path("broken"));
    }
}

#[test]
fn a_run_on_text_resumes_whatever_it_trains() {
    for settings in [
        "model.dropout=0.1 train.replay=0.2 record.every=3 compute.engine=fused",
        "model.arch=bert model.dropout=0.1 train.freeze=embedding record.evaluate_every=5",
        "model.arch=llama lora.rank=2 compute.precision=bf16",
        "model.arch=gpt_neox model.layers=2 model.shared_layers=true compute.engine=libtorch",
    ] {
        assert_text_resumes_exactly(settings, &[-2, 7, -14, 12, 17]);
    }
}

#[test]
fn a_run_on_text_that_never_saved_keeps_its_start() {
    let scratch = text_runs::project();
    text_runs::train(&scratch, "base", text_runs::builder(&scratch, ""));
    scratch.write("config.toml", text_runs::CONFIG.replace("model =", "# model ="));
    let builder = text_runs::builder(&scratch, "init.run=base lora=true");
    text_runs::train(&scratch, "straight", builder.clone());
    let (folder, mut task) = (scratch.path("broken"), builder.open(&scratch.path("broken")).unwrap());
    std::fs::remove_dir_all(scratch.path("base")).unwrap();
    // The second crash comes before the start is listed again.
    for crashes_at_begin in [false, true] {
        let crashed = text::Training::new(&task, &folder).resume(true).run(|event, _| match event {
            text::Event::Begin(_) if crashes_at_begin => Err(Error::Failed("crash".into())),
            text::Event::Step(_) => Err(Error::Failed("crash".into())),
            _ => Ok(()),
        });
        assert_eq!(crashed.unwrap_err().to_string(), "crash");
        task = text::TextTask::open(text::Run::open(&folder).unwrap().config(), &folder).unwrap();
    }
    text::Training::new(&task, &folder).resume(true).run(|_, _| Ok(())).unwrap();
    assert_same_files(&scratch.path("straight"), &folder);
}

#[test]
fn a_killed_run_on_text_resumes_from_anywhere_but_not_on_changed_data() {
    let scratch = text_runs::project();
    text_runs::train(&scratch, "base", text_runs::builder(&scratch, ""));
    scratch.write(
        "config.toml",
        text_runs::CONFIG.replace("model =", "# model =").replace("epochs = 4", "epochs = 40"),
    );
    let train = |name: &str| format!("train --config config.toml --init base@after-1 --out runs/{name}");
    scratch.ok(&train("straight"));
    let logged = || std::fs::metadata(scratch.path("runs/broken/accuracy.csv")).map_or(0, |file| file.len());
    for signal in ["TERM", "KILL"] {
        let (before, mut command) = (logged(), scratch.command(&format!("{} --resume", train("broken"))));
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        wait_until(|| logged() > before + 500);
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{signal} {}", child.id())])
                .status()
                .unwrap()
                .success()
        );
        assert!(!child.wait().unwrap().success());
    }

    // The start is gone, and the project has moved.
    let moved = Scratch::new();
    ["data", "runs"].into_iter().for_each(|part| copy(&scratch.path(part), &moved.path(part)));
    std::fs::remove_dir_all(scratch.path("base")).unwrap();
    let (kept, before) = (moved.read("data/max.jsonl"), files(&moved.path("runs")));
    moved.write("data/max.jsonl", kept.replacen(" 0 .", " 1 .", 1));
    for command in ["train --out runs/broken --resume", "eval --ckpt runs/straight"] {
        moved.fails(command, 1, &["max.jsonl", "has changed"]);
    }
    moved.write("data/max.jsonl", kept);
    moved.fails(
        "train --out runs/broken --resume --set experience.2.holdout=0.5",
        2,
        &["holdout = 0.2 (not 0.5)"],
    );
    assert!(files(&moved.path("runs")) == before);
    let mut elsewhere = moved.command("train --out ../runs/broken --resume");
    assert!(elsewhere.current_dir(moved.path("data")).output().unwrap().status.success());
    assert_same_files(&moved.path("runs/straight"), &moved.path("runs/broken"));

    // A run that has moved without its data finds that where it was.
    copy(&moved.path("runs/broken"), &moved.path("far/away/run"));
    assert_eq!(
        moved.json("eval --ckpt far/away/run")["results"],
        moved.json("eval --ckpt runs/broken")["results"]
    );
}
