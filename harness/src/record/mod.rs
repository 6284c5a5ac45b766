//! From what happened on the wire, and what the client said, to an operation's line in the history.

mod attribution;
mod dialled;
mod duplicates;
pub mod endpoints;
pub mod ledger;
pub mod message;
pub mod operations;
pub mod outcome;
pub mod play;
pub mod recorder;
pub mod secrets;
mod shortage;
pub mod tape;
mod timeline;

#[cfg(test)]
mod properties;
mod weights;
