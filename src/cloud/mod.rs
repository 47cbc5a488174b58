//! Volcengine and BytePlus: credentials, signing and API calls.
