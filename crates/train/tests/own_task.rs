//! A small task that is not LEGO, through the whole training loop.

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use ndarray::{Array2, Array3};
use serde::{Deserialize, Serialize};

use data::{Result, analysis::Table, error::usage, store::OpenFile};
use model::{ModelConfig, Shape, Trainable, Weights};
use train::{
    Ending, Event, Live, Origin, ReportRows, Score, Task, Training, TrainingSets,
    config::{
        ComputeConfig, EncoderRunConfig, Experience, RecordConfig, RunConfig, Settings, StrategyConfig,
        StrategyName, TrainConfig,
    },
    engine::{Batch, Engine},
    runs::{Log, Pick, Run, write_weights},
    strategy::Strategy,
};

/// Name the token at position 2 of 2. Experience 1 asks for tokens 0 and 1, and experience 2 for tokens 2 and 3.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Copying {
    model: ModelConfig,
    train: TrainConfig,
    strategy: StrategyConfig,
    record: RecordConfig,
    compute: ComputeConfig,
}

impl Default for Copying {
    fn default() -> Self {
        toml::from_str(include_str!("copying.toml")).unwrap()
    }
}

impl RunConfig for Copying {
    const TASK_NAME: &str = "copying";

    fn from_table(table: toml::Table) -> Result<Self> {
        table.try_into().map_err(|error| usage!("{error}"))
    }

    fn check(&self) -> Result<()> {
        RunConfig::settings(self).check()
    }

    fn settings(&self) -> Settings<'_> {
        let Self { model, train, strategy, record, compute } = self;
        Settings {
            seed: 1,
            model: Some(model),
            train,
            strategy,
            record,
            compute,
            warm_start_steps: 0,
            dropout_after_steps: 0,
        }
    }

    fn experience_count(&self) -> usize {
        2
    }
}

impl EncoderRunConfig for Copying {
    type Capture = ();

    fn shape(&self) -> Shape {
        Shape { model: self.model.clone(), vocabulary: 4, positions: 2, classes: 4 }
    }

    fn open_capture(&self, _: OpenFile, _: u64, _: &str) -> Result<()> {
        unreachable!("record.capture is off")
    }

    fn capture_is_of((): &mut (), _: &Weights) -> Result<bool> {
        unreachable!("record.capture is off")
    }
}

struct Pairs;

impl TrainingSets<[i64; 2]> for Pairs {
    fn example(&self, Origin { experience, index }: Origin, _: u64) -> Result<[i64; 2]> {
        Ok([index / 2, 2 * experience + index % 2].map(|token| token as i64))
    }

    fn encode(&self, pairs: &[[i64; 2]]) -> Result<Batch> {
        Ok(Batch::new(
            Array3::from_shape_fn((pairs.len(), 2, 1), |(input, position, _)| pairs[input][position]),
            Array2::ones((pairs.len(), 1)),
            Array2::from_shape_fn((pairs.len(), 1), |(input, _)| pairs[input][1]),
        ))
    }

    fn supervised(&self) -> usize {
        1
    }
}

impl Task for Copying {
    type Config = Self;
    type Example = [i64; 2];
    type Report = Score;
    type Curriculum = ();

    fn config(&self) -> &Self {
        self
    }

    fn experiences(&self) -> Vec<Experience> {
        [vec![0, 1], vec![2, 3]].map(|classes| Experience { examples: 8, span: 1, classes }).to_vec()
    }

    fn start(&self) -> Result<Trainable> {
        Trainable::of_weights(&Weights::random(&self.shape(), 1), tch::Device::Cpu)
    }

    fn training_sets(&self, _: Option<usize>) -> Result<Box<dyn TrainingSets<[i64; 2]> + '_>> {
        Ok(Box::new(Pairs))
    }

    fn numbers_in_an_example(&self) -> usize {
        2
    }

    fn generative_replay(&self) -> Result<Box<dyn Strategy<Self>>> {
        unreachable!("no test asks for it")
    }

    fn test_sets(&self) -> Vec<String> {
        vec!["1".to_owned()]
    }

    fn evaluate(&self, engine: &mut dyn Engine, _: &str) -> Result<Score> {
        let pairs = (0..8).map(|index| Pairs.example(Origin { experience: 0, index }, 0));
        let batch = Pairs.encode(&pairs.collect::<Result<Vec<_>>>()?)?;
        let mut score = Score::default();
        score.add(engine.predict(&batch, false)?.logits.view(), &batch.labels);
        Ok(score)
    }

    fn rows(score: &Score) -> Result<ReportRows> {
        let accuracy = Table::of([serde_json::json!({ "accuracy": score.accuracy()[0] })]);
        Ok(ReportRows { accuracy, signatures: Table::default(), is_finite: score.loss()[0].is_finite() })
    }

    fn save_snapshot(&self, folder: &Path, _: u64, weights: &Trainable) -> Result<()> {
        write_weights(&folder.join("model.safetensors"), &weights.to_weights()?)
    }

    fn save_capture(&self, _: &Path, _: u64, _: &Trainable, _: &str, _: usize) -> Result<()> {
        unreachable!("record.capture is off")
    }
}

fn last_weights(folder: &Path) -> Vec<f32> {
    let run = Run::<Copying>::open(folder).unwrap();
    assert!(run.is_finished());
    run.weights(run.snapshot(Pick::After(2)).unwrap()).unwrap().values().to_vec()
}

fn measure(_: Event<'_, Copying>, live: &mut Live<'_>) -> Result<()> {
    live.record("norm", live.model()?.embedding.tokens.f_norm()?.f_double_value(&[])?);
    Ok(())
}

#[test]
fn it_is_learned_and_every_strategy_resumes_to_the_same_weights() {
    let (scratch, mut endings) = (tempfile::tempdir().unwrap(), Vec::new());
    for &name in StrategyName::ALL
        .iter()
        .filter(|name| ![StrategyName::Generative, StrategyName::Custom].contains(name))
    {
        let strategy = StrategyConfig { name, weight: name.usual_weight(), ..StrategyConfig::default() };
        let task = Copying { strategy, ..Copying::default() };
        let [whole, halves] = ["whole", "halves"].map(|kind| scratch.path().join(format!("{name}-{kind}")));
        Training::new(&task, &whole).run(measure).unwrap();
        let log = Run::<Copying>::open(&whole).unwrap().accuracy().unwrap();
        assert_eq!(log.rows().iter().next().unwrap().number("accuracy").unwrap(), 1.0, "{name}");

        let stop = AtomicBool::new(false);
        let ending = Training::new(&task, &halves).stop_on(&stop).run(|event, live| {
            stop.store(matches!(event, Event::Step(moment) if moment.step == 45), Ordering::Relaxed);
            measure(event, live)
        });
        assert_eq!(ending.unwrap(), Ending::Stopped(45));
        Training::new(&task, &halves).resume(true).run(measure).unwrap();
        let [measures, resumed] =
            [&whole, &halves].map(|run| Run::<Copying>::open(run).unwrap().log(Log::Measures).unwrap());
        // One row at the beginning, and one for each step, evaluation and snapshot.
        assert!(measures.cells().len() >= 1 + 60 + 2 + 3 && measures.cells() == resumed.cells(), "{name}");
        let weights = last_weights(&whole);
        assert_eq!(last_weights(&halves), weights, "{name}");
        assert!(!endings.contains(&weights), "{name} trained as another strategy did");
        endings.push(weights);
    }
}
