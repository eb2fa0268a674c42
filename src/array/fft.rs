//! The discrete Fourier transform.

use std::ffi::CStr;
use std::sync::Arc;

use num_complex::Complex32;
use rustfft::{FftDirection, FftPlannerScalar};

use crate::error::Result;
use crate::kernel::{Exec, OwnKernel, Scratch};

/// Transforms contiguous rows of F32 pairs, without scaling them.
pub struct Fft(Arc<dyn rustfft::Fft<f32>>);

impl Fft {
    pub fn new(len: usize, inverse: bool) -> Self {
        Self(FftPlannerScalar::new().plan_fft(len, if inverse { FftDirection::Inverse } else { FftDirection::Forward }))
    }
}

impl OwnKernel for Fft {
    fn name(&self) -> &'static CStr {
        c"FFT"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        let row_bytes = self.0.len() * size_of::<Complex32>();
        exec.workers.for_chunks(output, row_bytes, 100 * self.0.len(), |first, rows| {
            rows.copy_from_slice(&inputs[0][first * row_bytes..][..rows.len()]);
            let mut scratch = Scratch::new(self.0.get_inplace_scratch_len())?;
            self.0.process_with_scratch(bytemuck::cast_slice_mut(rows), &mut scratch);
            Ok(())
        })
    }
}
