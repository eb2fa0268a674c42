//! Computing tensors, and reading their values.

use std::fmt;
use std::sync::Arc;

use super::lower::Order;
use super::node::Origin;
use super::op::Op;
use super::program::Program;
use super::sealed::Sealed;
use super::storage::Storage;
use super::{DType, Device, Tensor};
use crate::backend::read_tensor;
use crate::error::Result;
use crate::extras::print;
use crate::extras::stored::contents;
use crate::sys::memory::try_filled;
use crate::tensor::TensorRef;

/// What values can be read as: the floats, and the integers up to 64 bits. Booleans are read as 0 and 1.
pub trait Element: Sealed + bytemuck::Pod {
    #[doc(hidden)]
    const DTYPE: DType;
}

macro_rules! elements {
    ($($element:ty => $dtype:ident),+) => {$(
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }
    )+};
}
elements!(f32 => F32, f64 => F64, i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);

/// # Values
impl Tensor {
    /// Computes several tensors at once. Each keeps its values, and lets go of its sources. So does every tensor on the way
    /// that the program still holds; the others take no memory afterwards.
    pub fn eval(tensors: &[&Self]) -> Result<()> {
        let mut pending: Vec<_> = tensors.iter().map(|tensor| tensor.current()).collect();
        pending.retain(|tensor| tensor.0.value.get().is_none());
        if let Some(traced) = pending.iter().find(|tensor| tensor.0.is_traced) {
            bail!(
                "{traced:?} depends on a parameter or on the input of a graph that is built once, as a compiled function's \
                 is, so it has values only as an output"
            );
        }
        if pending.is_empty() {
            return Ok(());
        }
        let mut order = Order::of(&pending);
        order.keep_reachable(&pending);
        let mut program = Program::new(&order)?;
        let outputs = program.run(&[])?;
        for (tensor, storage) in program.outputs().zip(outputs) {
            // Another thread may have been faster.
            _ = tensor.0.value.set(storage.into());
            if !tensor.0.is_tracked && !tensor.0.stays_a_view {
                *tensor.origin() = Origin::Given;
            }
        }
        Ok(())
    }

    /// Whether its values can be read without computing more than a view.
    pub(super) fn is_known(&self) -> bool {
        let mut tensor = self.current();
        while tensor.0.value.get().is_none() {
            let Some(recipe) = tensor.recipe().filter(|recipe| matches!(recipe.op, Op::View(_))) else { return false };
            tensor = recipe.sources[0].clone();
        }
        true
    }

    pub(super) fn storage(&self) -> Result<Arc<Storage>> {
        let current = self.current();
        Self::eval(&[&current])?;
        Ok(current.0.value.get().expect("it has been computed").clone())
    }

    /// The bytes of the values, in their own type.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        contents(self.storage()?.tensor)
    }

    /// The computed ggml tensor. It lives as long as this one, or for a parameter until the next step.
    pub(crate) fn ggml_tensor(&self) -> Result<TensorRef> {
        ensure!(self.dtype().is_ggml() || self.dtype() == DType::BOOL, Unsupported: "ggml has no type for {self:?}; convert it first");
        Ok(self.storage()?.tensor)
    }

    /// Copies the values, in their own type.
    pub(crate) fn read_into(&self, bytes: &mut [u8]) -> Result<()> {
        let storage = self.storage()?;
        let (needed, given) = (storage.tensor.nbytes(), bytes.len());
        ensure!(needed == given, "{self:?} takes {needed} bytes, not {given}");
        read_tensor(storage.tensor, 0, bytes)
    }

    /// The values, the last axis varying fastest, converted as by [`Self::astype`].
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Self::eval(&[self])?;
        let mut values = try_filled(T::zeroed(), self.elements())?;
        self.astype(T::DTYPE)?.read_into(bytemuck::cast_slice_mut(&mut values)).map(|()| values)
    }

    /// The value of a tensor with one element.
    pub fn item<T: Element>(&self) -> Result<T> {
        ensure!(self.elements() == 1, "{self:?} has {} elements, not one", self.elements());
        Ok(self.to_vec()?[0])
    }

    /// The values without a copy. The tensor has that very type, lies in the CPU's memory, and is not a parameter.
    ///
    /// The slice cannot outlive the tensor:
    ///
    /// ```compile_fail,E0505
    /// let x = ggml::Tensor::new(&[1.0, 2.0], &[2])?;
    /// let values: &[f32] = x.as_slice()?;
    /// drop(x);
    /// println!("{values:?}");
    /// # Ok::<(), ggml::Error>(())
    /// ```
    ///
    /// Nor can it be written, since clones and unfinished computations share it:
    ///
    /// ```compile_fail,E0594
    /// let x = ggml::Tensor::new(&[1.0, 2.0], &[2])?;
    /// x.as_slice::<f32>()?[0] = 3.0;
    /// # Ok::<(), ggml::Error>(())
    /// ```
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        ensure!(self.dtype() == T::DTYPE, "{self:?} is not {}; use to_vec", T::DTYPE);
        Self::eval(&[self])?;
        let storage =
            self.0.value.get().ok_or_else(|| error!("the values of the parameter {self:?} change; use to_vec"))?;
        let bytes = storage.bytes().ok_or_else(|| error!("{self:?} is on {}; use to_vec", storage.device))?;
        Ok(if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) })
    }

    /// Computes the values, and returns a constant copy that lies on `device` as a weight does.
    pub fn to(&self, device: Device) -> Result<Self> {
        let source = self.storage()?;
        let moved = Storage::weight(source.tensor.dtype(), source.tensor.shape(), &contents(source.tensor)?, device)?;
        Ok(self.with_storage(moved.into(), Origin::Given))
    }
}

/// Computes the values, and shows them as NumPy does, without brackets for outer axes of length 1. Booleans
/// are 0 and 1, and of more than four axes the outer ones are shown as one.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = if self.dtype().is_real() { DType::F32 } else { DType::I64 };
        let shown = self.astype(if self.dtype().is_ggml() { self.dtype() } else { shown });
        match shown.and_then(|shown| print::text(shown.storage()?.tensor, false)) {
            Ok(text) => f.write_str(&String::from_utf8_lossy(&text)),
            Err(error) => write!(f, "<{error}>"),
        }
    }
}
