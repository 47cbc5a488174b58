//! The rows of a result, read as Rust types. A column that is missing, left over, null or of another type is an error.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::store::{Error, Result, RunKey, SessionKey};

pub enum Value {
    Null,
    Int(i64),
    /// Text too.
    Bytes(Vec<u8>),
}

/// The columns that have yet to be read.
pub struct Row(std::vec::IntoIter<Value>);

/// A type that is read from the next column or columns.
pub trait FromRow: Sized {
    fn read(row: &mut Row) -> Option<Self>;
}

impl Row {
    pub(super) fn new(values: Vec<Value>) -> Self {
        Self(values.into_iter())
    }

    pub fn take<T: FromRow>(&mut self) -> Option<T> {
        T::read(self)
    }

    pub(super) fn into_typed<T: FromRow>(mut self) -> Result<T> {
        let width = self.0.len();
        match self.take() {
            Some(value) if self.0.len() == 0 => Ok(value),
            // Not `Unusable`, which stops all writes: the schema fixes the types, so the fault is in the query.
            _ => Err(Error::Unavailable(format!("a row of {width} columns is no {}", std::any::type_name::<T>()))),
        }
    }
}

impl FromRow for i64 {
    fn read(row: &mut Row) -> Option<Self> {
        if let Value::Int(value) = row.0.next()? { Some(value) } else { None }
    }
}

impl FromRow for Bytes {
    fn read(row: &mut Row) -> Option<Self> {
        if let Value::Bytes(bytes) = row.0.next()? { Some(bytes.into()) } else { None }
    }
}

/// For one column that may be null.
impl<T: FromRow> FromRow for Option<T> {
    fn read(row: &mut Row) -> Option<Self> {
        if let Value::Null = row.0.as_slice().first()? {
            row.0.next();
            return Some(None);
        }
        row.take().map(Some)
    }
}

macro_rules! read_through {
    ($($type:ty => |$value:ident: $column:ty| $converted:expr;)*) => {$(
        impl FromRow for $type {
            fn read(row: &mut Row) -> Option<Self> {
                let $value: $column = row.take()?;
                $converted
            }
        }
    )*};
}

read_through! {
    u32 => |value: i64| value.try_into().ok();
    u64 => |value: i64| value.try_into().ok();
    usize => |value: i64| value.try_into().ok();
    bool => |value: i64| Some(value != 0);
    SessionKey => |key: i64| Some(SessionKey(key));
    RunKey => |key: i64| Some(RunKey(key));
    SystemTime => |millis: u64| Some(SystemTime::UNIX_EPOCH + Duration::from_millis(millis));
    String => |bytes: Bytes| String::from_utf8(bytes.into()).ok();
}

macro_rules! read_tuples {
    ($(($($part:ident),+))*) => {$(
        impl<$($part: FromRow),+> FromRow for ($($part,)+) {
            fn read(row: &mut Row) -> Option<Self> {
                Some(($(row.take::<$part>()?,)+))
            }
        }
    )*};
}

read_tuples!((A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E)(A, B, C, D, E, F));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_read_only_as_what_it_is() {
        let row = || Row::new(vec![Value::Int(-1), Value::Bytes("text".into()), Value::Null]);
        assert_eq!(row().into_typed::<(i64, String, Option<u32>)>().unwrap(), (-1, "text".into(), None));
        assert!(row().into_typed::<(String, i64, Option<u32>)>().is_err(), "the wrong order");
        assert!(row().into_typed::<(i64, String, u32)>().is_err(), "a null");
        assert!(row().into_typed::<(u32, String, Option<u32>)>().is_err(), "out of range");
        assert!(row().into_typed::<(i64, String)>().is_err(), "a column is left over");
        assert!(row().into_typed::<(i64, String, Option<u32>, Option<u32>)>().is_err(), "a column is missing");
    }
}
