//! What a `grpc` host answers: any unary call gets its own message back, so it needs no schema.

use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Response, StatusCode, Version};

use super::content::Content;
use super::routes::plain;
use crate::record::ledger::number_in;

/// A flag and a length.
const PREFIX: usize = 5;
/// With its prefix. gRPC's own servers take this much by default.
pub(super) const LARGEST_MESSAGE: usize = PREFIX + (4 << 20);
const RESOURCE_EXHAUSTED: u16 = 8;
const ENCODING: &str = "grpc-encoding";

/// In a response's extensions: what follows its body.
#[derive(Clone)]
pub(super) struct Trailers(pub HeaderMap);

pub(super) fn answer(request: &Parts, message: Bytes) -> Response<Content> {
    let is_call = |kind: &&HeaderValue| {
        request.version == Version::HTTP_2 && kind.as_bytes().starts_with(b"application/grpc")
    };
    let Some(kind) = request.headers.get(CONTENT_TYPE).filter(is_call) else {
        return plain(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Content::of("This host takes only gRPC calls.\n".into()),
        );
    };
    let (status, echo) =
        if message.len() > LARGEST_MESSAGE { (RESOURCE_EXHAUSTED, Bytes::new()) } else { (0, message) };
    let mut response = Response::new(Content::of(echo));
    response.headers_mut().insert(CONTENT_TYPE, kind.clone());
    if let Some(encoding) = request.headers.get(ENCODING) {
        response.headers_mut().insert(ENCODING, encoding.clone());
    }
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", status.into());
    response.extensions_mut().insert(Trailers(trailers));
    response
}

/// A call has no query, so its `op=N` is in its message.
pub(super) fn marker(message: &[u8]) -> Option<String> {
    number_in(&String::from_utf8_lossy(message.get(PREFIX..)?)).map(|op| format!("op={op}"))
}
