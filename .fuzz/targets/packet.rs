//! Any packet that the SYN filter reads can be answered, and the answers read back.
#![cfg_attr(not(test), no_main)]

use flakeline_faults::syn_filter::packet::{Segment, concerns};

libfuzzer_sys::fuzz_target!(|packet: &[u8]| {
    concerns(packet, 0, "web-1.fleet.test", None);
    let Some(segment) = Segment::parse(packet) else { return };
    let (copy, refusal) = (segment.copy(), segment.refusal());
    let (copy, refusal) = (Segment::parse(&copy).unwrap(), Segment::parse(&refusal).unwrap());
    assert_eq!((copy.from, copy.to, copy.sequence), (segment.from, segment.to, segment.sequence));
    assert_eq!((refusal.from, refusal.to, refusal.is_syn), (segment.to, segment.from, false));
    assert!(Segment::parse(&segment.host_unreachable()).is_none());
});
