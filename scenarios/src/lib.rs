//! Flakeline's scenario format, its diagnostics and the bundled catalogue.
//!
//! A [`document::Document`] is the text as written. Applying a variant and the params to it gives a
//! [`plan::Plan`], which is what runs.
//!
//! The modules serve the `flakeline` binary, which pins this crate's exact version. They are not a public API.

mod advice;
#[doc(hidden)]
pub mod catalogue;
#[doc(hidden)]
pub mod diagnostic;
#[doc(hidden)]
pub mod document;
#[doc(hidden)]
pub mod inline;
#[doc(hidden)]
pub mod keys;
mod lookalike;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod read;
#[doc(hidden)]
pub mod schema;
#[doc(hidden)]
pub mod source;
#[doc(hidden)]
pub mod template;
#[doc(hidden)]
pub mod tree;
#[doc(hidden)]
pub mod units;
mod variants;
