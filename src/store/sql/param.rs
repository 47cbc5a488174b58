//! The parameters of a statement.

use std::time::Duration;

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
