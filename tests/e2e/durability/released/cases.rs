//! The runs in the stores of release 0.1.0, and the model that answers them. The committed stores have these very
//! requests, so a case never changes.

use serde_json::{Value, json};

use crate::{
    durability::{
        attach,
        ledger::{CHARGE, Ledger, REFUND},
        named, with_ask,
    },
    support::{
        Model, Reply,
        model::Request,
        proto::{self, *},
        server::Setup,
        teams::*,
    },
};

pub const TABLE: &str = "city,people\nOslo,717710\n";
const COORDINATOR: &str = "coordinator";

/// A run that was left unfinished.
pub struct Unfinished {
    pub start: StartRun,
    pub output: &'static str,
    /// Who asks the model between the resume and the end, in order.
    pub calls: &'static [&'static str],
}

pub fn setup(setup: Setup, model: &Model, ledger: &Ledger) -> Setup {
    let lifetimes = ["HANDOFF_SESSION_RETENTION", "HANDOFF_EVENT_RETENTION", "HANDOFF_COLLECTION_TTL"];
    ledger
        .offer(setup.model(model))
        .envs(lifetimes.map(|name| (name, "90years")))
        .file("handbook/leave.md", "# Leave\n\nEveryone gets 25 days.\n")
        .env("HANDOFF_KNOWLEDGE_DIRS", "handbook")
}

/// Runs that wait for the caller.
pub fn suspended() -> Vec<Unfinished> {
    let case = |session, start, output, calls| Unfinished { start: with_ask(named(session, start)), output, calls };
    let then_ask = |mut nodes: Vec<Node>| {
        nodes.insert(0, sequential("root", [nodes[0].id.clone(), "asker".into()]));
        nodes.push(llm("asker", "Ask."));
        start(team(nodes), "go")
    };
    let fork = |router| {
        let edges = [edge("START", "router"), routed("router", "left", ["l"]), routed("router", "right", ["r"])];
        then_ask(vec![workflow("flow", edges), llm("router", router), llm("left", "Left."), llm("right", "Right.")])
    };
    let cycle = [
        edge("START", "work"),
        edge("work", "check"),
        routed("check", "work", ["again"]),
        routed("check", "ship", ["done"]),
        routed("check", "other", ["__DEFAULT__"]),
    ];
    let cycle = team([
        workflow("flow", cycle).with_workflow(|flow| (flow.max_concurrency, flow.max_iterations) = (Some(2), Some(4))),
        llm("work", "Work."),
        llm("check", "Check."),
        llm("ship", "Tell."),
        llm("other", "Left."),
    ]);
    let rounds = team([
        looped("rounds", ["writer", "reviewer"], 4).with_loop(|rounds| rounds.output_node = Some("writer".into())),
        llm("writer", "Write."),
        llm("reviewer", "Review."),
    ]);
    let branches = team([
        sequential("root", ["all", "teller"]),
        parallel("all", ["left", "broken", "asker"]).with_parallel(|all| {
            all.set_on_failure(OnFailure::Continue);
            all.max_concurrency = Some(2);
        }),
        llm("left", "Left."),
        llm("broken", "Fail."),
        llm("asker", "Ask."),
        llm("teller", "Tell."),
    ]);
    let approval = StartRun { require_approval: strings([REFUND]), ..start(agent_with("Pay.", Ledger::bind), "go") };
    let early_exit =
        vec![looped("rounds", ["writer", "reviewer"], 3), llm("writer", "Exit."), llm("reviewer", "Left.")];
    let schema = json!({"type": "object", "required": ["try"]}).to_string();
    let typed = StartRun { output_schema_json: Some(schema), ..start(agent("Type."), "go") };
    vec![
        case("handed-off", ask("hand off at once"), "saw: ahoy forty-two", &["Ask."]),
        case("coordinator", ask("ask before handing off"), "right-branch", &[COORDINATOR, "Right."]),
        case("approval", approval, "paid", &["Pay."]),
        case("loop", start(rounds, "go"), "draft-two", &["Review."]),
        case("parallel", start(branches, "go"), "saw: left-branch no-luck", &["Ask.", "Tell."]),
        case("workflow", start(cycle, "go"), "saw: work-two", &["Work.", "Check.", "Tell."]),
        case("odd-replies", odd_replies(), "saw: earlier-answer thought-hard", &["Stumble."]),
        // Later releases decide these four differently, and must not do so for a run that is under way.
        case("early-exit", then_ask(early_exit), "saw: unreviewed", &["Ask."]),
        case("two-routes", fork("Waver."), "saw: right-branch", &["Ask."]),
        case("silent-route", fork("Point."), "saw: left-branch afterthought", &["Ask."]),
        case("typed", typed, r#"{"try":2}"#, &["Type."]),
    ]
}

/// Suspended runs with JSON so deep that 0.1.0 wrote it and could not read it.
pub fn deep() -> Vec<Unfinished> {
    let once = team([looped("once", ["asker"], 1), llm("asker", "Ask.")]);
    let schema = StartRun { client_tools: vec![client_tool("ask", nested(126))], ..start(once, "go") };
    let arguments = with_ask(start(agent("Nest."), "go"));
    vec![
        Unfinished { start: named("deep-schema", schema), output: "asked", calls: &[] },
        Unfinished { start: named("deep-arguments", arguments), output: "saw:", calls: &["Nest."] },
    ]
}

/// A run that waits for the caller when its server stops.
pub fn waiting(session: &str) -> StartRun {
    with_ask(named(session, start(agent("Ask."), "go")))
}

fn odd_replies() -> StartRun {
    let say = |role: Role, text: &str| HistoryMessage { role: role.into(), text: text.into() };
    let messages = vec![say(Role::User, "an earlier question"), say(Role::Assistant, "earlier-answer")];
    let agent = agent_with("Stumble.", |llm| {
        llm.model_name = strings([Model::NAME]);
        llm.model_provider = Some("openai".into());
    });
    let start = StartRun {
        history: Some(History { messages }),
        model_name: strings([Model::NAME]),
        budget: Some(proto::Budget { max_total_tokens: Some(100_000), ..Default::default() }),
        ..start(agent, "go")
    };
    attach("cities.csv", TABLE, start)
}

/// Runs that end by themselves, each with its error code.
pub fn finished() -> Vec<(StartRun, Option<ErrorCode>)> {
    let solo = |instruction| start(agent(instruction), "go");
    let flow = |edges: Vec<Edge>, first, second| {
        let flow = workflow("flow", edges).with_workflow(|flow| flow.max_iterations = Some(1));
        start(team([flow, llm("a", first), llm("b", second)]), "go")
    };
    let no_route = flow(vec![edge("START", "a"), routed("a", "b", ["on"])], "Left.", "Right.");
    let endless = vec![edge("START", "a"), routed("a", "a", ["again"]), routed("a", "b", ["done"])];
    let typed = StartRun { output_schema_json: Some(r#"{"type":"object"}"#.into()), ..solo("Left.") };
    let both = team([parallel("both", ["a", "b"]), llm("a", "Left."), llm("b", "Right.")]);
    let budget = Some(proto::Budget { max_model_calls: Some(1), ..Default::default() });
    let steps = team([sequential("root", ["a", "b"]), llm("a", "Left."), llm("b", "Right.")]);
    vec![
        (named("completed", start(both, "go")), None),
        (named("model-failed", solo("Fail.")), Some(ErrorCode::ModelFailed)),
        (named("too-long", solo("Overflow.")), Some(ErrorCode::ContextTooLong)),
        (named("cut-off", solo("Ramble.")), Some(ErrorCode::OutputLimit)),
        (named("empty", solo("Hush.")), Some(ErrorCode::EmptyOutput)),
        (named("invalid", typed), Some(ErrorCode::InvalidOutput)),
        (named("no-route", no_route), Some(ErrorCode::NoRoute)),
        (named("endless", flow(endless, "Check.", "Right.")), Some(ErrorCode::IterationLimit)),
        (named("over-budget", StartRun { budget, ..start(steps, "go") }), Some(ErrorCode::BudgetExceeded)),
    ]
}

/// A call that spent a collection: one agent is created, with a warning, and the other fails.
pub fn creation(collection_id: String) -> CreateAgentsRequest {
    let twice = strings(["local:greeting", "local:greeting"]);
    let unsound = agent_with("Left.", |llm| llm.resources = strings(["local:none"]));
    let every_kind = team([
        workflow("flow", [edge("START", "rounds"), edge("rounds", "both")]),
        looped("rounds", ["greeter"], 1),
        llm("greeter", "Greet.").with_llm(|llm| llm.resources = twice),
        parallel("both", ["steps"]),
        sequential("steps", ["teller"]),
        llm("teller", "Tell."),
    ]);
    let agents = vec![every_kind, unsound];
    CreateAgentsRequest { session_id: "created".into(), collection_id, agents, handoff_to: "team".into() }
}

/// An object that is this many levels deep.
pub fn nested(levels: usize) -> Value {
    (1..levels).fold(json!({}), |inner, _| json!({"a": inner}))
}

pub fn asker(request: &Request) -> &str {
    if request.tool_names().contains(&"create_agents") { COORDINATOR } else { request.instruction() }
}

/// Which of the words that nodes and tools say have reached this node.
fn saw(request: &Request) -> Reply {
    const WORDS: &str = "ahoy forty-two left-branch right-branch no-luck work-two earlier-answer thought-hard \
        unreviewed afterthought";
    let messages = request.messages().iter().filter(|message| message["role"] != "system");
    let sent: String = messages.map(Value::to_string).collect();
    let seen = WORDS.split(' ').filter(|word| sent.contains(word));
    seen.fold(Reply::text("saw:"), |reply, word| reply.and_text(format!(" {word}")))
}

pub fn reply(request: &Request) -> Reply {
    let ask = || Reply::call("ask", json!({}));
    let route = |reply: Reply, route| reply.and_call("choose_route", json!({"route": route}));
    let exit = |text| Reply::text(text).and_call("exit_loop", json!({}));
    let refund = |item| Reply::call(REFUND, json!({"item": item}));
    match (asker(request), request.round()) {
        (COORDINATOR, _) => coordinate(request),
        // The request with the deep schema is too deep for this model as well.
        _ if request.body.is_null() => exit("asked").and_call("ask", json!({})),
        ("Ask.", 0) => ask(),
        ("Nest.", 0) => Reply::call("ask", nested(122)),
        ("Ask." | "Nest." | "Tell.", _) => saw(request),
        ("Left.", _) => Reply::text("left-branch"),
        ("Right.", _) => Reply::text("right-branch"),
        ("Fail.", _) => Reply::error(400, "no-luck"),
        ("Overflow.", _) => Reply::error(400, "the maximum context length is 8 tokens"),
        ("Ramble.", _) => Reply::text("and so").finish_reason("length"),
        ("Hush.", _) => Reply::empty(),
        ("Greet.", 0) => Reply::call("load_skill", json!({"skill_name": "greeting"})),
        ("Gather.", 0) => Reply::call("load_skill", json!({"skill_name": "greeting"}))
            .and_call("answer", json!({}))
            .and_call(CHARGE, json!({"item": "gathered"})),
        ("Greet." | "Gather.", _) => saw(request),
        ("Pay.", 0) => refund("approved"),
        ("Pay.", 1) => refund("refused"),
        ("Pay.", 2) => Reply::call("ask", json!({"item": "answered"})),
        ("Pay.", 3) => refund("open"),
        ("Pay.", _) => Reply::text("paid"),
        ("Write.", _) => Reply::text(if request.mentions("too-short") { "draft-two" } else { "draft-one" }),
        ("Review.", _) if !request.mentions("draft-two") => Reply::text("too-short"),
        ("Review.", 0) => ask(),
        ("Review.", _) => exit("fine"),
        ("Work.", _) if !request.mentions("not-yet") => Reply::text("work-one"),
        ("Work.", 0) => ask(),
        ("Work.", _) => Reply::text("work-two"),
        ("Check.", _) if request.mentions("work-two") => route(Reply::text("good"), "done"),
        ("Check.", _) => route(Reply::text("not-yet"), "again"),
        ("Exit.", _) => exit("unreviewed"),
        ("Waver.", _) => route(route(Reply::text("either"), "l"), "r"),
        ("Point.", 0) => route(Reply::empty(), "l"),
        ("Point.", _) => Reply::text("afterthought"),
        ("Type.", 0) if !request.mentions("Here it is") => Reply::text("Here it is:\n```json\n{\"try\":1}\n```"),
        ("Type.", 0) => ask(),
        ("Type.", _) => Reply::text(r#"{"try":2}"#),
        ("Stumble.", 0) if !request.mentions("cut off") => Reply::call("ask", r#"{"a"#).finish_reason("length"),
        ("Stumble.", 0) => Reply::call("ask", "{not json}"),
        ("Stumble.", 1) => {
            let function = json!({"name": "ask", "arguments": "{}"});
            let call = json!({"index": 0, "id": "c1", "function": function, "extra_content": {"signature": "s1"}});
            Reply::reasoning("thought-hard").delta(json!({"tool_calls": [call]})).finish_reason("tool_calls")
        }
        ("Stumble.", _) => saw(request),
        (other, _) => Reply::error(400, &format!("no case has the node {other:?}")),
    }
}

fn coordinate(request: &Request) -> Reply {
    let at_once = request.mentions("hand off at once");
    match request.round() {
        0 => return Reply::call("collect_resources", json!({})),
        1 if !at_once => return Reply::call("ask", json!({})),
        _ => {}
    }
    let catalog = request.contents("tool")[0];
    let collection_id = &catalog[catalog.find("resources_").unwrap()..][.."resources_".len() + 12];
    let code = "def answer() -> str:\n    return 'forty-two'\n";
    let nodes = match at_once {
        true => json!([
            {"id": "root", "type": "sequential", "children": ["gatherer", "asker"], "description": "Gathers."},
            {
                "id": "gatherer", "type": "llm", "instruction": "Gather.",
                "resources": ["local:greeting", "local_kb:handbook", "mcp:ledger/charge"],
                "python_tools": [{"name": "answer", "description": "Answers.", "code": code, "entrypoint": "answer"}],
            },
            {"id": "asker", "type": "llm", "instruction": "Ask."},
        ]),
        false => json!([{"id": "root", "type": "llm", "instruction": "Right.", "resources": ["mcp:ledger/charge"]}]),
    };
    let agent = json!({"name": "made", "task": "Do the job.", "root_node": "root", "nodes": nodes});
    Reply::call("create_agents", json!({"collection_id": collection_id, "agents": [agent], "handoff_to": "made"}))
}
