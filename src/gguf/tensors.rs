//! The table of a file's tensors.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CStr;
use std::hash::BuildHasher;
use std::sync::{Mutex, PoisonError};

use super::{quoted, until_nul};
use crate::dtype::Type;
use crate::error::Result;
use crate::sys::memory::{refused, try_reserve};
use crate::tensor::{Layout, MAX_NAME, Tensor, TensorRef, shape_from};

/// Where a tensor's data comes from when the file is written.
pub(super) enum Source {
    Missing,
    /// A copy of the client's struct, which may lie on its stack. The data is not copied.
    Tensor(Box<Tensor>),
    /// Contiguous data in host memory.
    Host(*const u8),
}

/// cbindgen:ignore
pub struct TensorInfo {
    name: [u8; MAX_NAME],
    ne: [i64; 4],
    dtype: Type,
    /// How many dimensions the file that was read has for it.
    pub stated_axes: Option<usize>,
    /// How many are written at least. Beyond those, outer dimensions of 1 are left out, as upstream does.
    pub written_axes: usize,
    pub(super) source: Source,
}

impl TensorInfo {
    pub fn new(name: &[u8], dtype: Type, lengths: &[i64]) -> Result<Self> {
        let ne = Layout::contiguous(dtype, shape_from(lengths)?)?.shape.map(|len| len as i64);
        let name = padded(name).ok_or_else(|| error!("a tensor's name has at most {} bytes", MAX_NAME - 1))?;
        Ok(Self { name, ne, dtype, stated_axes: None, written_axes: 1, source: Source::Missing })
    }

    pub fn of(tensor: TensorRef) -> Result<Self> {
        let info = Self::new(tensor.name().as_bytes(), tensor.dtype(), &tensor.shape().map(|len| len as i64))?;
        Ok(Self { source: Source::Tensor(Box::new(tensor.snapshot())), ..info })
    }

    pub fn renamed(self, name: &[u8]) -> Result<Self> {
        Ok(Self { source: self.source, ..Self::new(name, self.dtype, &self.ne)? })
    }

    pub fn name(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.name).unwrap_or_default()
    }

    pub fn ne(&self) -> &[i64; 4] {
        &self.ne
    }

    /// The layout in the file, which has no gaps.
    pub fn layout(&self) -> Layout {
        Layout::packed(self.dtype, self.ne.map(|len| len as usize))
    }

    pub fn size(&self) -> usize {
        self.layout().span()
    }
}

impl std::fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "tensor {} {}", quoted(self.name().to_bytes()), self.layout())
    }
}

fn padded(name: &[u8]) -> Option<[u8; MAX_NAME]> {
    let (name, mut padded) = (until_nul(name), [0; MAX_NAME]);
    padded[..MAX_NAME - 1].get_mut(..name.len())?.copy_from_slice(name);
    Some(padded)
}

/// cbindgen:ignore
#[derive(Default)]
pub struct TensorTable {
    list: Vec<TensorInfo>,
    /// By the hash of the name, or after a collision by the next free number. Small entries keep the map in cache.
    ids: HashMap<u64, usize>,
    /// An alignment, and under it the ends of the first tensors. They are worked out on demand, so that changing the
    /// type of every tensor in turn takes linear time.
    ends: Mutex<(usize, Vec<usize>)>,
}

impl TensorTable {
    pub fn all(&self) -> &[TensorInfo] {
        &self.list
    }

    pub fn get(&self, id: i64) -> Result<&TensorInfo> {
        let info = usize::try_from(id).ok().and_then(|id| self.list.get(id));
        let hint = if id == -1 { "; gguf_find_tensor returns -1 for a missing tensor" } else { "" };
        info.ok_or_else(|| error!(OutOfRange: "there is no tensor {id} among {}{hint}", self.list.len()))
    }

    pub fn find(&self, name: &[u8]) -> Option<usize> {
        self.probe(name).ok()
    }

    /// The id of the tensor with this name, or else the key that it would get.
    fn probe(&self, name: &[u8]) -> Result<usize, u64> {
        let mut key = self.ids.hasher().hash_one(name);
        while let Some(&id) = self.ids.get(&key) {
            if self.list[id].name().to_bytes() == name {
                return Ok(id);
            }
            key = key.wrapping_add(1);
        }
        Err(key)
    }

    pub fn id_of(&self, name: &[u8]) -> Result<usize> {
        self.find(name).ok_or_else(|| error!("there is no tensor named {}", quoted(name)))
    }

    pub fn push(&mut self, info: TensorInfo) -> Result<()> {
        let key = match self.probe(info.name().to_bytes()) {
            Ok(id) => bail!("duplicate name: tensor {id} is already called {}", quoted(info.name().to_bytes())),
            Err(key) => key,
        };
        try_reserve(&mut self.list, 1)?;
        self.ids.try_reserve(1).map_err(|_| refused(2 * self.list.len() * size_of::<(u64, usize)>()))?;
        self.ids.insert(key, self.list.len());
        self.list.push(info);
        Ok(())
    }

    pub fn set_type(&mut self, id: usize, dtype: Type) -> Result<()> {
        let info = &mut self.list[id];
        Layout::contiguous(dtype, info.layout().shape).map_err(|error| error.context(&*info))?;
        info.dtype = dtype;
        self.ends.get_mut().unwrap_or_else(PoisonError::into_inner).1.truncate(id);
        Ok(())
    }

    pub(super) fn set_source(&mut self, id: usize, source: Source) {
        self.list[id].source = source;
    }

    /// The padded size of the first `count` tensors, which is where the next one starts.
    pub fn offset(&self, count: usize, alignment: usize) -> Result<usize> {
        let (known_for, ends) = &mut *self.ends.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::replace(known_for, alignment) != alignment {
            ends.clear();
        }
        for info in self.list.get(ends.len()..count).unwrap_or_default() {
            let end = info.size().next_multiple_of(alignment).checked_add(ends.last().copied().unwrap_or(0));
            let end = end.filter(|&end| end <= isize::MAX as usize);
            try_reserve(ends, 1)?;
            ends.push(end.ok_or_else(|| error!("the size of the data overflows at {info}"))?);
        }
        Ok(count.checked_sub(1).map_or(0, |last| ends[last]))
    }
}
