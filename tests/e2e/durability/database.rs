//! A server's store as an operator sees it, so that a test can look inside or change it behind the server's back.

use std::path::PathBuf;

use crate::support::{
    Server,
    postgres::{Postgres, psql},
    server::Setup,
};

pub enum Database {
    Sqlite(PathBuf),
    Postgres(String),
}

impl Database {
    /// The file that a setup has by default.
    pub fn sqlite(setup: &Setup) -> Self {
        Self::Sqlite(setup.path("store.db"))
    }

    pub fn postgres() -> Self {
        Self::Postgres(Postgres::shared().database())
    }

    /// A setup with each kind of store.
    pub fn each() -> [(Self, Setup); 2] {
        let (setup, postgres) = (Server::setup(), Self::postgres());
        let on_postgres = postgres.serve(Server::setup());
        [(Self::sqlite(&setup), setup), (postgres, on_postgres)]
    }

    pub fn serve(&self, setup: Setup) -> Setup {
        match self {
            Self::Sqlite(path) => setup.env("HANDOFF_STORE", format!("sqlite:{}", path.display())),
            Self::Postgres(url) => setup.env("HANDOFF_STORE", url),
        }
    }

    pub fn execute(&self, script: &str) {
        match self {
            Self::Sqlite(path) => rusqlite::Connection::open(path).unwrap().execute_batch(script).unwrap(),
            Self::Postgres(url) => drop(psql(url, script)),
        }
    }

    pub fn number(&self, query: &str) -> i64 {
        match self {
            Self::Sqlite(path) => {
                rusqlite::Connection::open(path).unwrap().query_row(query, [], |row| row.get(0)).unwrap()
            }
            Self::Postgres(url) => psql(url, query).parse().unwrap(),
        }
    }

    /// The one value of `SELECT column FROM rest`, for a column of text or bytes.
    pub fn text(&self, column: &str, rest: &str) -> String {
        match self {
            Self::Sqlite(path) => {
                let query = format!("SELECT CAST({column} AS TEXT) FROM {rest}");
                rusqlite::Connection::open(path).unwrap().query_row(&query, [], |row| row.get(0)).unwrap()
            }
            Self::Postgres(url) => psql(url, &format!("SELECT convert_from({column}, 'UTF8') FROM {rest}")),
        }
    }

    /// Replaces text in a column of bytes, in every row of a table.
    pub fn replace(&self, table: &str, column: &str, old: &str, new: &str) {
        let changed = match self {
            Self::Sqlite(_) => format!("CAST(replace(CAST({column} AS TEXT), '{old}', '{new}') AS BLOB)"),
            Self::Postgres(_) => {
                format!("convert_to(replace(convert_from({column}, 'UTF8'), '{old}', '{new}'), 'UTF8')")
            }
        };
        self.execute(&format!("UPDATE {table} SET {column} = {changed}"));
    }

    /// Text as a value for a column of bytes.
    pub fn bytes(&self, text: &str) -> String {
        match self {
            Self::Sqlite(_) => format!("CAST('{text}' AS BLOB)"),
            Self::Postgres(_) => format!("convert_to('{text}', 'UTF8')"),
        }
    }

    /// Makes every such statement fail, as in `"INSERT ON journal"`, until `mend` is called.
    pub fn refuse(&self, statement: &str) {
        self.execute(&match self {
            Self::Sqlite(_) => {
                format!("CREATE TRIGGER fault BEFORE {statement} BEGIN SELECT RAISE(ABORT, 'a fault'); END")
            }
            Self::Postgres(_) => format!(
                "CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'a fault'; END $$;
                 CREATE TRIGGER fault BEFORE {statement} FOR EACH ROW EXECUTE FUNCTION fault()"
            ),
        });
    }

    pub fn mend(&self) {
        self.execute(match self {
            Self::Sqlite(_) => "DROP TRIGGER fault",
            Self::Postgres(_) => "DROP FUNCTION fault CASCADE",
        });
    }

    /// How many rows of a table have this text in a column of bytes.
    pub fn count(&self, table: &str, column: &str, text: &str) -> i64 {
        let found = match self {
            Self::Sqlite(_) => format!("instr(CAST({column} AS TEXT), '{text}')"),
            Self::Postgres(_) => format!("strpos(convert_from({column}, 'UTF8'), '{text}')"),
        };
        self.number(&format!("SELECT COUNT(*) FROM {table} WHERE {found} > 0"))
    }
}
