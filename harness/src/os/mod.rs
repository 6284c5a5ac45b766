//! The machine, its processes and its system calls.

pub mod lag;
pub mod log_file;
pub mod machine;
pub mod output;
pub mod process;
pub mod readiness;
pub mod scratch;
pub mod shell;
pub mod sys;
