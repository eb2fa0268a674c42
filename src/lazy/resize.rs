//! Interpolation.

use super::node::checked_count;
use super::{DType, Tensor};
use crate::error::Result;

/// How [`Tensor::interpolate`] finds values between the elements. All are PyTorch's modes.
///
/// C: enum ggml_rs_interpolation in ggml-rs.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interpolation {
    /// The element at `floor(position * old length / new length)`.
    Nearest,
    /// The element whose centre is nearest.
    NearestExact,
    /// Linear along each axis.
    Linear,
    /// Cubic along each axis.
    Cubic,
    /// Linear, over more elements when shrinking, so that each counts.
    LinearAntialiased,
    /// Cubic, over more elements when shrinking.
    CubicAntialiased,
    /// The mean of the elements that a new one covers, which is adaptive average pooling.
    Area,
}
c_enum!(
    Interpolation,
    "interpolation",
    [Nearest, NearestExact, Linear, Cubic, LinearAntialiased, CubicAntialiased, Area]
);

/// C: enum ggml_rs_interpolation
pub type RawInterpolation = crate::raw::Raw<Interpolation>;

/// Keys' cubic filter.
fn cubic(distance: f64, a: f64) -> f64 {
    match distance.abs() {
        d @ ..1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
        d @ ..2.0 => (((d - 5.0) * d + 8.0) * d - 4.0) * a,
        _ => 0.0,
    }
}

impl Interpolation {
    /// The old elements that make up new element `at`, with their weights.
    fn taps(self, at: usize, [old, new]: [usize; 2], aligns_corners: bool) -> Vec<(usize, f32)> {
        use Interpolation::*;
        let ratio = if aligns_corners { (old - 1) as f64 / (new - 1).max(1) as f64 } else { old as f64 / new as f64 };
        let centre = if aligns_corners { at as f64 * ratio } else { (at as f64 + 0.5) * ratio - 0.5 };
        let (width, is_antialiased) = match self {
            // PyTorch rounds these to F32, which now and then picks the neighbour.
            Nearest | NearestExact if old.max(new) < 1 << 22 => {
                let centre = at as f32 + if self == Nearest { 0.0 } else { 0.5 };
                return vec![(((centre * (old as f32 / new as f32)) as usize).min(old - 1), 1.0)];
            }
            Nearest => return vec![((at as u128 * old as u128 / new as u128) as usize, 1.0)],
            NearestExact => return vec![(((2 * at + 1) as u128 * old as u128 / (2 * new) as u128) as usize, 1.0)],
            Area => {
                let covered = at * old / new..((at + 1) * old).div_ceil(new);
                return covered.clone().map(|position| (position, 1.0 / covered.len() as f32)).collect();
            }
            Linear | Cubic => (1.0, false),
            LinearAntialiased | CubicAntialiased => (ratio.max(1.0), true),
        };
        let centre = if is_antialiased { (at as f64 + 0.5) * ratio - 0.5 } else { centre };
        let weight = |distance: f64| match self {
            Cubic => cubic(distance, -0.75),
            CubicAntialiased => cubic(distance, -0.5),
            _ => (1.0 - distance.abs()).max(0.0),
        };
        let reach = width * if matches!(self, Cubic | CubicAntialiased) { 2.0 } else { 1.0 };
        let near = ((centre - reach).floor() as i64 + 1..(centre + reach).ceil() as i64)
            .filter(|position| !is_antialiased || (0..old as i64).contains(position));
        let taps: Vec<_> = near
            .map(|position| (position.clamp(0, old as i64 - 1) as usize, weight((position as f64 - centre) / width)))
            .collect();
        let total: f64 = taps.iter().map(|(_, weight)| weight).sum();
        taps.into_iter().map(|(position, weight)| (position, (weight / total) as f32)).collect()
    }
}

/// # Interpolation
impl Tensor {
    /// Gives the last axes these lengths, as PyTorch's `interpolate` does. With `aligns_corners`, the centres of the first and
    /// last elements stay where they are, and otherwise their outer edges.
    pub fn interpolate(&self, lengths: &[usize], mode: Interpolation, aligns_corners: bool) -> Result<Self> {
        let first = self.axes().checked_sub(lengths.len());
        let first = first.filter(|&first| !lengths.contains(&0) && !self.shape()[first..].contains(&0));
        let first = first.ok_or_else(|| error!("the last axes of {self:?} cannot be interpolated to {lengths:?}"))?;
        checked_count(&[&self.shape()[..first], lengths].concat())?;
        let has_corners = !matches!(mode, Interpolation::Nearest | Interpolation::NearestExact | Interpolation::Area);
        ensure!(has_corners || !aligns_corners, "only linear and cubic interpolation can align the corners");
        // The last axis is the slowest to gather along, so it comes while the tensor is smallest.
        let mut axes: Vec<_> = (first..self.axes()).zip(lengths).collect();
        if lengths.iter().product::<usize>() > self.shape()[first..].iter().product() {
            axes.reverse();
        }
        axes.into_iter().filter(|&(axis, &len)| len != self.shape()[axis]).try_fold(
            self.current(),
            |x, (axis, &len)| {
                let taps: Vec<_> = (0..len).map(|at| mode.taps(at, [x.shape()[axis], len], aligns_corners)).collect();
                x.resampled(axis as isize, &taps)
            },
        )
    }

    /// Gives an axis an element for each list of `taps`: the sum of the old elements at these positions, times these weights.
    /// If every list is one element with a weight of 1, the type stays.
    pub fn resampled(&self, axis: isize, taps: &[Vec<(usize, f32)>]) -> Result<Self> {
        let (inner, most) = (self.axes() - self.axis(axis)? - 1, taps.iter().map(Vec::len).max().unwrap_or(0).max(1));
        let (x, mut sum) = (self.current(), None);
        for tap in 0..most {
            let (positions, weights): (Vec<_>, Vec<_>) =
                taps.iter().map(|taps| taps.get(tap).copied().unwrap_or((0, 0.0))).unzip();
            let taken = x.take(&Self::new(&positions, &[taps.len()])?, axis)?;
            if most == 1 && weights.iter().all(|&weight| weight == 1.0) {
                return Ok(taken);
            }
            let term = taken
                .astype(DType::F32)?
                .mul_or_zero(Self::new(&weights, &[vec![taps.len()], vec![1; inner]].concat()))?;
            sum = Some(sum.map_or(Ok(term.clone()), |sum: Self| sum + term)?);
        }
        Ok(sum.expect("there is at least one tap"))
    }
}
