//! Advice that fits what the client did, and so never asks for what it has shown that it does.

use flakeline_reports::card::Grade;

use crate::studies::grade::Finding;
use crate::studies::waits::{RESOLVER, Timers, Waits, words};

const READ_ON: &str = "One read may give part of a message. Go on reading until it is whole.";

/// What a fault is like for the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// An error, before anything was sent.
    Rejected,
    SilentConnect,
    /// An error, after the request was sent.
    Broken,
    SilentResponse,
    ShortResponse,
    Pieces,
    LargePackets,
    LateVersion,
    BadCertificate,
    /// The server has ended a kept connection, and said so.
    Stale,
    /// It does so just as the request goes out.
    Race,
    NatReset,
    NatSilence,
    SlowLookUp,
    Moved,
    DeadAddress,
    Outage,
}

pub fn remedy(symptom: Symptom, finding: &Finding, timers: &Timers, waits: &Waits) -> Option<String> {
    let advice = match finding.grade {
        Grade::NotApplicable | Grade::NotTried | Grade::Recovers | Grade::Matches => return None,
        Grade::Crashes if finding.detail.contains("printed a line") || finding.detail.contains("answered for") => {
            "Print one result for each operation and nothing else on standard output; logs go to standard error.".to_owned()
        }
        Grade::Crashes => {
            "Catch the error, on idle connections too, so that it fails one operation and not the whole process.".to_owned()
        }
        Grade::RunsTwice => "Send again only what is safe to repeat, or carry an idempotency key.".to_owned(),
        Grade::AcceptsWrongResponse if symptom == Symptom::BadCertificate => "Verify the host's certificate.".to_owned(),
        Grade::AcceptsWrongResponse => {
            "Check the length of what was received, and treat an early end as an error.".to_owned()
        }
        Grade::NeverRecovers => format!(
            "{} If it only needs longer than {}, raise --recovery.",
            match symptom {
                Symptom::Moved if finding.looked_up => "Dial the address that the latest look-up gave.",
                Symptom::Moved if finding.dialled_again => "Give the DNS cache a lifetime.",
                _ if finding.dialled_again => "It connects again and still fails: set up the new connection as the first one was.",
                _ => "Drop a broken connection and open a new one.",
            },
            words(waits.recovery)
        ),
        Grade::Hangs => for_hang(symptom, finding, timers, waits),
        Grade::FailsFast | Grade::FailsButApplied | Grade::FailsOnlyHere => for_failure(symptom, finding),
    };
    let is_nat = matches!(symptom, Symptom::NatReset | Symptom::NatSilence);
    if !is_nat || !matches!(finding.grade, Grade::Hangs | Grade::FailsFast) {
        return Some(advice);
    }
    let timer = words(waits.nat_idle);
    Some(match timers.silence {
        Some(silence) => format!(
            "{advice} It leaves a connection silent for {}, and the NAT here forgets after {timer}: stay below your network's timer, which --idle-timeout sets.",
            words(silence)
        ),
        None => format!(
            "{advice} To avoid the fault, send TCP keepalives, or drop idle connections, sooner than the NAT forgets. Here that is after {timer}; if the client does so later, set --idle-timeout to your network's."
        ),
    })
}

fn for_hang(symptom: Symptom, finding: &Finding, timers: &Timers, waits: &Waits) -> String {
    let (advice, own) = match symptom {
        Symptom::SilentConnect => ("Set a connect time-out.", timers.connect_timeout.or(timers.timeout)),
        Symptom::DeadAddress => (
            "Set a connect time-out for each address, or race them.",
            timers.connect_timeout.or(timers.timeout),
        ),
        Symptom::SilentResponse | Symptom::NatSilence => {
            ("Set a read time-out or a deadline.", timers.timeout)
        }
        Symptom::LargePackets => ("Set a deadline that covers writing as well as reading.", timers.timeout),
        Symptom::Pieces => (READ_ON, None),
        Symptom::LateVersion => ("Read past the lines that come before the version.", None),
        Symptom::SlowLookUp => {
            ("Ask again when a DNS reply does not come, and give the look-up a deadline.", None)
        }
        _ => (
            "The fault was plain to see, and the client went on waiting: let an error end the operation.",
            None,
        ),
    };
    match own.and(timers.gives_up()) {
        Some(longest) if longest >= waits.patience => format!(
            "Its time-outs allow {}, and the audit waited {}. Shorten them, or raise --timeout.",
            words(longest),
            words(waits.patience)
        ),
        _ if finding.dialled_again => {
            "It tried again, and still had no result. Give all its attempts one deadline, or raise --timeout."
                .to_owned()
        }
        Some(_) => "Its time-out does not cover this wait. Give the whole operation a deadline.".to_owned(),
        None => format!(
            "{advice} If it gives up later than {}, raise --timeout to see that.",
            words(waits.patience)
        ),
    }
}

fn for_failure(symptom: Symptom, finding: &Finding) -> String {
    let advice = match symptom {
        Symptom::SlowLookUp => {
            return format!(
                "It gave up before its resolver asked again, which glibc's does after {}. Allow for that, or shorten the resolver's time-out.",
                words(RESOLVER)
            );
        }
        Symptom::DeadAddress => {
            "It gave up without reaching the second address. Share the time among the addresses, or race them."
        }
        Symptom::Pieces => READ_ON,
        Symptom::BadCertificate => "That is right: only a new certificate on the host can mend this.",
        Symptom::LargePackets => {
            "It gave up by itself, and a retry would meet the same path. Where paths are narrow, lower the MSS or the device's MTU."
        }
        Symptom::LateVersion => {
            "Skip the lines before the version, and allow each the whole time-out for connecting."
        }
        _ if finding.dialled_again => {
            "It tried again, and failed all the same. See that a retry starts afresh, and has time left."
        }
        Symptom::Rejected => "Retry with a short back-off. Nothing was sent, so it is always safe.",
        Symptom::SilentConnect => {
            "It gave up by itself. Try again then: nothing was sent, so it is always safe."
        }
        Symptom::SilentResponse | Symptom::NatSilence => {
            "It gave up by itself. Retry only if the request is safe to repeat, or carries an idempotency key."
        }
        Symptom::ShortResponse => {
            "It noticed the early end. Retry only if the request is safe to repeat, or carries an idempotency key."
        }
        Symptom::Stale => "Check a pooled connection before using it.",
        Symptom::Race => {
            "Let pooled connections expire before the server's do, or retry a request that is safe to repeat."
        }
        Symptom::Broken | Symptom::NatReset | Symptom::Moved | Symptom::Outage => {
            "Retry only if the request is safe to repeat, or carries an idempotency key."
        }
    };
    advice.to_owned()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use Grade::*;
    use Symptom::*;

    use super::*;

    #[test]
    fn advice_follows_from_what_the_client_did() {
        for (symptom, grade, dialled_again, timeout, wanted, unwanted) in [
            (SilentResponse, Hangs, false, None, "Set a read time-out", "retry"),
            (SilentResponse, FailsFast, false, None, "gave up by itself", "time-out"),
            (SilentResponse, RunsTwice, true, None, "idempotency key", "time-out"),
            (SilentResponse, Hangs, false, Some(30), "allow 30 s, and the audit waited 20 s", "Set a"),
            (SilentResponse, Hangs, false, Some(2), "does not cover", "Set a"),
            (SilentResponse, Hangs, true, None, "tried again", "Set a"),
            (SilentConnect, FailsFast, false, None, "always safe", "time-out"),
            (DeadAddress, FailsFast, false, None, "second address", "time-out"),
            (NatSilence, FailsFast, false, None, "keepalives", "time-out"),
            (NatSilence, Hangs, false, None, "after 3 s", "gave up"),
            (ShortResponse, FailsFast, false, None, "noticed", "length"),
            (ShortResponse, RunsTwice, true, None, "safe to repeat", "length"),
            (ShortResponse, AcceptsWrongResponse, false, None, "Check the length", "noticed"),
            (Rejected, FailsFast, true, None, "tried again", "Retry"),
            (Broken, Hangs, false, None, "let an error end", "Retry"),
            (Broken, Crashes, false, None, "Catch the error", "Retry"),
            (Moved, NeverRecovers, true, None, "DNS cache", "broken"),
            (Moved, NeverRecovers, false, None, "broken connection", "DNS cache"),
        ] {
            let timers = Timers { timeout: timeout.map(Duration::from_secs), ..Timers::default() };
            let waits = Waits::new(&timers, Some(Duration::from_secs(20)), None, None);
            let finding = Finding { dialled_again, ..Finding::without_trial(grade, "") };
            let advice = remedy(symptom, &finding, &timers, &waits).unwrap();
            assert!(
                advice.contains(wanted) && !advice.contains(unwanted),
                "{symptom:?}, {grade:?}: {advice}"
            );
        }
    }
}
