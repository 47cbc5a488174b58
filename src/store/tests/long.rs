//! Values that are written a part at a time.

use super::*;
use crate::store::long::PART_BYTES;

suite!([memory, sqlite, postgres]: long_values_come_back_whole, a_write_that_fails_leaves_no_parts, each_lasts_as_its_row);

const VALUES: &str = "SELECT COUNT(*) FROM long_values";
const PARTS: &str = "SELECT COUNT(*) FROM long_parts";

/// Of three parts, no two alike, which are cut inside a character.
fn text(subject: &str) -> String {
    (0..30).map(|index| format!("<{subject} {index}>{}", "语".repeat(25_000))).collect()
}

fn long_run(session: SessionKey, id: &str) -> NewRun {
    let attachments = vec![file("long", text("file")), file("short", "a few words")];
    NewRun { message: text("message"), request: text("request").into(), attachments, ..new_run(session, id) }
}

fn long_row() -> Option<Commit> {
    Some(Commit { sent_index: "index".into(), sent_text: text("sent").into(), ..row(1, &text("records"))? })
}

async fn long_values_come_back_whole(database: TestStore) {
    let store = database.open(&[]).await;
    let session = store.session("s").await;
    let run = store.start(long_run(session, "r")).await;
    let row = long_row();
    for _attempt in 0..2 {
        store.commit(fence(&run), row.clone(), AfterCommit::Release).await.unwrap();
    }
    let claimed = store.claim(claim(run.key, 0)).await.unwrap().unwrap();
    assert!(claimed.request == text("request"));
    store.finish(&claimed.head, RunState::Completed, &text("output")).await;

    assert!(store.whole_journal(run.key, 0).await == [text("records").as_str(), "end"]);
    let page = store.journal(run.key, Cursor::default(), 0, PART_BYTES).await.unwrap();
    assert!(matches!(page, JournalPage::TooLarge(bytes) if bytes == text("records").len()));
    let (cursor, _) = store.sent_indexes(run.key, Cursor::default()).await.unwrap()[0];
    let across = 2 * PART_BYTES - 5..2 * PART_BYTES + 9;
    let sent = store.sent_text(run.key, cursor, across.clone()).await.unwrap().unwrap();
    assert_eq!(sent, text("sent").as_bytes()[across]);
    let (summary, request) = store.run_with_request(run.key).await.unwrap().unwrap();
    assert!(summary.message == text("message") && summary.outcome.output == text("output"));
    assert!(request == text("request"));
    assert!(store.file_content(session, "long").await.unwrap().unwrap() == text("file"));

    let written: usize =
        ["message", "request", "file", "records", "sent", "output"].map(|of| text(of).len()).iter().sum();
    assert!((written..written + 2000).contains(&(store.number(COUNTED_BYTES).await as usize)));
    let longest = "SELECT CAST(MAX(length(data)) AS BIGINT) FROM long_parts";
    assert_eq!(store.number(longest).await as usize, PART_BYTES);
    eventually("the repeated row's values are gone", async || store.number(VALUES).await == 6).await;

    let next = store.start(new_run(session, "next")).await;
    let turn = store.session_contents(&next, 8000).await.unwrap().earlier_turns.turns.remove(0);
    let message = turn.message.unwrap();
    assert!(message.starts_with("<message 0>语") && message.contains("bytes are left out") && message.len() < 8000);
    assert!(turn.output.starts_with("<output 0>") && turn.output.ends_with("语语"));
    let turn = store.session_contents(&next, 64 << 20).await.unwrap().earlier_turns.turns.remove(0);
    assert!(turn.message == Some(text("message")) && turn.output == text("output"));
}

async fn a_write_that_fails_leaves_no_parts(database: TestStore) {
    let store = database.open(&[EAGER[0], ("HANDOFF_MAX_TENANT_BYTES", "1MB")]).await;
    let session = store.session("s").await;
    assert!(matches!(error_of(store.begin_run(long_run(session, "r")).await), Error::Full(_)));
    let run = store.start(new_run(session, "r")).await;
    assert!(matches!(store.begin_run(long_run(session, "other")).await, Ok(Begun::Busy(_))));
    let former = Fence { epoch: 7, ..fence(&run) };
    assert!(matches!(store.commit(former, long_row(), GO_ON).await, Err(Error::Fenced)));
    // As a server that died an hour ago leaves one.
    store
        .alter(
            "INSERT INTO long_values (key, size, expires) VALUES (1000, 1, 1);
             INSERT INTO long_parts (value, part, data) SELECT 1000, 0, request FROM runs",
        )
        .await;

    eventually("the parts are gone", async || store.number(VALUES).await + store.number(PARTS).await == 0).await;
    assert!(store.files(session).await.unwrap().is_empty() && store.whole_journal(run.key, 0).await.is_empty());
}

async fn each_lasts_as_its_row(database: TestStore) {
    let store = database.open(EAGER).await;
    let session = store.session("s").await;
    let run = store.start(long_run(session, "r")).await;
    store.commit(fence(&run), long_row(), GO_ON).await.unwrap();
    store.finish(&run, RunState::Completed, &text("output")).await;
    store.alter("UPDATE runs SET finished = finished - 86400000 * 8").await;
    eventually("the journal's values are gone", async || store.number(VALUES).await == 3).await;
    assert_eq!(store.number(PARTS).await, 9);
    assert!(store.run_with_request(run.key).await.unwrap().unwrap().1.is_empty());

    let second = store.start(new_run(session, "second")).await;
    let inheritance = Inheritance { session, run: second.key, calls: Default::default(), max_bytes: (u64::MAX, "") };
    let fork = store.session("fork").await;
    store.start(NewRun { inheritance: Some(inheritance), ..new_run(fork, "fork") }).await;
    assert_eq!(store.number(VALUES).await, 6);
    store.delete_session(session).await.unwrap();
    eventually("the original's values are gone", async || store.number(VALUES).await == 3).await;
    let turn = store.runs(fork, None, 9).await.unwrap().0.pop().unwrap();
    let turn = store.runs(fork, Some(turn.head.key), 9).await.unwrap().0.pop().unwrap_or(turn);
    assert!(turn.message == text("message") && turn.outcome.output == text("output"));
    assert!(store.file_content(fork, "long").await.unwrap().unwrap() == text("file"));
}
