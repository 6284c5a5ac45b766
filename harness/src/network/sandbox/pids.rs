//! Keeps the process ids of sandboxes apart.
//!
//! Sandboxes share the user's files, `/tmp` among them, and programs name files there after their process id: a JVM
//! its performance data and its attach socket, a shell script `/tmp/work.$$`. Each PID namespace counts from 1, so
//! sandboxes that run side by side would all pick the same names.

use std::fs;
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::os::machine;

/// The id that was given out last in the writer's own PID namespace.
const LAST: &str = "/proc/sys/kernel/ns_last_pid";
const LIMIT: &str = "/proc/sys/kernel/pid_max";
const USUAL_LIMIT: u64 = 32_768;
/// Shares are this large wherever that leaves enough of them.
const AMPLE: u64 = 8192;
const FEWEST_SHARES: u64 = 64;

/// The ids that this sandbox gives out.
pub struct Pids {
    range: Range<u64>,
    /// A name in the abstract socket namespace, which all users see and which is free again however we end.
    _claim: Option<UnixDatagram>,
}

/// A kernel without `CONFIG_CHECKPOINT_RESTORE` cannot, and its sandboxes all count from 1.
pub fn can_separate_pids() -> bool {
    fs::exists(LAST).unwrap_or(false)
}

fn read(path: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The lowest eighth is left out, because the machine's own long-lived processes are there.
fn shares(limit: u64) -> Vec<Range<u64>> {
    let (floor, room) = (limit / 8, limit - limit / 8);
    let count = (room / AMPLE).max(FEWEST_SHARES);
    let size = room / count;
    (0..count).map(|nth| floor + nth * size..floor + (nth + 1) * size).collect()
}

impl Pids {
    /// For process 1, while it is still in the machine's network. If every share is taken, it doubles up at random.
    pub(super) fn claim() -> Self {
        let mut shares = shares(read(LIMIT).unwrap_or(USUAL_LIMIT));
        // From a random one, for runs that share files but no network, and so cannot see each other's claims.
        let first = machine::random_number() as usize % shares.len();
        shares.rotate_left(first);
        let take = |range: &Range<u64>| {
            let name = SocketAddr::from_abstract_name(format!("flakeline/pids/{}", range.start)).ok()?;
            Some(Self { range: range.clone(), _claim: Some(UnixDatagram::bind_addr(&name).ok()?) })
        };
        shares.iter().find_map(take).unwrap_or_else(|| Self { range: shares[0].clone(), _claim: None })
    }

    /// Turns the kernel's counter back before it leaves the share; call it often. The kernel skips ids that are in
    /// use, so a sandbox with more processes than its share runs over and does not fail.
    pub fn keep_within(&self) {
        let Range { start, end } = self.range;
        if read(LAST).is_some_and(|last| !(start..end - (end - start) / 4).contains(&last)) {
            let _ = fs::write(LAST, start.to_string());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_disjoint_and_below_the_limit() {
        for (limit, count, size) in [(32_768, 64, 448), (4_194_304, 448, 8192), (301, 64, 4)] {
            let shares = shares(limit);
            assert_eq!((shares.len(), shares[0].end - shares[0].start), (count, size));
            assert!(shares[0].start > 1 && shares[count - 1].end <= limit);
            assert!(shares.windows(2).all(|pair| pair[0].end <= pair[1].start));
        }
    }

    #[test]
    fn claims_that_are_held_together_differ() {
        let claims: Vec<_> = (0..8).map(|_| Pids::claim()).collect();
        let held = claims.iter().filter(|pids| pids._claim.is_some()).map(|pids| pids.range.start);
        let held: Vec<_> = held.collect();
        assert!(held.len() > 1 && held.iter().collect::<std::collections::HashSet<_>>().len() == held.len());
    }
}
