//! Boxes around objects, and the distinct elements of a tensor. Their results' shapes depend on values.

use std::cmp::Ordering;

use super::Entry;
use super::create::vector;
use crate::error::Result;
use crate::lazy::{DType, Tensor};
use crate::onnx::call::{Call, Operator, plain, several, single};
use crate::onnx::setup::Setup;
use crate::onnx::small::Numbers;
use crate::onnx::value::Value;

pub const OPERATORS: &[Entry] =
    &[("NonMaxSuppression", 2..=5, suppression), ("RoiAlign", 3..=3, roi_align), ("Unique", 1..=1, unique)];

/// The least and the greatest coordinate along both axes.
type Extent = [[f32; 2]; 2];

fn overlap(a: &Extent, b: &Extent) -> f32 {
    let area = |[down, across]: &Extent| (down[1] - down[0]) * (across[1] - across[0]);
    let shared: f32 = a.iter().zip(b).map(|(a, b)| (a[1].min(b[1]) - a[0].max(b[0])).max(0.0)).product();
    shared / (area(a) + area(b) - shared)
}

fn suppression(node: &mut Setup) -> Result<Operator> {
    let is_centred = node.flag("center_point_box", false)?;
    single(move |call| {
        let (boxes, scores) = (call.value(0)?, call.value(1)?);
        let &[batch, classes, count] = scores.shape() else { bail!("{scores:?} must be [batch, classes, boxes]") };
        ensure!(boxes.shape() == [batch, count, 4], "{boxes:?} must be [{batch}, {count}, 4]");
        let most = call.maybe_int(2)?.unwrap_or(0).max(0) as usize;
        let [limit, floor] = [3, 4].map(|index| call.maybe(index).map(|_| call.float(index)).transpose());
        let (limit, floor) = (limit?.unwrap_or(0.0), floor?.unwrap_or(f32::NEG_INFINITY));
        call.pass.afford(scores.elements().saturating_mul(if call.pass.is_loading() { count } else { 1 }))?;
        let extent = |corners: &[f32; 4]| {
            [0, 1].map(|axis| match (corners[axis], corners[axis + 2]) {
                (centre, len) if is_centred => [centre - len / 2.0, centre + len / 2.0],
                (a, b) => [a.min(b), a.max(b)],
            })
        };
        let extents: Vec<Extent> = boxes.floats()?.as_chunks().0.iter().map(extent).collect();
        let mut chosen = Vec::new();
        for (row, scores) in scores.floats()?.chunks(count.max(1)).enumerate() {
            let (image, mut kept) = (row / classes, Vec::<usize>::new());
            let (extents, mut order) =
                (&extents[image * count..], Vec::from_iter((0..count).filter(|&at| scores[at] > floor)));
            order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            for at in order {
                if kept.len() < most && !kept.iter().any(|&other| overlap(&extents[at], &extents[other]) > limit) {
                    kept.push(at);
                    chosen.extend([image, row % classes, at]);
                }
            }
        }
        Ok(Tensor::new(&chosen, &[chosen.len() / 3, 3])?.into())
    })
}

/// The matrix that averages the samples of each of `bins` from `start` on, along an axis of `len`.
fn bin_weights(call: &Call, [start, extent]: [f32; 2], bins: usize, samples: usize, len: usize) -> Result<Vec<f32>> {
    let (width, last) = (extent / bins as f32, len.saturating_sub(1));
    let samples = if samples > 0 { samples } else { width.ceil() as usize };
    call.pass.afford(bins.saturating_mul(samples.max(len)).saturating_mul(1 << 8))?;
    let mut weights = vec![0.0; bins * len];
    for (bin, row) in weights.chunks_mut(len.max(1)).enumerate() {
        let points = (0..samples).map(|at| start + bin as f32 * width + (at as f32 + 0.5) * width / samples as f32);
        for point in
            points.filter(|point| (-1.0..=len as f32).contains(point)).map(|point| point.clamp(0.0, last as f32))
        {
            let below = (point as usize).min(last);
            row[below] += (1.0 - point.fract()) / samples as f32;
            row[last.min(below + 1)] += point.fract() / samples as f32;
        }
    }
    Ok(weights)
}

fn roi_align(node: &mut Setup) -> Result<Operator> {
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let is_shifted = node.opset >= 16 && node.choice("coordinate_transformation_mode", &modes)?;
    node.choice("mode", &[("avg", ())])?;
    let bins = [node.count("output_height", Some(1))?, node.count("output_width", Some(1))?];
    let (samples, scale) = (node.int("sampling_ratio", 0)?.max(0) as usize, node.float("spatial_scale", 1.0)?);
    plain(move |call| {
        let (x, regions, images) = (call.tensor(0)?, call.value(1)?, call.value(2)?.ints()?);
        let &[_, channels, height, width] = x.shape() else { bail!("{x:?} must have four axes") };
        ensure!(regions.shape() == [images.len(), 4], "{regions:?} must have four numbers for each index");
        let mut parts = vec![Tensor::zeros(&[0, channels, bins[0], bins[1]])?];
        for (corners, image) in regions.floats()?.as_chunks::<4>().0.iter().zip(images) {
            // Only the lines that the region covers take part.
            let side = |axis: usize, len: usize| {
                let [start, end] =
                    [1 - axis, 3 - axis].map(|at| corners[at] * scale - if is_shifted { 0.5 } else { 0.0 });
                let extent = if is_shifted { end - start } else { (end - start).max(1.0) };
                let weights =
                    Tensor::new(&bin_weights(call, [start, extent], bins[axis], samples, len)?, &[bins[axis], len])?;
                let first = (start.min(start + extent) as usize).min(len.saturating_sub(1));
                let lines = first..(start.max(start + extent) as usize).saturating_add(2).clamp(first, len);
                weights.narrow(1, lines.clone()).map(|weights| (weights, lines))
            };
            let ((down, rows), (across, columns)) = (side(0, height)?, side(1, width)?);
            let image = usize::try_from(image).unwrap_or(usize::MAX);
            let part = x.slice((image, .., rows, columns))?;
            parts.push(down.matmul(&part.matmul(&across.transpose(0, 1)?)?)?.expand_dims(0)?);
        }
        Tensor::concatenate(&parts.iter().collect::<Vec<_>>(), 0)
    })
}

fn unique(node: &mut Setup) -> Result<Operator> {
    let (listed, is_sorted) = (node.maybe_int("axis")?, node.flag("sorted", true)?);
    several(4, move |call| {
        let x = call.value(0)?;
        let x = if listed.is_some() { x.clone() } else { x.reshaped(&[x.elements()])? };
        let axis = x.axis(listed.unwrap_or(0))?;
        let order: Vec<_> =
            [axis].into_iter().chain((0..x.axes()).filter(|&at| at != axis)).map(|at| at as isize).collect();
        let (slices, count) = (Value::typed(x.tensor()?.permute(&order)?, x.dtype())?, x.shape()[axis]);
        call.pass.afford(count)?;
        let (numbers, width) = (slices.numbers()?, x.elements() / count.max(1));
        let compare = |a: usize, b: usize| {
            let [a, b] = [a, b].map(|slice| slice * width..(slice + 1) * width);
            match &*numbers {
                Numbers::Ints(all) => all[a].cmp(&all[b]),
                // Adding zero makes both zeros the same.
                Numbers::Floats(all) => {
                    let orders = all[a].iter().zip(&all[b]).map(|(a, b)| (a + 0.0).total_cmp(&(b + 0.0)));
                    orders.fold(Ordering::Equal, Ordering::then)
                }
            }
        };
        let mut ranked: Vec<_> = (0..count).collect();
        ranked.sort_by(|&a, &b| compare(a, b));
        let mut groups: Vec<_> = ranked.chunk_by(|&a, &b| compare(a, b).is_eq()).collect();
        if !is_sorted {
            groups.sort_by_key(|group| group[0]);
        }
        let mut inverse = vec![0; count];
        (0..).zip(&groups).for_each(|(index, group)| group.iter().for_each(|&member| inverse[member] = index));
        let [firsts, sizes] = [|group: &[usize]| group[0], <[usize]>::len]
            .map(|of| groups.iter().map(|group| of(group) as i64).collect());
        let [firsts, inverse, sizes] = [firsts, inverse, sizes].map(|list| vector(DType::I64, Numbers::Ints(list)));
        let firsts = firsts?;
        Ok(vec![Value::typed(x.tensor()?.take(firsts.tensor()?, axis as isize)?, x.dtype())?, firsts, inverse?, sizes?])
    })
}
