//! Linux facilities behind the packet-level faults.

pub mod arrival;
pub mod diag;
pub mod filter;
pub mod overflow;
pub mod ready;
pub mod tcp;
