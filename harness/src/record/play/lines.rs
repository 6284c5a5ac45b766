//! Turns a saved log back into the lines that Ansible printed, in one pass and in bounded memory.

use std::io::{self, Read};

use memchr::{memchr, memchr2_iter, memmem};

const CHUNK: u64 = 1 << 18;
/// The rest of a longer line is dropped.
const LONGEST_LINE: usize = 16 << 20;
const LONGEST_LABEL: usize = 200;
const MOST_LABELS: usize = 16;

pub struct Line<'a> {
    /// Without colours and prefixes.
    pub text: &'a [u8],
    /// As its prefix gives it, to the second. Empty if that has none.
    pub time: &'a [u8],
    /// Tells apart the processes that write to one log.
    pub writer: u64,
    pub number: u64,
}

pub fn each(mut input: impl Read, mut visit: impl FnMut(&Line<'_>) -> io::Result<()>) -> io::Result<()> {
    let (mut chunk, mut partial, mut plain) = (Vec::new(), Vec::new(), Vec::new());
    let mut prefixes = Prefixes::default();
    let mut emit = |text: &[u8], number| {
        if memchr(0x1b, text).is_none() {
            return visit(&prefixes.strip(text, number));
        }
        plain.clear();
        anstream::adapter::strip_bytes(text).for_each(|part| plain.extend_from_slice(part));
        visit(&prefixes.strip(&plain, number))
    };
    let keep = |partial: &mut Vec<u8>, more: &[u8]| {
        partial.extend_from_slice(&more[..more.len().min(LONGEST_LINE - partial.len())]);
    };

    input.by_ref().take(CHUNK).read_to_end(&mut chunk)?;
    // Windows PowerShell's `>` writes UTF-16.
    let wide: Option<fn([u8; 2]) -> u16> = match chunk[..] {
        [0xff, 0xfe, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] => Some(u16::from_be_bytes),
        _ => None,
    };
    let (mut number, mut follows_return) = (1, false);
    while !chunk.is_empty() {
        if let Some(unit) = wide {
            if chunk.last_chunk().is_some_and(|&last| (0xd800..0xdc00).contains(&unit(last))) {
                input.by_ref().take(2).read_to_end(&mut chunk)?;
            }
            let units: Vec<_> = chunk.as_chunks().0.iter().copied().map(unit).collect();
            chunk = String::from_utf16_lossy(&units).into_bytes();
        }
        let mut start = 0;
        for end in memchr2_iter(b'\n', b'\r', &chunk) {
            if !partial.is_empty() {
                keep(&mut partial, &chunk[start..end]);
                emit(&partial, number)?;
                partial.clear();
            } else if !(follows_return && start == end && chunk[end] == b'\n') {
                emit(&chunk[start..end], number)?;
            }
            (start, follows_return) = (end + 1, chunk[end] == b'\r');
            number += u64::from(!follows_return);
        }
        keep(&mut partial, &chunk[start..]);
        chunk.clear();
        input.by_ref().take(CHUNK).read_to_end(&mut chunk)?;
    }
    if partial.is_empty() { Ok(()) } else { emit(&partial, number) }
}

/// What `log_path`, a CI system or a wrapper puts before each line.
#[derive(Default)]
struct Prefixes {
    /// Prefixes of no known form, such as Packer's or syslog's, as they stood before Ansible's banners.
    labels: Vec<Vec<u8>>,
    has_bare_banner: bool,
    /// Only the first line of a message names its process.
    writer: u64,
}

impl Prefixes {
    fn strip<'a>(&mut self, text: &'a [u8], number: u64) -> Line<'a> {
        let (mut text, mut time) = (without(text, b"\xef\xbb\xbf"), &b""[..]);
        while let Some((found, rest)) = timestamp(text) {
            (time, text) = (found, self.after_timestamp(rest));
        }
        if !self.labels.iter().any(|label| after_label(label, text).is_some()) {
            self.learn(text);
        }
        let mut labelled = self.labels.iter().zip(1..);
        if let Some((rest, nth)) = labelled.find_map(|(label, nth)| Some((after_label(label, text)?, nth))) {
            (text, self.writer) = (rest, self.writer & u64::from(u32::MAX) | nth << 32);
        }
        Line { text, time, writer: self.writer, number }
    }

    fn after_timestamp<'a>(&mut self, text: &'a [u8]) -> &'a [u8] {
        let after = |end| Some(&text[memchr(end, &text[..text.len().min(LONGEST_LABEL)])? + 1..]);
        match text {
            // log_path's "p=6 u=me n=ansible INFO| ".
            [b'p', b'=', process @ ..] => {
                let digits = process.iter().take(9).take_while(|byte| byte.is_ascii_digit());
                self.writer = digits.fold(0, |id, digit| id * 10 + u64::from(digit - b'0'));
                after(b'|').map_or(text, |rest| without(rest, b" "))
            }
            // GitLab's stream.
            [b'0'..=b'9', b'0'..=b'9' | b'a'..=b'f', b'O' | b'E', b' ' | b'+', rest @ ..] => rest,
            // Azure's and GitHub's "##[error]".
            [b'#', b'#', b'[', ..] => after(b']').unwrap_or(text),
            _ => text,
        }
    }

    fn learn(&mut self, text: &[u8]) {
        if !text.trim_ascii_end().ends_with(b"***") {
            return;
        }
        let Some(at) = [b"TASK [", b"PLAY ["].iter().filter_map(|word| memmem::find(text, &word[..])).min()
        else {
            return;
        };
        self.has_bare_banner |= at == 0;
        // A task may print the output of another Ansible, which is then quoted or indented.
        let is_quoted = text[..at].contains(&b'"') || self.has_bare_banner && text[0] == b' ';
        if (1..=LONGEST_LABEL).contains(&at) && !is_quoted {
            self.labels.truncate(MOST_LABELS - 1);
            self.labels.push(text[..at].to_vec());
        }
    }
}

fn without<'a>(text: &'a [u8], prefix: &[u8]) -> &'a [u8] {
    text.strip_prefix(prefix).unwrap_or(text)
}

/// A time of day at the start of `text`, perhaps with a date, a fraction, a zone and brackets, and what follows it.
fn timestamp(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let has_shape = |text: &[u8], shape: &[u8]| {
        let fits = |(&wanted, &byte): (&u8, &u8)| {
            if wanted == b'0' { byte.is_ascii_digit() } else { byte == wanted }
        };
        text.len() >= shape.len() && shape.iter().zip(text).all(fits)
    };
    let text = without(text, b"[");
    let clock = if has_shape(text, b"0000-00-00") { text.get(11..)? } else { text };
    if !has_shape(clock, b"00:00:00") {
        return None;
    }
    let (time, rest) = text.split_at(text.len() - clock.len() + 8);
    let detail = rest.iter().take_while(|byte| matches!(byte, b'0'..=b':' | b'+'..=b'.' | b'Z')).count();
    Some((time, without(without(&rest[detail..], b"]"), b" ")))
}

/// Any number in a label stands for any other.
fn after_label<'a>(mut label: &[u8], mut text: &'a [u8]) -> Option<&'a [u8]> {
    let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    loop {
        match (label, text) {
            ([], _) | ([b' '], []) => return Some(text),
            ([b'0'..=b'9', ..], [b'0'..=b'9', ..]) => {
                (label, text) = (&label[digits(label)..], &text[digits(text)..])
            }
            ([wanted, ..], [byte, ..]) if wanted == byte => (label, text) = (&label[1..], &text[1..]),
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Vec<String> {
        let mut lines = Vec::new();
        let note = |line: &Line<'_>| {
            lines.push(String::from_utf8_lossy(line.text).into_owned());
            Ok(())
        };
        each(bytes, note).unwrap();
        lines
    }

    #[test]
    fn each_systems_prefix_is_removed() {
        let lines = ["PLAY [é] ***", "", "fatal: [a]: FAILED! =>", "    TASK [inner] ***", "ok: [a]"];
        for prefix in [
            "",
            "2026-12-26 05:22:5N,555 p=6 u=me n=ansible INFO| ",
            "2026-12-26 05:22:5N,555 p=6 u=me |  ",
            "2026-12-26T05:22:5N.1234567Z ",
            "2026-12-26T05:22:5N.1234567Z ##[error]",
            "2026-12-26T05:22:5N.123456Z 01O \x1b[0;32m",
            "[2026-12-26T05:22:5N.123+01:00] ",
            "05:22:5N  ",
            "deploy\tRun the play\t2026-12-26T05:22:5N.1234567Z ",
            "Dec 26 05:22:5N ctl ansible-playbook[71]: ",
            "    amazon-ebs.web: ",
        ] {
            let prefixed =
                |(n, line): (usize, &&str)| format!("{}{line}\r\n", prefix.replace("5N", &format!("5{n}")));
            let text: String = lines.iter().enumerate().map(prefixed).collect();
            assert_eq!(read(text.as_bytes()), lines, "{text}");
        }
    }

    #[test]
    fn a_chunks_edge_changes_nothing() {
        for gap in 1..6 {
            let narrow = ["a".repeat(CHUNK as usize - gap), "😀".to_owned()];
            assert!(read(narrow.join("\r\n").as_bytes()) == narrow);
        }
        let wide = "a".repeat(CHUNK as usize / 2 - 2) + "😀";
        assert!(
            read(&format!("\u{feff}{wide}").encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>())
                == [wide]
        );
    }

    #[test]
    fn a_huge_line_is_cut_and_spares_the_next() {
        let lines = read(("x".repeat(LONGEST_LINE + 999_999) + "\nok").as_bytes());
        assert_eq!(lines.iter().map(String::len).collect::<Vec<_>>(), [LONGEST_LINE, 2]);
    }
}
