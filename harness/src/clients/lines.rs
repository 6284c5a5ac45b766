//! The JSON lines that workers and batch clients write. `docs/clients.md` is the reference.

use std::collections::BTreeMap;
use std::io;

use serde::Deserialize;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

pub(super) const LONGEST: u64 = 1 << 20;

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Line {
    pub op: Option<u64>,
    pub ok: Option<bool>,
    pub error: Option<String>,
    pub class: Option<String>,
    pub warning: Option<String>,
    /// Checked against the scenario's `warnings`.
    pub output: Option<String>,
    pub host: Option<String>,
    /// On whose behalf the task runs. It tells apart the tasks that one host runs at once.
    #[serde(rename = "for")]
    pub origin: Option<String>,
    pub task: Option<String>,
    /// The task's arguments as the playbook has them.
    pub source: Option<String>,
    pub start: bool,
    pub skipped: bool,
    /// The client has dealt with this failure.
    pub rescued: bool,
    /// It gives the host no further task after this failure.
    pub fatal: bool,
    pub executed: Option<u32>,
    pub ready: bool,
    pub versions: BTreeMap<String, String>,
    /// From a bundled adapter: values that must not be saved, and a remark for the report.
    pub secrets: Vec<String>,
    pub notice: Option<String>,
}

impl Line {
    /// Nothing for junk.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(bytes);
        text.trim_start().starts_with('{').then(|| serde_json::from_str(&text).ok())?
    }
}

/// Reads a line, or the first [`LONGEST`] bytes of a longer one. False at the end.
pub(super) async fn read(input: &mut (impl AsyncBufRead + Unpin), line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    Ok(input.take(LONGEST).read_until(b'\n', line).await? > 0)
}
