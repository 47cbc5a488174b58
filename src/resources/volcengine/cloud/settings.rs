//! The provider, its region and the endpoints that more than one caller needs.

use std::time::Duration;

use url::Url;

use super::{Api, Endpoint, Retry, Scope, Style, credentials, endpoint::is_label};
use crate::base::Variables;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Volcengine,
    BytePlus,
}

impl Provider {
    /// The value for this provider.
    pub fn pick<T>(self, volcengine: T, byteplus: T) -> T {
        match self {
            Self::Volcengine => volcengine,
            Self::BytePlus => byteplus,
        }
    }

    /// What the names of its variables start with.
    pub fn prefix(self) -> &'static str {
        self.pick("VOLCENGINE", "BYTEPLUS")
    }

    fn read(variables: &Variables) -> Self {
        let named = ["AGENTKIT_CLOUD_PROVIDER", "CLOUD_PROVIDER"].map(|name| {
            match variables.text(name)?.to_ascii_lowercase().as_str() {
                "volcengine" | "volces" | "vestack" => Some(Self::Volcengine),
                "byteplus" => Some(Self::BytePlus),
                other => {
                    variables.reject(name, format!("{other:?} is not volcengine or byteplus"));
                    None
                }
            }
        });
        if matches!(named, [Some(first), Some(second)] if first != second) {
            variables.reject("AGENTKIT_CLOUD_PROVIDER", "it names another cloud than CLOUD_PROVIDER");
        }
        named[0].or(named[1]).unwrap_or(Self::Volcengine)
    }
}

#[derive(Clone)]
pub struct Settings {
    pub provider: Provider,
    pub region: String,
    /// AgentKit's catalog of Skill Spaces and knowledge bases. Its operations are actions, such as `ListSkillSpaces`.
    pub agentkit: Api,
    /// The legacy `sp-` spaces. Its operations are paths, such as `/ListSkills`.
    pub skill_spaces: Api,
    pub(super) credentials: credentials::Source,
    pub(super) gateway: Option<Url>,
    pub(super) tos: Endpoint,
    /// A private cloud has no TOS, and hands out temporary URLs through this instead.
    pub(super) vestack: Option<Api>,
    pub(super) key_lookup: Endpoint,
    pub(super) key_region: String,
    pub(super) ark_key_name: Option<String>,
}

impl Settings {
    pub fn read(variables: &Variables) -> Self {
        let provider = Provider::read(variables);
        let default_region = provider.pick("cn-beijing", "ap-southeast-1");
        let region_names = ["AGENTKIT_TOOL_REGION", provider.pick("REGION", "BYTEPLUS_REGION")];
        let region = read_region(variables, &region_names, default_region);
        let tos = format!("https://{{bucket}}.tos-{region}.{}", provider.pick("volces.com", "bytepluses.com"));
        if variables.text("HANDOFF_TOS_URL").is_some_and(|url| !url.contains("{bucket}")) {
            variables.reject("HANDOFF_TOS_URL", format!("it needs {{bucket}} in its host or path, as in {tos}"));
        }
        let key_lookup = provider.pick("https://open.volcengineapi.com", "https://open.byteplusapi.com");
        let gateway = Endpoint::read(variables, "HANDOFF_CLOUD_GATEWAY", "");
        Self {
            provider,
            agentkit: agentkit(variables, provider, &region),
            skill_spaces: skill_spaces(variables),
            credentials: credentials::Source::read(variables, provider),
            gateway: gateway.url("").ok(),
            tos: Endpoint::read(variables, "HANDOFF_TOS_URL", &tos),
            vestack: vestack(variables, &region),
            key_lookup: Endpoint::read(variables, "HANDOFF_KEY_LOOKUP_URL", key_lookup),
            key_region: read_region(variables, provider.pick(&["REGION"][..], &[]), default_region),
            ark_key_name: variables.text("MODEL_AGENT_API_KEY_NAME"),
            region,
        }
    }
}

fn read_region(variables: &Variables, names: &[&str], default: &str) -> String {
    let set = names.iter().find_map(|name| {
        let region = variables.text(name)?.to_ascii_lowercase();
        if !is_label(&region) {
            variables.reject(name, format!("{region:?} is not a region, such as {default}"));
            return None;
        }
        Some(region)
    });
    set.unwrap_or_else(|| default.to_owned())
}

fn agentkit(variables: &Variables, provider: Provider, region: &str) -> Api {
    let prefixes = provider.pick(&["VOLCENGINE", "VOLC"][..], &["BYTEPLUS"]);
    let names = |suffix: &str| prefixes.iter().map(|prefix| format!("{prefix}_AGENTKIT_{suffix}")).collect::<Vec<_>>();
    fn borrowed(names: &[String]) -> Vec<&str> {
        names.iter().map(String::as_str).collect()
    }
    let text = |suffix: &str, default: &str| variables.first(&borrowed(&names(suffix))).unwrap_or(default.to_owned());

    let region = read_region(variables, &borrowed(&names("REGION")), region);
    let host = provider.pick("open.volcengineapi.com".to_owned(), format!("agentkit.{region}.byteplusapi.com"));
    let endpoint = Endpoint::read_host(variables, &borrowed(&names("HOST")), &borrowed(&names("SCHEME")), &host);
    let seconds: f64 = variables.parse("AGENTKIT_HTTP_TIMEOUT", "a number of seconds").unwrap_or(30.0);
    let retries: u8 = variables.parse("AGENTKIT_HTTP_RETRIES", "a whole number from 0 to 255").unwrap_or(2);
    let scope = Scope::new(Style::Sdk, text("SERVICE", "agentkit"), region);
    Api {
        timeout: Duration::try_from_secs_f64(seconds.clamp(1.0, 3600.0)).unwrap_or(Duration::from_secs(30)),
        retry: Retry::Unavailable(retries.into()),
        ..Api::new(endpoint, scope, text("API_VERSION", "2025-10-30"))
    }
}

fn skill_spaces(variables: &Variables) -> Api {
    let endpoint = Endpoint::read_host(variables, &["SKILLHUB_HOST"], &["SKILLHUB_TOP_SCHEME"], "skills.volces.com");
    let service = variables.text("SKILLHUB_SERVICE_NAME").unwrap_or("skillhub".to_owned());
    let scope = Scope::new(Style::Path, service, read_region(variables, &["SKILLHUB_REGION"], "cn-guilin-boe"));
    let page_size = variables.text("SKILLHUB_LIST_SKILLS_PAGE_SIZE").and_then(|text| text.parse().ok());
    Api {
        timeout: Duration::from_secs(60),
        page_size: page_size.filter(|size| *size > 0).unwrap_or(100),
        ..Api::new(endpoint, scope, "")
    }
}

fn vestack(variables: &Variables, region: &str) -> Option<Api> {
    variables.text("CLOUD_PROVIDER").filter(|provider| provider.eq_ignore_ascii_case("vestack"))?;
    let host = format!("agentkit.{region}.volcengineapi.com");
    let endpoint = Endpoint::read_host(variables, &["AGENTKIT_SKILL_HOST"], &["AGENTKIT_TOP_SCHEME"], &host);
    Some(Api::new(endpoint, Scope::new(Style::Action, "agentkit", region), "2025-10-30"))
}
