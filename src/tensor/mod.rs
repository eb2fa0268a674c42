//! Tensors, their layouts, and the arenas that hold them.

mod context;
mod elements;
mod handle;
mod layout;
mod op;
mod roles;

pub use context::{ConstContextPtr, Context, ContextPtr, MEM_ALIGN, Object, ObjectType};
pub use elements::Number;
pub use handle::{BufferField, ConstTensorPtr, Essence, MAX_NAME, MAX_SRC, Tensor, TensorFlag, TensorPtr, TensorRef};
pub use layout::{Layout, Shape, shape_from};
pub use op::{GluOp, Op, RawGluOp, RawOp, RawUnaryOp, UnaryOp};
