//! What a simulated HTTP host answers, before any fault.

use anyhow::Result;
use bytes::Bytes;
use flakeline_scenarios::plan::hosts::Route;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderName, HeaderValue, TE, UPGRADE};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Response, StatusCode, Version};
use percent_encoding::percent_decode_str;

use super::content::Content;

pub(super) struct Routes(Vec<Canned>);

struct Canned {
    route: Route,
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

pub(super) enum Source<'a> {
    /// The host has no routes.
    BuiltIn,
    /// With its path.
    Route(&'a str),
    NoRoute,
}

impl Routes {
    pub fn new(routes: &[Route]) -> Result<Self> {
        let prepare = |route: &Route| {
            let mut headers = HeaderMap::new();
            for (name, values) in &route.headers {
                for value in values {
                    headers.try_append(HeaderName::try_from(name)?, HeaderValue::try_from(value)?)?;
                }
            }
            if !route.body.is_empty() {
                headers
                    .try_entry(CONTENT_TYPE)?
                    .or_insert_with(|| HeaderValue::from_static(kind(&route.body)));
            }
            let (status, body) = (StatusCode::from_u16(route.status)?, Bytes::from_owner(route.body.clone()));
            anyhow::Ok(Canned { route: route.clone(), status, headers, body })
        };
        routes.iter().map(prepare).collect::<Result<_>>().map(Self)
    }

    pub fn answer(&self, request: &Parts) -> (Response<Content>, Source<'_>) {
        let (method, path) = (&request.method, request.uri.path());
        if self.0.is_empty() {
            return (plain(StatusCode::OK, Content::for_path(path)), Source::BuiltIn);
        }
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        let matches = |canned: &&Canned| {
            [path, &decoded].into_iter().any(|path| canned.route.matches(method, path, request.uri.query()))
        };
        let Some(canned) = self.0.iter().find(matches) else {
            let content = Content::of(format!("No route matches {method} {path}\n").into());
            return (plain(StatusCode::NOT_FOUND, content), Source::NoRoute);
        };
        let mut response = Response::new(Content::of(canned.body.clone()));
        (*response.status_mut(), *response.headers_mut()) = (canned.status, canned.headers.clone());
        if request.version == Version::HTTP_2 {
            // RFC 9113, section 8.2.2, forbids them.
            for name in [CONNECTION.as_str(), TE.as_str(), UPGRADE.as_str(), "keep-alive", "proxy-connection"]
            {
                response.headers_mut().remove(name);
            }
        }
        (response, Source::Route(&canned.route.path))
    }
}

pub(super) fn plain(status: StatusCode, content: Content) -> Response<Content> {
    let kind = HeaderValue::from_static(content.kind());
    let mut response = Response::new(content);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, kind);
    response
}

fn kind(body: &[u8]) -> &'static str {
    let opens = matches!(body.trim_ascii_start().first(), Some(b'{' | b'['));
    match std::str::from_utf8(body) {
        Ok(text) if opens && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
            "application/json"
        }
        Ok(_) => "text/plain; charset=utf-8",
        Err(_) => "application/octet-stream",
    }
}
