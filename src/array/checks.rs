//! Kernels that refuse values. They are part of the computation, so a compiled function checks what the plain one does.

use std::ffi::CStr;
use std::sync::Arc;

use super::formula::PIECE;
use super::operand::{Values, typed};
use super::{DType, Operand};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, OwnKernel};

/// The axis that positions must lie in.
#[derive(Clone, Debug)]
pub struct Bounds {
    pub len: usize,
    /// Whether a negative position counts from the end.
    pub wraps: bool,
    /// It becomes 0.
    pub ignored: Option<i64>,
    /// What messages call the axis.
    pub place: Arc<str>,
}

/// Gives positions that are not negative.
pub struct Positions {
    pub positions: Operand,
    pub bounds: Bounds,
    pub dtype: DType,
}

impl OwnKernel for Positions {
    fn name(&self) -> &'static CStr {
        c"POSITIONS"
    }

    fn run(&self, _: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        let (Bounds { len, wraps, ignored, place }, size) = (&self.bounds, self.dtype.size());
        let (len, longest) = (*len as i64, PIECE.min(output.len() / size));
        let (mut room, mut checked) = (vec![0; longest], vec![0; longest]);
        for (piece, target) in output.chunks_mut(PIECE * size).enumerate() {
            let given = self.positions.integers(inputs[0], piece * PIECE, &mut room[..target.len() / size]);
            for (checked, &position) in checked.iter_mut().zip(given) {
                *checked = match position {
                    _ if Some(position) == *ignored => 0,
                    0.. if position < len => position,
                    ..0 if *wraps && position >= -len => position + len,
                    _ => bail!(OutOfRange: "index {position} is outside {place}"),
                };
            }
            Values::Integers(&checked[..given.len()]).store(self.dtype, target);
        }
        Ok(())
    }
}

/// Turns contiguous F32 into booleans, and refuses what looks like one of PyTorch's additive masks. Those mean the
/// opposite: 0 keeps a key, and a very negative number hides it.
pub struct FloatMask;

impl OwnKernel for FloatMask {
    fn name(&self) -> &'static CStr {
        c"MASK"
    }

    fn run(&self, _: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        let values = typed::<f32>(inputs[0]);
        ensure!(
            values.iter().all(|&each| each >= 0.0) && values.iter().any(|&each| each > 0.0),
            "the mask must be 1 at tokens and 0 at padding; one that is added to the scores is the bias"
        );
        Values::Floats(values).store(DType::BOOL, output);
        Ok(())
    }
}

/// Encodes contiguous F32, and refuses values that the blocks' scales cannot hold.
pub struct Quantize(pub Type);

impl OwnKernel for Quantize {
    fn name(&self) -> &'static CStr {
        c"QUANTIZE"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        let (dtype, values) = (self.0, typed::<f32>(inputs[0]));
        let encode = dtype.encoder().ok_or_else(|| error!(Unsupported: "nothing can be converted to {dtype}"))?;
        exec.workers.for_chunks(output, dtype.block_bytes(), 8 * dtype.block_len(), |first, blocks| {
            let values = &values[first * dtype.block_len()..][..blocks.len() / dtype.block_bytes() * dtype.block_len()];
            encode(values, blocks);
            let is_kept = values.iter().all(|value| value.is_finite()) && dtype.validate(blocks).is_ok();
            ensure!(is_kept, OutOfRange: "{dtype} cannot hold these values, since some are too large or not finite");
            Ok(())
        })
    }
}
