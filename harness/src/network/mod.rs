//! The modes.

pub mod sandbox;
