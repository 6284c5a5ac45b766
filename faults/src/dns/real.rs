//! Names whose addresses are their real ones.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::Server;
use super::message::Query;

pub trait RealNames: Send + Sync {
    /// Nothing for a stray, and no address for a name that does not exist. A name with an address is a host afterwards.
    fn look_up<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Option<Vec<IpAddr>>>;
}

pub(super) struct Real {
    names: Arc<dyn RealNames>,
    known: Mutex<HashMap<String, Vec<IpAddr>>>,
}

impl Server {
    pub fn answer_from(&self, names: Arc<dyn RealNames>) {
        self.real.get_or_init(|| Real { names, known: Mutex::default() });
    }

    /// Finds out what [`Server::respond`] must know for `query`.
    pub(super) async fn prepare(&self, query: &[u8]) {
        let Some(real) = self.real.get() else { return };
        let Ok(Query { name, .. }) = Query::read(query, false) else { return };
        if name != super::CANARY
            && let Some(addresses) = real.names.look_up(&name).await
        {
            real.known.lock().insert(name, addresses);
        }
    }

    pub(super) fn real_addresses(&self, name: &str) -> Option<Vec<IpAddr>> {
        self.real.get()?.known.lock().get(name).cloned()
    }
}
