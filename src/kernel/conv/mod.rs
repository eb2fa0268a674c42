//! Convolutions that never unfold a whole image, and what may be applied to their sums before they are written.

mod depthwise;
mod direct;
mod finish;
mod flat;
mod taps;
#[cfg(test)]
mod tests;
mod winograd;

pub use self::depthwise::{depthwise, largest, takes_planes};
pub use self::finish::takes_terms;

use std::ops::Range;

use self::finish::Output;
use super::sliding::Window;
use super::{Epilogue, Exec, View, ViewMut};
use crate::error::Result;

/// Keeps the table of a few vectors of places small.
const MOST_TAPS: usize = 1024;

/// A thread with fewer places of a plane would share too many cache lines with its neighbours.
const FEWEST_SHARED: usize = 256;

/// Contiguous planes, and the window that slides over each.
#[derive(Clone, Copy)]
pub struct Images<'a> {
    pub window: &'a Window,
    pub planes: &'a [f32],
    /// Whether each element is rounded to F16 as it is read.
    pub rounds: bool,
}

/// Whether threads share out the places rather than the channels. The engines agree on this, so that a thread mostly reads
/// what it has written itself.
fn shares_places(places: usize, images: usize, threads: usize) -> bool {
    places * images >= FEWEST_SHARED * threads
}

/// Part `index` of `0..items` in `parts` ranges, with the longer ones spread evenly.
fn part_of(items: usize, parts: usize, index: usize) -> Range<usize> {
    index * items / parts..(index + 1) * items / parts
}

/// Whether the engines take this window.
pub fn takes(window: &Window) -> bool {
    window.taps() <= MOST_TAPS && (1..=i32::MAX as usize).contains(&window.elements())
}

/// Whether the engines can write `output` where it lies.
pub fn writes(output: super::RawView) -> bool {
    output.has_plain_rows() && !output.layout.may_overlap_itself()
}

/// `kernel` is `[taps * channels, filters]`, of any type, and `output` is `[places, filters, images]`.
pub fn convolve(exec: &Exec, images: Images, kernel: View, output: ViewMut, epilogue: &Epilogue) -> Result<()> {
    let (window, [depth, filters, ..], count) = (images.window, kernel.shape(), output.shape()[2]);
    assert!(takes(window) && output.shape() == [window.places(), filters, count, 1]);
    assert!(depth.is_multiple_of(window.taps()) && depth > 0);
    assert!(images.planes.len() == count * (depth / window.taps()) * window.elements());
    if output.layout.is_empty() {
        return Ok(());
    }
    let output = Output::new(output, epilogue);
    if winograd::pays(window, depth / window.taps(), filters, count) {
        return winograd::run(exec, images, kernel, &output);
    }
    direct::run(exec, images, kernel, &output)
}
