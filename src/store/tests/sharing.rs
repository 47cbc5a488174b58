//! Several processes on one store. Each `Store` counts as one.

use futures::future::join_all;

use super::*;

suite!([sqlite, postgres]:
    a_run_is_held_until_released,
    a_stalled_holder_is_fenced,
    racing_processes_migrate_once,
);

async fn a_run_is_held_until_released(database: TestStore) {
    let (first, second) = (database.open(&[]).await, database.open(&[]).await);
    let run = first.start(NewRun { detach: true, ..new_run(first.session("s").await, "r") }).await;
    assert_eq!(second.run(run.key).await.unwrap().unwrap().holder, Holder::Another);
    assert!(second.claim(claim(run.key, 0)).await.unwrap().is_none());
    assert!(second.orphans(1, RunKey(0), 9).await.unwrap().is_empty());
    assert!(matches!(second.commit(fence(&run), row(1, "x"), GO_ON).await, Err(Error::Fenced)));

    second.post(run.key, "cancel".into()).await.unwrap();
    assert_eq!(second.messages().await, []);
    first.commit(fence(&run), None, AfterCommit::Release).await.unwrap();
    assert_eq!(second.orphans(1, RunKey(0), 9).await.unwrap()[0].key, run.key);
    second.claim(Claim { is_adoption: true, ..claim(run.key, 0) }).await.unwrap().unwrap();
    assert_eq!(second.messages().await, [(run.key, "cancel".into())]);

    second.close().await;
    assert_eq!(first.run(run.key).await.unwrap().unwrap().holder, Holder::Nobody);
    assert!(matches!(second.run(run.key).await, Err(Error::Unavailable(_))));
}

async fn a_stalled_holder_is_fenced(database: TestStore) {
    let (stalled, other) = (database.open(&[("HANDOFF_LEASE_TIME", "2s")]).await, database.open(&[]).await);
    let run = stalled.start(new_run(stalled.session("s").await, "r")).await;
    stalled.shared.stop.cancel();
    eventually("its lease expires", async || other.claim(claim(run.key, 0)).await.unwrap().is_some()).await;

    stalled.shared.renew_lease(sql::Access::PriorityWrite).await.unwrap();
    assert!(matches!(stalled.commit(fence(&run), row(1, "stale"), GO_ON).await, Err(Error::Fenced)));
    assert!(other.whole_journal(run.key, 0).await.is_empty());
}

async fn racing_processes_migrate_once(database: TestStore) {
    let stores = join_all((0..4).map(|_| database.open(&[]))).await;
    let keys = join_all(stores.iter().map(|store| store.session("s"))).await;
    assert_eq!(keys, [keys[0]; 4]);
    assert_eq!(stores[0].number("SELECT COUNT(*) FROM handoff_format").await, 1);
}

#[tokio::test]
async fn on_sqlite_a_dead_holder_is_not_waited_for() {
    let database = TestStore::sqlite();
    let dead = database.open(&[("HANDOFF_LEASE_TIME", "1d")]).await;
    let run = dead.start(new_run(dead.session("s").await, "r")).await;
    let tasks = dead.shared.tasks.clone();
    drop(dead);
    tasks.close();
    tasks.wait().await;
    assert!(database.open(&[]).await.claim(claim(run.key, 0)).await.unwrap().is_some());
}

#[tokio::test]
async fn on_postgres_others_hear_of_changes() {
    let database = TestStore::postgres();
    let (writer, reader) = (database.open(&[]).await, database.open(&[]).await);
    let run = writer.start(new_run(writer.session("s").await, "r")).await;
    let mut changes = reader.changes();
    eventually("a hint about the journal arrives", async || {
        writer.commit(fence(&run), row(1, "x"), GO_ON).await.unwrap();
        std::iter::from_fn(|| changes.try_recv().ok()).any(|change| change == Change::Journal(run.key))
    })
    .await;
    writer.post(run.key, "x".into()).await.unwrap();
    eventually("a hint about the inbox arrives", async || changes.try_recv() == Ok(Change::Inbox)).await;
}
