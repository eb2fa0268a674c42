//! The arena that tensors and graphs live in. Clients size it by arithmetic, so each object costs what it does upstream.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;

use super::{Layout, Shape, Tensor, TensorRef};
use crate::dtype::Type;
use crate::error::Result;
use crate::failure::Fallback;
use crate::sys::memory::Region;

/// The alignment of every object.
pub const MEM_ALIGN: usize = 16;
/// The least that a growing context adds at a time.
const GROWTH: usize = 1 << 20;

/// What an object in a context holds.
///
/// C: enum ggml_object_type in ggml.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectType {
    Tensor,
    Graph,
    WorkBuffer,
}

/// The header before each object.
///
/// C: struct ggml_object
#[repr(C, align(16))]
#[derive(Clone, Copy)]
pub struct Object {
    /// Bytes in use before the object's payload.
    pub offset: usize,
    pub size: usize,
    pub next: Option<NonNull<Object>>,
    pub kind: ObjectType,
}

impl std::fmt::Display for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:?} object: {} bytes at offset {}", self.kind, self.size, self.offset)
    }
}

/// C: struct ggml_context
pub struct Context {
    /// The memory that new objects are cut from, and how much of it they have taken.
    memory: Cell<(NonNull<u8>, usize)>,
    taken: Cell<usize>,
    /// Bytes in use, over all the memory of a growing context.
    used: Cell<usize>,
    owned: RefCell<Vec<Region>>,
    grows: bool,
    no_alloc: Cell<bool>,
    first: Cell<Option<NonNull<Object>>>,
    last: Cell<Option<NonNull<Object>>>,
}

impl Context {
    pub const TENSOR_OVERHEAD: usize = size_of::<Object>() + size_of::<Tensor>();

    /// With `no_alloc`, tensors get no data.
    pub fn new(size: usize, no_alloc: bool) -> Result<Self> {
        let region = Region::new(padded(size.max(1))?)?;
        // SAFETY: the context owns the region from here on.
        let context = unsafe { Self::in_memory(region.as_ptr(), region.size(), no_alloc)? };
        context.owned.borrow_mut().push(region);
        Ok(context)
    }

    /// A context that takes more memory when it is full. Its objects never move.
    pub fn growing(no_alloc: bool) -> Result<Self> {
        Ok(Self { grows: true, ..Self::new(0, no_alloc)? })
    }

    /// # Safety
    /// The `size` bytes at `memory` belong to the context while it lives.
    pub unsafe fn in_memory(memory: *mut u8, size: usize, no_alloc: bool) -> Result<Self> {
        let aligned = NonNull::new(memory).filter(|memory| memory.addr().get().is_multiple_of(MEM_ALIGN));
        let memory = aligned.ok_or_else(|| error!("a context's memory must be aligned to {MEM_ALIGN}: {memory:p}"))?;
        Ok(Self {
            memory: Cell::new((memory, size)),
            taken: Cell::new(0),
            used: Cell::new(0),
            owned: RefCell::default(),
            grows: false,
            no_alloc: Cell::new(no_alloc),
            first: Cell::new(None),
            last: Cell::new(None),
        })
    }

    /// Forgets every object. A growing context keeps only its latest memory.
    pub fn reset(&self) {
        self.first.set(None);
        self.last.set(None);
        self.taken.set(0);
        self.used.set(0);
        self.owned.borrow_mut().retain(|region| region.as_ptr() == self.memory());
    }

    pub fn memory(&self) -> *mut u8 {
        self.memory.get().0.as_ptr()
    }

    pub fn size(&self) -> usize {
        self.used.get() - self.taken.get() + self.memory.get().1
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    pub fn no_alloc(&self) -> bool {
        self.no_alloc.get()
    }

    pub fn set_no_alloc(&self, no_alloc: bool) {
        self.no_alloc.set(no_alloc);
    }

    /// Returns `size` uninitialised bytes.
    pub fn allocate(&self, kind: ObjectType, size: usize) -> Result<NonNull<u8>> {
        let needed = padded(size.saturating_add(size_of::<Object>()))?;
        if needed > self.memory.get().1 - self.taken.get() {
            self.grow(needed)?;
        }
        let (offset, size) = (self.used.get() + size_of::<Object>(), needed - size_of::<Object>());
        // SAFETY: `needed` aligned bytes are free at `taken`, and `last` is a header that was written here.
        unsafe {
            let object = self.memory.get().0.add(self.taken.get()).cast::<Object>();
            object.write(Object { offset, size, next: None, kind });
            match self.last.replace(Some(object)) {
                Some(last) => (*last.as_ptr()).next = Some(object),
                None => self.first.set(Some(object)),
            }
            self.taken.update(|taken| taken + needed);
            self.used.update(|used| used + needed);
            Ok(object.add(1).cast())
        }
    }

    #[cold]
    fn grow(&self, needed: usize) -> Result<()> {
        ensure!(
            self.grows,
            OutOfMemory: "not enough space in the context's memory pool: {needed} more bytes are needed, and {} of its {} are in use",
            self.used(),
            self.size()
        );
        let region = Region::new(needed.max(GROWTH).max(self.used() / 2))?;
        self.memory.set((NonNull::new(region.as_ptr()).expect("a region is never null"), region.size()));
        self.taken.set(0);
        self.owned.borrow_mut().push(region);
        Ok(())
    }

    /// A contiguous leaf, with data unless the context is `no_alloc`.
    pub fn new_tensor(&self, dtype: Type, shape: Shape) -> Result<TensorRef> {
        let layout = Layout::contiguous(dtype, shape)?;
        self.place(Tensor::new(layout), if self.no_alloc() { 0 } else { layout.span() })
    }

    /// [`Self::new_tensor`] whose dimension `i` is dimension `order[i]` of a contiguous one of `shape`.
    pub fn new_reordered(&self, dtype: Type, shape: Shape, order: [usize; 4]) -> Result<TensorRef> {
        self.new_tensor(dtype, shape).map(|tensor| reorder(tensor, order))
    }

    /// A nameless view of `source` with its dimensions in another order. Unlike [`Self::new_view`], it accepts a quantized
    /// tensor whose blocks then no longer run along its rows.
    pub fn reordered_view(&self, source: TensorRef, order: [usize; 4]) -> Result<TensorRef> {
        self.new_view(source, source.layout(), 0).map(|view| reorder(view, order))
    }

    /// A leaf without data, with any strides.
    pub fn new_unplaced(&self, layout: Layout) -> Result<TensorRef> {
        Layout::contiguous(layout.dtype, layout.shape)?;
        self.place(Tensor::new(layout), 0)
    }

    /// A nameless leaf over the memory of `source`, from byte `offset`. It may reach past `source`, but not past the
    /// tensor that owns the memory.
    pub fn new_view(&self, source: TensorRef, layout: Layout, offset: usize) -> Result<TensorRef> {
        Layout::contiguous(layout.dtype, layout.shape)?;
        // Wrapping lets a view of a view step backwards.
        let (base, start) = (source.base(), offset.wrapping_add(source.view_src().map_or(0, |_| source.view_offset())));
        ensure!(
            layout.is_empty() || start.saturating_add(layout.nbytes()) <= base.nbytes(),
            OutOfRange: "a view of {layout} spans {} bytes from offset {}, outside the {} bytes of {base}",
            layout.nbytes(),
            start as isize,
            base.nbytes()
        );
        let data = if base.data().is_null() { base.data() } else { base.data().wrapping_add(start) };
        self.place(Tensor { view_src: base.into(), view_offs: start, data: data.cast(), ..Tensor::new(layout) }, 0)
    }

    /// A leaf that is a view of all of `source`.
    pub fn view_of(&self, source: TensorRef) -> Result<TensorRef> {
        Ok(self.new_view(source, source.layout(), 0)?.name_after(source, " (view)"))
    }

    /// A tensor with every field of `source`, so with the same sources and the same memory.
    pub fn twin_of(&self, source: TensorRef) -> Result<TensorRef> {
        // SAFETY: the tensor is live, and plain data.
        self.place(unsafe { source.as_ptr().read() }, 0)
    }

    fn place(&self, mut tensor: Tensor, data_bytes: usize) -> Result<TensorRef> {
        crate::old_ggml::refuse_its_programs();
        let place = self.allocate(ObjectType::Tensor, size_of::<Tensor>() + data_bytes)?.cast::<Tensor>();
        // SAFETY: the object holds the tensor and then its data, for as long as the context does.
        unsafe {
            if data_bytes > 0 {
                tensor.data = place.add(1).as_ptr().cast();
            }
            place.write(tensor);
            Ok(TensorRef::from_raw(place))
        }
    }

    /// Each object's header, oldest first.
    pub fn objects(&self) -> impl Iterator<Item = Object> {
        // SAFETY: the list holds only headers that `allocate` wrote.
        headers_from(self.first.get()).map(|object| unsafe { object.read() })
    }

    /// The tensors, oldest first.
    pub fn tensors(&self) -> impl Iterator<Item = TensorRef> + use<> {
        tensors_from(self.first.get())
    }

    /// # Safety
    /// `tensor` was made in this context.
    pub unsafe fn tensor_after(&self, tensor: TensorRef) -> Option<TensorRef> {
        // SAFETY: a tensor of a context directly follows its header.
        tensors_from(unsafe { (*tensor.as_ptr().cast::<Object>().sub(1)).next }).next()
    }
}

fn padded(size: usize) -> Result<usize> {
    size.checked_next_multiple_of(MEM_ALIGN).ok_or_else(|| error!(OutOfMemory: "a size of {size} bytes overflows"))
}

fn headers_from(first: Option<NonNull<Object>>) -> impl Iterator<Item = NonNull<Object>> {
    // SAFETY: the list holds only headers that `allocate` wrote.
    std::iter::successors(first, |object| unsafe { object.read().next })
}

fn tensors_from(first: Option<NonNull<Object>>) -> impl Iterator<Item = TensorRef> {
    // SAFETY: as above, and the payload of a tensor object starts with its tensor.
    headers_from(first).filter_map(|object| unsafe {
        (object.read().kind == ObjectType::Tensor).then(|| TensorRef::from_raw(object.add(1).cast()))
    })
}

fn reorder(tensor: TensorRef, order: [usize; 4]) -> TensorRef {
    assert!((0..4).all(|dim| order.contains(&dim)));
    // SAFETY: a permutation keeps the elements. Kernels refuse one that parts the blocks of a quantized type.
    unsafe { tensor.set_layout(tensor.layout().reordered(order)) };
    tensor
}

/// A context pointer that C supplies or receives: null, or a live context.
///
/// C: struct ggml_context *
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ContextPtr(Option<NonNull<Context>>);

/// C: const struct ggml_context *
pub type ConstContextPtr = ContextPtr;

impl ContextPtr {
    pub const NULL: Self = Self(None);

    /// Hands the context over to C.
    pub fn new(context: Context) -> Self {
        Self(Some(Box::leak(Box::new(context)).into()))
    }

    #[inline]
    pub fn get(&self) -> Result<&Context> {
        self.optional().ok_or_else(|| error!("the context is NULL"))
    }

    #[inline]
    pub fn optional(&self) -> Option<&Context> {
        // SAFETY: the type's invariant.
        self.0.map(|context| unsafe { context.as_ref() })
    }

    /// # Safety
    /// The pointer came from [`Self::new`], and neither it nor the context's objects are used again.
    pub unsafe fn free(self) {
        // SAFETY: the caller's promise.
        drop(self.0.map(|context| unsafe { Box::from_raw(context.as_ptr()) }));
    }
}

impl Fallback for ContextPtr {
    fn fallback() -> Self {
        Self::NULL
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_cost_what_clients_expect() {
        let ctx = Context::new(1024, false).unwrap();
        let tensor = ctx.new_tensor(Type::F32, [5, 1, 1, 1]).unwrap();
        assert_eq!((Context::TENSOR_OVERHEAD, ctx.used()), (368, 368 + 32));
        assert!(ctx.new_view(tensor, Layout::packed(Type::F32, [5, 1, 1, 1]), 4).is_err());
        assert!(ctx.new_view(tensor, Layout::packed(Type::F32, [0, 1, 1, 1]), 1000).is_ok());
        assert!(ctx.new_tensor(Type::F32, [1, 1, 1, 1]).unwrap_err().to_string().contains("1024"));
    }

    #[test]
    fn a_growing_context_keeps_its_tensors_in_order() {
        let ctx = Context::growing(false).unwrap();
        let made: Vec<_> = (0..40).map(|_| ctx.new_tensor(Type::F32, [50_000, 1, 1, 1]).unwrap()).collect();
        assert_eq!(ctx.tensors().collect::<Vec<_>>(), made);
        assert_eq!(ctx.used(), 40 * (368 + 200_000));
    }
}
