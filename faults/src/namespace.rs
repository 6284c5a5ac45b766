//! The network namespaces that agents live in. The kernel tells of a socket only from inside its namespace.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;

use parking_lot::RwLock;
use rustix::thread::move_into_link_name_space;

/// Like the namespaces themselves, it belongs to the process.
static NETWORKS: RwLock<BTreeMap<IpAddr, Namespace>> = RwLock::new(BTreeMap::new());

pub struct Namespace {
    /// As `/proc/PID/ns` names it.
    kind: &'static str,
    file: File,
}

impl Namespace {
    /// The one of that kind that this thread is in.
    pub fn current(kind: &'static str) -> io::Result<Self> {
        File::open(format!("/proc/thread-self/ns/{kind}")).map(|file| Self { kind, file })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Moves this thread into it.
    pub fn enter(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(self.file.as_fd(), None)?)
    }

    /// The sockets that `work` opens and the processes that it starts stay inside.
    pub fn within<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let home = Self::current(self.kind)?;
        self.enter()?;
        let result = work();
        home.enter().map(|()| result)
    }

    /// Says that the sockets at `address` are in this network namespace.
    pub fn claim(&self, address: IpAddr) -> io::Result<()> {
        NETWORKS.write().insert(address, Self { kind: self.kind, file: self.file.try_clone()? });
        Ok(())
    }
}

pub(crate) fn is_claimed(address: IpAddr) -> bool {
    NETWORKS.read().contains_key(&address.to_canonical())
}

/// Does `work` in the namespace of the sockets at `address`.
pub(crate) fn beside<T>(address: IpAddr, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    match NETWORKS.read().get(&address.to_canonical()) {
        Some(network) => network.within(work)?,
        None => work(),
    }
}
