//! How a study is run.

use std::path::PathBuf;

use serde::Deserialize;
use study::{Slurm, Study};
use train::config::{DeviceName, Precision, RunConfig};

use super::kinds::Kind;
use data::{Result, error::require, options::option};

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct StudyOptions {
    /// Where to train: cpu or cuda [default: the study's own; cuda with --gpus]
    #[arg(long)]
    pub device: Option<DeviceName>,
    /// The number format of a step: f32 or bf16 [default: the study's own]
    #[arg(long)]
    pub precision: Option<Precision>,
    /// Only count the runs and estimate their time
    #[arg(long)]
    pub dry_run: bool,
    /// Only say how far the runs have come
    #[arg(long, conflicts_with = "dry_run")]
    pub status: bool,
    /// Only empty the cells of its stored tables that hold an undefined metric; this needs no run
    #[arg(long, conflicts_with_all = ["dry_run", "status", "slurm"])]
    pub revise: bool,
    /// The most runs at once [default: as many as the cores allow; on Slurm, no cap]
    #[arg(long, value_name = "N")]
    pub jobs: Option<std::num::NonZero<usize>>,
    /// The folder of runs that studies share [default: runs]
    #[arg(long, value_name = "DIR")]
    pub runs: Option<PathBuf>,
    /// Submit the missing runs as a job array; run it again to see the status and, at the end, to gather
    #[arg(long, help_heading = "Slurm")]
    pub slurm: bool,
    /// Stay until the array has ended, then gather
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    pub wait: bool,
    /// The Slurm partition
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    pub partition: Option<String>,
    /// GPUs for each run, such as 1 or a100:1
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    pub gpus: Option<String>,
    /// The time limit of each task, such as 2:00:00; a task that reaches it saves and queues again
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    pub time: Option<String>,
}

impl StudyOptions {
    /// Puts every run of a study on the device, and in the precision, that the options ask for.
    pub(super) fn apply<D: Kind>(&self, study: &mut Study<D>) -> Result<()> {
        let with_gpus = self.gpus.as_ref().filter(|gpus| *gpus != "0").map(|_| DeviceName::Cuda);
        let first_precision = D::compute(&mut study.runs[0].job.config).precision;
        for run in &mut study.runs {
            let compute = D::compute(&mut run.job.config);
            require!(
                self.precision.is_none() || compute.precision == first_precision,
                "{} compares precisions, so {} cannot set one; leave it out",
                study.name,
                option("precision")
            );
            compute.precision = self.precision.unwrap_or(compute.precision);
            if let Some(device) = self.device.or(with_gpus) {
                compute.device = device;
                run.job.config.check()?;
            }
        }
        Ok(())
    }

    pub(super) fn slurm(&self) -> Slurm {
        Slurm {
            partition: self.partition.clone(),
            gpus: self.gpus.clone(),
            time: self.time.clone(),
            parallel: self.jobs.map(|jobs| jobs.get()),
            wait: self.wait,
        }
    }
}
