//! Tells the programs whose look-ups and connections would go round the library.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use elf::endian::AnyEndian;
use elf::{ElfBytes, ElfStream, abi};
use rustix::fs::Mode;
use rustix::process::{getegid, geteuid};

use super::library;

/// Names the programs that make no connections, and so may run unseen. `*` stands for all.
pub const OFFLINE: &str = "FLAKELINE_OFFLINE";
/// Begins the trouble that such a program causes.
pub const TROUBLE: &str = "intercept mode cannot follow ";

/// glibc's own static programs. Python runs `ldconfig` to find a library, and `ldd` runs the linker.
const HARMLESS: [&str; 4] = ["ldconfig", "ld-linux", "ld.so", "ld64.so"];
/// As much of a script's first line as the kernel reads, and how many scripts it goes through.
const FIRST_LINE: u64 = 256;
const SCRIPTS: usize = 5;

pub struct Bypass {
    program: PathBuf,
    why: &'static str,
}

impl Bypass {
    pub fn problem(&self) -> String {
        format!("{TROUBLE}`{}`, which {}", self.program.display(), self.why)
    }

    pub fn remedy(&self) -> String {
        format!(
            "use the sandbox (`flakeline doctor` says how to allow it), or --mode portable with {{host}}:{{port}}; \
             if the program makes no connections itself, set {OFFLINE}={}",
            name_of(&self.program)
        )
    }
}

impl fmt::Display for Bypass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, so it was not started.\nTo go on, {}", self.problem(), self.remedy())
    }
}

/// The process that wants to start a program.
pub struct Starter {
    pub user: u32,
    pub group: u32,
    pub can_read_library: bool,
    /// The value of [`OFFLINE`].
    pub offline: String,
}

impl Starter {
    /// This process, for a command with these variables of its own.
    pub fn with(env: &[(String, String)]) -> Self {
        let own = env.iter().rfind(|(name, _)| name == OFFLINE).map(|(_, value)| value.clone());
        let offline = own.or_else(|| std::env::var(OFFLINE).ok()).unwrap_or_default();
        Self { user: geteuid().as_raw(), group: getegid().as_raw(), can_read_library: true, offline }
    }

    fn vouches_for(&self, program: &Path) -> bool {
        let name = name_of(program);
        self.offline.split(',').any(|word| ["*", &name].contains(&word.trim()))
            || HARMLESS.iter().any(|harmless| name.starts_with(harmless))
    }

    /// The linker then ignores `LD_PRELOAD`.
    fn gains_privileges(&self, program: &Path, file: &Metadata) -> bool {
        let mode = Mode::from_raw_mode(file.mode());
        let has_capabilities = || rustix::fs::getxattr(program, "security.capability", &mut [0; 64]).is_ok();
        (mode.contains(Mode::SUID) && file.uid() != self.user)
            || (mode.contains(Mode::SGID | Mode::XGRP) && file.gid() != self.group)
            || (self.user != 0 && has_capabilities())
    }
}

fn name_of(program: &Path) -> String {
    program.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[derive(Clone)]
enum Format {
    Script {
        interpreter: PathBuf,
    },
    /// With the reason, if it would not use the library.
    Program(Option<&'static str>),
}

/// Remembers each file by its device, its inode and the time of its last change.
#[derive(Default)]
pub struct Inspector(HashMap<(u64, u64, i64, i64), Format>);

impl Inspector {
    /// Nothing if the program is followed, or will not start at all.
    pub fn inspect(&mut self, program: &Path, starter: &Starter) -> Option<Bypass> {
        let mut program = program.to_owned();
        for _ in 0..SCRIPTS {
            let file = fs::metadata(&program)
                .ok()
                .filter(|file| file.is_file() && !starter.vouches_for(&program))?;
            let key = (file.dev(), file.ino(), file.ctime(), file.ctime_nsec());
            let why = match self.0.entry(key).or_insert_with(|| format_of(&program)).clone() {
                Format::Script { interpreter } => {
                    program = interpreter;
                    continue;
                }
                Format::Program(Some(why)) => why,
                _ if starter.gains_privileges(&program, &file) => {
                    "is setuid, setgid or has file capabilities"
                }
                _ if !starter.can_read_library => "runs as a user who cannot read the run's temporary folder",
                Format::Program(None) => return None,
            };
            return Some(Bypass { program, why });
        }
        None
    }
}

fn format_of(program: &Path) -> Format {
    let mut start = Vec::new();
    let read = |file: File| (&file).take(FIRST_LINE).read_to_end(&mut start).map(|_| file);
    let Ok(file) = File::open(program).and_then(read) else { return Format::Program(Some("cannot be read")) };
    match start.strip_prefix(b"#!") {
        Some(line) => {
            let word = line.trim_ascii_start().split(u8::is_ascii_whitespace).next().unwrap_or_default();
            Format::Script { interpreter: OsStr::from_bytes(word).into() }
        }
        None => Format::Program(why_unfit(&file)),
    }
}

/// What is no ELF file is run by a shell, or not at all.
fn why_unfit(file: &File) -> Option<&'static str> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
    let ours = ElfBytes::<AnyEndian>::minimal_parse(library::BYTES).ok()?.ehdr;
    if elf.section_header_by_name(".go.buildinfo").is_ok_and(|section| section.is_some()) {
        return Some("is written in Go and makes its own system calls");
    }
    let Some(linker) = elf.segments().iter().find(|segment| segment.p_type == abi::PT_INTERP) else {
        return Some("is statically linked");
    };
    let mut path = vec![0; linker.p_filesz.min(4096) as usize];
    file.read_exact_at(&mut path, linker.p_offset).ok()?;
    if String::from_utf8_lossy(&path).contains("ld-musl") {
        return Some("is linked against musl");
    }
    ((elf.ehdr.e_machine, elf.ehdr.class) != (ours.e_machine, ours.class))
        .then_some("is built for another architecture")
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_program_is_judged_by_its_file_or_its_interpreter() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, bytes: &[u8], mode| {
            let path = folder.path().join(name);
            fs::write(&path, bytes).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            path
        };
        // The library names no linker, as a static program does not.
        let fixed = write("fixed", library::BYTES, 0o755);
        let script = write("script", format!("#! {} -x\n", fixed.display()).as_bytes(), 0o755);
        let setuid = write("setuid", &fs::read("/bin/sh").unwrap(), 0o4755);
        let looped = write("loop", format!("#!{}", folder.path().join("loop").display()).as_bytes(), 0o755);

        let why = |program: &Path, offline: &str, user| {
            let starter = Starter { user, offline: offline.to_owned(), ..Starter::with(&[]) };
            Inspector::default().inspect(program, &starter).map(|bypass| bypass.why)
        };
        let us = geteuid().as_raw();
        assert_eq!([why(&fixed, "", us), why(&script, "fix", us)], [Some("is statically linked"); 2]);
        assert!(why(&setuid, "", us + 1).unwrap().contains("setuid"));
        for (program, offline) in [(&script, "uv, fixed"), (&fixed, "*"), (&setuid, ""), (&looped, "")] {
            assert_eq!(why(program, offline, us), None, "{program:?}");
        }
    }
}
