//! The body of a naked function that stands for another one, and leaves the arguments where they are.

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    ($target:ident) => { std::arch::naked_asm!("jmp {}", sym $target) };
}

#[cfg(any(target_arch = "aarch64", target_arch = "loongarch64"))]
macro_rules! jump {
    ($target:ident) => { std::arch::naked_asm!("b {}", sym $target) };
}

#[cfg(target_arch = "riscv64")]
macro_rules! jump {
    ($target:ident) => { std::arch::naked_asm!("tail {}", sym $target) };
}

/// A function finds its data from its own address, which it expects in register 12. Assembly needs Rust 1.95 here.
#[cfg(target_arch = "powerpc64")]
macro_rules! jump {
    ($target:ident) => {
        std::arch::naked_asm!(
            "mflr 0",
            "bcl 20, 31, 2f",
            "2: mflr 12",
            "mtlr 0",
            "addis 12, 12, ({0} - 2b)@ha",
            "addi 12, 12, ({0} - 2b)@l",
            "mtctr 12",
            "bctr",
            sym $target,
        )
    };
}

pub(crate) use jump;
