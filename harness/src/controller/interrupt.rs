//! Ctrl-C and SIGTERM: the first asks for a clean stop, and a second ends the process at once.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::exit::{Exit, log};

/// The default one hears no signal, and comes only when it is raised.
#[derive(Clone, Default)]
pub struct Interrupt(watch::Sender<bool>);

impl Interrupt {
    pub fn listen() -> Result<Self> {
        let (mut interrupts, mut terminations) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let this = Self(watch::Sender::new(false));
        let sender = this.0.clone();
        tokio::spawn(async move {
            loop {
                tokio::select! { _ = interrupts.recv() => {}, _ = terminations.recv() => {} }
                // Cells and containers clean up after themselves when they see us go.
                if sender.send_replace(true) {
                    std::process::exit(Exit::Interrupted as i32);
                }
                log("\nStopping. A second Ctrl-C stops at once, without finishing.");
            }
        });
        Ok(this)
    }

    /// For a command that shares our terminal, and decides for itself what Ctrl-C means.
    pub fn listen_for_termination() -> Result<Self> {
        crate::os::sys::survive_terminal_signals();
        let (mut terminations, this) = (signal(SignalKind::terminate())?, Self(watch::Sender::new(false)));
        let sender = this.0.clone();
        tokio::spawn(async move { terminations.recv().await.map(|()| sender.send_replace(true)) });
        Ok(this)
    }

    pub fn raise(&self) {
        self.0.send_replace(true);
    }

    pub fn has_come(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn comes(&self) {
        let _ = self.0.subscribe().wait_for(|&has_come| has_come).await;
    }
}
