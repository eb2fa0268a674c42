//! A thread's floating-point mode: how it rounds, whether it flushes subnormals to zero, and what traps.

/// The mode's control bits. Reading them takes a few cycles.
#[inline]
pub fn current() -> u64 {
    arch::read()
}

/// Gives this thread the mode that [`current`] returned on another.
#[inline]
pub fn adopt(mode: u64) {
    if mode != current() {
        arch::write(mode);
    }
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::asm;

    /// The bits of MXCSR that record what has happened, and are no part of the mode.
    const STATUS: u32 = 0x3f;

    /// MXCSR, and above it the x87 control word, which a client's `long double` obeys.
    #[inline]
    pub fn read() -> u64 {
        let (mut vector, mut x87) = (0u32, 0u16);
        // SAFETY: each instruction stores to a variable of its size.
        unsafe {
            asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &raw mut vector, in(reg) &raw mut x87, options(nostack, preserves_flags))
        };
        u64::from(vector & !STATUS) | u64::from(x87) << 32
    }

    pub fn write(mode: u64) {
        let (vector, x87) = (mode as u32, (mode >> 32) as u16);
        // SAFETY: the values were read from these registers, on a thread that runs the same code with them.
        unsafe { asm!("ldmxcsr [{}]", "fnclex", "fldcw [{}]", in(reg) &vector, in(reg) &x87, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use std::arch::asm;

    #[inline]
    pub fn read() -> u64 {
        let mode;
        // SAFETY: any thread may read its FPCR.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nomem, nostack, preserves_flags)) };
        mode
    }

    pub fn write(mode: u64) {
        // SAFETY: the value was read from this register, on a thread that runs the same code with it.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod arch {
    pub fn read() -> u64 {
        0
    }

    pub fn write(_: u64) {}
}
