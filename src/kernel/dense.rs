//! Whole tensors as contiguous slices: lent where they already are one, and converted where not.

use std::ops::Deref;

use bytemuck::Pod;

use super::{Exec, Scratch, View};
use crate::dtype::Type;
use crate::error::Result;
use crate::tensor::Layout;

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
pub struct Dense<T = ()> {
    view: View,
    _copy: Option<Scratch<u8>>,
    items: std::marker::PhantomData<T>,
}

impl<T> Dense<T> {
    pub(super) fn lent(view: View) -> Self {
        Self { view, _copy: None, items: std::marker::PhantomData }
    }

    /// Contiguous room of any contents.
    pub(super) fn temporary(dtype: Type, shape: [usize; 4]) -> Result<Self> {
        let layout = Layout::contiguous(dtype, shape)?;
        let copy = Scratch::new(layout.span())?;
        Ok(Self { view: View { data: copy.shared_ptr(), layout }, _copy: Some(copy), items: std::marker::PhantomData })
    }

    /// Valid while `self` lives.
    pub fn view(&self) -> View {
        self.view
    }
}

impl<T: Element> Deref for Dense<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self.view.layout.elements() {
            0 => &[],
            // SAFETY: a `Dense<T>` is only made over aligned, contiguous elements of `T` that the node does not write.
            len => unsafe { std::slice::from_raw_parts(self.view.data.cast(), len) },
        }
    }
}

fn is_slice_of<T: Element>(view: View) -> bool {
    view.dtype() == T::TYPE && view.layout.is_contiguous() && view.data.cast::<T>().is_aligned()
}

impl Exec<'_> {
    /// A contiguous copy of `source` in another type, or its own.
    pub(super) fn converted<T>(&self, source: View, dtype: Type) -> Result<Dense<T>> {
        let copy = Dense::temporary(dtype, source.shape())?;
        self.copy(source, copy.view)?;
        Ok(copy)
    }

    /// `source` as it is, or a copy if the node's output overlaps it.
    #[inline]
    pub fn input(&self, source: View) -> Result<Dense> {
        if self.will_overwrite(source) { self.converted(source, source.dtype()) } else { Ok(Dense::lent(source)) }
    }

    /// All of `source` as a slice of `T`, whatever its type and strides. It is safe from the node's own writes.
    pub fn read<T: Element>(&self, source: View) -> Result<Dense<T>> {
        if is_slice_of::<T>(source) && !self.will_overwrite(source) {
            return Ok(Dense::lent(source));
        }
        self.converted(source, T::TYPE)
    }

    /// Lets `body` fill all of `target` as a slice of `T`, whatever its type and strides.
    pub fn write<T: Element>(&self, target: View, body: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
        self.edit(target, false, body)
    }

    /// [`Self::write`] that starts from the current values.
    pub fn update<T: Element>(&self, target: View, body: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
        // The target need not be the node's output, which `begin` has announced.
        self.take_packed();
        self.edit(target, true, body)
    }

    fn edit<T: Element>(&self, target: View, keep: bool, body: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
        if target.layout.is_empty() {
            return Ok(());
        }
        let staged: Dense<T> = match is_slice_of::<T>(target) {
            true => Dense::lent(target),
            false if keep => self.converted(target, T::TYPE)?,
            false => Dense::temporary(T::TYPE, target.shape())?,
        };
        // SAFETY: the elements are aligned and contiguous, and inputs that overlap the node's output were copied.
        body(unsafe { std::slice::from_raw_parts_mut(staged.view.data.cast(), target.layout.elements()) })?;
        self.copy(staged.view, target)
    }
}
