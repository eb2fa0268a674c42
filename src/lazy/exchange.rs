//! Tensors to and from other libraries: through DLPack, and to and from ggml's C interface. Each way copies.

use std::ffi::c_void;

use super::node::checked_count;
use super::{DType, Tensor};
use crate::array::{Axis, Geometry};
use crate::backend::write_tensor;
use crate::error::Result;
use crate::extras::stored::ggml_shape;
use crate::sys::memory::try_with_capacity;
use crate::tensor::{ContextPtr, TensorPtr};

/// DLPack's code for each type.
const CODES: [(DType, u8); 15] = [
    (DType::I8, 0),
    (DType::I16, 0),
    (DType::I32, 0),
    (DType::I64, 0),
    (DType::U8, 1),
    (DType::U16, 1),
    (DType::U32, 1),
    (DType::U64, 1),
    (DType::F16, 2),
    (DType::F32, 2),
    (DType::F64, 2),
    (DType::BF16, 4),
    (DType::BOOL, 6),
    (DType::F8_E4M3, 10),
    (DType::F8_E5M2, 12),
];
const CPU: i32 = 1;
/// Also memory of the CPU.
const CUDA_HOST: i32 = 3;

/// `DLTensor`
#[repr(C)]
struct Described {
    data: *mut u8,
    device: [i32; 2],
    axes: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null means contiguous.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`, and then what it points to.
#[repr(C)]
struct Exported {
    tensor: Described,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Exported),
    /// The shape, and then the strides.
    numbers: Vec<i64>,
    words: Vec<u64>,
}

unsafe extern "C" fn delete(exported: *mut Exported) {
    // SAFETY: DLPack calls it once, with what `to_dlpack` has returned.
    drop(unsafe { Box::from_raw(exported) });
}

/// # Other libraries
impl Tensor {
    /// Computes the values, and returns a copy as a `DLManagedTensor *`. The receiver may write to it, and calls its deleter.
    /// Quantized values become F32.
    pub fn to_dlpack(&self) -> Result<*mut c_void> {
        let (values, shape) = (self.unquantized()?, self.shape());
        let (dtype, len) = (values.dtype(), values.elements() * values.dtype().size());
        let mut words = crate::sys::memory::try_filled(0u64, len.div_ceil(8))?;
        values.read_into(&mut bytemuck::cast_slice_mut(&mut words)[..len])?;
        let strides = Geometry::contiguous(shape).axes.into_iter().map(|axis| axis.step as i64);
        let numbers: Vec<_> = shape.iter().map(|&len| len as i64).chain(strides).collect();
        let code = CODES.iter().find(|(own, _)| *own == dtype).expect("every plain type has a code").1;
        let tensor = Described {
            data: words.as_mut_ptr().cast(),
            device: [CPU, 0],
            axes: shape.len() as i32,
            code,
            bits: 8 * dtype.size() as u8,
            lanes: 1,
            shape: numbers.as_ptr(),
            strides: numbers[shape.len()..].as_ptr(),
            byte_offset: 0,
        };
        Ok(Box::into_raw(Box::new(Exported { tensor, context: std::ptr::null_mut(), deleter: delete, numbers, words }))
            .cast())
    }

    /// A copy of a `DLTensor` in the CPU's memory, in its own type. A `DLManagedTensor` starts with one, and stays its owner's.
    ///
    /// # Safety
    /// `tensor` points to a valid `DLTensor`, whose elements nothing writes meanwhile.
    pub unsafe fn from_dlpack(tensor: *const c_void) -> Result<Self> {
        // SAFETY: the caller's promise.
        let given = unsafe { tensor.cast::<Described>().as_ref() }.ok_or_else(|| error!("the DLTensor is NULL"))?;
        ensure!([CPU, CUDA_HOST].contains(&given.device[0]), Unsupported: "the tensor is not in the CPU's memory; move it there first");
        let is_type = |&&(dtype, code): &&(DType, u8)| {
            (code, 8 * dtype.size(), 1) == (given.code, given.bits.into(), given.lanes)
        };
        let found = CODES.iter().find(is_type).ok_or_else(
            || error!(Unsupported: "there is no type for DLPack's code {} with {} bits", given.code, given.bits),
        );
        let (dtype, axes) = (found?.0, 0..given.axes.max(0) as usize);
        // SAFETY: both lists have a number for each axis.
        let number = |list: *const i64, axis: usize| unsafe { *list.add(axis) };
        let shape: Vec<_> = axes.clone().map(|axis| number(given.shape, axis) as usize).collect();
        let (count, size) = (checked_count(&shape)?, dtype.size());
        let geometry = match given.strides.is_null() {
            true => Geometry::contiguous(&shape),
            false => Geometry {
                offset: 0,
                axes: axes.map(|axis| Axis { len: shape[axis], step: number(given.strides, axis) as isize }).collect(),
            },
        };
        let (geometry, mut bytes) = (geometry.merged(), try_with_capacity(count * size)?);
        let (start, step) = (given.data.wrapping_add(given.byte_offset as usize), geometry.inner().step);
        geometry.for_runs(0..count, |first, run| {
            let (pieces, len) = if step == 1 { (1, run.len()) } else { (run.len(), 1) };
            for piece in 0..pieces as isize {
                let from = start.wrapping_offset((first as isize + piece * step) * size as isize);
                // SAFETY: these are adjacent elements of the caller's tensor.
                bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(from, len * size) });
            }
        });
        Self::from_bytes(dtype, &shape, &bytes)
    }

    /// Computes the values, and copies them into a new tensor of `ctx`, for graphs that are built through [`capi`](crate::capi).
    /// A type that ggml lacks is widened, and of more than four axes the outer ones become one.
    ///
    /// # Safety
    /// The context is live, and no other thread uses it.
    pub unsafe fn to_ggml(&self, ctx: ContextPtr) -> Result<TensorPtr> {
        let (ctx, dtype) =
            (ctx.get()?, self.dtype().widened().ok_or_else(|| error!(Unsupported: "ggml has no type for {self:?}"))?);
        ensure!(!ctx.no_alloc(), "the context gives its tensors no data, so it cannot take the values of {self:?}");
        let (bytes, tensor) =
            (self.astype(dtype)?.to_bytes()?, ctx.new_tensor(dtype.stored(), ggml_shape(self.shape()))?);
        write_tensor(tensor, 0, &bytes).map(|()| tensor.into())
    }

    /// A copy of any view on any device, with its dimensions reversed and without outer ones of length 1.
    ///
    /// # Safety
    /// The tensor is live, and nothing writes it meanwhile.
    pub unsafe fn from_ggml(tensor: TensorPtr) -> Result<Self> {
        Self::copy_of(tensor.get()?)
    }
}
