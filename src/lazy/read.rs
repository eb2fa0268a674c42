//! Computing tensors, and reading their values.

use std::fmt;
use std::sync::Arc;

use super::build::{Builder, Tracked};
use super::engine::Engine;
use super::node::Origin;
use super::sealed::Sealed;
use super::storage::Storage;
use super::{DType, Device, Tensor};
use crate::backend::read_tensor;
use crate::error::Result;
use crate::extras::print;
use crate::extras::stored::contents;
use crate::sys::memory::try_filled;
use crate::tensor::TensorRef;

/// What values can be read as: `f32` and `i32`.
pub trait Element: Sealed + bytemuck::Pod {
    #[doc(hidden)]
    const DTYPE: DType;
}

impl Element for f32 {
    const DTYPE: DType = DType::F32;
}

impl Element for i32 {
    const DTYPE: DType = DType::I32;
}

/// # Values
impl Tensor {
    /// Computes several tensors at once, so that what they share is computed once. Each keeps its values, and lets go of
    /// its sources. The tensors in between keep nothing.
    pub fn eval(tensors: &[&Self]) -> Result<()> {
        let mut pending: Vec<_> = tensors.iter().map(|tensor| tensor.current()).collect();
        pending.retain(|tensor| tensor.0.value.get().is_none());
        if pending.is_empty() {
            return Ok(());
        }
        let mut builder = Builder::new(Tracked::Reuse)?;
        let outputs = pending.iter().map(|tensor| builder.output(tensor)).collect::<Result<Vec<_>>>()?;
        let engine = Engine::new(builder.graph(&outputs)?, &builder.devices())?;
        engine.run()?;
        pending.iter().zip(outputs).try_for_each(|(tensor, output)| tensor.keep(output))
    }

    /// Takes the values that `output` holds, unless another thread has been faster.
    pub(super) fn keep(&self, output: TensorRef) -> Result<()> {
        _ = self.0.value.set(Storage::copy_of(output)?.into());
        if !self.0.is_tracked {
            *self.origin() = Origin::Given;
        }
        Ok(())
    }

    pub(super) fn storage(&self) -> Result<Arc<Storage>> {
        let current = self.current();
        Self::eval(&[&current])?;
        Ok(current.0.value.get().expect("it has been computed").clone())
    }

    /// The computed ggml tensor. It lives as long as this one, or for a parameter until the next step.
    pub(crate) fn ggml_tensor(&self) -> Result<TensorRef> {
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

    /// Computes the values, and returns them as a constant that no gradient flows through.
    pub fn detach(&self) -> Result<Self> {
        if self.0.is_traced { Ok(self.clone()) } else { Ok(self.with_storage(self.storage()?, Origin::Given)) }
    }

    /// Computes the values, and returns a constant copy that lies on `device` as a weight does.
    pub fn to(&self, device: Device) -> Result<Self> {
        let source = self.storage()?;
        let moved = Storage::weight(source.tensor.dtype(), source.tensor.shape(), &contents(source.tensor)?, device)?;
        Ok(self.with_storage(moved.into(), Origin::Given))
    }
}

/// Computes the values, and shows them as NumPy does, without brackets for outer axes of length 1.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.storage().and_then(|storage| print::text(storage.tensor, false)) {
            Ok(text) => f.write_str(&String::from_utf8_lossy(&text)),
            Err(error) => write!(f, "<{error}>"),
        }
    }
}
