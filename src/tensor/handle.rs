//! The C tensor struct, and the handle through which the core uses it.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_void};
use std::fmt;
use std::ptr::{NonNull, null_mut};
use std::sync::LazyLock;

use bytemuck::Pod;

use super::{Layout, Op, RawOp, Shape};
use crate::dtype::{RawType, Type};
use crate::error::Result;
use crate::failure::Fallback;
use crate::simd::prefetch;
use crate::sys::memory::ALIGNMENT;

pub const MAX_SRC: usize = 10;
/// Bytes in a name, with its terminator: 64, unless the variable `GGML_MAX_NAME` was set for the build.
///
/// C: GGML_MAX_NAME
pub const MAX_NAME: usize = match usize::from_str_radix(env!("GGML_RS_MAX_NAME"), 10) {
    Ok(bytes) => bytes,
    Err(_) => unreachable!(),
};

/// A tensor's buffer, opaque at this layer.
///
/// C: struct ggml_backend_buffer *
pub type BufferField = *mut c_void;

/// The bits of `ggml_tensor.flags`.
///
/// C: enum ggml_tensor_flag in ggml.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorFlag {
    /// The caller fills it before computing.
    Input = 1,
    /// The caller reads it after computing, so its memory is never reused.
    Output = 2,
    /// Training changes it.
    Param = 4,
    /// Training minimizes it.
    Loss = 8,
    /// Backends compute it; they skip nodes without this flag.
    Compute = 16,
}

/// An array of up to four dimensions, and the op that computes it.
///
/// C: struct ggml_tensor in ggml.h
#[repr(C)]
pub struct Tensor {
    pub r#type: RawType,
    /// The backend buffer that holds the data, or NULL.
    pub buffer: BufferField,
    /// Elements along each dimension, the fastest first.
    pub ne: [i64; 4],
    /// Bytes from one index to the next; `nb[0]` steps over one block.
    pub nb: [usize; 4],
    pub op: RawOp,
    /// The op's scalar arguments.
    pub op_params: [i32; 16],
    /// Bits of `enum ggml_tensor_flag`.
    pub flags: i32,
    /// The op's operands.
    pub src: [TensorPtr; 10],
    /// The tensor that owns the memory of a view.
    pub view_src: TensorPtr,
    /// A view's byte offset in `view_src`.
    pub view_offs: usize,
    pub data: *mut c_void,
    pub name: [c_char; MAX_NAME],
    /// For the buffer's own use.
    pub extra: *mut c_void,
    pub padding: [c_char; 8],
}

impl Tensor {
    /// A nameless leaf without data.
    pub fn new(layout: Layout) -> Self {
        Self {
            r#type: layout.dtype.into(),
            buffer: null_mut(),
            ne: layout.shape.map(|len| len as i64),
            nb: layout.strides,
            op: Op::None.into(),
            op_params: [0; 16],
            flags: 0,
            src: [TensorPtr::NULL; MAX_SRC],
            view_src: TensorPtr::NULL,
            view_offs: 0,
            data: null_mut(),
            name: [0; MAX_NAME],
            extra: null_mut(),
            padding: [0; 8],
        }
    }
}

/// The fields of a tensor that say what is computed, from what, and where.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Essence {
    kinds: (RawType, RawOp, i32),
    ne: [i64; 4],
    nb: [usize; 4],
    op_params: [i32; 16],
    src: [TensorPtr; MAX_SRC],
    view_src: TensorPtr,
    data: usize,
}

/// A tensor pointer that C supplies or receives: null, or a live tensor.
///
/// C: struct ggml_tensor *
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorPtr(Option<TensorRef>);

/// C: const struct ggml_tensor *
pub type ConstTensorPtr = TensorPtr;

impl TensorPtr {
    pub const NULL: Self = Self(None);

    /// The pointer itself, through which a program reads the tensor's fields.
    pub fn as_ptr(self) -> *mut Tensor {
        self.0.map_or(null_mut(), TensorRef::as_ptr)
    }

    /// The tensor, unless it is null, corrupt or the result of a failed call.
    #[inline]
    pub fn get(self) -> Result<TensorRef> {
        self.0.ok_or_else(|| error!("the tensor is NULL"))?.checked()
    }

    /// [`Self::get`] for an argument that may be null.
    pub fn optional(self) -> Result<Option<TensorRef>> {
        self.0.map(TensorRef::checked).transpose()
    }

    /// [`Self::get`] for a query, which may also look at the failed tensor.
    #[inline]
    pub fn readable(self) -> Result<TensorRef> {
        let tensor = self.0.ok_or_else(|| error!("the tensor is NULL"))?;
        tensor.raw_type().get()?;
        Ok(tensor)
    }

    /// The tensor without any check, for pointers that the library stored itself.
    #[inline]
    pub fn unchecked(self) -> Option<TensorRef> {
        self.0
    }
}

impl From<TensorRef> for TensorPtr {
    fn from(tensor: TensorRef) -> Self {
        Self(Some(tensor))
    }
}

impl From<Option<TensorRef>> for TensorPtr {
    fn from(tensor: Option<TensorRef>) -> Self {
        Self(tensor)
    }
}

impl Fallback for TensorPtr {
    fn fallback() -> Self {
        TensorRef::failed().into()
    }
}

/// A live tensor. C may write to it at any call, so fields are read and written by value and never borrowed.
///
/// cbindgen:ignore
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorRef(NonNull<Tensor>);

// SAFETY: as in C, whoever shares a tensor between threads keeps writers apart.
unsafe impl Send for TensorRef {}
// SAFETY: as above.
unsafe impl Sync for TensorRef {}

/// Reads a field of the tensor, or assigns to it.
macro_rules! field {
    ($tensor:ident.$($place:tt)+) => {
        // SAFETY: a `TensorRef` points to a live tensor, and no reference to it outlasts this access.
        unsafe { (*$tensor.0.as_ptr()).$($place)+ }
    };
}

impl TensorRef {
    /// # Safety
    /// `tensor` must stay alive while the handle, or anything that names it as a source, is in use.
    pub unsafe fn from_raw(tensor: NonNull<Tensor>) -> Self {
        Self(tensor)
    }

    pub fn as_ptr(self) -> *mut Tensor {
        self.0.as_ptr()
    }

    /// Starts to fetch the struct into the cache.
    #[inline]
    pub fn prefetch(self) {
        let start = self.as_ptr().cast::<u8>();
        (0..size_of::<Tensor>()).step_by(ALIGNMENT).for_each(|offset| prefetch::to_l1(start.wrapping_add(offset)));
    }

    /// A copy of the struct as it is now.
    pub fn snapshot(self) -> Tensor {
        // SAFETY: the tensor is live, and its fields are plain values.
        unsafe { self.0.read() }
    }

    #[inline]
    pub fn essence(self) -> Essence {
        let Tensor { r#type, op, flags, ne, nb, op_params, src, view_src, data, .. } = self.snapshot();
        Essence { kinds: (r#type, op, flags), ne, nb, op_params, src, view_src, data: data.addr() }
    }

    /// What a failed constructor returns in recoverable mode: one readable `f32`, which every later call refuses.
    pub fn failed() -> Self {
        static FAILED: LazyLock<TensorRef> = LazyLock::new(|| {
            let (tensor, data) = Box::leak(Box::new((
                UnsafeCell::new(Tensor::new(Layout::packed(Type::F32, [1; 4]))),
                UnsafeCell::new([0u64; 2]),
            )));
            let tensor = TensorRef(NonNull::from(tensor).cast());
            // SAFETY: the leaked memory holds the one element for ever.
            unsafe { tensor.set_data(data.get().cast()) };
            tensor.set_name(b"(failed)");
            tensor
        });
        *FAILED
    }

    /// Refuses the failed tensor, and one whose type or op C has overwritten with nonsense.
    #[inline]
    pub fn checked(self) -> Result<Self> {
        ensure!(self != Self::failed(), EarlierFailure: "the tensor is the result of an earlier call that failed");
        field!(self.r#type).get()?;
        field!(self.op).get()?;
        Ok(self)
    }

    #[inline]
    fn raw_type(self) -> RawType {
        field!(self.r#type)
    }

    #[inline]
    pub fn dtype(self) -> Type {
        field!(self.r#type).get().expect("a tensor's type was overwritten")
    }

    #[inline]
    pub fn shape(self) -> Shape {
        field!(self.ne).map(|len| len.max(0) as usize)
    }

    #[inline]
    pub fn strides(self) -> [usize; 4] {
        field!(self.nb)
    }

    #[inline]
    pub fn layout(self) -> Layout {
        Layout { dtype: self.dtype(), shape: self.shape(), strides: self.strides() }
    }

    /// # Safety
    /// If the tensor has data, that holds the span of `layout`.
    pub unsafe fn set_layout(self, layout: Layout) {
        field!(self.r#type = layout.dtype.into());
        field!(self.ne = layout.shape.map(|len| len as i64));
        field!(self.nb = layout.strides);
    }

    #[inline]
    pub fn elements(self) -> usize {
        self.shape().iter().product()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.shape().contains(&0)
    }

    pub fn nbytes(self) -> usize {
        self.layout().nbytes()
    }

    #[inline]
    pub fn op(self) -> Op {
        field!(self.op).get().expect("a tensor's op was overwritten")
    }

    /// Any op but a custom one, which needs [`Self::set_op_and_params`].
    pub fn set_op(self, op: Op) {
        assert!(!op.calls_client());
        field!(self.op = op.into());
    }

    /// # Safety
    /// For a custom op, `params` name a function that may be called whenever the node is computed.
    pub unsafe fn set_op_and_params<P: Pod>(self, op: Op, params: P) {
        self.set_op(Op::None);
        self.set_params(params);
        field!(self.op = op.into());
    }

    /// Takes over the op and all the parameters of `node`.
    pub fn copy_op_from(self, node: TensorRef) {
        // SAFETY: what was promised for `node` holds for its copies.
        unsafe { self.set_op_and_params(node.op(), node.params::<[i32; 16]>()) }
    }

    /// The start of `op_params`, as the op's own struct.
    #[inline]
    pub fn params<P: Pod>(self) -> P {
        self.param(0)
    }

    /// Kernels check their parameters, so any will do. Those of a custom op cannot be checked, and are refused.
    pub fn set_params<P: Pod>(self, params: P) {
        self.set_param(0, params);
    }

    /// The value that starts at 32-bit word `word` of `op_params`.
    #[inline]
    pub fn param<P: Pod>(self, word: usize) -> P {
        bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&field!(self.op_params))[4 * word..][..size_of::<P>()])
    }

    pub fn set_param<P: Pod>(self, word: usize, value: P) {
        assert!(!self.op().calls_client());
        let mut words = field!(self.op_params);
        bytemuck::bytes_of_mut(&mut words)[4 * word..][..size_of::<P>()].copy_from_slice(bytemuck::bytes_of(&value));
        field!(self.op_params = words);
    }

    #[inline]
    pub fn flags(self) -> i32 {
        field!(self.flags)
    }

    pub fn set_flags(self, flags: i32) {
        field!(self.flags = flags);
    }

    #[inline]
    pub fn has(self, flag: TensorFlag) -> bool {
        self.flags() & flag as i32 != 0
    }

    /// Notes that a constructor uses this node on the way to its result, and hands it to nobody. The note lies in the
    /// padding, which no program or plugin reads.
    pub fn inner(self) -> Self {
        field!(self.padding[0] = 1);
        self
    }

    pub fn is_inner(self) -> bool {
        field!(self.padding[0]) == 1
    }

    pub fn mark(self, flag: TensorFlag) {
        self.set_flags(self.flags() | flag as i32);
    }

    #[inline]
    pub fn src(self, index: usize) -> Option<TensorRef> {
        field!(self.src[index]).0
    }

    /// A source that the op cannot do without.
    #[inline]
    pub fn operand(self, index: usize) -> Result<TensorRef> {
        self.src(index).ok_or_else(|| error!("source {index} of {self} is NULL"))
    }

    pub fn set_src(self, index: usize, source: Option<TensorRef>) {
        field!(self.src[index] = TensorPtr(source));
    }

    /// The sources that are set, in order. There may be gaps between them.
    #[inline]
    pub fn sources(self) -> impl Iterator<Item = TensorRef> {
        (0..MAX_SRC).filter_map(move |index| self.src(index))
    }

    #[inline]
    pub fn view_src(self) -> Option<TensorRef> {
        field!(self.view_src).0
    }

    pub fn view_offset(self) -> usize {
        field!(self.view_offs)
    }

    pub fn set_view(self, base: Option<TensorRef>, offset: usize) {
        field!(self.view_src = TensorPtr(base));
        field!(self.view_offs = offset);
    }

    /// The tensor that owns this one's memory.
    #[inline]
    pub fn base(self) -> TensorRef {
        self.view_src().unwrap_or(self)
    }

    #[inline]
    pub fn data(self) -> *mut u8 {
        field!(self.data).cast()
    }

    /// # Safety
    /// `data` is null, or an address at which the tensor's buffer (without one, the host) holds its whole span.
    pub unsafe fn set_data(self, data: *mut u8) {
        field!(self.data = data.cast());
    }

    #[inline]
    pub fn buffer(self) -> BufferField {
        field!(self.buffer)
    }

    /// # Safety
    /// `buffer` is null or a live backend buffer.
    pub unsafe fn set_buffer(self, buffer: BufferField) {
        field!(self.buffer = buffer);
    }

    #[inline]
    pub fn extra(self) -> *mut c_void {
        field!(self.extra)
    }

    /// # Safety
    /// `extra` is what the tensor's buffer expects to find there.
    pub unsafe fn set_extra(self, extra: *mut c_void) {
        field!(self.extra = extra);
    }

    pub fn name(self) -> Name {
        let mut bytes: [u8; MAX_NAME] = bytemuck::cast(field!(self.name));
        bytes[MAX_NAME - 1] = 0;
        Name(bytes)
    }

    #[inline]
    pub fn is_named(self, name: &[u8]) -> bool {
        name.len() < MAX_NAME && field!(self.name[name.len()]) == 0 && self.name().0.starts_with(name)
    }

    /// The name where it lies in the tensor, for C.
    pub fn name_ptr(self) -> *mut c_char {
        self.as_ptr().wrapping_byte_add(std::mem::offset_of!(Tensor, name)).cast()
    }

    /// Cuts a name that is too long.
    pub fn set_name(self, name: &[u8]) {
        self.set_joined_name(&[name]);
    }

    pub fn set_joined_name(self, parts: &[&[u8]]) {
        let (mut name, mut len) = ([0u8; MAX_NAME], 0);
        for part in parts {
            let taken = part.len().min(MAX_NAME - 1 - len);
            name[len..len + taken].copy_from_slice(&part[..taken]);
            len += taken;
        }
        field!(self.name = bytemuck::cast(name));
    }

    /// Names this tensor after `source`, as in "x (view)".
    pub fn name_after(self, source: TensorRef, suffix: &str) -> Self {
        self.set_joined_name(&[source.name().as_bytes(), suffix.as_bytes()]);
        self
    }
}

/// The form that messages use: `'weights' f32 [53, 2]`.
impl fmt::Display for TensorRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.name().is_empty() {
            write!(f, "'{}' ", self.name())?;
        }
        self.layout().fmt(f)
    }
}

/// A copy of a tensor's name: bytes, which need not be UTF-8.
#[derive(Clone, Copy)]
pub struct Name([u8; MAX_NAME]);

impl Name {
    pub fn as_bytes(&self) -> &[u8] {
        CStr::from_bytes_until_nul(&self.0).map_or(&[], CStr::to_bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.0[0] == 0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(self.as_bytes()))
    }
}
