//! Normalizes groups of planes.

use super::rows::Moments;
use super::{COST, Groups};
use crate::error::Result;
use crate::kernel::{Epilogue, Exec, Node, Scratch, Source, View, ViewMut};
use crate::sys::memory::try_collect;
use crate::tensor::TensorRef;

/// A group's statistics are merged from pieces of this many elements, which stay in L1 between their two passes.
const PIECE: usize = 4096;
/// With this many groups, each is left to one thread, which finds it in its cache for the second pass.
const MANY_GROUPS: usize = 16;

/// Changes results while they are in the cache. It also gets the number of the first.
type Then<'a> = &'a (dyn Fn(usize, &mut [f32]) -> Result<()> + Sync);

pub(super) fn run(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let params = node.params::<Groups>();
    let together = params.channels(node.tensor())?;
    exec.for_planes(dst, [node.matching_src(0)?], together, |output, [input]| {
        normalize_groups(exec, input, together, params.eps, output, &|_, _| Ok(()))
    })
}

/// Runs a `GROUP_NORM` node in one piece. The `output` and the epilogue's terms have a row for each plane.
pub fn run_with(exec: &Exec, node: TensorRef, input: View, output: ViewMut, epilogue: &Epilogue) -> Result<()> {
    let (params, planes) = (node.params::<Groups>(), output.shape());
    let output = output.reshaped(input.shape()).ok_or_else(|| error!("the result must have the source's shape"))?;
    let then = |first: usize, values: &mut [f32]| epilogue.apply_from(planes, first, values);
    normalize_groups(exec, input.into(), params.channels(node)?, params.eps, output, &then)
}

/// A group is `together` planes, or what is left of an image.
fn normalize_groups(exec: &Exec, input: Source, together: usize, eps: f32, output: ViewMut, then: Then) -> Result<()> {
    let ([width, height, channels, _], input) = (output.shape(), exec.read::<f32>(input)?);
    let (group_len, image_len) = (width * height * together, width * height * channels);
    exec.write::<f32>(output, |output| {
        let images = (0..).step_by(image_len).zip(output.chunks_mut(image_len));
        let groups =
            try_collect(images.flat_map(|(first, y)| (first..).step_by(group_len).zip(y.chunks_mut(group_len))))?;
        let input = &*input;
        let normalize = |exec: &Exec, (first, y): (usize, &mut [f32])| {
            normalize_group(exec, &input[first..][..y.len()], eps, y, &|offset, y| then(first + offset, y))
        };
        if groups.len() < MANY_GROUPS && group_len > MANY_GROUPS * PIECE {
            return groups.into_iter().try_for_each(|group| normalize(exec, group));
        }
        let reference = exec.is_reference();
        exec.workers.for_items(groups.into_iter(), group_len * COST, |group| normalize(&Exec::serial(reference), group))
    })
}

fn normalize_group(exec: &Exec, x: &[f32], eps: f32, y: &mut [f32], then: Then) -> Result<()> {
    let mut pieces = Scratch::<Moments>::new(x.len().div_ceil(PIECE))?;
    exec.workers.for_chunks(&mut pieces, 1, PIECE, |first, pieces| {
        pieces.iter_mut().zip(x[first * PIECE..].chunks(PIECE)).for_each(|(piece, x)| *piece = Moments::of(x, eps));
        Ok(())
    })?;
    let whole = pieces[1..].iter().fold(pieces[0], |whole, &piece| whole.merged(piece));
    exec.workers.for_chunks(y, PIECE, PIECE, |first, y| {
        for (start, y) in (first * PIECE..).step_by(PIECE).zip(y.chunks_mut(PIECE)) {
            whole.standardize(&x[start..], eps, y);
            then(start, y)?;
        }
        Ok(())
    })
}
