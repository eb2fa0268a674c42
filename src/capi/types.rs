//! The core's types that a caller of the exports has to name.
//!
//! Other crates can call the public functions of these types, and of those inside the aliases. None of them may make a
//! live handle without `unsafe`. That is why `Context`, `TensorRef` and the like are not here.

pub use crate::alloc::LinearAllocator;
pub use crate::array::Extra;
pub use crate::array::indexing::{RawUpdate, Update};
pub use crate::backend::meta::{RawSplitAxis, SplitAxis, SplitCallback, SplitState};
pub use crate::backend::{
    BackendFeature, BackendGuidPtr, BackendPtr, BufferPtr, BufferTypePtr, DeviceCaps, DeviceProps, DevicePtr,
    DeviceType, EventPtr, GraphPlanPtr, RawDeviceType, RawUsage, RegistrationPtr, Usage,
};
pub use crate::cpu::{AbortCallback, ComputePlan};
pub use crate::dtype::{FileType, RawFileType, RawType, Type};
pub use crate::error::ErrorKind;
pub use crate::failure::{FatalCallback, RawStatus, Status};
pub use crate::gguf::{Gguf, RawValueType, ReaderCallback, ValueType};
pub use crate::graph::{ConstGraphPtr, GraphPtr};
pub use crate::kernel::callback::{Custom1Op, Custom2Op, Custom3Op, CustomOp};
pub use crate::kernel::team::{PoolParams, PoolPtr, Priority, RawPriority};
pub use crate::layers::{Binary, RawBinary, RawReduction, RawUnary, Reduction, Unary};
pub use crate::lazy::{Border, Interpolation, RawBorder, RawInterpolation, Sliding, Window};
pub use crate::log::{Level, LogCallback, RawLevel};
pub use crate::ops::generate::{RawTriType, TriType};
pub use crate::ops::matmul::{Hint, Precision, RawHint, RawPrecision};
pub use crate::ops::pool::{Pooling, RawPooling};
pub use crate::ops::resize::{RawScaleMode, ScaleFlag, ScaleMode};
pub use crate::ops::slice::Range;
pub use crate::ops::sort::{RawSortOrder, SortOrder};
pub use crate::opt::{
    AdamwParams, BuildType, LossType, Optimizer, OptimizerParams, RawBuildType, RawLossType, RawOptimizer, SgdParams,
};
pub use crate::raw::Raw;
pub use crate::sys::threads::{NumaStrategy, RawNumaStrategy};
pub use crate::tensor::{
    BufferField, ConstContextPtr, ConstTensorPtr, ContextPtr, GluOp, ObjectType, Op, RawGluOp, RawOp, RawUnaryOp,
    Tensor, TensorFlag, TensorPtr, UnaryOp,
};
