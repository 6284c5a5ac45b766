//! Prerequisites. A test that lacks one is listed as skipped, and in CI it fails.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::Mutex;

/// A command that succeeds where the prerequisite is met.
pub type Need = &'static [&'static str];

pub const SANDBOX: Need =
    &["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true"];
pub const IPV6: Need = &["unshare", "--map-root-user", "--net", "test", "-e", "/proc/sys/net/ipv6/conf/lo"];
pub const PYTHON: Need = &["python3", "--version"];
pub const CURL: Need = &["curl", "--version"];
pub const CURL_8_16: Need = &["curl-8.16", "--version"];
pub const OPENSSL: Need = &["openssl", "version"];
pub const IP: Need = &["ip", "-V"];
pub const REDIS: Need = &["redis-server", "--version"];
pub const DOCKER: Need = &["docker", "info"];
pub const SSH: Need = &["ssh", "-V"];
pub const OLD_SSH: Need = &["ssh-8.7", "-V"];
pub const SSHD: Need = &["sh", "-c", "command -v sshd"];
pub const NEW_SSHD: Need = &["sshd-new", "-V"];
pub const PARAMIKO: Need = &["python3", "-c", "import paramiko"];
pub const WINRM: Need = &["python3", "-c", "import winrm, pypsrp"];
pub const ANSIBLE: Need =
    &["python3", "-c", "import ansible, ansible_collections.ansible.windows, winrm, pypsrp"];
pub const KERBEROS: Need =
    &["sh", "-c", "command -v krb5kdc && command -v kinit && python3 -c 'import gssapi, kerberos, krb5'"];
pub const OLD_ANSIBLE: Need = &["sh", "-c", "command -v ansible-playbook-2.16"];
pub const PYTEST: Need = &["sh", "-c", "pytest --help | grep -q numprocesses"];
pub const SALT: Need = &["salt-ssh", "--version"];
pub const BROWSER: Need = &["sh", "-c", "command -v chromium && python3 -c 'import playwright'"];
pub const ACTIONLINT: Need = &["actionlint", "-version"];
pub const TSHARK: Need = &["tshark", "--version"];
pub const HTTP_LIBRARIES: Need = &["python3", "-c", "import aiohttp, h2, httpx, requests"];
pub const NODE: Need = &["node", "--version"];
pub const NGINX: Need = &["nginx", "-v"];
pub const REDIS_PY: Need = &["python3", "-c", "import redis"];
pub const POSTGRES: Need = &["sh", "-c", "command -v pg_ctlcluster && python3 -c 'import psycopg'"];
pub const TOXIPROXY: Need = &["python3", "-c", "import toxiproxy"];
pub const JSON_SCHEMA: Need = &["python3", "-c", "import jsonschema, tomllib"];
pub const WGET: Need = &["wget", "--version"];
pub const GO: Need = &["go", "version"];
pub const GO_WINRM: Need =
    &["sh", "-c", "command -v go && test -d /usr/share/gocode/src/github.com/masterzen/winrm"];
pub const JAVA: Need = &["javac", "-version"];
pub const APACHE: Need = &["test", "-e", "/usr/share/java/httpclient5.jar"];
pub const GRPC: Need = &["python3", "-c", "import grpc"];
pub const PAHO: Need = &["sh", "-c", "command -v paho_cs_pub"];
pub const MUSL: Need = &["musl-gcc", "--version"];
pub const C_ARES: Need = &["sh", "-c", "echo '#include <ares.h>' | cc -E -"];
pub const RUBY: Need = &["ruby", "--version"];
pub const SCRIPT: Need = &["script", "--version"];

/// A PATH on which the programs of ansible-core 2.16 come first. It needs [`OLD_ANSIBLE`].
pub fn path_with_old_ansible() -> String {
    let program = which::which("ansible-playbook-2.16").unwrap().canonicalize().unwrap();
    format!("{}:{}", program.parent().unwrap().display(), std::env::var("PATH").unwrap())
}

static KNOWN: Mutex<BTreeMap<Need, bool>> = Mutex::new(BTreeMap::new());

fn is_met(need: Need) -> bool {
    if let Some(&is_met) = KNOWN.lock().unwrap().get(need) {
        return is_met;
    }
    let status = Command::new(need[0]).args(&need[1..]).stdout(Stdio::null()).stderr(Stdio::null()).status();
    *KNOWN.lock().unwrap().entry(need).or_insert(status.is_ok_and(|status| status.success()))
}

/// Names the first of `needs` that this machine does not meet.
pub fn lack(needs: &[Need]) -> Option<String> {
    needs.iter().find(|need| !is_met(need)).map(|need| format!("needs `{}` to work", need.join(" ")))
}
