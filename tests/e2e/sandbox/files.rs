//! Files in and out of the working folder.

use std::{fs, path::Path};

use serde_json::json;

use crate::support::{Model, Reply, Server, events::events_of, proto::StartRun, python::*};

const EXECUTE: &str = "import os\nfrom pathlib import Path
def f(code: str):
    exec(code)
    return {name: Path(name).read_text() for name in sorted(os.listdir()) if os.path.isfile(name)}";

fn executing(statements: &[&str]) -> StartRun {
    calling([tool(EXECUTE)], statements.iter().map(|code| call("f", json!({"code": code}))))
}

#[tokio::test]
async fn attachments_come_in_and_written_files_become_artifacts() {
    let lab = Lab::start(Server::setup()).await;
    let statements = [
        "Path('out.txt').write_text(Path('销售 1.csv').read_text().upper())",
        "pass",
        "Path('out.txt').write_text('A,C')",
        "os.remove('销售 1.csv'); os.mkdir('deep'); Path('deep/note.md').write_text('n')",
        "Path('half.txt').write_text('h'); 1 / 0",
        "Path(os.environ['TMPDIR'], 'scratch.txt').write_text('s')",
    ];
    let start = StartRun { attachments: vec![attachment("销售 1.csv", "a,b")], ..executing(&statements) };
    let events = lab.server.run(start).await;
    let results = results(&events);

    let first = json!({"销售 1.csv": "a,b", "out.txt": "A,B"});
    assert_eq!(results[0], json!({"result": first, "files": [{"name": "out.txt", "size": 3}]}));
    assert_eq!(results[1], first);
    assert_eq!(results[2]["files"], json!([{"name": "out-2.txt", "size": 3, "written_as": "out.txt"}]));
    assert_eq!(results[3]["files"], json!([{"name": "note.md", "size": 1, "written_as": "deep/note.md"}]));
    assert_eq!(results[3]["removed"], json!(["销售 1.csv"]));
    assert_error(&results[4], &["ZeroDivisionError"]);
    assert_eq!(results[5], json!({"out.txt": "A,C"}));

    let announced: Vec<_> = events_of!(events, Artifact).iter().map(|artifact| artifact.name.as_str()).collect();
    assert!(announced.ends_with(&["out.txt", "out-2.txt", "note.md"]), "{announced:?}");
    let session_id = events.started().session_id.clone();
    assert_eq!(lab.artifact(&session_id, "out.txt").await, b"A,B");
    let later = StartRun { session_id, ..running([json!({"language": "bash", "code": "cat out-2.txt"})]) };
    assert_eq!(lab.run(later).await[0]["stdout"], "A,C");
    assert_eq!(lab.run(executing(&["pass"])).await, [json!({})]);
}

#[tokio::test]
async fn files_past_a_limit_are_named() {
    let lab = Lab::start(Server::setup().env("HANDOFF_SANDBOX_FILES", "2").env("HANDOFF_SANDBOX_DISK", "1000")).await;
    let attachments = vec![attachment("old.txt", [b'o'; 600]), attachment("new.txt", [b'n'; 600])];
    let results = lab.run(StartRun { attachments, ..executing(&["for n in 'abc': Path(n).touch()"]) }).await;
    assert_eq!(results[0]["files"], json!([{"name": "a", "size": 0}, {"name": "b", "size": 0}]));
    assert_eq!(
        results[0]["warnings"],
        json!([
            "these files did not fit in the working folder (HANDOFF_SANDBOX_DISK): old.txt",
            "one call saves 2 files (HANDOFF_SANDBOX_FILES), so these were not: c",
        ])
    );
}

/// Confined code cannot make links or special files at all, so this checks the second line of defence.
#[tokio::test]
async fn links_and_special_files_never_lead_the_server_outside() {
    let setup = Server::setup().env("HANDOFF_SANDBOX", "unconfined").env("HANDOFF_SANDBOX_SPARES", "0");
    let lab = Lab::start(setup.file("outside/secret.txt", "secret")).await;
    let outside = lab.server.setup.path("outside");
    let code = "import os
def f(outside: str):
    os.symlink(f'{outside}/secret.txt', 'soft.txt')
    os.link(f'{outside}/secret.txt', 'hard.txt')
    os.symlink(outside, 'folder')
    os.mkfifo('pipe')
    os.remove('in.txt')
    os.symlink(f'{outside}/secret.txt', 'in.txt')
    os.symlink(f'{outside}/planted.txt', 'next.txt')
def g(): open('next.txt', 'w').write('next')";
    let arguments = json!({"outside": outside});
    let calls = [call("f", arguments.clone()), call("g", json!({})), call("f", arguments)];
    let start = calling([tool(code), named_tool("g", code)], calls);
    let results = lab.run(StartRun { attachments: vec![attachment("in.txt", "in")], ..start }).await;

    let warning =
        "links, special files and hidden files are not saved: folder, hard.txt, in.txt, next.txt, pipe, soft.txt";
    assert_eq!(results[0], json!({"result": null, "warnings": [warning]}));
    assert_eq!(results[1]["files"], json!([{"name": "next.txt", "size": 4}]));
    assert_error(&results[2], &["FileExistsError", "next.txt"]);
    lab.nothing_is_left().await;
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(outside.join("secret.txt")).unwrap(), "secret");
}

#[tokio::test]
async fn the_standard_library_and_numpy_work_inside() {
    let lab = Lab::start(Server::setup()).await;
    let code =
        "import datetime, getpass, mimetypes, os, shutil, sqlite3, ssl, tarfile, tempfile, uuid, zipfile, zoneinfo
import numpy
def f():
    with tempfile.TemporaryDirectory() as folder:
        with sqlite3.connect(f'{folder}/a.db') as database:
            database.execute('create table t (a)')
        shutil.copy2('in.txt', folder)
        shutil.copytree(folder, f'{folder}/copy')
        shutil.unpack_archive(shutil.make_archive(f'{folder}/a', 'gztar', f'{folder}/copy'), f'{folder}/again')
        zipfile.ZipFile(f'{folder}/a.zip', 'w').write('in.txt')
        shutil.move(f'{folder}/again/in.txt', 'copied.txt')
    offset = datetime.datetime(2026, 1, 1, tzinfo=zoneinfo.ZoneInfo('Asia/Shanghai')).utcoffset()
    solved = numpy.linalg.solve(numpy.eye(2) * 2, [2, 4])
    return [offset.seconds, mimetypes.guess_type('a.png')[0], len(uuid.uuid4().hex), solved, numpy.int64(3)]";
    let start = calling([tool(code)], [call("f", json!({}))]);
    let results = lab.run(StartRun { attachments: vec![attachment("in.txt", "in")], ..start }).await;
    let value = json!([28800, "image/png", 32, [1.0, 2.0], 3]);
    assert_eq!(results[0], json!({"result": value, "files": [{"name": "copied.txt", "size": 2}]}));
}

#[tokio::test]
async fn the_example_team_turns_an_attached_csv_into_a_chart() {
    let model = Model::script([
        Reply::call("describe_table", json!({"file": "sales.csv"})),
        Reply::text("Plot revenue by month, with a line for each region."),
        Reply::call(
            "draw_chart",
            json!({"file": "sales.csv", "x": "month", "y": "revenue", "series": "region", "title": "Revenue by region"}),
        ),
        Reply::text("North leads; see chart.png."),
    ])
    .await;
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/chart");
    let (team, sales) = (example.join("team.yaml"), example.join("sales.csv"));
    let (team, sales) = (team.to_str().unwrap(), sales.to_str().unwrap());
    let setup = Server::setup().model(&model).env("HANDOFF_SANDBOX_TIMEOUT", "80s");
    let output =
        setup.cli(["run", "Chart revenue by region", "--blueprint", team, "--attach", sales, "--out", "."]).await;

    assert_eq!((output.code, output.stdout.trim()), (Some(0), "North leads; see chart.png."), "{}", output.stderr);
    assert_eq!(model.request(1).tool_results()[0]["rows"], 18);
    let drawn = model.request(3).tool_results().remove(0);
    assert_eq!(drawn["result"]["totals"]["North"], 92_500, "{drawn}");
    assert_eq!(drawn["files"][0]["name"], "chart.png");
    let chart = fs::read(setup.path("chart.png")).unwrap();
    assert!(chart.starts_with(b"\x89PNG") && chart.len() > 10_000);
}
