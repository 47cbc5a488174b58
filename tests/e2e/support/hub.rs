//! A loopback Skill Hub, and skills to put in it.
//!
//! ```ignore
//! let hub = Hub::start().await;
//! hub.add("acme/report", "report-writer", "Writes reports.");
//! let server = Server::setup().envs(hub.env()).start().await;
//! // A collection with the keyword "report" now has `skill_hub:acme/report`.
//! ```

use std::{
    collections::HashMap,
    io::{Cursor, Write},
    sync::Arc,
};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use zip::{ZipWriter, write::SimpleFileOptions};

use super::model::Gate;

/// A `SKILL.md` whose instructions are `Instructions of NAME.`
pub fn skill_md(name: &str, description: &str) -> String {
    format!("---\nname: {name}\ndescription: {description}\n---\nInstructions of {name}.\n")
}

pub fn zip(files: impl IntoIterator<Item = (impl ToString, impl AsRef<[u8]>)>) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (path, content) in files {
        zip.start_file(path, SimpleFileOptions::default()).unwrap();
        zip.write_all(content.as_ref()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[derive(Default)]
struct Shelf {
    skills: Vec<(Value, Vec<u8>)>,
    searches: Vec<String>,
    downloads: Vec<String>,
    gate: Option<Gate>,
}

/// A search finds the skills whose slug, name or description has the keyword.
pub struct Hub {
    pub url: String,
    shelf: Arc<Mutex<Shelf>>,
    _task: AbortOnDropHandle<()>,
}

impl Hub {
    /// A search for this keyword gets HTTP 500.
    pub const FAILING: &str = "failing-keyword";
    /// A search for this keyword is never answered.
    pub const HANGING: &str = "hanging-keyword";

    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shelf = Arc::<Mutex<Shelf>>::default();
        let app = Router::new().route("/v1/skills", get(search)).route("/v1/skills/download/{*slug}", get(download));
        let app = app.with_state(shelf.clone());
        let task = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        Self { url, shelf, _task: AbortOnDropHandle::new(task) }
    }

    pub fn env(&self) -> [(&'static str, &str); 1] {
        [("HANDOFF_SKILL_HUB_URL", &self.url)]
    }

    /// Adds a sound skill at version 1.
    pub fn add(&self, slug: &str, name: &str, description: &str) {
        self.publish(slug, name, description, Some("1"), zip([("SKILL.md", skill_md(name, description))]));
    }

    /// Adds or replaces a skill with any archive.
    pub fn publish(&self, slug: &str, name: &str, description: &str, version: Option<&str>, archive: Vec<u8>) {
        let mut item = json!({"Slug": slug, "Name": name, "Description": description});
        item["EvaluationMetadata"] = json!({"skill_version": version});
        let skills = &mut self.shelf.lock().skills;
        skills.retain(|(old, _)| old["Slug"] != slug);
        skills.push((item, archive));
    }

    /// Downloads are recorded at once, but answered only when the gate is open.
    pub fn hold_downloads(&self) -> Gate {
        self.shelf.lock().gate.insert(Gate::default()).clone()
    }

    /// The keywords so far, sorted.
    pub fn searches(&self) -> Vec<String> {
        let mut searches = self.shelf.lock().searches.clone();
        searches.sort();
        searches
    }

    /// The slugs so far, in order of arrival.
    pub fn downloads(&self) -> Vec<String> {
        self.shelf.lock().downloads.clone()
    }
}

async fn search(State(shelf): State<Arc<Mutex<Shelf>>>, Query(query): Query<HashMap<String, String>>) -> Response {
    let keyword = &query["query"];
    shelf.lock().searches.push(keyword.clone());
    match keyword.as_str() {
        Hub::FAILING => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        Hub::HANGING => std::future::pending().await,
        _ => {
            let has_keyword = |item: &&Value| {
                ["Slug", "Name", "Description"].iter().any(|key| item[key].as_str().unwrap().contains(keyword))
            };
            let shelf = shelf.lock();
            let hits = shelf.skills.iter().map(|(item, _)| item).filter(has_keyword);
            Json(json!({"Skills": hits.take(query["pageSize"].parse().unwrap()).collect::<Vec<_>>()})).into_response()
        }
    }
}

async fn download(State(shelf): State<Arc<Mutex<Shelf>>>, Path(slug): Path<String>) -> Result<Vec<u8>, StatusCode> {
    shelf.lock().downloads.push(slug.clone());
    let gate = shelf.lock().gate.clone();
    if let Some(gate) = gate {
        gate.opened().await;
    }
    let shelf = shelf.lock();
    let found = shelf.skills.iter().find(|(item, _)| item["Slug"] == slug);
    found.map(|(_, archive)| archive.clone()).ok_or(StatusCode::NOT_FOUND)
}
