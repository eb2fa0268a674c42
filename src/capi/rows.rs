//! Turns the pointers and lengths of the row functions into checked slices.
//!
//! Every function here needs each pointer to be null or to cover the stated length, and its output to overlap no input.

use std::ffi::{c_int, c_void};

use crate::dtype::{FromFloat, Type};
use crate::error::Result;

/// An array with `$entry::<NUMBER>()` for each type number, so that each gets C functions of its own.
macro_rules! for_each_type_number {
    ($entry:ident) => {
        for_each_type_number!($entry: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30
            31 32 33 34 35 36 37 38 39 40 41 42 43)
    };
    ($entry:ident: $($number:literal)+) => { [$($entry::<$number>()),+] };
}
pub(super) use for_each_type_number;

/// The type of this number, for use in constants.
pub const fn numbered(number: i32) -> Option<Type> {
    let mut i = 0;
    while i < Type::ALL.len() && Type::ALL[i] as i32 != number {
        i += 1;
    }
    if i < Type::ALL.len() { Some(Type::ALL[i]) } else { None }
}

fn check<T>(start: *const T, len: usize, role: &str) -> Result<()> {
    ensure!(!start.is_null(), "the {role} is NULL");
    ensure!(start.is_aligned(), "the {role} at {start:p} is not aligned to {} bytes", align_of::<T>());
    ensure!(len <= isize::MAX as usize / size_of::<T>(), "the {role} of {len} elements does not fit in memory");
    Ok(())
}

pub unsafe fn input<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check(start, len, "source")?;
    // SAFETY: checked above, and the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

unsafe fn output<'a, T>(start: *mut T, len: usize) -> Result<&'a mut [T]> {
    if len == 0 {
        return Ok(&mut []);
    }
    check(start, len, "destination")?;
    // SAFETY: checked above, and the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts_mut(start, len) })
}

pub unsafe fn decode(dtype: Type, x: *const c_void, y: *mut f32, len: i64) -> Result<()> {
    let decoder = dtype.decoder().ok_or_else(|| error!(Unsupported: "{dtype} cannot be decoded"))?;
    // SAFETY: the caller's promise.
    unsafe { decoder(input(x.cast(), dtype.checked_row_bytes(len)?)?, output(y, len as usize)?) };
    Ok(())
}

pub unsafe fn encode(dtype: Type, x: *const f32, y: *mut c_void, len: i64) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { encode_with(dtype.encoder(), dtype, x, y, len) }
}

pub unsafe fn encode_reference(dtype: Type, x: *const f32, y: *mut c_void, len: i64) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { encode_with(dtype.reference_encoder(), dtype, x, y, len) }
}

unsafe fn encode_with(encoder: Option<FromFloat>, dtype: Type, x: *const f32, y: *mut c_void, len: i64) -> Result<()> {
    let encoder = encoder.ok_or_else(|| error!("{dtype} needs an importance matrix"))?;
    let bytes = dtype.checked_row_bytes(len)?;
    // SAFETY: the caller's promise.
    unsafe { encoder(input(x, len as usize)?, output(y.cast(), bytes)?) };
    Ok(())
}

pub unsafe fn quantize(
    dtype: Type,
    src: *const f32,
    dst: *mut c_void,
    start: i64,
    rows: i64,
    row_len: i64,
    imatrix: *const f32,
) -> Result<usize> {
    dtype.checked_row_bytes(row_len)?;
    let starts_a_row = start == 0 || start > 0 && start.checked_rem(row_len) == Some(0);
    ensure!(starts_a_row, "element {start} is not the start of a row of {row_len}");
    let end = rows.checked_mul(row_len).filter(|_| rows >= 0).and_then(|len| len.checked_add(start));
    let end = end.ok_or_else(|| error!("cannot quantize {rows} rows of {row_len} elements"))?;
    let (first_byte, end_byte) = (dtype.checked_row_bytes(start)?, dtype.checked_row_bytes(end)?);
    // Other threads work on the rows before `start`, so the slices must not cover them. Null stays null, to be refused.
    let src = if src.is_null() { src } else { src.wrapping_add(start as usize) };
    let dst = if dst.is_null() { dst } else { dst.wrapping_byte_add(first_byte) };
    // SAFETY: the caller's promise.
    unsafe {
        let importance = if imatrix.is_null() { None } else { Some(input(imatrix, row_len as usize)?) };
        let (source, target) = (input(src, (end - start) as usize)?, output(dst.cast(), end_byte - first_byte)?);
        dtype.quantize(source, row_len as usize, importance, target)?;
    }
    Ok(end_byte - first_byte)
}

pub unsafe fn dot(
    dtype: Type,
    len: c_int,
    sum: *mut f32,
    x: *const c_void,
    y: *const c_void,
    rows: c_int,
) -> Result<()> {
    let partner = dtype.dot_partner().ok_or_else(|| error!(Unsupported: "{dtype} has no dot product"))?;
    ensure!(rows == 1, "nrc is {rows}, but {dtype} takes one row at a time");
    let (x_bytes, y_bytes) = (dtype.checked_row_bytes(len.into())?, partner.checked_row_bytes(len.into())?);
    // SAFETY: the caller's promise.
    unsafe { output(sum, 1)?[0] = dtype.dot(input(x.cast(), x_bytes)?, partner, input(y.cast(), y_bytes)?) };
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::ptr::{null, null_mut};

    use super::*;

    #[test]
    fn a_chunk_lands_in_its_own_rows_and_bad_arguments_are_refused() {
        let (values, mut bytes) = ([1.0f32; 128], [0u8; 4 * 34]);
        let (src, dst) = (values.as_ptr(), bytes.as_mut_ptr().cast());
        // SAFETY: the calls that get past the checks stay inside the two arrays.
        let run = |src, dst, start, rows, len| unsafe { quantize(Type::Q8_0, src, dst, start, rows, len, null()) };
        assert_eq!(run(src, dst, 64, 1, 32).unwrap(), 34);
        assert_eq!(run(null(), null_mut(), 0, 5, 0).unwrap(), 0);
        for (start, rows, len) in [(32, 1, 64), (-32, 1, 32), (0, -1, 32), (0, 1, 48), (0, i64::MAX, 32), (32, 1, 0)] {
            assert!(run(src, dst, start, rows, len).is_err(), "{start} {rows} {len}");
        }
        assert!(run(null(), dst, 32, 1, 32).is_err() && run(src, null_mut(), 32, 1, 32).is_err());
        assert_eq!(bytes.chunks(34).map(|row| row[2]).collect::<Vec<_>>(), [0, 0, 127, 0]);
    }
}
