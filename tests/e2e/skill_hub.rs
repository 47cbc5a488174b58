//! The public Skill Hub, its archives and the download cache.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::support::{
    Model, Server,
    cloud::{Answer, Cloud, Provider},
    eventually,
    hub::{Hub, skill_md, zip},
    proto::SourceStatus,
    server::Setup,
    skills::*,
};

async fn setup() -> (Hub, Model, Setup) {
    let (hub, model) = (Hub::start().await, puppet().await);
    let setup = Server::setup().model(&model).envs(hub.env()).env("HANDOFF_SKILL_CACHE_DIR", "cache");
    (hub, model, setup)
}

fn cached(server: &Server) -> Vec<PathBuf> {
    fs::read_dir(server.setup.path("cache")).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test]
async fn searches_and_downloads_match_the_official_clients() {
    let (cloud, model) = (Cloud::start(Provider::Volcengine).await, puppet().await);
    let setup = Server::setup().model(&model).env("HANDOFF_SKILL_HUB_URL", &cloud.url);
    let sent = |index: usize| cloud.requests()[index].url.replace(&cloud.url["http://".len()..], "skills.volces.com");
    for name in ["search_items_key", "search_lowercase_keys", "duplicate_across_keywords", "search"] {
        let (case, server) = (cloud.case("skill-hub-public", name), setup.clone().start().await);
        cloud.replay(&case);
        let keywords = case["input"]["keywords"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
        let found = collect(&server, &keywords.collect::<Vec<_>>()).await;

        let expected = case["client_result"]["resources"].as_array().unwrap();
        assert_eq!(found.skills().len(), expected.len(), "{name}");
        for expected in expected {
            let resource = found.resource(expected["ref"].as_str().unwrap());
            let fields = json!([resource.name, resource.source, resource.version]);
            assert_eq!(fields, json!([expected["name"], expected["source"], expected["version"]]));
            assert!(expected["description"] == "" || expected["description"] == resource.description);
        }
        if name == "search" {
            assert_eq!(sent(4), case["exchanges"][0]["request"]["url"]);
            assert_has(found.note("no-slug"), "skipped");
            let download = cloud.case("skill-hub-public", "download");
            cloud.replay(&download);
            found.bind(&server, &["skill_hub:acme/demo skill"]).await;
            assert_eq!(sent(5), download["exchanges"][0]["request"]["url"]);
            assert_eq!(found.call(&server, &[load("Demo Skill")]).await[0]["instructions"], "Say hello.");
        }
    }
}

#[tokio::test]
async fn the_references_own_variables_redirects_and_errors_under_200_are_honoured() {
    let (cloud, model) = (Cloud::start(Provider::Volcengine).await, puppet().await);
    cloud.on("/find", |_| Answer::error("AccessDenied", "go away"));
    cloud.on("/get/acme/a", |_| Answer::bytes("").status(302).header("location", "/cdn/a.zip"));
    cloud.on("/cdn/a.zip", |_| Answer::bytes(zip([("SKILL.md", skill_md("a", "D."))])));
    let setup = Server::setup().model(&model).env("FINDSKILL_SEARCH_URL", format!("{}/find", cloud.url));
    let server = setup.env("FINDSKILL_DOWNLOAD_URL", format!("{}/get/", cloud.url)).start().await;

    assert_has(&collect(&server, &["a"]).await.source("skill_hub:public").message, "go away");
    assert_eq!(call_saved(&server, &["skill_hub:acme/a"], &[load("a")]).await[0]["instructions"], "Instructions of a.");
}

#[tokio::test]
async fn a_failed_or_slow_keyword_costs_only_its_own_hits() {
    let (hub, _model, setup) = setup().await;
    hub.add("acme/report", "report-writer", "Writes reports.");
    let server = setup.env("HANDOFF_SOURCE_TIMEOUT", "4s").start().await;

    let found = collect(&server, &[Hub::FAILING, "report", Hub::HANGING]).await;
    assert_eq!(found.skills(), ["skill_hub:acme/report"]);
    assert_eq!(found.source("skill_hub:public").status(), SourceStatus::Ok);
    assert_has(found.note(Hub::FAILING), "HTTP 500");
    assert_has(found.note(Hub::HANGING), "HANDOFF_SOURCE_TIMEOUT");

    collect(&server, &[Hub::FAILING, "report"]).await;
    assert_eq!(hub.searches(), [Hub::FAILING, Hub::FAILING, Hub::HANGING, "report"], "only successes are kept");
}

#[tokio::test]
async fn only_what_is_bound_is_downloaded_and_only_once() {
    let (hub, _model, setup) = setup().await;
    hub.add("acme/report", "report", "Writes reports.");
    hub.add("acme/unused", "unused", "Also writes reports.");
    let mut server = setup.start().await;

    let collections = join_all((0..8).map(|_| collect(&server, &["report"]))).await;
    let gate = hub.hold_downloads();
    let creating = join_all(collections.iter().map(|found| found.bind(&server, &["skill_hub:acme/report"])));
    tokio::join!(creating, async {
        eventually("a download", async || !hub.downloads().is_empty()).await;
        gate.open();
    });
    assert_eq!((hub.searches().len(), hub.downloads()), (1, vec!["acme/report".to_owned()]));

    server.restart().await;
    call_saved(&server, &["skill_hub:acme/report"], &[load("report")]).await;
    assert_eq!(hub.downloads().len(), 1);

    hub.publish("acme/report", "report", "D.", Some("2"), zip([("SKILL.md", skill_md("newer", "D."))]));
    server.restart().await;
    let results = call_saved(&server, &["skill_hub:acme/report"], &[load("report")]).await;
    assert_eq!(results[0]["instructions"], "Instructions of newer.");
}

#[tokio::test]
async fn another_server_runs_an_agent_without_its_source() {
    let (hub, _model, setup) = setup().await;
    hub.add("acme/report", "report", "Writes reports.");
    let first = setup.clone().start().await;
    let found = collect(&first, &["report"]).await;
    found.bind(&first, &["skill_hub:acme/report"]).await;

    let second = setup.env("HANDOFF_SKILL_HUB_URL", "off").env("HANDOFF_SKILL_CACHE_DIR", "empty").start().await;
    assert_eq!(found.call(&second, &[load("report")]).await[0]["instructions"], "Instructions of report.");
}

#[tokio::test]
async fn the_cache_is_bounded_and_outlives_torn_writes() {
    let (hub, _model, setup) = setup().await;
    for name in ["a", "b", "c"] {
        let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(4000).collect();
        let archive = zip([("SKILL.md", skill_md(name, "D.").into_bytes()), ("noise", noise)]);
        hub.publish(name, name, "D.", Some("1"), archive);
    }
    let setup = setup.file("cache/left.partial-skill", "half").file("cache/notes.txt", "not the cache's");
    let long_ago = SystemTime::now() - Duration::from_secs(3600);
    fs::File::open(setup.path("cache/left.partial-skill")).unwrap().set_modified(long_ago).unwrap();
    let mut server = setup.env("HANDOFF_SKILL_CACHE_BYTES", "10KiB").start().await;

    for name in ["a", "b", "c"] {
        call_saved(&server, &[&format!("skill_hub:{name}")], &[load(name)]).await;
    }
    assert_eq!(cached(&server).len(), 3, "two skills and the file that is not the cache's");
    assert!(server.setup.path("cache/notes.txt").exists());

    for path in cached(&server) {
        fs::File::options().write(true).open(path).unwrap().set_len(1000).unwrap();
    }
    server.restart().await;
    assert_eq!(call_saved(&server, &["skill_hub:c"], &[load("c")]).await[0]["instructions"], "Instructions of c.");
    assert_eq!(hub.downloads(), ["a", "b", "c", "c"]);
}

#[tokio::test]
async fn a_cache_that_cannot_be_written_stops_nothing() {
    let (hub, _model, setup) = setup().await;
    hub.add("a", "a", "D.");
    let server = setup.file("cache", "a file in the folder's place").start().await;
    assert_eq!(call_saved(&server, &["skill_hub:a"], &[load("a")]).await[0]["instructions"], "Instructions of a.");
}

#[tokio::test]
async fn the_references_archives_load_unless_they_are_unsafe_or_hold_no_skill() {
    let (hub, _model, setup) = setup().await;
    let server = setup.start().await;
    let vectors: Value = serde_json::from_str(include_str!("../data/vectors/skill-archives.json")).unwrap();
    for case in vectors["cases"].as_array().unwrap() {
        let name = case["name"].as_str().unwrap();
        let archive = BASE64_STANDARD.decode(case["input"]["zip_base64"].as_str().unwrap()).unwrap();
        hub.publish(name, name, "D.", Some("1"), archive);
        let (found, reference) = (collect(&server, &[name]).await, format!("skill_hub:{name}"));
        let refusal = match name {
            "no_skill_file" | "empty_archive" => Some("no SKILL.md"),
            "no_description" => Some("no description"),
            "parent_path_member" | "absolute_path_member" => Some("leaves its folder"),
            _ => None,
        };
        if let Some(reason) = refusal {
            assert_has(found.problem(&server, &[&reference]).await, reason);
            continue;
        }
        let warnings = found.bind(&server, &[&reference]).await.warnings;
        let mended = name.starts_with("name_") || matches!(name, "no_name" | "description_1025_chars");
        assert_eq!(warnings.iter().any(|warning| warning.message.contains("was loaded, but")), mended, "{name}");
        if let Some(files) = case["client_result"]["files"].as_array() {
            let results = found.call(&server, &[load(name), read(name, "SKILL.md")]).await;
            assert_eq!(results[0]["files"], json!(files[1..]), "{name}");
            let declared = case["client_result"]["cache_path"].as_str().unwrap().rsplit('/').next().unwrap();
            assert_has(&results[1]["content"], &format!("name: {declared}"));
        }
    }
}

#[tokio::test]
async fn zips_from_macos_and_windows_give_the_same_skill() {
    let (hub, _model, setup) = setup().await;
    let manifest = skill_md("a", "D.");
    let mac = [
        ("__MACOSX/._SKILL.md", "\0\x05"),
        ("__MACOSX/SKILL.md", "\0\x05"),
        ("repo/skills/a/.DS_Store", "\0"),
        ("repo/skills/a/SKILL.md", &manifest),
        ("repo/skills/a/参考/._SKILL.md", "\0\x05"),
        ("repo/skills/a/参考/SKILL.md", "Inner."),
    ];
    let mut unflagged = zip(mac);
    let headers = unflagged.windows(4).enumerate().filter_map(|(at, bytes)| match bytes {
        b"PK\x03\x04" => Some(at + 7),
        b"PK\x01\x02" => Some(at + 9),
        _ => None,
    });
    // Finder writes UTF-8 names without the flag that says so.
    headers.collect::<Vec<_>>().into_iter().for_each(|flags| unflagged[flags] &= !8);
    hub.publish("mac", "mac", "D.", None, unflagged);
    let crlf = format!("\u{feff}{}", manifest.replace('\n', "\r\n"));
    let windows = [("a\\", ""), ("a\\Skill.MD", &crlf), ("a\\Thumbs.db", "\0"), ("a\\参考\\SKILL.md", "Inner.")];
    hub.publish("windows", "windows", "D.", None, zip(windows));
    let server = setup.start().await;

    for name in ["mac", "windows"] {
        let calls = [load(name), read(name, "参考/SKILL.md")];
        let results = call_saved(&server, &[&format!("skill_hub:{name}")], &calls).await;
        assert_eq!(results[0]["instructions"], "Instructions of a.");
        assert_eq!((&results[0]["files"], &results[1]["content"]), (&json!(["参考/SKILL.md"]), &json!("Inner.")));
    }
}

#[tokio::test]
async fn bad_archives_fail_the_blueprint_and_are_not_cached() {
    let (hub, _model, setup) = setup().await;
    let with = |files: &[(&str, Vec<u8>)]| zip([&[("SKILL.md", skill_md("a", "D.").into_bytes())], files].concat());
    let mut understated = with(&[("zeros", vec![0; 200_000])]);
    for at in 0..understated.len() - 4 {
        if understated[at..at + 4] == 200_000_u32.to_le_bytes() {
            understated[at..at + 4].copy_from_slice(&10_u32.to_le_bytes());
        }
    }
    let cases = [
        ("huge", vec![0; 20_000], "HANDOFF_MAX_SKILL_ARCHIVE_BYTES"),
        ("swelling", with(&[("zeros", vec![0; 200_000])]), "HANDOFF_MAX_SKILL_BYTES"),
        ("understated", understated, "cannot read zeros"),
        ("crowded", with(&["a", "b", "c"].map(|name| (name, Vec::new()))), "HANDOFF_MAX_SKILL_FILES"),
        ("backslash", with(&[("..\\x", Vec::new())]), "leaves its folder"),
        ("drive", with(&[("C:\\x", Vec::new())]), "leaves its folder"),
        ("deep", with(&[(&["a"; 40].join("/"), Vec::new())]), "32 folders"),
        ("page", b"<html>Sign in</html>".to_vec(), "not a zip archive"),
    ];
    let limits = [("ARCHIVE_BYTES", "16KiB"), ("BYTES", "64KiB"), ("FILES", "3")];
    let server = setup.envs(limits.map(|(name, value)| (format!("HANDOFF_MAX_SKILL_{name}"), value))).start().await;

    for (name, archive, reason) in cases {
        hub.publish(name, name, "D.", Some("1"), archive);
        assert_has(collect(&server, &[name]).await.problem(&server, &[&format!("skill_hub:{name}")]).await, reason);
    }
    assert!(cached(&server).is_empty());
    hub.add("page", "page", "Mended at the same version.");
    collect(&server, &["page"]).await.bind(&server, &["skill_hub:page"]).await;
}

#[tokio::test]
async fn two_skills_of_one_name_cannot_share_a_node() {
    let (hub, _model, setup) = setup().await;
    hub.add("one/report", "report", "D.");
    hub.add("two/report", "report", "D.");
    let server = setup.start().await;

    let found = collect(&server, &["report"]).await;
    assert_has(found.problem(&server, &found.skills()).await, "skill_hub:one/report and skill_hub:two/report are both");
}
