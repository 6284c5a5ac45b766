//! Reads the body of an HTTP request that has a limit.

use http_body_util::BodyExt;
use hyper::body::Incoming;

/// The body, or nothing if it has more than `limit` bytes.
///
/// A longer one is still read to its end. Otherwise hyper closes the connection without saying so, and the client
/// loses either the refusal or its next request.
pub async fn at_most(limit: usize, mut body: Incoming) -> hyper::Result<Option<Vec<u8>>> {
    let mut kept = Some(Vec::new());
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        match &mut kept {
            Some(kept) if kept.len() + data.len() <= limit => kept.extend_from_slice(&data),
            _ => kept = None,
        }
    }
    Ok(kept)
}
