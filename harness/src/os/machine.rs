//! What this process has of the machine, and what it has used.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CpuSet;
use rustix::time::{ClockId, clock_gettime};

pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Starts a thread with a runtime of its own, which runs until `work` ends.
pub fn runtime_thread(
    name: &str,
    work: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<tokio::runtime::Handle> {
    let runtime = runtime()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name(name.to_owned()).spawn(move || runtime.block_on(work)).map(|_| handle)
}

/// Those that this process may use, within its container's quota.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Raises the soft limit on descriptors as far as it goes, and returns it.
pub fn raise_descriptor_limit() -> u64 {
    let limit = getrlimit(Resource::Nofile);
    // Clients inherit the limit, and some close every possible descriptor one by one.
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(1 << 20).max(limit.current.unwrap_or(0));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Short enough to type, and exact in any JSON reader.
pub fn random_number() -> u64 {
    RandomState::new().hash_one(0) % 1_000_000_000
}

pub fn cpu_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// A figure of `/proc/self/status`, such as `VmRSS`, in bytes.
pub fn memory(name: &str) -> u64 {
    figure("/proc/self/status", name) << 10
}

/// What the machine can give without swapping, in bytes.
pub fn spare_memory() -> u64 {
    figure("/proc/meminfo", "MemAvailable") << 10
}

/// How many processes the kernel has ended for lack of memory, anywhere on the machine.
pub fn oom_kills() -> u64 {
    figure("/proc/vmstat", "oom_kill")
}

fn figure(file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap_or_default();
    let read = |line: &str| line.strip_prefix(name)?.trim_matches([':', ' ', '\t', 'k', 'B']).parse().ok();
    text.lines().find_map(read).unwrap_or(0)
}

/// Busy and total clock ticks of the processors that this process may use.
pub fn ticks() -> (u64, u64) {
    let allowed = rustix::thread::sched_getaffinity(None).ok();
    let is_allowed =
        |number| number < CpuSet::MAX_CPU && allowed.is_none_or(|allowed| allowed.is_set(number));
    let (mut busy, mut all) = (0, 0);
    for line in fs::read_to_string("/proc/stat").unwrap_or_default().lines() {
        let mut words = line.split_whitespace();
        if words.next().and_then(|name| name.strip_prefix("cpu")?.parse().ok()).is_some_and(is_allowed) {
            let ticks: Vec<u64> = words.take(8).filter_map(|word| word.parse().ok()).collect();
            let (total, idle) = (ticks.iter().sum::<u64>(), ticks.iter().skip(3).take(2).sum::<u64>());
            busy += total - idle;
            all += total;
        }
    }
    (busy, all)
}
