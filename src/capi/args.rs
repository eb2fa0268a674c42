//! Turns the arguments of an export into the core's types.

use std::any::type_name;
use std::ffi::{CStr, c_char};

use crate::backend::{Handle, Required};
use crate::error::Result;
use crate::extras::nearest::with_nearest_weight;
use crate::failure::{Fallback, or_abort_in};
use crate::tensor::{Context, ContextPtr, TensorPtr, TensorRef};

/// Runs a tensor constructor on the checked context and operands. It must be a closure: messages are headed by the
/// function that holds it.
#[inline(always)]
pub fn build<const N: usize, F>(ctx: ContextPtr, operands: [TensorPtr; N], constructor: F) -> TensorPtr
where
    F: FnOnce(&Context, [TensorRef; N]) -> Result<TensorRef>,
{
    or_abort_in(type_name::<F>(), || {
        let (ctx, operands) = (ctx.get()?, checked(operands)?);
        Ok(constructor(ctx, operands).map_err(|error| with_nearest_weight(error, &operands))?.into())
    })
}

/// Answers a question about a tensor, which may be the failed one.
#[inline(always)]
pub fn query<T: Fallback, F: FnOnce(TensorRef) -> T>(tensor: TensorPtr, question: F) -> T {
    or_abort_in(type_name::<F>(), || tensor.readable().map(question))
}

/// Changes a tensor and returns it. The failed tensor is shared, so it stays as it is.
#[inline(always)]
pub fn modify<F: FnOnce(TensorRef) -> Result<()>>(tensor: TensorPtr, change: F) -> TensorPtr {
    if tensor == TensorPtr::fallback() {
        return tensor;
    }
    or_abort_in(type_name::<F>(), || change(tensor.get()?).map(|()| tensor))
}

/// A string argument, which messages call `what`.
///
/// # Safety
/// `text` is null, or a string that outlives `'a`.
pub unsafe fn string<'a>(text: *const c_char, what: &str) -> Result<&'a CStr> {
    ensure!(!text.is_null(), "the {what} is NULL");
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(text) })
}

/// An array argument, which messages call `what`. An empty one may be null.
///
/// # Safety
/// `items` is null, or holds `len` items that outlive `'a`.
pub unsafe fn array<'a, T>(
    items: *const T,
    len: impl TryInto<usize> + Copy + std::fmt::Display,
    what: &str,
) -> Result<&'a [T]> {
    let fits = |len: &usize| len.checked_mul(size_of::<T>()).is_some_and(|bytes| bytes <= isize::MAX as usize);
    let len = len.try_into().ok().filter(fits).ok_or_else(|| error!("the {what} cannot have {len} items"))?;
    if len == 0 {
        return Ok(&[]);
    }
    ensure!(!items.is_null(), "the {what} is NULL");
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(items, len) })
}

/// [`array`] for the export to write.
///
/// # Safety
/// As there, and nothing else uses the items during `'a`.
pub unsafe fn array_mut<'a, T>(items: *mut T, len: usize, what: &str) -> Result<&'a mut [T]> {
    // SAFETY: the caller's promise; `array` refuses a null pointer to any items.
    unsafe {
        match array(items, len, what)?.len() {
            0 => Ok(&mut []),
            len => Ok(std::slice::from_raw_parts_mut(items, len)),
        }
    }
}

/// An array of tensors, each of which is checked.
///
/// # Safety
/// As for [`array`].
pub unsafe fn tensor_array<'a>(
    tensors: *const TensorPtr,
    len: impl TryInto<usize> + Copy + std::fmt::Display,
) -> Result<&'a [TensorRef]> {
    // SAFETY: the caller's promise.
    for (index, tensor) in unsafe { array(tensors, len, "array of tensors") }?.iter().enumerate() {
        tensor.get().map_err(|error| error.context(format_args!("item {index}")))?;
    }
    // SAFETY: as above, and a pointer that is not null is a handle.
    unsafe { array(tensors.cast(), len, "array of tensors") }
}

/// A string argument that may be null.
///
/// # Safety
/// As for [`string`].
pub unsafe fn optional_string<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// An object that C holds by pointer, which messages call `what`.
///
/// # Safety
/// `pointer` is null, or points to an object that nothing else uses during `'a`.
pub unsafe fn object<'a, T>(pointer: *mut T, what: &str) -> Result<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_mut() }.ok_or_else(|| error!("the {what} is NULL"))
}

/// The handles of an array in which none may be null.
pub fn required_items<H: Handle>(items: &[Option<H>]) -> Result<Vec<H>> {
    let checked =
        |(index, item): (usize, &Option<H>)| item.get().map_err(|error| error.context(format_args!("item {index}")));
    items.iter().enumerate().map(checked).collect()
}

fn checked<const N: usize>(operands: [TensorPtr; N]) -> Result<[TensorRef; N]> {
    let mut tensors = [TensorRef::failed(); N];
    for (position, operand) in operands.into_iter().enumerate() {
        tensors[position] = operand.get().map_err(|error| error.context(format_args!("operand {}", position + 1)))?;
    }
    Ok(tensors)
}
