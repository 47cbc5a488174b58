//! Stores that are wrong, and stores that fail.

use std::{fs, os::unix::fs::PermissionsExt};

use super::{postgres::psql, *};

suite!([sqlite, postgres]: a_newer_format_opens_only_if_it_allows_this_release);

async fn a_newer_format_opens_only_if_it_allows_this_release(database: TestStore) {
    let store = database.open(&[]).await;
    store.alter("UPDATE handoff_format SET format = 1000").await;
    store.close().await;
    let store = database.open(&[]).await;
    assert_eq!(store.number("SELECT format FROM handoff_format").await, 1000);
    store.alter("UPDATE handoff_format SET oldest_format = 999, oldest_release = '9.1.0'").await;
    store.close().await;
    assert_refused(&database, "needs handoff 9.1.0 or later").await;
}

async fn assert_refused(database: &TestStore, reason: &str) {
    let before = fs::read(database.file()).ok();
    let error = error_of(database.try_open(&[]).await);
    assert!(matches!(&error, Error::Unusable(text) if text.contains(reason)), "{error}");
    assert!(fs::read(database.file()).ok() == before, "the file was changed");
}

#[tokio::test]
async fn sqlite_syncs_every_write_but_those_that_a_journal_follows() {
    const NORMAL: i64 = 1;
    const FULL: i64 = 2;
    let database = TestStore::sqlite();
    let store = database.open(&[("HANDOFF_LEASE_TIME", "1h")]).await;
    let level = |durable| store.write_as(durable, |sql| async move { sql.number("PRAGMA synchronous", args![]).await });
    assert_eq!(level(Durable::Now).await.unwrap(), FULL);
    // Background work that shares the transaction would have it synced.
    eventually("a write with no sync", async || level(Durable::WithJournal).await.unwrap() == NORMAL).await;
    assert_eq!(tokio::join!(level(Durable::Now), level(Durable::WithJournal)).0.unwrap(), FULL);

    let run = store.start(new_run(store.session("s").await, "r")).await;
    store.commit(fence(&run), row(1, "started"), GO_ON).await.unwrap();
    assert_eq!(store.number("PRAGMA synchronous").await, FULL);
}

#[tokio::test]
async fn damaged_and_foreign_files_are_refused() {
    let database = TestStore::sqlite();
    let store = database.open(&[]).await;
    store.start(new_run(store.session("s").await, "r")).await;
    store.close().await;
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&database.file()), mode(database.file().parent().unwrap())), (0o600, 0o700));

    let sound = fs::read(database.file()).unwrap();
    let mut overwritten = sound.clone();
    overwritten[5 * 4096..9 * 4096].fill(0x55);
    for content in [&overwritten, &sound[..sound.len() / 2], b"my notes\n", b"\n"] {
        fs::write(database.file(), content).unwrap();
        assert_refused(&database, "corrupt").await;
    }
    fs::remove_file(database.file()).unwrap();
    rusqlite::Connection::open(database.file()).unwrap().execute_batch("CREATE TABLE sessions (cookie)").unwrap();
    assert_refused(&database, "another program").await;
}

#[tokio::test]
async fn another_programs_postgres_database_is_refused() {
    let mut database = TestStore::postgres();
    psql(&database.url, "CREATE TABLE orders (id int); CREATE SCHEMA ours");
    assert_refused(&database, "another program").await;
    database.url += "?options=-csearch_path%3Dours";
    database.open(&[]).await.session("s").await;
}

#[tokio::test]
async fn no_error_shows_a_password() {
    for url in [
        "postgres://me:hunter2@127.0.0.1:port/db",
        "postgres://localhost:1/hunter2@127.0.0.1/db",
        "postgres://localhost:1?hunter2@127.0.0.1/db",
        "postgres://me:hunter2@127.0.0.1/db?sslmode=maybe",
        "mysql://me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=hunter2",
    ] {
        let variables = Variables::new([("HANDOFF_STORE".into(), url.into())].into());
        Settings::read(&variables);
        let [problem] = &variables.into_problems()[..] else { panic!("{url} was accepted") };
        assert!(!problem.contains("hunter2"), "{problem}");
    }
    let wrong = TestStore::at(TestStore::postgres().url.replace(postgres::PASSWORD, "hunter2"));
    let error = error_of(wrong.try_open(&[]).await).to_string();
    assert!(error.contains("password authentication failed") && !error.contains("hunter2"), "{error}");
}

/// Breaks a store under a live run and mends it.
async fn rides_out(database: &TestStore, cause: &str, set_broken: impl Fn(bool)) {
    let store = database.open(&[("HANDOFF_STORE_TIMEOUT", "4s"), ("HANDOFF_LEASE_TIME", "1h")]).await;
    let run = store.start(new_run(store.session("s").await, "r")).await;
    store.commit(fence(&run), row(1, "kept"), GO_ON).await.unwrap();

    set_broken(true);
    assert!(matches!(store.commit(fence(&run), row(2, "lost"), GO_ON).await, Err(Error::Unavailable(_))));
    store.abandon(fence(&run));
    eventually("it is unhealthy", async || !*store.health().borrow()).await;
    eventually("calls name the cause", async || {
        error_of(store.open_session(&Tenant::default(), "new", Durable::Now).await).to_string().contains(cause)
    })
    .await;

    set_broken(false);
    eventually("it is healthy", async || *store.health().borrow()).await;
    assert_eq!(store.run(run.key).await.unwrap().unwrap().holder, Holder::Nobody);
    assert_eq!(store.whole_journal(run.key, 0).await, ["kept"]);
    store.claim(claim(run.key, 0)).await.unwrap().unwrap();
}

#[tokio::test]
async fn service_returns_after_postgres_does() {
    let postgres = Postgres::new();
    let set_broken = |broken| if broken { postgres.stop() } else { postgres.start() };
    rides_out(&TestStore::at(postgres.database()), "Connection refused", set_broken).await;
}

#[tokio::test]
async fn service_returns_after_another_program_unlocks_the_file() {
    let database = TestStore::sqlite();
    database.open(&[]).await.close().await;
    let other = rusqlite::Connection::open(database.file()).unwrap();
    let set_broken = |broken| other.execute_batch(if broken { "BEGIN IMMEDIATE" } else { "ROLLBACK" }).unwrap();
    rides_out(&database, "database is locked", set_broken).await;
}

#[tokio::test]
async fn faulty_work_does_not_end_the_sqlite_thread() {
    let store = TestStore::memory().open(&[]).await;
    error_of(store.write(|_| std::future::pending::<Result<()>>()).await);
    error_of(store.write(|sql| async move { Ok(sql.all::<i64>("SELECT 1 WHERE 0", args![]).await?.remove(0)) }).await);
    store.session("s").await;
}

#[tokio::test]
async fn a_stalled_core_does_not_stall_the_postgres_connections_that_it_asked_for() {
    let store = TestStore::postgres().open(&[("HANDOFF_LEASE_TIME", "1h")]).await;
    let (asked, has_asked) = tokio::sync::oneshot::channel();
    let (_end_stall, stall) = std::sync::mpsc::channel::<()>();
    let on_core = store.clone();
    let fill_pool = async |store: &Store| futures::future::join_all((0..8).map(|_| store.number("SELECT 1"))).await;
    std::thread::spawn(move || {
        let core = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        asked.send(core.block_on(fill_pool(&on_core))).unwrap();
        let _ = stall.recv();
    });
    has_asked.await.unwrap();
    assert_eq!(fill_pool(&store).await, [1; 8]);
}
