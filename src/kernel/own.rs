//! Kernels for which ggml has no op. They travel in `CUSTOM` nodes, so the ABI stays as it is.

use std::ffi::CStr;
use std::ptr::with_exposed_provenance;

use bytemuck::{Pod, Zeroable};

use super::{Dense, Exec, Node, ViewMut};
use crate::error::Result;
use crate::tensor::{MAX_SRC, Op, TensorRef};

pub trait OwnKernel: Send + Sync {
    /// For profiles and messages.
    fn name(&self) -> &'static CStr;

    /// `inputs` are the bytes of the node's sources. In a node that is a view of its first source, that one's are the
    /// `output`, and its input is empty.
    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()>;
}

/// Its address stands where a client's node has a function.
static MARK: u8 = 0;

#[repr(C, packed(4))]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Params {
    mark: usize,
    kernel: usize,
}

/// Keeps a kernel at one address, for a node to point to.
pub struct PinnedKernel(Box<Box<dyn OwnKernel>>);

impl PinnedKernel {
    pub fn new(kernel: impl OwnKernel + 'static) -> Self {
        Self(Box::new(Box::new(kernel)))
    }

    /// Turns a fresh, contiguous leaf with contiguous sources into a node that runs the kernel.
    ///
    /// # Safety
    /// The node is used only while `self` lives, and only our CPU backend computes it.
    pub unsafe fn attach(&self, node: TensorRef) {
        let kernel = (&raw const *self.0).expose_provenance();
        // SAFETY: the caller's promise. Our backend recognises the mark, and does not call it.
        unsafe { node.set_op_and_params(Op::Custom, Params { mark: (&raw const MARK).addr(), kernel }) }
    }
}

/// The kernel of a node that has one. It lives as long as the node is in use.
pub fn own_kernel(node: &TensorRef) -> Option<&dyn OwnKernel> {
    let Params { mark, kernel } = (node.op() == Op::Custom).then(|| node.params())?;
    // SAFETY: only `attach` writes the mark, and was promised that the kernel lives.
    (mark == (&raw const MARK).addr()).then(|| unsafe { &**with_exposed_provenance::<Box<dyn OwnKernel>>(kernel) })
}

impl Exec<'_> {
    pub fn run_own(&self, kernel: &dyn OwnKernel, node: &Node, result: ViewMut) -> Result<()> {
        let (tensor, mut held) = (node.tensor(), [const { None::<Dense> }; MAX_SRC]);
        let count = tensor.sources().count();
        for index in usize::from(tensor.view_src().is_some())..count {
            held[index] = Some(self.input(node.src(index)?)?);
        }
        let inputs = held.each_ref().map(|input| match input.as_ref().map(Dense::view) {
            Some(view) if !view.layout.is_empty() => {
                assert!(view.layout.is_contiguous());
                // SAFETY: a contiguous view's span holds only its elements, which stay readable while they are held.
                unsafe { std::slice::from_raw_parts(view.data.cast_const(), view.layout.span()) }
            }
            _ => &[],
        });
        assert!(result.layout.is_contiguous());
        // SAFETY: as above, and the result is ours to write.
        kernel.run(self, &inputs[..count], unsafe { std::slice::from_raw_parts_mut(result.data, result.layout.span()) })
    }
}
