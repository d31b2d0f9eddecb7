//! The environment variables of Python's `huggingface_hub`, read as it reads them.

use std::{env, path::PathBuf, time::Duration};

#[cfg(feature = "download")]
use ureq::{Proxy, ProxyProtocol, http::Uri};

use data::{Error, Result};

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

/// A path with `~` and `$NAME` expanded, which a job file or a `.env` leaves undone.
fn path(name: &str) -> Option<PathBuf> {
    let user = || env::home_dir()?.into_os_string().into_string().ok();
    Some(shellexpand::full_with_context_no_errors(&variable(name)?, user, variable).into_owned().into())
}

fn home() -> Option<PathBuf> {
    let caches = || path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

pub(super) fn cache() -> Result<PathBuf> {
    let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
    cache.or_else(|| Some(home()?.join("hub"))).ok_or_else(|| {
        Error::Failed("there is no home folder for Hugging Face's cache; set HF_HOME to a folder".to_owned())
    })
}

pub(super) fn endpoint() -> String {
    variable("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').to_owned()
}

/// If the network may not be used, the reason and the remedy.
pub(super) fn offline() -> Option<String> {
    let variable = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|name| is_on(name));
    let lacking = || {
        (!cfg!(feature = "download"))
            .then(|| "this build lacks the cargo feature `hub`; turn that on".to_owned())
    };
    variable.map(|name| format!("{name} is set; unset that")).or_else(lacking)
}

pub(super) fn token() -> Option<String> {
    let file = || path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")));
    let token = variable("HF_TOKEN")
        .or_else(|| variable("HUGGING_FACE_HUB_TOKEN"))
        .or_else(|| std::fs::read_to_string(file()?).ok())?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
}

/// How long a download may receive nothing before it times out.
pub(super) fn read_timeout() -> Duration {
    let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());
    Duration::from_secs(seconds.unwrap_or(30).into())
}

/// The proxy for the endpoint's scheme, or else `ALL_PROXY`. Left alone, ureq prefers `ALL_PROXY`, and connects
/// directly if it cannot use that.
#[cfg(feature = "download")]
pub(super) fn proxy(endpoint: &Uri) -> Result<Option<Proxy>> {
    let either_case = |name: &str| variable(&name.to_lowercase()).or_else(|| variable(name));
    let own = if endpoint.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
    let Some((name, address)) =
        [own, "ALL_PROXY"].into_iter().find_map(|name| Some((name, either_case(name)?)))
    else {
        return Ok(None);
    };
    // The address may hold a password, so no message repeats it.
    let unusable =
        |why: &str| Error::Failed(format!("{name} {why}; set {own} to http://HOST:PORT of an HTTP proxy"));
    let given = Proxy::new(&address).map_err(|_| unusable("is no proxy's address"))?;
    let mut builder = Proxy::builder(given.protocol()).host(given.host()).port(given.port());
    if let Some(user) = given.username() {
        builder = builder.username(user).password(given.password().unwrap_or_default());
    }
    for host in
        either_case("NO_PROXY").unwrap_or_default().split(',').map(str::trim).filter(|host| !host.is_empty())
    {
        // In Python, a host stands for its subdomains too.
        builder = builder.no_proxy(host).no_proxy(&format!(".{host}"));
    }
    let proxy = builder.build().map_err(|_| unusable("is no proxy's address"))?;
    match proxy.protocol() {
        ProxyProtocol::Http | ProxyProtocol::Https => Ok(Some(proxy)),
        _ if proxy.is_no_proxy(endpoint) => Ok(None),
        _ => Err(unusable("names a SOCKS proxy, which is not supported")),
    }
}
