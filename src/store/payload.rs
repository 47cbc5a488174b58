//! The encoding of the payloads that the layers above keep in the store.

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::{Error, Result};

pub fn encode(value: &impl Serialize) -> Result<Bytes> {
    let encoded = serde_json::to_vec(value);
    encoded.map(Bytes::from).map_err(|error| Error::Unusable(format!("a record cannot be stored: {error}")))
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| Error::Unusable(format!("a stored record is damaged or from a newer release: {error}")))
}
