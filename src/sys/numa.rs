//! Puts memory on the NUMA nodes that `ggml_numa_init` has spread the threads over. It is a wish: a refusal only costs speed.

use std::ops::Range;

use super::threads;

/// The parts that repacked weights are cut into: one for each node that has threads.
#[inline]
pub fn parts() -> usize {
    threads::numa_nodes().len().max(1)
}

/// Runs `fill`, which writes the memory at `addresses`. Each of its `pieces` ends up on the node that goes with it.
pub fn placing<R>(
    addresses: Range<usize>,
    pieces: impl Iterator<Item = (Range<usize>, usize)>,
    fill: impl FnOnce() -> R,
) -> R {
    let mut shortest = usize::MAX;
    for (piece, node) in pieces {
        shortest = shortest.min(piece.len());
        os::prefer(piece, Some(node));
    }
    if shortest == usize::MAX {
        return fill();
    }
    os::fit_page_size(addresses.clone(), shortest);
    let result = fill();
    // The pages stay. Each preference is a mapping of its own, and a process may have only some 65,000.
    os::prefer(addresses, None);
    result
}

#[cfg(target_os = "linux")]
mod os {
    use std::ffi::{c_long, c_ulong};
    use std::ops::Range;

    const HUGE_PAGE: usize = 2 << 20;
    const MOST_NODES: usize = 1024;
    const WORD_BITS: usize = c_ulong::BITS as usize;
    const MPOL_DEFAULT: c_long = 0;
    const MPOL_PREFERRED: c_long = 1;
    const MPOL_MF_MOVE: c_long = 2;

    /// The start and the length of the pages that hold these addresses.
    fn pages(addresses: Range<usize>) -> (usize, usize) {
        // SAFETY: `sysconf` only reads its argument.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.max(1) as usize;
        let start = addresses.start / page * page;
        (start, addresses.end.next_multiple_of(page) - start)
    }

    /// New pages come from `node`, and those that exist move there. `None` ends the preference.
    pub fn prefer(addresses: Range<usize>, node: Option<usize>) {
        let ((start, len), mut mask) = (pages(addresses), [0 as c_ulong; MOST_NODES / WORD_BITS]);
        if let Some(node) = node.filter(|&node| node < MOST_NODES) {
            mask[node / WORD_BITS] = 1 << (node % WORD_BITS);
        }
        let (mode, flags) = if node.is_some() { (MPOL_PREFERRED, MPOL_MF_MOVE) } else { (MPOL_DEFAULT, 0) };
        // SAFETY: the mask has this many bits, and the call changes no byte of the memory.
        unsafe { libc::syscall(libc::SYS_mbind, start, len, mode, mask.as_ptr(), MOST_NODES, flags) };
    }

    /// Keeps the system from joining pieces of this length, which lie on different nodes, into huge pages.
    pub fn fit_page_size(addresses: Range<usize>, piece_len: usize) {
        if piece_len < 2 * HUGE_PAGE {
            let (start, len) = pages(addresses);
            // SAFETY: this advice changes no byte of the memory.
            unsafe { libc::madvise(std::ptr::without_provenance_mut(start), len, libc::MADV_NOHUGEPAGE) };
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    use std::ops::Range;

    pub fn prefer(_: Range<usize>, _: Option<usize>) {}

    pub fn fit_page_size(_: Range<usize>, _: usize) {}
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::sys::memory::Region;

    /// The policy for an address, unless the system has no NUMA or hides it.
    fn policy(address: usize) -> Option<i32> {
        const MPOL_F_ADDR: usize = 2;
        let mut mode = 0;
        // SAFETY: the call only fills in `mode`.
        let code =
            unsafe { libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, 0usize, 0usize, address, MPOL_F_ADDR) };
        (code == 0).then_some(mode)
    }

    #[test]
    fn a_piece_prefers_its_node_only_while_it_is_filled() {
        const MIB: usize = 1 << 20;
        let region = Region::new(4 * MIB).unwrap();
        let start = region.as_ptr().addr();
        if policy(start).is_none() {
            return crate::it::skip::skip("the system has no NUMA policies, or hides them");
        }
        let policies = || [MIB / 2, 2 * MIB].map(|at| policy(start + at));
        let during = placing(start..start + 4 * MIB, [(start + MIB..start + 3 * MIB, 0)].into_iter(), policies);
        assert_eq!([during, policies()], [[0, 1], [0, 0]].map(|modes| modes.map(Some)));
    }
}
