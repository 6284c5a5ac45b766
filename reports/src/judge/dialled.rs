//! What the reader must know of a run whose hosts are what its command dialled.

use crate::tally::VariantTally;
use crate::text::some_of;

pub(super) const NO_CONTACT: &str = "The command made no TCP connection to a server that could be relayed, so no fault \
    was tested. Check that its servers are running, that it reaches them over TCP and not a Unix socket, and that \
    --allow names any that are beyond loopback.";

pub(super) const BYPASS_ADVICE: &str =
    "The command may have skipped its work, or done it over a Unix socket.";

pub(super) const LEDGER_ADVICE: &str =
    "It sees only plain HTTP/1 requests that are not idempotent, such as POST.";

const SHOWN: usize = 5;

pub(super) fn notes(variant: &VariantTally) -> Vec<String> {
    if !variant.header.is_dialled() {
        return Vec::new();
    }
    let counts = &variant.counts;
    let strays = counts.stray_connections.ranked().into_iter().chain(counts.stray_lookups.ranked());
    // A name can hold any byte, and the user may paste these flags into a shell.
    let is_plain = |target: &str| target.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.:[]".contains(&c));
    let flag = |target: &str| match target.contains('[') {
        true => format!("--allow '{target}'"),
        false => format!("--allow {target}"),
    };
    let strays =
        strays.map(|(target, _)| target).filter(|target| is_plain(target) && !target.ends_with(".arpa"));
    let flags: Vec<_> = strays.take(SHOWN).map(flag).collect();
    let dialled = variant.endpoints.dialled();
    let opaque: Vec<_> = dialled.iter().filter(|it| it.opaque > 0).map(|it| it.host.as_str()).collect();
    let notes = [
        (!flags.is_empty()).then(|| {
            format!(
                "The strays were turned away, and nothing was sent or looked up for them. To relay them, add {}, or \
                 list them in a scenario's `allow`.",
                flags.join(" ")
            )
        }),
        (!opaque.is_empty()).then(|| {
            format!(
                "The traffic to {} is opaque: it is not plain HTTP/1. Each turn of the client counts as a request, and \
                 the ledger cannot tell whether work ran twice.",
                some_of(&opaque, SHOWN)
            )
        }),
        (variant.header.faults.is_empty() && variant.made_contact())
            .then(|| "No fault was set, so this run shows only what the command dials. Add one, such as --fault reset:5%.".to_owned()),
    ];
    notes.into_iter().flatten().collect()
}
