//! Finds where HTTP/1 messages begin and end, by RFC 9112, without changing a byte of them.

use httparse::{EMPTY_HEADER, Header, ParserConfig, Status};
use hyper::Method;

use crate::fleet::http::intent::idempotency_key;

const LONGEST_HEAD: usize = 1 << 20;
/// Of a chunk's size with its extensions, or of a trailer.
const LONGEST_LINE: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub(super) enum Parsed<T> {
    /// With its length.
    Whole(T, usize),
    Partial,
    NotHttp,
}

#[derive(Debug, PartialEq)]
pub(super) struct RequestHead {
    pub method: Method,
    pub path: String,
    pub query: Option<String>,
    /// A digest of its idempotency key.
    pub key: Option<u64>,
    pub expects_continue: bool,
    /// The client wants no more of the connection after the response.
    pub is_last: bool,
    pub body: Body,
}

#[derive(Debug, PartialEq)]
pub(super) struct ResponseHead {
    pub status: u16,
    /// What follows is another protocol.
    pub switches: bool,
    pub body: Body,
}

/// What is left of a body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Body {
    Bytes(u64),
    ChunkSize,
    ChunkData(u64),
    ChunkEnd,
    Trailers,
    UntilClose,
}

/// Room for as many headers as `bytes` can have, up to its first empty line.
fn room(bytes: &[u8]) -> Vec<Header<'_>> {
    let lines = bytes.trim_ascii_start().split(|&byte| byte == b'\n');
    vec![EMPTY_HEADER; lines.take_while(|line| !matches!(line, [] | [b'\r'])).count()]
}

fn whole<T>(bytes: &[u8], status: httparse::Result<usize>, head: impl FnOnce() -> Option<T>) -> Parsed<T> {
    match status {
        Ok(Status::Complete(length)) => head().map_or(Parsed::NotHttp, |head| Parsed::Whole(head, length)),
        Ok(Status::Partial) if bytes.len() < LONGEST_HEAD => Parsed::Partial,
        _ => Parsed::NotHttp,
    }
}

/// The items of all the headers with that name.
fn items<'a>(headers: &'a [Header<'_>], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let named = headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
    named.flat_map(|header| header.value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

fn has(headers: &[Header<'_>], name: &str, item: &str) -> bool {
    items(headers, name).any(|other| other.eq_ignore_ascii_case(item.as_bytes()))
}

/// Nothing if the headers contradict each other.
fn declared_body(headers: &[Header<'_>], otherwise: Body) -> Option<Body> {
    if let Some(coding) = items(headers, "transfer-encoding").last() {
        return Some(if coding.eq_ignore_ascii_case(b"chunked") {
            Body::ChunkSize
        } else {
            Body::UntilClose
        });
    }
    let mut lengths = items(headers, "content-length");
    let Some(length) = lengths.next() else { return Some(otherwise) };
    let length = lengths.all(|other| other == length).then_some(length)?;
    std::str::from_utf8(length).ok()?.parse().ok().map(Body::Bytes)
}

pub(super) fn request(bytes: &[u8]) -> Parsed<RequestHead> {
    let mut headers = room(bytes);
    let mut request = httparse::Request::new(&mut headers);
    let status =
        ParserConfig::default().ignore_invalid_headers_in_requests(true).parse_request(&mut request, bytes);
    whole(bytes, status, || {
        let (target, headers) = (request.path?, &*request.headers);
        let (path, query) =
            target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        Some(RequestHead {
            method: request.method?.parse().ok()?,
            path: path.to_owned(),
            query: query.map(str::to_owned),
            key: idempotency_key(headers.iter().map(|header| (header.name, header.value))),
            expects_continue: has(headers, "expect", "100-continue"),
            is_last: request.version == Some(0) || has(headers, "connection", "close"),
            body: declared_body(headers, Body::Bytes(0)).filter(|&body| body != Body::UntilClose)?,
        })
    })
}

/// `method` is the request's.
pub(super) fn response(bytes: &[u8], method: &Method) -> Parsed<ResponseHead> {
    let mut headers = room(bytes);
    let mut response = httparse::Response::new(&mut headers);
    let status = ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .ignore_invalid_headers_in_responses(true)
        .parse_response(&mut response, bytes);
    whole(bytes, status, || {
        let status = response.code?;
        let switches = status == 101 || (method == Method::CONNECT && (200..300).contains(&status));
        let body = match switches || method == Method::HEAD || matches!(status, ..200 | 204 | 304) {
            true => Body::Bytes(0),
            false => declared_body(response.headers, Body::UntilClose).unwrap_or(Body::UntilClose),
        };
        Some(ResponseHead { status, switches, body })
    })
}

impl Body {
    pub fn has_ended(self) -> bool {
        self == Self::Bytes(0)
    }

    /// How many of `bytes` belong to the body, as far as can be told yet. `content` sees those that are no framing.
    /// A body whose framing is broken takes the rest of the connection.
    pub fn advance(&mut self, bytes: &[u8], mut content: impl FnMut(&[u8])) -> usize {
        let mut rest = bytes;
        while !rest.is_empty() && !self.has_ended() {
            let at_most = |left: u64| left.min(rest.len() as u64) as usize;
            let (length, next) = match *self {
                Self::Bytes(left) => (at_most(left), Self::Bytes(left - at_most(left) as u64)),
                Self::ChunkData(left) if left <= rest.len() as u64 => (left as usize, Self::ChunkEnd),
                Self::ChunkData(left) => (rest.len(), Self::ChunkData(left - rest.len() as u64)),
                Self::UntilClose => (rest.len(), Self::UntilClose),
                Self::ChunkSize | Self::ChunkEnd | Self::Trailers => {
                    match rest.iter().position(|&byte| byte == b'\n') {
                        Some(end) => (end + 1, self.after_line(rest[..end].trim_ascii())),
                        None if rest.len() < LONGEST_LINE => break,
                        None => (0, Self::UntilClose),
                    }
                }
            };
            if matches!(self, Self::Bytes(_) | Self::ChunkData(_) | Self::UntilClose) {
                content(&rest[..length]);
            }
            (rest, *self) = (&rest[length..], next);
        }
        bytes.len() - rest.len()
    }

    fn after_line(self, line: &[u8]) -> Self {
        let digits = line.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
        let size = std::str::from_utf8(digits).ok().and_then(|digits| u64::from_str_radix(digits, 16).ok());
        match (self, size) {
            (Self::ChunkSize, Some(0)) => Self::Trailers,
            (Self::ChunkSize, Some(size)) => Self::ChunkData(size),
            (Self::ChunkEnd, _) if line.is_empty() => Self::ChunkSize,
            (Self::Trailers, _) if line.is_empty() => Self::Bytes(0),
            (Self::Trailers, _) => Self::Trailers,
            _ => Self::UntilClose,
        }
    }
}
