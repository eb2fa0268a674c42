//! How the client asks for a tensor to be spread.

#![forbid(unsafe_code)]

use std::ffi::{CStr, c_void};

use super::placement::{Cut, Placement};
use super::stripes::{Run, Stripes};
use crate::error::Result;
use crate::raw::Raw;
use crate::sys::memory::try_push;
use crate::tensor::{ConstTensorPtr, Layout};

/// Along what a meta device splits a tensor.
///
/// C: enum ggml_backend_meta_split_axis in ggml-backend.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SplitAxis {
    Axis0 = 0,
    Axis1 = 1,
    Axis2 = 2,
    Axis3 = 3,
    /// Every device has all of it.
    Mirrored = 10,
    /// A term to be added to partial sums. It is stored like a mirrored tensor, and added once.
    Partial = 11,
    /// Not a valid answer for the callback.
    None = 98,
    /// Not a valid answer for the callback.
    Unknown = 99,
}
c_enum!(SplitAxis, "split axis", [Axis0, Axis1, Axis2, Axis3, Mirrored, Partial, None, Unknown]);

/// C: enum ggml_backend_meta_split_axis
pub type RawSplitAxis = Raw<SplitAxis>;

impl SplitAxis {
    pub fn name(self) -> &'static CStr {
        match self {
            Self::Axis0 => c"0",
            Self::Axis1 => c"1",
            Self::Axis2 => c"2",
            Self::Axis3 => c"3",
            Self::Mirrored => c"MIRRORED",
            Self::Partial => c"PARTIAL",
            Self::None => c"NONE",
            Self::Unknown => c"UNKNOWN",
        }
    }
}

/// How a meta device spreads one tensor. The axis is a row of segments, such as the Q, K and V of a fused matrix, and
/// each segment is shared out among the devices in their order.
///
/// C: struct ggml_backend_meta_split_state in ggml-backend.h
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SplitState {
    pub axis: RawSplitAxis,
    /// `ne[s * n_devs + d]` is the length of device `d`'s share of segment `s`.
    pub ne: [i64; 256],
    /// How many times in a row each segment occurs.
    pub nr: [u32; 16],
    pub n_segments: u32,
}

/// Says how to spread a tensor that is being allocated outside a compute buffer.
///
/// C: ggml_backend_meta_get_split_state_t in ggml-backend.h
pub type SplitCallback =
    Option<unsafe extern "C-unwind" fn(tensor: ConstTensorPtr, userdata: *mut c_void) -> SplitState>;

impl SplitState {
    /// Checks the request against a non-empty tensor.
    pub(super) fn placement(&self, layout: Layout, members: usize) -> Result<Placement> {
        let axis = match self.axis.get()? {
            SplitAxis::Mirrored | SplitAxis::Partial => return Ok(Placement::Mirrored),
            axis @ (SplitAxis::None | SplitAxis::Unknown) => bail!("the split axis cannot be {axis:?}"),
            axis => axis as usize,
        };
        let repeats = self.nr.get(..self.n_segments as usize);
        let repeats = repeats.ok_or_else(|| error!("there can be 16 segments, not {}", self.n_segments))?;
        let segments = || self.ne.chunks(members).zip(repeats.iter().copied());
        ensure!(segments().all(|(shares, _)| shares.iter().all(|&len| len >= 0)), "a share has a negative length");
        let sum = |shares: &[i64]| shares.iter().map(|&len| len as u128).sum::<u128>();
        let (total, len) =
            (segments().map(|(shares, times)| sum(shares) * u128::from(times)).sum::<u128>(), layout.shape[axis]);
        ensure!(total == len as u128, "the shares add up to {total}, but dimension {axis} has {len}");

        let mut runs = Vec::new();
        for (shares, times) in segments().filter(|(shares, _)| sum(shares) > 0) {
            let once = shares.iter().enumerate().map(|(member, &len)| Run { member, len: len as usize });
            (0..times).flat_map(|_| once.clone()).try_for_each(|run| try_push(&mut runs, run))?;
        }
        let cut = Cut { axis, stripes: Stripes::new(runs) };
        ensure!(cut.keeps_blocks_of(layout), "a share ends inside a block of {}", layout.dtype.block_len());
        ensure!(layout.is_contiguous(), "only a contiguous tensor can be split");
        Ok(Placement::along(axis, cut.stripes))
    }
}
