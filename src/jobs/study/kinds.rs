//! The kinds of study, and what the job needs of each beyond its [`Domain`].

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::atomic::AtomicBool,
};

use figure::Figure;
use study::{Cache, Domain, Plot, Plotted, Study};
use text::{TextTask, studies::Text};
use train::{
    Training,
    config::{ComputeConfig, RunConfig, StrategyName},
};

use crate::jobs::Additions;
use data::{Result, analysis::Table, options::refuse, store::shipped};
use lego::{config::Preset, studies::Lego};

/// A study of LEGO runs, or of runs on text.
#[derive(Clone, Debug)]
pub enum AnyStudy {
    Lego(Study<Lego>),
    Text(Study<Text>),
}

/// Evaluates an expression for a study of either kind.
macro_rules! either {
    ($any:expr, $study:ident => $body:expr) => {
        match $any {
            AnyStudy::Lego($study) => $body,
            AnyStudy::Text($study) => $body,
        }
    };
}
pub(super) use either;

impl AnyStudy {
    /// Opens what [`Study::open`] does. A study is of text if its settings have `[[experience]]`.
    pub fn open(study: &Path, analyses: &Path, preset: Option<Preset>) -> Result<Self> {
        if !Self::is_of_text(study, analyses) {
            return Study::open(study, analyses, preset).map(Self::Lego);
        }
        refuse(&[("preset", preset.is_some())], "is for studies of LEGO")?;
        Study::open(study, analyses, None).map(Self::Text)
    }

    /// The shipped folder of analyses, if a name is that of a built-in study of which the user has nothing.
    pub fn shipped_analyses(study: &Path, analyses: &Path, preset: Option<Preset>) -> Option<PathBuf> {
        let is_ours =
            study.to_str().is_some_and(Self::is_built_in) && study::find_file(study, analyses).is_none();
        let shipped = shipped::analyses_for(analyses, &[study]).filter(|_| is_ours && preset.is_none())?;
        shipped.join(study).join(study::RUNS).exists().then_some(shipped)
    }

    /// Opens a study to read its tables, which may be the shipped ones. The user must then be shown the note.
    pub fn open_tables(
        study: &Path,
        analyses: &Path,
        preset: Option<Preset>,
    ) -> Result<(Self, Option<String>)> {
        let shipped = Self::shipped_analyses(study, analyses, preset);
        let opened = Self::open(study, shipped.as_deref().unwrap_or(analyses), preset)?;
        let note = shipped.map(|_| shipped::tables_note(opened.name()));
        Ok((opened, note))
    }

    /// A file that cannot be read counts as LEGO's, so that opening it gives the error.
    pub fn is_of_text(study: &Path, analyses: &Path) -> bool {
        match study::find_file(study, analyses) {
            Some(file) => study::gives_key(&file, "experience").unwrap_or(false),
            None => study.to_str().is_some_and(Study::<Text>::is_built_in),
        }
    }

    /// The studies in a folder of analyses, and the built-in ones.
    pub fn known_names(analyses: &Path) -> Vec<String> {
        let names = [Study::<Lego>::known_names(analyses), Study::<Text>::known_names(analyses)];
        Vec::from_iter(BTreeSet::from_iter(names.concat()))
    }

    pub fn is_built_in(name: &str) -> bool {
        Study::<Lego>::is_built_in(name) || Study::<Text>::is_built_in(name)
    }

    pub fn name(&self) -> &str {
        either!(self, study => &study.name)
    }

    pub fn plot(&self, plot: &Plot) -> Result<Plotted> {
        either!(self, study => study.plot(plot))
    }

    pub fn usual_figures(&self) -> Result<Vec<(String, Result<Figure>)>> {
        either!(self, study => study.usual_figures())
    }

    pub fn read_tables(&self) -> Result<Vec<(String, Table)>> {
        either!(self, study => study.read_tables())
    }

    pub fn has_stale_tables(&self) -> bool {
        either!(self, study => study.has_stale_tables())
    }
}

pub(super) trait Kind: Domain<Config: RunConfig> {
    /// The table of what an observer records.
    const RECORDED: Self::Measure;

    fn compute(config: &mut Self::Config) -> &mut ComputeConfig;

    /// The seconds that each run would take from its start: 0 if it is trained, and `None` if it cannot run here.
    fn estimate_seconds(study: &Study<Self>, cache: &Cache) -> Vec<Option<f64>>;

    /// [`Domain::train`] with an observer or a strategy of the user's own.
    fn train_with(
        additions: Additions<'_>,
        config: &Self::Config,
        folder: &Path,
        stop: &AtomicBool,
        progress: &dyn Fn(f64),
    ) -> Result<()>;

    /// The name of the config's strategy, if that is one of the user's own.
    fn own_strategy(config: &Self::Config) -> Option<&str> {
        let strategy = config.settings().strategy;
        (strategy.name == StrategyName::Custom).then_some(&strategy.custom)
    }
}

impl Kind for Lego {
    const RECORDED: Self::Measure = lego::studies::Measure::Measures;

    fn compute(config: &mut Self::Config) -> &mut ComputeConfig {
        &mut config.compute
    }

    fn estimate_seconds(study: &Study<Self>, cache: &Cache) -> Vec<Option<f64>> {
        lego::studies::estimate_seconds(study, cache)
    }

    fn train_with(
        additions: Additions<'_>,
        config: &Self::Config,
        folder: &Path,
        stop: &AtomicBool,
        progress: &dyn Fn(f64),
    ) -> Result<()> {
        additions.lego.finish(Training::new(config, folder), stop, progress)
    }
}

impl Kind for Text {
    const RECORDED: Self::Measure = text::studies::Measure::Measures;

    fn compute(config: &mut Self::Config) -> &mut ComputeConfig {
        &mut config.compute
    }

    fn estimate_seconds(study: &Study<Self>, cache: &Cache) -> Vec<Option<f64>> {
        text::studies::estimate_seconds(study, cache)
    }

    fn train_with(
        additions: Additions<'_>,
        config: &Self::Config,
        folder: &Path,
        stop: &AtomicBool,
        progress: &dyn Fn(f64),
    ) -> Result<()> {
        additions.text.finish(Training::new(&TextTask::open(config, folder)?, folder), stop, progress)
    }
}
