//! Writes a blueprint as JSON in VeADK's shape, which the reader takes back.

use serde_json::{Value, json};

use super::{Blueprint, Edge, LlmNode, Node, NodeKind, OnFailure, PythonTool};

/// Optional fields that are unset are left out.
pub fn to_json(blueprint: &Blueprint) -> Value {
    let Blueprint { name, task, root_node, nodes } = blueprint;
    json!({"name": name, "task": task, "root_node": root_node, "nodes": Value::from_iter(nodes.iter().map(node))})
}

fn node(Node { id, description, kind }: &Node) -> Value {
    let common =
        json!({"id": id, "type": kind.node_type(), "description": (!description.is_empty()).then_some(description)});
    let own = match kind {
        NodeKind::Llm(LlmNode { instruction, resources, python_tools, model_name, model_provider, model_api_base }) => {
            json!({
                "instruction": instruction,
                "resources": resources,
                "python_tools": Value::from_iter(python_tools.iter().map(python_tool)),
                "model_name": model_name,
                "model_provider": model_provider,
                "model_api_base": model_api_base,
            })
        }
        NodeKind::Sequential { children } => json!({"children": children}),
        NodeKind::Parallel { children, on_failure, max_concurrency } => json!({
            "children": children,
            "on_failure": (*on_failure != OnFailure::Fail).then_some(on_failure),
            "max_concurrency": max_concurrency,
        }),
        NodeKind::Loop { children, max_iterations, output_node } => {
            json!({"children": children, "max_iterations": max_iterations, "output_node": output_node})
        }
        NodeKind::Workflow { edges, max_concurrency, max_iterations } => json!({
            "edges": Value::from_iter(edges.iter().map(edge)),
            "max_concurrency": max_concurrency,
            "max_iterations": max_iterations,
        }),
    };
    set_fields(common).chain(set_fields(own)).collect()
}

fn python_tool(PythonTool { name, description, code, entrypoint, dependencies }: &PythonTool) -> Value {
    let tool = json!({
        "name": name,
        "description": description,
        "code": code,
        "entrypoint": entrypoint,
        "dependencies": dependencies,
    });
    set_fields(tool).collect()
}

fn edge(Edge { from, to, routes }: &Edge) -> Value {
    let route = match routes.as_slice() {
        // On its own, a route that looks like JSON would be read back as a list.
        [only] if !only.trim_start().starts_with(['[', '{']) => json!(only),
        _ => json!(routes),
    };
    set_fields(json!({"from": from, "to": to, "route": route})).collect()
}

fn set_fields(mut object: Value) -> impl Iterator<Item = (String, Value)> {
    let fields = object.as_object_mut().map(std::mem::take).unwrap_or_default();
    fields.into_iter().filter(|(_, value)| !value.is_null() && !value.as_array().is_some_and(Vec::is_empty))
}
