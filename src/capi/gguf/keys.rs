//! The metadata of a GGUF context.

use std::ffi::{c_char, c_void};

use super::{id_or_minus_one, key_from, present};
use crate::capi::args::{array, string};
use crate::failure::or_abort;
use crate::gguf::{Gguf, RawValueType, Value};

fn c_string(text: Option<&[u8]>) -> *const c_char {
    text.map_or(c"".as_ptr(), |text| text.as_ptr().cast())
}

/// The name of a value type, such as "u32", or NULL if there is no such type.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn gguf_type_name(r#type: RawValueType) -> *const c_char {
    r#type.get().map_or(std::ptr::null(), |known| known.name().as_ptr())
}

/// The number of keys. Their ids run from 0, in the order of the file.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_n_kv(ctx: Option<&Gguf>) -> i64 {
    or_abort(|| Ok(present(ctx)?.metadata.iter().len() as i64))
}

/// The id of `key`, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_find_key(ctx: Option<&Gguf>, key: *const c_char) -> i64 {
    // SAFETY: the key is a string.
    id_or_minus_one(or_abort(|| Ok(present(ctx)?.metadata.find(unsafe { string(key, "key")? }.to_bytes_with_nul()))))
}

/// The key with this id. Like every pointer into a key or its value, it lives until that key is replaced or removed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_key(ctx: Option<&Gguf>, key_id: i64) -> *const c_char {
    c_string(or_abort(|| Ok(Some(present(ctx)?.metadata.get(key_id)?.0.with_nul()))))
}

/// The type of a key's value.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_kv_type(ctx: Option<&Gguf>, key_id: i64) -> RawValueType {
    RawValueType::new(or_abort(|| Ok(present(ctx)?.metadata.get(key_id)?.1.value_type() as i32)))
}

/// The type of the items of an array.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_arr_type(ctx: Option<&Gguf>, key_id: i64) -> RawValueType {
    RawValueType::new(or_abort(|| Ok(present(ctx)?.metadata.read(key_id, Value::array_type)? as i32)))
}

/// The value of a key, which must be of `GGUF_TYPE_UINT8`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_val_u8(ctx: Option<&Gguf>, key_id: i64) -> u8 {
    or_abort(|| present(ctx)?.metadata.read(key_id, Value::get))
}

/// The value of a key, which must be of `GGUF_TYPE_INT8`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_val_i8(ctx: Option<&Gguf>, key_id: i64) -> i8 {
    or_abort(|| present(ctx)?.metadata.read(key_id, Value::get))
}

/// The value of a key, which must be of `GGUF_TYPE_UINT16`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_val_u16(ctx: Option<&Gguf>, key_id: i64) -> u16 {
    or_abort(|| present(ctx)?.metadata.read(key_id, Value::get))
}

/// The value of a key, which must be of `GGUF_TYPE_INT16`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_val_i16(ctx: Option<&Gguf>, key_id: i64) -> i16 {
    or_abort(|| present(ctx)?.metadata.read(key_id, Value::get))
}

/// The value of a key, which must be of `GGUF_TYPE_UINT32`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_val_u32(ctx: Option<&Gguf>, key_id: i64) -> u32 {
    or_abort(|| present(ctx)?.metadata.read(key_id, Value::get))
}

/// The value of a key, which must be of `GGUF_TYPE_INT32`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_val_i32(ctx: Option<&Gguf>, key_id: i64) -> i32 {
    or_abort(|| present(ctx)?.metadata.read(key_id, Value::get))
}

/// The value of a key, which must be of `GGUF_TYPE_FLOAT32`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_val_f32(ctx: Option<&Gguf>, key_id: i64) -> f32 {
    or_abort(|| present(ctx)?.metadata.read(key_id, Value::get))
}

/// The value of a key, which must be of `GGUF_TYPE_UINT64`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_val_u64(ctx: Option<&Gguf>, key_id: i64) -> u64 {
    or_abort(|| present(ctx)?.metadata.read(key_id, Value::get))
}

/// The value of a key, which must be of `GGUF_TYPE_INT64`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_val_i64(ctx: Option<&Gguf>, key_id: i64) -> i64 {
    or_abort(|| present(ctx)?.metadata.read(key_id, Value::get))
}

/// The value of a key, which must be of `GGUF_TYPE_FLOAT64`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_val_f64(ctx: Option<&Gguf>, key_id: i64) -> f64 {
    or_abort(|| present(ctx)?.metadata.read(key_id, Value::get))
}

/// The value of a key, which must be of `GGUF_TYPE_BOOL`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_val_bool(ctx: Option<&Gguf>, key_id: i64) -> bool {
    or_abort(|| present(ctx)?.metadata.read(key_id, Value::get))
}

/// The value of a key, which must be of `GGUF_TYPE_STRING`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_val_str(ctx: Option<&Gguf>, key_id: i64) -> *const c_char {
    c_string(or_abort(|| present(ctx)?.metadata.read(key_id, |value| value.single()?.string(0).map(Some))))
}

/// The address of a single value of any type but a string.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_val_data(ctx: Option<&Gguf>, key_id: i64) -> *const c_void {
    or_abort(|| Ok(present(ctx)?.metadata.read(key_id, |value| value.single()?.bytes())?.as_ptr().cast()))
}

/// The number of items in an array; 1 for any other value.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_arr_n(ctx: Option<&Gguf>, key_id: i64) -> usize {
    or_abort(|| Ok(present(ctx)?.metadata.get(key_id)?.1.count()))
}

/// The items of an array of anything but strings, aligned for their type. A bool is one byte, 0 or 1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_arr_data(ctx: Option<&Gguf>, key_id: i64) -> *const c_void {
    or_abort(|| Ok(present(ctx)?.metadata.read(key_id, Value::bytes)?.as_ptr().cast()))
}

/// Item `i` of an array of strings.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_arr_str(ctx: Option<&Gguf>, key_id: i64, i: usize) -> *const c_char {
    c_string(or_abort(|| present(ctx)?.metadata.read(key_id, |value| value.string(i).map(Some))))
}

/// Removes `key` and returns the id that it had, or -1. The ids of later keys go down by one.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_remove_key(ctx: Option<&mut Gguf>, key: *const c_char) -> i64 {
    id_or_minus_one(or_abort(|| {
        let metadata = &mut present(ctx)?.metadata;
        // SAFETY: the key is a string.
        let id = metadata.find(unsafe { string(key, "key")? }.to_bytes_with_nul());
        Ok(id.inspect(|&id| metadata.remove(id)))
    }))
}

/// Sets `key` to a `GGUF_TYPE_UINT8`. It replaces any earlier value, and becomes the last key.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_val_u8(ctx: Option<&mut Gguf>, key: *const c_char, val: u8) {
    // SAFETY: the key is a string.
    or_abort(|| present(ctx)?.metadata.set(unsafe { key_from(key)? }, Value::scalar(val)?))
}

/// Sets `key` to a `GGUF_TYPE_INT8`. It replaces any earlier value, and becomes the last key.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_val_i8(ctx: Option<&mut Gguf>, key: *const c_char, val: i8) {
    // SAFETY: the key is a string.
    or_abort(|| present(ctx)?.metadata.set(unsafe { key_from(key)? }, Value::scalar(val)?))
}

/// Sets `key` to a `GGUF_TYPE_UINT16`. It replaces any earlier value, and becomes the last key.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_val_u16(ctx: Option<&mut Gguf>, key: *const c_char, val: u16) {
    // SAFETY: the key is a string.
    or_abort(|| present(ctx)?.metadata.set(unsafe { key_from(key)? }, Value::scalar(val)?))
}

/// Sets `key` to a `GGUF_TYPE_INT16`. It replaces any earlier value, and becomes the last key.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_val_i16(ctx: Option<&mut Gguf>, key: *const c_char, val: i16) {
    // SAFETY: the key is a string.
    or_abort(|| present(ctx)?.metadata.set(unsafe { key_from(key)? }, Value::scalar(val)?))
}

/// Sets `key` to a `GGUF_TYPE_UINT32`. It replaces any earlier value, and becomes the last key.
/// Setting `general.alignment`, to a power of two, moves the tensors to match.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_val_u32(ctx: Option<&mut Gguf>, key: *const c_char, val: u32) {
    // SAFETY: the key is a string.
    or_abort(|| present(ctx)?.metadata.set(unsafe { key_from(key)? }, Value::scalar(val)?))
}

/// Sets `key` to a `GGUF_TYPE_INT32`. It replaces any earlier value, and becomes the last key.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_val_i32(ctx: Option<&mut Gguf>, key: *const c_char, val: i32) {
    // SAFETY: the key is a string.
    or_abort(|| present(ctx)?.metadata.set(unsafe { key_from(key)? }, Value::scalar(val)?))
}

/// Sets `key` to a `GGUF_TYPE_FLOAT32`. It replaces any earlier value, and becomes the last key.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_val_f32(ctx: Option<&mut Gguf>, key: *const c_char, val: f32) {
    // SAFETY: the key is a string.
    or_abort(|| present(ctx)?.metadata.set(unsafe { key_from(key)? }, Value::scalar(val)?))
}

/// Sets `key` to a `GGUF_TYPE_UINT64`. It replaces any earlier value, and becomes the last key.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_val_u64(ctx: Option<&mut Gguf>, key: *const c_char, val: u64) {
    // SAFETY: the key is a string.
    or_abort(|| present(ctx)?.metadata.set(unsafe { key_from(key)? }, Value::scalar(val)?))
}

/// Sets `key` to a `GGUF_TYPE_INT64`. It replaces any earlier value, and becomes the last key.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_val_i64(ctx: Option<&mut Gguf>, key: *const c_char, val: i64) {
    // SAFETY: the key is a string.
    or_abort(|| present(ctx)?.metadata.set(unsafe { key_from(key)? }, Value::scalar(val)?))
}

/// Sets `key` to a `GGUF_TYPE_FLOAT64`. It replaces any earlier value, and becomes the last key.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_val_f64(ctx: Option<&mut Gguf>, key: *const c_char, val: f64) {
    // SAFETY: the key is a string.
    or_abort(|| present(ctx)?.metadata.set(unsafe { key_from(key)? }, Value::scalar(val)?))
}

/// Sets `key` to a `GGUF_TYPE_BOOL`. It replaces any earlier value, and becomes the last key.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_val_bool(ctx: Option<&mut Gguf>, key: *const c_char, val: bool) {
    // SAFETY: the key is a string.
    or_abort(|| present(ctx)?.metadata.set(unsafe { key_from(key)? }, Value::scalar(val)?))
}

/// Sets `key` to a copy of the string `val`. It replaces any earlier value, and becomes the last key.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_val_str(ctx: Option<&mut Gguf>, key: *const c_char, val: *const c_char) {
    // SAFETY: the key and the value are strings.
    or_abort(|| unsafe {
        present(ctx)?.metadata.set(key_from(key)?, Value::from_strings(false, 1, |_| string(val, "value"))?)
    })
}

/// Sets `key` to a copy of the `n` items at `data`, of any type but a string or an array.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_arr_data(
    ctx: Option<&mut Gguf>,
    key: *const c_char,
    r#type: RawValueType,
    data: *const c_void,
    n: usize,
) {
    // SAFETY: the key is a string, and `data` holds `n` items.
    or_abort(|| unsafe {
        let item_type = r#type.get()?;
        let value = Value::numbers(item_type, true, array(data.cast(), item_type.array_bytes(n)?, "array")?)?;
        present(ctx)?.metadata.set(key_from(key)?, value)
    })
}

/// Sets `key` to a copy of the `n` strings at `data`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_arr_str(
    ctx: Option<&mut Gguf>,
    key: *const c_char,
    data: *mut *const c_char,
    n: usize,
) {
    // SAFETY: the key is a string, and `data` holds `n` strings.
    or_abort(|| unsafe {
        let items = array(data, n, "array")?;
        let value = Value::from_strings(true, n, |index| string(items[index], "array's item"))?;
        present(ctx)?.metadata.set(key_from(key)?, value)
    })
}

/// Sets in `ctx` every key of `src`, in order. `general.alignment` gets the alignment that `ctx` has already.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_kv(ctx: *mut Gguf, src: *const Gguf) {
    if ctx.is_null() || ctx.cast_const() != src {
        // SAFETY: each pointer is null or a context, and they differ.
        or_abort(|| unsafe { present(ctx.as_mut())?.metadata.merge(&present(src.as_ref())?.metadata) })
    }
}
