//! Which thread may take which task of a fork. The board and the replay both follow this.

/// `count` shares of `rounds` consecutive tasks. Share `n` belongs to thread `n`, and the caller is thread 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shares {
    pub count: usize,
    pub rounds: usize,
}

impl Shares {
    /// Room for `tasks` that are dealt to the threads like cards, so that low numbers start first.
    pub fn dealt(tasks: usize, threads: usize) -> Self {
        Self { count: tasks.min(threads), rounds: tasks.div_ceil(threads) }
    }

    /// The number of the dealt task at `place`. The last round may have numbers to spare.
    pub fn dealt_at(self, place: usize) -> usize {
        place % self.rounds * self.count + place / self.rounds
    }

    pub fn tasks(self) -> usize {
        self.count * self.rounds
    }

    /// The shares that `thread` empties, in turn, starting with its own.
    ///
    /// The caller goes through all, so a fork ends even if no helper comes. A helper looks 1, 2, 4 and so on places
    /// ahead: if everyone looked everywhere, a fork would cost the square of the threads.
    pub fn visited_by(self, thread: usize) -> impl Iterator<Item = usize> {
        let next = move |&distance: &usize| Some(if thread == 0 { distance + 1 } else { (2 * distance).max(1) });
        std::iter::successors(Some(0), next)
            .take_while(move |&distance| distance < self.count)
            .map(move |distance| thread + distance)
            .map(move |share| if share < self.count { share } else { share - self.count })
    }
}
