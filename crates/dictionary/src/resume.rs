//! The state of an unfinished training, as one file in the dictionary's folder.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tch::{Device, Tensor};

use crate::{History, Learner, Training, Vectors, vectors::Scaling};
use data::{
    Error, Result,
    error::require,
    options::option,
    store::{LOCK_FILE, Number, OpenFile, TensorReader, TensorWriter, leftover_of, names_in},
};
use model::convert::{host_values, to_vec};

pub const STATE_FILE: &str = "unfinished.safetensors";
const KIND: &str = "dictionary training";
/// A model is recognised by its activations at this many tokens.
const SAMPLED_TOKENS: usize = 8;
/// Another device or number of threads changes those activations by less than this share of their length.
const SAME_MODEL: f64 = 1e-3;

/// Refuses a folder that holds anything but an unfinished training.
pub fn check_folder(folder: &Path) -> Result<()> {
    let names = if folder.is_dir() { names_in(folder)? } else { Vec::new() };
    let is_litter = |name: &String| name == LOCK_FILE || leftover_of(name) == Some(STATE_FILE);
    require!(
        names.iter().any(|name| name == STATE_FILE) || names.iter().all(is_litter),
        "{} is not empty, and holds no unfinished training; choose a new folder",
        folder.display()
    );
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Header {
    recipe: Value,
    steps: u64,
    spreads: Vec<f64>,
    histories: Vec<History>,
}

pub(crate) struct State {
    /// The settings, the sites and a hash of the prompts.
    recipe: Value,
    sample: Vectors,
    /// One for each site. These and the learners are empty until the buffer has been filled once.
    pub scalings: Vec<Scaling>,
    pub learners: Vec<Learner>,
}

impl State {
    /// The state in the training's folder, or else a new one.
    pub fn open(training: &Training<'_>) -> Result<Self> {
        let &Training { model, sites, prompts, settings, .. } = training;
        let mut recipe = json!(settings);
        recipe["no-baselines"] = json!(!training.has_baseline);
        recipe["site"] = json!(sites.map(|site| site.to_string()).join(" to "));
        recipe["texts"] = json!(prompts.digest);
        let mut sample = Vectors::zeros(model, sites, SAMPLED_TOKENS)?;
        sample.fill(model, sites, prompts.shuffled(0, 0), &|_| ())?;
        let (mut state, path) = (
            Self { recipe, sample, scalings: Vec::new(), learners: Vec::new() },
            training.folder.join(STATE_FILE),
        );
        if path.exists() {
            state.restore(training, TensorReader::open(OpenFile::file(&path)?)?)?;
        }
        Ok(state)
    }

    pub fn steps_done(&self) -> u64 {
        self.learners.first().map_or(0, Learner::steps_done)
    }

    /// Every stored tensor, over the state's own memory.
    fn tensors(&self) -> Vec<(String, Tensor)> {
        let means =
            self.scalings.iter().zip(0..).map(|(scaling, site)| (format!("mean.{site}"), &scaling.mean));
        let learners = self.learners.iter().zip(0..).flat_map(|(learner, index)| {
            [
                (format!("weights.{index}"), &learner.weights.flat),
                (format!("moments.{index}"), &learner.optimizer.moments),
            ]
        });
        means.chain(learners).map(|(name, tensor)| (name, tensor.shallow_clone())).collect()
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        let header = Header {
            recipe: self.recipe.clone(),
            steps: self.steps_done(),
            spreads: self.scalings.iter().map(|scaling| scaling.spread).collect(),
            histories: self.learners.iter().map(|learner| learner.history.clone()).collect(),
        };
        let mut tensors = self.tensors();
        tensors.push(("sample".to_owned(), self.sample.targets().shallow_clone()));
        let declared = tensors.iter().map(|(name, tensor)| (name.clone(), f32::DTYPE, vec![tensor.numel()]));
        let mut writer = TensorWriter::create(&folder.join(STATE_FILE), KIND, &header, declared.collect())?;
        for (name, tensor) in tensors {
            writer.append(&name, host_values(&mut tensor.f_to_device(Device::Cpu)?)?)?;
        }
        writer.commit()
    }

    fn restore(&mut self, training: &Training<'_>, mut reader: TensorReader) -> Result<()> {
        let Header { recipe, steps, spreads, histories } = reader.info(KIND)?;
        let refusal = |difference: String| {
            let remedy = "repeat the command that began it, or choose a new folder";
            Error::file(training.folder, format!("holds an unfinished training {difference}; {remedy}"))
        };
        match self.recipe.as_object().into_iter().flatten().find(|&(key, value)| recipe[key] != *value) {
            Some((key, _)) if key == "texts" => return Err(refusal("on other tokens".to_owned())),
            Some((key, value)) => {
                return Err(refusal(format!("whose {} is {}, not {value}", option(key), recipe[key])));
            }
            None => {}
        }
        let (sample, frozen) = (self.sample.targets(), Vec::from_iter(training.frozen_decoders()));
        let mut read = |name: &str, like: &Tensor| {
            reader.expect::<f32>(name, &[like.numel()])?;
            let mut values = to_vec(like)?;
            reader.read_finite(name, 0, &mut values)?;
            Ok::<_, Error>(Tensor::f_from_slice(&values)?.f_view_as(like)?.f_to_device(like.device())?)
        };
        let change = read("sample", sample)?.f_sub(sample)?.f_norm()?.f_div(&sample.f_norm()?)?;
        if change.f_double_value(&[])? > SAME_MODEL {
            return Err(refusal("on another model, or in another precision".to_owned()));
        }
        let is_whole = [spreads.len(), histories.len()] == [self.sample.matrices.len(), frozen.len()]
            && histories.iter().all(|history| history.has_features(training.settings.features));
        if !is_whole {
            return Err(refusal("whose file is damaged".to_owned()));
        }
        for (rows, spread) in self.sample.matrices.iter().zip(spreads) {
            self.scalings.push(Scaling { mean: rows.f_get(0)?.f_zeros_like()?, spread });
        }
        for (is_decoder_frozen, history) in frozen.into_iter().zip(histories) {
            let mut learner =
                Learner::blank(training.settings, is_decoder_frozen, self.sample.widths, sample.device())?;
            learner.optimizer.moments = learner.optimizer.moments.f_contiguous()?;
            (learner.optimizer.steps, learner.history) = (steps, history);
            self.learners.push(learner);
        }
        self.tensors()
            .into_iter()
            .try_for_each(|(name, mut tensor)| Ok(tensor.f_copy_(&read(&name, &tensor)?)?))
    }
}
