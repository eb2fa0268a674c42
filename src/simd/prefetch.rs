//! Asks for the cache line at an address, which need not be valid.

/// Whether a core reads memory faster as one stream than as several, as AMD's do from Zen 4 on.
pub fn prefers_one_stream() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        // A virtual machine takes microseconds to answer.
        static ZEN_4: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth" && is_x86_feature_detected!("avx512f")
        });
        *ZEN_4
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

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

/// For what is about to be written. Another core may have read it, and taking it back from there takes as long as a miss.
#[inline(always)]
pub fn to_write(address: *const u8) {
    // SAFETY: a prefetch cannot fault, and x86-64 CPUs since the Core 2 take or ignore this one. The intrinsic would
    // need a target feature.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pstl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    let _ = address;
}
