//! Where a redirect leads, and whether that is still the hub.

use ureq::http::Uri;

/// The scheme, host and port, which together say who receives a request.
fn origin(url: &str) -> Option<(String, String, u16)> {
    let url: Uri = url.parse().ok()?;
    let scheme = url.scheme_str()?.to_lowercase();
    let port = url.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    Some((scheme, url.host()?.to_lowercase(), port))
}

pub(super) fn have_one_origin(first: &str, second: &str) -> bool {
    origin(first).is_some_and(|first| Some(first) == origin(second))
}

/// The address that a `Location` header names in the answer to `url`.
pub(super) fn redirected(url: &str, location: &str) -> String {
    let path = url.split('?').next().unwrap_or(url);
    let first_parts = |count: usize| Vec::from_iter(path.split('/').take(count)).join("/");
    if location.starts_with("//") {
        first_parts(1) + location
    } else if location.starts_with('/') {
        first_parts(3) + location
    } else if origin(location).is_some() {
        location.to_owned()
    } else {
        format!("{}/{location}", first_parts(path.matches('/').count().max(3)))
    }
}

#[test]
fn another_scheme_port_or_host_is_another_origin() {
    let hub = "http://hub.test/me/tiny?download=a/b";
    for (location, target, is_the_hub) in [
        ("/file", "http://hub.test/file", true),
        ("file", "http://hub.test/me/file", true),
        ("http://HUB.test:80/file", "http://HUB.test:80/file", true),
        ("https://hub.test/file", "https://hub.test/file", false),
        ("https://hub.test:80/file", "https://hub.test:80/file", false),
        ("//hub.test:81/file", "http://hub.test:81/file", false),
        ("//hub.test@other.test/file", "http://hub.test@other.test/file", false),
    ] {
        assert_eq!(redirected(hub, location), target);
        assert_eq!(have_one_origin(hub, target), is_the_hub, "{target}");
    }
}
