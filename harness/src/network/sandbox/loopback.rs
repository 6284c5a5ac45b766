//! The sandbox's network: one loopback interface, on which every address is local.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flakeline_faults::address::{CLIENT_IPV6, Family, RESOLVER};
use flakeline_scenarios::plan::Plan;
use rtnetlink::packet_route::link::LinkAttribute;
use rtnetlink::packet_route::route::{RouteScope, RouteType};
use rtnetlink::{Handle, LinkUnspec, RouteMessageBuilder};

pub(super) const LOOPBACK: u32 = 1;

pub(super) fn has_ipv6() -> bool {
    fs::read_to_string("/proc/sys/net/ipv6/conf/lo/disable_ipv6").is_ok_and(|flag| flag.trim() == "0")
}

/// Has a device carry packets of at most `mtu`, one by one. A socket filter would otherwise see a run of segments as
/// one large packet, whatever the client's MSS.
pub(super) async fn limit_packets(netlink: &Handle, device: u32, mtu: Option<u16>) -> Result<()> {
    let Some(mtu) = mtu else { return Ok(()) };
    let link = LinkUnspec::new_with_index(device)
        .mtu(mtu.into())
        .append_extra_attribute(LinkAttribute::GsoMaxSegs(1));
    netlink.link().set(link.build()).execute().await.context("cannot set the sandbox's MTU")
}

pub(super) async fn set_up(plan: &Plan) -> Result<()> {
    let (connection, netlink, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
    let connection = tokio::spawn(connection);
    netlink
        .link()
        .set(LinkUnspec::new_with_index(LOOPBACK).up().build())
        .execute()
        .await
        .context("cannot bring up the loopback interface")?;
    limit_packets(&netlink, LOOPBACK, plan.link_mtu()).await?;
    // With 127.0.0.1 alone, getaddrinfo's AI_ADDRCONFIG takes the machine to have no IPv4.
    netlink.address().add(LOOPBACK, RESOLVER.into(), 32).execute().await.context("cannot add an address")?;
    // Strays are then answered here, and none can leave.
    let everything = RouteMessageBuilder::<Ipv4Addr>::new()
        .kind(RouteType::Local)
        .scope(RouteScope::Host)
        .output_interface(LOOPBACK);
    netlink.route().add(everything.build()).execute().await.context("cannot add the catch-all route")?;
    if has_ipv6() {
        netlink
            .address()
            .add(LOOPBACK, CLIENT_IPV6.into(), 128)
            .execute()
            .await
            .context("cannot add an IPv6 address")?;
        let everything =
            RouteMessageBuilder::<Ipv6Addr>::new().kind(RouteType::Local).output_interface(LOOPBACK);
        netlink
            .route()
            .add(everything.build())
            .execute()
            .await
            .context("cannot add the IPv6 catch-all route")?;
        // The gate sends from the hosts' addresses, which no interface has.
        let _ = fs::write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1");
    } else {
        let wants_ipv6 = plan.members().iter().any(|member| member.spec().addresses.contains(&Family::Ipv6));
        ensure!(!wants_ipv6, "this kernel has IPv6 turned off, so hosts cannot have IPv6 addresses");
    }
    connection.abort();

    // One listener serves a whole fleet, and a full queue would drop SYNs that no rule chose.
    let _ = fs::write("/proc/sys/net/core/somaxconn", "65535");
    apply_settings(plan)
}

/// Sets `[kernel]` in the network namespace that this thread is in.
pub(super) fn apply_settings(plan: &Plan) -> Result<()> {
    for sysctl in plan.network.sysctls() {
        let name = sysctl.path.replace('/', ".");
        let written = fs::write(Path::new("/proc/sys").join(&sysctl.path), &sysctl.value);
        written.with_context(|| {
            format!(
                "the kernel does not let the sandbox set {name} to `{}`; change it in [kernel]",
                sysctl.value
            )
        })?;
    }
    Ok(())
}
