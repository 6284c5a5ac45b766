//! Flakeline's scenario format, its diagnostics and the bundled catalogue.
//!
//! A [`document::Document`] is the text as written. Applying a variant and the params to it gives a
//! [`plan::Plan`], which is what runs, what studies edit, and what is written out again.
//!
//! The modules serve the `flakeline` binary, which pins this crate's exact version. They are not a public API.

#[doc(hidden)]
pub mod catalogue;
#[doc(hidden)]
pub mod document;
mod keys;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod schema;
mod syntax;
#[doc(hidden)]
pub mod template;
#[doc(hidden)]
pub mod units;

#[doc(hidden)]
pub use self::syntax::{diagnostic, inline, source, tree};
