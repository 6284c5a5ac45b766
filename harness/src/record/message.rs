//! Reads a client's error message, for what the wire cannot tell.

use std::sync::LazyLock;

use flakeline_faults::draw::digest;
use flakeline_reports::class::Class;
use regex::bytes::{Captures, Regex, RegexBuilder};

/// In order of precedence: a message often names a general failure and then its cause.
const PATTERNS: [(Class, &str); 9] = [
    (
        Class::Dns,
        r"could ?n.?t resolve|name resolution|name or service not known|no address associated|nodename nor servname|EAI_[A-Z]+|ENOTFOUND|gaierror|getaddrinfo|no such host|dns error|UnknownHost|UnresolvedAddress|(failed|unable) to (resolve|lookup)|could not translate host name|resolving timed out|server misbehaving|ClientConnectorDNSError|: lookup \S*( on \S+)?:|name does not resolve|name has no usable address|bad address|\bDNS servers?\b|domain name not found|query(A|Aaaa) E[A-Z]+|Resolv(::Resolv|::Resolution|e)?Error",
    ),
    (Class::Refused, r"connection refused|ECONNREFUSED|ConnectionRefused|(errno|os error) 111\b"),
    (
        Class::Unreachable,
        r"no ?route ?to ?host|(host|network) (is )?unreachable|E(HOST|NET)UNREACH|(errno|os error) 1(01|13)\b",
    ),
    (
        Class::Reset,
        r"reset by peer|connection (was )?reset|ECONNRESET|ConnectionReset|broken ?pipe|EPIPE|(errno|os error) (104|32)\b",
    ),
    (
        Class::Timeout,
        r"timed? ?out\b|ETIMEDOUT|timeout(error|exception)|(read|connect|open|write|pool)timeout|deadline exceeded|execution expired|(errno|os error) 110\b",
    ),
    (Class::Tls, r"\bssl|\btls\b|certificate|x509|PKIX|close_notify|handshake failure"),
    (
        Class::Closed,
        r"empty reply|(remote|server|peer) ?(end |host )?(closed|disconnected)|connection (was |is )?(closed|aborted|lost|terminated)|closed (the |by |before |connection|without )|transfer closed|other side closed|not closed cleanly|socket hang up|\bEOF(Error|Exception)?\b|end of file|end of response with|no data received|received no bytes|incomplete ?(read|message)|payload is not completed|premature|go ?away|connection error received|refused.stream|protocol banner",
    ),
    (
        Class::WrongResponse,
        r"returned error: \d{3}|\b(status|http|code|error)\W{0,3}[45]\d\d\b|\b[45]\d\d,? (server|client) error|wrong response|HTTP ?(Status)?Error|ClientResponseError",
    ),
    // Some releases of curl drop the errno; a refusal is by far its commonest reason.
    (Class::Refused, r"could ?n.?t connect to server"),
];

/// These wrap any failure to connect, so they count as a refusal only where nothing names the reason.
const FAILED_CONNECT: &str = r"could not connect to the endpoint|java\.net\.ConnectException";

struct Compiled {
    classes: Vec<(Class, Regex)>,
    failed_connect: Regex,
    /// URLs, paths and dotted words, whose text is the user's choice.
    names: Regex,
    exception: Regex,
}

static COMPILED: LazyLock<Compiled> = LazyLock::new(|| {
    let compile = |pattern| {
        RegexBuilder::new(pattern)
            .case_insensitive(true)
            .unicode(false)
            .build()
            .expect("the patterns are constants")
    };
    Compiled {
        classes: PATTERNS.into_iter().map(|(class, pattern)| (class, compile(pattern))).collect(),
        failed_connect: compile(FAILED_CONNECT),
        names: compile(r#"(?<url>[a-z0-9+]+://|\B/)[!#-&*-;=?-~]*|[a-z0-9_][a-z0-9_.-]*"#),
        exception: compile(r"^[\w.:]*(Error|Exception)\b"),
    }
});

/// Compiles the patterns now, so that the time does not count towards the first failure.
pub fn prepare() {
    LazyLock::force(&COMPILED);
}

/// What a message says about a failure.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub class: Option<Class>,
    /// The message goes on to another exception, so `class` may be that of an attempt which was retried.
    pub is_superseded: bool,
    pub is_blank: bool,
    /// The same for messages that differ only in their numbers and names.
    pub outline: u64,
}

/// `is_host` says whether a word in lower case is the name of a host.
pub fn read(message: &str, is_host: impl Fn(&str) -> bool) -> Reading {
    let patterns = &*COMPILED;
    let text = patterns.names.replace_all(message.as_bytes(), |found: &Captures<'_>| {
        let word = String::from_utf8_lossy(&found[0]).to_lowercase();
        if found.name("url").is_some() || is_host(word.trim_end_matches('.')) {
            b"_".to_vec()
        } else {
            found[0].to_vec()
        }
    });
    let text = String::from_utf8_lossy(&text);
    let class_of =
        |line: &str| patterns.classes.iter().find(|(_, pattern)| pattern.is_match(line.as_bytes()));
    // The last line that names a cause counts: earlier ones may be attempts that were retried. Indented lines are
    // mostly source code in a stack trace, where `timeout=timeout` means nothing.
    let (indented, plain): (Vec<_>, Vec<_>) =
        text.lines().rev().partition(|line| line.starts_with([' ', '\t']));
    let class = match plain.iter().chain(&indented).find_map(|line| class_of(line)) {
        // Node calls an orderly close ECONNRESET.
        _ if text.contains("socket hang up") => Some(Class::Closed),
        Some((class, _)) => Some(class.clone()),
        None => patterns.failed_connect.is_match(text.as_bytes()).then_some(Class::Refused),
    };
    let mut later = plain
        .iter()
        .take_while(|line| class_of(line).is_none() && !patterns.failed_connect.is_match(line.as_bytes()));
    Reading {
        is_superseded: class.is_some()
            && later.clone().count() < plain.len()
            && later.any(|line| patterns.exception.is_match(line.as_bytes())),
        class,
        is_blank: text.trim().is_empty(),
        outline: digest(&text.replace(|c: char| c.is_ascii_digit(), "")),
    }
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
            ("closed", r#"Get "http://web-1/certificates": EOF"#),
            (
                "dns",
                "dial tcp: lookup web-1 on 127.0.0.53:53: read udp 127.0.0.1:4->127.0.0.53:53: i/o timeout",
            ),
            ("closed", "curl: (18) end of response with 2 bytes missing"),
            ("timeout", "Failed to open TCP connection to web-1:80 (execution expired) (Net::OpenTimeout)"),
            (
                "closed",
                "/usr/lib/ruby/3.1.0/net/protocol.rb:227:in `rbuf_fill': end of file reached (EOFError)",
            ),
            ("dns", "web-1: Name does not resolve"),
            ("dns", "web-1: Timeout while contacting DNS servers"),
            ("dns", "Error: queryA ESERVFAIL web-1"),
            ("refused", r#"Could not connect to the endpoint URL: "https://web-1/ssl""#),
            ("other", "ssl-gw-1.fleet.test: KeyError in /etc/ssl/timeout.py"),
            ("other", "no answer from TLS."),
        ] {
            let reading = read(message, |word| ["web-1", "ssl-gw-1.fleet.test", "tls"].contains(&word));
            assert_eq!(reading.class.unwrap_or(Class::Other).name(), class, "{message}");
        }
    }

    #[test]
    fn a_later_exception_supersedes_a_retried_attempt() {
        let is_superseded = |message| read(message, |_| false).is_superseded;
        assert!(is_superseded("curl: (56) Connection reset by peer\nKeyError: 'id'"));
        assert!(is_superseded("curl: (7) Couldn't connect to server\nKeyError: 'id'"));
        assert!(!is_superseded("KeyError: 'id'\nConnectionResetError: [Errno 104]\nGiving up."));
        assert!(!is_superseded("TypeError: fetch failed\n  cause: Error: read ECONNRESET"));
    }
}
