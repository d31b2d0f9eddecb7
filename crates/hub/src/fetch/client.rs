//! Talking to the hub: asking about a file, and downloading it with retries, resumption and a digest check.
//!
//! It is our own as `hf-hub` 1.0 neither verifies nor resumes, ignores HF_HUB_OFFLINE and `ratelimit`, and shares a partial file.

use std::{
    fs::{File, OpenOptions},
    io::{self, ErrorKind, Read, Write},
    iter,
    path::Path,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use sha1::Sha1;
use sha2::{Digest, Sha256};
use ureq::{
    Agent, Body, RequestBuilder,
    http::Response,
    tls::{RootCerts, TlsConfig},
    typestate::WithoutBody,
};

use super::{
    address::{have_one_origin, redirected},
    cache::is_plain,
    environment,
    failure::{Failure, Result, header, number},
    waiting::{self, Background},
};
use data::{Error, store::remove};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The timeout for a request that a cached model can do without.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REDIRECTS: usize = 10;
/// The hub lists a thousand files on each page.
const MAX_PAGES: usize = 100;
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
/// For a file whose size the hub does not state.
const MAX_DOWNLOAD_BYTES: u64 = 16 << 30;

/// What the hub says of a file.
pub(super) struct Metadata {
    pub exists: bool,
    pub commit: Option<String>,
    /// The SHA-256 of a large file, or Git's name for a small one.
    pub etag: Option<String>,
    size: Option<u64>,
}

/// A file or a folder, in the hub's list of a folder.
#[derive(Deserialize)]
struct Entry {
    r#type: String,
    path: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Patience {
    Full,
    /// One short attempt.
    Brief,
}

pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
}

impl Client {
    /// Trusts the system's certificates, as Python's client can be made to, and never waits for ever.
    #[allow(
        deprecated,
        reason = "the post-quantum provider is a large C library, and would lengthen every build"
    )]
    pub fn new() -> Result<Self> {
        let endpoint = environment::endpoint();
        let address = endpoint.parse().map_err(|_| ureq::Error::BadUri(endpoint.clone()))?;
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(environment::proxy(&address)?)
            .user_agent(concat!("lego-interp/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(environment::read_timeout()))
            // ureq would send the token on to any port of the same host, so redirects are followed in `send`.
            .max_redirects(0);
        Ok(Self { agent: config.build().into(), endpoint, token: environment::token() })
    }

    pub fn url(&self, model: &str, revision: &str, file: &str) -> String {
        let file = utf8_percent_encode(file, ESCAPED_IN_PATHS);
        format!("{}/{model}/resolve/{}/{file}", self.endpoint, revision.replace('/', "%2F"))
    }

    /// Makes a request, and follows its redirects up to the first that `is_enough`. The token goes only to the
    /// endpoint's own scheme, host and port.
    fn send(
        &self,
        url: &str,
        request: impl Fn(&str) -> RequestBuilder<WithoutBody>,
        is_enough: impl Fn(&Response<Body>) -> bool,
    ) -> Result<Response<Body>> {
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let request = match self.token.as_ref().filter(|_| have_one_origin(&url, &self.endpoint)) {
                Some(token) => request(&url).header("Authorization", format!("Bearer {token}")),
                None => request(&url),
            };
            let response = Background::start(iter::once_with(|| request.call()))?.take()??;
            match header(&response, "location") {
                Some(target) if response.status().is_redirection() && !is_enough(&response) => {
                    url = redirected(&url, target)
                }
                _ => return Ok(response),
            }
        }
        Err(ureq::Error::TooManyRedirects.into())
    }

    pub fn metadata(&self, url: &str, patience: Patience) -> Result<Metadata> {
        match patience {
            Patience::Full => with_retries(|| self.ask_once(url, patience)),
            Patience::Brief => self.ask_once(url, patience),
        }
    }

    /// The paths of the files directly in a folder. A folder that is absent has none, and so has one on a plain web
    /// server, which cannot list it.
    pub fn list(&self, model: &str, revision: &str, folder: &str) -> Result<Vec<String>> {
        let revision = revision.replace('/', "%2F");
        let mut url = format!("{}/api/models/{model}/tree/{revision}/{folder}", self.endpoint);
        let mut paths = Vec::new();
        for _ in 0..MAX_PAGES {
            let (entries, next) = with_retries(|| self.list_page(&url))?;
            paths.extend(entries.into_iter().filter(|entry| entry.r#type == "file").map(|entry| entry.path));
            let Some(next) = next else { return Ok(paths) };
            url = next;
        }
        Err(ureq::Error::TooManyRedirects.into())
    }

    /// The entries on one page, and the address of the next.
    fn list_page(&self, url: &str) -> Result<(Vec<Entry>, Option<String>)> {
        let response = self.send(url, |url| self.agent.get(url), |_| false)?;
        if is_absent(&response) {
            return Ok((Vec::new(), None));
        } else if !response.status().is_success() {
            return Err(Failure::of(&response));
        }
        let next = header(&response, "link").and_then(next_page).map(|target| redirected(url, target));
        let body = Background::start(iter::once_with(|| response.into_body().read_to_vec()))?.take()??;
        let entries =
            serde_json::from_slice(&body).map_err(|error| ureq::Error::Io(io::Error::other(error)))?;
        Ok((entries, next))
    }

    /// Follows a renamed model, but not a file to its storage: the commit and digest are on that redirect itself.
    fn ask_once(&self, url: &str, patience: Patience) -> Result<Metadata> {
        let timeout = (patience == Patience::Brief).then_some(BRIEF_TIMEOUT);
        let response = self.send(
            url,
            |url| self.agent.head(url).config().timeout_global(timeout).build(),
            |response| header(response, "x-linked-etag").is_some(),
        )?;
        let status = response.status();
        let is_absent = is_absent(&response);
        if !(is_absent || status.is_success() || status.is_redirection()) {
            return Err(Failure::of(&response));
        }
        let plain = |name: Option<&str>| name.filter(|name| is_plain(name)).map(String::from);
        let etag = header(&response, "x-linked-etag").or(header(&response, "etag"));
        Ok(Metadata {
            exists: !is_absent,
            commit: plain(header(&response, "x-repo-commit")),
            etag: plain(etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'))),
            size: number(&response, "x-linked-size")
                .or(number(&response, "content-length").filter(|_| status.is_success())),
        })
    }

    /// Completes a partial file, which may be missing. After a broken connection, it stays for the next time.
    pub fn download(&self, url: &str, metadata: &Metadata, partial: &Path) -> Result<()> {
        let style = ProgressStyle::with_template("{bar:24} {bytes} of {total_bytes}  {eta} left  {wide_msg}");
        let bar = ProgressBar::new(metadata.size.unwrap_or(0))
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_message(url.rsplit('/').next().unwrap_or(url).to_owned())
            .with_finish(ProgressFinish::AndClear);
        let (mut failures, mut furthest, mut was_corrupt) = (0, 0, false);
        loop {
            match self
                .append(url, metadata.size, partial, &bar)
                .and_then(|()| check_digest(partial, metadata))
            {
                Ok(()) => return Ok(()),
                Err(Failure::Corrupt) => {
                    // The damage may be in what an earlier run left, so start afresh, but only once.
                    remove(partial)?;
                    if std::mem::replace(&mut was_corrupt, true) {
                        return Err(Failure::Corrupt);
                    }
                }
                Err(failure) => {
                    // Only attempts that got no further count, so a poor line still finishes a large file.
                    if bar.position() > furthest {
                        (failures, furthest) = (0, bar.position());
                    }
                    failure.pause(failures)?;
                    failures += 1;
                }
            }
        }
    }

    fn append(&self, url: &str, size: Option<u64>, partial: &Path, bar: &ProgressBar) -> Result<()> {
        let mut file =
            OpenOptions::new().create(true).append(true).open(partial).map_err(Error::io(partial))?;
        let mut length = file.metadata().map_err(Error::io(partial))?.len();
        if size == Some(length) {
            return Ok(());
        }
        let request = |url: &str| match length {
            0 => self.agent.get(url),
            _ => self.agent.get(url).header("Range", format!("bytes={length}-")),
        };
        let response = self.send(url, request, |_| false)?;
        match response.status().as_u16() {
            206 => {}
            // The server ignores ranges, and sends the whole.
            200 => {
                file.set_len(0).map_err(Error::io(partial))?;
                length = 0;
            }
            416 => return Err(Failure::Corrupt),
            _ => return Err(Failure::of(&response)),
        }
        bar.set_position(length);
        bar.reset_eta();
        let pieces = pieces_of(response.into_body())?;
        loop {
            let piece = pieces.take()?.map_err(ureq::Error::from)?;
            let count = piece.len();
            length += count as u64;
            if length > size.unwrap_or(MAX_DOWNLOAD_BYTES) {
                return Err(Failure::Corrupt);
            } else if count == 0 && size.is_some_and(|size| length < size) {
                return Err(ureq::Error::Io(ErrorKind::UnexpectedEof.into()).into());
            } else if count == 0 {
                return Ok(file.sync_all().map_err(Error::io(partial))?);
            }
            file.write_all(&piece).map_err(Error::io(partial))?;
            bar.set_position(length);
        }
    }
}

fn with_retries<T>(request: impl Fn() -> Result<T>) -> Result<T> {
    let mut failures = 0;
    loop {
        match request() {
            Err(failure) => failure.pause(failures)?,
            answer => return answer,
        }
        failures += 1;
    }
}

/// Whether the file or folder is missing, and not the whole model or revision.
fn is_absent(response: &Response<Body>) -> bool {
    response.status() == 404 && header(response, "x-error-code").is_none_or(|code| code == "EntryNotFound")
}

/// The address in a header such as `<https://…>; rel="next"`.
fn next_page(links: &str) -> Option<&str> {
    let mut links = links.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, about)| about.contains("rel=\"next\"")).map(|(address, _)| address)
}

/// A body as it arrives. The last piece is empty, or an error.
fn pieces_of(body: Body) -> data::Result<Background<io::Result<Vec<u8>>>> {
    let (mut reader, mut buffer) = (Some(body.into_reader()), vec![0; 1 << 16]);
    Background::start(iter::from_fn(move || {
        let piece = reader.as_mut()?.read(&mut buffer).map(|count| buffer[..count].to_vec());
        reader.take_if(|_| !piece.as_ref().is_ok_and(|piece| !piece.is_empty()));
        Some(piece)
    }))
}

/// An etag that is no digest, as a mirror may give, leaves only the size to go by.
fn check_digest(path: &Path, metadata: &Metadata) -> Result<()> {
    fn digest<D: Digest + Write>(mut hasher: D, file: &mut File, path: &Path) -> Result<String> {
        waiting::copy(file, &mut hasher, path)?;
        Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat())
    }
    let etag =
        metadata.etag.as_deref().filter(|etag| etag.chars().all(|c| c.is_ascii_hexdigit())).unwrap_or("");
    let mut file = File::open(path).map_err(Error::io(path))?;
    let size = file.metadata().map_err(Error::io(path))?.len();
    let found = match etag.len() {
        64 => digest(Sha256::new(), &mut file, path)?,
        40 => digest(Sha1::new_with_prefix(format!("blob {size}\0")), &mut file, path)?,
        _ => etag.to_owned(),
    };
    if found.eq_ignore_ascii_case(etag) { Ok(()) } else { Err(Failure::Corrupt) }
}
