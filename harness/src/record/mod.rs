//! From what happened on the wire, and what the client said, to an operation's line in the history.

pub mod attribution;
pub mod message;
pub mod recorder;
pub mod timeline;

#[cfg(test)]
mod properties;
