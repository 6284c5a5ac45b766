//! Finds the opportunities of the rules with a pattern, where requests are known only by whose turn it is.

use crate::address::Via;
use crate::engine::{Content, Host, Opportunity, RuleId};
use crate::kinds::Point;
use crate::pattern::Pattern;

#[derive(Default)]
pub(super) struct Overheard {
    /// Set from the client's first bytes until the server speaks.
    request: Option<Box<Request>>,
    is_encrypted: bool,
}

struct Request {
    op: Option<u64>,
    content: Content,
    /// The patterns for whose rules it has been an opportunity.
    offered: Vec<Pattern>,
}

/// The protocol that `bytes` begin, if it hides all that follows.
fn encryption(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        // A handshake record with a ClientHello (RFC 8446, sections 4 and 5.1).
        [22, 3, 0..=3, _, _, 1, ..] => Some("TLS"),
        _ => bytes.starts_with(b"SSH-2.0-").then_some("SSH"),
    }
}

impl Overheard {
    /// The rules that select the request, now that these bytes complete their pattern.
    pub fn client_sends(&mut self, host: &Host, via: Via, bytes: &[u8]) -> Vec<RuleId> {
        if let Some(protocol) = encryption(bytes) {
            (self.request, self.is_encrypted) = (None, true);
            host.report_encryption(via, protocol);
        }
        if self.is_encrypted {
            return Vec::new();
        }
        let op = host.scope();
        self.request.take_if(|request| request.op != op);
        let begin = || Box::new(Request { op, content: host.new_content(via), offered: Vec::new() });
        let Request { content, offered, .. } = &mut **self.request.get_or_insert_with(begin);
        content.read(bytes);
        let known = offered.len();
        for pattern in content.found() {
            if !offered.contains(pattern) {
                offered.push(pattern.clone());
            }
        }
        if offered.len() == known {
            return Vec::new();
        }
        let opportunity =
            Opportunity { content: Some(content), ..Opportunity::at(Point::Request, Some(via)) };
        host.decide(opportunity, |rule| {
            rule.trigger.pattern.as_ref().is_some_and(|own| offered[known..].contains(own))
        })
    }

    /// The rules that select the response, if it begins here.
    pub fn server_sends(&mut self, host: &Host, via: Via) -> Vec<RuleId> {
        let Some(request) = self.request.take() else { return Vec::new() };
        let opportunity =
            Opportunity { content: Some(&request.content), ..Opportunity::at(Point::Response, Some(via)) };
        host.decide(opportunity, |rule| rule.trigger.pattern.is_some())
    }
}
