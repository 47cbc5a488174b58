use super::*;

fn compiled(nodes: Value) -> Compiled {
    compile(&read(&team(nodes)).unwrap(), "", &limits(&[]))
}

/// Edges are written `from>to` or `from>to:route,route`.
fn workflow(edges: &str) -> Value {
    let edge = |text: &str| {
        let (ends, routes) = text.split_once(':').unwrap_or((text, ""));
        let (from, to) = ends.split_once('>').unwrap();
        json!({"from": from, "to": to, "route": Vec::from_iter(routes.split(','))})
    };
    json!({"id": "flow", "type": "workflow", "edges": Value::from_iter(edges.split(' ').map(edge))})
}

fn container(id: &str, node_type: &str, children: &[&str]) -> Value {
    json!({"id": id, "type": node_type, "children": children})
}

#[test]
fn the_plan_is_depth_first_with_defaults_filled_in() {
    let nodes = json!([
        workflow("START>polish polish>judge judge>polish:again,again judge>done:__DEFAULT__ done>last:__DEFAULT__"),
        llm("last"),
        llm("judge"),
        llm("review"),
        llm("draft"),
        {"id": "polish", "type": "loop", "children": ["review", "draft"], "output_node": "draft"},
        llm("done"),
    ]);
    let edge = |from: Option<usize>, to: usize, when: Value| json!({"from": from, "to": to, "when": when});
    let edges = [
        edge(None, 0, json!("always")),
        edge(Some(0), 1, json!("always")),
        edge(Some(1), 0, json!({"routes": ["again"]})),
        edge(Some(1), 2, json!("default")),
        edge(Some(2), 3, json!("always")),
    ];
    let flow = json!({"members": [1, 4, 5, 6], "edges": edges, "max_concurrency": null, "max_iterations": 10});
    let leaf = |declared: usize| json!({"declared": declared, "shape": "llm"});
    assert_eq!(
        json!(compiled(nodes).plan.unwrap().nodes),
        json!([
            {"declared": 0, "shape": {"workflow": flow}},
            {"declared": 5, "shape": {"loop": {"children": [2, 3], "max_iterations": 3, "output": 3}}},
            leaf(3), leaf(4), leaf(2), leaf(6), leaf(1),
        ])
    );
}

#[test]
fn every_problem_of_the_tree_is_reported() {
    let tool = |code: &str| json!({"name": "f", "description": "F.", "code": code});
    let compiled = compiled(json!([
        container("root", "sequential", &["draft", "draft", "reveiw", "inner", "root"]),
        {"id": "inner", "type": "loop", "children": ["draft", "root"], "output_node": "review"},
        {"id": "draft", "type": "llm", "instruction": "", "python_tools": [tool("pass"), tool("return 1"), tool("pass")]},
        llm("review"),
        container("hen", "parallel", &["egg", "chick"]),
        container("egg", "parallel", &["hen"]),
        llm("chick"),
    ]));
    assert!(compiled.plan.is_none());
    assert_problems(
        &compiled.problems,
        &[
            ("nodes[0].children[1]", "\"draft\" is listed twice"),
            ("nodes[0].children[2]", "did you mean \"review\"?"),
            ("nodes[0].children[4]", "cannot contain itself"),
            ("nodes[1].children[0]", "already inside \"root\""),
            ("nodes[1].children[1]", "is the root_node"),
            ("nodes[1].output_node", "not one of this loop's children"),
            ("nodes[2].python_tools[1].name", "also the name of python_tools[0]"),
            ("nodes[3].id", "would never run"),
            ("nodes[5].id", "contain each other"),
        ],
    );
}

#[test]
fn every_problem_of_a_graph_is_reported() {
    let edges = "START>a:go a>b a>b:x b>a b>START a>c:x,__DEFAULT__ c>a:__DEFAULT__ c>b:__DEFAULT__ d>a";
    assert_problems(
        &compiled(json!([workflow(edges), llm("a"), llm("b"), llm("c"), llm("d")])).problems,
        &[
            ("nodes[0].edges[0].route", "from START cannot have a route"),
            ("nodes[0].edges[2]", "edges[1] already leads"),
            ("nodes[0].edges[4].to", "no edge can lead to START"),
            ("nodes[0].edges[5].route", "cannot be listed with other routes"),
            ("nodes[0].edges[7].route", "already has a __DEFAULT__ edge"),
            ("nodes[0].edges[3]", "closes a cycle"),
            ("nodes[0].edges", "no path leads from START to \"d\""),
        ],
    );
    let problems = compiled(json!([workflow("a>END"), llm("a")])).problems;
    assert_problems(
        &problems,
        &[("nodes[0].edges[0].to", "there is no END"), ("nodes[0].edges", "no edge leaves START")],
    );
}

#[test]
fn only_an_llm_node_or_a_sequential_ending_in_one_may_route() {
    let routed_by = |outer: &str, inner: &str| {
        let nodes = json!([
            workflow("START>outer outer>end:done"),
            container("outer", outer, &["first", "inner"]),
            container("inner", inner, &["last"]),
            llm("first"),
            llm("last"),
            llm("end"),
        ]);
        compiled(nodes).problems
    };
    assert_problems(&routed_by("sequential", "sequential"), &[]);
    for (outer, inner) in [("parallel", "sequential"), ("loop", "sequential"), ("sequential", "parallel")] {
        assert_problems(&routed_by(outer, inner), &[("nodes[0].edges[1].route", "\"outer\" cannot choose a route")]);
    }
}

#[test]
fn what_is_probably_not_meant_is_a_warning() {
    let warnings = |root: Value| {
        let compiled = compiled(json!([root, llm("a"), llm("b")]));
        assert!(compiled.plan.is_some());
        compiled.warnings
    };
    assert_problems(
        &warnings(container("root", "loop", &["a", "b"])),
        &[("nodes[0].output_node", "first child, \"a\"")],
    );
    assert_problems(&warnings(workflow("START>a a>b:__DEFAULT__")), &[("nodes[0].edges", "always taken")]);
    assert_problems(&warnings(workflow("START>a a>a:again a>b:__DEFAULT__")), &[]);
    assert_problems(&warnings(json!({"id": "root", "type": "loop", "children": ["a", "b"], "output_node": "a"})), &[]);
}

#[test]
fn depth_and_node_types_follow_the_settings() {
    let chain = |depth: usize, variables: &[(&str, &str)]| {
        let link = |level: usize| container(&format!("n{level}"), "sequential", &[&format!("n{}", level + 1)]);
        let document = team((0..depth).map(link).chain([llm(&format!("n{depth}"))]).collect());
        let limits = limits(variables);
        compile(&read_saved(&document, &limits).unwrap().blueprints[0].1, "", &limits).problems
    };
    assert_problems(&chain(8, &[]), &[]);
    assert_problems(&chain(9, &[]), &[("nodes[8].type", "more than 8 deep (HANDOFF_MAX_DEPTH)")]);
    assert_problems(&chain(50_000, &[("HANDOFF_MAX_NODES", "50001")]), &[("nodes[8].type", "HANDOFF_MAX_DEPTH")]);
    assert_problems(
        &chain(1, &[("HANDOFF_NODE_TYPES", "loop")]),
        &[("nodes[0].type", "use llm, loop (HANDOFF_NODE_TYPES)")],
    );
}

#[test]
fn default_iterations_stay_within_the_limit() {
    let blueprint = read(&team(json!([container("root", "loop", &["a"]), llm("a")]))).unwrap();
    let plan = compile(&blueprint, "", &limits(&[("HANDOFF_MAX_ITERATIONS", "2")])).plan.unwrap();
    assert!(matches!(plan.nodes[0].shape, Shape::Loop { max_iterations: 2, .. }));
}

#[test]
fn a_team_that_cannot_answer_is_flawed() {
    let flaws_of = |root: Value, model_calls: u32| {
        let blueprint =
            read(&team(json!([root, llm("a"), container("b", "parallel", &["c", "d"]), llm("c"), llm("d")])));
        let blueprint = blueprint.unwrap();
        flaws(&blueprint, &compile(&blueprint, "", &limits(&[])).plan.unwrap(), "", model_calls)
    };
    assert_problems(&flaws_of(workflow("START>b b>a a>b:again"), 3), &[("nodes[0].edges", "has no end")]);
    assert_problems(&flaws_of(workflow("START>b b>a a>b:__DEFAULT__"), 3), &[("nodes[0].edges", "has no end")]);
    for root in
        [container("root", "sequential", &["a", "b"]), container("root", "loop", &["a", "b"]), workflow("START>a a>b")]
    {
        assert_problems(&flaws_of(root.clone(), 3), &[]);
        assert_problems(&flaws_of(root, 2), &[("nodes", "at least 3 model calls")]);
    }
    assert_problems(&flaws_of(workflow("START>a a>b:rarely"), 1), &[]);
}
