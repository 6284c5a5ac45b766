//! The `curl` stack.

use super::http::{REQUEST, VERSION};
use super::{CONNECT, Info, KEEPALIVE, Launch, Need, Stack, Target, Type, words};
use crate::plan::hosts::{HTTP, HTTPS};

pub(super) const CURL: Info = Info {
    name: "curl",
    launch: Launch::Program { program: "curl", version_flag: "--version", arguments },
    speaks: &[&HTTP, &HTTPS],
    server: None,
    needs: |_, _| vec![Need::Program("curl", "sudo apt-get install curl")],
    options: &[
        REQUEST,
        CONNECT,
        KEEPALIVE,
        VERSION,
        &[
            ("program", Type::Text),
            ("timeout", Type::Duration),
            ("retries", Type::Count),
            ("args", Type::Words),
        ],
    ],
};

/// curl checks a body against its announced length itself.
fn arguments(stack: &Stack, target: &Target<'_>) -> Vec<String> {
    let mut line = words(["--disable", "-fsS", "--globoff", "--output", "/dev/null"]);
    for (option, flag) in
        [("timeout", "--max-time"), ("connect_timeout", "--connect-timeout"), ("retries", "--retry")]
    {
        line.extend(
            stack.options.get(option).into_iter().flat_map(|value| [flag.to_owned(), value.to_string()]),
        );
    }
    line.extend(
        stack
            .duration("keepalive")
            .into_iter()
            .flat_map(|time| ["--keepalive-time".to_owned(), time.as_secs().max(1).to_string()]),
    );
    line.extend(
        stack
            .text("http")
            .map(|version| if version == "2" { "--http2-prior-knowledge" } else { "--http1.1" }.to_owned()),
    );
    line.extend(match stack.text("method") {
        None | Some("GET") => Vec::new(),
        Some("HEAD") => words(["--head"]),
        Some(method) => words(["--request", method, "--data", "{}"]),
    });
    line.extend(stack.words("args").map(str::to_owned));
    let (scheme, path) = (
        stack.text("scheme").unwrap_or(if target.server.is_tls() { "https" } else { "http" }),
        stack.text("path").unwrap_or("/"),
    );
    line.push(format!(
        "{scheme}://{{host}}:{{port}}{path}{}op={{op}}",
        if path.contains('?') { '&' } else { '?' }
    ));
    line
}
