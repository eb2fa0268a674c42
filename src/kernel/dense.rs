//! Whole tensors as contiguous slices: lent where they already are one, and converted where not.

use std::marker::PhantomData;
use std::ops::Deref;

use bytemuck::Pod;

use super::{Exec, RawView, Scratch, Source, View, ViewMut};
use crate::dtype::Type;
use crate::error::Result;
use crate::tensor::Layout;

/// Elements of the planes that are converted at a time.
const CONVERTED: usize = 1 << 20;

/// A Rust type that is a tensor type.
pub trait Element: Pod + Send + Sync {
    const TYPE: Type;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),+) => {$(
        impl Element for $rust {
            const TYPE: Type = Type::$dtype;
        }
    )+};
}
elements!(f32 => F32, f64 => F64, half::f16 => F16, half::bf16 => BF16, i8 => I8, i16 => I16, i32 => I32, i64 => I64);

/// An input, or a private copy of it. As a `Dense<T>` it is a contiguous slice.
pub struct Dense<'a, T = ()> {
    /// Readable while `self` lives.
    view: RawView,
    copy: Option<Scratch<u8>>,
    items: PhantomData<&'a [T]>,
}

impl<'a, T> Dense<'a, T> {
    pub(super) fn lent(view: View<'a>) -> Self {
        Self { view: view.raw(), copy: None, items: PhantomData }
    }

    /// Contiguous room of any contents.
    pub(super) fn temporary(dtype: Type, shape: [usize; 4]) -> Result<Self> {
        let layout = Layout::contiguous(dtype, shape)?;
        let copy = Scratch::new(layout.span())?;
        Ok(Self { view: RawView::new(copy.shared_ptr(), layout), copy: Some(copy), items: PhantomData })
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        // SAFETY: the elements are lent for `'a`, or are ours.
        unsafe { self.view.readable() }
    }

    /// Only for a temporary.
    pub(super) fn view_mut(&mut self) -> ViewMut<'_> {
        assert!(self.copy.is_some());
        // SAFETY: the elements are ours.
        unsafe { self.view.writable() }
    }
}

impl<T: Element> Deref for Dense<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self.view.layout.elements() {
            0 => &[],
            // SAFETY: a `Dense<T>` is only made over aligned, contiguous elements of `T`.
            len => unsafe { std::slice::from_raw_parts(self.view.data.cast(), len) },
        }
    }
}

fn is_slice_of<T: Element>(view: RawView) -> bool {
    view.dtype() == T::TYPE && view.layout.is_contiguous() && view.data.cast::<T>().is_aligned()
}

impl Exec<'_> {
    /// A contiguous copy of `source` in another type, or its own.
    pub(super) fn converted<'a, T>(&self, source: Source, dtype: Type) -> Result<Dense<'a, T>> {
        let mut copy = Dense::temporary(dtype, source.shape())?;
        self.copy(source, copy.view_mut())?;
        Ok(copy)
    }

    /// `source` as it is, or a copy if the node's result overlaps it.
    #[inline]
    pub fn input<'a>(&self, source: Source<'a>) -> Result<Dense<'a>> {
        source.apart().map_or_else(|| self.converted(source, source.dtype()), |view| Ok(Dense::lent(view)))
    }

    /// All of `source` as a slice of `T`, whatever its type and strides. It is safe from the node's own writes.
    #[inline]
    pub fn read<'a, T: Element>(&self, source: impl Into<Source<'a>>) -> Result<Dense<'a, T>> {
        let source = source.into();
        match source.apart().filter(|view| is_slice_of::<T>(view.raw())) {
            Some(view) => Ok(Dense::lent(view)),
            None => self.converted(source, T::TYPE),
        }
    }

    /// Lets `body` fill all of `target` as a slice of `T`, whatever its type and strides. Read the sources first.
    pub fn write<T: Element>(&self, target: ViewMut, body: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
        if target.layout.is_empty() {
            return Ok(());
        }
        let is_lent = is_slice_of::<T>(target.raw());
        let staged: Option<Dense> = (!is_lent).then(|| Dense::temporary(T::TYPE, target.shape())).transpose()?;
        let start = staged.as_ref().map_or(target.data, |staged| staged.view.data);
        // SAFETY: the elements are aligned, contiguous and ours.
        body(unsafe { std::slice::from_raw_parts_mut(start.cast(), target.layout.elements()) })?;
        staged.map_or(Ok(()), |staged| self.copy(staged.view(), target))
    }

    /// For a kernel that reads and writes slices of `f32`, and treats each run of `together` planes of an image by itself.
    /// If that takes conversions, `body` gets a few runs at a time. All the views agree in dimensions 2 and 3.
    pub fn for_planes<const N: usize>(
        &self,
        mut output: ViewMut,
        sources: [Source; N],
        together: usize,
        mut body: impl FnMut(ViewMut, [Source; N]) -> Result<()>,
    ) -> Result<()> {
        let converted = sources.iter().map(Source::raw).chain([output.raw()]).filter(|&view| !is_slice_of::<f32>(view));
        let largest = converted.map(|view| view.layout.elements()).max().unwrap_or(0);
        let is_damaged = |source: &Source| source.overlaps(&output) && !source.is_same_memory(&output);
        if largest <= CONVERTED || output.layout.may_overlap_itself() || sources.iter().any(is_damaged) {
            return body(output, sources);
        }
        let [_, _, planes, images] = output.shape();
        let plane_step = (CONVERTED / (largest / planes / images) / together).max(1) * together;
        let image_step = (plane_step / planes).max(1);
        for image in (0..images).step_by(image_step) {
            for plane in (0..planes).step_by(plane_step) {
                let some_planes = plane..planes.min(plane + plane_step);
                let some_images = image..images.min(image + image_step);
                let parts =
                    sources.map(|source| source.narrowed(2, some_planes.clone()).narrowed(3, some_images.clone()));
                body(output.by_ref().narrowed(2, some_planes).narrowed(3, some_images), parts)?;
            }
        }
        Ok(())
    }
}
