//! How a simulated host talks to the relay of one connection.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::draws::cut_fault;
use super::mailbox::{Mailbox, Order};
use super::receipt::{Delivery, Receipt};
use crate::address::Via;
use crate::engine::{Content, Host, Identity, Opportunity, RuleId, Step};
use crate::kinds::{Cut, Fault, Interruption, Point, Protocol};

/// A simulated host's handle on its connection.
#[derive(Clone)]
pub struct Link {
    pub(super) host: Host,
    pub(super) via: Via,
    pub(super) mailbox: Arc<Mailbox>,
    /// Set if it comes from [`Link::for_request`] and any rule depends on content.
    pub(super) content: Option<Arc<Mutex<Content>>>,
    /// Among the connections of its host.
    pub(super) number: u64,
    pub(super) step: Option<Arc<str>>,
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

    /// A link to announce one request through, once it has been shown what the request holds.
    pub fn for_request(&self) -> Self {
        let host = self.host.latest();
        let content = host.engine().reads_content().then(|| Arc::new(Mutex::new(host.new_content(self.via))));
        Self {
            host,
            via: self.via,
            mailbox: Arc::clone(&self.mailbox),
            content,
            number: self.number,
            step: None,
        }
    }

    /// The link for a request that its action describes too poorly. See [`crate::step`].
    pub fn name_step(&self, describe: impl FnOnce() -> String) -> Cow<'_, Self> {
        match self.host.engine().names_steps() {
            true => Cow::Owned(Self { step: Some(describe().into()), ..self.clone() }),
            false => Cow::Borrowed(self),
        }
    }

    /// If not, showing it the request has no effect.
    pub fn wants_content(&self) -> bool {
        self.content.is_some()
    }

    /// Shows it the request's next bytes. Those that come after the announcement still count for the response.
    pub fn read(&self, bytes: &[u8]) {
        self.content.iter().for_each(|content| content.lock().read(bytes));
    }

    /// Shows it one spelling of an HTTP request's target.
    pub fn read_target(&self, path: &str, query: Option<&str>) {
        self.content.iter().for_each(|content| content.lock().read_target(path, query));
    }

    /// For a host that cannot tell requests apart, and sees plain text where the relay may not. It promises to call
    /// [`Link::client_sends`] and [`Link::server_sends`].
    pub fn take_over_overhearing(&self) {
        self.mailbox.host_overhears.store(true, Ordering::Relaxed);
    }

    /// Says whether the bytes may go on to the server.
    pub async fn client_sends(&self, bytes: &[u8]) -> bool {
        let host = self.host.latest();
        if !host.engine().reads_content() {
            return true;
        }
        let selected = self.mailbox.overheard.lock().client_sends(&host, self.via, bytes);
        self.cut_request(&host, selected, || {}).await
    }

    /// Called before the server's bytes are written.
    pub fn server_sends(&self) {
        let host = self.host.latest();
        for rule in self.mailbox.overheard.lock().server_sends(&host, self.via) {
            self.mailbox.post(Order::CutResponse(rule, host.generation()));
        }
    }

    /// Announces that the host's first `length` bytes, which it has yet to write, are a banner.
    pub fn begin_banner(&self, length: u64) {
        let host = self.host.latest();
        for rule in self.decide(&host, Point::Banner, None, |_| true) {
            self.mailbox.post(Order::CutBanner { rule, generation: host.generation(), length });
        }
    }

    /// Announces a request before the host acts on it. Nothing comes back if a fault kept it from arriving, but
    /// `keep` gets its receipt in any case.
    pub async fn request(&self, action: Option<&str>, keep: impl FnOnce(&Receipt)) -> Option<Exchange> {
        self.mailbox.busy.fetch_add(1, Ordering::Relaxed);
        let host = self.host.latest();
        let action =
            action.filter(|_| host.engine().has_actions() || host.engine().names_steps()).map(str::to_owned);
        let receipt = self.mailbox.receipts.lock().issue();
        keep(&receipt);
        let exchange = Exchange { link: self.clone(), action, receipt };
        // A cut inside a request needs the bytes, so the relay draws those.
        let selected = exchange.decide(&host, Point::Request, |fault| fault.properties().knows_action);
        let arrives = self.cut_request(&host, selected, || exchange.spoil()).await;
        arrives.then_some(exchange)
    }

    /// Says whether the request arrives after all.
    async fn cut_request(&self, host: &Host, selected: Vec<RuleId>, spoil: impl Fn()) -> bool {
        for rule in selected {
            let Some(Cut { how, .. }) = cut_fault(host.fault(rule)) else { continue };
            host.fire_for(rule, self.mailbox.audience());
            self.mailbox.post(Order::CutRequest(rule, how));
            let Interruption::Stall(Some(pause)) = how else {
                spoil();
                self.closed().await;
                return false;
            };
            let _held = host.engine().hold_request();
            sleep(pause).await;
        }
        true
    }

    /// The first protocol fault that selects an opportunity at `point`, for a moment that is no announced request.
    pub fn protocol_fault(&self, point: Point, can_produce: impl Fn(&Protocol) -> bool) -> Option<Protocol> {
        let host = self.host.latest();
        let applies = |fault: &Fault| protocol_fault(fault).is_some_and(&can_produce);
        let rule = *self.decide(&host, point, None, applies).first()?;
        host.fire_for(rule, self.mailbox.audience());
        protocol_fault(host.fault(rule)).cloned()
    }

    fn decide(
        &self,
        host: &Host,
        point: Point,
        action: Option<&str>,
        applies: impl Fn(&Fault) -> bool,
    ) -> Vec<RuleId> {
        let content = self.content.as_ref().map(|content| content.lock());
        let identity = Identity { connection: Some(self.number), step: self.step.as_deref().or(action) };
        let opportunity = Opportunity {
            action,
            content: content.as_deref(),
            identity,
            ..Opportunity::at(point, Some(self.via))
        };
        host.decide(opportunity, |rule| applies(&rule.fault))
    }

    /// Has the client meet a reset, and no close, after the last bytes that the host writes.
    pub fn end_with_reset(&self) {
        self.mailbox.ends_with_reset.store(true, Ordering::Relaxed);
    }

    pub fn ends_with_reset(&self) -> bool {
        self.mailbox.ends_with_reset.load(Ordering::Relaxed)
    }

    /// Whether the end of the client's bytes stands for a reset.
    pub fn was_reset(&self) -> bool {
        self.mailbox.was_reset.load(Ordering::Relaxed)
    }

    /// Waits until the relay has let go of the connection.
    pub async fn closed(&self) {
        self.mailbox.closed().await;
    }
}

impl Exchange {
    /// The first protocol fault that selects this request, among those that the host can produce for it.
    pub fn protocol_fault(&self, can_produce: impl Fn(&Protocol) -> bool) -> Option<Protocol> {
        let host = self.link.host.latest();
        let selected =
            self.decide(&host, Point::Protocol, |fault| protocol_fault(fault).is_some_and(&can_produce));
        let rule = *selected.first()?;
        let fault = protocol_fault(host.fault(rule))?;
        if fault.ends_connection() {
            *self.link.mailbox.going_away.lock() = Some(host.linger(rule));
        }
        host.fire_for(rule, self.link.mailbox.audience());
        self.spoil();
        Some(fault.clone())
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
        self.finish_response();
        self.begin_response();
    }

    /// For an answer that takes time: announces that its last bytes are about to be written.
    pub fn finish_response(&self) {
        self.receipt.advance(|_| Delivery::OnItsWay);
    }

    /// The same for its first bytes.
    pub fn begin_response(&self) {
        let host = self.link.host.latest();
        for rule in self.decide(&host, Point::Response, |_| true) {
            self.link.mailbox.post(Order::CutResponse(rule, host.generation()));
        }
    }

    fn decide(&self, host: &Host, point: Point, applies: impl Fn(&Fault) -> bool) -> Vec<RuleId> {
        self.link.decide(host, point, self.action.as_deref(), applies)
    }
}

fn protocol_fault(fault: &Fault) -> Option<&Protocol> {
    match fault {
        Fault::Protocol(protocol) => Some(protocol),
        Fault::Connect(_)
        | Fault::Down(_)
        | Fault::Cut(_)
        | Fault::Shaping(_)
        | Fault::Idle(_)
        | Fault::Lifetime(_)
        | Fault::Mtu(_)
        | Fault::Dns(_) => None,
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
