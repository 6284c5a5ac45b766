//! Linux facilities behind the packet-level faults.

pub mod diag;
pub mod filter;
pub mod ready;
pub mod tcp;
