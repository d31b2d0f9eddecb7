//! The kinds of study, and what the job needs of each beyond its [`Domain`].

use std::path::Path;

use figure::Figure;
use study::{Cache, Domain, Plot, Plotted, Study};
use train::config::ComputeConfig;

use data::{Result, analysis::Table};
use lego::{config::Preset, studies::Lego};

/// A study of LEGO runs, or of runs on text.
#[derive(Clone, Debug)]
pub enum AnyStudy {
    Lego(Study<Lego>),
}

/// Evaluates an expression for a study of either kind.
macro_rules! either {
    ($any:expr, $study:ident => $body:expr) => {
        match $any {
            AnyStudy::Lego($study) => $body,
        }
    };
}
pub(super) use either;

impl AnyStudy {
    /// Opens what [`Study::open`] does. A study is of text if its settings have `[[experience]]`.
    pub fn open(study: &Path, analyses: &Path, preset: Option<Preset>) -> Result<Self> {
        Study::open(study, analyses, preset).map(Self::Lego)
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

pub(super) trait Kind: Domain {
    fn compute(config: &mut Self::Config) -> &mut ComputeConfig;

    fn check(config: &Self::Config) -> Result<()>;

    /// The seconds that each run would take from its start: 0 if it is trained, and `None` if it cannot run here.
    fn estimate_seconds(study: &Study<Self>, cache: &Cache) -> Vec<Option<f64>>;
}

impl Kind for Lego {
    fn compute(config: &mut Self::Config) -> &mut ComputeConfig {
        &mut config.compute
    }

    fn check(config: &Self::Config) -> Result<()> {
        config.check()
    }

    fn estimate_seconds(study: &Study<Self>, cache: &Cache) -> Vec<Option<f64>> {
        lego::studies::estimate_seconds(study, cache)
    }
}
