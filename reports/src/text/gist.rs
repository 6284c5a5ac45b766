//! The telling part of a long error: what went wrong, without the stack trace or the advice around it.

use std::cmp::Reverse;

use super::one_line;

/// Words that name a cause, in lower case.
const CAUSES: [&str; 36] = [
    "expired",
    "not yet valid",
    "self-signed",
    "self signed",
    "unknown authority",
    "local issuer",
    "verify failed",
    "certification path",
    "subject name",
    "mismatch",
    "refused",
    "reset",
    "broken pipe",
    "epipe",
    "timed out",
    "timedout",
    "deadline exceeded",
    "i/o timeout",
    "unreachable",
    "no route",
    "resolve",
    "name resolution",
    "not known",
    "no such host",
    "enotfound",
    "eai_",
    "unknownhost",
    "closed",
    "disconnected",
    "hang up",
    "empty reply",
    "eof",
    "end of file",
    "incomplete",
    "denied",
    "no result",
];
/// Words that mark a line as a complaint.
const COMPLAINTS: [&str; 6] = ["error", "exception", "fail", "fatal", "panic", "curl:"];
/// How the lines begin that Python, Node, Go and Rust put around a trace.
const SCAFFOLDING: [&str; 9] = [
    "Traceback (most",
    "During handling of",
    "The above exception",
    "Node.js v",
    "goroutine ",
    "created by ",
    "stack backtrace:",
    "note: run with `RUST_BACKTRACE",
    CUT,
];
/// Where the history has left out the middle of a message.
const CUT: &str = "[…]";

/// Printable, on one line, and at most `limit` characters.
pub fn gist(error: &str, limit: usize) -> String {
    let lines = statements(error);
    let length = |line: &str| line.chars().count() + 1;
    if lines.is_empty() {
        return one_line(error, limit);
    }
    if lines.iter().map(|line| length(line)).sum::<usize>() <= limit + 1 {
        return lines.join(" ");
    }
    // Of lines that say as much, the last is what the client ended on.
    let mut ranked: Vec<usize> = (0..lines.len()).collect();
    ranked.sort_by_cached_key(|&nth| Reverse((weight(&lines[nth]), nth)));
    let (best, mut room) = (&lines[ranked[0]], limit + 1);
    if weight(best) == 0 {
        return one_line(&lines.join(" "), limit);
    }
    if length(best) > room {
        return around_cause(best, limit);
    }
    ranked.retain(|&nth| {
        // A line with no colon and no cause is more likely a piece of advice than a message.
        let is_message = &lines[nth] == best || weight(&lines[nth]) > u8::from(!lines[nth].contains(": "));
        let is_kept = is_message && length(&lines[nth]) <= room;
        room -= if is_kept { length(&lines[nth]) } else { 0 };
        is_kept
    });
    ranked.sort_unstable();
    ranked.iter().map(|&nth| lines[nth].as_str()).collect::<Vec<_>>().join(" ")
}

fn weight(line: &str) -> u8 {
    let lower = line.to_ascii_lowercase();
    2 * u8::from(end_of_cause(line).is_some()) + u8::from(COMPLAINTS.iter().any(|word| lower.contains(word)))
}

fn end_of_cause(line: &str) -> Option<usize> {
    let lower = line.to_ascii_lowercase();
    CAUSES.iter().filter_map(|cause| Some(lower.rfind(cause)? + cause.len())).max()
}

/// The start of a line that is too long, and the stretch that names the cause.
fn around_cause(line: &str, limit: usize) -> String {
    let Some(end) = end_of_cause(line) else { return one_line(line, limit) };
    let through = line[..end].chars().count() + limit / 4;
    match through.max(limit.saturating_sub(1)) {
        kept if kept + 1 >= line.chars().count() => one_line(line, limit),
        kept => one_line(&line.chars().take(kept).chain(['…']).collect::<String>(), limit),
    }
}

/// The lines that are no part of a stack trace, each once.
fn statements(error: &str) -> Vec<String> {
    let lines: Vec<&str> = error.lines().collect();
    let mut kept: Vec<String> = Vec::new();
    for (nth, line) in lines.iter().enumerate() {
        let before = nth.checked_sub(1).map_or("", |nth| lines[nth]);
        if is_trace(before, line, lines.get(nth + 1).copied().unwrap_or_default()) {
            continue;
        }
        let line = one_line(without_place(line.trim()), usize::MAX);
        if line.contains(char::is_alphanumeric) && !kept.contains(&line) {
            kept.push(line);
        }
    }
    kept
}

fn is_trace(before: &str, line: &str, after: &str) -> bool {
    let (text, is_indented) = (line.trim(), line.starts_with([' ', '\t']));
    let is_place = |text: &str| {
        let place = text.trim().split(" +0x").next().unwrap_or_default().rsplit_once(':');
        place.is_some_and(|(file, line)| {
            !file.contains(' ') && file.contains(['/', '[']) && line.parse::<u32>().is_ok()
        })
    };
    let is_frame =
        is_indented && ["at ", "from ", "File \"", "... "].iter().any(|start| text.starts_with(start));
    let is_source =
        (is_indented && before.trim_start().starts_with("File \"")) || after.trim().starts_with('^');
    let is_go_call = text.ends_with(')') && after.starts_with('\t') && is_place(after);
    // Node lists an error's properties, and Rust its causes.
    let is_detail = is_indented && end_of_cause(text).is_none() && !text.contains("Error: ");
    let is_repeat = is_indented && text.starts_with("code: '");
    let is_scaffolding = SCAFFOLDING.iter().any(|start| text.starts_with(start));
    let is_fragment = before == CUT && !after.is_empty() && after.starts_with([' ', '\t']);
    is_frame
        || is_source
        || is_go_call
        || is_detail
        || is_repeat
        || is_scaffolding
        || is_fragment
        || is_place(text)
}

/// Without Ruby's file and method, or Java's thread.
fn without_place(line: &str) -> &str {
    let ruby = line.split_once(":in ").filter(|(place, _)| place.ends_with(|c: char| c.is_ascii_digit()));
    let ruby = ruby.and_then(|(_, rest)| rest.split_once("': "));
    let java = || line.strip_prefix("Exception in thread \"")?.split_once("\" ");
    ruby.or_else(java).map_or(line, |(_, message)| message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_gives_way_to_its_message() {
        for (error, expected) in [
            (
                "curl: (60) SSL certificate problem: certificate has expired\nMore details here: https://curl.se/docs/sslcerts.html\n\n\
                 curl failed to verify the legitimacy of the server and therefore could not\nestablish a secure connection to it.",
                "curl: (60) SSL certificate problem: certificate has expired",
            ),
            (
                "/usr/lib/ruby/3.1.0/socket.rb:452:in `__read_nonblock': Connection reset by peer (Errno::ECONNRESET)\n\
                 \tfrom /usr/lib/ruby/3.1.0/socket.rb:452:in `read_nonblock'\n\tfrom -e:1:in `<main>'",
                "Connection reset by peer (Errno::ECONNRESET)",
            ),
            (
                "Traceback (most recent call last):\n  File \"a.py\", line 2, in get\n    raise closed\nConnectionResetError: [Errno 104] reset\n\n\
                 During handling of the above exception, another exception occurred:\n\nTraceback (most recent call last):\n  \
                 File \"a.py\", line 4, in <module>\n    get()\n    ^^^^^\nRuntimeError: no deployment",
                "ConnectionResetError: [Errno 104] reset RuntimeError: no deployment",
            ),
            (
                "Exception in thread \"main\" java.io.IOException: no answer\n\tat Get.main(Get.java:9)\n\
                 Caused by: java.net.SocketException: Connection reset\n\tat java.base/Net.closed(Net.java:3)\n\t... 4 more",
                "java.io.IOException: no answer Caused by: java.net.SocketException: Connection reset",
            ),
            (
                "panic: Get \"http://a.test/\": EOF\n\ngoroutine 1 [running]:\nmain.main()\n\t/src/get.go:14 +0x1d",
                "panic: Get \"http://a.test/\": EOF",
            ),
            (
                "node:internal/deps/undici/undici:14976\n      Error.captureStackTrace(err);\n            ^\n\nTypeError: fetch failed\n    \
                 at node:internal/deps/undici/undici:14976:13 {\n  [cause]: Error: read ECONNRESET\n      at TCP.onStreamRead (node:net:218:20) {\n    \
                 errno: -104,\n    code: 'ECONNRESET',\n    syscall: 'read'\n  }\n}\n\nNode.js v20.20.2",
                "TypeError: fetch failed [cause]: Error: read ECONNRESET",
            ),
            ("\tat only.a.Frame(Frame.java:1)", "at only.a.Frame(Frame.java:1)"),
        ] {
            assert_eq!(gist(error, 150), expected);
        }
    }

    #[test]
    fn a_cause_survives_anywhere_in_a_long_line_or_log() {
        for before in (0..60).step_by(7) {
            for separator in [" ", "\n"] {
                let filler = |words: std::ops::Range<usize>| {
                    words.map(|n| format!("wörd{n}{separator}")).collect::<String>()
                };
                let error =
                    format!("{}certificate has expired{separator}{}", filler(0..before), filler(before..60));
                let gist = gist(&error, 100);
                assert!(gist.contains("certificate has expired") && gist.chars().count() <= 100, "{gist}");
            }
        }
    }
}
