//! The encoding of the payloads that the layers above keep in the store.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{Error, Result};
use crate::base::shorten;

/// How many levels a payload may have beyond the 127 that `serde_json` reads. Its values were each read by
/// `serde_json` once, so only the records around them add to that.
const MAX_EXTRA_DEPTH: usize = 64;

pub fn encode(value: &impl Serialize) -> Result<Bytes> {
    let encoded = serde_json::to_vec(value);
    encoded.map(Bytes::from).map_err(|error| Error::Unusable(format!("a record cannot be stored: {error}")))
}

/// A field that this release does not know makes the payload `Newer`: it may be a limit that a run must obey.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    match parse(bytes)? {
        (value, None) => Ok(value),
        (_, Some(field)) => Err(Error::Newer(format!("unknown field `{}`", shorten(&field, 200)))),
    }
}

/// As `decode`, for what is only to be shown. Unknown fields are ignored.
pub fn decode_known_fields<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    Ok(parse(bytes)?.0)
}

/// The value, and the path of a field that it has no place for.
fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, Option<String>)> {
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path<'_>| {
        unknown.get_or_insert_with(|| path.to_string());
    };
    let parsed = match serde_ignored::deserialize(&mut serde_json::Deserializer::from_slice(bytes), &mut note) {
        // Depth counts as a fault of syntax. Reading the bytes as raw JSON, which has no such limit, tells them apart.
        Err(error) if error.is_syntax() => serde_json::from_slice(bytes)
            .and_then(|raw| parse_deep(raw, MAX_EXTRA_DEPTH))
            .and_then(|value| serde_ignored::deserialize(value, &mut note)),
        parsed => parsed,
    };
    match parsed {
        Ok(value) => Ok((value, unknown)),
        Err(error) if error.is_data() => Err(Error::Newer(shorten(&error.to_string(), 80))),
        Err(error) => Err(Error::Unusable(format!("a stored record is damaged: {error}"))),
    }
}

/// Takes off outer levels until the rest is shallow enough to be parsed whole.
fn parse_deep(raw: &RawValue, extra_depth: usize) -> serde_json::Result<Value> {
    let text = raw.get();
    match serde_json::from_str(text) {
        Err(_) if extra_depth > 0 && text.starts_with('[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            items.into_iter().map(|item| parse_deep(item, extra_depth - 1)).collect()
        }
        Err(_) if extra_depth > 0 && text.starts_with('{') => {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
            fields.into_iter().map(|(name, field)| Ok((name, parse_deep(field, extra_depth - 1)?))).collect()
        }
        parsed => parsed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Record {
        Known { value: Value },
    }

    fn nested(levels: usize) -> String {
        format!(r#"{{"known":{{"value":{}{}}}}}"#, "[".repeat(levels), "]".repeat(levels))
    }

    #[test]
    fn what_is_unknown_is_newer_and_what_is_not_json_is_damaged() {
        let with_field = br#"{"known":{"value":1,"cap":2}}"#;
        assert!(matches!(decode::<Record>(with_field), Err(Error::Newer(cause)) if cause.contains("cap")));
        assert!(decode_known_fields::<Record>(with_field).is_ok());
        assert!(matches!(decode_known_fields::<Record>(br#"{"novel":{}}"#), Err(Error::Newer(_))));
        for damaged in ["", r#"{"known":{"val"#, "\0\0", r#"{"known":{"value":[1,]}}"#] {
            assert!(matches!(decode::<Record>(damaged.as_bytes()), Err(Error::Unusable(_))), "{damaged:?}");
        }
    }

    #[test]
    fn a_value_that_was_parsed_alone_can_be_read_inside_a_record() {
        let Record::Known { value } = decode(nested(127).as_bytes()).unwrap();
        assert_eq!(value.to_string().len(), 2 * 127);
        assert!(matches!(decode::<Record>(nested(100_000).as_bytes()), Err(Error::Unusable(_))));
    }
}
