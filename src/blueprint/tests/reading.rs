use super::*;

#[test]
fn every_problem_of_form_is_reported_once() {
    let arguments = json!({
        "agents": [
            {"name": "a-b", "root_node": "Main", "nodes": [
                {"id": "main", "type": "loop", "children": ["x", 3], "max_iterations": 101, "instruction": "Hi."},
                {"type": "LLM"},
                {"id": "main", "type": "llm", "instructions": "Work.", "python_tools": [{"name": "f", "code": ""}]},
                7,
            ]},
            "{\"name\": ",
        ],
        "handoff_to": "main",
    });
    assert_problems(
        &read_request(&arguments, &limits(&[])).unwrap_err(),
        &[
            ("agents[0].task", "is required"),
            ("agents[0].nodes[0].children[1]", "must be a string, not 3"),
            ("agents[0].nodes[0].instruction", "only for llm nodes"),
            ("agents[0].nodes[1].id", "is required"),
            ("agents[0].nodes[1].type", "did you mean \"llm\"?"),
            ("agents[0].nodes[2].instruction", "is required"),
            ("agents[0].nodes[2].python_tools[0].description", "is required"),
            ("agents[0].nodes[2].instructions", "did you mean \"instruction\"?"),
            ("agents[0].nodes[3]", "must be an object"),
            ("agents[1]", "a string of broken JSON"),
            ("agents[0].name", "not an identifier"),
            ("agents[0].root_node", "did you mean \"main\"?"),
            ("agents[0].nodes[0].max_iterations", "HANDOFF_MAX_ITERATIONS"),
            ("agents[0].nodes[2].id", "also the id of nodes[0]"),
            ("handoff_to", "not the name of an agent"),
        ],
    );
}

#[test]
fn what_is_not_an_object_has_one_problem() {
    for document in [json!(null), json!([]), json!("text"), json!(1)] {
        assert_problems(&read(&document).unwrap_err(), &[("", "must be an object")]);
        assert_problems(&read_request(&document, &limits(&[])).unwrap_err(), &[("", "must be an object")]);
    }
}

#[test]
fn models_habits_read_as_the_clean_form() {
    let code = "[1, 2]";
    let clean = team(json!([
        {"id": "flow", "type": "workflow", "max_iterations": 2, "edges": [
            {"from": "START", "to": "a"}, {"from": "a", "to": "b", "route": ["1", "true", "2"]},
        ]},
        {"id": "a", "type": "llm", "instruction": "{}", "model_name": ["m"], "resources": ["local:x"],
         "python_tools": [{"name": "f", "description": "F.", "code": code}]},
        {"id": "b", "type": "sequential", "children": ["c"]},
    ]));
    let mut habitual = team(json!([
        {"id": "flow", "type": "workflow", "max_iterations": "2", "max_concurrency": null, "edges": [
            r#"{"from_node": "START", "to_node": "a", "route": ""}"#, {"from": "a", "to": "b", "routes": [1, true, 2.0]},
        ]},
        {"id": "a", "type": "llm", "instruction": "{}", "model_name": "m", "resources": "[\"local:x\"]",
         "model_provider": "", "children": [], "max_iterations": 0, "on_failure": "fail", "output_node": "",
         "python_tools": {"name": "f", "description": "F.", "code": code, "entrypoint": ""}},
        {"id": "b", "type": "sequential", "children": ["c"], "instruction": "", "description": null, "edges": null},
    ]));
    habitual["nodes"] = habitual["nodes"].to_string().into();
    assert_eq!(read(&habitual).unwrap(), read(&clean).unwrap());
    assert_eq!(to_json(&read(&clean).unwrap())["nodes"][1]["python_tools"][0]["code"], code);
}

#[test]
fn two_spellings_of_one_field_are_refused() {
    let edges = json!([{"from": "START", "from_node": "a", "to": "a"}]);
    let problems = read(&team(json!([{"id": "flow", "type": "workflow", "edges": edges}, llm("a")]))).unwrap_err();
    assert_problems(&problems, &[("nodes[0].edges[0].from_node", "give only one")]);
}

#[test]
fn limits_refuse_one_too_many_and_name_their_setting() {
    let request = |agents: usize, nodes: usize| {
        let nodes = Value::from_iter((0..nodes).map(|index| llm(&format!("n{index}"))));
        let agent = |index| json!({"name": format!("a{index}"), "task": "", "root_node": "n0", "nodes": nodes});
        let arguments = json!({"agents": Value::from_iter((0..agents).map(agent)), "handoff_to": "a0"});
        read_request(&arguments, &limits(&[]))
    };
    assert_eq!(request(32, 1).unwrap().agents.len(), 32);
    assert_eq!(request(1, 256).unwrap().agents[0].nodes.len(), 256);
    assert_problems(&request(33, 1).unwrap_err(), &[("agents", "32 (HANDOFF_MAX_BLUEPRINTS)")]);
    assert_problems(&request(1, 257).unwrap_err(), &[("agents[0].nodes", "256 (HANDOFF_MAX_NODES)")]);
}

#[test]
fn a_flood_of_problems_is_counted_and_each_is_short() {
    let long = "\u{1b}x".repeat(50_000);
    let mut node = json!({"id": "a", "type": "sequential", "children": vec![0; 10_000]});
    node[&long] = long.clone().into();
    let problems = read(&team(json!([{"id": long, "type": long, long.clone(): 1}, node]))).unwrap_err();
    assert_eq!(problems.len(), 101);
    assert!(problems[100].message.ends_with("more problems are not shown"));
    assert!(problems.iter().map(Problem::to_string).all(|text| text.len() < 500 && !text.contains('\u{1b}')));
}

#[test]
fn a_node_written_inside_children_is_told_to_be_listed_flat() {
    for children in [json!([llm("draft")]), llm("draft"), json!([llm("draft")]).to_string().into()] {
        let problems = read(&team(json!([{"id": "root", "type": "loop", "children": children}]))).unwrap_err();
        assert_problems(
            &problems,
            &[("nodes[0].children[0]", r#"flat list nodes, and write only its id here, as in "draft""#)],
        );
    }
}
