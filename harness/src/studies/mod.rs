//! What takes many runs, or starts from a saved one. A study returns a typed result, which its command prints.

pub mod audit;
pub mod boost;
pub mod compare;
pub mod explore;
pub mod fit;
mod grade;
pub mod hunt;
pub mod narrow;
mod observe;
pub mod params;
mod pins;
mod placements;
pub mod replay;
pub mod saved;
pub mod shrink;
pub mod sweep;
#[cfg(test)]
mod testing;
mod waits;
