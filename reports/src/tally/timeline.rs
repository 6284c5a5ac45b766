//! Operations over time, in a bounded number of buckets.

const MOST_BUCKETS: usize = 160;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bucket {
    pub operations: u64,
    pub failures: u64,
    pub faults: u64,
}

#[derive(Clone, Debug)]
pub struct Timeline {
    /// Doubles whenever the run outgrows the buckets.
    pub bucket_ms: f64,
    pub buckets: Vec<Bucket>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { bucket_ms: 1000.0 / 1024.0, buckets: Vec::new() }
    }
}

impl Timeline {
    pub(super) fn at(&mut self, at_ms: f64) -> &mut Bucket {
        while at_ms / self.bucket_ms >= MOST_BUCKETS as f64 {
            self.bucket_ms *= 2.0;
            let joined = |pair: &[Bucket]| Bucket {
                operations: pair.iter().map(|bucket| bucket.operations).sum(),
                failures: pair.iter().map(|bucket| bucket.failures).sum(),
                faults: pair.iter().map(|bucket| bucket.faults).sum(),
            };
            self.buckets = self.buckets.chunks(2).map(joined).collect();
        }
        let index = (at_ms / self.bucket_ms) as usize;
        if index >= self.buckets.len() {
            self.buckets.resize(index + 1, Bucket::default());
        }
        &mut self.buckets[index]
    }
}
