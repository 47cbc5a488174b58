//! What is removed, and what stays. The tests age rows instead of waiting.

use super::*;

suite!([memory, sqlite, postgres]: old_things_go_and_the_rest_stays, a_deleted_session_leaves_nothing);

const ALL_ROWS: &str = "SELECT (SELECT COUNT(*) FROM sessions) + (SELECT COUNT(*) FROM deleted_sessions)
    + (SELECT COUNT(*) FROM collections) + (SELECT COUNT(*) FROM agents) + (SELECT COUNT(*) FROM files)
    + (SELECT COUNT(*) FROM chunks) + (SELECT COUNT(*) FROM blobs) + (SELECT COUNT(*) FROM blob_uses)
    + (SELECT COUNT(*) FROM runs) + (SELECT COUNT(*) FROM journal) + (SELECT COUNT(*) FROM inbox)
    + (SELECT COUNT(*) FROM long_values) + (SELECT COUNT(*) FROM long_parts)";

async fn old_things_go_and_the_rest_stays(database: TestStore) {
    let store = database.open(EAGER).await;
    let (idle, busy, kept) = (store.session("idle").await, store.session("busy").await, store.session("kept").await);
    store.put_blob(idle, "shared", "1".into()).await.unwrap();
    store.put_blob(idle, "private", "2".into()).await.unwrap();
    assert!(store.keep_blob(kept, "shared").await.unwrap());
    store.start(new_run(busy, "live")).await;
    store.put_collection(kept, "c", "3".into(), Duration::ZERO, Durable::Now).await.unwrap();
    let mut runs = Vec::new();
    for (id, state) in [("old", RunState::Completed), ("recent", RunState::Completed), ("waiting", RunState::Suspended)]
    {
        runs.push(store.start(new_run(kept, id)).await);
        store.finish(runs.last().unwrap(), state, id).await;
    }

    store
        .alter(
            "UPDATE sessions SET used = used - CAST(86400000 AS BIGINT) * CASE WHEN id = 'kept' THEN 29 ELSE 31 END;
             UPDATE runs SET finished = finished - 86400000 * CASE WHEN id = 'old' THEN 8 ELSE 6 END",
        )
        .await;
    eventually("the sweep is done", async || {
        store.blob("private").await.unwrap().is_none()
            && store.number("SELECT COUNT(*) FROM journal").await == 2
            && store.number("SELECT COUNT(*) FROM collections").await == 0
    })
    .await;

    assert_eq!(store.find_session(&Tenant::default(), "idle").await.unwrap(), None);
    assert_eq!(store.find_session(&Tenant::default(), "busy").await.unwrap(), Some(busy));
    assert_eq!(store.blob("shared").await.unwrap().unwrap(), "1");
    assert!(!store.keep_blob(kept, "private").await.unwrap());
    let (runs, _) = store.runs(kept, None, 9).await.unwrap();
    let runs: Vec<_> = runs.iter().map(|run| (run.outcome.output.as_str(), run.head.expired)).collect();
    assert_eq!(runs, [("waiting", false), ("recent", false), ("old", true)]);
    assert_eq!(
        store.number(COUNTED_BYTES).await,
        store.number("SELECT CAST(SUM(bytes) AS BIGINT) FROM sessions").await
    );
}

async fn a_deleted_session_leaves_nothing(database: TestStore) {
    const SECRET: &str = "a secret of the user's";
    let store = database.open(EAGER).await;
    let session = store.session("s").await;
    store.put_collection(session, "c", SECRET.into(), Duration::from_secs(3600), Durable::Now).await.unwrap();
    store.register(session, None, vec![agent("a", SECRET)], Durable::Now).await.unwrap();
    store.put_blob(session, "b", SECRET.into()).await.unwrap();
    store.put_file(session, "", file("large", SECRET.repeat(1 << 20)), Placement::Beside).await.unwrap();
    let run = store.start(NewRun { message: SECRET.into(), ..new_run(session, "r") }).await;
    store.post(run.key, SECRET.into()).await.unwrap();
    for _ in 0..11 {
        futures::future::try_join_all((0..100).map(|_| store.commit(fence(&run), row(1, SECRET), GO_ON)))
            .await
            .unwrap();
    }

    store.delete_session(session).await.unwrap();
    assert_eq!(store.number(COUNTED_BYTES).await, 0);
    eventually("its rows are gone", async || store.number(ALL_ROWS).await == 0).await;
    if database.file().exists() {
        let files = [database.file(), database.file().with_extension("db-wal")];
        eventually("the file shrinks", async || {
            files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() < 500_000
        })
        .await;
        for file in files {
            assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(SECRET));
        }
    }
}
