//! The observer that fills a run's folder: logs, weights and attention captures.

use super::{EpochReport, Moment, Observer};
use crate::lego::{
    config::Config,
    inspect::{Inputs, labels, save_capture, signature_rows},
    runs::{Log, RunWriter, Snapshot},
};
use data::{
    Result,
    analysis::{AccuracyRow, Table},
};
use model::{Part, Site, Weights};

pub(super) struct Recorder<'a> {
    pub config: &'a Config,
    pub writer: RunWriter,
}

impl Observer for Recorder<'_> {
    fn epoch(&mut self, moment: Moment, reports: &[EpochReport]) -> Result<()> {
        let Moment { step, epoch, experience: trained_on, .. } = moment;
        let (mut accuracies, mut signatures) = (Vec::new(), Table::default());
        for EpochReport { tested_on, score, attention } in reports {
            for ((accuracy, loss), position) in score.accuracy().into_iter().zip(score.loss()).zip(1..) {
                accuracies.push(AccuracyRow {
                    epoch,
                    step,
                    trained_on,
                    tested_on: tested_on.clone(),
                    position,
                    accuracy,
                    loss,
                });
            }
            let labels = labels([
                ("epoch", &epoch),
                ("step", &step),
                ("trained_on", &trained_on),
                ("tested_on", tested_on),
            ]);
            for (summary, layer) in attention.iter().zip(1..) {
                signatures.append(&labels, &Table::of(signature_rows(layer, summary)?));
            }
        }
        self.writer.append(Log::Accuracy, &Table::of(accuracies))?;
        self.writer.append(Log::Signatures, &signatures)
    }

    fn snapshot(&mut self, snapshot: &Snapshot, weights: &Weights) -> Result<()> {
        let config = self.config;
        self.writer.write_weights(snapshot.step, weights)?;
        if config.record.capture {
            let model = (weights, config.compute.device.open()?);
            let sites = Site::in_every_layer(Part::Pattern, config.model.layers);
            for set in config.story().test_sets {
                let (path, inputs) = (
                    self.writer.capture_path(snapshot.step, &set.name),
                    Inputs::test(config, &set.name, config.record.inputs),
                );
                save_capture(&path, (config, snapshot.step), model, &inputs, &sites)?;
            }
        }
        // Listed last, and after the logs are on disk, so that a listed snapshot is always whole.
        self.writer.sync()?;
        self.writer.append(Log::Snapshots, &Table::of([snapshot]))
    }
}
