//! An observer of your own: which comes first, looking at the previous clause or answering a4?
//!
//!     cargo run --release --example own_observer -- runs/observed

use lego_interp::{
    Result,
    analysis::Queries,
    config::ConfigBuilder,
    train::{EpochReport, Moment, Observer, Training},
};

/// The first steps at which each was above its level.
#[derive(Debug, Default)]
struct Firsts {
    looks_back: Option<u64>,
    answers_a4: Option<u64>,
}

impl Observer for Firsts {
    fn epoch(&mut self, moment: Moment, reports: &[EpochReport]) -> Result<()> {
        let EpochReport { score, attention, .. } = &reports[moment.experience - 1];
        if attention[0].signatures(Queries::default())?.previous_clause_mass > Some(0.5) {
            self.looks_back.get_or_insert(moment.step);
        }
        if score.accuracy()[3] > 0.9 {
            self.answers_a4.get_or_insert(moment.step);
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let folder = std::env::args().nth(1).unwrap_or_else(|| "runs/observed".to_owned());
    let config = ConfigBuilder::new().set("train.epochs=[50, 1]")?.set("task.test_chains=100")?.build()?;
    let mut firsts = Firsts::default();
    Training::new(&config, folder).run(&mut [&mut firsts])?;
    println!("{firsts:?}");
    Ok(())
}
