//! What one line of Ansible's output says. Every line of a log passes through here, so there is no regular expression.

use memchr::{memchr, memmem};

use super::failure::Hint;

const LONGEST_NAME: usize = 255;

pub enum Entry<'a> {
    Play,
    /// The banner of a task or a handler, from its name on.
    Task(&'a [u8]),
    Outcome(Outcome<'a>),
    Skipped(&'a [u8]),
    /// The hosts that took an include, which the recap counts as a task.
    Included(&'a [u8]),
    /// A host's line in the recap.
    Totals {
        host: &'a [u8],
        tasks: u64,
        unreachable: u64,
    },
    /// Before 2.13, the next failure's message does not name its cause.
    Exception(&'a [u8]),
    Connecting(Hint),
    Retry,
    BrokenInput,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Ok,
    Changed,
    Failed,
}

/// The result of a task, or of one item of its loop.
pub struct Outcome<'a> {
    pub status: Status,
    pub host: &'a [u8],
    /// Where the task ran, which `delegate_to` changes.
    pub target: &'a [u8],
    /// What follows the hosts.
    pub rest: &'a [u8],
}

impl<'a> Outcome<'a> {
    /// From "a -> b(10.0.0.1)] …".
    fn read(status: Status, text: &'a [u8]) -> Option<Entry<'a>> {
        let (label, rest) = split(text, b']')?;
        let (host, target) =
            match split(label, b'>').and_then(|(host, to)| Some((host.strip_suffix(b" -")?, to))) {
                // A task that fails early names its delegate by the template.
                Some((host, to)) if to.contains(&b'{') => (host, host),
                Some((host, to)) => (host, split(to, b'(').map_or(to, |(name, _)| name).trim_ascii()),
                None => (label, label),
            };
        (!host.is_empty()).then_some(Entry::Outcome(Self { status, host, target, rest }))
    }

    /// From the item's label on.
    fn after_item(&self) -> Option<&'a [u8]> {
        self.rest.strip_prefix(b" =>").unwrap_or(self.rest).strip_prefix(b" (item=")
    }

    pub fn is_item(&self) -> bool {
        self.after_item().is_some()
    }

    pub fn item(&self) -> &'a [u8] {
        let text = self.after_item().unwrap_or_default();
        text[..memmem::find(text, b" =>").unwrap_or(text.len())].trim_ascii_end()
    }
}

/// Around the first `byte`, if a name could stand before it.
fn split(text: &[u8], byte: u8) -> Option<(&[u8], &[u8])> {
    let at = memchr(byte, &text[..text.len().min(2 * LONGEST_NAME)])?;
    Some((&text[..at], &text[at + 1..]))
}

pub fn read(line: &[u8]) -> Option<Entry<'_>> {
    // With cowsay installed, a cow says the banners.
    let line = line.strip_prefix(b"< ").unwrap_or(line);
    let after = |start: &str| line.strip_prefix(start.as_bytes());
    let has = |start: &str| after(start).is_some();
    if matches!(line, [] | [b' ', ..]) {
        None
    } else if let Some(rest) = after("ok: [") {
        Outcome::read(Status::Ok, rest)
    } else if let Some(rest) = after("changed: [") {
        Outcome::read(Status::Changed, rest)
    } else if let Some(rest) = after("skipping: [") {
        let (host, rest) = split(rest, b']')?;
        (!rest.starts_with(b" => (item=")).then_some(Entry::Skipped(host))
    } else if let Some(rest) = after("fatal: [").or_else(|| after("failed: [")) {
        Outcome::read(Status::Failed, rest)
    } else if let Some(rest) = after("TASK [").or_else(|| after("RUNNING HANDLER [")) {
        Some(Entry::Task(&rest[..memchr::memrchr(b']', rest).unwrap_or(rest.len())]))
    } else if has("PLAY [") || has("PLAY *") {
        Some(Entry::Play)
    } else if let Some(rest) = after("included: ") {
        let rest = &rest[..memmem::find(rest, b" => (item=").unwrap_or(rest.len())];
        Some(Entry::Included(&rest[memmem::rfind(rest, b" for ")? + 5..]))
    } else if has("FAILED - RETRYING: ") {
        Some(Entry::Retry)
    } else if has("[WARNING]: ERROR DURING WINRM SEND INPUT") {
        Some(Entry::BrokenInput)
    } else if let Some(rest) = after("An exception occurred during task execution") {
        Some(Entry::Exception(&rest[memmem::find(rest, b"The error was: ")? + 15..]))
    } else if has("requests.exceptions.") || has("winrm.exceptions.") || has("pypsrp.exceptions.") {
        Some(Entry::Exception(line))
    } else {
        let (host, rest) = split(line, b' ')?;
        about_host(host, rest.trim_ascii_start())
    }
}

/// The lines that start with a host's name: the recap's, those of `-vvv`, and the results of `ansible` itself.
fn about_host<'a>(host: &'a [u8], rest: &'a [u8]) -> Option<Entry<'a>> {
    let has = |start: &str| rest.starts_with(start.as_bytes());
    let outcome = |status| Some(Entry::Outcome(Outcome { status, host, target: host, rest }));
    if has(": ok=") {
        let (mut tasks, mut unreachable) = (0, 0);
        for (name, count) in rest.split(|&byte| byte == b' ').filter_map(|pair| split(pair, b'=')) {
            let count = u64::from(str::from_utf8(count).ok()?.parse::<u32>().ok()?);
            match name {
                // `ok` takes in the changed and the ignored.
                b"ok" | b"failed" | b"rescued" => tasks += count,
                b"unreachable" => (tasks, unreachable) = (tasks + count, count),
                _ => {}
            }
        }
        Some(Entry::Totals { host, tasks, unreachable })
    } else if has("| SUCCESS ") || has("| CHANGED ") {
        outcome(Status::Ok)
    } else if has("| UNREACHABLE!") || has("| FAILED") {
        outcome(Status::Failed)
    } else {
        Some(Entry::Connecting(match rest.strip_prefix(b"ESTABLISH ")? {
            [b'S', b'S', b'H', ..] => Hint::Ssh,
            [b'W', b'I', b'N', b'R', b'M', ..] => Hint::Winrm,
            [b'P', b'S', b'R', b'P', ..] => Hint::Psrp,
            _ => return None,
        }))
    }
}
