//! The two GGUF functions that upstream exports under C++ names.

use crate::capi::gguf::present;
use crate::failure::or_abort;
use crate::gguf::{Gguf, RawValueType, ValueType};
use crate::sys::cxx_vector::ByteVector;

/// Bytes in a value of this type; 0 for a string, an array or an unknown type.
#[unsafe(export_name = "_Z14gguf_type_size9gguf_type")]
pub extern "C-unwind" fn gguf_type_size(r#type: RawValueType) -> usize {
    r#type.get().map_or(0, ValueType::size)
}

/// Appends to a `std::vector<int8_t>` what `gguf_write_to_file` would save.
#[unsafe(export_name = "_Z17gguf_write_to_bufPK12gguf_contextRSt6vectorIaSaIaEEb")]
pub unsafe extern "C-unwind" fn gguf_write_to_buf(ctx: Option<&Gguf>, buf: &mut ByteVector, only_meta: bool) {
    or_abort(|| {
        let gguf = present(ctx)?;
        buf.append(gguf.written_size(only_meta)?, |mut bytes| gguf.write(&mut bytes, only_meta))
    })
}
