//! Why a request to the hub failed, and whether and when to make it again.

use std::{
    io::{ErrorKind, Write},
    time::Duration,
};

use ureq::{Body, http::Response};

use super::waiting;
use data::Error;

/// The pause before each further attempt, unless the hub asks for another.
const PAUSES: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(6)];
/// How many more attempts are made when the hub says how long to wait. Python's client makes as many.
const RETRY_AFTER_ATTEMPTS: usize = 5;
/// The hub counts requests in windows of five minutes. A far longer pause is reported instead of waited out.
const LONGEST_PAUSE: Duration = Duration::from_secs(900);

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

pub(super) type Result<T> = std::result::Result<T, Failure>;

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

pub(super) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub(super) fn number(response: &Response<Body>, name: &str) -> Option<u64> {
    header(response, name)?.parse().ok()
}

/// The seconds until requests are allowed again, from a header such as `"resolvers";r=0;t=55`. `r` counts the
/// requests that remain, and `t` is rounded down.
fn seconds_to_reset(limits: &str) -> Option<u64> {
    let wait = |limit: &str| {
        let field = |name: &str| {
            let mut fields = limit.split(';').filter_map(|field| field.split_once('='));
            fields.find(|(key, _)| key.trim() == name)?.1.trim().parse::<u64>().ok()
        };
        Some(field("t").filter(|_| field("r") == Some(0))?.saturating_add(1))
    };
    limits.split(',').filter_map(wait).max()
}

impl Failure {
    pub fn of(response: &Response<Body>) -> Self {
        let status = response.status().as_u16();
        let reset = header(response, "ratelimit").filter(|_| status == 429).and_then(seconds_to_reset);
        Self::Status {
            status,
            code: header(response, "x-error-code").map(String::from),
            retry_after: reset.or(number(response, "retry-after")).map(Duration::from_secs),
        }
    }

    /// Whether the hub said nothing of the file, as it is out of reach or busy.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Connection(_) | Self::Status { status: 408 | 429 | 500.., .. })
    }

    /// Waits for another attempt, or gives the failure back if none is worth making.
    pub fn pause(self, earlier_failures: usize) -> Result<()> {
        let usual = PAUSES.get(earlier_failures).copied();
        let pause = match &self {
            &Self::Status { retry_after: Some(asked), .. } if self.is_outage() => Some(asked)
                .filter(|_| earlier_failures < RETRY_AFTER_ATTEMPTS && asked <= LONGEST_PAUSE)
                .inspect(announce),
            Self::Status { .. } if self.is_outage() => usual,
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
        Ok(waiting::sleep(pause.ok_or(self)?)?)
    }
}

/// A pause of minutes would otherwise look like a hang.
fn announce(pause: &Duration) {
    if !pause.is_zero() {
        drop(writeln!(std::io::stderr(), "The hub is busy; waiting {} s, as it asks.", pause.as_secs()));
    }
}
