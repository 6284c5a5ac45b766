//! One run. The controller stays outside the sandbox. It starts a cell for each variant and seed, writes down what
//! the cell reports, and judges it.

mod cell;
#[cfg(feature = "containers")]
pub mod container;
mod execute;
mod header;
mod interrupt;
pub mod merge;
pub mod mode;
pub mod out;
mod outside;
pub mod preflight;
mod progress;
mod run;
pub mod session;
mod testbed;

pub use self::execute::{Recording, RunResult};
pub use self::interrupt::Interrupt;
pub use self::run::{Run, Seeds};
pub use self::testbed::Testbed;
