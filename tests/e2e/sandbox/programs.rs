//! Skill scripts and `run_code`.

use serde_json::{Value, json};

use crate::support::{Server, proto::StartRun, python::*, server::Setup};

async fn with_skill(files: &[(&str, &str)]) -> Lab {
    let manifest = |name| format!("---\nname: {name}\ndescription: A skill.\n---\nRun the scripts.\n");
    let setup =
        Server::setup().file("skills/kit/SKILL.md", manifest("kit")).file("skills/other/SKILL.md", manifest("other"));
    let add = |setup: Setup, (path, text): &(&str, &str)| setup.file(format!("skills/kit/{path}"), text);
    Lab::start(files.iter().fold(setup, add).flag("--skills-dir", "skills")).await
}

fn scripts(paths: &[&str], arguments: Value) -> StartRun {
    let arguments = |path| json!({"skill_name": "kit", "file_path": path, "args": arguments});
    binding("local:kit", paths.iter().map(|path| call("run_skill_script", arguments(path))))
}

#[tokio::test]
async fn scripts_of_each_language_get_their_arguments_as_text() {
    let files = [
        (
            "scripts/a.py",
            "import sys\nfrom beside import join\nfrom lib.word import WORD\nprint(join([WORD, *sys.argv[1:]]))",
        ),
        ("scripts/b.sh", "words=(\"$(cat \"$(dirname \"$0\")/../word.txt\")\" \"$@\"); IFS='|'; echo \"${words[*]}\""),
        (
            "scripts/windows.sh",
            "\u{feff}#!/bin/sh\r\nif true; then\r\n  echo \"$(cat \"$SKILL_DIR/word.txt\")|$1|$2\"\r\nfi\r\n",
        ),
        ("scripts/bare", "#!/usr/bin/env python3\nimport sys\nprint('|'.join(['kit', *sys.argv[1:]]))"),
        (
            "scripts/c.mjs",
            "import {execSync} from 'node:child_process'; import {readFile} from 'node:fs/promises';
             const word = await readFile(new URL('../word.txt', import.meta.url), 'utf8');
             console.log([execSync('cat', {input: word}), ...process.argv.slice(2)].join('|'))",
        ),
        ("scripts/beside.py", "join = '|'.join"),
        ("lib/word.py", "WORD = 'kit'"),
        ("word.txt", "kit"),
    ];
    let lab = with_skill(&files).await;
    let paths = ["scripts/a.py", "scripts/b.sh", "scripts/windows.sh", "scripts/bare", "scripts/c.mjs", "word.txt"];
    let results = lab.run(scripts(&paths, json!(["$(echo no); 'x' *", "--名"]))).await;
    for (result, path) in results.iter().zip(&paths[..5]) {
        assert_eq!(*result, json!({"exit_code": 0, "stdout": "kit|$(echo no); 'x' *|--名\n", "stderr": ""}), "{path}");
    }
    assert_error(&results[5], &["word.txt is not a Python, shell or JavaScript script"]);
}

#[tokio::test]
async fn a_script_works_on_the_sessions_files_and_cannot_touch_skills() {
    let files = [
        ("sort.sh", "sort in.txt > sorted.txt; echo 'two problems' > /dev/stderr; exit 1"),
        ("change.sh", "echo changed > \"$SKILL_DIR/SKILL.md\""),
        ("peek.sh", "cat \"$1\""),
    ];
    let lab = with_skill(&files).await;
    let start = scripts(&files.map(|(path, _)| path), json!([lab.server.setup.path("skills/other/SKILL.md")]));
    let events = lab.server.run(StartRun { attachments: vec![attachment("in.txt", "b\na\n")], ..start }).await;
    let results = results(&events);
    assert_error(&results[0], &["status 1", "stderr: two problems", "saved files: sorted.txt"]);
    assert_eq!(lab.artifact(&events.started().session_id, "sorted.txt").await, b"a\nb\n");
    assert_error(&results[1], &["Permission denied"]);
    assert_error(&results[2], &["Permission denied"]);
}

#[tokio::test]
async fn run_code_runs_python_and_everyday_shell() {
    let lab = Lab::start(Server::setup()).await;
    let shell = "set -e; cd \"$(mktemp -d)\"; mkdir -p a/b; touch a/b/c; echo 2 > a/n; cp -a a d; chmod +x d/n; mv d e
        tar czf e.tgz e; rm -r e; tar xzf e.tgz; sed -i s/2/3/ e/n; ls -l > /dev/null
        timeout 0.1 sleep 20 || echo \"timed out: $?\"
        diff <(find e -type f | sort | xargs cat | awk '{print $1 + 1}') - <<< 4 && echo same";
    let results = lab
        .run(running([
            json!({"code": "import subprocess\nprint(subprocess.getoutput('echo 你好'))\nopen('a.txt', 'w').write('a')"}),
            json!({"language": "Bash", "code": shell, "exec_dir": "/tmp"}),
            json!({"language": "python", "code": "x = 1\nx / 0"}),
            json!({"language": "cobol", "code": ""}),
            json!({"code": "", "timeout": 0}),
        ]))
        .await;
    let files = json!([{"name": "a.txt", "size": 1}]);
    assert_eq!(results[0], json!({"exit_code": 0, "stdout": "你好\n", "stderr": "", "files": files}));
    assert_eq!(results[1], json!({"exit_code": 0, "stdout": "timed out: 124\nsame\n", "stderr": ""}));
    assert_error(&results[2], &["status 1", "line 2", "ZeroDivisionError"]);
    assert_error(&results[3], &["python3 or bash", "cobol"]);
    assert_error(&results[4], &["timeout must be"]);
}
