//! The hosts that are the KDCs of the WinRM hosts' realms.
//!
//! MIT's KDC answers for them. Nothing is prepared: a KDC joins the fleet when it is first looked up, its process
//! starts at its first request, and principals are created when they are first asked about. So a large fleet starts
//! as fast as a small one, and a run without Kerberos has no KDC at all.

mod mit;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use flakeline_faults::engine::{Engine, Host, HostSpec};
use flakeline_faults::relay::Link;
use flakeline_faults::symptom::Symptom;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::hosts::{Auth, Group, KDC_PORT, Realm, Winrm, is_plain_name};
use picky_krb::data_types::PrincipalName;
use picky_krb::messages::{AsReq, TgsReq};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::Mutex;

use self::mit::Process;
pub use self::mit::missing_program;
use super::service::Simulated;
use super::winrm::lacks;
use crate::network::Network;
use crate::os::scratch::Scratch;
use crate::record::ledger::Ledger;

pub const REMEDY: &str = "install it: sudo apt-get install krb5-kdc (dnf: krb5-server), or leave \"kerberos\" out of the hosts' `auth`";
/// Each has a process. Only a realm that a user logs in to counts.
const MOST_REALMS: usize = 8;
const LARGEST_REQUEST: u32 = 1 << 20;

pub(super) struct Kdc {
    plan: Arc<Plan>,
    realms: Vec<Realm>,
    ledger: Arc<Ledger>,
    scratch: Scratch,
    /// Where the processes listen, in the order that they start.
    pub addresses: Vec<SocketAddr>,
    /// By realm. A KDC cannot read its database while that is being added to, so requests take turns.
    processes: Arc<Mutex<HashMap<String, Process>>>,
}

enum Principal {
    User { name: String, password: String },
    Service { service: String, host: String },
}

/// What a request is about.
struct Wish {
    /// As RFC 4120 names the message.
    kind: &'static str,
    realm: String,
    /// The user who logs in, or the service that a ticket is for.
    name: Vec<String>,
}

impl Wish {
    fn read(request: &[u8]) -> Result<Self> {
        let parts = |name: Option<PrincipalName>| {
            name.iter().flat_map(|name| &name.name_string.0.0).map(|part| part.to_string()).collect()
        };
        if let Ok(login) = picky_asn1_der::from_bytes::<AsReq>(request) {
            let body = login.0.req_body.0;
            let name = parts(body.cname.0.map(|name| name.0));
            return Ok(Self { kind: "AS-REQ", realm: body.realm.0.to_string(), name });
        }
        let body = picky_asn1_der::from_bytes::<TgsReq>(request)?.0.req_body.0;
        Ok(Self {
            kind: "TGS-REQ",
            realm: body.realm.0.to_string(),
            name: parts(body.sname.0.map(|name| name.0)),
        })
    }
}

/// Lets each KDC join the fleet when it is first asked for.
pub fn reserve(plan: &Plan, engine: &Engine) {
    for realm in plan.realms() {
        engine.reserve(HostSpec { is_backend: true, is_counted: true, ..HostSpec::new(realm.kdc, KDC_PORT) });
    }
}

impl Kdc {
    /// Nothing for a fleet that has no WinRM host.
    pub fn new(
        plan: &Arc<Plan>,
        network: &dyn Network,
        ledger: &Arc<Ledger>,
        scratch: Scratch,
    ) -> Result<Option<Arc<Self>>> {
        if !(plan.has_winrm() && network.capabilities().own_addresses) {
            return Ok(None);
        }
        let realms = plan.realms();
        let numbers = (plan.servers().count()..).take(MOST_REALMS);
        let addresses = numbers.map(|nth| network.server_address(plan, nth)).collect::<Result<_, _>>()?;
        let (plan, ledger) = (Arc::clone(plan), Arc::clone(ledger));
        Ok(Some(Arc::new(Self { plan, realms, ledger, scratch, addresses, processes: Arc::default() })))
    }

    pub fn is(&self, host: &Host) -> bool {
        host.spec().is_counted && self.realms.iter().any(|realm| realm.kdc == host.spec().name)
    }

    fn winrms(&self) -> impl Iterator<Item = &Winrm> {
        self.plan.groups.iter().filter_map(|group| group.server.winrm())
    }

    /// The principal that the database must have for `wish`. Nothing if the KDC is to say that it knows none.
    fn principal(&self, wish: &Wish, engine: &Arc<Engine>) -> Option<Principal> {
        match &wish.name[..] {
            parts if !parts.iter().all(|part| is_plain_name(part)) => None,
            [user] => {
                let password = self.winrms().find(|winrm| winrm.has_account(user))?.password.clone();
                Some(Principal::User { name: user.clone(), password })
            }
            [service, _] if ["krbtgt", "kadmin", "K"].contains(&service.as_str()) => None,
            [service, host] if self.accepts_tickets(&host.to_lowercase(), engine) => {
                Some(Principal::Service { service: service.clone(), host: host.clone() })
            }
            _ => None,
        }
    }

    /// A client may call a host by an alias or an address, so only a name that is known to lack Kerberos is refused.
    fn accepts_tickets(&self, name: &str, engine: &Arc<Engine>) -> bool {
        let has_it = |winrm: &Winrm| winrm.accepts(Auth::Kerberos);
        if self.winrms().all(has_it) {
            return true;
        }
        let own = self.plan.groups.iter().filter(|group| group.names.iter().any(|other| other == name));
        let own: Vec<_> = own.filter_map(|group| group.server.winrm()).collect();
        if own.is_empty() || own.iter().copied().any(has_it) {
            return true;
        }
        self.ledger.notice(&lacks(own[0], Auth::Kerberos.word()));
        engine.host_named(name).inspect(|host| host.hit_limit("auth", Symptom::Rejected));
        false
    }

    /// Each addition runs a program, so a service is created for all the listed hosts at once.
    fn create(&self, principal: &Principal, process: &mut Process) -> Result<()> {
        match principal {
            Principal::User { name, password } if !process.knows(name) => process.add_user(name, password),
            Principal::Service { service, host } if !process.knows(&format!("{service}/{host}")) => {
                let has_it =
                    |group: &&Group| group.server.winrm().is_some_and(|it| it.accepts(Auth::Kerberos));
                let listed = self.plan.groups.iter().filter(has_it).flat_map(|group| group.names.iter());
                let hosts = listed.filter(|name| is_plain_name(name)).chain([host]);
                process.add_services(hosts.map(|host| format!("{service}/{host}")))
            }
            Principal::User { .. } | Principal::Service { .. } => Ok(()),
        }
    }

    async fn ask(self: &Arc<Self>, wish: Wish, request: Vec<u8>, engine: &Arc<Engine>) -> Result<Vec<u8>> {
        let principal = self.principal(&wish, engine);
        let (this, mut processes) = (Arc::clone(self), Arc::clone(&self.processes).lock_owned().await);
        let ask = move || {
            if !processes.contains_key(&wish.realm) {
                let too_many = || format!("users log in to more than {MOST_REALMS} realms");
                let address = *this.addresses.get(processes.len()).with_context(too_many)?;
                processes.insert(wish.realm.clone(), Process::start(&wish.realm, address, &this.scratch)?);
            }
            let process = processes.get_mut(&wish.realm).context("the realm has no process")?;
            principal.map_or(Ok(()), |principal| this.create(&principal, process))?;
            process.ask(&request)
        };
        tokio::task::spawn_blocking(ask).await?
    }
}

impl Simulated for Kdc {
    /// Each message follows its length (RFC 4120, section 7.2.2).
    async fn serve(self: Arc<Self>, link: Link, mut stream: DuplexStream) -> Result<()> {
        while let Ok(length) = stream.read_u32().await {
            ensure!(length <= LARGEST_REQUEST, "a request to the KDC is too long");
            let mut request = vec![0; length as usize];
            stream.read_exact(&mut request).await?;
            let wish = Wish::read(&request)?;
            let is_ours = self.realms.iter().any(|realm| realm.name == wish.realm)
                || (self.winrms().any(|winrm| winrm.admits_anyone) && is_plain_name(&wish.realm));
            ensure!(is_ours, "the fleet has no such realm");
            if missing_program().is_some() && !self.winrms().any(|winrm| winrm.accepts(Auth::Kerberos)) {
                self.winrms().for_each(|winrm| self.ledger.notice(&lacks(winrm, Auth::Kerberos.word())));
                break;
            }

            let exchange = link.name_step(|| wish.kind.to_owned()).request(None, |_| {}).await;
            let endpoint = format!("{}:{KDC_PORT}", link.host().spec().name);
            self.ledger.requests.count(&endpoint, wish.kind, "", exchange.as_ref().map(|it| it.receipt()));
            let Some(exchange) = exchange else { break };
            let reply = self.ask(wish, request, link.host().engine()).await.inspect_err(|error| {
                self.ledger.trouble(&format!("a client asked for a Kerberos ticket, and {error:#}"));
            })?;
            exchange.respond();
            stream.write_all(&reply).await?;
        }
        Ok(())
    }
}
