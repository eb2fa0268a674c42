//! Which member owns each position along a line.

#![forbid(unsafe_code)]

/// Adjacent positions with one owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub member: usize,
    pub len: usize,
}

/// Runs that repeat without end. Each member stores its own positions in order and without gaps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stripes {
    runs: Vec<Run>,
    period: usize,
}

impl Stripes {
    /// Keeps the shortest list that says the same, so that equal stripes compare equal. One run must not be empty.
    pub fn new(all: impl IntoIterator<Item = Run>) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        for run in all.into_iter().filter(|run| run.len > 0) {
            match runs.last_mut() {
                Some(last) if last.member == run.member => last.len += run.len,
                _ => runs.push(run),
            }
        }
        let count = runs.len();
        let repeats_after = |&first: &usize| count.is_multiple_of(first) && runs[first..] == runs[..count - first];
        runs.truncate((1..count).find(repeats_after).unwrap_or(count));
        Self { period: runs.iter().map(|run| run.len).sum(), runs }
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn period(&self) -> usize {
        self.period
    }

    /// Bit `i` is set if member `i` owns anything.
    pub fn members(&self) -> u32 {
        self.runs.iter().fold(0, |members, run| members | 1 << run.member)
    }

    /// The same stripes where `per` positions have become `times`, unless a run would end between two.
    pub fn scaled(&self, times: usize, per: usize) -> Option<Self> {
        let scale = |run: &Run| {
            let len = run.len.checked_mul(times).filter(|len| len.is_multiple_of(per))?;
            Some(Run { len: len / per, ..*run })
        };
        let runs = self.runs.iter().map(scale).collect::<Option<_>>()?;
        Some(Self { runs, period: self.period.checked_mul(times)? / per })
    }

    /// How many of the positions before `end` are `member`'s, which is where it stores `end`.
    pub fn owned_before(&self, member: usize, end: usize) -> usize {
        let (mut rest, mut owned) = (end % self.period, 0);
        for run in &self.runs {
            let last = run.len.min(rest);
            rest -= last;
            if run.member == member {
                owned += end / self.period * run.len + last;
            }
        }
        owned
    }

    /// The owner of `position`, and how far its positions go on from there.
    pub fn run_at(&self, position: usize) -> Run {
        let (mut rest, mut index) = (position % self.period, 0);
        while rest >= self.runs[index].len {
            rest -= self.runs[index].len;
            index += 1;
        }
        let (Run { member, len }, first) = (self.runs[index], self.runs[0]);
        let continues = index + 1 == self.runs.len() && first.member == member;
        Run { member, len: len - rest + if continues { first.len } else { 0 } }
    }

    /// Whether each member's positions among the first `len` are adjacent.
    pub fn is_one_run_each(&self, len: usize) -> bool {
        self.period == len && self.members().count_ones() as usize == self.runs.len()
    }

    /// The first position of `member`.
    pub fn start_of(&self, member: usize) -> usize {
        self.runs.iter().take_while(|run| run.member != member).map(|run| run.len).sum()
    }
}
