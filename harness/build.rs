//! Builds the library that intercept mode preloads, which the binary then carries inside it.

use std::path::PathBuf;
use std::{env, fs};

const SOURCES: &str = "preload";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={SOURCES}");
    let library = PathBuf::from(env::var("OUT_DIR")?).join("preload.so");
    // It steers glibc's resolver. Without it, the binary says that the mode is unavailable.
    if env::var("CARGO_CFG_TARGET_ENV")? != "gnu" {
        return Ok(fs::write(library, [])?);
    }
    let mut sources = Vec::new();
    for entry in fs::read_dir(SOURCES)? {
        sources.extend(Some(entry?.path()).filter(|path| path.extension().is_some_and(|end| end == "c")));
    }
    sources.sort();
    let mut build = cc::Build::new();
    build.std("gnu11").opt_level(2).debug(false).pic(true).warnings(true).warnings_into_errors(true);
    let mut compiler = build.try_get_compiler()?.to_command();
    // The wrappers must have the functions' own names, and take the null pointers that the kernel would refuse.
    compiler.args(["-D_GNU_SOURCE", "-U_FORTIFY_SOURCE", "-U_FILE_OFFSET_BITS", "-U_TIME_BITS"]);
    compiler.args(["-fno-delete-null-pointer-checks", "-fno-strict-aliasing", "-fvisibility=hidden"]);
    // Every client loads it, so it has few segments. Binding a symbol late is not safe after vfork.
    compiler.args(["-shared", "-s", "-Wl,-z,now,-z,noseparate-code,-Bsymbolic", "-o"]);
    let status = compiler.arg(&library).args(sources).arg("-ldl").status()?;
    if status.success() { Ok(()) } else { Err(format!("cannot compile {SOURCES}/: {status}").into()) }
}
