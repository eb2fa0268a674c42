//! The bytes of a file, read once from start to end and never beyond what is asked for.

#![forbid(unsafe_code)]

use std::io::{self, ErrorKind, Read};

use bytemuck::Pod;

use crate::error::Result;
use crate::sys::memory::try_reserve;

/// How far memory may run ahead of the bytes that have really arrived.
const PIECE: usize = 1 << 16;

/// cbindgen:ignore
pub struct Input<'a> {
    source: &'a mut dyn Read,
    /// Where the GGUF starts in its file.
    start: u64,
    consumed: u64,
    /// The source holds no more than this, and a stream may hold less.
    limit: u64,
}

impl<'a> Input<'a> {
    pub fn new(source: &'a mut dyn Read, start: u64, limit: u64) -> Self {
        Self { source, start, consumed: 0, limit }
    }

    pub(super) fn position(&self) -> u64 {
        self.start + self.consumed
    }

    pub(super) fn remaining(&self) -> u64 {
        self.limit - self.consumed
    }

    /// Bytes up to the next multiple of `alignment`, counted from the start of the GGUF.
    pub(super) fn padding(&self, alignment: usize) -> u64 {
        self.consumed.next_multiple_of(alignment as u64) - self.consumed
    }

    pub(super) fn require(&self, bytes: u64) -> Result<()> {
        let (left, position) = (self.remaining(), self.position());
        ensure!(bytes <= left, BadFile: "the file ends early: {bytes} bytes are needed at byte {position}, but only {left} remain");
        Ok(())
    }

    pub(super) fn fill(&mut self, target: &mut [u8]) -> Result<()> {
        let (bytes, position) = (target.len() as u64, self.position());
        self.require(bytes)?;
        self.source.read_exact(target).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => {
                error!(BadFile: "the file ends early, within the {bytes} bytes at byte {position}")
            }
            _ => error!(Io: "reading {bytes} bytes at byte {position} failed: {error}"),
        })?;
        self.consumed += bytes;
        Ok(())
    }

    pub(super) fn number<T: Pod>(&mut self) -> Result<T> {
        let mut number = T::zeroed();
        self.fill(bytemuck::bytes_of_mut(&mut number))?;
        Ok(number)
    }

    /// Reads a count, and checks that the file has room for that many `items` of at least `each` bytes.
    pub(super) fn count(&mut self, items: &str, each: usize) -> Result<usize> {
        let position = self.position();
        let (count, left) = (self.number::<u64>()?, self.remaining());
        ensure!(
            count <= left / each as u64,
            BadFile: "the count at byte {position} claims {count} {items}, but only {left} bytes of the file remain"
        );
        Ok(count as usize)
    }

    pub(super) fn append(&mut self, target: &mut Vec<u8>, mut bytes: usize) -> Result<()> {
        self.require(bytes as u64)?;
        while bytes > 0 {
            let (start, piece) = (target.len(), bytes.min(PIECE));
            try_reserve(target, piece)?;
            target.resize(start + piece, 0);
            self.fill(&mut target[start..])?;
            bytes -= piece;
        }
        Ok(())
    }

    pub(super) fn skip(&mut self, bytes: u64) -> Result<()> {
        self.require(bytes)?;
        // A short skip shows as a short read next.
        io::copy(&mut self.source.take(bytes), &mut io::sink())?;
        self.consumed += bytes;
        Ok(())
    }
}
