//! Whether the answer to a request reached a client that was still waiting for it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::engine::Origin;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The host has not answered yet.
    Pending,
    OnItsWay,
    /// At this time the last of the answer left the relay.
    Delivered(Duration),
    /// A fault cut the request or spoilt its answer, or the client gave up first.
    Lost,
}

/// One request's fate. Its clones see the same.
#[derive(Clone)]
pub struct Receipt {
    /// When the request's last bytes left the client.
    pub sent_at: Duration,
    /// The operation that was then in flight on the host, if there was only one.
    pub op: Option<u64>,
    delivery: Arc<Mutex<Delivery>>,
}

impl Receipt {
    pub fn delivery(&self) -> Delivery {
        *self.delivery.lock()
    }

    pub(super) fn advance(&self, next: impl Fn(Delivery) -> Delivery) {
        let mut delivery = self.delivery.lock();
        if *delivery != Delivery::Lost {
            *delivery = next(*delivery);
        }
    }
}

/// The receipts of one connection that may yet change.
#[derive(Default)]
pub(super) struct Receipts {
    /// Of the client's latest bytes.
    pub origin: Origin,
    /// The client will send no more, so operations that begin from now on have nothing to do with the connection.
    pub client_has_finished: bool,
    has_given_up: bool,
    open: Vec<Receipt>,
}

impl Receipts {
    pub fn issue(&mut self) -> Receipt {
        self.open.retain(|receipt| matches!(receipt.delivery(), Delivery::Pending | Delivery::OnItsWay));
        let delivery = if self.has_given_up { Delivery::Lost } else { Delivery::Pending };
        let receipt =
            Receipt { sent_at: self.origin.at, op: self.origin.op, delivery: Arc::new(delivery.into()) };
        self.open.push_mut(receipt).clone()
    }

    /// All that the host has written has gone to the client.
    pub fn flushed(&self, now: impl Fn() -> Duration) {
        self.change(
            |delivery| if delivery == Delivery::OnItsWay { Delivery::Delivered(now()) } else { delivery },
        );
    }

    /// The latest answer turns out to have more to it, which has not gone yet.
    pub fn held_up(&self) {
        self.change(|delivery| if delivery == Delivery::Pending { delivery } else { Delivery::OnItsWay });
    }

    /// Nothing more will reach the client.
    pub fn give_up(&mut self) {
        self.has_given_up = true;
        self.change(|delivery| if let Delivery::Delivered(_) = delivery { delivery } else { Delivery::Lost });
    }

    fn change(&self, next: impl Fn(Delivery) -> Delivery) {
        self.open.iter().for_each(|receipt| receipt.advance(&next));
    }
}
