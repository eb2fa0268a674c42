//! A metadata value: one item or an array, of numbers or of strings.

#![forbid(unsafe_code)]

use std::ffi::CStr;
use std::fmt;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::error::Result;
use crate::raw::Raw;
use crate::sys::memory::{try_filled, try_reserve, try_to_vec};

/// The type of a metadata value.
///
/// C: enum gguf_type in gguf.h
/// cbindgen:enum-trailing-values=[Count]
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Uint8 = 0,
    Int8 = 1,
    Uint16 = 2,
    Int16 = 3,
    Uint32 = 4,
    Int32 = 5,
    Float32 = 6,
    /// One byte.
    Bool = 7,
    String = 8,
    /// Items of any one of the other types.
    Array = 9,
    Uint64 = 10,
    Int64 = 11,
    Float64 = 12,
}
#[rustfmt::skip]
c_enum!(ValueType, "GGUF value type", [
    Uint8, Int8, Uint16, Int16, Uint32, Int32, Float32, Bool, String, Array, Uint64, Int64, Float64,
]);

/// C: enum gguf_type
pub type RawValueType = Raw<ValueType>;

impl ValueType {
    pub fn name(self) -> &'static CStr {
        [c"u8", c"i8", c"u16", c"i16", c"u32", c"i32", c"f32", c"bool", c"str", c"arr", c"u64", c"i64", c"f64"]
            [self as usize]
    }

    /// Bytes in a value; 0 where that varies.
    pub fn size(self) -> usize {
        match self {
            Self::String | Self::Array => 0,
            Self::Uint8 | Self::Int8 | Self::Bool => 1,
            Self::Uint16 | Self::Int16 => 2,
            Self::Uint32 | Self::Int32 | Self::Float32 => 4,
            Self::Uint64 | Self::Int64 | Self::Float64 => 8,
        }
    }

    /// Bytes in `count` values of a fixed size.
    pub fn array_bytes(self, count: usize) -> Result<usize> {
        ensure!(self.size() > 0, "values of type {self} have no fixed size");
        count.checked_mul(self.size()).ok_or_else(|| error!("the size of {count} values of type {self} overflows"))
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name().to_string_lossy())
    }
}

/// A Rust type that stands for a value type of fixed size.
pub trait Scalar: Sized {
    const TYPE: ValueType;
    type Stored: Pod + From<Self>;
    fn from_stored(stored: Self::Stored) -> Self;
}

macro_rules! scalars {
    ($($number:ty => $variant:ident),+) => {$(
        impl Scalar for $number {
            const TYPE: ValueType = ValueType::$variant;
            type Stored = Self;
            fn from_stored(stored: Self) -> Self {
                stored
            }
        }
    )+};
}
scalars!(u8 => Uint8, i8 => Int8, u16 => Uint16, i16 => Int16, u32 => Uint32, i32 => Int32, u64 => Uint64, i64 => Int64);
scalars!(f32 => Float32, f64 => Float64);

impl Scalar for bool {
    const TYPE: ValueType = ValueType::Bool;
    type Stored = u8;
    fn from_stored(stored: u8) -> Self {
        stored != 0
    }
}

/// cbindgen:ignore
#[derive(Debug, PartialEq)]
pub struct Value {
    item_type: ValueType,
    is_array: bool,
    len: usize,
    /// Numbers, in words so that C finds them aligned; or where each string ends in `text`.
    words: Vec<u64>,
    /// All the strings, each with a terminator. A vocabulary thus costs two allocations.
    text: Vec<u8>,
}

impl Value {
    pub fn scalar<T: Scalar>(value: T) -> Result<Self> {
        Self::numbers(T::TYPE, false, bytemuck::bytes_of(&T::Stored::from(value)))
    }

    /// `item_type` has a fixed size, and `bytes` holds whole items.
    pub fn numbers(item_type: ValueType, is_array: bool, bytes: &[u8]) -> Result<Self> {
        let mut words = try_filled(0u64, bytes.len().div_ceil(8))?;
        let items: &mut [u8] = cast_slice_mut(&mut words);
        items[..bytes.len()].copy_from_slice(bytes);
        if item_type == ValueType::Bool {
            // C reads these as `bool`, for which any other byte is undefined.
            items.iter_mut().for_each(|item| *item = (*item).min(1));
        }
        Ok(Self { item_type, is_array, len: bytes.len() / item_type.size(), words, text: Vec::new() })
    }

    /// `append` adds string `index` to the end of the text.
    pub fn strings(
        is_array: bool,
        len: usize,
        mut append: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
    ) -> Result<Self> {
        let (mut words, mut text) = (Vec::new(), Vec::new());
        for index in 0..len {
            append(index, &mut text)?;
            try_reserve(&mut text, 1)?;
            text.push(0);
            try_reserve(&mut words, 1)?;
            words.push(text.len() as u64);
        }
        Ok(Self { item_type: ValueType::String, is_array, len, words, text })
    }

    pub fn from_strings<'a>(is_array: bool, len: usize, item: impl Fn(usize) -> Result<&'a CStr>) -> Result<Self> {
        Self::strings(is_array, len, |index, text| {
            let item = item(index)?.to_bytes();
            try_reserve(text, item.len()).map(|()| text.extend_from_slice(item))
        })
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { words: try_to_vec(&self.words)?, text: try_to_vec(&self.text)?, ..*self })
    }

    pub fn value_type(&self) -> ValueType {
        if self.is_array { ValueType::Array } else { self.item_type }
    }

    pub fn item_type(&self) -> ValueType {
        self.item_type
    }

    pub fn array_type(&self) -> Result<ValueType> {
        ensure!(self.is_array, "it holds {self}, not an array");
        Ok(self.item_type)
    }

    /// How many items there are; 1 unless this is an array.
    pub fn count(&self) -> usize {
        self.len
    }

    /// Refuses an array, unless it has just one item.
    pub fn single(&self) -> Result<&Self> {
        ensure!(self.len == 1, "it holds {self}, not a single value");
        Ok(self)
    }

    pub fn get<T: Scalar>(&self) -> Result<T> {
        ensure!(self.item_type == T::TYPE && self.len == 1, "it holds {self}, not one {}", T::TYPE);
        Ok(T::from_stored(bytemuck::pod_read_unaligned(self.bytes()?)))
    }

    pub fn bytes(&self) -> Result<&[u8]> {
        ensure!(self.item_type != ValueType::String, "it holds {self}, not numbers");
        Ok(&cast_slice(&self.words)[..self.len * self.item_type.size()])
    }

    /// String `index`, with its terminator. A string from a file may hold other NULs.
    pub fn string(&self, index: usize) -> Result<&[u8]> {
        ensure!(self.item_type == ValueType::String, "it holds {self}, not str");
        ensure!(index < self.len, OutOfRange: "it holds {self}, so there is no string {index}");
        let start = index.checked_sub(1).map_or(0, |before| self.words[before]);
        Ok(&self.text[start as usize..self.words[index] as usize])
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.is_array {
            true => write!(f, "an array of {} {}", self.len, self.item_type),
            false => write!(f, "one {}", self.item_type),
        }
    }
}
