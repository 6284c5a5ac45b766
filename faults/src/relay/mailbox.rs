//! What the relay of one connection shares with the engine and with a simulated host.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::task::Waker;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::overhear::Overheard;
use super::receipt::Receipts;
use crate::engine::{Audience, Connection, Lingering, RuleId};
use crate::kinds::Interruption;

pub(super) enum Order {
    /// Reset the connection. The rule behind it has fired already.
    Abort,
    /// The rule, which has fired already, cuts the request that the host has just read.
    CutRequest(RuleId, Interruption),
    /// The rule, of this generation, cuts the response that the host is about to write.
    CutResponse(RuleId, u64),
    /// The rule cuts after the host's banner, of this length.
    CutBanner { rule: RuleId, generation: u64, length: u64 },
}

#[derive(Default)]
pub(super) struct Mailbox {
    orders: Mutex<Vec<Order>>,
    has_orders: AtomicBool,
    relay: AtomicWaker,
    /// Requests that the host is working on.
    pub busy: AtomicU32,
    pub has_served: AtomicBool,
    /// The end of the host's bytes stands for a reset.
    pub ends_with_reset: AtomicBool,
    /// The client or a fault has reset the connection.
    pub was_reset: AtomicBool,
    /// The relay has worked out the framing by itself.
    pub was_detected: AtomicBool,
    /// It has, and the connection is no HTTP/1, or no longer.
    pub is_opaque: AtomicBool,
    is_closed: AtomicBool,
    closed: Notify,
    /// Set once the host has said GOAWAY, which also fails the requests that begin before the client hears it.
    pub going_away: Mutex<Option<Lingering>>,
    pub receipts: Mutex<Receipts>,
    pub overheard: Mutex<Overheard>,
    /// The host passes plain text to `overheard`, so the relay does not pass its own bytes.
    pub host_overhears: AtomicBool,
}

impl Mailbox {
    pub fn post(&self, order: Order) {
        self.orders.lock().push(order);
        self.has_orders.store(true, Ordering::Release);
        self.relay.wake();
    }

    pub fn listen(&self, waker: &Waker) {
        self.relay.register(waker);
    }

    pub fn take(&self) -> Vec<Order> {
        if self.has_orders.load(Ordering::Relaxed) && self.has_orders.swap(false, Ordering::Acquire) {
            return std::mem::take(&mut self.orders.lock());
        }
        Vec::new()
    }

    /// The operations that what happens on the connection can belong to.
    pub fn audience(&self) -> Audience {
        let receipts = self.receipts.lock();
        if receipts.client_has_finished { receipts.origin.audience } else { Audience::ALL }
    }

    pub fn is_busy(&self) -> bool {
        self.busy.load(Ordering::Relaxed) > 0
    }

    pub fn has_served(&self) -> bool {
        self.has_served.load(Ordering::Relaxed)
    }

    /// Waits for [`Mailbox::close`].
    pub async fn closed(&self) {
        let notified = pin!(self.closed.notified());
        if !self.is_closed.load(Ordering::SeqCst) {
            notified.await;
        }
    }

    pub fn close(&self) {
        self.going_away.lock().take();
        self.is_closed.store(true, Ordering::SeqCst);
        self.closed.notify_waiters();
    }
}

impl Connection for Mailbox {
    fn abort(&self) {
        self.post(Order::Abort);
    }

    fn rules_changed(&self) {
        self.relay.wake();
    }
}
