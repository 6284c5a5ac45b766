//! How an operation ended, going by what its client said and did.

use super::message::Reading;
use crate::os::output::shortened;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// Unset for a success.
    pub class: Option<String>,
    /// The class is only what the message suggests, so the wire may overrule it.
    pub is_provisional: bool,
    pub reading: Reading,
    /// The client's words, for a failure or a warning.
    pub message: Option<String>,
    pub warning: Option<String>,
    pub task: Option<String>,
    /// How often the client knows that a real server ran it.
    pub executed: u32,
    /// The failure takes the host out of the batch.
    pub drops_host: bool,
}

impl Outcome {
    pub fn failed(class: &str, message: impl AsRef<str>) -> Self {
        Self { class: Some(class.to_owned()), message: Some(shortened(message.as_ref())), ..Self::default() }
    }

    pub fn warned(class: &str, message: &str) -> Self {
        Self { warning: Some(class.to_owned()), message: Some(shortened(message)), ..Self::default() }
    }
}
