//! Asks for the cache line at an address, which need not be valid.

macro_rules! prefetches {
    ($($(#[doc = $doc:literal])* $name:ident = $x86:literal, $arm:literal;)+) => {$(
        $(#[doc = $doc])*
        #[inline(always)]
        pub fn $name(address: *const u8) {
            // SAFETY: a prefetch cannot fault, and every CPU of these architectures takes it.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                std::arch::x86_64::_mm_prefetch::<$x86>(address.cast());
            }
            // SAFETY: as above.
            #[cfg(target_arch = "aarch64")]
            unsafe {
                std::arch::asm!(concat!("prfm ", $arm, ", [{}]"), in(reg) address, options(readonly, nostack, preserves_flags));
            }
            let _ = address;
        }
    )+};
}
prefetches! {
    /// For what is in L2 already.
    to_l1 = 3, "pldl1keep";
    /// For what comes from memory: L2 keeps more requests in flight than L1.
    to_l2 = 2, "pldl2keep";
}
