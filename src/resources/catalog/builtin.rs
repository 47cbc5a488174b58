//! The built-in tools, each offered only while it is configured.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;

use crate::{
    base::Variables,
    resources::{
        python::run_code,
        slides,
        source::{Content, Listing, Resource, ResourceKind, ResourceSource, Search, Unlisted},
        tool::Tool,
        volcengine::{
            self,
            cloud::Cloud,
            tools::{Needs, Offer},
        },
        web,
    },
    sandbox::Sandbox,
};

const NAME: &str = "veadk_builtin_tools";
const PREFIX: &str = "veadk_tool:";

pub struct Settings {
    offers: Vec<Offer>,
}

impl Settings {
    pub fn read(variables: &Variables, cloud: &Cloud) -> Self {
        let mut offers = volcengine::tools::offers(variables, cloud);
        let local = [("web_fetch", web::tool(variables)), ("ppt_generate", slides::tool())];
        offers.extend(local.map(|(name, tool)| Offer { name, tool: Ok(tool), needs: Default::default() }));
        offers.sort_by_key(|offer| offer.name);
        Self { offers }
    }
}

pub struct Builtin {
    offers: Vec<Offer>,
    cloud: Cloud,
    sandbox: Sandbox,
    /// The listing while the account has credentials, and while it has none.
    listings: [OnceLock<Arc<Listing>>; 2],
}

impl Builtin {
    pub fn new(settings: Settings, cloud: Cloud, sandbox: Sandbox) -> Self {
        Self { offers: settings.offers, cloud, sandbox, listings: Default::default() }
    }

    /// The tool, or what is missing.
    async fn tool(&self, offer: &Offer, has_credentials: bool) -> Result<Arc<dyn Tool>, String> {
        let credentials = || format!("{0}_ACCESS_KEY and {0}_SECRET_KEY", self.cloud.settings().provider.prefix());
        match (&offer.tool, &offer.needs) {
            (Ok(_), Needs::Credentials) if !has_credentials => Err(format!("set {}", credentials())),
            (Ok(_), Needs::CredentialsFor(key)) if !has_credentials => Err(format!("set {key}, or {}", credentials())),
            (Err(missing), _) if offer.name == "run_code" => match self.sandbox.capability().await {
                local if local.available => Ok(run_code::local(&self.sandbox)),
                local => Err(format!("{missing}; the local sandbox is unavailable: {}", local.reason)),
            },
            (tool, _) => tool.clone(),
        }
    }

    async fn listing(&self, has_credentials: bool) -> Listing {
        let mut listing = Listing::new(NAME);
        for offer in &self.offers {
            match self.tool(offer, has_credentials).await {
                Ok(tool) => listing.offer(resource_of(tool.as_ref())),
                Err(missing) => listing.note(&format!("{PREFIX}{}", offer.name), &format!("not configured: {missing}")),
            }
        }
        listing
    }

    async fn named(&self, reference: &str) -> Option<Result<Arc<dyn Tool>, String>> {
        let offer = self.offers.iter().find(|offer| reference.strip_prefix(PREFIX) == Some(offer.name))?;
        let tool = self.tool(offer, self.cloud.has_credentials()).await;
        Some(tool.map_err(|missing| format!("it is not configured: {missing}")))
    }
}

#[async_trait]
impl ResourceSource for Builtin {
    fn name(&self) -> &str {
        NAME
    }

    fn owns(&self, reference: &str) -> bool {
        reference.starts_with(PREFIX)
    }

    async fn list(&self, _search: &Search) -> Result<Arc<Listing>, Unlisted> {
        let has_credentials = self.cloud.has_credentials();
        let kept = &self.listings[usize::from(!has_credentials)];
        if let Some(listing) = kept.get() {
            return Ok(listing.clone());
        }
        let listing = self.listing(has_credentials).await;
        Ok(kept.get_or_init(|| Arc::new(listing)).clone())
    }

    /// Only `run_code` waits for the sandbox's probe, as the whole listing does.
    async fn find(&self, reference: &str, search: &Search) -> Result<Arc<Resource>, String> {
        match self.named(reference).await {
            Some(tool) => Ok(Arc::new(resource_of(tool?.as_ref()))),
            None => self.list(search).await.map_err(|unlisted| unlisted.to_string())?.find(reference),
        }
    }

    async fn open(&self, resource: &Resource) -> Result<Content, String> {
        self.named(&resource.reference).await.ok_or("this server has no such tool")?.map(Content::Tool)
    }
}

fn resource_of(tool: &dyn Tool) -> Resource {
    let spec = tool.spec();
    let mut resource =
        Resource::new(ResourceKind::Tool, format!("{PREFIX}{}", spec.name), &spec.name, &spec.description);
    NAME.clone_into(&mut resource.source);
    resource
}
