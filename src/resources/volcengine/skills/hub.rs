//! The public Skill Hub, which is searched by keyword and needs no account.

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use futures::future::join_all;
use serde_json::Value;
use url::Url;

use super::{description_of, gather};
use crate::{
    base::{LazyClient, Variables, shorten},
    resources::{
        skills::{Limits, SkillFiles},
        source::{Content, Listing, Resource, ResourceKind, ResourceSource, Search, Unlisted},
        volcengine::{cloud::text_at, recent::Recent},
    },
};

const NAME: &str = "skill_hub:public";
const PREFIX: &str = "skill_hub:";
const HITS_PER_KEYWORD: usize = 20;
const MAX_SLUG_BYTES: usize = 512;
const MAX_SEARCH_BYTES: u64 = 8 << 20;
const SEARCH_TIMEOUT: Duration = Duration::from_secs(20);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Addresses {
    search: Url,
    download: Url,
}

impl Addresses {
    /// `None` if the hub is turned off.
    pub fn read(variables: &Variables) -> Option<Self> {
        let base = variables.text("HANDOFF_SKILL_HUB_URL").unwrap_or("https://skills.volces.com".to_owned());
        if base.eq_ignore_ascii_case("off") {
            return None;
        }
        let address = |own_name: &'static str, path: &str| {
            let (name, text) = match variables.text(own_name) {
                Some(text) => (own_name, text),
                None => ("HANDOFF_SKILL_HUB_URL", format!("{}{path}", base.trim_end_matches('/'))),
            };
            let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            if url.is_none() {
                variables.reject(name, "it is not an http or https URL (HANDOFF_SKILL_HUB_URL=off turns the hub off)");
            }
            url
        };
        let search = address("FINDSKILL_SEARCH_URL", "/v1/skills");
        Some(Self { download: address("FINDSKILL_DOWNLOAD_URL", "/v1/skills/download")?, search: search? })
    }
}

pub struct Hub {
    addresses: Addresses,
    limits: Limits,
    http: Arc<Http>,
    searches: Recent<Arc<Listing>>,
}

impl Hub {
    pub fn new(addresses: Addresses, limits: Limits, lifetime: Duration) -> Self {
        Self { addresses, limits, http: Arc::default(), searches: Recent::new(lifetime, 500) }
    }

    async fn search(&self, keyword: &str, search: &Search) -> Result<Arc<Listing>, String> {
        let (http, mut url) = (self.http.clone(), self.addresses.search.clone());
        let page_size = HITS_PER_KEYWORD.to_string();
        url.query_pairs_mut().extend_pairs([("query", keyword), ("pageNumber", "1"), ("pageSize", &page_size)]);
        let load = async move {
            let body = http.get(url, SEARCH_TIMEOUT, MAX_SEARCH_BYTES).await?.ok_or("the hub's answer is too large")?;
            hits(&serde_json::from_slice(&body).map_err(|_| "the hub's answer is not JSON")?).map(Arc::new)
        };
        self.searches.get(keyword, search.deadline, load).await
    }
}

#[async_trait]
impl ResourceSource for Hub {
    fn name(&self) -> &str {
        NAME
    }

    fn owns(&self, reference: &str) -> bool {
        reference.starts_with(PREFIX)
    }

    async fn list(&self, search: &Search) -> Result<Arc<Listing>, Unlisted> {
        if search.keywords.is_empty() {
            return Err(Unlisted::Skipped("the hub is searched only with keywords".to_owned()));
        }
        let answers = join_all(search.keywords.iter().map(|keyword| self.search(keyword, search))).await;
        let mut listing = gather(NAME, search.keywords.iter().zip(&answers))?;
        // Each keyword's best hit comes before any keyword's second.
        let ranked = answers.iter().flatten().flat_map(|hits| hits.resources.iter().enumerate());
        let mut ranked: Vec<(usize, &Arc<Resource>)> = ranked.collect();
        ranked.sort_by_key(|(position, _)| *position);
        let mut seen = HashSet::new();
        listing.resources =
            ranked.into_iter().map(|(_, hit)| hit).filter(|hit| seen.insert(&hit.reference)).cloned().collect();
        listing.searched = true;
        Ok(Arc::new(listing))
    }

    /// The hub has no look-up by slug. A search may give the name and version; the download decides either way.
    async fn find(&self, reference: &str, search: &Search) -> Result<Arc<Resource>, String> {
        let name = segments(reference)?.last().unwrap_or_default();
        self.search(name, search).await.and_then(|hits| hits.find(reference)).or_else(|_| {
            let mut listing = Listing::new(NAME);
            listing.offer(Resource::new(ResourceKind::Skill, reference, name, ""));
            listing.find(reference)
        })
    }

    async fn open(&self, resource: &Resource) -> Result<Content, String> {
        let (http, limits, mut url) = (self.http.clone(), self.limits, self.addresses.download.clone());
        url.path_segments_mut()
            .map_err(|()| "the hub's download address has no path")?
            .pop_if_empty()
            .extend(segments(&resource.reference)?);
        let address = url.to_string();
        let fetch = async move {
            http.get(url, DOWNLOAD_TIMEOUT, limits.archive_bytes).await?.ok_or_else(|| limits.archive_too_large())
        };
        Ok(Content::Skill(SkillFiles::download(&[&address], resource.version.as_deref(), fetch)))
    }
}

/// The parts of a ref's slug, none of which can lead to another path of the hub.
fn segments(reference: &str) -> Result<impl Iterator<Item = &str>, String> {
    let slug = reference.strip_prefix(PREFIX).unwrap_or_default();
    let is_odd = |segment: &str| matches!(segment, "" | "." | "..") || segment.contains(char::is_control);
    match slug.len() > MAX_SLUG_BYTES || slug.split('/').any(is_odd) {
        true => Err(format!("{:?} is not a slug, such as acme/report", shorten(slug, 100))),
        false => Ok(slug.split('/')),
    }
}

fn hits(answer: &Value) -> Result<Listing, String> {
    let error = [&answer["ResponseMetadata"]["Error"], &answer["error"]].into_iter().find(|error| !error.is_null());
    let items =
        ["Skills", "Items", "skills"].iter().filter_map(|key| answer[key].as_array()).find(|list| !list.is_empty());
    if let (None, Some(error)) = (items, error) {
        return Err(format!("the hub answered {}", shorten(&error.to_string(), 200)));
    }
    let mut listing = Listing::new(NAME);
    for item in items.into_iter().flatten().take(HITS_PER_KEYWORD) {
        let (slug, name) = (text_at(item, &["Slug", "slug"]), text_at(item, &["Name", "name"]));
        let (Some(slug), Some(name)) = (slug, name) else {
            listing.note(slug.or(name).unwrap_or("a hit"), "skipped: the hub gave it no slug or no name");
            continue;
        };
        let reference = format!("{PREFIX}{}", slug.trim_matches('/'));
        if let Some(reason) = segments(&reference).err() {
            listing.note(name, &format!("skipped: {reason}"));
            continue;
        }
        let version = text_at(&item["EvaluationMetadata"], &["skill_version"]).map(|version| shorten(version, 100));
        listing.offer(Resource::new(ResourceKind::Skill, reference, name, description_of(item)).with_version(version));
    }
    Ok(listing)
}

/// Unlike the cloud's client, this one follows redirects: it carries no key.
#[derive(Default)]
struct Http(LazyClient);

impl Http {
    /// The body, or `None` as soon as it passes `max_bytes`.
    async fn get(&self, url: Url, timeout: Duration, max_bytes: u64) -> Result<Option<Bytes>, String> {
        let client = self.0.get(|usual| usual).await?;
        let mut response = client.get(url).timeout(timeout).send().await.map_err(failure)?;
        if !response.status().is_success() {
            return Err(format!("the hub answered HTTP {}", response.status()));
        }
        let mut too_large = response.content_length().is_some_and(|length| length > max_bytes);
        let mut body = BytesMut::new();
        while !too_large && let Some(chunk) = response.chunk().await.map_err(failure)? {
            body.extend_from_slice(&chunk);
            too_large = body.len() as u64 > max_bytes;
        }
        Ok((!too_large).then(|| body.freeze()))
    }
}

/// The URL is left out, since it may hold a password or a signature.
fn failure(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut root: &dyn std::error::Error = &error;
    while let Some(source) = root.source() {
        root = source;
    }
    format!("the request to the hub failed: {root}")
}
