//! `handoff` with a shop's own tool, skill and handbook, and a rule for every node.
//!
//! Try `cargo run --example extended -- resources`. All the other commands work too.

use std::{process::ExitCode, sync::Arc};

use handoff::{
    Builder, Content, Hit, KnowledgeBase, KnowledgeFactory, Leaf, LeafFactory, Listing, Resource, ResourceKind,
    ResourceSource, Search, SkillFiles, Tool, ToolContext, ToolError, ToolSpec, Unlisted, async_trait,
};
use serde_json::{Value, json};

fn main() -> ExitCode {
    Builder::new().resource_source(Shop::new()).knowledge_factory(Handbook).leaf_factory(HouseRules).run()
}

/// Offers one resource of each kind.
struct Shop {
    listing: Arc<Listing>,
}

impl Shop {
    fn new() -> Self {
        let mut listing = Listing::new("shop");
        listing.offer(Resource::new(ResourceKind::Tool, "shop:shipping", "shipping_cost", "Prices a parcel."));
        listing.offer(Resource::new(ResourceKind::Skill, "shop:replies", "replies", "Answers customers."));
        listing.offer(Resource::new(ResourceKind::KnowledgeBase, "shop:handbook", "handbook", "The shop's policies."));
        Self { listing: Arc::new(listing) }
    }
}

#[async_trait]
impl ResourceSource for Shop {
    fn name(&self) -> &str {
        "shop"
    }

    fn owns(&self, reference: &str) -> bool {
        reference.starts_with("shop:")
    }

    async fn list(&self, _search: &Search) -> Result<Arc<Listing>, Unlisted> {
        Ok(self.listing.clone())
    }

    async fn open(&self, resource: &Resource) -> Result<Content, String> {
        match resource.reference() {
            "shop:shipping" => Ok(Content::Tool(Arc::new(Shipping::new()))),
            "shop:replies" => {
                Ok(Content::Skill(SkillFiles::at(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/extended/replies"))))
            }
            other => Err(format!("the shop cannot open {other}")),
        }
    }
}

struct Shipping {
    spec: ToolSpec,
}

impl Shipping {
    fn new() -> Self {
        let parameters = json!({"type": "object", "properties": {"grams": {"type": "integer"}}, "required": ["grams"]});
        Self { spec: ToolSpec::new("shipping_cost", "Prices a parcel by its weight.", parameters) }
    }
}

#[async_trait]
impl Tool for Shipping {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn repeatable(&self) -> bool {
        true
    }

    async fn call(&self, arguments: Value, context: &ToolContext) -> Result<Value, ToolError> {
        let grams = arguments["grams"].as_u64().ok_or_else(|| ToolError::new("grams must be a whole number"))?;
        // A call that is repeated after a crash gets the same quote.
        let quote = [context.tenant(), context.session_id(), context.run_id(), context.call_id()];
        Ok(json!({"cents": 400 + 150 * grams.div_ceil(1000), "quote": quote}))
    }
}

/// Searches the shop's handbook, and leaves every other knowledge base to its source.
struct Handbook;

#[async_trait]
impl KnowledgeFactory for Handbook {
    async fn mount(&self, resource: &Resource) -> Result<Option<Arc<dyn KnowledgeBase>>, String> {
        Ok((resource.reference() == "shop:handbook").then(|| Arc::new(Handbook) as _))
    }
}

#[async_trait]
impl KnowledgeBase for Handbook {
    async fn search(&self, query: &str, limit: usize) -> Result<Vec<Hit>, ToolError> {
        let pages =
            [("return", "Goods can be sent back for 30 days."), ("warranty", "Repairs are free for two years.")];
        let query = query.to_lowercase();
        let found = pages.into_iter().filter(|(topic, _)| query.contains(topic)).take(limit);
        Ok(found.map(|(topic, text)| Hit::new(text).with("topic", topic)).collect())
    }
}

/// Adds a sentence to the instruction of every LLM node.
struct HouseRules;

#[async_trait]
impl LeafFactory for HouseRules {
    async fn build(&self, mut leaf: Leaf) -> Result<Leaf, String> {
        leaf.instruction += "\nNever promise a delivery date.";
        Ok(leaf)
    }
}
