//! Runs statements on a SQLite connection.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use rusqlite::{CachedStatement, ErrorCode, types::ValueRef};

use crate::store::{
    Error, Result,
    sql::{FromRow, Param, Row, row::Value},
};

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::corrupt(error),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

/// Only one thread uses it. The lock is there because work must be `Send` for PostgreSQL's sake.
pub struct Connection(Mutex<State>);

struct State {
    connection: rusqlite::Connection,
    /// Statements in SQLite's spelling, by the address and length of their source.
    translated: HashMap<(usize, usize), String>,
}

impl State {
    fn bind(&mut self, source: &'static str, params: &[Param<'_>]) -> Result<CachedStatement<'_>> {
        let text = self.translated.entry((source.as_ptr().addr(), source.len()));
        let text = text.or_insert_with(|| translate(source));
        let mut statement = self.connection.prepare_cached(text)?;
        for (index, param) in params.iter().enumerate() {
            let value = match *param {
                Param::Int(value) => value.map_or(ValueRef::Null, ValueRef::Integer),
                Param::Text(text) => ValueRef::Text(text.as_bytes()),
                Param::Bytes(bytes) => ValueRef::Blob(bytes),
            };
            statement.raw_bind_parameter(index + 1, value)?;
        }
        Ok(statement)
    }
}

/// `OR FAIL` spares SQLite copying each page in case the one statement has to be undone. A statement that fails undoes
/// its whole piece of work anyway.
fn translate(source: &str) -> String {
    let text = source.replace("FOR UPDATE", "").replace('$', "?");
    match text.split_once(' ') {
        Some((verb @ ("INSERT" | "UPDATE"), rest)) => format!("{verb} OR FAIL {rest}"),
        _ => text,
    }
}

impl Connection {
    pub fn new(connection: rusqlite::Connection) -> Arc<Self> {
        connection.set_prepared_statement_cache_capacity(128);
        Arc::new(Self(Mutex::new(State { connection, translated: HashMap::new() })))
    }

    pub fn execute(&self, statement: &'static str, params: &[Param<'_>]) -> Result<usize> {
        Ok(self.0.lock().bind(statement, params)?.raw_execute()?)
    }

    pub fn all(&self, statement: &'static str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let mut state = self.0.lock();
        let mut statement = state.bind(statement, params)?;
        let width = statement.column_count();
        let rows = statement.raw_query().mapped(|row| {
            let values = (0..width).map(|column| {
                Ok(match row.get_ref(column)? {
                    ValueRef::Integer(value) => Value::Int(value),
                    ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Value::Bytes(bytes.to_vec()),
                    ValueRef::Null | ValueRef::Real(_) => Value::Null,
                })
            });
            values.collect::<rusqlite::Result<_>>().map(Row::new)
        });
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    /// The value of a statement that has one, such as a pragma.
    pub fn value<T: FromRow>(&self, statement: &'static str) -> Result<T> {
        self.all(statement, &[])?.into_iter().next().unwrap_or_else(|| Row::new(Vec::new())).into_typed()
    }

    pub fn script(&self, script: &str) -> Result<()> {
        Ok(self.with(|connection| connection.execute_batch(script))?)
    }

    pub fn with<T>(&self, action: impl FnOnce(&rusqlite::Connection) -> T) -> T {
        action(&self.0.lock().connection)
    }

    pub fn command(&self, statement: &'static str) -> Result<()> {
        self.execute(statement, &[]).map(drop)
    }
}
