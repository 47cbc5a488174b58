//! Counts a response's bytes for as long as they wait for the caller to read them.

use http_body::Frame;
use http_body_util::BodyExt;
use tonic::{Status, body::Body};

use crate::{
    base::Memory,
    service::{Caller, Service},
};

/// A stream's own buffer is not counted up to this size, which a prompt's worth of tool result stays under.
const UNCOUNTED_BUFFER_BYTES: usize = 256 << 10;

/// A response that there is no room for is replaced by a refusal.
pub fn unary(body: Body, service: Service, caller: Caller) -> Body {
    Body::new(body.map_frame(move |frame| match frame.into_data() {
        Ok(data) => service.count_response(&caller, data).map_or_else(|refusal| trailers(refusal.into()), Frame::data),
        Err(other) => other,
    }))
}

pub fn stream(body: Body, service: Service, caller: Caller) -> Body {
    // tonic's buffer may keep the size of the largest piece that it has encoded.
    let buffer = service.stream_buffer(&caller);
    // While a piece is alive, tonic follows a full buffer with a small new one. It would otherwise reuse the large one.
    let mut last_piece = None;
    Body::new(body.map_frame(move |frame| {
        frame.map_data(|data| {
            last_piece.replace(data.clone());
            if data.len() <= Memory::UNCOUNTED_BYTES {
                return data;
            }
            if data.len() > UNCOUNTED_BUFFER_BYTES.max(buffer.size()) {
                buffer.resize(data.len());
            }
            service.count_piece(&caller, data)
        })
    }))
}

fn trailers<T>(status: Status) -> Frame<T> {
    let mut headers = http::HeaderMap::new();
    // This fails only for details that no header can carry, and a refusal of this kind has none.
    let _ = status.add_header(&mut headers);
    Frame::trailers(headers)
}
