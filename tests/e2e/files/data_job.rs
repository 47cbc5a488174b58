//! A whole job on data, from the command line: files in, code that is fixed and run again, a chart out, a follow-up.

use std::fs;

use super::*;

const TEAM: &str = "
name: analysis
task: Answer the user's question about the data, with a chart.
root_node: steps
nodes:
  - {id: steps, type: sequential, children: [analyst, writer]}
  - {id: analyst, type: llm, instruction: Analyse with code., resources: ['veadk_tool:run_code']}
  - {id: writer, type: llm, instruction: Explain the findings.}
";

const WRITE_AND_RUN: &str = r#"
import csv, os
rows = list(csv.reader(open('sales.csv')))
csv.writer(open('sales.csv', 'w'), lineterminator='\n').writerows(r for r in rows if r[1] in ('region', 'North'))
os.makedirs('tools'); os.makedirs('charts')
open('tools/load.py', 'w').write("import csv\nrows = [int(r['sales']) for r in csv.DictReader(open('sales.csv'))]\n")
open('scratch.txt', 'w').write('notes')
"#;

const DRAW: &str = "
import os
from tools.load import rows
from matplotlib.figure import Figure
figure = Figure(figsize=(2, 2)); figure.subplots().plot(rows); figure.savefig('charts/north.png')
os.remove('scratch.txt')
print(len(rows), sum(rows))";

#[tokio::test]
async fn code_is_written_fixed_and_run_again_and_its_chart_comes_out() {
    let python = |code: &str| Reply::call("run_code", json!({"code": code}));
    let model = Model::script([
        python(WRITE_AND_RUN),
        python(DRAW),
        Reply::call("run_code", json!({"language": "bash", "code": "sed -i \"s/'sales'/'revenue'/\" tools/load.py"})),
        python(DRAW),
        read("charts/north.png"),
        Reply::text("North made 92,500 in six months; see charts/north.png."),
        Reply::text("North grows steadily."),
        python("from tools.load import rows; print(max(rows))"),
        Reply::text("The best month made 19,000."),
        read("sales.csv"),
        Reply::text("June was best."),
    ])
    .await;
    let sales = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/chart/sales.csv");
    let setup = Server::setup().model(&model).env("HANDOFF_SANDBOX_TIMEOUT", "80s").file("team.yaml", TEAM);
    let run = async |more: &[&str]| {
        let output = setup.cli(["run", "--blueprint", "team.yaml", "--session", "s"].iter().chain(more)).await;
        assert_eq!(output.code, Some(0), "{}", output.stderr);
    };
    run(&["Chart the North's revenue", "--attach", sales, "--out", "out"]).await;
    run(&["Which month was best?", "--out", "later"]).await;

    assert!(model.request(0).mentions("2026-01,South,9500"));
    assert_error(&last_result(&model.request(2)), &["KeyError: 'sales'"]);
    let drawn = last_result(&model.request(4));
    assert_eq!((&drawn["stdout"], &drawn["removed"]), (&json!("6 92500\n"), &json!(["scratch.txt"])), "{drawn}");
    let chart = fs::read(setup.path("out/charts/north.png")).unwrap();
    assert_eq!(model.request(5).images(), [format!("data:image/png;base64,{}", BASE64_STANDARD.encode(chart))]);

    let writer = model.request(6);
    assert_eq!(writer.tool_names(), ["read_file"]);
    assert!(writer.mentions("and changed since") && writer.mentions("charts/north.png ("));
    assert!(writer.mentions("2026-01,North") && !writer.mentions("South") && !writer.mentions("scratch.txt"));

    let files = walkdir::WalkDir::new(setup.path("out")).sort_by_file_name().into_iter().flatten();
    let files: Vec<_> = files.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect();
    assert_eq!(files, ["out/charts/north.png", "out/sales.csv", "out/tools/load.py"].map(|path| setup.path(path)));
    assert!(fs::read_to_string(setup.path("out/tools/load.py")).unwrap().contains("'revenue'"));

    assert_eq!(last_result(&model.request(8))["stderr"], "");
    assert_eq!(last_result(&model.request(10))["content"], fs::read_to_string(setup.path("out/sales.csv")).unwrap());
    assert_eq!(fs::read_dir(setup.path("later")).unwrap().count(), 0);
}
