//! The meta device, which spreads each tensor over several member devices.
//!
//! The client says how the tensors that it allocates are spread. From there `rules` finds how each node's result is,
//! and `geometry` what each view holds, exactly. An operand that no rule fits is gathered through the host, so a missing
//! rule costs time but never correctness.

mod device;
mod geometry;
mod placement;
mod plan;
mod request;
mod rules;
mod scratch;
mod shards;
mod store;
mod stream;
mod stripes;
mod transfer;

pub use device::{is_meta_type, meta_device};
pub use request::{RawSplitAxis, SplitAxis, SplitCallback, SplitState};
pub use store::{is_meta_buffer, member_buffers};
pub use stream::member_backends;

/// `GGML_BACKEND_META_MAX_DEVICES`
const MAX_MEMBERS: usize = 16;
