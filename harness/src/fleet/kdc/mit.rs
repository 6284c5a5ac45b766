//! One realm's `krb5kdc` and its database. Everything here blocks.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use picky_krb::crypto::CipherSuite;

use super::REMEDY;
use crate::fleet::winrm::SERVICE_KEY;
use crate::os::process::find_program;
use crate::os::scratch::Scratch;

const PROGRAMS: [&str; 2] = ["krb5kdc", "kdb5_util"];
const MASTER_PASSWORD: &str = "flakeline";
const CIPHER: CipherSuite = CipherSuite::Aes256CtsHmacSha196;
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// `KRB5_KDB_REQUIRES_PRE_AUTH`. Active Directory sets it too, which makes a login two requests.
const NEEDS_PREAUTHENTICATION: u32 = 0x80;

/// The run's init process ends it.
pub(super) struct Process {
    realm: String,
    address: SocketAddr,
    folder: PathBuf,
    master_key: Vec<u8>,
    principals: HashSet<String>,
}

fn find(program: &str) -> Option<PathBuf> {
    find_program(program, &[], Path::new("."))
}

pub fn missing_program() -> Option<&'static str> {
    PROGRAMS.into_iter().find(|program| find(program).is_none())
}

/// With the salt that RFC 4120 gives a principal by default.
fn key_of(password: &str, realm: &str, name: &str) -> Result<Vec<u8>> {
    Ok(CIPHER
        .cipher()
        .generate_key_from_password(password.as_bytes(), format!("{realm}{name}").as_bytes())?)
}

impl Process {
    pub fn start(realm: &str, address: SocketAddr, scratch: &Scratch) -> Result<Self> {
        let name = format!("kdc-{}", address.port());
        // The programs run in this folder, so its path needs no quoting.
        let config = format!(
            "[libdefaults]\ndefault_realm = {realm}\n[realms]\n{realm} = {{\ndatabase_name = ./principals\n\
             key_stash_file = ./stash\nkdc_listen = \"\"\nkdc_tcp_listen = {address}\nmax_renewable_life = 7d\n\
             master_key_type = aes256-cts-hmac-sha1-96\nsupported_enctypes = aes256-cts-hmac-sha1-96:normal\n}}\n\
             [dbmodules]\n{realm} = {{\ndisable_last_success = true\ndisable_lockout = true\n}}\n\
             [logging]\ndefault = STDERR\n"
        );
        scratch.write(&format!("{name}/kdc.conf"), &config)?;
        let (folder, master_key) = (scratch.path(name), key_of(MASTER_PASSWORD, realm, "KM")?);
        let this = Self { realm: realm.to_owned(), address, folder, master_key, principals: HashSet::new() };
        this.manage(&["-P", MASTER_PASSWORD, "create", "-s"])?;

        let log = this.folder.join("log");
        let mut command = this.command("krb5kdc")?;
        let child = command.arg("-n").stdout(Stdio::null()).stderr(File::create(&log)?).spawn();
        let (mut child, started) = (child.context("`krb5kdc` cannot be started")?, Instant::now());
        while TcpStream::connect(address).is_err() {
            ensure!(
                child.try_wait()?.is_none() && started.elapsed() < LONGEST_WAIT,
                "`krb5kdc` did not come up: {}",
                fs::read_to_string(&log)?.trim()
            );
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(this)
    }

    fn command(&self, program: &str) -> Result<Command> {
        let path = find(program)
            .with_context(|| format!("the program `{program}` of MIT's KDC is missing; {REMEDY}"))?;
        let mut command = Command::new(path);
        command.current_dir(&self.folder).stdin(Stdio::null());
        command.envs([("KRB5_CONFIG", "./kdc.conf"), ("KRB5_KDC_PROFILE", "./kdc.conf")]);
        Ok(command)
    }

    fn manage(&self, arguments: &[&str]) -> Result<()> {
        let output =
            self.command("kdb5_util")?.args(arguments).output().context("`kdb5_util` cannot be started")?;
        ensure!(
            output.status.success(),
            "`kdb5_util` failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    }

    pub fn knows(&self, principal: &str) -> bool {
        self.principals.contains(principal)
    }

    pub fn add_user(&mut self, name: &str, password: &str) -> Result<()> {
        self.add([name.to_owned()], &key_of(password, &self.realm, name)?, NEEDS_PREAUTHENTICATION)
    }

    pub fn add_services(&mut self, names: impl IntoIterator<Item = String>) -> Result<()> {
        self.add(names, &SERVICE_KEY, 0)
    }

    /// It loads a dump, since `kadmin.local` is in another package and cannot be given a key.
    fn add(&mut self, names: impl IntoIterator<Item = String>, key: &[u8], flags: u32) -> Result<()> {
        // The database holds a key's length, and then the key under the master key.
        let mut stored = (key.len() as u16).to_le_bytes().to_vec();
        stored.extend(CIPHER.cipher().encrypt(&self.master_key, 0, key)?);
        let hex: String = stored.iter().map(|byte| format!("{byte:02x}")).collect();
        // After a principal's name: its flags, its lifetimes, five times and counters, and then its one key.
        let rest =
            format!("{flags} 86400 604800 0 0 0 0 0 1 1 {} {} {hex} -1;", u8::from(CIPHER), stored.len());
        let mut dump = "kdb5_util load_dump version 7\n".to_owned();
        for name in names {
            let whole = format!("{name}@{}", self.realm);
            if self.principals.insert(name) {
                dump += &format!("princ 38 {} 0 1 0 {whole} {rest}\n", whole.len()).replace(' ', "\t");
            }
        }
        fs::write(self.folder.join("dump"), dump)?;
        self.manage(&["load", "-update", "dump"])
    }

    /// The reply, with its length before it. It is empty if the KDC hung up instead.
    pub fn ask(&self, request: &[u8]) -> Result<Vec<u8>> {
        let ask = || {
            let mut stream = TcpStream::connect(self.address)?;
            stream.set_read_timeout(Some(LONGEST_WAIT))?;
            stream.write_all(&[&(request.len() as u32).to_be_bytes(), request].concat())?;
            // It closes the connection after one reply.
            let mut reply = Vec::new();
            stream.read_to_end(&mut reply).map(|_| reply)
        };
        ask().context("`krb5kdc` did not answer")
    }
}
