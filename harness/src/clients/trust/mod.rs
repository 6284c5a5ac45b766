//! Makes clients trust the run's CA, beside what they trust already. Nothing on the machine changes: clients get
//! extended copies, through their environment and, where the mode can, in place of the system's files.

mod java;
mod keystore;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::hosts::Server;

use self::java::Java;

use crate::fleet::tls::Authority;
use crate::os::scratch::Scratch;
use crate::record::recorder::Recorder;

/// Where OpenSSL, Go, Ruby, curl, Python, Node, git, gRPC, Deno, Perl, Cargo, Nix and the AWS tools look for CAs.
const VARIABLES: [&str; 13] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "DENO_CERT",
    "PERL_LWP_SSL_CA_FILE",
    "CARGO_HTTP_CAINFO",
    "NIX_SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
];

/// On Debian and Arch, Red Hat, SUSE and Alpine.
const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// A command's own variables, with their placeholders filled.
type Env = [(String, String)];

/// The run whose commands must trust the CA.
pub(super) struct Site<'a> {
    pub plan: &'a Plan,
    pub scratch: &'a Scratch,
    /// Copies can be mounted over the system's files.
    pub can_mount: bool,
    /// Copies can be opened in their place.
    pub can_cover: bool,
    /// Fills in the run's placeholders.
    pub fill: &'a dyn Fn(&str) -> String,
    pub recorder: &'a Recorder,
}

pub(super) struct Trust {
    fixed: Vec<(String, String)>,
    java: Java,
}

impl Trust {
    pub fn new(site: &Site<'_>, authority: &Authority) -> Result<Self> {
        let ours = authority.pem();
        let servers = site.plan.groups.iter().filter_map(|group| match &group.server {
            Server::Command(process) => Some(&process.env),
            _ => None,
        });
        let fill = |(name, value): &(String, String)| (name.clone(), (site.fill)(value));
        let envs: Vec<Vec<_>> = [&site.plan.client.env]
            .into_iter()
            .chain(servers)
            .map(|env| env.iter().map(fill).collect())
            .collect();

        let system = existing(SYSTEM_BUNDLES);
        let named =
            existing(envs.iter().flat_map(|env| VARIABLES.iter().filter_map(|name| variable(env, name))));
        // Loading the system's CAs takes a client longer than a request, and among simulated hosts none has any use.
        let is_closed = (site.can_mount || site.can_cover)
            && site.plan.groups.iter().all(|group| group.server.is_simulated());
        let theirs = named.union(&system).filter(|path| !(is_closed && system.contains(*path)));
        let bundle: String = theirs.map(|path| certificates(path)).collect();
        let bundle =
            site.scratch.write("trust/bundle.pem", &(bundle + &ours))?.to_string_lossy().into_owned();

        // wget with GnuTLS reads none of the variables. It adds `ca_certificate` to the system's CAs.
        let wgetrc = variable(&envs[0], "SYSTEM_WGETRC").unwrap_or("/etc/wgetrc".to_owned());
        let wgetrc = format!("ca_certificate = {bundle}\n{}", fs::read_to_string(wgetrc).unwrap_or_default());
        let wgetrc = site.scratch.write("trust/wgetrc", &wgetrc)?.to_string_lossy().into_owned();

        for (number, path) in system.iter().enumerate().filter(|_| site.can_mount) {
            cover(
                path,
                &site.scratch.write(&format!("trust/system-{number}.pem"), &(certificates(path) + &ours))?,
            )?;
        }
        for path in SYSTEM_BUNDLES.map(Path::new).into_iter().filter(|path| site.can_cover && path.exists()) {
            fs::write(site.scratch.cover(path)?, certificates(path) + &ours)?;
        }
        let mut fixed: Vec<_> = VARIABLES.map(|name| (name.to_owned(), bundle.clone())).into();
        fixed.push(("SYSTEM_WGETRC".to_owned(), wgetrc));
        Ok(Self { fixed, java: Java::new(site, &envs, &authority.certificate())? })
    }

    /// They hold what `env` or the user's environment gives them, so they go last.
    pub fn variables(&self, env: &Env) -> impl Iterator<Item = (String, String)> {
        self.fixed.iter().cloned().chain(self.java.variable(env))
    }
}

/// The value that a command with `env` would see.
fn variable(env: &Env, name: &str) -> Option<String> {
    let own = env.iter().rfind(|(other, _)| other == name).map(|(_, value)| value.clone());
    own.or_else(|| std::env::var(name).ok())
}

/// Each once, however many links lead to it.
fn existing(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> BTreeSet<PathBuf> {
    paths.into_iter().filter_map(|path| fs::canonicalize(path).ok()).collect()
}

/// The text of a bundle, or of a folder of them. What cannot be read gives a client no trust either.
fn certificates(path: &Path) -> String {
    let inside = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let files = existing(inside.chain([path.to_owned()])).into_iter().filter(|file| file.is_file());
    let texts = files.filter_map(|file| Some(String::from_utf8_lossy(&fs::read(file).ok()?).into_owned()));
    texts.filter(|text| text.contains("CERTIFICATE-----")).map(|text| text + "\n").collect()
}

/// Only for the sandbox, whose mounts are its own.
fn cover(target: &Path, copy: &Path) -> Result<()> {
    rustix::mount::mount_bind(copy, target).with_context(|| format!("cannot mount over {}", target.display()))
}
