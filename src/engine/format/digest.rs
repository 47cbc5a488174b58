//! Digests, by which a retry is told from a different request.
//!
//! A digest is stored, and compared in later releases and whichever protocol brings the retry. So it is taken of the
//! request's public fields, by name, and a field that is not set leaves no trace.

use serde_json::{Value, json};

use crate::{
    base::sha256_hex,
    blueprint::{self, Blueprint, CreateRequest},
};

/// Every name in the serde form of a `CreateRequest` of release 0.1.0.
const RELEASED_NAMES: &str = "collection_id agents handoff_to name task root_node nodes id description kind llm \
    sequential parallel loop workflow instruction resources python_tools model_name model_provider model_api_base code \
    entrypoint dependencies children on_failure max_concurrency max_iterations output_node edges from to routes";

#[derive(Clone)]
pub struct Digest {
    pub current: String,
    /// What release 0.1.0 would have stored for the same request, if it could have taken it.
    pub released: Option<String>,
}

impl Digest {
    /// `fields` is an object. A field that is null, false or empty counts as not set.
    pub fn of(mut fields: Value, released: Option<String>) -> Self {
        let unset = [Value::Null, json!(false), json!(""), json!([])];
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !unset.contains(value));
        }
        fields.sort_all_objects();
        Self { current: sha256_hex(fields.to_string().as_bytes()), released }
    }

    pub fn of_creation(request: &CreateRequest) -> Self {
        Self { current: Self::current_of_creation(request), released: released_creation(request) }
    }

    /// What to store. The released form is only needed to judge a retry, and costs much more.
    pub fn current_of_creation(request: &CreateRequest) -> String {
        let CreateRequest { collection_id, agents, handoff_to } = request;
        let agents: Value = agents.iter().map(blueprint::to_json).collect();
        let fields = json!({"collection_id": collection_id, "agents": agents, "handoff_to": handoff_to});
        Self::of(fields, None).current
    }

    pub fn matches(&self, stored: &str) -> bool {
        self.current == stored || self.released.as_deref() == Some(stored)
    }
}

/// Release 0.1.0 hashed the serde form, so the fields that were added since are taken out of it. If the blueprints are
/// then no longer the same, the request uses one of them.
fn released_creation(request: &CreateRequest) -> Option<String> {
    let mut form = serde_json::to_value(request).ok()?;
    keep_released_names(&mut form);
    let text = form.to_string();
    let agents: Vec<Blueprint> = serde_json::from_value(form["agents"].take()).ok()?;
    (agents == request.agents).then(|| sha256_hex(text.as_bytes()))
}

fn keep_released_names(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(keep_released_names),
        Value::Object(fields) => {
            fields.retain(|name, _| RELEASED_NAMES.split(' ').any(|released| released == name));
            fields.values_mut().for_each(keep_released_names);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_and_unset_fields_leave_no_trace() {
        let plain = Digest::of(json!({"a": {"x": 1, "y": 2}, "b": "text"}), None);
        let grown = json!({"new": null, "b": "text", "flag": false, "list": [], "a": {"y": 2, "x": 1}});
        assert!(Digest::of(grown, None).matches(&plain.current));
        assert!(!Digest::of(json!({"a": {"x": 1, "y": 2}, "b": "text", "new": 0}), None).matches(&plain.current));
        assert_eq!(plain.current, sha256_hex(br#"{"a":{"x":1,"y":2},"b":"text"}"#));
    }
}
