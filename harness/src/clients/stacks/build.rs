//! Compiles a stack's adapter. The result stays in the user's cache, so a run finds it ready.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use flakeline_faults::draw::digest;
use flakeline_scenarios::plan::stacks::{Build, Stack};

use crate::exit::log;
use crate::os::process::find_program;

/// In a folder whose build has succeeded.
const DONE: &str = "built";

/// The worker's command line. `env` and `directory` are the client's.
pub(super) fn worker(
    stack: &Stack,
    build: Build,
    env: &[(String, String)],
    directory: &Path,
) -> Result<Vec<String>> {
    let program = stack.text("program").unwrap_or(build.program);
    let path = std::path::absolute(find_program(program, env, directory).context("its compiler is gone")?)?;
    let stack = with_absolute_paths(stack, directory)?;
    let call = |arguments: &[String], folder: &Path| {
        let mut command = Command::new(&path);
        let output = command
            .args(arguments)
            .envs(env.iter().cloned())
            .current_dir(folder)
            .stdin(Stdio::null())
            .output()?;
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.success(), "`{program}` failed ({}):\n{}", output.status, said.trim_end());
        Ok(said)
    };
    let (arguments, release) = ((build.compile)(&stack), call(&[build.version_flag.to_owned()], directory)?);
    let sources: String = build.sources.iter().map(|source| source.text).collect();
    // A JVM also prints the options that its environment gives it.
    let release: String = release.lines().filter(|line| line.contains("version")).collect();
    let key = digest(&format!("{arguments:?} {release} {sources}"));
    let folder = cache()?.join(format!("{}-{key:016x}", stack.info.name));
    if !folder.join(DONE).exists() {
        let unwritable = || {
            format!(
                "cannot write to {}; set XDG_CACHE_HOME to a folder that you can write to",
                folder.display()
            )
        };
        fs::create_dir_all(&folder).with_context(unwritable)?;
        // Other runs wait for this one's build.
        let lock = File::open(&folder)?;
        lock.lock()?;
        if !folder.join(DONE).exists() {
            log(format_args!("Compiling the `{}` stack's adapter, once.", stack.info.name));
            for source in build.sources {
                fs::write(folder.join(source.name), source.text).with_context(unwritable)?;
            }
            call(&arguments, &folder)?;
            File::create(folder.join(DONE))?;
        }
    }
    Ok((build.run)(&stack, program, &folder.to_string_lossy()))
}

/// The compiler runs in another folder than the client.
fn with_absolute_paths(stack: &Stack, directory: &Path) -> Result<Stack> {
    let (mut stack, directory) = (stack.clone(), directory.canonicalize()?);
    if let Some(paths) = stack.text("classpath") {
        let paths = std::env::join_paths(std::env::split_paths(paths).map(|path| directory.join(path)))?;
        stack.options.insert("classpath".to_owned(), paths.to_string_lossy().into());
    }
    Ok(stack)
}

fn cache() -> Result<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(cache.context("there is no home folder; set XDG_CACHE_HOME")?.join("flakeline"))
}
