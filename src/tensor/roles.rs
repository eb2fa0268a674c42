//! The flags that say what a tensor is for.

use super::{Op, TensorFlag, TensorRef};
use crate::dtype::Type;
use crate::error::Result;

impl TensorRef {
    /// Sets `flag`, if this tensor can play that role.
    pub fn declare(self, flag: TensorFlag) -> Result<()> {
        match flag {
            TensorFlag::Input | TensorFlag::Param => {
                ensure!(self.op() == Op::None, "{self} is computed by {:?}; only a leaf can take this flag", self.op())
            }
            TensorFlag::Loss => {
                ensure!(self.dtype() == Type::F32 && self.shape() == [1; 4], "a loss is one f32, not {self}")
            }
            // The memory belongs to the base, so that is what the allocator must keep.
            TensorFlag::Output => {
                std::iter::successors(self.view_src(), |view| view.view_src()).for_each(|base| base.mark(flag))
            }
            TensorFlag::Compute => (),
        }
        self.mark(flag);
        Ok(())
    }
}
