//! Pooling.

use super::node::blame;
use super::op::{Op, Pool};
use super::{DType, Sliding, Tensor, Window};
use crate::array::Span;
use crate::error::Result;
use crate::ops::pool::Pooling;

/// # Pooling
impl Tensor {
    /// The largest element in each window of `[height, width]` over the last two axes. The padding never wins.
    pub fn max_pool2d(&self, size: [usize; 2], window: Window) -> Result<Self> {
        self.max_pool(&size, &window.axes())
    }

    /// The mean of each window of `[height, width]` over the last two axes. The padding counts as zeros.
    pub fn avg_pool2d(&self, size: [usize; 2], window: Window) -> Result<Self> {
        self.avg_pool(&size, &window.axes())
    }

    /// [`Self::max_pool2d`] over as many of the last axes as `size` has. Integers keep their type.
    pub fn max_pool(&self, size: &[usize], slidings: &[Sliding]) -> Result<Self> {
        self.pool(Pooling::Max, size, slidings)
    }

    /// [`Self::avg_pool2d`] over as many of the last axes as `size` has.
    pub fn avg_pool(&self, size: &[usize], slidings: &[Sliding]) -> Result<Self> {
        self.pool(Pooling::Avg, size, slidings)
    }

    pub(crate) fn pool(&self, kind: Pooling, size: &[usize], slidings: &[Sliding]) -> Result<Self> {
        self.pooled(kind, size, slidings).map_err(|error| blame("pooling", &[self], error))
    }

    fn pooled(&self, kind: Pooling, size: &[usize], slidings: &[Sliding]) -> Result<Self> {
        let first = self.axes().checked_sub(size.len()).filter(|_| size.len() == slidings.len());
        let first = first.ok_or_else(|| error!("the size {size:?} needs as many axes, and a stride for each"))?;
        let mut shape = self.shape().to_vec();
        for (len, (&taps, sliding)) in shape[first..].iter_mut().zip(size.iter().zip(slidings)) {
            *len = sliding.places(*len, taps)?;
        }
        let is_plain = |(&taps, sliding): (&usize, &Sliding)| {
            sliding.dilation == 1 && sliding.split().1 == [0, 0] && sliding.padding[0] as usize <= taps / 2
        };
        if let (&[height, width], [down, across]) = (size, slidings)
            && size.iter().zip(slidings).all(is_plain)
            && self.dtype().is_real()
            && self.elements() > 0
        {
            let pool = Pool { kind, size: [height as i32, width as i32], slides: [down.split().0, across.split().0] };
            return Self::derive(Op::Pool(pool), &[self], DType::F32, shape);
        }
        // Along each axis in turn, every tap is a slice.
        let mut result =
            if kind == Pooling::Avg || self.dtype().is_real() { self.astype(DType::F32)? } else { self.current() };
        for (axis, (&taps, sliding)) in (first..).zip(size.iter().zip(slidings)) {
            let margins = [vec![sliding.padding], vec![[0, 0]; self.axes() - axis - 1]].concat();
            let padded = match (kind, result.dtype()) {
                (Pooling::Avg, _) => result.pad(&margins, 0.0)?,
                (_, DType::F32) => result.pad(&margins, f32::NEG_INFINITY)?,
                (_, dtype) => result.pad(&margins, *dtype.range().start())?,
            };
            let tap = |tap: usize| {
                padded.along_span(
                    axis,
                    Span { start: tap * sliding.dilation, step: sliding.stride as isize },
                    shape[axis],
                )
            };
            result = (1..taps).try_fold(tap(0)?, |all, next| {
                if kind == Pooling::Avg { all + tap(next) } else { all.maximum(tap(next)) }
            })?;
        }
        if kind == Pooling::Avg { result / size.iter().product::<usize>() as f32 } else { Ok(result) }
    }
}
