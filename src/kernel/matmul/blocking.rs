//! Chooses the size of the blocks in which a product is computed and shared out. It needs only the sizes.

/// The most columns in a block: one panel's depth of them stays in L2 while the block's strips take turns.
const MOST_COLUMNS: usize = 256;
const MOST_STRIPS: usize = 4;
/// Up to this many columns the inputs stay cached anyway, and the weights are best read as one stream.
const STREAMING_COLUMNS: usize = 48;
/// Blocks for each thread that leave little idle time at the end.
const BLOCKS_PER_THREAD: usize = 12;

/// The sizes of one band of a product.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// In each matrix of the weights.
    pub strips: usize,
    pub columns: usize,
    /// The matrices that the columns meet.
    pub runs: usize,
}

/// The most that one block holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocking {
    pub strips: usize,
    pub columns: usize,
}

impl Blocking {
    /// The largest blocks of which there are enough. Strips are given up first: fewer columns would decode the weights
    /// more often.
    pub fn choose(sizes: Sizes, threads: usize) -> Self {
        let wanted = if threads == 1 { 1 } else { BLOCKS_PER_THREAD * threads };
        let is_streaming = sizes.columns / sizes.runs <= STREAMING_COLUMNS;
        let mut blocking = Self { strips: if is_streaming { 1 } else { MOST_STRIPS }, columns: MOST_COLUMNS };
        while blocking.count(sizes) < wanted && blocking.strips > 1 {
            blocking.strips /= 2;
        }
        while blocking.count(sizes) < wanted && blocking.columns > 2 * STREAMING_COLUMNS {
            blocking.columns /= 2;
        }
        blocking
    }

    fn count(self, sizes: Sizes) -> usize {
        sizes.strips.div_ceil(self.strips) * sizes.columns.div_ceil(self.columns).max(sizes.runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_shrink_only_as_far_as_the_threads_need() {
        let prompt = Sizes { strips: 128, columns: 512, runs: 1 };
        assert_eq!(Blocking::choose(prompt, 2), Blocking { strips: MOST_STRIPS, columns: MOST_COLUMNS });
        assert_eq!(Blocking::choose(Sizes { columns: 1, ..prompt }, 1).strips, 1);
        for threads in 2..=64 {
            assert!(Blocking::choose(prompt, threads).count(prompt) >= BLOCKS_PER_THREAD * threads, "{threads}");
        }
    }
}
