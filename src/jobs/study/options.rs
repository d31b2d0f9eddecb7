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
    /// The device to train on: cpu or cuda [default: the study's setting; cuda with --gpus]
    #[arg(long)]
    pub device: Option<DeviceName>,
    /// The training precision: f32 or bf16 [default: the study's setting]
    #[arg(long)]
    pub precision: Option<Precision>,
    /// Count the runs and estimate their time, without training
    #[arg(long)]
    pub dry_run: bool,
    /// Show the progress of the runs, without training
    #[arg(long, conflicts_with = "dry_run")]
    pub status: bool,
    /// Clear the undefined metrics in the study's saved tables, without training. The runs are not needed
    #[arg(long, conflicts_with_all = ["dry_run", "status", "slurm"])]
    pub revise: bool,
    /// The maximum number of runs in parallel [default: as many as the cores allow; no limit on Slurm]
    #[arg(long, value_name = "N")]
    pub jobs: Option<std::num::NonZero<usize>>,
    /// The folder for the runs, which all studies share [default: runs]
    #[arg(long, value_name = "DIR")]
    pub runs: Option<PathBuf>,
    /// Submit the missing runs as a Slurm job array. Repeat the command to see their status, and to collect
    /// the tables once the runs have finished
    #[arg(long, help_heading = "Slurm")]
    pub slurm: bool,
    /// Wait until the job array has finished, then collect the tables
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    pub wait: bool,
    /// The Slurm partition
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    pub partition: Option<String>,
    /// The GPUs for each run, such as 1 or a100:1
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    pub gpus: Option<String>,
    /// The time limit per Slurm task, such as 2:00:00. A task that reaches the limit saves its run and is
    /// queued again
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
