//! Finding a model's files: in a folder, in the cache that Python's client fills, or on the hub.

use std::{
    env,
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use ureq::{
    config::RedirectAuthHeaders,
    tls::{RootCerts, TlsConfig},
};

use super::{shards, tokenizer};
use crate::{Error, Result, error::require, store::create_folder};

const MAX_DOWNLOAD_BYTES: u64 = 16 << 30;

pub(crate) struct Files {
    /// What the user called it.
    pub name: String,
    folder: PathBuf,
    /// Set if files are still to be downloaded into the folder.
    hub: Option<ureq::Agent>,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

fn token() -> Option<String> {
    let file = || variable("HF_TOKEN_PATH").map(PathBuf::from).or_else(|| Some(home()?.join("token")));
    let token = variable("HF_TOKEN").or_else(|| std::fs::read_to_string(file()?).ok());
    token.filter(|_| !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
}

fn home() -> Option<PathBuf> {
    let cache =
        || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("HF_HOME").map(PathBuf::from).or_else(|| Some(cache()?.join("huggingface")))
}

/// Python's copy of a model, if it is whole enough to import.
fn cached(name: &str) -> Option<PathBuf> {
    let cache = variable("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(home()?.join("hub")))?;
    let model = cache.join(format!("models--{}", name.replace('/', "--")));
    let folder = model.join("snapshots").join(std::fs::read_to_string(model.join("refs/main")).ok()?.trim());
    let has_any = |files: &[&str]| files.iter().any(|file| folder.join(file).exists());
    (has_any(&["config.json"]) && has_any(&shards::FILES) && has_any(&tokenizer::FILES)).then_some(folder)
}

/// Trusts the system's certificates, as Python's client can be made to, and never waits for ever.
#[allow(
    deprecated,
    reason = "the post-quantum provider is a large C library, and would lengthen every build"
)]
fn agent() -> ureq::Agent {
    let patience = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_resolve(Some(Duration::from_secs(15)))
        .timeout_connect(Some(Duration::from_secs(15)))
        .timeout_per_read(Some(Duration::from_secs(patience.unwrap_or(30).into())))
        .redirect_auth_headers(RedirectAuthHeaders::SameHost);
    config.build().into()
}

impl Files {
    /// A folder, its config or weights, or a hub name.
    pub fn open(source: &str) -> Result<Self> {
        let (name, path) = (source.to_owned(), Path::new(source));
        if path.exists() {
            // Another file's name would be passed over for the folder's own weights.
            require!(
                path.is_dir()
                    || shards::FILES.iter().chain(&["config.json"]).any(|file| path.ends_with(file)),
                "{source} is no model's folder; give one that holds config.json, and the weights as model.safetensors"
            );
            let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
            return Ok(Self { name, folder: folder.to_owned(), hub: None });
        }
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        require!(
            source.split('/').count() <= 2 && source.split('/').all(is_word),
            "there is no folder `{source}`; give a model's folder, or a hub name such as google-bert/bert-base-uncased"
        );
        if let Some(folder) = cached(source) {
            return Ok(Self { name, folder, hub: None });
        } else if let Some(offline) =
            ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|name| is_on(name))
        {
            return Err(Error::Failed(format!(
                "`{source}` is no folder and is not in Hugging Face's cache, and {offline} is set; unset that, or \
                 give a folder"
            )));
        }
        let folder = home().unwrap_or_default().join("downloads").join(source);
        create_folder(&folder)?;
        Ok(Self { name, folder, hub: Some(agent()) })
    }

    /// A file's path, if the model has it.
    pub fn get(&self, file: &str) -> Result<Option<PathBuf>> {
        let path = self.folder.join(file);
        match &self.hub {
            Some(hub) if !path.exists() => self.download(hub, file, &path).map(|found| found.then_some(path)),
            _ => Ok(path.exists().then_some(path)),
        }
    }

    pub fn problem(&self, problem: impl Into<String>) -> Error {
        Error::file(&self.name, problem)
    }

    pub fn config(&self) -> Result<serde_json::Value> {
        let lacking = match self.hub {
            Some(_) => {
                "is no folder here, and the hub has no such model or withholds it; check the name, and for a private or \
                 gated one your access and HF_TOKEN"
            }
            None => "holds no config.json; give the folder that `save_pretrained` wrote",
        };
        super::read_json(&self.get("config.json")?.ok_or_else(|| self.problem(lacking))?)
    }

    fn download(&self, hub: &ureq::Agent, file: &str, path: &Path) -> Result<bool> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
        let failed = |error: &dyn std::fmt::Display| {
            self.problem(format!(
                "cannot fetch {file} from the hub at {endpoint} ({error}); check the connection and HF_ENDPOINT, or give \
                 a folder that holds the model"
            ))
        };
        let mut request =
            hub.get(format!("{}/{}/resolve/main/{file}", endpoint.trim_end_matches('/'), self.name));
        if let Some(token) = token() {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        let response = match request.call() {
            // The hub answers 401 for a model that does not exist.
            Err(ureq::Error::StatusCode(401 | 403 | 404)) => return Ok(false),
            response => response.map_err(|error| failed(&error))?,
        };
        let mut body = response.into_body().into_with_config().limit(MAX_DOWNLOAD_BYTES).reader();
        std::io::copy(&mut body, &mut File::create(path).map_err(Error::io(path))?)
            .map_err(|error| failed(&error))?;
        Ok(true)
    }
}
