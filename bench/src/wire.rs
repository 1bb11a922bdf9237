//! The messages of `bench.proto`, and the JSON that they carry.

use std::marker::PhantomData;

use prost::Message;
use railkeeper_core::benchmark::{Cause, Fault};
use serde::{Serialize, de::DeserializeOwned};
use tonic::codec::BufferSettings;
use tonic_prost::{ProstDecoder, ProstEncoder};

tonic::include_proto!("railkeeper.bench.v1");

/// Raise it with any change to the messages, or to the types that they carry.
pub const PROTOCOL: u32 = 2;

/// Prost's, with buffers that start small: a coordinator has two for each of thousands of workers.
#[derive(Default)]
struct Codec<Sent, Received>(PhantomData<(Sent, Received)>);

fn buffers() -> BufferSettings {
    BufferSettings::new(256, 32 << 10)
}

impl<Sent: Message + 'static, Received: Message + Default + 'static> tonic::codec::Codec
    for Codec<Sent, Received>
{
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = ProstDecoder<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(buffers())
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(buffers())
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("core's types have only strings as keys")
}

pub fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, Fault> {
    serde_json::from_slice(json).map_err(|error| malformed(&error.to_string()))
}

pub fn malformed(what: &str) -> Fault {
    Fault::new(Cause::SetupFailed, format!("a message between worker and coordinator made no sense: {what}"))
}
