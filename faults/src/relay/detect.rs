//! Settles the framing of a connection whose protocol nobody has stated.

use std::sync::atomic::Ordering::Relaxed;

use super::{Framing, Link, Relay, UP};
use crate::engine::Event;

/// Whether `bytes` begin with a request line of HTTP/1, or are the start of a long one.
fn begins_http(bytes: &[u8]) -> bool {
    let line = bytes.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let is_method =
        |word: &[u8]| !word.is_empty() && word.iter().all(|c| c.is_ascii_uppercase() || *c == b'-');
    match line.splitn(4, |&byte| byte == b' ').collect::<Vec<_>>()[..] {
        [method, _, version] if line.len() < bytes.len() => {
            is_method(method) && matches!(version.trim_ascii_end(), b"HTTP/1.0" | b"HTTP/1.1")
        }
        [method, target] | [method, target, _] => {
            line.len() == bytes.len() && is_method(method) && target.starts_with(b"/")
        }
        _ => false,
    }
}

impl Relay {
    /// Called with the bytes that have just arrived on `side`, before any rule sees them.
    pub(super) fn detect(&mut self, side: usize, bytes: &[u8]) {
        if self.framing == Framing::Detected {
            let is_http = side == UP && begins_http(bytes);
            self.framing = if is_http { Framing::Announced } else { Framing::Turns };
            self.mailbox.was_detected.store(true, Relaxed);
            self.mailbox.is_opaque.store(!is_http, Relaxed);
            self.host.engine().report(Event::Detected { host: &self.host.spec().name, is_http });
        } else if side == UP && self.mailbox.is_opaque.load(Relaxed) {
            self.framing = Framing::Turns;
        }
    }
}

impl Link {
    /// Whether the relay has found that the connection is no HTTP/1, so that the host must announce nothing.
    pub fn is_opaque(&self) -> bool {
        self.mailbox.is_opaque.load(Relaxed)
    }

    /// Says that the host can tell no more requests apart. If the framing was detected, the relay goes by turns from
    /// now on, and the result is true.
    pub fn turn_opaque(&self) -> bool {
        let follows = self.mailbox.was_detected.load(Relaxed);
        self.mailbox.is_opaque.store(follows, Relaxed);
        follows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_http_1_is_taken_for_it() {
        for bytes in [
            "GET / HTTP/1.1\r\nhost: a\r\n\r\n",
            "M-SEARCH * HTTP/1.0\n",
            "CONNECT a.test:443 HTTP/1.1\r\n",
            "POST /a-long-pa",
            "POST /orders HTT",
        ] {
            assert!(begins_http(bytes.as_bytes()), "{bytes}");
        }
        for bytes in [
            "PRI * HTTP/2.0\r\n",
            "GET /key\r\n",
            "SET /key value\r\n",
            "GET key",
            "*1\r\n$4\r\nPING\r\n",
            "\x16\x03\x01 /",
            "\n",
        ] {
            assert!(!begins_http(bytes.as_bytes()), "{bytes}");
        }
    }
}
