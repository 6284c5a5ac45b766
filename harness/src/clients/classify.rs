//! Gives a failure its class, from the client's own words.

use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

/// In order of precedence: a message often names a general failure and then its cause.
const PATTERNS: [(&str, &str); 8] = [
    (
        "dns",
        r"could ?n.?t resolve|name resolution|name or service not known|no address associated|nodename nor servname|EAI_[A-Z]+|ENOTFOUND|gaierror|getaddrinfo|no such host|dns error|UnknownHost|failed to (resolve|lookup)|could not translate host name|resolving timed out|server misbehaving|ClientConnectorDNSError",
    ),
    ("refused", r"connection refused|ECONNREFUSED|ConnectionRefused|(errno|os error) 111\b"),
    (
        "unreachable",
        r"no route to host|(host|network) (is )?unreachable|E(HOST|NET)UNREACH|(errno|os error) 1(01|13)\b",
    ),
    (
        "reset",
        r"reset by peer|connection (was )?reset|ECONNRESET|ConnectionReset|broken ?pipe|EPIPE|(errno|os error) (104|32)\b",
    ),
    (
        "timeout",
        r"timed? ?out\b|ETIMEDOUT|timeout(error|exception)|(read|connect|write|pool)timeout|deadline exceeded|(errno|os error) 110\b",
    ),
    ("tls", r"\bssl|\btls\b|certificate|x509|close_notify|handshake failure"),
    (
        "closed",
        r"empty reply|(remote|server|peer) ?(end |host )?(closed|disconnected)|connection (was |is )?(closed|aborted|lost|terminated)|closed (the |by |before |connection|without )|transfer closed|other side closed|not closed cleanly|socket hang up|\bEOF(Error)?\b|end of file|incomplete ?(read|message)|payload is not completed|premature|go ?away|connection error received|refused.stream|protocol banner",
    ),
    (
        "wrong_response",
        r"returned error: \d{3}|\b(status|http|code)\W{0,3}[45]\d\d\b|\b[45]\d\d,? (server|client) error|wrong response|HTTP ?(Status)?Error|ClientResponseError",
    ),
];

static COMPILED: LazyLock<Vec<(&str, Regex)>> = LazyLock::new(|| {
    let compile = |pattern| {
        RegexBuilder::new(pattern).case_insensitive(true).build().expect("the patterns are constants")
    };
    PATTERNS.iter().map(|&(class, pattern)| (class, compile(pattern))).collect()
});

pub(super) fn classify<'a>(message: &str, own: &'a [(String, Regex)]) -> &'a str {
    if let Some((class, _)) = own.iter().find(|(_, pattern)| pattern.is_match(message)) {
        return class;
    }
    // Node calls an orderly close ECONNRESET.
    if message.contains("socket hang up") {
        return "closed";
    }
    // The last line that names a cause counts: earlier ones may be attempts that were retried. Indented lines are
    // mostly source code in a stack trace, where `timeout=timeout` means nothing.
    let lines = || message.lines().rev();
    let is_indented = |line: &&str| line.starts_with([' ', '\t']);
    let class_of =
        |line: &str| COMPILED.iter().find(|(_, pattern)| pattern.is_match(line)).map(|(class, _)| *class);
    let found =
        lines().filter(|line| !is_indented(line)).chain(lines().filter(is_indented)).find_map(class_of);
    // Some releases of curl drop the errno; a refusal is by far its commonest reason.
    let is_failed_connect = ["Couldn't connect to server", "Could not connect to server"]
        .iter()
        .any(|words| message.contains(words));
    found.unwrap_or(if is_failed_connect { "refused" } else { "other" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_of_real_clients_get_their_class() {
        for (class, message) in [
            (
                "refused",
                "curl: (7) Failed to connect to web-1 port 80 after 0 ms: Couldn't connect to server",
            ),
            ("dns", "curl: (6) Could not resolve host: web-1.fleet.test"),
            ("closed", "curl: (52) Empty reply from server"),
            ("closed", "curl: (18) transfer closed with 2 bytes remaining to read"),
            ("reset", "curl: (35) Recv failure: Connection reset by peer"),
            ("tls", "curl: (60) SSL certificate problem: unable to get local issuer certificate"),
            ("wrong_response", "curl: (22) The requested URL returned error: 503"),
            (
                "timeout",
                "curl: (56) Recv failure: Connection reset by peer\ncurl: (28) Operation timed out after 501 milliseconds",
            ),
            (
                "dns",
                "Traceback:\n  connect(timeout=timeout)\nsocket.gaierror: [Errno -3] Temporary failure in name resolution",
            ),
            (
                "closed",
                "ConnectionError: ('Connection aborted.', RemoteDisconnected('Remote end closed connection without response'))",
            ),
            (
                "reset",
                "ConnectionError: ('Connection aborted.', ConnectionResetError(104, 'Connection reset by peer'))",
            ),
            ("closed", "Error: socket hang up\n    at connResetException {\n  code: 'ECONNRESET'\n}"),
            ("unreachable", "ssh: connect to host web-1 port 22: No route to host"),
            ("closed", "kex_exchange_identification: Connection closed by remote host"),
            ("refused", "dial tcp 127.1.0.1:80: connect: connection refused"),
            ("other", "ValueError: ünknown"),
        ] {
            assert_eq!(classify(message, &[]), class, "{message}");
        }
    }

    #[test]
    fn the_users_classes_come_first() {
        assert_eq!(
            classify("pool: connection refused", &[("pool".to_owned(), Regex::new("^pool").unwrap())]),
            "pool"
        );
    }
}
