//! Flakeline's history format, statistics, verdicts and reports. Nothing here opens a socket.
//!
//! A history is read into a [`tally::Tally`], which [`judge`] turns into a [`report::Report`] for [`render`].
//!
//! The modules serve the `flakeline` binary, which pins this crate's exact version. They are not a public API.

#[doc(hidden)]
pub mod card;
#[doc(hidden)]
pub mod class;
#[doc(hidden)]
pub mod compare;
#[doc(hidden)]
pub mod exploration;
#[doc(hidden)]
pub mod gate;
#[doc(hidden)]
pub mod history;
#[doc(hidden)]
pub mod judge;
#[doc(hidden)]
pub mod merge;
#[doc(hidden)]
pub mod render;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod stats;
#[doc(hidden)]
pub mod study;
#[doc(hidden)]
pub mod tally;
#[doc(hidden)]
pub mod text;
