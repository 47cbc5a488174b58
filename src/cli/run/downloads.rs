//! Saves a run's files in a folder, beside what is already there.

use std::{
    collections::HashSet,
    io::ErrorKind,
    path::{Component, Path, PathBuf},
};

use tokio::{
    fs::{self, File},
    io::AsyncWriteExt,
};
use tonic::Code;

use crate::{
    api::wire::{Artifact, GetArtifactRequest},
    cli::{
        Outcome,
        connection::{Client, explain},
        terminal::note,
    },
};

/// One artifact for each file that the run made for the user, however often it was rewritten.
pub fn wanted(mut made: Vec<Artifact>) -> Vec<Artifact> {
    let mut paths = HashSet::new();
    made.retain(|file| !file.is_result && paths.insert(path_of(file).to_owned()));
    made
}

/// A server of release 0.1.0 gives only names.
pub fn path_of(file: &Artifact) -> &str {
    if file.path.is_empty() { &file.name } else { &file.path }
}

/// Gives a problem for each file that could not be saved. Ctrl-C stops it.
pub async fn save(mut client: Client, session_id: &str, files: &[Artifact], folder: &Path) -> Vec<String> {
    let mut problems = Vec::new();
    for file in files {
        let path = path_of(file);
        let saved = tokio::select! {
            saved = save_one(&mut client, session_id, file, folder) => saved,
            _ = tokio::signal::ctrl_c() => {
                problems.push(format!("interrupted while saving {path}; the files stay in session {session_id}"));
                break;
            }
        };
        match saved {
            Ok(Some(saved)) if saved.ends_with(path) => note(format!("saved {}", saved.display())),
            Ok(Some(saved)) => note(format!("saved {}, since {path} exists", saved.display())),
            Ok(None) => note(format!("skipped {path}, which has been removed")),
            Err(cause) => problems.push(format!("cannot save {path} of session {session_id}: {cause}")),
        }
    }
    problems
}

/// Saves the latest version of the file. `None` if it has been removed.
async fn save_one(client: &mut Client, session_id: &str, file: &Artifact, folder: &Path) -> Outcome<Option<PathBuf>> {
    let name = if file.path.is_empty() { file.name.clone() } else { String::new() };
    let request = GetArtifactRequest { session_id: session_id.to_owned(), name, path: file.path.clone() };
    let mut chunks = match client.get_artifact(request).await {
        Err(status) if status.code() == Code::NotFound => {
            // A removed file is still an artifact. If that is gone too, so is the session.
            let (session_id, name) = (session_id.to_owned(), file.name.clone());
            client.get_artifact(GetArtifactRequest { session_id, name, path: String::new() }).await.map_err(explain)?;
            return Ok(None);
        }
        response => response.map_err(explain)?.into_inner(),
    };
    let (mut file, path) = create(folder, path_of(file)).await?;
    // Dropping it removes a file that did not arrive whole.
    let unfinished = tempfile::TempPath::try_from_path(&path).map_err(|error| error.to_string())?;
    while let Some(chunk) = chunks.message().await.map_err(explain)? {
        file.write_all(&chunk.data).await.map_err(|error| error.to_string())?;
    }
    file.flush().await.map_err(|error| error.to_string())?;
    unfinished.keep().map_err(|error| error.to_string())?;
    Ok(Some(path))
}

/// A new file at `relative`, or there with the first number that is free.
async fn create(top: &Path, relative: &str) -> Outcome<(File, PathBuf)> {
    let is_plain = |part: &str| Path::new(part).components().eq([Component::Normal(part.as_ref())]);
    if !relative.split('/').all(is_plain) {
        return Err("that is not a plain path inside the folder".to_owned());
    }
    let mut parts = relative.split('/');
    let name = parts.next_back().unwrap_or(relative);
    let mut folder = top.to_owned();
    for part in parts {
        folder.push(part);
        // A link would lead a path that a model chose out of the folder.
        if !fs::symlink_metadata(&folder).await.is_ok_and(|found| found.is_dir()) {
            fs::create_dir(&folder).await.map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => format!("{} is a file or a link, not a folder", folder.display()),
                _ => error.to_string(),
            })?;
        }
    }
    let (stem, extension) = name.rfind('.').filter(|dot| *dot > 0).map_or((name, ""), |dot| name.split_at(dot));
    let (mut path, mut number) = (folder.join(name), 1);
    loop {
        match File::create_new(&path).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            created => return created.map(|file| (file, path)).map_err(|error| error.to_string()),
        }
        path = folder.join(format!("{stem}-{number}{extension}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_path_leaves_the_folder() {
        let top = tempfile::tempdir().unwrap();
        let (out, outside) = (top.path().join("out"), top.path().join("outside"));
        for folder in [&out, &outside] {
            std::fs::create_dir(folder).unwrap();
        }
        std::os::unix::fs::symlink(&outside, out.join("link")).unwrap();
        let absolute = outside.join("a").display().to_string();
        for path in ["../outside/a", "b/../../outside/a", &absolute, "link/a", "", "b/", "."] {
            assert!(create(&out, path).await.is_err(), "{path}");
        }
        assert_eq!(std::fs::read_dir(&outside).unwrap().count(), 0);
        assert_eq!(create(&out, "b/c/a.txt").await.unwrap().1, out.join("b/c/a.txt"));
        assert_eq!(create(&out, "b/c/a.txt").await.unwrap().1, out.join("b/c/a-2.txt"));
    }
}
