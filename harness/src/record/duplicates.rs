//! Tells work that ran twice by accident from work that a client repeated on purpose.

use std::time::Duration;

use flakeline_faults::relay::Delivery;

/// A request as the ledger remembers it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    /// Requests with the same identity ask for the same thing.
    pub identity: u64,
    pub sent_at: Duration,
    pub delivery: Delivery,
}

/// Whether `repeat` executes the work of `earlier` by accident.
///
/// It does if the client had not had its answer when it asked again. It also does if the client then lost the answer
/// to something else, which it did not ask for again but started over: that is a retry of a larger whole.
/// `unanswered` are the operation's requests that no like one has made good.
pub(super) fn is_accident(
    earlier: Request,
    repeat: Request,
    unanswered: impl IntoIterator<Item = Request>,
) -> bool {
    let had_answer = matches!(earlier.delivery, Delivery::Delivered(at) if at <= repeat.sent_at);
    let broke_off = |other: Request| {
        other.delivery == Delivery::Lost
            && other.sent_at >= earlier.sent_at
            && other.identity != repeat.identity
    };
    !had_answer || (earlier.identity == repeat.identity && unanswered.into_iter().any(broke_off))
}

#[cfg(test)]
mod tests {
    use Delivery::{Delivered, Lost, OnItsWay, Pending};

    use super::*;

    #[test]
    fn a_repeat_is_an_accident_unless_the_client_had_its_answer() {
        let ms = Duration::from_millis;
        let request = |identity, at, delivery| Request { identity, sent_at: ms(at), delivery };
        let (answered, repeat) = (request(1, 10, Delivered(ms(20))), request(1, 50, Pending));
        for (what, earlier, unanswered, expected) in [
            ("a loop", answered, None, false),
            ("the answer was cut", request(1, 10, Lost), None, true),
            ("a hedged request", request(1, 10, Pending), None, true),
            ("the answer is still held up", request(1, 10, OnItsWay), None, true),
            ("the answer crossed the repeat", request(1, 10, Delivered(ms(60))), None, true),
            ("a loop whose second turn was cut before it ran", answered, Some(request(1, 30, Lost)), false),
            ("a later step failed, and all began again", answered, Some(request(2, 30, Lost)), true),
            ("a step failed before the first run", answered, Some(request(2, 5, Lost)), false),
            ("another request is in flight", answered, Some(request(2, 30, Pending)), false),
            (
                "a clean-up with the same number",
                request(3, 10, Delivered(ms(20))),
                Some(request(2, 30, Lost)),
                false,
            ),
        ] {
            assert_eq!(is_accident(earlier, repeat, unanswered), expected, "{what}");
        }
    }
}
