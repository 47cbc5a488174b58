//! Fetches URLs that a model chose, from public addresses only.

use std::{
    error::Error as _,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use ipnet::IpNet;
use reqwest::{
    Client, ClientBuilder, Response,
    dns::{Addrs, Name, Resolve, Resolving},
    header::{CONTENT_TYPE, LOCATION},
    redirect::Policy,
};
use url::{Host, Url};

use super::{LazyClient, Variables};

const ALLOW_VARIABLE: &str = "HANDOFF_FETCH_ALLOW";
const MAX_REDIRECTS: usize = 5;
const USER_AGENT: &str = concat!("Mozilla/5.0 (compatible; handoff/", env!("CARGO_PKG_VERSION"), ")");

/// A cheap handle on an HTTP client that reaches only public addresses and what the operator allowed.
#[derive(Clone)]
pub struct Fetcher {
    guard: Guard,
    client: Arc<LazyClient>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// Counted after decompression.
    pub max_bytes: usize,
    /// For all hops and the body together.
    pub timeout: Duration,
}

pub struct Fetched {
    /// Where the redirects ended.
    pub url: Url,
    /// The `Content-Type` header, with its parameters; empty if there was none.
    pub content_type: String,
    pub body: Bytes,
    /// Whether the body went on past `Limits::max_bytes`.
    pub truncated: bool,
}

/// No message holds more of a URL than its host, since a query may carry a signature.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the URL is not valid ({0}); give a whole http or https URL")]
    Invalid(#[from] url::ParseError),
    #[error("only http and https URLs can be fetched")]
    Scheme,
    #[error("{0} is not a public address; the operator can allow it with {ALLOW_VARIABLE}")]
    NotPublic(String),
    #[error("more than {MAX_REDIRECTS} redirects")]
    Redirects,
    #[error("the server answered {0}")]
    Status(reqwest::StatusCode),
    #[error("no complete answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("the request failed: {0}")]
    Transport(String),
}

impl Fetcher {
    pub fn read(variables: &Variables) -> Self {
        let parse = |item: String| {
            let allowed = Allowed::parse(&item);
            if allowed.is_none() {
                let expected = "a host name, an address or a range such as 10.1.0.0/16";
                variables.reject(ALLOW_VARIABLE, format!("{item:?} is not {expected}"));
            }
            allowed
        };
        let allowed = variables.list(ALLOW_VARIABLE).into_iter().filter_map(parse).collect();
        Self { guard: Guard { allowed }, client: Arc::default() }
    }

    /// Follows redirects to a successful answer, and reads its body.
    pub async fn get(&self, url: &str, limits: Limits) -> Result<Fetched, Error> {
        let url = Url::parse(url)?;
        let fetch = async { read_body(self.follow(url).await?, limits.max_bytes).await };
        tokio::time::timeout(limits.timeout, fetch).await.map_err(|_| Error::Timeout(limits.timeout))?
    }

    async fn follow(&self, mut url: Url) -> Result<Response, Error> {
        for _ in 0..=MAX_REDIRECTS {
            self.guard.check_url(&url)?;
            let response = self.client().await?.get(url.clone()).send().await?;
            match response.headers().get(LOCATION) {
                Some(location) if response.status().is_redirection() => {
                    url = url.join(&String::from_utf8_lossy(location.as_bytes()))?;
                }
                _ if response.status().is_success() => return Ok(response),
                _ => return Err(Error::Status(response.status())),
            }
        }
        Err(Error::Redirects)
    }

    async fn client(&self) -> Result<&Client, Error> {
        let configure = |usual: ClientBuilder| {
            // A proxy would resolve names itself, out of the guard's sight.
            usual
                .no_proxy()
                .redirect(Policy::none())
                .dns_resolver(self.guard.clone())
                .user_agent(USER_AGENT)
                .pool_max_idle_per_host(0)
        };
        self.client.get(configure).await.map_err(Error::Transport)
    }
}

async fn read_body(mut response: Response, max_bytes: usize) -> Result<Fetched, Error> {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let content_type = content_type.unwrap_or_default().to_owned();
    let mut body = BytesMut::new();
    while body.len() <= max_bytes
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    let truncated = body.len() > max_bytes;
    body.truncate(max_bytes);
    Ok(Fetched { url: response.url().clone(), content_type, body: body.freeze(), truncated })
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let cause = std::iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error);
        cause.downcast_ref::<Self>().cloned().unwrap_or_else(|| Self::Transport(cause.to_string()))
    }
}

#[derive(Clone)]
struct Guard {
    allowed: Arc<[Allowed]>,
}

impl Guard {
    /// Names are left to `resolve`, which an address in a URL never reaches.
    fn check_url(&self, url: &Url) -> Result<(), Error> {
        let address = match (url.scheme(), url.host()) {
            ("http" | "https", Some(Host::Domain(_))) => return Ok(()),
            ("http" | "https", Some(Host::Ipv4(address))) => IpAddr::V4(address),
            ("http" | "https", Some(Host::Ipv6(address))) => IpAddr::V6(address),
            _ => return Err(Error::Scheme),
        };
        if self.admits(address) { Ok(()) } else { Err(Error::NotPublic(address.to_string())) }
    }

    fn admits(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let covers = |allowed: &Allowed| matches!(allowed, Allowed::Range(range) if range.contains(&address));
        is_public(address) || self.allowed.iter().any(covers)
    }

    fn admits_name(&self, name: &str) -> bool {
        self.allowed.iter().any(|allowed| matches!(allowed, Allowed::Name(own) if own == name.trim_end_matches('.')))
    }
}

/// The client connects to exactly the addresses checked here, so a name cannot change its answer in between.
impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let name = name.as_str();
            let admitted = |address: &SocketAddr| guard.admits_name(name) || guard.admits(address.ip());
            let addresses: Vec<SocketAddr> = tokio::net::lookup_host((name, 0)).await?.filter(admitted).collect();
            if addresses.is_empty() {
                return Err(Error::NotPublic(name.to_owned()).into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

enum Allowed {
    Name(String),
    Range(IpNet),
}

impl Allowed {
    fn parse(text: &str) -> Option<Self> {
        if text.contains('/') {
            return text.parse().ok().map(Self::Range);
        }
        let address: IpAddr = match text.parse() {
            Ok(address) => address,
            Err(_) => match Host::parse(text).ok()? {
                Host::Domain(name) if name.contains('*') => return None,
                Host::Domain(name) => return Some(Self::Name(name.trim_end_matches('.').to_owned())),
                Host::Ipv4(address) => IpAddr::V4(address),
                Host::Ipv6(address) => IpAddr::V6(address),
            },
        };
        Some(Self::Range(address.into()))
    }
}

const fn v4(a: u8, b: u8, c: u8, prefix: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(a, b, c, 0)), prefix)
}

const fn v6(a: u16, b: u16, prefix: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0)), prefix)
}

/// IANA's special-purpose blocks. `IpAddr::is_global` is not stable.
const NOT_PUBLIC: [IpNet; 18] = [
    v4(0, 0, 0, 8),        // this network
    v4(10, 0, 0, 8),       // private
    v4(100, 64, 0, 10),    // carrier-grade NAT, and some clouds' own services
    v4(127, 0, 0, 8),      // loopback
    v4(169, 254, 0, 16),   // link-local
    v4(172, 16, 0, 12),    // private
    v4(192, 0, 0, 24),     // protocol assignments
    v4(192, 0, 2, 24),     // documentation
    v4(192, 88, 99, 24),   // 6to4 relays
    v4(192, 168, 0, 16),   // private
    v4(198, 18, 0, 15),    // benchmarking
    v4(198, 51, 100, 24),  // documentation
    v4(203, 0, 113, 24),   // documentation
    v4(224, 0, 0, 3),      // multicast, reserved and broadcast
    v6(0x2001, 0, 23),     // protocol assignments, such as Teredo
    v6(0x2001, 0xdb8, 32), // documentation
    v6(0x2002, 0, 16),     // 6to4
    v6(0x3fff, 0, 20),     // documentation
];
const GLOBAL_UNICAST: IpNet = v6(0x2000, 0, 3);
const NAT64: IpNet = v6(0x64, 0xff9b, 96);
/// Azure gives its virtual machines' host an address in public space.
const AZURE_HOST: Ipv4Addr = Ipv4Addr::new(168, 63, 129, 16);

fn is_public(address: IpAddr) -> bool {
    let address = address.to_canonical();
    match address {
        IpAddr::V6(v6) if NAT64.contains(&address) => is_public(Ipv4Addr::from_bits(v6.to_bits() as u32).into()),
        IpAddr::V6(_) if !GLOBAL_UNICAST.contains(&address) => false,
        IpAddr::V4(AZURE_HOST) => false,
        _ => !NOT_PUBLIC.iter().any(|range| range.contains(&address)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guard(allow: &str) -> (Guard, Vec<String>) {
        let variables = Variables::new([(ALLOW_VARIABLE.to_owned(), allow.to_owned())].into());
        (Fetcher::read(&variables).guard, variables.into_problems())
    }

    #[test]
    fn classifies_addresses() {
        let public = "1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 198.20.0.0 \
            223.255.255.255 2606:4700::1 2001:200::1 ::ffff:8.8.8.8 64:ff9b::808:808";
        for address in public.split_whitespace() {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
        let special = "0.0.0.0 0.1.2.3 10.255.255.255 100.64.0.0 100.127.255.255 127.9.9.9 169.254.0.1 172.16.0.0 \
            172.31.255.255 192.0.0.8 192.168.1.1 198.19.255.255 224.0.0.1 240.0.0.1 255.255.255.255 168.63.129.16 :: \
            ::1 ::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1 fc00::1 \
            fd12::1 fe80::1 fec0::1 ff02::1";
        for address in special.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn every_spelling_of_an_address_is_checked() {
        let (guard, _) = guard("");
        for host in ["127.0.0.1", "127.1", "2130706433", "0x7f.1", "0177.0.0.1", "[::ffff:7f00:1]", "a.test@127.0.0.1"]
        {
            let url = Url::parse(&format!("http://{host}/")).unwrap();
            assert!(matches!(guard.check_url(&url), Err(Error::NotPublic(_))), "{host}");
        }
        for url in ["file:///notes.txt", "ftp://a.test/", "data:text/plain,a"] {
            assert!(matches!(guard.check_url(&Url::parse(url).unwrap()), Err(Error::Scheme)), "{url}");
        }
    }

    #[test]
    fn the_operator_allows_ranges_and_names() {
        let (guard, problems) = guard("10.1.0.0/16, 192.168.0.7, fd00::/8, Wiki.Corp");
        assert_eq!(problems, [""; 0]);
        let admits = |address: &str| guard.admits(address.parse().unwrap());
        assert!(admits("10.1.255.1") && admits("::ffff:10.1.0.1") && admits("192.168.0.7") && admits("fd00::1"));
        assert!(!admits("10.2.0.1") && !admits("192.168.0.6") && !admits("fc00::1"));
        assert!(guard.admits_name("wiki.corp") && !guard.admits_name("a.wiki.corp"));
    }

    #[test]
    fn a_wrong_allowance_is_reported() {
        assert_eq!(guard("10.0.0.0/33, http://wiki, wiki:80, *.corp").1.len(), 4);
    }
}
