//! Tells a connection's failure from a task's own, and names its symptom.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::rc::Rc;
use std::sync::LazyLock;

use flakeline_reports::class::Class;
use flakeline_reports::text::one_line;
use regex::Regex;
use serde_json::{Map, Value};

use crate::record::message;
use crate::record::play::log::result_in;

/// Under which the `debug` callback prints the message, after the rest of the result.
pub const MESSAGE_HEADING: &str = "MSG:";
const MOST_REMEMBERED: usize = 20_000;
/// The cause is at the end of a longer message.
const MOST_LINES: usize = 20;
const LONGEST_LINE: usize = 2000;

/// Finer than a class, because each takes another fault. They are in the order in which a task meets them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Symptom {
    LookupFailed,
    NoSuchName,
    Refused,
    NoRoute,
    ConnectTimeout,
    ResetAtLogin,
    ClosedAtLogin,
    ReadTimeout,
    Reset,
    Closed,
    Status(u16),
    /// The message is too vague for a fault, or names something that is no fault of the network.
    Unknown(Class),
}

impl Symptom {
    pub fn class(&self) -> Class {
        match self {
            Self::LookupFailed | Self::NoSuchName => Class::Dns,
            Self::Refused => Class::Refused,
            Self::NoRoute => Class::Unreachable,
            Self::ConnectTimeout | Self::ReadTimeout => Class::Timeout,
            Self::ResetAtLogin | Self::Reset => Class::Reset,
            Self::ClosedAtLogin | Self::Closed => Class::Closed,
            Self::Status(_) => Class::WrongResponse,
            Self::Unknown(class) => class.clone(),
        }
    }
}

/// Whose failure it is, from the least sign of a connection's to the most.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blame {
    Task,
    /// The task's, though it names a network error, as a download on the host may.
    TasksNetwork,
    /// `no_log` hides the result, or the log ends inside it.
    Hidden,
    Connection(Symptom),
}

/// What shows the connection plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    Ssh,
    Winrm,
    Psrp,
    /// One of the last two.
    Windows,
}

pub struct Failure {
    pub blame: Blame,
    pub hint: Option<Hint>,
    pub message: String,
    /// The same for messages that differ only in their numbers and hosts.
    pub outline: u64,
}

struct Patterns {
    /// How Ansible reports an exception on the controller. A module's own message never starts so.
    on_controller: Regex,
    /// The exceptions of pywinrm and pypsrp, which Ansible lets through as FAILED once the shell is open.
    of_library: Regex,
    of_plugin: Regex,
    /// pywinrm's list of the logins that it tried, where "ssl" is no cause.
    login: Regex,
    before_session: Regex,
    while_reading: Regex,
    status: Regex,
    loose_message: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile = |pattern| Regex::new(pattern).expect("the patterns are constants");
    Patterns {
        on_controller: compile(r"^(Task failed|Unexpected failure during module execution)[:.] *"),
        of_library: compile(
            r#"^([a-zA-Z0-9.]+Error: )?(\(['"]Connection (aborted|broken)|HTTPS?ConnectionPool\(|Bad HTTP response|\[Errno (32|104|110|111|113)\]|\[SSL|the specified credentials|Failed to authenticate|authGSS)|^(winrm|pypsrp)\.exceptions|extended fault data|a WSManFault"#,
        ),
        of_plugin: compile(
            r"^(winrm (send_input failed|connection error)|Failed to connect to the host via|Data could not be sent|Timeout \([0-9]+s\) waiting for privilege)",
        ),
        login: compile(r"(^|, )(basic|plaintext|ssl|certificate|ntlm|kerberos|credssp): "),
        before_session: compile(r"exchange_identification|Connection (closed|reset) by [^ ]+ port|via PSRP"),
        while_reading: compile(r"[Rr]ead ?[Tt]ime|banner exchange|not responding"),
        status: compile(r"Code:? ([45][0-9][0-9])"),
        loose_message: compile(r#"(?s)(?:msg"?|UNREACHABLE!): ['"]?(.*)"#),
    }
});

/// Parsing a result is slow, and a log repeats a few of them with other numbers and hosts.
#[derive(Default)]
pub struct Reader {
    known: HashMap<u64, Rc<Failure>>,
    shape: Vec<u8>,
}

impl Reader {
    /// `printed` is all that follows the host's name, and `exception` what Ansible printed just before.
    pub fn read(&mut self, printed: &[u8], exception: &[u8], host: &str) -> Rc<Failure> {
        self.shape.clear();
        for text in [printed, exception] {
            for word in text.split_inclusive(|byte| !(byte.is_ascii_alphanumeric() || *byte == b'.')) {
                // Each ends with its separator. An errno, an exit code or a status is short, and no part of a time.
                let may_vary = word.len() > 4 || matches!(word, [_, _, b':' | b'-']);
                let varies = may_vary && word.iter().any(u8::is_ascii_digit);
                self.shape.extend_from_slice(if varies { &word[word.len() - 1..] } else { word });
            }
        }
        if self.known.len() == MOST_REMEMBERED {
            self.known.clear();
        }
        let read = || classify(&String::from_utf8_lossy(printed), &String::from_utf8_lossy(exception), host);
        self.known.entry(fingerprint(&self.shape)).or_insert_with(|| read().into()).clone()
    }
}

pub fn fingerprint(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

/// What can be had of a result that is cut short or mangled.
fn salvage(printed: &str) -> Map<String, Value> {
    let message = PATTERNS
        .loose_message
        .captures(printed)
        .map(|found| found[1].replace(r"\r\n", "\n").replace("''", "'"));
    let is_unreachable = printed.contains(r#""unreachable": true"#) || printed.contains(" unreachable: true");
    let mut result = Map::from_iter(message.map(|text| ("msg".to_owned(), text.into())));
    result.insert("unreachable".to_owned(), is_unreachable.into());
    result
}

fn classify(printed: &str, exception: &str, host: &str) -> Failure {
    let patterns = &*PATTERNS;
    let parsed = result_in(printed);
    let is_cut = parsed.is_none() && !printed.contains("| rc=");
    let whole = parsed.unwrap_or_else(|| salvage(printed));
    // Gathering facts wraps the result of each module.
    let wrapped = whole.get("failed_modules").and_then(|all| all.as_object()?.values().next()?.as_object());
    let result = wrapped.unwrap_or(&whole);

    let said = result.get("msg").or(result.get("censored")).and_then(Value::as_str);
    let said = said.or_else(|| Some(printed.split_once(MESSAGE_HEADING)?.1.trim())).unwrap_or_default();
    let is_exception = patterns.on_controller.is_match(said);
    let said = patterns.on_controller.replace(said, "");
    let said = if is_exception && said.is_empty() { exception } else { &said };
    // At -vvvv, ssh's trace names time-outs and broken pipes that are none.
    let mut lines: Vec<_> =
        said.lines().rev().filter(|line| !line.starts_with("debug")).take(MOST_LINES).collect();
    lines.reverse();
    let said = lines
        .iter()
        .map(|line| line.chars().take(LONGEST_LINE).collect())
        .collect::<Vec<String>>()
        .join("\n");
    let reading =
        message::read(&patterns.login.replace_all(&said, "$1"), |word| word.eq_ignore_ascii_case(host));

    // ssh died of SIGPIPE. A module that reports its own command's signal also gives `cmd`.
    let is_killed = result.get("rc").is_some_and(|code| *code == -13) && !result.contains_key("cmd");
    let is_connections = printed.get(2..).is_some_and(|text| text.starts_with("UNREACHABLE"))
        || result.get("unreachable").is_some_and(|flag| *flag == true)
        || is_killed
        || patterns.of_plugin.is_match(&said)
        || said.starts_with("failed to transfer file") && reading.class.is_some()
        || is_exception
            && patterns.of_library.is_match(&said)
            && (said.contains("/wsman") || !said.contains("url: /"));
    let blame = match reading.class {
        class if is_connections => Blame::Connection(symptom(class, &said)),
        _ if result.contains_key("censored") || is_cut && said.is_empty() => Blame::Hidden,
        Some(_) => Blame::TasksNetwork,
        None => Blame::Task,
    };
    let message = match said.trim() {
        _ if is_killed => "ssh was killed by SIGPIPE (rc=-13)".to_owned(),
        "" => "no message".to_owned(),
        text => one_line(text, 200),
    };
    let hint = if is_killed { Some(Hint::Ssh) } else { hint(&said).filter(|_| is_connections) };
    Failure { blame, hint, message, outline: reading.outline }
}

fn symptom(class: Option<Class>, said: &str) -> Symptom {
    let patterns = &*PATTERNS;
    let is_early = patterns.before_session.is_match(said) || patterns.login.is_match(said);
    let status = patterns.status.captures(said).and_then(|found| found[1].parse().ok());
    match class {
        Some(Class::Dns) if said.contains("not known") || said.contains("No address") => Symptom::NoSuchName,
        Some(Class::Dns) => Symptom::LookupFailed,
        Some(Class::Refused) => Symptom::Refused,
        Some(Class::Unreachable) => Symptom::NoRoute,
        Some(Class::Timeout) if said.contains("privilege escalation") => Symptom::Unknown(Class::Timeout),
        Some(Class::Timeout) if patterns.while_reading.is_match(said) => Symptom::ReadTimeout,
        Some(Class::Timeout) => Symptom::ConnectTimeout,
        Some(Class::Reset) if is_early => Symptom::ResetAtLogin,
        Some(Class::Reset) => Symptom::Reset,
        Some(Class::Closed) if is_early => Symptom::ClosedAtLogin,
        Some(Class::Closed) => Symptom::Closed,
        // A 401 is a wrong login, which no fault stands for.
        Some(Class::WrongResponse) => {
            status.filter(|&code| code != 401).map_or(Symptom::Unknown(Class::WrongResponse), Symptom::Status)
        }
        None if said.contains("via ssh: Shared connection to") => Symptom::Closed,
        other => Symptom::Unknown(other.unwrap_or(Class::Other)),
    }
}

fn hint(said: &str) -> Option<Hint> {
    let has = |words: &[&str]| words.iter().any(|word| said.contains(word));
    if has(&["via ssh", "over ssh", "over SSH", "via scp", "via sftp"]) {
        Some(Hint::Ssh)
    } else if has(&["PSRP", "psrp"]) {
        Some(Hint::Psrp)
    } else if has(&["winrm "]) || PATTERNS.login.is_match(said) {
        Some(Hint::Winrm)
    } else {
        PATTERNS.of_library.is_match(said).then_some(Hint::Windows)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const POOL: &str = "HTTPSConnectionPool(host='ssl-1', port=5986)";

    fn blame(reader: &mut Reader, status: &str, result: Value) -> Blame {
        reader.read(format!(": {status}! => {result}").as_bytes(), b"", "ssl-1").blame.clone()
    }

    #[test]
    fn the_messages_of_each_plugin_give_their_symptom() {
        let ssh = |words| format!("Failed to connect to the host via ssh: {words}");
        let reset = "('Connection aborted.', ConnectionResetError(104, 'Connection reset by peer'))";
        let other = Symptom::Unknown(Class::Other);
        let reader = &mut Reader::default();
        for (status, message, symptom) in [
            (
                "UNREACHABLE",
                ssh("ssh: Could not resolve hostname a: Name or service not known"),
                Symptom::NoSuchName,
            ),
            ("UNREACHABLE", ssh("ssh: connect to host a port 22: No route to host"), Symptom::NoRoute),
            (
                "UNREACHABLE",
                ssh("ssh: connect to host a port 22: Connection timed out"),
                Symptom::ConnectTimeout,
            ),
            ("UNREACHABLE", ssh("Connection timed out during banner exchange"), Symptom::ReadTimeout),
            ("UNREACHABLE", ssh("Connection reset by 127.1.0.6 port 22"), Symptom::ResetAtLogin),
            (
                "UNREACHABLE",
                ssh("kex_exchange_identification: Connection closed by remote host"),
                Symptom::ClosedAtLogin,
            ),
            ("UNREACHABLE", ssh("client_loop: send disconnect: Broken pipe"), Symptom::Reset),
            ("UNREACHABLE", ssh("Shared connection to a closed."), Symptom::Closed),
            (
                "UNREACHABLE",
                ssh("OpenSSH_9.2p1\r\ndebug3: timeout: 9 ms remain\r\nPermission denied."),
                other.clone(),
            ),
            (
                "UNREACHABLE",
                "ssl: the specified credentials were rejected by the server".to_owned(),
                other.clone(),
            ),
            ("UNREACHABLE", format!("Task failed: kerberos: {reset}"), Symptom::ResetAtLogin),
            ("FAILED", format!("Task failed: {reset}"), Symptom::Reset),
            (
                "FAILED",
                format!("Unexpected failure during module execution: {POOL}: Read timed out."),
                Symptom::ReadTimeout,
            ),
            (
                "FAILED",
                "Task failed: Bad HTTP response returned from server. Code 503".to_owned(),
                Symptom::Status(503),
            ),
            (
                "FAILED",
                "Task failed: Bad HTTP response returned from server. Code 400".to_owned(),
                Symptom::Status(400),
            ),
            ("FAILED", "winrm send_input failed; \nstdout: \nstderr ".to_owned(), other.clone()),
        ] {
            assert_eq!(
                blame(reader, status, json!({"msg": message})),
                Blame::Connection(symptom),
                "{message}"
            );
        }
        assert_eq!(
            blame(reader, "FAILED", json!({"msg": "MODULE FAILURE", "rc": -13})),
            Blame::Connection(other)
        );
    }

    #[test]
    fn a_tasks_own_failure_is_no_connections_whatever_it_says() {
        let reader = &mut Reader::default();
        for message in [
            "Status code was -1 and not [200]: Request failed: <urlopen error [Errno 111] Connection refused>",
            &format!("{POOL}: Read timed out."),
            &format!("Task failed: {POOL}: Max retries exceeded with url: /api (Connection refused)"),
            "Task failed: The lookup plugin 'url' failed: [Errno 111] Connection refused",
            "timed out waiting for ping module test: Failed to connect to the host via ssh: Connection refused",
        ] {
            assert_eq!(blame(reader, "FAILED", json!({"msg": message})), Blame::TasksNetwork, "{message}");
        }
        for result in [
            json!({"msg": "MODULE FAILURE", "module_stderr": "Shared connection to a closed.", "rc": 1}),
            json!({"msg": "non-zero return code", "cmd": "yes", "rc": -13}),
            json!({"msg": "non-zero return code", "stdout": "fatal: [b]: UNREACHABLE! => {\"unreachable\": true}"}),
        ] {
            assert_eq!(blame(reader, "FAILED", result), Blame::Task);
        }
        assert_eq!(blame(reader, "FAILED", json!({"censored": "hidden"})), Blame::Hidden);
    }

    #[test]
    fn a_cause_is_found_before_an_old_result_and_in_a_cut_one() {
        let old = br#": FAILED! => {"msg": "Unexpected failure during module execution."}"#;
        let read = |printed: &[u8], exception: &str| {
            Reader::default().read(printed, exception.as_bytes(), "a").blame.clone()
        };
        let exception =
            "requests.exceptions.ConnectionError: ('Connection aborted.', ConnectionResetError(104))";
        assert_eq!(
            [read(old, exception), read(old, "KeyError: 1")],
            [Blame::Connection(Symptom::Reset), Blame::Task]
        );
        assert_eq!(
            read(br#": UNREACHABLE! => {"msg": "port 22: Connection refused\r"#, ""),
            Blame::Connection(Symptom::Refused)
        );
        assert_eq!(read(br#": FAILED! => {"chan"#, ""), Blame::Hidden);
    }
}
