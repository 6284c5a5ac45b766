//! Finds an operation's own request among the turns of a conversation whose protocol Flakeline does not know.
//!
//! A turn is what the client sends, and what the server answers before the client speaks again. Handshakes (TLS, an
//! upgrade, a log-in) come first, and a goodbye may come last. The operation's own turn is the last one whose answer
//! the client cannot do without.

use flakeline_reports::history::TimelineEntry;

/// No goodbye is longer: a WebSocket's close, a TLS alert, `QUIT`, or two of them together.
const GOODBYE: u64 = 64;
/// HTTP/2 adds acknowledgements and a GOAWAY, but waits for no answer to them.
const UNHEEDED_GOODBYE: u64 = 160;
/// How many turns a goodbye may take.
pub const MOST_GOODBYES: usize = 3;

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    pub sent: u64,
    pub answered: u64,
}

/// The turns of an operation, numbered as the relay numbers its opportunities. Nothing if the timeline has a gap.
pub fn read(timeline: &[TimelineEntry]) -> Option<Vec<Turn>> {
    let (mut turns, mut is_new) = (Vec::<Turn>::new(), true);
    for entry in timeline {
        if entry.left_out {
            return None;
        } else if entry.connected {
            is_new = true;
        } else if let Some(sent) = entry.sent {
            match turns.last_mut().filter(|turn| !is_new && turn.answered == 0) {
                Some(turn) => turn.sent += sent,
                None => turns.push(Turn { sent, answered: 0 }),
            }
            is_new = false;
        } else if let Some((answered, turn)) = entry.answered.zip(turns.last_mut()) {
            // A greeting answers nothing.
            turn.answered += if is_new { 0 } else { answered };
        }
    }
    Some(turns)
}

/// Where a cut goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aim {
    /// Among the operation's requests or turns, from 0.
    pub index: usize,
    /// What the turn held with no fault. Unset for a host that knows where requests begin.
    pub turn: Option<Turn>,
}

impl Aim {
    pub fn at(turns: &[Turn], index: usize) -> Self {
        Self { index, turn: turns.get(index).copied() }
    }

    pub fn follows_handshake(&self) -> bool {
        self.index > 0
    }

    /// How much of the request gets through. In TLS 1.3 the handshake's last message shares the request's turn.
    pub fn request_bytes(&self) -> u64 {
        self.turn
            .filter(|turn| self.follows_handshake() && turn.sent > GOODBYE)
            .map_or(0, |turn| turn.sent - 16)
    }

    /// How much of a response that is cut short gets through: all but the end of its body. What a client may do
    /// without goes too: a last chunk's five bytes, and after a handshake a TLS goodbye.
    pub fn response_bytes(&self) -> u64 {
        let tail = if self.follows_handshake() { 40 } else { 5 };
        let size = self.turn.map_or(0, |turn| turn.answered);
        if size > tail { size - tail } else { (size / 3).max(1) }
    }

    /// Whether a trial whose operation took `turns` had the expected request there.
    pub fn is_met_by(&self, turns: &[Turn]) -> bool {
        let Some(expected) = self.turn.filter(|_| self.follows_handshake()) else { return true };
        turns.get(self.index).is_some_and(|turn| {
            turn.sent > self.request_bytes() && turn.sent.abs_diff(expected.sent) <= 8 + expected.sent / 4
        })
    }
}

/// The turns that may be the operation's own, or why there is no telling. `needed` is the last turn whose lost
/// answer made the client fail or connect again.
pub fn own(turns: &[Turn], needed: Option<usize>) -> Result<Vec<Aim>, &'static str> {
    let needed = needed.ok_or("the client took no notice of any answer that was cut")?;
    let later = &turns[needed + 1..];
    let is_goodbye = |turn: &Turn| needed > 0 && turn.sent <= UNHEEDED_GOODBYE && turn.answered <= GOODBYE;
    if !later.iter().all(is_goodbye) {
        return Err(
            "the client does not need an answer to its last message, which may be its request or a goodbye",
        );
    }
    // A short turn may be a goodbye on which the client insists, so the one before it is cut too.
    let is_short = |index: usize| turns[index].sent <= GOODBYE && turns[index].answered <= GOODBYE;
    let mut first = needed;
    while first > 1 && is_short(first) && needed - first < MOST_GOODBYES {
        first -= 1;
    }
    Ok((first..=needed).map(|index| Aim::at(turns, index)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turns(sizes: &[(u64, u64)]) -> Vec<Turn> {
        sizes.iter().map(|&(sent, answered)| Turn { sent, answered }).collect()
    }

    #[test]
    fn a_timeline_is_read_as_turns() {
        let other = TimelineEntry::default;
        let connects = || TimelineEntry { connected: true, ..other() };
        let sends = |bytes| TimelineEntry { sent: Some(bytes), ..other() };
        let answers = |bytes| TimelineEntry { answered: Some(bytes), ..other() };
        let first = [connects(), sends(517), answers(1200), sends(80), other(), sends(1)];
        let second = [connects(), answers(20), sends(6), answers(7)];
        assert_eq!(read(&[&first[..], &second].concat()), Some(turns(&[(517, 1200), (81, 0), (6, 7)])));
        assert_eq!(read(&[sends(1), TimelineEntry { left_out: true, ..other() }]), None);
    }

    #[test]
    fn the_operations_own_turn_is_neither_handshake_nor_goodbye() {
        for (case, sizes, needed, expected) in [
            ("plain HTTP", &[(80, 120)][..], Some(0), Some(&[0][..])),
            ("TLS 1.3", &[(517, 1400), (180, 700), (24, 0)], Some(1), Some(&[1])),
            ("TLS 1.2", &[(517, 1400), (93, 250), (110, 200), (31, 31)], Some(2), Some(&[2])),
            ("WebSocket", &[(160, 129), (11, 7), (8, 4)], Some(1), Some(&[1])),
            ("a goodbye that is needed", &[(160, 129), (11, 7), (8, 4)], Some(2), Some(&[1, 2])),
            ("a message with no answer", &[(160, 129), (11, 0)], Some(0), None),
            ("an answer that is ignored", &[(517, 1400), (93, 250), (110, 200)], Some(1), None),
            ("every error is ignored", &[(517, 1400), (180, 700)], None, None),
        ] {
            let found = own(&turns(sizes), needed).ok();
            let found = found.map(|aims| aims.iter().map(|aim| aim.index).collect::<Vec<_>>());
            assert_eq!(found.as_deref(), expected, "{case}");
        }
    }

    #[test]
    fn a_cut_goes_inside_the_message_and_a_miss_is_noticed() {
        let usual = turns(&[(517, 1400), (180, 700), (24, 0)]);
        let aim = Aim::at(&usual, 1);
        assert_eq!((aim.request_bytes(), aim.response_bytes()), (164, 660));
        assert!(aim.is_met_by(&turns(&[(517, 1400), (182, 500)])));
        assert!(!aim.is_met_by(&turns(&[(517, 1400), (80, 500), (100, 200)])));
        assert!(!aim.is_met_by(&usual[..1]));
        let kept = Aim::at(&turns(&[(60, 4)]), 0);
        assert_eq!((kept.request_bytes(), kept.response_bytes()), (0, 1));
    }
}
