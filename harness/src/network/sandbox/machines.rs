//! A machine for each agent: a network namespace with one address and a host name, joined to the sandbox by a veth pair.
//!
//! ```text
//! agent: eth0, its address, all routes -- veth --> sandbox: a route back to that address, and all others are local
//! ```

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flakeline_faults::address::{TOWARDS_AGENTS, agent_ipv6};
use flakeline_faults::namespace::Namespace;
use flakeline_scenarios::plan::Plan;
use futures_util::TryStreamExt;
use rtnetlink::packet_route::link::{InfoData, InfoVeth, LinkFlags};
use rtnetlink::packet_route::route::{RouteProtocol, RouteScope, RouteType};
use rtnetlink::packet_route::rule::RuleAction;
use rtnetlink::{Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};
use rustix::thread::UnshareFlags;

use super::loopback::{self, LOOPBACK};
use crate::os::sys;

/// The indexes of devices start above those of the tunnels that some kernels put into every namespace.
const ETH0: u32 = 100;
/// Without ARP, a frame is addressed to its sender, so both ends of a pair have this address.
const MAC: [u8; 6] = [2, 0, 0, 0, 0x0f, 0x1a];
const LOCAL_TABLE: u32 = 255;
const SERVERS_TABLE: u32 = 100;

/// The sandbox's side of all the pairs.
pub struct Switch {
    netlink: Handle,
    /// The index of the latest device.
    device: u32,
}

pub struct Machine {
    network: Namespace,
    host_name: Namespace,
}

/// The lines of `/etc/hosts` by which an agent learns its full name and its address from its host name.
pub(super) fn host_lines(plan: &Plan) -> String {
    let members = plan.members();
    let lines = members.iter().filter(|member| member.group().is_agents()).filter_map(|agent| {
        let alias = Some(short(agent.name)).filter(|&short| members.iter().all(|other| other.name != short));
        Some(format!("{} {} {}\n", agent.address()?, agent.name, alias.unwrap_or_default()))
    });
    lines.collect()
}

/// With a dot in the host name, resolvers would take the rest for a search domain.
fn short(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

/// For the network namespace that this thread is in now.
fn connect() -> Result<Handle> {
    let (connection, netlink, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
    tokio::spawn(connection);
    Ok(netlink)
}

fn local_route() -> RouteMessageBuilder<Ipv4Addr> {
    RouteMessageBuilder::<Ipv4Addr>::new()
        .kind(RouteType::Local)
        .scope(RouteScope::Host)
        .output_interface(LOOPBACK)
}

/// The hosts' and the resolver's addresses are in 127/8, which otherwise never crosses a device.
fn let_loopback_cross(device: &str) -> std::io::Result<()> {
    fs::write(format!("/proc/sys/net/ipv4/conf/{device}/route_localnet"), "1")
}

impl Switch {
    /// The relay dials a real server from the agent's own address. What the server sends there comes from 127.0.0.1,
    /// and a routing rule keeps that in the sandbox.
    pub async fn new() -> Result<Self> {
        let netlink = connect()?;
        // Once there is a rule, the kernel takes only the addresses of the local table for its own.
        for table in [LOCAL_TABLE, SERVERS_TABLE] {
            netlink.route().add(local_route().table_id(table).build()).execute().await?;
        }
        let rule = netlink.rule().add().v4().source_prefix(Ipv4Addr::LOCALHOST, 32);
        let added = rule.table_id(SERVERS_TABLE).action(RuleAction::ToTable).execute().await;
        added.context("agents need a kernel with routing rules (CONFIG_IP_MULTIPLE_TABLES)")?;
        fs::write("/proc/sys/net/ipv4/ip_forward", "1").context("cannot let agents reach each other")?;
        Ok(Self { netlink, device: ETH0 })
    }

    pub async fn add(&mut self, plan: &Plan, name: &str, address: Ipv4Addr) -> Result<Machine> {
        let machine = Machine::new(name)?;
        let (outside, inside) = (&self.netlink, machine.network.within(connect)??);
        self.device += 1;
        let (near, near_name) = (self.device, format!("agent{}", self.device));
        let far = LinkUnspec::new_with_name("eth0").index(ETH0).address(MAC.into()).arp(false);
        let far = far.setns_by_fd(machine.network.file().as_raw_fd()).build();
        let pair = LinkVeth::new(&near_name, "eth0").set_info_data(InfoData::Veth(InfoVeth::Peer(far)));
        let added =
            outside.link().add(pair.index(near).address(MAC.into()).arp(false).up().build()).execute().await;
        added.context("cannot create a veth device; as root, `modprobe veth` loads its driver")?;

        let_loopback_cross(&near_name)?;
        machine.network.within(|| let_loopback_cross("eth0"))??;
        for device in [LOOPBACK, ETH0] {
            inside.link().set(LinkUnspec::new_with_index(device).up().build()).execute().await?;
        }
        inside.address().add(ETH0, address.into(), 32).execute().await?;
        let all_of_loopback = local_route().destination_prefix(Ipv4Addr::new(127, 0, 0, 0), 8);
        let all_of_loopback = all_of_loopback.table_id(LOCAL_TABLE).protocol(RouteProtocol::Kernel);
        inside.route().del(all_of_loopback.build()).execute().await?;
        let route = || RouteMessageBuilder::<Ipv4Addr>::new().scope(RouteScope::Link);
        inside.route().add(route().output_interface(ETH0).build()).execute().await?;
        let back = || route().destination_prefix(address, 32);
        outside
            .route()
            .add(back().output_interface(near).pref_source(TOWARDS_AGENTS).build())
            .execute()
            .await?;
        let not_local = back().scope(RouteScope::Universe).kind(RouteType::Throw).table_id(LOCAL_TABLE);
        outside.route().add(not_local.build()).execute().await?;
        machine.network.claim(address.into())?;
        if loopback::has_ipv6() {
            let (address, route) = (agent_ipv6(address), RouteMessageBuilder::<Ipv6Addr>::new);
            inside.address().add(ETH0, address.into(), 128).execute().await?;
            inside.route().add(route().output_interface(ETH0).build()).execute().await?;
            outside
                .route()
                .add(route().destination_prefix(address, 128).output_interface(near).build())
                .execute()
                .await?;
            machine.network.claim(address.into())?;
        }
        machine.network.within(|| loopback::apply_settings(plan))??;
        wait_until_running(outside, near).await?;
        wait_until_running(&inside, ETH0).await.map(|()| machine)
    }
}

/// A device drops its packets until the kernel has got round to its carrier.
async fn wait_until_running(netlink: &Handle, device: u32) -> Result<()> {
    for _ in 0..5000 {
        let links: Vec<_> = netlink.link().get().match_index(device).execute().try_collect().await?;
        if links.iter().any(|link| link.header.flags.contains(LinkFlags::Running)) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    bail!("its network device does not come up")
}

impl Machine {
    fn new(name: &str) -> Result<Self> {
        let current = || {
            anyhow::Ok(Self { network: Namespace::current("net")?, host_name: Namespace::current("uts")? })
        };
        let home = current()?;
        sys::unshare(UnshareFlags::NEWNET | UnshareFlags::NEWUTS).context(
            "cannot create its namespaces; the sysctl user.max_net_namespaces limits their number",
        )?;
        let (named, machine) = (rustix::system::sethostname(short(name).as_bytes()), current());
        home.network.enter().and(home.host_name.enter())?;
        named.context("cannot set its host name").and(machine)
    }

    /// The processes that `work` starts run on the machine.
    pub fn within<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        Ok(self.network.within(|| self.host_name.within(work))??)
    }
}
