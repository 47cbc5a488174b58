//! Times `CollectResources` over gRPC on folders of 5,000 and 50,000 skills.
//!
//! `cargo bench --bench collect [-- COUNT...]`
#![allow(clippy::unwrap_used)]

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use proto::{CollectResourcesRequest, delegation_service_client::DelegationServiceClient};

mod proto {
    #![allow(clippy::all, dead_code)]
    tonic::include_proto!("handoff.v1");
}

const CALLS: usize = 500;
const KEYWORDS: [&str; 5] = ["pdf forms", "quarterly report", "销售周报", "chart", "translation"];
const WORDS: &str = "pdf form report chart table translate summary invoice review deploy test schema query image audio \
                     email calendar contract budget forecast quarterly release notes slides sheet when the user asks to \
                     create edit analyse convert with from and 销售 周报 数据 生成 文档 图片 翻译 合同";

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let given: Vec<usize> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    println!("| Skills | First call | Warm median | Warm p99 | Memory after the first | Each snapshot |");
    println!("|--:|--:|--:|--:|--:|--:|");
    for count in if given.is_empty() { vec![5_000, 50_000] } else { given } {
        measure(count).await;
    }
}

async fn measure(count: usize) {
    let folder = tempfile::tempdir().unwrap();
    write_skills(&folder.path().join("skills"), count);
    let (server, address) = serve(folder.path());
    let mut client = DelegationServiceClient::connect(format!("http://{address}")).await.unwrap();
    let mut collect = async || {
        let skill_hub_keywords = KEYWORDS.map(str::to_owned).into();
        let started = Instant::now();
        let response =
            client.collect_resources(CollectResourcesRequest { skill_hub_keywords, ..Default::default() }).await;
        let took = started.elapsed();
        let local = response.unwrap().into_inner().sources.remove(0);
        assert_eq!((local.count + local.omitted) as usize, count, "{}", local.message);
        took
    };

    let first = collect().await;
    let before = resident_kib(&server);
    let mut times: Vec<Duration> = Vec::new();
    for _ in 0..CALLS {
        times.push(collect().await);
    }
    times.sort();
    let (median, tail) = (times[CALLS / 2], times[CALLS * 99 / 100]);
    let each = resident_kib(&server).saturating_sub(before) / CALLS;
    println!("| {count} | {first:.0?} | {median:.1?} | {tail:.1?} | {} MiB | {each} KiB |", before / 1024);
}

/// Like public skills: descriptions of about 170 characters, and a third that break the specification.
fn write_skills(root: &Path, count: usize) {
    let words: Vec<&str> = WORDS.split_whitespace().collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut pick = |count: usize| (0..count).map(|_| words[rng.usize(..words.len())]).collect::<Vec<_>>().join(" ");
    let body = "Do one step, then check it.\n".repeat(140);
    for number in 0..count {
        let folder = root.join(format!("skill-{number}"));
        let name = if number % 3 == 0 { format!("{} {number}", pick(2)) } else { format!("skill-{number}") };
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("SKILL.md"), format!("---\nname: {name}\ndescription: {}\n---\n{body}", pick(27)))
            .unwrap();
    }
}

/// Each call makes a new session, in the default kind of store.
fn serve(folder: &Path) -> (Server, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_handoff"));
    command.args(["serve", "--listen", "127.0.0.1:0", "--store", "sqlite:store.db", "--skills-dir", "skills"]);
    command.env_clear().current_dir(folder).stdout(Stdio::piped()).stderr(Stdio::null());
    command.envs([("HANDOFF_SKILL_HUB_URL", "off"), ("HANDOFF_IAM_FILE", "none"), ("HANDOFF_SOURCE_TIMEOUT", "5m")]);
    let mut server = Server(command.spawn().unwrap());
    let mut line = String::new();
    BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (server, line.trim().strip_prefix("listening on ").unwrap().to_owned())
}

fn resident_kib(server: &Server) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", server.0.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}
