//! Code that fails or takes too much harms only its own call. Every flood here ends by itself.

use serde_json::json;

use crate::support::{Server, python::*};

const EXECUTE: &str = "import ctypes, os, sys, tempfile, threading, time\ndef f(code: str): exec(code, globals())";

async fn limited() -> Lab {
    let limits = [("MEMORY", "200MiB"), ("OUTPUT", "100KiB"), ("DISK", "1MiB"), ("PROCESSES", "8"), ("SPARES", "0")];
    Lab::start(Server::setup().envs(limits.map(|(name, value)| (format!("HANDOFF_SANDBOX_{name}"), value)))).await
}

#[tokio::test]
async fn a_bad_function_gives_a_short_error_and_the_next_call_works() {
    let lab = limited().await;
    let cases: &[(&str, &[&str])] = &[
        ("print('so far'); 1 / 0", &["ZeroDivisionError: division by zero", "line 2: def f(", "stdout: so far"]),
        ("raise ValueError('x' * 50_000)", &["ValueError: xxx"]),
        ("def g(): g()\ng()", &["RecursionError"]),
        ("input()", &["EOFError"]),
        ("sys.exit(3)", &["exit(3)"]),
        ("os._exit(0)", &["exited with status 0"]),
        ("ctypes.string_at(0)", &["crashed", "SIGSEGV"]),
        ("os.write(3, b'nonsense\\n')", &["descriptor"]),
        ("os.fork()", &["no subprocesses"]),
        ("bytearray(300 << 20)", &["HANDOFF_SANDBOX_MEMORY"]),
        ("for _ in range(2000): print('x' * 1000)", &["HANDOFF_SANDBOX_OUTPUT"]),
        ("open('big', 'wb').write(bytes(2 << 20))", &["HANDOFF_SANDBOX_DISK"]),
        ("for n in range(4): open(f'part{n}', 'wb').write(bytes(500_000))", &["HANDOFF_SANDBOX_DISK"]),
        (
            "held = [tempfile.TemporaryFile(buffering=0) for _ in range(4)]\n\
             for file in held: file.write(bytes(500_000))\ntime.sleep(25)",
            &["HANDOFF_SANDBOX_DISK"],
        ),
        ("for n in range(4200): open(str(n), 'w').close()", &["more than 4096 files"]),
        ("for _ in range(300): os.mkdir('d' * 20); os.chdir('d' * 20)", &["nested folders"]),
        (
            "for _ in range(12): threading.Thread(target=time.sleep, args=[25]).start()\ntime.sleep(25)",
            &["HANDOFF_SANDBOX_PROCESSES"],
        ),
    ];
    let calls = cases.iter().map(|(code, _)| *code).chain(["pass"]).map(|code| call("f", json!({"code": code})));
    let events = lab.server.run(calling([tool(EXECUTE)], calls)).await;
    let results = results(&events);
    for (result, (_, words)) in results.iter().zip(cases) {
        assert_error(result, words);
    }
    assert_eq!(results[cases.len()], json!({"result": null}));
    assert!(crate::support::events::events_of!(events, Artifact).is_empty());
    assert_error(&lab.call("def f(): return 'x' * 200_000", json!({})).await, &["HANDOFF_SANDBOX_OUTPUT"]);
    lab.nothing_is_left().await;
}

#[tokio::test]
async fn a_bad_program_gives_a_short_error() {
    let lab = limited().await;
    let hold = "python3 -c 'import time; held = b\"x\" * (80 << 20); time.sleep(25)'";
    let cases: &[(&str, &[&str])] = &[
        ("echo so far; echo why >&2; exit 3", &["status 3", "stdout: so far", "stderr: why"]),
        ("exec python3 -c 'import ctypes; ctypes.string_at(0)'", &["crashed", "SIGSEGV"]),
        ("yes | head -c 2000000", &["HANDOFF_SANDBOX_OUTPUT"]),
        ("head -c 2000000 /dev/zero > big", &["HANDOFF_SANDBOX_DISK"]),
        ("for n in $(seq 30); do sleep 25 & done; wait", &["HANDOFF_SANDBOX_PROCESSES"]),
        (&format!("for n in 1 2 3; do {hold} & done; wait"), &["HANDOFF_SANDBOX_MEMORY"]),
    ];
    for (code, words) in cases {
        assert_error(&lab.run_code("bash", code).await, words);
    }
    lab.nothing_is_left().await;
}

#[tokio::test]
async fn code_that_never_ends_is_stopped() {
    let setup = Server::setup().env("HANDOFF_SANDBOX_TIMEOUT", "4s").env("HANDOFF_SANDBOX_SPARES", "0");
    let lab = Lab::start(setup).await;
    let endless = "import signal, time\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\nwhile True: time.sleep(0.01)";
    let (in_call, at_load, in_program) = tokio::join!(
        lab.call("def f():\n    while True: pass", json!({})),
        lab.problems([tool(endless)]),
        lab.run(running([json!({"code": endless, "timeout": 1}), json!({"code": endless, "timeout": 300})])),
    );
    assert_error(&in_call, &["after 4s", "HANDOFF_SANDBOX_TIMEOUT"]);
    assert!(at_load[0].message.contains("while loading, the code was stopped after 4s"), "{at_load:?}");
    assert_error(&in_program[0], &["after 1s"]);
    assert_error(&in_program[1], &["after 4s"]);
    lab.nothing_is_left().await;
}

#[tokio::test]
async fn too_many_tools_are_refused_without_loading_any() {
    let lab = Lab::start(Server::setup().env("HANDOFF_MAX_TOOLS", "2")).await;
    let problems = lab.problems(["a", "b", "c"].map(|name| named_tool(name, "1 / 0"))).await;
    assert!(matches!(&problems[..], [only] if only.message.contains("HANDOFF_MAX_TOOLS")), "{problems:?}");
}
