//! The schema of `create_agents` as models see it.
//!
//! It is sent with every turn of a main agent, so each word costs. It is flat, with no `oneOf`, `$ref` or list of
//! types, because some providers refuse those; the reader enforces what it cannot say.

use serde_json::{Map, Value, json};

use super::Limits;

/// The flat JSON Schema of `create_agents`, offering only what is allowed.
pub fn request_schema(limits: &Limits, python_tools: bool) -> Value {
    let nodes = match limits.node_types.len() {
        1 => "One llm node.".to_owned(),
        _ => format!(
            "Every node, as a flat list. Containers name others by id, at most {} containers deep. Each node but the \
             root is in exactly one container. Set only the fields of a node's own type.",
            limits.max_depth
        ),
    };
    let blueprint = object(
        json!({
            "name": text("A reusable role in snake_case, such as report_writer."),
            "task": text("This request's goal, particulars and wanted form of answer. Every llm node is sent it, with the conversation."),
            "root_node": text("The id of the outermost node. Its output is the user's answer."),
            "nodes": list(&nodes, node(limits, python_tools)),
        }),
        &["name", "task", "root_node", "nodes"],
    );
    object(
        json!({
            "collection_id": text("From the latest collect_resources, or \"\" to work offline with no resources."),
            "agents": list("Usually one.", blueprint),
            "handoff_to": text("The name of the agent that answers now; not a node id."),
        }),
        &["collection_id", "agents", "handoff_to"],
    )
}

fn node(limits: &Limits, python_tools: bool) -> Value {
    let types: Vec<_> = limits.node_types.iter().map(|name| format!("{name}: {}", meaning(name))).collect();
    let mut fields = Map::new();
    let mut offer = |name: &str, owners: &[&str], mut schema: Value| {
        let allowed: Vec<_> = owners.iter().copied().filter(|owner| limits.allows(owner)).collect();
        if !allowed.is_empty() {
            let description = schema["description"].as_str().unwrap_or_default();
            schema["description"] = format!("{}: {description}", allowed.join(", ")).into();
        }
        if owners.is_empty() || !allowed.is_empty() {
            fields.insert(name.to_owned(), schema);
        }
    };
    offer("id", &[], text("Unique, in snake_case."));
    offer("type", &[], json!({"type": "string", "enum": limits.node_types, "description": types.join(" ")}));
    offer("description", &[], text("A few reusable words on its purpose."));
    offer(
        "instruction",
        &["llm"],
        text("required. Its role, method and what to output, with nothing particular to this request."),
    );
    offer("resources", &["llm"], texts("refs copied from the collection. It can use only these."));
    if python_tools {
        offer(
            "python_tools",
            &["llm"],
            list("functions for exact computing or files, run in a sandbox.", python_tool()),
        );
    }
    offer("model_name", &["llm"], texts("a model and its fallbacks. Omit unless the user names one."));
    offer("children", &["sequential", "parallel", "loop"], texts("required. Node ids, in order."));
    let on_failure = "continue keeps the other children's work if one fails. Default fail.";
    offer(
        "on_failure",
        &["parallel"],
        json!({"type": "string", "enum": ["fail", "continue"], "description": on_failure}),
    );
    offer("output_node", &["loop"], text("the child whose last output is the answer: the writer, not the reviewer."));
    offer(
        "edges",
        &["workflow"],
        list(
            "required. Its members are the nodes named. There is no END: it ends at nodes that no edge leaves.",
            edge(),
        ),
    );
    let iterations =
        format!("the most rounds, up to {}. Default 3 in a loop, 10 in a workflow.", limits.max_iterations);
    offer("max_iterations", &["loop", "workflow"], count(&iterations));
    offer("max_concurrency", &["parallel", "workflow"], count("the most nodes at once. Usually omit."));
    object(fields.into(), &["id", "type"])
}

fn meaning(node_type: &str) -> &'static str {
    match node_type {
        "llm" => "a model with tools; enough for most tasks.",
        "sequential" => "children in order, each seeing earlier outputs; the last answers.",
        "parallel" => {
            "children at once, unaware of each other; outputs are only listed, so follow it with a node that merges."
        }
        "loop" => "repeats children until one calls exit_loop; tell the reviewer when to.",
        _ => "a graph for branching; a node with several inputs waits for them and runs once.",
    }
}

fn edge() -> Value {
    let route = "Omit to always take the edge. Else a label that the from node (an llm) may choose; say when in its \
                 instruction. __DEFAULT__ is taken if it chooses none. A cycle needs a routed edge and a way out.";
    object(
        json!({"from": text("A node id, or START."), "to": text("A node id."), "route": text(route)}),
        &["from", "to"],
    )
}

fn python_tool() -> Value {
    object(
        json!({
            "name": text("The name of the function in code."),
            "description": text("What it does and when to call it."),
            "code": text("Source defining the function, with type hints. Arguments and result must be JSON values."),
            "dependencies": texts("Packages it needs, out of those in capabilities. Nothing is installed."),
        }),
        &["name", "description", "code"],
    )
}

fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required})
}

fn list(description: &str, items: Value) -> Value {
    json!({"type": "array", "description": description, "items": items})
}

fn text(description: &str) -> Value {
    json!({"type": "string", "description": description})
}

fn texts(description: &str) -> Value {
    list(description, json!({"type": "string"}))
}

fn count(description: &str) -> Value {
    json!({"type": "integer", "description": description})
}
