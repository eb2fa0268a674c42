//! Images that are sampled at given points.

use super::Entry;
use super::indexing::counting;
use super::windows::spatial;
use crate::error::Result;
use crate::lazy::{DType, Index, Tensor};
use crate::onnx::call::{Operator, plain};
use crate::onnx::setup::Setup;
use crate::onnx::stored::shape_of;
use crate::sys::memory::try_collect;

pub const OPERATORS: &[Entry] = &[("GridSample", 2..=2, grid_sample), ("AffineGrid", 2..=2, affine_grid)];

#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

/// The weight of a cubic filter at a distance of at most 1, or if `is_far` of 1 to 2.
fn cubic(distance: Tensor, is_far: bool) -> Result<Tensor> {
    let coefficients = if is_far { [-0.75, 3.75, -6.0, 3.0] } else { [1.25, -2.25, 0.0, 1.0] };
    coefficients[1..].iter().try_fold(Tensor::full(&[], coefficients[0])?, |sum, &next| (sum * &distance)? + next)
}

/// The positions that `points` read along an axis of `len`, each with its weight.
fn neighbours(points: Tensor, len: usize, count: usize, outside: Outside, aligns: bool) -> Result<Vec<[Tensor; 2]>> {
    let last = len as f32 - 1.0;
    let (low, span) = if aligns { (0.0, last) } else { (-0.5, len as f32) };
    let folded = |x: Tensor| match outside {
        Outside::Zeros => Ok(x),
        Outside::Reflection if span > 0.0 => {
            ((span + low) - ((x - low)?.remainder(2.0 * span)? - span)?.abs()?)?.clip(0.0, last)
        }
        _ => x.clip(0.0, last),
    };
    let centre = (((points + 1.0)? * (span / 2.0))? + low)?;
    let centre = if count == 4 { centre } else { folded(centre)? };
    let below = if count == 1 { centre.round()? } else { centre.floor()? };
    let neighbour = |index: usize| {
        let offset = index as f32 - if count == 4 { 1.0 } else { 0.0 };
        let position = (&below + offset)?;
        let distance = (&centre - &position)?.abs()?;
        let weight = match count {
            1 => Tensor::full(&[], 1.0),
            2 => 1.0 - distance,
            _ => cubic(distance, index == 0 || index == 3),
        };
        let position = folded(position)?;
        let inside = position.clip(0.0, last)?;
        Ok([inside.astype(DType::I32)?, inside.equal(position)?.select(weight, 0.0)?])
    };
    (0..count).map(neighbour).collect()
}

fn grid_sample(node: &mut Setup) -> Result<Operator> {
    let count = node.choice("mode", &[("linear", 2), ("bilinear", 2), ("nearest", 1), ("cubic", 4), ("bicubic", 4)])?;
    let outsides = [("zeros", Outside::Zeros), ("border", Outside::Border), ("reflection", Outside::Reflection)];
    let (outside, aligns) = (node.choice("padding_mode", &outsides)?, node.flag("align_corners", false)?);
    plain(move |call| {
        let (x, grid) = (call.tensor(0)?, call.tensor(1)?);
        let (lengths, batch, channels) = (spatial(x)?, x.len(0)?, x.len(1)?);
        let fits = grid.axes() == x.axes() && grid.len(0)? == batch && grid.len(-1)? == lengths.len();
        ensure!(fits && !lengths.contains(&0), "the grid {grid:?} does not fit {x:?}");
        let places = &grid.shape()[1..grid.axes() - 1];
        let points = grid.reshape([batch, places.iter().product(), lengths.len()])?;
        // Each tap is a pixel's number among those of all images, and its weight.
        let mut taps = vec![[counting(batch, 0, 2)?.astype(DType::I64)?, Tensor::full(&[], 1.0)?]];
        for (axis, &len) in lengths.iter().enumerate() {
            let near = neighbours(points.slice((.., .., lengths.len() - 1 - axis))?, len, count, outside, aligns)?;
            let joined = |[number, weight]: &[Tensor; 2], [position, factor]: &[Tensor; 2]| {
                Ok([((number * len) + position)?, (weight * factor)?])
            };
            taps = taps.iter().flat_map(|tap| near.iter().map(|next| joined(tap, next))).collect::<Result<_>>()?;
        }
        let area: usize = lengths.iter().product();
        let pixels =
            x.reshape([batch, channels, area])?.transpose(1, 2)?.reshape([batch * area, channels])?.contiguous()?;
        let sum = taps.iter().try_fold(Tensor::zeros(&[])?, |sum, [number, weight]| {
            sum + pixels
                .take(number, 0)?
                .astype(DType::F32)?
                .mul_or_zero(weight.slice((Index::Ellipsis, Index::NewAxis)))
        })?;
        sum.transpose(1, 2)?.reshape([&[batch, channels], places].concat())
    })
}

fn affine_grid(node: &mut Setup) -> Result<Operator> {
    let aligns = node.flag("align_corners", false)?;
    plain(move |call| {
        let (matrices, shape) = (call.tensor(0)?, shape_of(&call.ints(1)?)?);
        let (&[batch, _], lengths) = shape.split_first_chunk().ok_or_else(|| error!("{shape:?} is no image's size"))?;
        ensure!(matrices.shape() == [batch, lengths.len(), lengths.len() + 1], "{matrices:?} does not fit {shape:?}");
        let mut coordinates = vec![Tensor::full(lengths, 1.0)?];
        for (axis, &len) in lengths.iter().enumerate() {
            call.pass.afford(len)?;
            let at = |index: usize| match aligns {
                true => 2.0 * index as f32 / (len - 1).max(1) as f32 - 1.0,
                false => (2 * index + 1) as f32 / len as f32 - 1.0,
            };
            let line =
                Tensor::new(&try_collect((0..len).map(at))?, &[vec![len], vec![1; lengths.len() - axis - 1]].concat())?;
            coordinates.insert(0, line.broadcast_to(lengths)?);
        }
        let points =
            Tensor::stack(&coordinates.iter().collect::<Vec<_>>(), -1)?.reshape([-1, coordinates.len() as isize])?;
        points.matmul(&matrices.transpose(1, 2)?)?.reshape([&[batch], lengths, &[lengths.len()]].concat())
    })
}
