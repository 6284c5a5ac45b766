//! Flakeline's fault engine.
//!
//! The hidden modules serve the `flakeline` binary, which pins this crate's exact version. They are not a
//! public API.

#[doc(hidden)]
pub mod address;
#[doc(hidden)]
pub mod dns;
#[doc(hidden)]
pub mod draw;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod fault;
#[doc(hidden)]
pub mod gate;
#[doc(hidden)]
pub mod listen;
#[doc(hidden)]
pub mod relay;
#[doc(hidden)]
pub mod rule;
mod sys;
