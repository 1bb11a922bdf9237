//! The messages of `bench.proto`, and the JSON that they carry.

use railkeeper_core::benchmark::{Cause, Fault};
use serde::{Serialize, de::DeserializeOwned};

tonic::include_proto!("railkeeper.bench.v1");

/// Raise it with any change to the messages, or to the types that they carry.
pub const PROTOCOL: u32 = 2;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("core's types have only strings as keys")
}

pub fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, Fault> {
    serde_json::from_slice(json).map_err(|error| malformed(&error.to_string()))
}

pub fn malformed(what: &str) -> Fault {
    Fault::new(Cause::SetupFailed, format!("a message between worker and coordinator made no sense: {what}"))
}
