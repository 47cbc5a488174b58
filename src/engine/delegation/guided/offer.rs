//! The part of a collection that a small model is shown.

use serde::Deserialize;

use crate::resources::source::ResourceKind;

/// A longer list makes a small model slow, and its choice worse.
const MAX_OF_EACH_KIND: usize = 8;

/// Read from the result of `collect_resources`, which a resumed run finds in its journal.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Offer {
    pub collection_id: String,
    /// Best first, within each kind.
    pub resources: Vec<Resource>,
}

#[derive(Clone, Deserialize)]
pub struct Resource {
    #[serde(rename = "ref")]
    pub reference: String,
    pub kind: ResourceKind,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub description: String,
}

impl Offer {
    pub fn read(result_json: &str) -> Self {
        let collected: Self = serde_json::from_str(result_json).unwrap_or_default();
        let mut resources: Vec<Resource> = Vec::new();
        for resource in collected.resources {
            if resources.iter().filter(|earlier| earlier.kind == resource.kind).count() < MAX_OF_EACH_KIND {
                resources.push(resource);
            }
        }
        Self { resources, ..collected }
    }
}
