//! Finds the process that holds a socket, by looking through the descriptors under `/proc`.

use std::collections::VecDeque;
use std::fs;
use std::path::Path;

/// A process and one of its descriptors.
type Place = (i32, i32);

/// For searches that come often and may go without an answer.
#[derive(Default)]
pub struct Holders {
    /// A process gives its next socket the number that its last one had.
    recent: VecDeque<Place>,
    /// How many searches are still to be left out, after one that failed.
    resting: u32,
}

impl Holders {
    const RECENT: usize = 128;
    const MOST_DESCRIPTORS: usize = 2048;
    const REST: u32 = 16;

    pub fn process(&mut self, inode: u32) -> Option<i32> {
        let known = self.recent.iter().position(|&place| holds(place, inode));
        let place = match known {
            Some(position) => self.recent.remove(position),
            None if self.resting > 0 => {
                self.resting -= 1;
                None
            }
            None => {
                let place = search(inode, Self::MOST_DESCRIPTORS);
                self.resting = if place.is_none() { Self::REST } else { 0 };
                place
            }
        }?;
        self.recent.push_front(place);
        self.recent.truncate(Self::RECENT);
        Some(place.0)
    }
}

/// Looks at no more than `most` descriptors, the newest first: a client that has just opened a socket is probably
/// the one that was started last.
pub(super) fn search(inode: u32, most: usize) -> Option<Place> {
    let descriptors = |pid| numbered_entries(&format!("/proc/{pid}/fd"), most).map(move |fd| (pid, fd));
    numbered_entries("/proc", usize::MAX).flat_map(descriptors).take(most).find(|&place| holds(place, inode))
}

fn holds((pid, fd): Place, inode: u32) -> bool {
    fs::read_link(format!("/proc/{pid}/fd/{fd}"))
        .is_ok_and(|link| link == Path::new(&format!("socket:[{inode}]")))
}

/// The first `most`, in reverse.
fn numbered_entries(directory: &str, most: usize) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let numbers: Vec<_> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).take(most).collect();
    numbers.into_iter().rev()
}
