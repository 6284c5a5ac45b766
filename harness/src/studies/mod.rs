//! What takes many runs, or starts from a saved one. A study returns a typed result, which its command prints.

pub mod audit;
pub mod boost;
pub mod compare;
pub mod fit;
pub mod hunt;
pub mod narrow;
pub mod params;
mod pins;
mod placements;
pub mod replay;
pub mod saved;
pub mod shrink;
pub mod sweep;
#[cfg(test)]
mod testing;
