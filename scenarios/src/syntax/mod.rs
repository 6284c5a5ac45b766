//! Reads a scenario's text into a tree that remembers where each value was written, and applies variants and params
//! to that tree.

mod advice;
pub mod diagnostic;
pub mod inline;
pub(crate) mod lookalike;
pub(crate) mod read;
pub mod source;
pub mod tree;
pub(crate) mod variants;
