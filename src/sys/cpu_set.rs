//! A set of CPUs.

use std::ffi::c_ulong;
use std::fmt;

const CAPACITY: usize = 1024;
const WORD: usize = c_ulong::BITS as usize;

/// Laid out as Linux's `cpu_set_t`. CPUs that do not fit are left out.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct CpuSet([c_ulong; CAPACITY / WORD]);

impl CpuSet {
    pub fn contains(&self, cpu: usize) -> bool {
        self.0.get(cpu / WORD).is_some_and(|word| word >> (cpu % WORD) & 1 == 1)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// In ascending order.
    pub fn iter(self) -> impl Iterator<Item = usize> + Clone {
        (0..CAPACITY).filter(move |&cpu| self.contains(cpu))
    }

    /// Reads the kernel's notation, as in "0-3,8".
    pub fn parse(list: &str) -> Self {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
        };
        list.trim().split(',').filter_map(range).flatten().collect()
    }
}

impl FromIterator<usize> for CpuSet {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        let mut set = Self::default();
        cpus.into_iter().filter(|&cpu| cpu < CAPACITY).for_each(|cpu| set.0[cpu / WORD] |= 1 << (cpu % WORD));
        set
    }
}

impl fmt::Debug for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_expand() {
        assert!(CpuSet::parse("0-2,8,63-64,5000\n").iter().eq([0, 1, 2, 8, 63, 64]));
        assert!(CpuSet::parse("\n").is_empty());
    }
}
