//! `serve = "winrm"`.

use super::script::{LOGIN, Script};
use super::server::{Protocol, Server};
use crate::keys::{Keys, Slot, form};

pub const WINRM: Protocol = Protocol {
    name: "winrm",
    port: 5985,
    actions: &["Create", "Command", "Send", "Receive", "Signal", "Delete", "Get", "Identify"],
    blank: || Server::Winrm(Winrm::default()),
};

pub(super) const TLS_PORT: u16 = 5986;

/// A method of authentication.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Auth {
    Basic,
    Ntlm,
    Kerberos,
}

impl Auth {
    pub const ALL: [Self; 3] = [Self::Basic, Self::Ntlm, Self::Kerberos];

    /// As a scenario and the clients' options spell it.
    pub const fn word(self) -> &'static str {
        match self {
            Self::Basic => "basic",
            Self::Ntlm => "ntlm",
            Self::Kerberos => "kerberos",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Winrm {
    pub script: Script,
    pub user: String,
    pub password: String,
    /// Whatever the user, as an inventory's hosts do. Only Basic can also do without the password.
    pub admits_anyone: bool,
    pub auth: Vec<Auth>,
    pub is_tls: bool,
    pub allows_unencrypted: bool,
    pub realm: Option<String>,
    pub max_shells: u64,
    /// Commands in one shell that the client has not cleaned up.
    pub max_operations: u64,
}

/// Whether `krb5.conf` and the KDC's database can hold it as it is.
pub fn is_plain_name(name: &str) -> bool {
    (1..=255).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._$:".contains(&byte))
}

/// The `name` of `DOMAIN\name` or `name@domain`.
fn account_of(user: &str) -> &str {
    let name = user.rsplit_once('\\').map_or(user, |(_, name)| name);
    name.split_once('@').map_or(name, |(name, _)| name)
}

impl Winrm {
    pub fn accepts(&self, method: Auth) -> bool {
        self.auth.contains(&method)
    }

    /// The method that the bundled clients use unless they are told another.
    pub fn usual_auth(&self) -> Auth {
        let is_usable = |method: &Auth| *method != Auth::Basic || self.is_tls || self.allows_unencrypted;
        self.auth.iter().copied().find(is_usable).unwrap_or(Auth::Basic)
    }

    /// Whether NTLM or Kerberos lets in `user`, of whichever domain.
    pub fn has_account(&self, user: &str) -> bool {
        self.admits_anyone || account_of(user).eq_ignore_ascii_case(account_of(&self.user))
    }

    pub(super) fn keys(&mut self, keys: &mut Keys<'_>) {
        self.script.keys(keys);
        keys.key("user", "Who may log in.", form::text(), Slot::Or(&mut self.user, LOGIN.to_owned()));
        keys.key("password", "Their password.", form::text(), Slot::Or(&mut self.password, LOGIN.to_owned()));
        let methods = form::list(form::choice(Auth::ALL.map(|method| (method.word(), method)))).checked(
            |methods, node| match methods.is_empty() {
                true => Err(node.origin.problem("nobody could log in").help("list basic, ntlm or kerberos")),
                false => Ok(()),
            },
        );
        let about = "The WinRM login methods. The bundled clients use the first.";
        keys.key("auth", about, methods, Slot::Or(&mut self.auth, Auth::ALL.into()));
        keys.key("tls", "Whether clients speak TLS to it.", form::flag(), Slot::Or(&mut self.is_tls, false));
        let about = "Whether WinRM takes messages that neither TLS nor the login encrypts.";
        keys.key("allow_unencrypted", about, form::flag(), Slot::Or(&mut self.allows_unencrypted, true));
        let realm = form::text().checked(|realm, node| match is_plain_name(realm) {
            true => Ok(()),
            false => Err(node.origin.problem("expected a realm such as \"CORP.TEST\"")),
        });
        let about = "The Kerberos realm. The host's domain in capitals by default.";
        keys.key("realm", about, realm, Slot::Optional(&mut self.realm));
        let about = "The most WinRM shells on one host.";
        keys.key("max_shells", about, form::count(1..=10_000), Slot::Or(&mut self.max_shells, 30));
        let about = "The most commands in one WinRM shell.";
        keys.key("max_operations", about, form::count(1..=10_000), Slot::Or(&mut self.max_operations, 1500));
    }
}
