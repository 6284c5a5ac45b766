use hyper::Method;

use super::message::{Body, Parsed, request, response};

/// The content of a body and what follows it, when the bytes come `size` at a time.
fn split(mut body: Body, bytes: &str, size: usize) -> (String, String) {
    let (mut content, mut unsent) = (Vec::new(), Vec::new());
    for piece in bytes.as_bytes().chunks(size) {
        unsent.extend(piece);
        let length = body.advance(&unsent, |bytes| content.extend(bytes));
        unsent.drain(..length);
    }
    (String::from_utf8(content).unwrap(), String::from_utf8(unsent).unwrap())
}

#[test]
fn a_body_ends_at_the_same_byte_however_it_arrives() {
    for (body, bytes, content, rest) in [
        (Body::Bytes(3), "abcGET", "abc", "GET"),
        (
            Body::ChunkSize,
            "3;a=b\r\na\nc\r\nA\r\n0123456789\r\n0\r\nSum: 1\r\n\r\nGET",
            "a\nc0123456789",
            "GET",
        ),
        (Body::ChunkSize, "1\na\n0\n\nGET", "a", "GET"),
        (Body::ChunkSize, "ffffffffffffffff\r\nab", "ab", ""),
        (Body::ChunkSize, "what\r\n0\r\n\r\n", "0\r\n\r\n", ""),
        (Body::UntilClose, "abc", "abc", ""),
    ] {
        for size in 1..=bytes.len() {
            assert_eq!(
                split(body, bytes, size),
                (content.to_owned(), rest.to_owned()),
                "{bytes:?} by {size}"
            );
        }
    }
}

#[test]
fn a_request_is_known_by_its_head() {
    let text = "\r\nPOST /a?op=1 HTTP/1.1\r\nExpect: 100-Continue\r\nTransfer-Encoding: gzip, Chunked\r\nContent-Length: 9\r\n\r\n";
    (0..text.len()).for_each(|end| assert_eq!(request(&text.as_bytes()[..end]), Parsed::Partial, "{end}"));
    let Parsed::Whole(head, length) = request(text.as_bytes()) else { panic!() };
    assert_eq!((head.method, &*head.path, head.query.as_deref()), (Method::POST, "/a", Some("op=1")));
    assert_eq!(
        (head.expects_continue, head.is_last, head.body, length),
        (true, false, Body::ChunkSize, text.len())
    );

    let crowded = format!("GET / HTTP/1.0\r\n{}\r\n", "A: b\r\n".repeat(500));
    assert!(
        matches!(request(crowded.as_bytes()), Parsed::Whole(head, _) if head.is_last && head.body.has_ended())
    );
    for other in ["PRI * HTTP/2.0\r\n\r\n", "\x16\x03\x01", "PUT / HTTP/1.1\r\nContent-Length: 1, 2\r\n\r\n"]
    {
        assert_eq!(request(other.as_bytes()), Parsed::NotHttp, "{other:?}");
    }
}

#[test]
fn a_responses_body_depends_on_its_status_and_the_method() {
    for (method, head, switches, body) in [
        (Method::GET, "200 OK\r\nContent-Length: 5", false, Body::Bytes(5)),
        (Method::HEAD, "200 OK\r\nContent-Length: 5", false, Body::Bytes(0)),
        (Method::GET, "304 Not Modified\r\nContent-Length: 5", false, Body::Bytes(0)),
        (Method::GET, "200\r\nTransfer-Encoding: chunked", false, Body::ChunkSize),
        (Method::GET, "200 OK\r\nA: b\r\n folded", false, Body::UntilClose),
        (Method::GET, "101 Switching Protocols", true, Body::Bytes(0)),
        (Method::CONNECT, "200 OK", true, Body::Bytes(0)),
    ] {
        let Parsed::Whole(found, _) = response(format!("HTTP/1.1 {head}\r\n\r\n").as_bytes(), &method) else {
            panic!("{head}")
        };
        assert_eq!((found.switches, found.body), (switches, body), "{method} {head}");
    }
}
