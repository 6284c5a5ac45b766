//! How a simulated host and the engine talk to the relay of one connection.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::task::Waker;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::receipt::{Delivery, Receipt, Receipts};
use crate::address::Via;
use crate::engine::{Audience, Host, Lingering, Opportunity, RuleId, Step};
use crate::kinds::{Cut, Fault, Point, Protocol};

pub(crate) enum Order {
    /// Reset the connection. The rule behind it has fired already.
    Abort,
    /// The rule, which has fired already, cuts the request that the host has just read.
    CutRequest(RuleId, Cut),
    /// The rule, of this generation, cuts the response that the host is about to write.
    CutResponse(RuleId, u64),
}

#[derive(Default)]
pub(crate) struct Mailbox {
    orders: Mutex<Vec<Order>>,
    has_orders: AtomicBool,
    relay: AtomicWaker,
    /// Requests that the host is working on.
    busy: AtomicU32,
    has_served: AtomicBool,
    is_closed: AtomicBool,
    closed: Notify,
    /// Set once the host has said GOAWAY, which also fails the requests that begin before the client hears it.
    going_away: Mutex<Option<Lingering>>,
    pub(super) receipts: Mutex<Receipts>,
}

impl Mailbox {
    pub fn post(&self, order: Order) {
        self.orders.lock().push(order);
        self.has_orders.store(true, Ordering::Release);
        self.relay.wake();
    }

    pub fn wake(&self) {
        self.relay.wake();
    }

    pub(super) fn listen(&self, waker: &Waker) {
        self.relay.register(waker);
    }

    pub(super) fn take(&self) -> Vec<Order> {
        if self.has_orders.load(Ordering::Relaxed) && self.has_orders.swap(false, Ordering::Acquire) {
            return std::mem::take(&mut self.orders.lock());
        }
        Vec::new()
    }

    /// The operations that what happens on the connection can belong to.
    pub(super) fn audience(&self) -> Audience {
        let receipts = self.receipts.lock();
        if receipts.client_has_finished { receipts.origin.audience } else { Audience::ALL }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.busy.load(Ordering::Relaxed) > 0
    }

    pub(super) fn has_served(&self) -> bool {
        self.has_served.load(Ordering::Relaxed)
    }

    pub(super) fn close(&self) {
        self.going_away.lock().take();
        self.is_closed.store(true, Ordering::SeqCst);
        self.closed.notify_waiters();
    }
}

/// A simulated host's handle on its connection.
#[derive(Clone)]
pub struct Link {
    pub(super) host: Host,
    pub(super) via: Via,
    pub(super) mailbox: Arc<Mailbox>,
}

/// A request that the host is working on. While it lives, the connection is not idle.
pub struct Exchange {
    link: Link,
    action: Option<String>,
    receipt: Receipt,
}

impl Link {
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The port that the client dialled.
    pub fn port(&self) -> u16 {
        self.host.spec().port(self.via)
    }

    /// Announces a request before the host acts on it. Nothing comes back if a fault kept it from arriving, but
    /// `keep` gets its receipt in any case.
    pub async fn request(&self, action: Option<&str>, keep: impl FnOnce(&Receipt)) -> Option<Exchange> {
        self.mailbox.busy.fetch_add(1, Ordering::Relaxed);
        let host = self.host.latest();
        let action = action.filter(|_| host.engine().has_actions()).map(str::to_owned);
        let receipt = self.mailbox.receipts.lock().issue();
        keep(&receipt);
        let exchange = Exchange { link: self.clone(), action, receipt };
        // A cut inside a request needs the bytes, so the relay draws those.
        for rule in
            exchange.decide(&host, Point::Request, |fault| matches!(fault, Fault::Cut { after_bytes: 0, .. }))
        {
            let Fault::Cut { how, .. } = *host.fault(rule) else { continue };
            host.fire_for(rule, self.mailbox.audience());
            self.mailbox.post(Order::CutRequest(rule, how));
            let Cut::Stall(Some(pause)) = how else {
                exchange.spoil();
                self.closed().await;
                return None;
            };
            let _held = host.engine().hold_request();
            sleep(pause).await;
        }
        Some(exchange)
    }

    /// Waits until the relay has let go of the connection.
    pub async fn closed(&self) {
        let notified = pin!(self.mailbox.closed.notified());
        if !self.mailbox.is_closed.load(Ordering::SeqCst) {
            notified.await;
        }
    }
}

impl Exchange {
    /// The first protocol fault that selects this request, among those that the host can produce for it.
    pub fn protocol_fault(&self, can_produce: impl Fn(&Protocol) -> bool) -> Option<Protocol> {
        let host = self.link.host.latest();
        let selected = self.decide(
            &host,
            Point::Protocol,
            |fault| matches!(fault, Fault::Protocol(fault) if can_produce(fault)),
        );
        let rule = *selected.first()?;
        if *host.fault(rule) == Fault::Protocol(Protocol::GoAway) {
            *self.link.mailbox.going_away.lock() = Some(host.linger(rule));
        }
        host.fire_for(rule, self.link.mailbox.audience());
        self.spoil();
        match host.fault(rule) {
            Fault::Protocol(fault) => Some(fault.clone()),
            _ => None,
        }
    }

    pub fn host(&self) -> &Host {
        &self.link.host
    }

    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    /// Whatever answer follows does not tell the client that its request was carried out.
    pub fn spoil(&self) {
        self.receipt.advance(|_| Delivery::Lost);
    }

    /// Adds a step to the traces of the operations that the request can belong to.
    pub fn tell(&self, step: Step) {
        self.link.host.tell_for(step, self.link.mailbox.audience());
    }

    /// Announces that the host has acted and is about to answer.
    pub fn respond(self) {
        self.receipt.advance(|_| Delivery::OnItsWay);
        let host = self.link.host.latest();
        for rule in self.decide(&host, Point::Response, |_| true) {
            self.link.mailbox.post(Order::CutResponse(rule, host.generation()));
        }
    }

    fn decide(&self, host: &Host, point: Point, applies: impl Fn(&Fault) -> bool) -> Vec<RuleId> {
        let opportunity =
            Opportunity { point, via: Some(self.link.via), action: self.action.as_deref(), connection: None };
        host.decide(opportunity, |rule| applies(&rule.fault))
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.receipt
            .advance(|delivery| if delivery == Delivery::Pending { Delivery::Lost } else { delivery });
        self.link.mailbox.has_served.store(true, Ordering::Relaxed);
        self.link.mailbox.busy.fetch_sub(1, Ordering::Relaxed);
    }
}
