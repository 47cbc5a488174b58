//! Finds a query's best passages by BM25, without scoring every one that has a common word.

use std::time::Duration;

use moka::sync::Cache;
use rusqlite::{Connection, Params, params};

/// About how many passages a search scores. Scoring costs twenty times as much as matching.
pub const MAX_CANDIDATES: u32 = 2000;

pub struct Ranker {
    /// The terms that are slow to count. Another process may change the index, so they expire.
    common: Cache<String, Frequency>,
}

#[derive(Clone, Copy)]
struct Frequency {
    passages: u32,
    /// BM25 gives no weight to a term that over half of all passages have.
    weightless: bool,
}

impl Ranker {
    pub fn new() -> Self {
        Self { common: Cache::builder().max_capacity(10_000).time_to_live(Duration::from_secs(600)).build() }
    }

    /// Call this when the index has changed.
    pub fn forget(&self) {
        self.common.invalidate_all();
    }

    /// The ids of up to `limit` passages, best first.
    pub fn best(&self, db: &Connection, phrases: &[String], limit: u32) -> rusqlite::Result<Vec<i64>> {
        let (mut terms, mut weightless) = (Vec::new(), Vec::new());
        for phrase in phrases {
            match self.frequency(db, phrase)? {
                Frequency { passages: 0, .. } => {}
                Frequency { weightless: true, .. } => weightless.push(phrase.as_str()),
                Frequency { passages, .. } => terms.push((passages, phrase.as_str())),
            }
        }
        match (terms.is_empty(), weightless.is_empty()) {
            (true, true) => Ok(Vec::new()),
            (true, false) => ids(
                db,
                "SELECT rowid FROM (SELECT rowid, bm25(words, 2, 1) AS score FROM words WHERE words MATCH ? LIMIT ?)
                 ORDER BY score, rowid LIMIT ?",
                params![weightless.join(" OR "), MAX_CANDIDATES, limit],
            ),
            (false, _) => best_of_terms(db, terms, limit),
        }
    }

    fn frequency(&self, db: &Connection, phrase: &str) -> rusqlite::Result<Frequency> {
        if let Some(frequency) = self.common.get(phrase) {
            return Ok(frequency);
        }
        let mut count = db.prepare_cached("SELECT count(*) FROM words WHERE words MATCH ?")?;
        let mut frequency = Frequency { passages: count.query_row([phrase], |row| row.get(0))?, weightless: false };
        if frequency.passages > MAX_CANDIDATES {
            let total: u32 = db.query_row("SELECT count(*) FROM passages", [], |row| row.get(0))?;
            frequency.weightless = frequency.passages > total / 2;
            self.common.insert(phrase.to_owned(), frequency);
        }
        Ok(frequency)
    }
}

/// Each term comes with the number of passages that have it.
fn best_of_terms(db: &Connection, mut terms: Vec<(u32, &str)>, limit: u32) -> rusqlite::Result<Vec<i64>> {
    terms.sort_unstable();
    let mut candidates = 0;
    let fitting = terms.iter().take_while(|(passages, _)| {
        candidates += passages;
        candidates <= MAX_CANDIDATES
    });
    let phrases: Vec<&str> = terms.iter().map(|(_, phrase)| *phrase).collect();
    let (rare, common) = phrases.split_at(fitting.count().max(1));
    let any = phrases.join(" OR ");
    if !common.is_empty() {
        let mut promising = rare.join(" OR ");
        if common.len() > 1 {
            // A passage with every common term can beat one with a single rare term.
            promising += &format!(" OR ({})", common.join(" AND "));
        }
        let found = ids(
            db,
            "SELECT rowid FROM words WHERE words MATCH ? AND +rowid IN (SELECT rowid FROM words WHERE words MATCH ?)
             ORDER BY bm25(words, 2, 1), rowid LIMIT ?",
            params![any, promising, limit],
        )?;
        if found.len() == limit as usize {
            return Ok(found);
        }
    }
    ids(
        db,
        "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words, 2, 1), rowid LIMIT ?",
        params![any, limit],
    )
}

fn ids(db: &Connection, statement: &str, arguments: impl Params) -> rusqlite::Result<Vec<i64>> {
    db.prepare_cached(statement)?.query_map(arguments, |row| row.get(0))?.collect()
}
