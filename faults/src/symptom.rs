//! What a fault looks like from the client's side of the wire.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    LookupFailed,
    Refused,
    Unreachable,
    /// No answer to a connection attempt or a request, ever.
    Silence,
    Reset,
    /// The reset of one HTTP/2 stream, over a connection that stays up.
    StreamReset,
    /// An orderly end where the client expected an answer, or the rest of one.
    Closed,
    /// A reset if the client writes, and silence if it only waits.
    Forgotten,
    BadStatus,
    /// A certificate that a client which verifies it turns down.
    BadCertificate,
    /// An error in the host's own protocol, over a healthy connection.
    Rejected,
    /// A right answer that takes the client another way: over TCP, or to a new address.
    Detour,
    /// A whole answer in a form that only some clients take.
    OddAnswer,
    /// Segments are dropped, so the stream may pause for any length of time.
    Loss,
}
