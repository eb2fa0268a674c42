//! Interpolation to another size.

use super::Entry;
use super::slices::named_axes;
use crate::error::Result;
use crate::lazy::Tensor;
use crate::onnx::call::{Call, Operator, plain};
use crate::onnx::setup::Setup;
use crate::onnx::stored::shape_of;
use crate::sys::memory::try_collect;

pub const OPERATORS: &[Entry] = &[("Resize", 1..=4, resize), ("Upsample", 1..=2, resize)];

#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Nearest,
    Linear,
    Cubic,
}

/// How a new position maps to the old axis.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    HalfPixel,
    Symmetric,
    PyTorch,
    Corners,
    Asymmetric,
    OldTensorFlow,
    Crop,
}

type Rounding = fn(f32) -> f32;

struct Resize {
    filter: Filter,
    mapping: Mapping,
    /// Before opset 11 there is none, and it depends on the scale.
    rounding: Option<Rounding>,
    cubic: f32,
    is_antialiased: bool,
    excludes_outside: bool,
    outside: f32,
}

/// What happens to one axis.
#[derive(Clone, Copy)]
struct Change {
    axis: usize,
    old: usize,
    new: usize,
    scale: f32,
    region: [f32; 2],
}

/// Keys' cubic filter.
fn cubic(distance: f32, a: f32) -> f32 {
    match distance.abs() {
        d @ ..1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
        d @ ..2.0 => (((d - 5.0) * d + 8.0) * d - 4.0) * a,
        _ => 0.0,
    }
}

impl Resize {
    /// In F32, as other runtimes have it: the nearest element depends on the last bit.
    fn source(&self, at: usize, Change { old, new, scale, region: [start, end], .. }: Change) -> f32 {
        let (at, last, is_single) = (at as f32, (old - 1) as f32, new == 1);
        match self.mapping {
            Mapping::PyTorch | Mapping::Corners if is_single => 0.0,
            Mapping::HalfPixel | Mapping::PyTorch => (at + 0.5) / scale - 0.5,
            Mapping::Symmetric => {
                old as f32 / 2.0 * (1.0 - new as f32 / (scale * old as f32)) + (at + 0.5) / scale - 0.5
            }
            Mapping::Corners => at * last / (new - 1) as f32,
            Mapping::Asymmetric => at / scale,
            Mapping::OldTensorFlow => (at + 0.5) / scale,
            Mapping::Crop if is_single => 0.5 * (start + end) * last,
            Mapping::Crop => start * last + at * (end - start) * last / (new - 1) as f32,
        }
    }

    fn taps(&self, at: usize, change: Change) -> Vec<(usize, f32)> {
        let (centre, last) = (self.source(at, change), change.old as i64 - 1);
        let inside = |position: i64| position.clamp(0, last) as usize;
        if self.filter == Filter::Nearest {
            let round = self.rounding.unwrap_or(if change.scale < 1.0 { f32::ceil } else { f32::floor });
            return vec![(inside(round(centre) as i64), 1.0)];
        }
        let sharpness = if self.is_antialiased { change.scale.min(1.0) } else { 1.0 };
        let reach =
            ((if self.filter == Filter::Cubic { 2.0 } else { 1.0 } / sharpness).ceil() as i64).min(4 * last + 4);
        let (below, fraction) = (centre.floor().clamp(-1e12, 1e12) as i64, centre - centre.floor());
        let weight = |offset: i64| match (offset as f32 - fraction) * sharpness {
            distance if self.filter == Filter::Cubic => cubic(distance, self.cubic),
            distance => (1.0 - distance.abs()).max(0.0),
        };
        let near =
            (1 - reach..=reach).filter(|offset| !self.excludes_outside || (0..=last).contains(&(below + offset)));
        let mut taps: Vec<_> = near.map(|offset| (inside(below + offset), weight(offset))).collect();
        if self.is_antialiased || self.excludes_outside {
            let total: f32 = taps.iter().map(|(_, weight)| weight).sum();
            taps.iter_mut().for_each(|(_, weight)| *weight /= total);
        }
        taps.retain(|(_, weight)| *weight != 0.0);
        taps
    }

    fn apply(&self, x: Tensor, change: Change) -> Result<Tensor> {
        let Change { axis, old, new, .. } = change;
        let taps = try_collect((0..new).map(|at| self.taps(at, change)))?;
        let times = new / old;
        let repeats = new > 0 && new.is_multiple_of(old) && (0..new).all(|at| taps[at] == [(at / times, 1.0)]);
        match times {
            1 if repeats => Ok(x),
            _ if repeats => x.repeat(times, axis as isize),
            _ => x.resampled(axis as isize, &taps),
        }
    }

    fn cropped(&self, x: Tensor, change: Change) -> Result<Tensor> {
        let is_inside = |at| (0.0..=(change.old - 1) as f32).contains(&self.source(at, change));
        let shape = [vec![change.new], vec![1; x.axes() - change.axis - 1]].concat();
        Tensor::new(&try_collect((0..change.new).map(is_inside))?, &shape)?.select(x, self.outside)
    }
}

/// The new length and the scale for each of the old lengths, of which none is 0.
fn targets(
    call: &Call,
    old: &[usize],
    scales: Vec<f32>,
    policy: Option<fn(f32, f32) -> f32>,
) -> Result<Vec<(usize, f32)>> {
    let sizes = shape_of(&call.ints_or(3, &None)?.unwrap_or_default())?;
    let fits = [[old.len(), 0], [0, old.len()]].contains(&[scales.len(), sizes.len()]);
    ensure!(fits, "it needs either scales or sizes, one for each of {old:?}");
    ensure!(scales.iter().all(|&scale| scale > 0.0), "the scales {scales:?} must be above 0");
    let ratios = sizes.iter().zip(old).map(|(&new, &old)| new as f32 / old as f32);
    Ok(match policy.and_then(|choose| ratios.clone().reduce(choose)) {
        Some(scale) => old.iter().map(|&len| ((len as f32 * scale).round() as usize, scale)).collect(),
        None if scales.is_empty() => sizes.iter().copied().zip(ratios).collect(),
        None => old
            .iter()
            .zip(scales)
            .map(|(&len, scale)| (if scale == 1.0 { len } else { (len as f32 * scale) as usize }, scale))
            .collect(),
    })
}

fn resize(node: &mut Setup) -> Result<Operator> {
    use Mapping::*;
    let is_old = node.opset < 11 || node.kind == "Upsample";
    let filters = [("nearest", Filter::Nearest), ("linear", Filter::Linear), ("cubic", Filter::Cubic)];
    let mappings = [
        ("half_pixel", HalfPixel),
        ("half_pixel_symmetric", Symmetric),
        ("pytorch_half_pixel", PyTorch),
        ("align_corners", Corners),
        ("asymmetric", Asymmetric),
        ("tf_half_pixel_for_nn", OldTensorFlow),
        ("tf_crop_and_resize", Crop),
    ];
    let roundings: [(_, Rounding); 4] = [
        ("round_prefer_floor", |x| (x - 0.5).ceil()),
        ("round_prefer_ceil", |x| (x + 0.5).floor()),
        ("floor", f32::floor),
        ("ceil", f32::ceil),
    ];
    let how = Resize {
        filter: node.choice("mode", &filters)?,
        mapping: if is_old { Asymmetric } else { node.choice("coordinate_transformation_mode", &mappings)? },
        rounding: if is_old { None } else { Some(node.choice("nearest_mode", &roundings)?) },
        cubic: node.float("cubic_coeff_a", -0.75)?,
        is_antialiased: node.flag("antialias", false)?,
        excludes_outside: node.flag("exclude_outside", false)?,
        outside: node.float("extrapolation_value", 0.0)?,
    };
    let policies =
        [("stretch", None), ("not_larger", Some(f32::min as fn(_, _) -> _)), ("not_smaller", Some(f32::max))];
    let (policy, listed, fixed) =
        (node.choice("keep_aspect_ratio_policy", &policies)?, node.ints("axes")?, node.floats("scales")?);
    plain(move |call| {
        let (x, index) = (call.value(0)?, if is_old { 1 } else { 2 });
        let axes = named_axes(x, listed.clone(), x.axes())?;
        let scales = call.maybe(index).map_or_else(|| Ok(fixed.clone().unwrap_or_default()), |_| call.floats(index))?;
        let old: Vec<_> = axes.iter().map(|&axis| x.shape()[axis]).collect();
        let region =
            if how.mapping == Crop { call.floats(1)? } else { [vec![0.0; axes.len()], vec![1.0; axes.len()]].concat() };
        ensure!(
            region.len() == 2 * axes.len(),
            "the roi {region:?} must have two numbers for each of the axes {axes:?}"
        );
        let mut changes = Vec::new();
        for (at, (new, scale)) in targets(call, &old, scales, policy)?.into_iter().enumerate() {
            call.pass.afford(new)?;
            ensure!(old[at] > 0 || new == 0, "an empty axis of {x:?} cannot be resized");
            let region = [region[at], region[axes.len() + at]];
            let is_kept = new == old[at] && (new == 0 || scale == 1.0 && region == [0.0, 1.0]);
            changes.extend((!is_kept).then_some(Change { axis: axes[at], old: old[at], new, scale, region }));
        }
        // As in ONNX Runtime and PyTorch, scales that change no length change nothing.
        if how.mapping != Crop && changes.iter().all(|change| change.new == change.old) {
            changes.clear();
        }
        // The last axis is the slowest to gather along, so it comes while the tensor is smallest.
        changes.sort_by_key(|change| if change.new > change.old { 16 - change.axis } else { change.axis });
        let resized = changes.iter().try_fold(x.tensor()?.clone(), |x, &change| how.apply(x, change))?;
        let rounds = how.is_antialiased && !x.dtype().is_real() && resized.dtype().is_real();
        let resized = if rounds { resized.round()? } else { resized };
        changes.iter().filter(|_| how.mapping == Crop).try_fold(resized, |x, &change| how.cropped(x, change))
    })
}
