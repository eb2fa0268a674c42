//! Turns the arguments of an export into the core's types.

use std::any::type_name;

use crate::error::Result;
use crate::failure::or_abort_in;
use crate::tensor::{Context, ContextPtr, TensorPtr, TensorRef};

/// Runs a tensor constructor on the checked context and operands.
#[inline(always)]
pub fn build<const N: usize, F>(ctx: ContextPtr, operands: [TensorPtr; N], constructor: F) -> TensorPtr
where
    F: FnOnce(&Context, [TensorRef; N]) -> Result<TensorRef>,
{
    or_abort_in(type_name::<F>(), || Ok(constructor(ctx.get()?, checked(operands)?)?.into()))
}

fn checked<const N: usize>(operands: [TensorPtr; N]) -> Result<[TensorRef; N]> {
    let mut tensors = [TensorRef::failed(); N];
    for (position, operand) in operands.into_iter().enumerate() {
        tensors[position] = operand.get().map_err(|error| error.context(format_args!("operand {}", position + 1)))?;
    }
    Ok(tensors)
}
