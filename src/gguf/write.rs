//! Writes a GGUF.

use std::io::{self, Read, Write};
use std::ptr::NonNull;
use std::slice;

use super::tensors::Source;
use super::{Gguf, MAGIC, TensorInfo, Value, ValueType};
use crate::backend;
use crate::error::Result;
use crate::sys::memory::try_filled;
use crate::tensor::{Layout, TensorRef};

impl Gguf {
    /// # Safety
    /// `data` is null, or holds the tensor's contiguous data whenever the file is written.
    pub unsafe fn set_tensor_data(&mut self, id: usize, data: *const u8) {
        self.tensors.set_source(id, if data.is_null() { Source::Missing } else { Source::Host(data) });
    }

    /// The bytes that [`Self::write`] produces.
    pub fn written_size(&self, only_meta: bool) -> Result<usize> {
        let mut out = Output { sink: &mut io::sink(), written: 0 };
        self.write_meta(&mut out)?;
        let tensors = if only_meta { 0 } else { self.tensors.all().len() };
        Ok(out.written + self.tensors.offset(tensors, self.metadata.alignment())?)
    }

    pub fn write(&self, sink: &mut dyn Write, only_meta: bool) -> Result<()> {
        let tensors = self.tensors.all().iter().filter(|info| !only_meta && info.size() > 0);
        // A stream cannot be taken back, so a missing tensor must show before the first byte.
        tensors.clone().try_for_each(|info| locate(info).map(drop))?;
        let (mut out, alignment) = (Output { sink, written: 0 }, self.metadata.alignment());
        self.write_meta(&mut out)?;
        for info in tensors {
            out.tensor_data(info).map_err(|error| error.context(info))?;
            out.pad(alignment)?;
        }
        Ok(())
    }

    fn write_meta(&self, out: &mut Output) -> Result<()> {
        let (tensors, alignment) = (self.tensors.all(), self.metadata.alignment());
        out.bytes(&MAGIC)?;
        out.bytes(&self.version.to_le_bytes())?;
        out.count(tensors.len())?;
        out.count(self.metadata.iter().len())?;
        for (key, value) in self.metadata.iter() {
            out.string(key.text())?;
            out.value(value)?;
        }
        for (index, info) in tensors.iter().enumerate() {
            let dims = info.ne().iter().rposition(|&len| len != 1).map_or(1, |last| last + 1).max(info.written_axes);
            out.string(info.name().to_bytes())?;
            out.word(dims as u32)?;
            out.bytes(bytemuck::cast_slice(&info.ne()[..dims]))?;
            out.word(info.layout().dtype as u32)?;
            out.count(self.tensors.offset(index, alignment)?)?;
        }
        out.pad(alignment)
    }
}

/// The address and layout of a tensor's data, and the tensor to ask if only its buffer can read that address.
fn locate(info: &TensorInfo) -> Result<(*const u8, Layout, Option<TensorRef>)> {
    let tensor = match &info.source {
        Source::Host(data) => return Ok((*data, info.layout(), None)),
        // SAFETY: the copy lives as long as `info`, and is only read.
        Source::Tensor(copy) => Some(unsafe { TensorRef::from_raw(NonNull::from(&**copy)) }),
        Source::Missing => None,
    };
    let tensor = tensor.filter(|tensor| !tensor.data().is_null());
    let tensor = tensor.ok_or_else(|| error!("{info} has no data; give it some with gguf_set_tensor_data"))?;
    let retyped = tensor.dtype() != info.layout().dtype;
    ensure!(
        !retyped || tensor.layout().is_contiguous() && info.size() <= tensor.nbytes(),
        "{info} was added as {}; give it data of its new type with gguf_set_tensor_data",
        tensor.layout()
    );
    let layout = if retyped { info.layout() } else { tensor.layout() };
    Ok((tensor.data(), layout, Some(tensor).filter(|&tensor| !backend::is_on_host(tensor))))
}

struct Output<'a> {
    sink: &'a mut dyn Write,
    written: usize,
}

impl Output<'_> {
    fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.written += bytes.len();
        Ok(self.sink.write_all(bytes)?)
    }

    fn word(&mut self, word: u32) -> Result<()> {
        self.bytes(&word.to_le_bytes())
    }

    fn count(&mut self, count: usize) -> Result<()> {
        self.bytes(&(count as u64).to_le_bytes())
    }

    fn string(&mut self, text: &[u8]) -> Result<()> {
        self.count(text.len())?;
        self.bytes(text)
    }

    fn pad(&mut self, alignment: usize) -> Result<()> {
        let padding = self.written.next_multiple_of(alignment) - self.written;
        if padding > 0 {
            self.written += io::copy(&mut io::repeat(0).take(padding as u64), self.sink)? as usize;
        }
        Ok(())
    }

    fn value(&mut self, value: &Value) -> Result<()> {
        self.word(value.value_type() as u32)?;
        if value.value_type() == ValueType::Array {
            self.word(value.item_type() as u32)?;
            self.count(value.count())?;
        }
        if value.item_type() != ValueType::String {
            return self.bytes(value.bytes()?);
        }
        (0..value.count()).try_for_each(|index| {
            let text = value.string(index)?;
            self.string(&text[..text.len() - 1])
        })
    }

    /// Writes the elements in index order, whatever their strides.
    fn tensor_data(&mut self, info: &TensorInfo) -> Result<()> {
        let (address, layout, remote) = locate(info)?;
        let mut fetched;
        let span = match remote {
            Some(tensor) => {
                fetched = try_filled(0, layout.span())?;
                backend::read_tensor(tensor, 0, &mut fetched)?;
                &fetched
            }
            // SAFETY: the client keeps the data alive until the file is written.
            None => unsafe { slice::from_raw_parts(address, layout.span()) },
        };
        layout.ordered_runs().try_for_each(|(offset, len)| self.bytes(&span[offset..][..len]))
    }
}
