//! The tensors that stand for one tensor on the members.

use super::geometry::locate;
use super::placement::{Cut, Placement};
use crate::backend::{Buffer, init_view};
use crate::error::Result;
use crate::tensor::{Context, Layout, TensorFlag, TensorRef};

pub struct Shards {
    pub placement: Placement,
    /// Whether the client asked for the rows to be split, even if one member got all of each.
    pub splits_rows: bool,
    tensors: Vec<Option<TensorRef>>,
    _arena: Context,
}

// SAFETY: the arena is not touched again until it is dropped, and the rest is `Send` and `Sync`.
unsafe impl Send for Shards {}
// SAFETY: as above.
unsafe impl Sync for Shards {}

impl Shards {
    /// `make` gives the shard of each member that has one; it takes the name and flags of `whole`.
    fn new(
        whole: TensorRef,
        placement: Placement,
        members: usize,
        make: impl Fn(&Context, usize) -> Result<Option<TensorRef>>,
    ) -> Result<Self> {
        let arena = Context::new(members * Context::TENSOR_OVERHEAD, true)?;
        let tensors: Vec<_> = (0..members).map(|member| make(&arena, member)).collect::<Result<_>>()?;
        for shard in tensors.iter().flatten() {
            shard.set_name(whole.name().as_bytes());
            shard.set_flags(whole.flags() & !(TensorFlag::Compute as i32));
        }
        Ok(Self { placement, splits_rows: false, tensors, _arena: arena })
    }

    /// Leaves that have no memory yet.
    pub fn unplaced(whole: TensorRef, placement: Placement, members: usize) -> Result<Self> {
        Self::new(whole, placement.clone(), members, |arena, member| {
            placement.layout_on(member, whole.layout()).map(|layout| arena.new_unplaced(layout)).transpose()
        })
    }

    pub fn on(&self, member: usize) -> Option<TensorRef> {
        self.tensors[member]
    }

    /// The members that have a shard, and their shards.
    pub fn iter(&self) -> impl Iterator<Item = (usize, TensorRef)> {
        self.tensors.iter().enumerate().filter_map(|(member, shard)| Some((member, (*shard)?)))
    }

    /// The shards of `view`, given those of the tensor that owns its memory, which may be `view` itself. `None` if
    /// it has none: see [`locate`].
    pub fn view(&self, view: TensorRef) -> Result<Option<Self>> {
        let offset = view.view_src().map_or(0, |_| view.view_offset());
        let shards = match self.placement.byte_map(view.base().layout()) {
            None => self.views(view, self.placement.clone(), |_| Some((view.layout(), offset)))?,
            Some(map) => match locate(view.layout(), offset, &map) {
                Some((placement, parts)) => self.views(view, placement, |member| parts[member])?,
                None => return Ok(None),
            },
        };
        Ok(Some(Self { splits_rows: self.splits_rows && view.shape()[0] == view.base().shape()[0], ..shards }))
    }

    /// Each member's part of the mirrored tensor `whole`, for a cut that [can slice](Cut::can_slice) it.
    pub fn slices(&self, whole: TensorRef, cut: &Cut) -> Result<Self> {
        let layout = whole.layout();
        self.views(whole, Placement::Split(cut.clone()), |member| {
            let start = if whole.is_empty() { 0 } else { cut.stripes.start_of(member) };
            let steps = if cut.axis == 0 { layout.dtype.blocks(start) } else { start };
            Some((Layout { shape: cut.shape_on(member, layout.shape), ..layout }, steps * layout.strides[cut.axis]))
        })
    }

    fn views(
        &self,
        whole: TensorRef,
        placement: Placement,
        part: impl Fn(usize) -> Option<(Layout, usize)>,
    ) -> Result<Self> {
        let members = placement.members();
        Self::new(whole, placement, self.tensors.len(), |arena, member| {
            let source = self.on(member).filter(|_| members >> member & 1 == 1);
            source
                .zip(part(member))
                .map(|(source, (layout, offset))| attached_view(arena, source, layout, offset))
                .transpose()
        })
    }
}

/// A view that shares the buffer of `source`, if that has one yet.
pub fn attached_view(arena: &Context, source: TensorRef, layout: Layout, offset: usize) -> Result<TensorRef> {
    let view = arena.new_view(source, layout, offset)?;
    if Buffer::of(view).is_some() {
        init_view(view)?;
    }
    Ok(view)
}
