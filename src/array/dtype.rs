//! The element types: ggml's, and those that it lacks.

use std::fmt;
use std::ops::RangeInclusive;

use crate::dtype::{RawType, Type};
use crate::error::{Error, Result};

/// How a tensor stores its elements. Every type can also be parsed from its name, as in `"iq4_xs".parse()`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DType(Kind);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Ggml(Type),
    Extra(Extra),
}

/// The types of arrays that `enum ggml_type` lacks. A `ggml_tensor` shows them as the signed integers of their size.
///
/// C: enum ggml_rs_type in ggml-rs.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(non_camel_case_types, reason = "the names of types are ggml's")]
pub enum Extra {
    /// A byte, 0 or 1.
    Bool = 256,
    U8 = 257,
    U16 = 258,
    U32 = 259,
    U64 = 260,
    F8_E5M2 = 261,
}

const EXTRAS: [(Extra, &str, Type); 6] = [
    (Extra::Bool, "bool", Type::I8),
    (Extra::U8, "u8", Type::I8),
    (Extra::U16, "u16", Type::I16),
    (Extra::U32, "u32", Type::I32),
    (Extra::U64, "u64", Type::I64),
    (Extra::F8_E5M2, "f8_e5m2", Type::I8),
];

impl DType {
    /// What arithmetic on floats gives.
    pub const F32: Self = Self::of(Type::F32);
    /// Half precision.
    pub const F16: Self = Self::of(Type::F16);
    /// The upper half of an F32.
    pub const BF16: Self = Self::of(Type::BF16);
    /// For storing only: arithmetic rounds it to F32.
    pub const F64: Self = Self::of(Type::F64);
    /// A float of one byte, with four bits of exponent.
    pub const F8_E4M3: Self = Self::of(Type::F8_E4M3);
    /// A float of one byte, with five bits of exponent.
    pub const F8_E5M2: Self = Self(Kind::Extra(Extra::F8_E5M2));
    /// What comparisons give.
    pub const BOOL: Self = Self(Kind::Extra(Extra::Bool));
    /// `i8`
    pub const I8: Self = Self::of(Type::I8);
    /// `i16`
    pub const I16: Self = Self::of(Type::I16);
    /// `i32`
    pub const I32: Self = Self::of(Type::I32);
    /// `i64`
    pub const I64: Self = Self::of(Type::I64);
    /// `u8`
    pub const U8: Self = Self(Kind::Extra(Extra::U8));
    /// `u16`
    pub const U16: Self = Self(Kind::Extra(Extra::U16));
    /// `u32`
    pub const U32: Self = Self(Kind::Extra(Extra::U32));
    /// For storing only: convert it to compute with it.
    pub const U64: Self = Self(Kind::Extra(Extra::U64));
    /// 8.5 bits for each element, in rows of a multiple of 32.
    pub const Q8_0: Self = Self::of(Type::Q8_0);
    /// 4.5 bits for each element, in rows of a multiple of 32.
    pub const Q4_0: Self = Self::of(Type::Q4_0);
    /// 6.6 bits for each element, in rows of a multiple of 256.
    pub const Q6_K: Self = Self::of(Type::Q6_K);
    /// 4.5 bits for each element, in rows of a multiple of 256.
    pub const Q4_K: Self = Self::of(Type::Q4_K);

    pub(crate) const fn of(dtype: Type) -> Self {
        Self(Kind::Ggml(dtype))
    }

    /// The type with a number of `enum ggml_type` or of `enum ggml_rs_type`.
    pub(crate) fn numbered(number: i32) -> Result<Self> {
        match EXTRAS.iter().find(|(extra, ..)| *extra as i32 == number) {
            Some(&(extra, ..)) => Ok(Self(Kind::Extra(extra))),
            None => RawType::new(number).get().map(Self::of),
        }
    }

    pub(crate) fn number(self) -> i32 {
        match self.0 {
            Kind::Ggml(dtype) => dtype as i32,
            Kind::Extra(extra) => extra as i32,
        }
    }

    /// The type of the ggml tensor that holds the bytes.
    pub(crate) fn stored(self) -> Type {
        match self.0 {
            Kind::Ggml(dtype) => dtype,
            Kind::Extra(extra) => EXTRAS[extra as usize - Extra::Bool as usize].2,
        }
    }

    /// Whether ggml has this type.
    pub(crate) fn is_ggml(self) -> bool {
        matches!(self.0, Kind::Ggml(_))
    }

    /// This type if ggml has it, or else the narrowest of ggml's that holds its values.
    pub(crate) fn widened(self) -> Option<Self> {
        match self {
            Self::BOOL => Some(Self::I8),
            Self::U8 => Some(Self::I16),
            Self::U16 => Some(Self::I32),
            Self::U32 => Some(Self::I64),
            Self::U64 => None,
            Self::F8_E5M2 => Some(Self::F16),
            _ => Some(self),
        }
    }

    /// Whether this is a signed or unsigned integer. `BOOL` is not.
    pub fn is_integer(self) -> bool {
        self.stored().is_integer() && ![Self::BOOL, Self::F8_E5M2].contains(&self)
    }

    /// Whether this is a float of any width, or a quantized type.
    pub fn is_real(self) -> bool {
        !self.is_integer() && self != Self::BOOL
    }

    /// Whether the elements are stored in blocks that share a scale.
    pub fn is_quantized(self) -> bool {
        self.stored().block_len() > 1
    }

    /// The bytes of an element, or of a block.
    pub fn size(self) -> usize {
        self.stored().block_bytes()
    }

    /// The values of an integer type, as far as `i64` holds them.
    pub fn range(self) -> RangeInclusive<i64> {
        let unused = 64 - 8 * self.size().min(8) as u32;
        match self {
            Self::BOOL => 0..=1,
            Self::U64 => 0..=i64::MAX,
            Self::U8 | Self::U16 | Self::U32 => 0..=(u64::MAX >> unused) as i64,
            _ => i64::MIN >> unused..=i64::MAX >> unused,
        }
    }

    /// The type that holds the values of both, as in NumPy, but with F32 for any mixture that has a float.
    pub fn joined(self, other: Self) -> Self {
        if self == other && !self.is_quantized() {
            return self;
        }
        if self.is_real() || other.is_real() {
            return Self::F32;
        }
        let holds = |wide: &Self| {
            [self, other]
                .iter()
                .all(|each| [*each.range().start(), *each.range().end()].iter().all(|end| wide.range().contains(end)))
        };
        [Self::U8, Self::I8, Self::U16, Self::I16, Self::U32, Self::I32].into_iter().find(holds).unwrap_or(Self::I64)
    }
}

impl std::str::FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let extras = EXTRAS.iter().map(|&(extra, ..)| Self(Kind::Extra(extra)));
        let mut all = Type::ALL.iter().copied().map(Self::of).chain(extras);
        all.find(|dtype| dtype.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| error!("there is no type {name:?}; names are like \"f16\" or \"q8_0\""))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Kind::Ggml(dtype) => dtype.fmt(f),
            Kind::Extra(extra) => EXTRAS[extra as usize - Extra::Bool as usize].1.fmt(f),
        }
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
