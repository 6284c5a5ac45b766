//! Gives each destination a loopback address of its own, so that a connection's address says where it was meant to go.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tokio::time::Instant;

use super::{DIALS_WITHIN, Serve};
use crate::engine::Host;

/// The preloaded library knows a route by this block, 127.240.0.0/12.
const FIRST: u32 = Ipv4Addr::new(127, 240, 0, 1).to_bits();
const LAST: u32 = Ipv4Addr::new(127, 255, 255, 254).to_bits();

/// An attempt that was admitted, and whose connection has yet to be accepted.
pub(super) struct Expected {
    /// Set if the host counts it as open already.
    counted_by: Option<Host>,
    since: Instant,
    pub serve: Serve,
}

impl Expected {
    pub fn new(counted_by: Option<Host>, serve: Serve) -> Self {
        Self { counted_by, since: Instant::now(), serve }
    }
}

#[derive(Default)]
pub(super) struct Routes {
    by_target: HashMap<SocketAddr, Ipv4Addr>,
    all: Vec<(SocketAddr, VecDeque<Expected>)>,
}

impl Routes {
    pub fn to(&mut self, target: SocketAddr) -> io::Result<Ipv4Addr> {
        if let Some(&route) = self.by_target.get(&target) {
            return Ok(route);
        }
        let bits = Some(FIRST + self.all.len() as u32).filter(|&bits| bits <= LAST);
        let route =
            bits.ok_or_else(|| io::Error::other("the run has dialled a million destinations"))?.into();
        self.all.push((target, VecDeque::new()));
        self.by_target.insert(target, route);
        Ok(route)
    }

    fn at(&mut self, route: IpAddr) -> Option<&mut (SocketAddr, VecDeque<Expected>)> {
        let IpAddr::V4(route) = route else { return None };
        self.all.get_mut(route.to_bits().checked_sub(FIRST)? as usize)
    }

    pub fn target_of(&mut self, route: IpAddr) -> Option<SocketAddr> {
        self.at(route).map(|(target, _)| *target)
    }

    pub fn expect(&mut self, route: Ipv4Addr, expected: Expected) {
        let Some((_, queue)) = self.at(route.into()) else { return };
        while let Some(lost) = queue.pop_front_if(|oldest| expected.since >= oldest.since + DIALS_WITHIN) {
            lost.counted_by.inspect(Host::abandoned);
        }
        queue.push_back(expected);
    }

    /// Attempts at one destination are alike, so any connection may stand for the oldest.
    pub fn take(&mut self, route: IpAddr) -> Option<Expected> {
        self.at(route)?.1.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_keeps_its_route_and_only_announced_connections_are_taken() {
        let mut routes = Routes::default();
        let targets = ["10.0.0.1:22", "10.0.0.1:80", "[fd00::1]:22"].map(|text| text.parse().unwrap());
        let given = targets.map(|target| routes.to(target).unwrap());
        assert_eq!(targets.map(|target| routes.to(target).unwrap()), given);
        assert_eq!(given.map(|route| routes.target_of(route.into()).unwrap()), targets);

        routes.expect(given[1], Expected::new(None, Box::new(drop)));
        let asked = [Ipv4Addr::LOCALHOST, given[0], given[1], given[1]];
        assert_eq!(asked.map(|route| routes.take(route.into()).is_some()), [false, false, true, false]);
    }
}
