//! What a view of a split tensor holds on each member.

#![forbid(unsafe_code)]

use super::MAX_MEMBERS;
use super::placement::{ByteMap, Placement};
use super::stripes::{Run, Stripes};
use crate::tensor::Layout;

/// A view's placement, and for each member with a part, that part's layout and its offset in the member's storage.
pub type Located = (Placement, [Option<(Layout, usize)>; MAX_MEMBERS]);

/// The indices along the cut that one member owns, and where it stores them.
#[derive(Clone, Copy)]
struct Progression {
    first: usize,
    last: usize,
    step: Option<usize>,
    count: usize,
}

impl Progression {
    /// Adds `more`, unless the whole would then be unevenly spaced.
    fn extended(self, more: Self) -> Option<Self> {
        let step = Some(more.first.checked_sub(self.last)?);
        let even = [self.step, more.step].iter().all(|known| known.is_none() || *known == step);
        even.then_some(Self { last: more.last, step, count: self.count + more.count, ..self })
    }
}

/// Finds the parts of a non-empty view that starts at byte `offset` of a tensor. `None` if the owners vary along more
/// than one of its dimensions, or a member's part has no constant strides.
pub fn locate(view: Layout, offset: usize, map: &ByteMap) -> Option<Located> {
    let section = map.0.iter().find(|section| section.start <= offset && offset + view.span() <= section.end)?;
    let (stripes, start) = (&section.stripes, offset - section.start);
    let (shape, strides) = (view.block_shape(), view.strides);

    // A step of whole periods never changes the owner. Of the other dimensions, only the widest may.
    let is_periodic = |dim: usize| strides[dim].is_multiple_of(stripes.period());
    let inner = (0..4).filter(|&dim| shape[dim] > 1 && !is_periodic(dim));
    let axis = inner.clone().max_by_key(|&dim| strides[dim]);
    let below = inner.filter(|&dim| Some(dim) != axis).map(|dim| (shape[dim] - 1) * strides[dim]);
    let extent = view.dtype.block_bytes() + below.sum::<usize>();
    let (len, stride) = axis.map_or((1, extent), |axis| (shape[axis], strides[axis]));

    let (mut runs, mut parts, mut index) = (Vec::new(), [None::<Progression>; MAX_MEMBERS], 0);
    while index < len {
        let Run { member, len: room } = stripes.run_at(start + index * stride);
        let count = (room.checked_sub(extent)? / stride + 1).min(len - index);
        let first = map.offset_on(member, offset + index * stride);
        let more =
            Progression { first, last: first + (count - 1) * stride, step: (count > 1).then_some(stride), count };
        parts[member] = Some(parts[member].map_or(Some(more), |part| part.extended(more))?);
        runs.push(Run { member, len: if axis == Some(0) { count * view.dtype.block_len() } else { count } });
        index += count;
    }

    let placement = Placement::along(axis.unwrap_or(0), Stripes::new(runs));
    let part_on = |member: usize| {
        let (part, mut layout) = (parts[member]?, view);
        let step = part.step.unwrap_or(stride);
        for dim in 0..4 {
            if Some(dim) == axis {
                layout.shape[dim] = view.shape[dim] / len * part.count;
                layout.strides[dim] = step;
            } else if is_periodic(dim) {
                layout.strides[dim] = stripes.owned_before(member, strides[dim]);
            } else if shape[dim] == 1 && axis.is_some() && strides[dim] >= stride * len {
                // Never stepped over, but kernels expect it to follow the dimensions before it.
                layout.strides[dim] = step * part.count;
            }
        }
        Some((layout, part.first))
    };
    Some((placement, std::array::from_fn(part_on)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::Type;

    fn offsets(layout: Layout, start: usize) -> Vec<usize> {
        layout.ordered_runs().flat_map(|(offset, len)| (offset..offset + len).map(move |byte| start + byte)).collect()
    }

    /// Deals out the bytes one by one, and checks that each member's view finds exactly those of its elements.
    #[test]
    fn located_views_hold_the_right_elements() {
        let (mut random, mut split) = (fastrand::Rng::with_seed(3), 0);
        for _ in 0..3000 {
            let runs: Vec<_> =
                (0..random.usize(2..6)).map(|i| Run { member: i % 3, len: 2 * random.usize(1..4) }).collect();
            let owners: Vec<_> = runs.iter().flat_map(|run| vec![run.member; run.len]).collect();
            let whole = Layout::packed(Type::I8, [owners.len(), 12, 1, 1]);
            let map = Placement::along(0, Stripes::new(runs)).byte_map(whole).unwrap();
            let mut pick = || {
                let stride = random.choice([1, 2, 4, owners.len(), 2 * owners.len()]).unwrap();
                (random.usize(1..5), stride)
            };
            let dims = [pick(), pick(), pick(), (1, 1)];
            let view = Layout { dtype: Type::I8, shape: dims.map(|dim| dim.0), strides: dims.map(|dim| dim.1) };
            let start = random.usize(..owners.len());
            let Some((placement, parts)) = locate(view, start, &map) else { continue };
            split += usize::from(matches!(placement, Placement::Split(_)));
            for member in 0..3 {
                let is_own = |byte: &usize| owners[byte % owners.len()] == member;
                let stored: Vec<_> = (0..whole.span()).filter(is_own).collect();
                let found = parts[member].map_or(vec![], |(layout, start)| offsets(layout, start));
                let expected: Vec<_> = offsets(view, start).into_iter().filter(is_own).collect();
                assert_eq!(found.iter().map(|&byte| stored[byte]).collect::<Vec<_>>(), expected, "{view} at {start}");
                assert_eq!(placement.includes(member), !expected.is_empty());
            }
        }
        assert!(split > 200, "{split}");
    }
}
