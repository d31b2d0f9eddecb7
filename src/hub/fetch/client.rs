//! Talking to the hub: asking about a file, and downloading it with retries, resumption and a digest check.

use std::{
    fs::{File, OpenOptions},
    io::{self, ErrorKind, Read, Write},
    path::Path,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use ureq::{
    Agent, Body, RequestBuilder,
    config::RedirectAuthHeaders,
    http::Response,
    tls::{RootCerts, TlsConfig},
    typestate::WithoutBody,
};

use super::{cache::is_plain, environment};
use crate::{Error, store::remove};

/// The pause before each further attempt, unless the hub asks for another.
const PAUSES: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(6)];
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The wait for an answer that a cached model can do without.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REDIRECTS: usize = 5;
/// For a file whose size the hub does not state.
const MAX_DOWNLOAD_BYTES: u64 = 16 << 30;

pub(super) enum Failure {
    /// The hub answered, but not with the file. `code` is its own name for the reason.
    Status {
        status: u16,
        code: Option<String>,
        retry_after: Option<Duration>,
    },
    Connection(ureq::Error),
    /// The bytes that came are not those that the hub announced.
    Corrupt,
    /// The fault is on this machine.
    Local(Error),
}

type Result<T> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        Self::Connection(error)
    }
}

impl Failure {
    fn of(response: &Response<Body>) -> Self {
        Self::Status {
            status: response.status().as_u16(),
            code: header(response, "x-error-code").map(String::from),
            retry_after: number(response, "retry-after").map(Duration::from_secs),
        }
    }

    /// Whether the hub said nothing of the file, as it is out of reach or busy.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Connection(_) | Self::Status { status: 408 | 429 | 500.., .. })
    }

    /// Waits for another attempt, or gives the failure back if none is worth making.
    fn pause(self, earlier_failures: usize) -> Result<()> {
        let usual = PAUSES.get(earlier_failures).copied();
        let pause = match &self {
            Self::Status { retry_after, .. } if self.is_outage() => {
                usual.map(|usual| retry_after.unwrap_or(usual))
            }
            Self::Connection(ureq::Error::Timeout(_) | ureq::Error::Protocol(_)) => usual,
            Self::Connection(ureq::Error::Io(error)) => {
                use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, UnexpectedEof};
                usual.filter(|_| {
                    matches!(
                        error.kind(),
                        BrokenPipe | ConnectionAborted | ConnectionReset | TimedOut | UnexpectedEof
                    )
                })
            }
            _ => None,
        };
        let end = Instant::now() + pause.filter(|pause| *pause <= LONGEST_PAUSE).ok_or(self)?;
        while Instant::now() < end {
            crate::interrupt::check()?;
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }
}

/// What the hub says of a file.
pub(super) struct Metadata {
    pub exists: bool,
    pub commit: Option<String>,
    /// The SHA-256 of a large file, or Git's name for a small one.
    pub etag: Option<String>,
    size: Option<u64>,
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

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn number(response: &Response<Body>, name: &str) -> Option<u64> {
    header(response, name)?.parse().ok()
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
            .redirect_auth_headers(RedirectAuthHeaders::SameHost);
        Ok(Self { agent: config.build().into(), endpoint, token: environment::token() })
    }

    pub fn url(&self, model: &str, revision: &str, file: &str) -> String {
        format!("{}/{model}/resolve/{}/{file}", self.endpoint, revision.replace('/', "%2F"))
    }

    /// The token goes to the hub, and to no host that the hub sends us on to.
    fn signed(&self, url: &str, request: RequestBuilder<WithoutBody>) -> RequestBuilder<WithoutBody> {
        match self.token.as_ref().filter(|_| url.starts_with(&format!("{}/", self.endpoint))) {
            Some(token) => request.header("Authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    pub fn metadata(&self, url: &str, patience: Patience) -> Result<Metadata> {
        let mut failures = 0;
        loop {
            match self.ask_once(url, patience) {
                Err(failure) if patience == Patience::Full => failure.pause(failures)?,
                answer => return answer,
            }
            failures += 1;
        }
    }

    /// Follows a renamed model, but not a file to its storage: the commit and digest are on that redirect itself.
    fn ask_once(&self, url: &str, patience: Patience) -> Result<Metadata> {
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let timeout = (patience == Patience::Brief).then_some(BRIEF_TIMEOUT);
            let request = self.agent.head(&url).config().max_redirects(0).timeout_global(timeout).build();
            let response = self.signed(&url, request).call()?;
            let (status, linked_etag) = (response.status(), header(&response, "x-linked-etag"));
            if let (true, None, Some(target)) =
                (status.is_redirection(), linked_etag, header(&response, "location"))
            {
                let origin = Vec::from_iter(url.splitn(4, '/').take(3)).join("/");
                url = if target.starts_with('/') { format!("{origin}{target}") } else { target.to_owned() };
                continue;
            }
            let is_absent =
                status == 404 && header(&response, "x-error-code").is_none_or(|code| code == "EntryNotFound");
            if !(is_absent || status.is_success() || status.is_redirection()) {
                return Err(Failure::of(&response));
            }
            let plain = |name: Option<&str>| name.filter(|name| is_plain(name)).map(String::from);
            let etag = linked_etag.or(header(&response, "etag"));
            return Ok(Metadata {
                exists: !is_absent,
                commit: plain(header(&response, "x-repo-commit")),
                etag: plain(etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'))),
                size: number(&response, "x-linked-size")
                    .or(number(&response, "content-length").filter(|_| status.is_success())),
            });
        }
        Err(ureq::Error::TooManyRedirects.into())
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
        let mut request = self.signed(url, self.agent.get(url));
        if length > 0 {
            request = request.header("Range", format!("bytes={length}-"));
        }
        let response = request.call()?;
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
        let (mut body, mut buffer) = (response.into_body().into_reader(), vec![0; 1 << 16]);
        loop {
            crate::interrupt::check()?;
            let count = body.read(&mut buffer).map_err(ureq::Error::from)?;
            length += count as u64;
            if length > size.unwrap_or(MAX_DOWNLOAD_BYTES) {
                return Err(Failure::Corrupt);
            } else if count == 0 && size.is_some_and(|size| length < size) {
                return Err(ureq::Error::Io(ErrorKind::UnexpectedEof.into()).into());
            } else if count == 0 {
                return Ok(file.sync_all().map_err(Error::io(partial))?);
            }
            file.write_all(&buffer[..count]).map_err(Error::io(partial))?;
            bar.set_position(length);
        }
    }
}

/// An etag that is no digest, as a mirror may give, leaves only the size to go by.
fn check_digest(path: &Path, metadata: &Metadata) -> Result<()> {
    fn digest<D: Digest + Write>(mut hasher: D, file: &mut File) -> io::Result<String> {
        io::copy(file, &mut hasher)?;
        Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat())
    }
    let etag =
        metadata.etag.as_deref().filter(|etag| etag.chars().all(|c| c.is_ascii_hexdigit())).unwrap_or("");
    let found = File::open(path).and_then(|mut file| match etag.len() {
        64 => digest(Sha256::new(), &mut file),
        40 => digest(Sha1::new_with_prefix(format!("blob {}\0", file.metadata()?.len())), &mut file),
        _ => Ok(etag.to_owned()),
    });
    if found.map_err(Error::io(path))?.eq_ignore_ascii_case(etag) { Ok(()) } else { Err(Failure::Corrupt) }
}
