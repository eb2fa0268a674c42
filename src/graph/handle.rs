//! The C graph struct, and the handle through which the core uses it.

use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU64, Ordering};

use super::HashSet;
use crate::error::Result;
use crate::failure::Fallback;
use crate::tensor::{Context, MEM_ALIGN, Object, ObjectType, TensorPtr, TensorRef};

pub const DEFAULT_SIZE: usize = 2048;

/// A `uid` that no other graph has had; never zero, which means unknown.
pub fn next_uid() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The bit of a `uid` that says that the graph's use counts are exact. The C struct has no other room for that.
const EXACT_USE_COUNTS: u64 = 1 << 63;

/// C: struct ggml_cgraph
#[repr(C)]
pub struct Graph {
    size: i32,
    n_nodes: i32,
    n_leafs: i32,
    nodes: *mut TensorRef,
    /// Indexed by slot, like `grad_accs` and `use_counts`; null in a graph without gradients.
    grads: *mut Option<TensorRef>,
    grad_accs: *mut Option<TensorRef>,
    leafs: *mut TensorRef,
    use_counts: *mut i32,
    visited: HashSet,
    /// 0 visits sources left to right, 1 right to left.
    order: i32,
    uid: u64,
}

impl Graph {
    /// The handle is valid while this value stays where it is.
    pub fn handle(&mut self) -> GraphRef {
        GraphRef(self.into())
    }

    /// The bytes of the struct, nodes, leafs, use counts, keys, gradients, accumulators and bitmap, in arena order.
    fn parts(size: usize, grads: bool) -> Result<[usize; 8]> {
        ensure!(size <= i32::MAX as usize, "a graph holds at most {} nodes, not {size}", i32::MAX);
        let (slots, pointer) = (HashSet::size_for(2 * size), size_of::<TensorRef>());
        let (list, table) = (size * pointer, slots * pointer);
        let (counts, gradients) = ((slots * 4).next_multiple_of(pointer), if grads { table } else { 0 });
        Ok([size_of::<Self>(), list, list, counts, table, gradients, gradients, slots.div_ceil(32) * 4])
    }

    /// The bytes that a graph takes from its context.
    pub fn overhead(size: usize, grads: bool) -> Result<usize> {
        Ok(size_of::<Object>() + Self::parts(size, grads)?.iter().sum::<usize>().next_multiple_of(MEM_ALIGN))
    }
}

/// A graph pointer that C supplies or receives: null, or a live graph.
///
/// C: struct ggml_cgraph *
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct GraphPtr(Option<GraphRef>);

/// C: const struct ggml_cgraph *
pub type ConstGraphPtr = GraphPtr;

impl GraphPtr {
    pub const NULL: Self = Self(None);

    pub fn get(self) -> Result<GraphRef> {
        self.0.ok_or_else(|| error!("the graph is NULL"))
    }

    pub fn optional(self) -> Option<GraphRef> {
        self.0
    }
}

impl From<GraphRef> for GraphPtr {
    fn from(graph: GraphRef) -> Self {
        Self(Some(graph))
    }
}

impl Fallback for GraphPtr {
    fn fallback() -> Self {
        Self::NULL
    }
}

/// A live graph. Like a tensor, it is read and written by value.
///
/// cbindgen:ignore
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GraphRef(NonNull<Graph>);

/// Reads a field of the graph, or assigns to it.
macro_rules! field {
    ($graph:ident.$($place:tt)+) => {
        // SAFETY: a `GraphRef` points to a live graph, and no reference to it outlasts this access.
        unsafe { (*$graph.0.as_ptr()).$($place)+ }
    };
}

/// Reads item `$index` of one of the graph's arrays, which has `$len` items, or assigns to it.
macro_rules! item {
    ($graph:ident.$array:ident[$index:expr; $len:expr] $(= $value:expr)?) => {{
        let (array, index) = (field!($graph.$array), $index);
        assert!(index < $len && !array.is_null());
        // SAFETY: the array exists and the index is in range.
        unsafe { *array.add(index) $(= $value)? }
    }};
}

impl GraphRef {
    /// An empty graph with room for `size` nodes and as many leafs.
    pub fn new(ctx: &Context, size: usize, grads: bool) -> Result<Self> {
        let parts = Graph::parts(size, grads)?;
        let mut next = ctx.allocate(ObjectType::Graph, parts.iter().sum())?.as_ptr();
        let [graph, nodes, leafs, counts, keys, gradients, accumulators, used] = parts.map(|bytes| {
            next = next.wrapping_add(bytes);
            next.wrapping_sub(bytes)
        });
        let optional = |table: *mut u8| if grads { table.cast() } else { null_mut() };
        // SAFETY: the parts tile the object, and each is aligned for its items.
        let graph = unsafe {
            graph.cast::<Graph>().write(Graph {
                size: size as i32,
                n_nodes: 0,
                n_leafs: 0,
                nodes: nodes.cast(),
                grads: optional(gradients),
                grad_accs: optional(accumulators),
                leafs: leafs.cast(),
                use_counts: counts.cast(),
                visited: HashSet::new(HashSet::size_for(2 * size), used.cast(), keys.cast()),
                order: 0,
                uid: 0,
            });
            Self(NonNull::new_unchecked(graph.cast()))
        };
        graph.clear_gradients();
        Ok(graph)
    }

    /// Some of the nodes, without leafs or gradients. The slice shares their array, the set and the use counts.
    pub fn slice(self, nodes: Range<usize>) -> Graph {
        assert!(nodes.start <= nodes.end && nodes.end <= self.n_nodes());
        Graph {
            size: 0,
            n_nodes: nodes.len() as i32,
            n_leafs: 0,
            nodes: field!(self.nodes).wrapping_add(nodes.start),
            grads: null_mut(),
            grad_accs: null_mut(),
            leafs: null_mut(),
            use_counts: field!(self.use_counts),
            visited: self.visited(),
            order: field!(self.order),
            uid: 0,
        }
    }

    /// A slice does not list all the nodes that its use counts are of.
    pub fn is_slice(self) -> bool {
        field!(self.leafs).is_null()
    }

    /// Whether the use counts are known to include every reader.
    pub fn has_exact_use_counts(self) -> bool {
        self.uid() & EXACT_USE_COUNTS != 0
    }

    /// Gives a new `uid` to a graph, or a slice of one, whose uses have just been counted.
    pub fn vouch_for_use_counts(self) {
        self.set_uid(next_uid() | EXACT_USE_COUNTS);
    }

    /// A copy of the struct as it is now, which shares the arrays.
    pub fn snapshot(self) -> Graph {
        // SAFETY: the graph is live, and its fields are plain values.
        unsafe { self.0.read() }
    }

    pub fn size(self) -> usize {
        field!(self.size).max(0) as usize
    }

    #[inline]
    pub fn n_nodes(self) -> usize {
        field!(self.n_nodes).max(0) as usize
    }

    pub fn n_leafs(self) -> usize {
        field!(self.n_leafs).max(0) as usize
    }

    #[inline]
    pub fn node(self, index: usize) -> TensorRef {
        item!(self.nodes[index; self.n_nodes()])
    }

    pub fn set_node(self, index: usize, node: TensorRef) {
        item!(self.nodes[index; self.n_nodes()] = node);
    }

    pub fn leaf(self, index: usize) -> TensorRef {
        item!(self.leafs[index; self.n_leafs()])
    }

    pub fn nodes(self) -> impl DoubleEndedIterator<Item = TensorRef> + ExactSizeIterator + Clone {
        (0..self.n_nodes()).map(move |index| self.node(index))
    }

    pub fn leafs(self) -> impl DoubleEndedIterator<Item = TensorRef> + ExactSizeIterator + Clone {
        (0..self.n_leafs()).map(move |index| self.leaf(index))
    }

    /// The node array, for C.
    pub fn nodes_ptr(self) -> *mut TensorPtr {
        field!(self.nodes).cast()
    }

    /// Appends to the list alone, leaving the set and the use counts as they are.
    pub fn push_node(self, node: TensorRef) -> Result<()> {
        let index = self.room(self.n_nodes(), "nodes", node)?;
        item!(self.nodes[index; self.size()] = node);
        field!(self.n_nodes += 1);
        Ok(())
    }

    pub fn push_leaf(self, leaf: TensorRef) -> Result<()> {
        let index = self.room(self.n_leafs(), "leafs", leaf)?;
        item!(self.leafs[index; self.size()] = leaf);
        field!(self.n_leafs += 1);
        Ok(())
    }

    fn room(self, count: usize, items: &str, tensor: TensorRef) -> Result<usize> {
        ensure!(
            count < self.size(),
            OutOfMemory: "the graph is full at {} {items} and cannot take {tensor}; make it with ggml_new_graph_custom and a larger size",
            self.size()
        );
        Ok(count)
    }

    pub fn clear(self) {
        field!(self.n_nodes = 0);
        field!(self.n_leafs = 0);
        self.visited().clear();
    }

    #[inline]
    pub fn visited(self) -> HashSet {
        field!(self.visited)
    }

    pub(super) fn visits_right_to_left(self) -> bool {
        field!(self.order) == 1
    }

    pub fn uid(self) -> u64 {
        field!(self.uid)
    }

    pub fn set_uid(self, uid: u64) {
        field!(self.uid = uid);
    }

    /// How many sources of the whole graph are `tensor`; `None` when the graph does not know it.
    pub fn use_count(self, tensor: TensorRef) -> Option<i32> {
        let slot = self.visited().find(tensor).filter(|_| !field!(self.use_counts).is_null())?;
        Some(self.slot_uses(slot))
    }

    pub fn slot_uses(self, slot: usize) -> i32 {
        item!(self.use_counts[slot; self.visited().size()])
    }

    pub fn set_slot_uses(self, slot: usize, uses: i32) {
        item!(self.use_counts[slot; self.visited().size()] = uses);
    }

    pub fn has_gradients(self) -> bool {
        !field!(self.grads).is_null()
    }

    pub fn grad(self, tensor: TensorRef) -> Option<TensorRef> {
        item!(self.grads[self.gradient_slot(tensor).ok()?; self.visited().size()])
    }

    pub fn grad_acc(self, tensor: TensorRef) -> Option<TensorRef> {
        item!(self.grad_accs[self.gradient_slot(tensor).ok()?; self.visited().size()])
    }

    pub fn set_grad(self, tensor: TensorRef, grad: Option<TensorRef>) -> Result<()> {
        item!(self.grads[self.gradient_slot(tensor)?; self.visited().size()] = grad);
        Ok(())
    }

    pub fn set_grad_acc(self, tensor: TensorRef, accumulator: Option<TensorRef>) -> Result<()> {
        item!(self.grad_accs[self.gradient_slot(tensor)?; self.visited().size()] = accumulator);
        Ok(())
    }

    fn gradient_slot(self, tensor: TensorRef) -> Result<usize> {
        ensure!(self.has_gradients(), "the graph has no room for gradients; make it with grads = true");
        self.visited().find(tensor).ok_or_else(|| error!("{tensor} is not in the graph"))
    }

    pub fn clear_gradients(self) {
        for table in [field!(self.grads), field!(self.grad_accs)].into_iter().filter(|table| !table.is_null()) {
            // SAFETY: a table has an item for each slot, and zero is `None`.
            unsafe { table.write_bytes(0, self.visited().size()) }
        }
    }

    /// Gives `target` this graph's nodes, leafs, use counts and gradients.
    pub fn copy_to(self, target: GraphRef) -> Result<()> {
        let needed = self.n_nodes().max(self.n_leafs());
        ensure!(needed <= target.size(), "a graph of size {} cannot hold a copy of {needed} nodes", target.size());
        ensure!(target.has_gradients() || !self.has_gradients(), "the target graph has no room for gradients");
        if self == target {
            return Ok(());
        }
        target.clear();
        target.clear_gradients();
        let order = field!(self.order);
        field!(target.order = order);
        self.nodes().try_for_each(|node| target.push_node(node))?;
        self.leafs().try_for_each(|leaf| target.push_leaf(leaf))?;
        for (slot, tensor) in (0..self.visited().size()).filter_map(|slot| Some((slot, self.visited().key(slot)?))) {
            target.set_slot_uses(target.visited().insert(tensor)?.0, self.slot_uses(slot));
            if self.has_gradients() {
                target.set_grad(tensor, self.grad(tensor))?;
                target.set_grad_acc(tensor, self.grad_acc(tensor))?;
            }
        }
        Ok(())
    }

    /// Makes every later attempt to allocate or compute the graph fail, until it is cleared.
    pub fn mark_failed(self) {
        if self.push_node(TensorRef::failed()).is_err() && self.n_nodes() > 0 {
            self.set_node(self.n_nodes() - 1, TensorRef::failed());
        }
    }

    /// Refuses a graph that was marked as failed, or that holds a corrupt node.
    pub fn checked(self) -> Result<Self> {
        self.nodes().try_for_each(|node| node.checked().map(drop))?;
        Ok(self)
    }
}
