//! Saves a run's files in a folder, beside what is already there.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use tokio::{fs::File, io::AsyncWriteExt};

use crate::{
    api::wire::{Artifact, GetArtifactRequest},
    cli::{
        Outcome,
        connection::{Client, explain},
        terminal::note,
    },
};

/// Gives a problem for each file that could not be saved. Ctrl-C stops it.
pub async fn save(mut client: Client, session_id: &str, files: &[Artifact], folder: &Path) -> Vec<String> {
    let mut problems = Vec::new();
    for Artifact { name, .. } in files {
        let request = GetArtifactRequest { session_id: session_id.to_owned(), name: name.clone(), path: String::new() };
        let saved = tokio::select! {
            saved = save_one(&mut client, request, folder) => saved,
            _ = tokio::signal::ctrl_c() => {
                problems.push(format!("interrupted while saving {name}; the files stay in session {session_id}"));
                break;
            }
        };
        match saved {
            Ok(path) if path.ends_with(name) => note(format!("saved {}", path.display())),
            Ok(path) => note(format!("saved {}, since {name} exists", path.display())),
            Err(cause) => problems.push(format!("cannot save {name} of session {session_id}: {cause}")),
        }
    }
    problems
}

async fn save_one(client: &mut Client, request: GetArtifactRequest, folder: &Path) -> Outcome<PathBuf> {
    let (mut file, path) = create(folder, &request.name).await?;
    // Dropping it removes a file that did not arrive whole.
    let unfinished = tempfile::TempPath::try_from_path(&path).map_err(|error| error.to_string())?;
    let mut chunks = client.get_artifact(request).await.map_err(explain)?.into_inner();
    while let Some(chunk) = chunks.message().await.map_err(explain)? {
        file.write_all(&chunk.data).await.map_err(|error| error.to_string())?;
    }
    file.flush().await.map_err(|error| error.to_string())?;
    unfinished.keep().map_err(|error| error.to_string())?;
    Ok(path)
}

/// A new file called `name`, or `name` with the first number that is free.
async fn create(folder: &Path, name: &str) -> Outcome<(File, PathBuf)> {
    if Path::new(name).file_name().is_none_or(|last| last != name) {
        return Err("that is not a plain file name".to_owned());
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
