//! The veth between the two namespaces, and the routing rules that lead TCP onto it.
//!
//! Every address is local in both. Rules that come before the `local` table make the exceptions.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use flakeline_faults::address::{CLIENT_IPV6, Family, RESOLVER};
use flakeline_faults::syn_filter::MARK;
use rtnetlink::packet_route::address::AddressHeaderFlags;
use rtnetlink::packet_route::link::{InfoData, InfoVeth};
use rtnetlink::packet_route::route::{RouteScope, RouteType};
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleMessage, RulePortRange};
use rtnetlink::packet_route::{AddressFamily, IpProtocol};
use rtnetlink::{Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};

const LOOPBACK: u32 = 1;
const VETH: &str = "flakeline0";
/// They differ, or the kernel would take up to a second to notice that the link is up.
const NEAR_INDEX: u32 = 100;
const FAR_INDEX: u32 = 101;
/// Both ends have it, so that neither needs ARP to find the other.
const VETH_ADDRESS: [u8; 6] = [2, 0, 0, 0, 0, 1];
const VETH_MTU: u32 = 65_535;

const LOCAL_TABLE: u8 = 255;
const VETH_TABLE: u8 = 100;
/// The priorities of the rules, in the order that they are tried.
const STAY: u32 = 1;
const CROSS: u32 = 2;
const OTHERWISE: u32 = 3;

/// The routing of the namespace in which it was opened.
pub(super) struct Routes {
    netlink: Handle,
    families: Vec<Family>,
}

/// In the namespace that the thread is in.
fn set(name: &str, value: &str) -> Result<()> {
    fs::write(format!("/proc/sys/net/{name}"), value).with_context(|| format!("cannot set net/{name}"))
}

fn rule(family: Family, priority: u32, table: u8, conditions: &[RuleAttribute]) -> RuleMessage {
    let mut rule = RuleMessage::default();
    rule.header.family = if family == Family::Ipv4 { AddressFamily::Inet } else { AddressFamily::Inet6 };
    (rule.header.table, rule.header.action) = (table, RuleAction::ToTable);
    rule.attributes = [conditions, &[RuleAttribute::Priority(priority)]].concat();
    rule
}

impl Routes {
    pub fn open(families: &[Family]) -> io::Result<Self> {
        let (connection, netlink, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        Ok(Self { netlink, families: families.to_vec() })
    }

    /// For the far side.
    pub async fn link_to(&self, other: &File) -> Result<()> {
        let peer =
            LinkUnspec::new_with_name(VETH).index(NEAR_INDEX).address(VETH_ADDRESS.into()).mtu(VETH_MTU);
        let peer = InfoData::Veth(InfoVeth::Peer(peer.setns_by_fd(other.as_raw_fd()).build()));
        let veth = LinkVeth::new(VETH, VETH).index(FAR_INDEX).address(VETH_ADDRESS.into()).mtu(VETH_MTU);
        let added = self.netlink.link().add(veth.set_info_data(peer).build()).execute().await;
        added.context("cannot make a veth device; load its module with `sudo modprobe veth`")
    }

    /// Nothing leaves here but what [`Routes::answer_from`] lets out. So the kernel's refusal of a port that has no
    /// listener yet stays here, and the client's attempt stays open.
    pub async fn set_up_far(&self) -> Result<()> {
        self.set_up(FAR_INDEX).await?;
        let _ = set("core/somaxconn", "65535");
        self.add(STAY, LOCAL_TABLE, &[RuleAttribute::Iifname(VETH.to_owned())]).await
    }

    /// All TCP leaves, except to the DNS server and on the relay's marked sockets. The command's servers answer those
    /// with the same mark.
    pub async fn set_up_near(&self) -> Result<()> {
        self.set_up(NEAR_INDEX).await?;
        set("ipv4/tcp_fwmark_accept", "1")?;
        set("ipv4/fwmark_reflect", "1")?;
        if self.families.contains(&Family::Ipv6) {
            set("ipv6/fwmark_reflect", "1")?;
            let mut address = self.netlink.address().add(NEAR_INDEX, CLIENT_IPV6.into(), 128);
            address.message_mut().header.flags = AddressHeaderFlags::Nodad;
            address.execute().await.context("cannot give the veth an IPv6 address")?;
        }
        self.add(STAY, LOCAL_TABLE, &[RuleAttribute::FwMark(MARK)]).await?;
        let mut to_dns =
            rule(Family::Ipv4, STAY, LOCAL_TABLE, &[RuleAttribute::Destination(RESOLVER.into())]);
        to_dns.header.dst_len = 32;
        self.add_rule(to_dns).await?;
        let outgoing = RuleAttribute::Iifname("lo".to_owned());
        self.add(CROSS, VETH_TABLE, &[outgoing, RuleAttribute::IpProtocol(IpProtocol::Tcp)]).await
    }

    /// For the near side, whose device decides the client's MSS.
    pub async fn limit_packets(&self, mtu: Option<u16>) -> Result<()> {
        super::loopback::limit_packets(&self.netlink, NEAR_INDEX, mtu).await
    }

    /// Lets the far side's packets from `port` cross.
    pub async fn answer_from(&self, port: u16) -> Result<()> {
        let from = RuleAttribute::SourcePortRange(RulePortRange { start: port, end: port });
        self.add(CROSS, VETH_TABLE, &[from, RuleAttribute::IpProtocol(IpProtocol::Tcp)]).await
    }

    /// What both sides need. The thread must be in the namespace.
    async fn set_up(&self, veth: u32) -> Result<()> {
        // A new namespace starts with the machine's values for these.
        for device in ["all", VETH] {
            for (name, value) in [("route_localnet", "1"), ("accept_local", "1"), ("rp_filter", "0")] {
                set(&format!("ipv4/conf/{device}/{name}"), value)?;
            }
        }
        let has_ipv6 = self.families.contains(&Family::Ipv6);
        if has_ipv6 {
            set("ipv6/ip_nonlocal_bind", "1")?;
            // A link-local address would become the source of connections to ::1.
            set(&format!("ipv6/conf/{VETH}/addr_gen_mode"), "1")?;
        }
        let (links, routes) = (self.netlink.link(), self.netlink.route());
        links.set(LinkUnspec::new_with_index(LOOPBACK).up().build()).execute().await?;
        links.set(LinkUnspec::new_with_index(veth).arp(false).up().build()).execute().await?;

        let (ipv4, ipv6) = (RouteMessageBuilder::<Ipv4Addr>::new, RouteMessageBuilder::<Ipv6Addr>::new);
        let (local, across) = (LOCAL_TABLE.into(), VETH_TABLE.into());
        let all = [
            ipv4()
                .table_id(local)
                .kind(RouteType::Local)
                .scope(RouteScope::Host)
                .output_interface(LOOPBACK)
                .build(),
            ipv4().table_id(across).pref_source(Ipv4Addr::LOCALHOST).output_interface(veth).build(),
            ipv6().table_id(local).kind(RouteType::Local).output_interface(LOOPBACK).build(),
            ipv6().table_id(across).output_interface(veth).build(),
        ];
        for route in all.into_iter().take(if has_ipv6 { 4 } else { 2 }) {
            routes.add(route).execute().await.context("cannot add a route")?;
        }
        self.add(OTHERWISE, LOCAL_TABLE, &[]).await?;
        for &family in &self.families {
            let first = rule(family, 0, LOCAL_TABLE, &[]);
            self.netlink.rule().del(first).execute().await.context("cannot remove a routing rule")?;
        }
        Ok(())
    }

    async fn add(&self, priority: u32, table: u8, conditions: &[RuleAttribute]) -> Result<()> {
        for &family in &self.families {
            self.add_rule(rule(family, priority, table, conditions)).await?;
        }
        Ok(())
    }

    async fn add_rule(&self, rule: RuleMessage) -> Result<()> {
        let mut request = self.netlink.rule().add();
        *request.message_mut() = rule;
        request.execute().await.context("cannot add a routing rule")
    }
}
