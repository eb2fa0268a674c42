//! How the window of a convolution or a pooling moves.

use crate::error::Result;
use crate::lazy::{Index, Operand, Sliding, Tensor};
use crate::onnx::setup::Setup;

/// Of a window whose taps are computed one by one.
const MOST_TAPS: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq)]
pub enum Padding {
    Listed,
    None,
    /// As much as keeps the length, before the stride. An odd element goes to the end, or else to the start.
    Same {
        at_end: bool,
    },
}

pub struct Window {
    pub size: Option<Vec<usize>>,
    pub padding: Padding,
    pads: Option<Vec<usize>>,
    strides: Option<Vec<usize>>,
    dilations: Option<Vec<usize>>,
}

pub fn numbers(node: &mut Setup, name: &str, least: i64) -> Result<Option<Vec<usize>>> {
    let Some(numbers) = node.ints(name)? else { return Ok(None) };
    let is_sound = numbers.iter().all(|number| (least..1 << 31).contains(number));
    ensure!(is_sound, BadFile: "the {name} {numbers:?} must be at least {least}, and below 2^31");
    Ok(Some(numbers.into_iter().map(|number| number as usize).collect()))
}

/// A list that has so many numbers, or else as many of the default.
pub fn for_each_axis(name: &str, list: &Option<Vec<usize>>, len: usize, default: usize) -> Result<Vec<usize>> {
    let list = list.clone().unwrap_or_else(|| vec![default; len]);
    ensure!(list.len() == len, "the {name} {list:?} must be {len} numbers");
    Ok(list)
}

pub fn check_taps(size: &[usize]) -> Result<()> {
    let taps = size.iter().fold(1usize, |taps, &len| taps.saturating_mul(len));
    ensure!(taps <= MOST_TAPS, OutOfRange: "the window {size:?} has more than {MOST_TAPS} elements");
    Ok(())
}

/// The distance from a window's first element to past its last.
pub fn reach(sliding: &Sliding, taps: usize) -> isize {
    (taps as isize - 1) * sliding.dilation as isize + 1
}

/// The places of a window along an axis of `len`.
pub fn places(sliding: &Sliding, taps: usize, len: usize) -> Result<usize> {
    let room = len as isize + sliding.padding[0] + sliding.padding[1] - reach(sliding, taps);
    ensure!(room >= 0, "a window that spans {} does not fit in {len}", reach(sliding, taps));
    Ok(room as usize / sliding.stride + 1)
}

pub fn halves(total: isize, at_end: bool) -> [isize; 2] {
    let less = total.div_euclid(2);
    if at_end { [less, total - less] } else { [total - less, less] }
}

/// The axes after the batch and the channels.
pub fn spatial(x: &Tensor) -> Result<&[usize]> {
    x.shape().get(2..).filter(|axes| !axes.is_empty()).ok_or_else(|| error!("{x:?} must have at least three axes"))
}

impl Window {
    pub fn new(node: &mut Setup) -> Result<Self> {
        let same = |at_end| Padding::Same { at_end };
        let paddings = [
            ("NOTSET", Padding::Listed),
            ("", Padding::Listed),
            ("VALID", Padding::None),
            ("SAME_UPPER", same(true)),
            ("SAME_LOWER", same(false)),
        ];
        let (padding, pads) = (node.choice("auto_pad", &paddings)?, numbers(node, "pads", 0)?);
        let agree = padding == Padding::Listed || pads.iter().flatten().all(|&pad| pad == 0);
        ensure!(agree, BadFile: "it has both auto_pad and pads");
        let (size, strides) = (numbers(node, "kernel_shape", 1)?, numbers(node, "strides", 1)?);
        Ok(Self { size, padding, pads, strides, dilations: numbers(node, "dilations", 1)? })
    }

    pub fn is_dilated(&self) -> bool {
        self.dilations.iter().flatten().any(|&dilation| dilation > 1)
    }

    /// For a window of `size`, with only the padding that is listed.
    pub fn listed(&self, size: &[usize]) -> Result<Vec<Sliding>> {
        ensure!(self.size.as_ref().is_none_or(|own| own == size), "its kernel_shape is not the weight's {size:?}");
        let (axes, pads) = (size.len(), for_each_axis("pads", &self.pads, 2 * size.len(), 0)?);
        let strides = for_each_axis("strides", &self.strides, axes, 1)?;
        let dilations = for_each_axis("dilations", &self.dilations, axes, 1)?;
        let padding = |axis: usize| [pads[axis] as isize, pads[axes + axis] as isize];
        Ok((0..axes)
            .map(|axis| Sliding { stride: strides[axis], padding: padding(axis), dilation: dilations[axis] })
            .collect())
    }

    /// For a window of `size` over axes of these lengths.
    pub fn slidings(&self, lengths: &[usize], size: &[usize]) -> Result<Vec<Sliding>> {
        ensure!(lengths.len() == size.len(), "the window {size:?} does not have the axes of {lengths:?}");
        let mut slidings = self.listed(size)?;
        if let Padding::Same { at_end } = self.padding {
            for (sliding, (&len, &taps)) in slidings.iter_mut().zip(lengths.iter().zip(size)) {
                let last = (len.div_ceil(sliding.stride) as isize - 1) * sliding.stride as isize;
                sliding.padding = halves((last + reach(sliding, taps) - len as isize).max(0), at_end);
            }
        }
        Ok(slidings)
    }
}

/// For each element of the window, in order, what it sees of the last axes of `x` at all of its places.
pub fn taps(x: &Tensor, size: &[usize], slidings: &[Sliding], filler: impl Operand) -> Result<Vec<Tensor>> {
    check_taps(size)?;
    let mut views = vec![x.pad(&slidings.iter().map(|sliding| sliding.padding).collect::<Vec<_>>(), filler)?];
    for (axis, (&taps, sliding)) in (x.axes() - size.len()..).zip(size.iter().zip(slidings)) {
        let span = ((places(sliding, taps, x.shape()[axis])? - 1) * sliding.stride + 1) as i64;
        let seen = |view: &Tensor, tap: usize| {
            let start = (tap * sliding.dilation) as i64;
            let range = Index::Range(Some(start), Some(start + span), sliding.stride as i64);
            view.slice([vec![Index::from(..); axis], vec![range]].concat())
        };
        views = views.iter().flat_map(|view| (0..taps).map(|tap| seen(view, tap))).collect::<Result<_>>()?;
    }
    Ok(views)
}
