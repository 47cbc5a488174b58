//! Where a service is: at its usual address, or at one that the operator set.

use url::Url;

use super::{Error, sign};
use crate::base::Variables;

/// A base URL, perhaps with a `{bucket}` or `{region}` still to be filled in.
#[derive(Clone, Debug)]
pub struct Endpoint {
    base: String,
    /// The operator named this address, so requests go straight to it and not through the gateway.
    pub(super) overridden: bool,
}

impl Endpoint {
    /// An address that the operator did not choose.
    pub fn at(url: impl Into<String>) -> Self {
        Self { base: url.into(), overridden: false }
    }

    /// The URL in the variable `name`, or else `default`.
    pub fn read(variables: &Variables, name: &str, default: &str) -> Self {
        variables.text(name).and_then(|url| Self::checked(variables, name, url)).unwrap_or_else(|| Self::at(default))
    }

    /// The same for a host and a scheme that are set apart. The first variable of each list that is set wins.
    pub fn read_host(variables: &Variables, hosts: &[&str], schemes: &[&str], default_host: &str) -> Self {
        let scheme = schemes.iter().find_map(|name| {
            let scheme = variables.text(name)?.to_ascii_lowercase();
            if scheme != "http" && scheme != "https" {
                variables.reject(name, format!("{scheme:?} is not http or https"));
                return None;
            }
            Some(scheme)
        });
        let scheme = scheme.as_deref().unwrap_or("https");
        let set = hosts.iter().find_map(|name| {
            let host = variables.text(name)?;
            Self::checked(variables, name, if host.contains("://") { host } else { format!("{scheme}://{host}") })
        });
        set.unwrap_or_else(|| Self::at(format!("{scheme}://{default_host}")))
    }

    fn checked(variables: &Variables, name: &str, base: String) -> Option<Self> {
        let sample = Self::at(base.replace("{bucket}", "bucket").replace("{region}", "region"));
        if sample.url("").is_ok_and(|url| url.username().is_empty() && url.password().is_none()) {
            return Some(Self { base, overridden: true });
        }
        variables.reject(name, "it is not an http or https address without a user name or password");
        None
    }

    /// Fills in a placeholder with a value that a service supplied, which must not be able to change the host.
    pub fn fill(&self, placeholder: &str, value: &str) -> Result<Self, Error> {
        if !is_label(value) {
            return Err(Error::new(format!("{value:?} is not a {placeholder} name")));
        }
        Ok(Self { base: self.base.replace(&format!("{{{placeholder}}}"), value), ..*self })
    }

    /// Whether a key that belongs to `other` may be sent here.
    pub fn same_origin(&self, other: &Self) -> bool {
        matches!((self.url(""), other.url("")), (Ok(this), Ok(other)) if this.origin() == other.origin())
    }

    /// The base followed by `path`, which is not yet escaped.
    pub(super) fn url(&self, path: &str) -> Result<Url, Error> {
        let url = Url::parse(&self.base).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| Error::new("the address is not an http or https URL"))?;
        if path.split('/').any(|segment| segment == "." || segment == "..") {
            return Err(Error::new(format!("the path {path:?} has a . or .. in it")));
        }
        if !path.is_empty() {
            let path = format!("{}{}", url.path().trim_end_matches('/'), sign::escape_path(path));
            url.set_path(&path);
        }
        Ok(url)
    }
}

/// Whether `text` can be one part of a host name.
pub(super) fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}

/// The `Host` header for a URL.
pub(super) fn host_of(url: &Url) -> &str {
    &url[url::Position::BeforeHost..url::Position::AfterPort]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn supplied_values_cannot_change_the_host_or_leave_the_path() {
        let endpoint = Endpoint::at("https://{bucket}.tos.test/base/");
        for bucket in ["", "other.test/", "a@b", "a:1", "-a", "A", "a#"] {
            assert!(endpoint.fill("bucket", bucket).is_err(), "{bucket}");
        }
        let endpoint = endpoint.fill("bucket", "my-bucket").unwrap();
        assert!(endpoint.url("/a/../b").is_err());
        assert_eq!(
            endpoint.url("/a b/%2e%2e/c?d#e\\f").unwrap().as_str(),
            "https://my-bucket.tos.test/base/a%20b/%252e%252e/c%3Fd%23e%5Cf"
        );
    }
}
