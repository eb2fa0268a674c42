//! Which inputs make each output along one dimension, and with what weights.

use bytemuck::{Pod, Zeroable};

use super::{Mode, ScaleMode};
use crate::error::Result;
use crate::kernel::Scratch;

/// The slope of the cubic kernel at distance 1, as in PyTorch and OpenCV.
const CUBIC_SLOPE: f64 = -0.75;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Tap {
    pub input: u32,
    pub weight: f32,
}

/// The mapping of one dimension.
#[derive(Clone, Copy)]
pub struct Scale {
    mode: Mode,
    inputs: usize,
    outputs: usize,
    /// A step of `ratio[1]` outputs is one of `ratio[0]` inputs.
    ratio: [usize; 2],
}

impl Scale {
    pub fn new(mode: Mode, inputs: usize, outputs: usize) -> Result<Self> {
        ensure!(inputs > 0 || outputs == 0, "{outputs} elements cannot be interpolated from none");
        ensure!(
            u32::try_from(inputs.max(outputs)).is_ok(),
            "interpolation takes up to {} elements along a dimension",
            u32::MAX
        );
        let ratio =
            if mode.aligns_corners && inputs.min(outputs) > 1 { [inputs - 1, outputs - 1] } else { [inputs, outputs] };
        Ok(Self { mode, inputs, outputs, ratio })
    }

    /// Exact, where a quotient of floats could fall just short of a whole number.
    pub fn nearest(&self, output: usize) -> usize {
        (output as u64 * self.ratio[0] as u64 / self.ratio[1] as u64) as usize
    }

    /// How far from its centre an output gathers inputs.
    fn radius(&self) -> f64 {
        match self.mode.filter {
            ScaleMode::Nearest => 0.0,
            ScaleMode::Bilinear if self.mode.antialiases => (self.ratio[0] as f64 / self.ratio[1] as f64).max(1.0),
            ScaleMode::Bilinear => 1.0,
            ScaleMode::Bicubic => 2.0,
        }
    }

    /// Visits the inputs of `output`. None has a weight of zero, so an infinite neighbour does no harm.
    pub fn for_taps(&self, output: usize, mut visit: impl FnMut(usize, f64)) {
        if self.mode.filter == ScaleMode::Nearest {
            return visit(self.nearest(output), 1.0);
        }
        let (offset, radius, last) =
            (if self.mode.aligns_corners { 0.0 } else { 0.5 }, self.radius(), self.inputs as i64 - 1);
        let centre = (output as f64 + offset) * self.ratio[0] as f64 / self.ratio[1] as f64 - offset;
        let weight = |input: i64| match (self.mode.filter, (input as f64 - centre).abs()) {
            (ScaleMode::Bicubic, x) if x <= 1.0 => ((CUBIC_SLOPE + 2.0) * x - (CUBIC_SLOPE + 3.0)) * x * x + 1.0,
            (ScaleMode::Bicubic, x) => CUBIC_SLOPE * (x - 1.0) * (x - 2.0) * (x - 2.0),
            (_, x) => 1.0 - x / radius,
        };
        let (start, mut end) = ((centre - radius).floor() as i64 + 1, (centre + radius).ceil() as i64);
        if self.mode.antialiases {
            // With aligned corners, ggml 1.0 drops the last input unless the filter covers a whole step beyond it.
            if self.mode.aligns_corners {
                end = (centre + radius).floor() as i64;
            }
            // The filter is cut at the edges, and what is left is normalized.
            let inputs = start.clamp(0, last)..end.clamp(1, last + 1);
            let total: f64 = inputs.clone().map(weight).sum();
            inputs.for_each(|input| visit(input as usize, weight(input) / total));
        } else {
            let taps = (start..end).map(|input| (input.clamp(0, last) as usize, weight(input)));
            taps.filter(|&(_, weight)| weight != 0.0).for_each(|(input, weight)| visit(input, weight));
        }
    }

    /// The taps of all outputs in order, and where those of each output start and end.
    pub fn table(&self) -> Result<(Scratch<Tap>, Scratch<usize>)> {
        let most = 2 * self.radius().ceil() as usize + 1;
        let (mut taps, mut bounds) =
            (Scratch::new(self.outputs.saturating_mul(most))?, Scratch::new(self.outputs + 1)?);
        let mut len = 0;
        bounds[0] = 0;
        for output in 0..self.outputs {
            self.for_taps(output, |input, weight| {
                (taps[len], len) = (Tap { input: input as u32, weight: weight as f32 }, len + 1)
            });
            bounds[output + 1] = len;
        }
        Ok((taps, bounds))
    }
}
