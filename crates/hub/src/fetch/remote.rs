//! Asking the hub for the files that the cache lacks.

use std::{
    path::PathBuf,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use tempfile::TempDir;

use super::{
    client::{Client, Metadata, Patience},
    environment,
    failure::Failure,
    repository::{NO_SUCH_MODEL, Repository},
    weights,
};
use data::{Error, Result, store::create_folder};

#[derive(Default)]
pub(super) struct Remote {
    client: OnceLock<Client>,
    /// Whether the hub has shown that it knows the commit.
    is_confirmed: AtomicBool,
    /// Whether the hub has failed to answer a question that the cached model can do without.
    is_out_of_reach: AtomicBool,
}

fn get_or_make<T, E>(
    cell: &OnceLock<T>,
    make: impl FnOnce() -> std::result::Result<T, E>,
) -> std::result::Result<&T, E> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

impl Repository {
    /// Whether the model is cached but for this optional file, and so should open even if the hub is out of reach.
    /// Python's client does not record every file that a model lacks.
    fn can_do_without(&self, file: &str) -> bool {
        let has_any = |files: &[&str]| files.iter().any(|file| self.cached(file).is_some());
        let seldom_there = [
            crate::adapter::CONFIG,
            weights::WHOLE,
            "added_tokens.json",
            "special_tokens_map.json",
            "tokenizer.json",
        ];
        seldom_there.contains(&file)
            && self.knows("tokenizer_config.json")
            && has_any(&["config.json"])
            && has_any(&[weights::WHOLE, weights::INDEX])
            && has_any(&["tokenizer.json", "vocab.txt", "vocab.json"])
    }

    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        let patience = if self.can_do_without(file) { Patience::Brief } else { Patience::Full };
        if patience == Patience::Brief && self.remote.is_out_of_reach.load(Relaxed) {
            return Ok(None);
        }
        match self.ask(file, patience) {
            Ok(metadata) if metadata.exists => self.download(file, &metadata).map(Some),
            Ok(_) => Ok(None),
            Err(failure) if patience == Patience::Brief && failure.is_outage() => {
                self.remote.is_out_of_reach.store(true, Relaxed);
                Ok(None)
            }
            Err(failure) => Err(failure),
        }
        .map_err(|failure| self.explain(file, failure))
    }

    /// The names of the files that the hub has directly in a folder.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let (revision, prefix) = (self.commit().unwrap_or(&self.revision), format!("{folder}/"));
        let paths = get_or_make(&self.remote.client, Client::new)
            .and_then(|client| client.list(&self.model, revision, folder))
            .map_err(|failure| self.explain(&prefix, failure))?;
        // A name with a further slash could lead out of the folder.
        let names =
            paths.iter().filter_map(|path| path.strip_prefix(&prefix)).filter(|name| !name.contains('/'));
        Ok(names.map(String::from).collect())
    }

    fn client_and_url(&self, file: &str) -> std::result::Result<(&Client, String), Failure> {
        let client = get_or_make(&self.remote.client, Client::new)?;
        Ok((client, client.url(&self.model, self.commit().unwrap_or(&self.revision), file)))
    }

    /// Asks the hub about a file, and records what that tells of the commit and of the file's absence.
    fn ask(&self, file: &str, patience: Patience) -> std::result::Result<Metadata, Failure> {
        let (client, url) = self.client_and_url(file)?;
        let metadata = client.metadata(&url, patience)?;
        if let Some(commit) = &metadata.commit {
            if self.commit.set(commit.clone()).is_ok() {
                self.cache.set_commit_of(&self.revision, commit)?;
            } else if self.commit() != Some(commit) {
                return Err(unknown_revision());
            }
            self.remote.is_confirmed.store(true, Relaxed);
        }
        if let (false, Some(commit)) = (metadata.exists, self.commit()) {
            // A mirror's bare 404 may mean that it lacks the whole commit, so try a file that is known to be there.
            if let (false, Some(witness)) =
                (self.remote.is_confirmed.load(Relaxed), self.cache.any_file(commit))
            {
                if !client.metadata(&client.url(&self.model, commit, &witness), patience)?.exists {
                    return Err(unknown_revision());
                }
                self.remote.is_confirmed.store(true, Relaxed);
            }
            if self.remote.is_confirmed.load(Relaxed) {
                self.cache.mark_absent(commit, file);
            }
        }
        Ok(metadata)
    }

    fn download(&self, file: &str, metadata: &Metadata) -> std::result::Result<PathBuf, Failure> {
        let (client, url) = self.client_and_url(file)?;
        if let (Some(commit), Some(etag)) = (self.commit(), &metadata.etag) {
            return self.cache.add(commit, file, etag, |partial| client.download(&url, metadata, partial));
        }
        let scratch = get_or_make(&self.scratch, TempDir::new).map_err(Error::io(std::env::temp_dir()))?;
        let (partial, path) = (scratch.path().join(format!("{file}.incomplete")), scratch.path().join(file));
        path.parent().map(create_folder).transpose()?;
        client.download(&url, metadata, &partial)?;
        std::fs::rename(&partial, &path).map_err(Error::io(&path))?;
        Ok(path)
    }

    fn explain(&self, file: &str, failure: Failure) -> Error {
        let (endpoint, ref_file) = (environment::endpoint(), self.cache.ref_file(&self.revision));
        let mut problem = match failure {
            Failure::Local(Error::Io { path, source }) => format!(
                "cannot keep {file} in {} ({source}); make room there, or set HF_HUB_CACHE to another folder",
                path.display()
            ),
            Failure::Local(error) => return error,
            Failure::Corrupt => format!(
                "{file} came twice from {endpoint} with another size or digest than the hub announced; check HF_ENDPOINT \
                 and any proxy, and try again"
            ),
            Failure::Connection(error) => format!(
                "cannot fetch {file} from the hub at {endpoint} ({error}); check the connection and HF_ENDPOINT, and try \
                 again, which resumes a download, or give a folder that holds the model"
            ),
            Failure::Status { code: Some(code), .. } if code == "RevisionNotFound" && ref_file.exists() => {
                format!(
                    "is cached at a commit that the hub no longer has; delete {} to get today's `{}`",
                    ref_file.display(),
                    self.revision
                )
            }
            Failure::Status { code: Some(code), .. } if code == "RevisionNotFound" => {
                format!(
                    "has no revision `{}` on the hub; give one of its branches, tags or commits",
                    self.revision
                )
            }
            // The hub answers 401 for a model that does not exist.
            Failure::Status { status: status @ (401 | 404), .. } => {
                format!("{NO_SUCH_MODEL} (status {status} for {file})")
            }
            Failure::Status { status: 403, .. } => format!(
                "the hub at {endpoint} refuses {file} (status 403); for a gated model, accept its terms on its page and \
                 set HF_TOKEN, or give a folder that holds the model"
            ),
            Failure::Status { status: 429, retry_after, .. } => format!(
                "the hub at {endpoint} has had too many requests (status 429 for {file}); try again {}, or set HF_TOKEN \
                 for a higher limit",
                retry_after.map_or("later".to_owned(), |pause| format!("in {} s", pause.as_secs()))
            ),
            Failure::Status { status, .. } => {
                format!("the hub at {endpoint} answers status {status} for {file}; try again later")
            }
        };
        if self.can_do_without(file) || file.ends_with('/') {
            problem += ". To use the cached copy as it is, set HF_HUB_OFFLINE=1";
        }
        Error::file(&self.model, problem)
    }
}

fn unknown_revision() -> Failure {
    Failure::Status { status: 404, code: Some("RevisionNotFound".to_owned()), retry_after: None }
}
