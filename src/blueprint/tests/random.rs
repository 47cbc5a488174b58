//! Seeded teams, sound and spoiled.

use fastrand::Rng;

use super::*;

/// Text that a careless writer or reader of JSON or YAML would change.
const TEXTS: [&str; 18] = [
    "plain",
    "no",
    "007",
    "1.10",
    "null",
    "true",
    "~",
    "[1]",
    "{a}",
    " padded ",
    "a: b # c",
    "two\n  lines\n\n",
    "\n lead",
    "\ttab\r\n",
    "中文 🙂",
    "\u{1b}[2J\u{85}",
    "- x",
    "'\"\\",
];

fn text(rng: &mut Rng) -> &'static str {
    TEXTS[rng.usize(..TEXTS.len())]
}

/// Adds a sound subtree to `nodes` and gives its root's id.
fn grow(rng: &mut Rng, depth: usize, nodes: &mut Vec<Value>) -> String {
    let node_type = if depth == 0 { "llm" } else { NodeType::ALL[rng.usize(..NodeType::ALL.len())].name() };
    let count = if node_type == "llm" { 0 } else { rng.usize(1..4) };
    let children: Vec<_> = (0..count).map(|_| grow(rng, depth - 1, nodes)).collect();
    let mut limit = || rng.bool().then(|| rng.u32(1..5));
    let (most, rounds) = (limit(), limit());
    let mut node = match node_type {
        "llm" => json!({
            "instruction": text(rng),
            "resources": vec![text(rng); rng.usize(..2)],
            "model_name": vec![text(rng); rng.usize(..3)],
            "model_provider": rng.bool().then_some("other"),
            "model_api_base": rng.bool().then_some("http://localhost/v1"),
            "python_tools": rng.bool().then(|| json!([
                {"name": "f", "description": text(rng), "code": text(rng), "entrypoint": "g", "dependencies": [text(rng)]},
            ])),
        }),
        "sequential" => json!({"children": children}),
        "parallel" => {
            json!({"children": children, "max_concurrency": most, "on_failure": rng.choice(["fail", "continue"])})
        }
        "loop" => {
            json!({"children": children, "max_iterations": rounds, "output_node": rng.bool().then(|| children.last())})
        }
        _ => {
            let chooser = grow(rng, 0, nodes);
            let routed = children.iter().map(|child| json!({"from": chooser, "to": child, "route": [text(rng)]}));
            let mut edges: Vec<_> = routed.collect();
            edges.extend([json!({"from": "START", "to": chooser}), json!({"from": children[0], "to": chooser})]);
            rng.shuffle(&mut edges);
            json!({"edges": edges, "max_concurrency": most, "max_iterations": rounds})
        }
    };
    let id = format!("n{}", nodes.len());
    (node["id"], node["type"], node["description"]) =
        (json!(id), json!(node_type), json!(rng.bool().then(|| text(rng))));
    nodes.push(node);
    id
}

fn document(rng: &mut Rng) -> Value {
    let mut nodes = Vec::new();
    let root = grow(rng, 3, &mut nodes);
    rng.shuffle(&mut nodes);
    json!({"name": rng.choice(["team", "n0"]), "task": text(rng), "root_node": root, "nodes": nodes})
}

/// Sound blueprints that use every field.
pub fn blueprints(count: u64) -> impl Iterator<Item = Blueprint> {
    (0..count).map(|seed| read(&document(&mut Rng::with_seed(seed))).unwrap())
}

/// Changes one value somewhere inside. Most changes keep the form, so that they reach the compiler.
fn spoil(rng: &mut Rng, value: &mut Value) {
    let deeper = rng.usize(..12) > 0;
    match value {
        Value::Array(items) if !items.is_empty() => match (rng.usize(..items.len()), deeper, rng.bool()) {
            (index, true, _) => spoil(rng, &mut items[index]),
            (index, false, true) => items.push(items[index].clone()),
            (index, false, false) => drop(items.remove(index)),
        },
        Value::Object(entries) if deeper && !entries.is_empty() => {
            let structure = ["nodes", "children", "edges"].into_iter().find(|name| entries.contains_key(*name));
            let any = entries.keys().nth(rng.usize(..entries.len())).unwrap().clone();
            let name = structure.filter(|_| rng.usize(..5) > 0).map_or(any, str::to_owned);
            spoil(rng, &mut entries[&name]);
        }
        Value::String(_) if deeper => *value = format!("n{}", rng.usize(..8)).into(),
        _ => {
            let odd = json!([
                null,
                "",
                "START",
                "END",
                "__DEFAULT__",
                "[",
                -1,
                0,
                1.5,
                1e300,
                true,
                [],
                [[]],
                {},
                "workflow"
            ]);
            *value = rng.choice(odd.as_array().unwrap()).unwrap().clone();
        }
    }
}

#[track_caller]
fn assert_is_tree(blueprint: &Blueprint, plan: &Plan) {
    let (mut visited, mut pending) = (Vec::new(), vec![0]);
    while let Some(position) = pending.pop() {
        assert_eq!(position, visited.len(), "not depth first");
        let PlanNode { declared, shape } = &plan.nodes[position];
        visited.push(*declared);
        pending.extend(shape.inside().iter().rev());
        let id = |position: usize| blueprint.nodes[plan.nodes[position].declared].id.as_str();
        match (&blueprint.nodes[*declared].kind, shape) {
            (NodeKind::Llm(_), Shape::Llm) => {}
            (NodeKind::Workflow { edges, .. }, Shape::Workflow(flow)) => {
                let ends = |edge: &FlowEdge| {
                    (edge.from.map_or(START, |from| id(flow.members[from])), id(flow.members[edge.to]))
                };
                assert!(
                    flow.edges.iter().map(ends).eq(edges.iter().map(|edge| (edge.from.as_str(), edge.to.as_str())))
                );
            }
            (
                NodeKind::Sequential { children }
                | NodeKind::Parallel { children, .. }
                | NodeKind::Loop { children, .. },
                _,
            ) => {
                assert!(shape.inside().iter().map(|child| id(*child)).eq(children));
                assert!(!matches!(shape, Shape::Loop { children, output, .. } if !children.contains(output)));
            }
            _ => panic!("the shape is of another kind"),
        }
    }
    assert_eq!(blueprint.nodes[visited[0]].id, blueprint.root_node);
    visited.sort_unstable();
    assert!(visited.into_iter().eq(0..blueprint.nodes.len()));
}

#[test]
fn sound_teams_compile_and_survive_being_written() {
    for blueprint in blueprints(300) {
        let compiled = compile(&blueprint, "", &limits(&[]));
        assert_problems(&compiled.problems, &[]);
        assert_is_tree(&blueprint, &compiled.plan.unwrap());
        assert_eq!(read(&to_json(&blueprint)).unwrap(), blueprint);
    }
}

#[test]
fn spoiled_teams_get_problems_or_a_true_plan_and_never_a_panic() {
    let (mut malformed, mut unsound, mut sound) = (0, 0, 0);
    for seed in 0..crate::base::mutations(4_000) {
        let mut rng = Rng::with_seed(seed);
        let mut document = document(&mut rng);
        (0..rng.usize(1..4)).for_each(|_| spoil(&mut rng, &mut document));
        let Ok(blueprint) = read(&document).inspect_err(|problems| assert!(!problems.is_empty())) else {
            malformed += 1;
            continue;
        };
        let Compiled { plan, problems, .. } = compile(&blueprint, "", &limits(&[]));
        assert_eq!(plan.is_some(), problems.is_empty(), "seed {seed}");
        plan.iter().for_each(|plan| assert_is_tree(&blueprint, plan));
        *(if plan.is_some() { &mut sound } else { &mut unsound }) += 1;
    }
    assert!(malformed > 200 && unsound > 200 && sound > 200, "{malformed}, {unsound}, {sound}");
}
