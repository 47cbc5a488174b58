//! Parameters and rows.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::store::{RunKey, SessionKey};

#[derive(Clone, Copy)]
pub enum Param<'a> {
    Int(Option<i64>),
    Text(&'a str),
    Bytes(&'a [u8]),
}

macro_rules! args {
    ($($value:expr),* $(,)?) => { &[$($crate::store::sql::Param::from($value)),*] };
}
pub(crate) use args;

macro_rules! params_from {
    ($($type:ty => |$value:ident| $param:expr;)*) => {
        $(impl<'a> From<$type> for Param<'a> {
            fn from($value: $type) -> Self {
                $param
            }
        })*
    };
}

params_from! {
    Option<i64> => |value| Self::Int(value);
    i64 => |value| Self::Int(Some(value));
    u32 => |value| i64::from(value).into();
    u64 => |value| i64::try_from(value).unwrap_or(i64::MAX).into();
    usize => |value| (value as u64).into();
    bool => |value| i64::from(value).into();
    Duration => |value| (value.as_millis() as u64).into();
    SessionKey => |value| value.0.into();
    RunKey => |value| value.0.into();
    &'a str => |value| Self::Text(value);
    &'a String => |value| Self::Text(value);
    &'a [u8] => |value| Self::Bytes(value);
    &'a Bytes => |value| Self::Bytes(value);
}

pub enum Value {
    Null,
    Int(i64),
    Bytes(Vec<u8>),
}

/// Each method takes the next column. The schema fixes their types, so a null is the only surprise, and reads as empty.
pub struct Row(std::vec::IntoIter<Value>);

impl Row {
    pub(super) fn new(values: Vec<Value>) -> Self {
        Self(values.into_iter())
    }

    pub fn optional_int(&mut self) -> Option<i64> {
        match self.0.next() {
            Some(Value::Int(value)) => Some(value),
            _ => None,
        }
    }

    pub fn int(&mut self) -> i64 {
        self.optional_int().unwrap_or_default()
    }

    pub fn size(&mut self) -> usize {
        self.int().try_into().unwrap_or_default()
    }

    pub fn flag(&mut self) -> bool {
        self.int() != 0
    }

    pub fn time(&mut self) -> Option<SystemTime> {
        self.optional_int().map(|millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis.unsigned_abs()))
    }

    pub fn bytes(&mut self) -> Bytes {
        self.raw().into()
    }

    pub fn text(&mut self) -> String {
        String::from_utf8(self.raw()).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }

    fn raw(&mut self) -> Vec<u8> {
        match self.0.next() {
            Some(Value::Bytes(bytes)) => bytes,
            _ => Vec::new(),
        }
    }
}
