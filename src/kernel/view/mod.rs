//! Host memory under a layout: what kernels read and write.
//!
//! All four kinds of view have the same geometry. They differ in what they allow:
//!
//! | Type | Like | Allows |
//! |---|---|---|
//! | [`View`] | `&[T]` | Reading, on any thread |
//! | [`ViewMut`] | `&mut [T]` | Writing, by its one owner. [`Workers::for_parts`](super::Workers::for_parts) cuts it up for threads |
//! | [`Source`] | | Only handing it to an engine, since the node's result may lie on it. [`Exec::input`](super::Exec::input) gives a `View` |
//! | [`RawView`] | `*mut T` | Nothing without `unsafe` |

mod geometry;
mod parts;
mod transfer;

use std::marker::PhantomData;
use std::ops::Range;

pub(super) use self::geometry::merge_dimensions;
pub(super) use self::parts::Grid;
pub use self::parts::Part;
pub(super) use self::transfer::move_strided;
use super::Element;
use super::matmul::Strips;
use crate::error::Result;
use crate::tensor::{Layout, Shape, TensorRef};

/// A row's index along dimensions 1, 2 and 3.
pub type Row = [usize; 3];

/// An address and a layout. `A` says what may be done with the elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided<A> {
    pub(super) data: *mut u8,
    pub(super) layout: Layout,
    access: A,
}

// SAFETY: the elements are reached only as `A` allows, so its rules for threads are the view's.
unsafe impl<A: Send> Send for Strided<A> {}
// SAFETY: as above.
unsafe impl<A: Sync> Sync for Strided<A> {}

/// Elements that nothing writes meanwhile.
///
/// ```compile_fail,E0597
/// let view = {
///     let values = [1f32; 4];
///     ggml::kernel::View::over(&values, [4, 1, 1, 1])
/// };
/// view.shape();
/// ```
pub type View<'a> = Strided<Read<'a>>;

/// Elements that only its owner writes. Tasks cannot share it:
///
/// ```compile_fail,E0596
/// # use ggml::kernel::{Exec, ViewMut};
/// fn race(exec: &Exec, mut result: ViewMut) {
///     exec.workers.for_each(2, |_| result.write([0; 3], 0, &[1.0]));
/// }
/// ```
pub type ViewMut<'a> = Strided<Write<'a>>;

/// An operand that the node's result may overlap. It stays on the thread that runs the node, so tasks cannot read it while
/// other tasks overwrite it:
///
/// ```compile_fail,E0277
/// # use ggml::kernel::{Exec, Source};
/// fn race(exec: &Exec, source: Source) {
///     exec.workers.for_each(2, |_| Exec::serial(false).read::<f32>(source).map(drop));
/// }
/// ```
pub type Source<'a> = Strided<MayOverlap<'a>>;

/// For comparing addresses, and for the engines, which prove for themselves that their tasks write different elements.
pub type RawView = Strided<Raw>;

#[derive(Clone, Copy, Debug)]
pub struct Read<'a>(PhantomData<&'a [u8]>);

#[derive(Debug)]
pub struct Write<'a>(PhantomData<&'a mut [u8]>);

#[derive(Clone, Copy, Debug)]
pub struct MayOverlap<'a> {
    /// The start and the end of what the node writes.
    written: [usize; 2],
    stays_on_its_thread: PhantomData<*const &'a [u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Raw;

impl<A> Strided<A> {
    #[inline]
    fn with_access<B>(&self, access: B) -> Strided<B> {
        Strided { data: self.data, layout: self.layout, access }
    }

    #[inline]
    pub fn raw(&self) -> RawView {
        self.with_access(Raw)
    }
}

impl RawView {
    #[inline]
    pub(super) fn new(data: *mut u8, layout: Layout) -> Self {
        Self { data, layout, access: Raw }
    }

    /// A tensor that lies in plain rows.
    #[inline(always)]
    pub fn of(tensor: TensorRef) -> Result<Self> {
        ensure!(
            !Strips::holds(tensor),
            Unsupported: "{tensor} lies in a repacking buffer, where no op can write; fill it with ggml_backend_tensor_set"
        );
        Self::of_stored(tensor)
    }

    /// [`Self::of`] for a planner, which leaves a faulty tensor to the node that will report it.
    pub fn if_sound(tensor: TensorRef) -> Option<Self> {
        Self::of(tensor.checked().ok()?).ok()
    }

    #[inline(always)]
    pub(super) fn of_stored(tensor: TensorRef) -> Result<Self> {
        let (data, layout) = (tensor.data(), tensor.layout());
        ensure!(!data.is_null() || layout.is_empty(), "{tensor} has no data; allocate it before computing");
        ensure!(
            !layout.dtype.is_quantized() || layout.has_whole_blocks(),
            Unsupported: "{tensor} is permuted across its quantized blocks; cast it to f32 before permuting"
        );
        Ok(Self::new(data, layout))
    }

    /// # Safety
    /// For `'a` the elements exist in host memory, and none is written while it is being read or lent.
    #[inline]
    pub unsafe fn readable<'a>(self) -> View<'a> {
        self.with_access(Read(PhantomData))
    }

    /// # Safety
    /// For `'a` the elements exist in host memory, and only those at the addresses `written` may change.
    #[inline]
    pub(super) unsafe fn source<'a>(self, written: Range<usize>) -> Source<'a> {
        self.with_access(MayOverlap { written: [written.start, written.end], stays_on_its_thread: PhantomData })
    }

    /// For scratch memory, or a part of what is writable already. A tensor goes through [`Node`](super::Node), which
    /// tells the caches.
    ///
    /// # Safety
    /// For `'a` the elements exist in host memory, and nothing else uses them but a [`Source`] that knows of it.
    #[inline]
    pub(super) unsafe fn writable<'a>(self) -> ViewMut<'a> {
        self.with_access(Write(PhantomData))
    }
}

fn packed<T: Element>(values: *const [T], shape: Shape) -> RawView {
    assert_eq!(values.len(), shape.iter().product::<usize>());
    RawView::new(values.cast_mut().cast(), Layout::packed(T::TYPE, shape))
}

impl<'a> View<'a> {
    /// `values` as a contiguous tensor.
    pub fn over<T: Element>(values: &'a [T], shape: Shape) -> Self {
        // SAFETY: the slice is borrowed.
        unsafe { packed(values, shape).readable() }
    }

    /// `bytes` under any layout that stays inside them.
    pub fn over_bytes(bytes: &'a [u8], layout: Layout) -> Self {
        assert!(layout.span() <= bytes.len());
        // SAFETY: the slice is borrowed.
        unsafe { RawView::new(bytes.as_ptr().cast_mut(), layout).readable() }
    }
}

impl<'a> ViewMut<'a> {
    /// `values` as a contiguous tensor.
    pub fn over<T: Element>(values: &'a mut [T], shape: Shape) -> Self {
        // SAFETY: the slice is borrowed exclusively.
        unsafe { packed(std::ptr::from_mut(values), shape).writable() }
    }

    /// `bytes` under any layout that stays inside them.
    pub fn over_bytes(bytes: &'a mut [u8], layout: Layout) -> Self {
        assert!(layout.span() <= bytes.len());
        // SAFETY: the slice is borrowed exclusively.
        unsafe { RawView::new(bytes.as_mut_ptr(), layout).writable() }
    }

    /// Lends it to a function that takes a view by value.
    #[inline]
    pub fn by_ref(&mut self) -> ViewMut<'_> {
        self.with_access(Write(PhantomData))
    }

    #[inline]
    pub fn as_view(&self) -> View<'_> {
        self.with_access(Read(PhantomData))
    }

    /// The same elements as both the source and the target of an engine.
    #[inline]
    pub fn in_place(self) -> (Source<'a>, Self) {
        // SAFETY: only `self` can write the elements.
        (unsafe { self.raw().source(self.addresses()) }, self)
    }
}

impl<'a> Source<'a> {
    /// The elements, unless the node's result lies among them.
    #[inline]
    pub fn apart(self) -> Option<View<'a>> {
        let [start, end] = self.access.written;
        (!self.touches(start..end)).then(|| self.with_access(Read(PhantomData)))
    }
}

impl<'a> From<View<'a>> for Source<'a> {
    #[inline]
    fn from(view: View<'a>) -> Self {
        // SAFETY: no element of a view changes.
        unsafe { view.raw().source(0..0) }
    }
}
