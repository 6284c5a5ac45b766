//! A process's output, up to a limit: its start and its end, where the error usually is.

use std::collections::VecDeque;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::log_file::LogFile;

/// In the scratch folder, how the paths begin of the trust stores that are extended for Java.
pub const JAVA_STORES: &str = "trust/flakeline-java-";
const HEAD: usize = 8 << 10;
const TAIL: usize = 24 << 10;
/// Of a message in the history, in characters.
const MESSAGE: usize = 2000;
const READ_SIZE: usize = 16 << 10;

#[derive(Default)]
pub struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: u64,
    /// Gets all of it.
    pub log: Option<LogFile>,
    /// All of it is passed on to standard error, too.
    is_shown: bool,
}

impl Output {
    pub fn saved_in(log: Option<LogFile>) -> Self {
        Self { log, ..Self::default() }
    }

    /// For a client's standard output and standard error.
    pub fn pair(is_shown: bool) -> [Arc<Mutex<Self>>; 2] {
        [(); 2].map(|()| Arc::new(Mutex::new(Self { is_shown, ..Self::default() })))
    }

    pub fn add(&mut self, bytes: &[u8]) {
        if self.is_shown {
            let _ = std::io::stderr().write_all(bytes);
        }
        // A full disk is reported when the history cannot be written either.
        self.log.take_if(|log| log.write(bytes).is_err());
        let (head, rest) = bytes.split_at(bytes.len().min(HEAD - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(TAIL);
        self.tail.drain(..excess);
        self.left_out += excess as u64;
    }

    /// Reads `pipe` to its end.
    pub async fn follow(this: Arc<Mutex<Self>>, mut pipe: impl AsyncRead + Unpin) {
        let mut buffer = Vec::with_capacity(READ_SIZE);
        while pipe.read_buf(&mut buffer).await.is_ok_and(|length| length > 0) {
            this.lock().add(&buffer);
            buffer.clear();
        }
    }

    /// Takes what a non-blocking pipe holds now. Its end may never come, if a daemon has inherited it.
    pub fn drain(&mut self, pipe: &impl AsFd) {
        let mut buffer = [0; READ_SIZE];
        for _ in 0..64 {
            let Ok(length @ 1..) = rustix::io::read(pipe, &mut buffer[..]) else { return };
            self.add(&buffer[..length]);
        }
    }

    pub fn text(&self) -> String {
        let gap =
            if self.left_out > 0 { format!("\n[{} bytes left out]\n", self.left_out) } else { String::new() };
        let bytes: Vec<u8> = self.head.iter().chain(gap.as_bytes()).chain(&self.tail).copied().collect();
        // A JVM prints the options that it finds in its environment. Those that hold ours are not the client's words.
        let is_theirs = |line: &&str| !(line.contains("Picked up ") && line.contains(JAVA_STORES));
        String::from_utf8_lossy(&bytes)
            .split_inclusive('\n')
            .filter(is_theirs)
            .collect::<String>()
            .trim()
            .to_owned()
    }
}

pub fn shortened(message: &str) -> String {
    let message = message.trim();
    let starts: Vec<usize> = message.char_indices().map(|(at, _)| at).collect();
    if starts.len() <= MESSAGE {
        return message.to_owned();
    }
    format!(
        "{}\n[…]\n{}",
        &message[..starts[MESSAGE / 4]],
        &message[starts[starts.len() - MESSAGE * 3 / 4]..]
    )
}
