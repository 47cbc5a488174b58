//! The request signature that Volcengine, BytePlus and TOS share.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use secrecy::ExposeSecret;
use url::Url;

use super::Credentials;
use crate::base::{one_line, sha256_hex};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');
const UNSIGNED_PAYLOAD: &str = "UNSIGNED-PAYLOAD";

/// The official clients differ in what they sign. Each service gets what its own client sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Sdk,
    Action,
    Path,
    Tos,
}

impl Style {
    fn algorithm(self) -> &'static str {
        if self == Self::Tos { "TOS4-HMAC-SHA256" } else { "HMAC-SHA256" }
    }

    fn signs(self, header: &str) -> bool {
        match self {
            Self::Sdk => matches!(header, "content-type" | "host" | "content-md5") || header.starts_with("x-"),
            Self::Action => matches!(header, "content-type" | "host" | "x-content-sha256" | "x-date"),
            Self::Path => header == "host" || (header.starts_with("x-") && header != "x-content-sha256"),
            Self::Tos => matches!(header, "content-type" | "host") || header.starts_with("x-tos-"),
        }
    }

    pub(super) fn payload_hash(self, body: &[u8]) -> String {
        match self {
            Self::Sdk | Self::Action => sha256_hex(body),
            Self::Path => sha256_hex(UNSIGNED_PAYLOAD.as_bytes()),
            Self::Tos => UNSIGNED_PAYLOAD.to_owned(),
        }
    }
}

/// What a signature is valid for.
#[derive(Clone, Debug)]
pub struct Scope {
    pub(super) style: Style,
    service: String,
    region: String,
}

impl Scope {
    pub fn new(style: Style, service: impl Into<String>, region: impl Into<String>) -> Self {
        Self { style, service: service.into(), region: region.into() }
    }
}

/// Headers by lower-case name.
pub(super) type Headers = BTreeMap<String, String>;

pub(super) struct Signer<'a> {
    pub scope: &'a Scope,
    pub credentials: &'a Credentials,
    pub time: jiff::Timestamp,
}

impl Signer<'_> {
    /// Adds the time, hash, token and `authorization` headers.
    pub fn sign(&self, method: &str, url: &Url, headers: &mut Headers, payload_hash: &str) {
        let style = self.scope.style;
        let prefix = if style == Style::Tos { "x-tos" } else { "x" };
        headers.insert(format!("{prefix}-date"), self.stamp());
        headers.insert(format!("{prefix}-content-sha256"), payload_hash.to_owned());
        if let Some(token) = &self.credentials.session_token {
            headers.insert(format!("{prefix}-security-token"), token.expose_secret().to_owned());
        }
        let authorization = format!(
            "{} Credential={}/{}, SignedHeaders={}, Signature={}",
            style.algorithm(),
            self.credentials.access_key.expose_secret(),
            self.scope_parts().join("/"),
            self.signed_names(headers).join(";"),
            self.signature(method, url, headers, payload_hash),
        );
        headers.insert("authorization".to_owned(), authorization);
    }

    fn signature(&self, method: &str, url: &Url, headers: &Headers, payload_hash: &str) -> String {
        let request_hash = sha256_hex(self.canonical_request(method, url, headers, payload_hash).as_bytes());
        let scope = self.scope_parts();
        let text = [self.scope.style.algorithm(), &self.stamp(), &scope.join("/"), &request_hash].join("\n");
        let secret = self.credentials.secret_key.expose_secret().as_bytes().to_vec();
        hex::encode(scope.iter().chain([&text]).fold(secret, |key, part| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        }))
    }

    fn canonical_request(&self, method: &str, url: &Url, headers: &Headers, payload_hash: &str) -> String {
        let normalises = self.scope.style == Style::Path;
        let mut query: Vec<_> = url.query_pairs().collect();
        match normalises {
            true => query.sort(),
            false => query.sort_by(|a, b| a.0.cmp(&b.0)),
        }
        let escape = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
        let query: Vec<_> = query.iter().map(|(key, value)| format!("{}={}", escape(key), escape(value))).collect();
        let names = self.signed_names(headers);
        let line = |name: &&str| match normalises {
            true => format!("{name}:{}\n", one_line(&headers[*name])),
            false => format!("{name}:{}\n", headers[*name]),
        };
        let path = escape_path(&percent_decode_str(url.path()).decode_utf8_lossy());
        let lines: String = names.iter().map(line).collect();
        [method, &path, &query.join("&"), &lines, &names.join(";"), payload_hash].join("\n")
    }

    fn signed_names<'h>(&self, headers: &'h Headers) -> Vec<&'h str> {
        headers.keys().map(String::as_str).filter(|name| self.scope.style.signs(name)).collect()
    }

    fn stamp(&self) -> String {
        self.time.strftime("%Y%m%dT%H%M%SZ").to_string()
    }

    fn scope_parts(&self) -> [String; 4] {
        let day = self.time.strftime("%Y%m%d").to_string();
        [day, self.scope.region.clone(), self.scope.service.clone(), "request".to_owned()]
    }
}

pub(super) fn escape_path(path: &str) -> String {
    utf8_percent_encode(path, RESERVED_IN_PATH).to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::resources::volcengine::cloud::{Endpoint, endpoint::host_of};

    fn check(style: Style, vector: &Value) {
        let (name, input, expected) = (&vector["name"], &vector["input"], &vector["expected"]);
        let text = |key: &str| input[key].as_str().unwrap_or_default();
        let credentials = Credentials {
            access_key: text("access_key").into(),
            secret_key: text("secret_key").into(),
            session_token: input["session_token"].as_str().map(Into::into),
        };
        let scope = Scope::new(style, text("service"), text("region"));
        let signer = Signer { scope: &scope, credentials: &credentials, time: text("time").parse().unwrap() };

        let given = input["headers"].as_object().into_iter().flatten();
        let mut headers: Headers = given.map(|(k, v)| (k.to_lowercase(), v.as_str().unwrap().to_owned())).collect();
        let (host, path) = match style {
            Style::Tos => (format!("{}.{}", text("bucket"), text("endpoint")), format!("/{}", text("key"))),
            _ => (headers.get("host").cloned().unwrap_or("unsigned.test".into()), text("path").to_owned()),
        };
        let mut url = Endpoint::at(format!("https://{host}")).url(&path).unwrap();
        for (key, values) in input["query"].as_object().unwrap() {
            for value in values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice) {
                url.query_pairs_mut().append_pair(key, value.as_str().unwrap());
            }
        }
        // The SDK takes the header from the URL, as `Request` does. The other clients send it as it was given.
        if style == Style::Tos || (style == Style::Sdk && headers.contains_key("host")) {
            headers.insert("host".into(), host_of(&url).into());
        }
        let hash = match input["unsigned_payload"] == false {
            true => sha256_hex(text("body").as_bytes()),
            false => style.payload_hash(text("body").as_bytes()),
        };

        if let Some(signed_url) = expected["signed_url"].as_str() {
            let (unsigned, signature) = signed_url.split_once("&X-Tos-Signature=").unwrap();
            url.set_query(Some(unsigned.split_once('?').unwrap().1));
            assert_eq!(signer.signature(text("method"), &url, &headers, &hash), signature, "{name}");
        } else {
            signer.sign(text("method"), &url, &mut headers, &hash);
            assert_eq!(headers["authorization"], expected["authorization"], "{name}");
        }
        assert_eq!(signer.canonical_request(text("method"), &url, &headers, &hash), expected["canonical_request"]);
    }

    #[test]
    fn signs_as_the_official_clients_do() {
        let files = [
            (Style::Sdk, include_str!("../../../../tests/data/vectors/sign-openapi-sdk.json")),
            (Style::Action, include_str!("../../../../tests/data/vectors/sign-openapi-action.json")),
            (Style::Path, include_str!("../../../../tests/data/vectors/sign-openapi-path.json")),
            (Style::Tos, include_str!("../../../../tests/data/vectors/sign-tos.json")),
        ];
        let mut checked = 0;
        for (style, file) in files {
            for vector in serde_json::from_str::<Value>(file).unwrap()["vectors"].as_array().unwrap() {
                check(style, vector);
                checked += 1;
            }
        }
        assert_eq!(checked, 33);
    }
}
