//! Translates between sets of CPUs and Windows's processor groups, without calling the system.
//!
//! Windows sorts CPUs into *groups* of up to 64, and we number them group after group. A thread's *affinity* is a mask
//! in one group. From Windows 11 on, a thread may use all groups until its affinity is set, which cannot be undone.
//! There it also has a *selection*: a mask in each of any groups, which holds within its affinity and can be cleared.

use std::ops::Range;

use super::cpu_set::CpuSet;

/// Some CPUs of one group. Laid out as `GROUP_AFFINITY`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mask {
    bits: usize,
    group: u16,
    reserved: [u16; 3],
}

/// How to move a thread.
#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    Confine(Mask),
    /// No masks clear the selection.
    Select(Vec<Mask>),
}

pub struct Groups {
    /// The numbers of each group's CPUs.
    ranges: Vec<Range<usize>>,
    /// Whether threads span the groups, and are moved by their selection.
    selects: bool,
}

impl Groups {
    pub fn new(sizes: impl Iterator<Item = usize>, selects: bool) -> Self {
        let ranges = sizes.scan(0, |start, size| Some(std::mem::replace(start, *start + size)..*start));
        Self { ranges: ranges.collect(), selects }
    }

    fn range(&self, mask: Mask) -> Range<usize> {
        self.ranges.get(usize::from(mask.group)).cloned().unwrap_or_default()
    }

    fn cpus_in(&self, mask: Mask) -> impl Iterator<Item = usize> {
        self.range(mask).enumerate().filter(move |(bit, _)| mask.bits >> bit & 1 == 1).map(|(_, cpu)| cpu)
    }

    /// One for each group that has any of the CPUs.
    fn masks_of(&self, has: impl Fn(usize) -> bool) -> impl Iterator<Item = Mask> {
        let bits = move |range: Range<usize>| range.enumerate().map(|(bit, cpu)| usize::from(has(cpu)) << bit).sum();
        let masks = self.ranges.iter().cloned().map(bits).zip(0..);
        masks.filter(|&(bits, _)| bits != 0).map(|(bits, group)| Mask { bits, group, reserved: [0; 3] })
    }

    /// A thread that spans the groups reports all of one group as its affinity.
    fn allowed_by(&self, affinity: Mask) -> CpuSet {
        if self.selects && affinity.bits.count_ones() as usize == self.range(affinity).len() {
            return self.ranges.iter().cloned().flatten().collect();
        }
        self.cpus_in(affinity).collect()
    }

    /// The CPUs of a thread.
    pub fn usable(&self, affinity: Mask, selection: &[Mask]) -> CpuSet {
        let allowed = self.allowed_by(affinity);
        let selected = selection.iter().flat_map(|&mask| self.cpus_in(mask));
        let both: CpuSet = selected.filter(|&cpu| allowed.contains(cpu)).collect();
        if both.is_empty() { allowed } else { both }
    }

    /// What puts a thread on as many of `cpus` as it can have at once. `None` if it can have none.
    pub fn move_to(&self, cpus: &CpuSet, affinity: Mask) -> Option<Move> {
        if !self.selects {
            return self
                .masks_of(|cpu| cpus.contains(cpu))
                .min_by_key(|mask| mask.bits.count_zeros())
                .map(Move::Confine);
        }
        let allowed = self.allowed_by(affinity);
        if allowed.iter().all(|cpu| cpus.contains(cpu)) {
            return Some(Move::Select(Vec::new()));
        }
        let masks: Vec<_> = self.masks_of(|cpu| cpus.contains(cpu) && allowed.contains(cpu)).collect();
        (!masks.is_empty()).then_some(Move::Select(masks))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask(group: u16, bits: usize) -> Mask {
        Mask { bits, group, reserved: [0; 3] }
    }

    #[test]
    fn on_windows_11_a_thread_goes_to_any_cpus_and_comes_back_to_all() {
        let (groups, affinity) = (Groups::new([64, 64].into_iter(), true), mask(0, usize::MAX));
        assert_eq!(groups.usable(affinity, &[]), CpuSet::parse("0-127"));
        for cpus in ["64-127", "0-63", "60-70", "127"].map(CpuSet::parse) {
            let Some(Move::Select(masks)) = groups.move_to(&cpus, affinity) else {
                panic!("it would stay in one group")
            };
            assert_eq!(groups.usable(affinity, &masks), cpus);
        }
        assert_eq!(groups.move_to(&CpuSet::parse("0-127"), affinity), Some(Move::Select(Vec::new())));
    }

    #[test]
    fn a_selection_stays_within_the_affinity() {
        let (groups, affinity) = (Groups::new([48, 48].into_iter(), true), mask(1, 0b1111));
        assert_eq!(groups.usable(affinity, &[mask(0, 1)]), CpuSet::parse("48-51"));
        assert_eq!(groups.move_to(&CpuSet::parse("0-49"), affinity), Some(Move::Select(vec![mask(1, 0b11)])));
        assert_eq!(groups.move_to(&CpuSet::parse("0-47"), affinity), None);
    }

    #[test]
    fn before_windows_11_a_thread_has_one_group() {
        let (groups, affinity) = (Groups::new([64, 64].into_iter(), false), mask(0, usize::MAX));
        let confined = |list| groups.move_to(&CpuSet::parse(list), affinity);
        assert_eq!(confined("64-127"), Some(Move::Confine(mask(1, usize::MAX))));
        assert_eq!(groups.usable(mask(1, usize::MAX), &[]), CpuSet::parse("64-127"));
        assert_eq!([confined("63-65"), confined("128")], [Some(Move::Confine(mask(1, 0b11))), None]);
    }
}
