//! Protobuf for tonic, with small buffers and a bound on what a message may grow into.

use std::{marker::PhantomData, sync::LazyLock};

use bytes::Buf;
use prost::{
    Message, Name,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use prost_reflect::{DescriptorPool, Kind, MessageDescriptor};
use tonic::{
    Status,
    codec::{BufferSettings, DecodeBuf},
};
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

use crate::service::MAX_REQUEST_VALUES;

/// JSON that the server reads into a tree. Other JSON stays text.
const PARSED_JSON: [&str; 2] = ["arguments_json", "parameters_json"];

/// Every open stream has two buffers, and most messages are deltas.
fn buffers() -> BufferSettings {
    BufferSettings::new(1 << 10, 32 << 10)
}

pub struct Codec<T, U>(PhantomData<(T, U)>);

impl<T, U> Default for Codec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Message + 'static, U: Name + Default + 'static> tonic::codec::Codec for Codec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Decoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<T, U>::raw_encoder(buffers())
    }

    fn decoder(&mut self) -> Self::Decoder {
        Decoder(ProstCodec::<T, U>::raw_decoder(buffers()))
    }
}

pub struct Decoder<U>(ProstDecoder<U>);

impl<U: Name + Default> tonic::codec::Decoder for Decoder<U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        static API: LazyLock<DescriptorPool> =
            LazyLock::new(|| DescriptorPool::decode(super::DESCRIPTORS).expect("the build wrote them"));
        // A value takes at least a byte, so short messages need no count.
        if buffer.remaining() > MAX_REQUEST_VALUES
            && U::NAME.ends_with("Request")
            && API
                .get_message_by_name(&U::full_name())
                .is_some_and(|kind| values(buffer.chunk(), &kind) > MAX_REQUEST_VALUES)
        {
            return Err(Status::out_of_range(format!(
                "the request has more than {MAX_REQUEST_VALUES} fields and JSON values, a limit that holds at any size"
            )));
        }
        self.0.decode(buffer)
    }

    fn buffer_settings(&self) -> BufferSettings {
        buffers()
    }
}

/// Counts until the limit is passed, or up to any damage, which decoding reports. No message of the API contains itself.
fn values(mut bytes: &[u8], message: &MessageDescriptor) -> usize {
    let mut count = 0;
    while count <= MAX_REQUEST_VALUES
        && !bytes.is_empty()
        && let Ok((number, wire_type)) = decode_key(&mut bytes)
    {
        count += 1;
        let Some(field) = message.get_field(number).filter(|_| wire_type == WireType::LengthDelimited) else {
            match skip_field(wire_type, number, &mut bytes, DecodeContext::default()) {
                Ok(()) => continue,
                Err(_) => break,
            }
        };
        let length = decode_varint(&mut bytes).map_or(0, |length| length.min(bytes.len() as u64));
        let (content, rest) = bytes.split_at(length as usize);
        bytes = rest;
        count += match field.kind() {
            Kind::Message(inner) => values(content, &inner),
            // Those inside strings count too, since a string of JSON is unwrapped.
            _ if PARSED_JSON.contains(&field.name()) => content.iter().filter(|byte| b",[{".contains(byte)).count(),
            _ => 0,
        };
    }
    count
}
