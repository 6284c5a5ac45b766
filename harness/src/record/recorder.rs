//! Sends the cell's events to the controller.

use std::io::Write;
use std::time::{Duration, Instant};

use flakeline_faults::engine;
use flakeline_reports::history::{Event, Sighting, StrayKind, millis};
use parking_lot::Mutex;

use super::dialled::Dials;
use super::secrets::Secrets;
use crate::exit::Exit;

const FLUSH_SIZE: usize = 128 << 10;

#[derive(Default)]
pub struct Recorder(Mutex<State>);

#[derive(Default)]
struct State {
    unsent: Vec<u8>,
    /// Events of the set-up wait here for the segment's `start`, which must come first.
    early: Vec<u8>,
    is_open: bool,
    has_ended: bool,
    is_troubled: bool,
    keeps_output: bool,
    overflowed_at: Option<Instant>,
    /// Set if the client has the user's real passwords.
    secrets: Option<Secrets>,
    dials: Dials,
}

impl Recorder {
    pub fn record(&self, event: &Event<'_>) {
        let state = &mut *self.0.lock();
        match event {
            _ if state.has_ended => {}
            Event::Start(_) => {
                event.write_to(&mut state.unsent);
                state.unsent.append(&mut state.early);
                state.is_open = true;
            }
            Event::Trouble { .. } => event.write_to(&mut state.unsent),
            _ if state.is_open => event.write_to(&mut state.unsent),
            _ => event.write_to(&mut state.early),
        }
        state.is_troubled |= matches!(event, Event::Trouble { .. });
        state.has_ended |= matches!(event, Event::End(_));
        if state.unsent.len() > FLUSH_SIZE || matches!(event, Event::Trouble { .. } | Event::End(_)) {
            state.flush();
        }
    }

    pub fn flush(&self) {
        self.0.lock().flush();
    }

    /// From here on, hides these values, and whatever is written like a password, in all that is sent.
    pub fn hide(&self, secrets: &[String]) {
        let state = &mut *self.0.lock();
        let known = state.secrets.get_or_insert_default();
        secrets.iter().for_each(|secret| known.add(secret));
    }

    pub fn keep_output(&self) {
        self.0.lock().keeps_output = true;
    }

    /// Passes on what a process of the client has printed, after [`Self::keep_output`].
    pub fn output(&self, texts: &[&str]) {
        if self.0.lock().keeps_output {
            self.record(&Event::Output { text: texts.join("\n").into() });
        }
    }

    pub fn is_troubled(&self) -> bool {
        self.0.lock().is_troubled
    }

    pub fn lost_packets_within(&self, span: Duration) -> bool {
        self.0.lock().overflowed_at.is_some_and(|then| then.elapsed() <= span)
    }

    pub fn notice(&self, what: &str) {
        self.record(&Event::Notice { what: what.into(), lost_worker: false });
    }

    pub fn lost_worker(&self, what: &str) {
        self.record(&Event::Notice { what: what.into(), lost_worker: true });
    }

    pub fn trouble(&self, what: &str) {
        self.record(&Event::Trouble { what: what.into() });
    }

    /// For the end of a segment.
    pub fn record_dialled(&self) {
        let dials = std::mem::take(&mut self.0.lock().dials);
        dials.into_rows().for_each(|row| self.record(&Event::Dialled(row)));
    }

    pub fn observe(&self, at: Duration, event: engine::Event<'_>) {
        let at_ms = millis(at);
        match event {
            engine::Event::Fired { rule, host, op, .. } => {
                self.record(&Event::Fault { rule: rule.into(), host: host.into(), op, at_ms })
            }
            engine::Event::Step { host, port, identity, rules, is_hit } => {
                self.record(&Event::Step(Sighting {
                    host: host.to_owned(),
                    port,
                    connection: identity.connection,
                    step: identity.step.map(str::to_owned),
                    rules: rules.into_iter().map(str::to_owned).collect(),
                    hit: is_hit,
                }))
            }
            engine::Event::Answer { host, connection, bytes } => {
                self.record(&Event::Answer { host: host.into(), connection, bytes })
            }
            engine::Event::StrayLookup { name } => {
                self.record(&Event::Stray { kind: StrayKind::Lookup, target: name.into(), at_ms })
            }
            engine::Event::StrayConnection { target } => {
                self.record(&Event::Stray {
                    kind: StrayKind::Connection,
                    target: target.to_string().into(),
                    at_ms,
                });
            }
            engine::Event::Dialled { place, target, server } => {
                self.0.lock().dials.add(place, target, server)
            }
            engine::Event::Detected { host, is_http } => self.0.lock().dials.detected(host, is_http),
            engine::Event::Unfaulted { what } => {
                self.notice(&format!("No fault reaches the command's traffic {what}."));
            }
            engine::Event::ServerUnreachable { error, .. } if is_exhaustion(error) => {
                self.trouble(&format!("the relay cannot connect to a real server: {error}"));
            }
            engine::Event::ServerUnreachable { error, .. } => {
                self.notice(&format!("A real server did not take a connection, so the client got a reset that no fault explains: {error}."));
            }
            engine::Event::Encrypted { rule, host, protocol } => {
                self.notice(&format!("The client speaks {protocol} to {host}, so the `match` of the fault `{rule}` cannot see those requests. Flakeline can read them only where it ends the encryption: on a simulated host, or with `tls = true` in front of a plain server."));
            }
            engine::Event::Overflow { of } => {
                self.0.lock().overflowed_at = Some(Instant::now());
                self.notice(&format!("The kernel dropped {of} that came faster than the harness read them, which adds to latencies. Raise net.core.rmem_max, or use less concurrency."));
            }
            engine::Event::Trouble { what } => self.trouble(what),
        }
    }
}

impl State {
    fn flush(&mut self) {
        if let Some(secrets) = &self.secrets {
            self.unsent = secrets.hide_in_lines(&self.unsent);
        }
        // An error means that the controller has gone, and then the cell is about to stop.
        let _ = std::io::stdout().write_all(&self.unsent);
        self.unsent.clear();
    }
}

/// Whether the machine has run out of something.
fn is_exhaustion(error: &std::io::Error) -> bool {
    [libc::EMFILE, libc::ENFILE, libc::ENOMEM, libc::ENOBUFS, libc::EADDRNOTAVAIL]
        .map(Some)
        .contains(&error.raw_os_error())
}

/// Reports an error as the harness's trouble.
pub fn or_trouble(result: anyhow::Result<Exit>) -> Exit {
    result.unwrap_or_else(|error| {
        Recorder::default().trouble(&format!("{error:#}"));
        Exit::Broke
    })
}
