//! The element types, without the core's methods.

use std::fmt;

use crate::dtype::Type;
use crate::error::{Error, Result};

/// How a tensor stores its elements. Every ggml type can also be parsed from its name, as in `"iq4_xs".parse()`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DType(pub(crate) Type);

impl DType {
    /// What arithmetic gives.
    pub const F32: Self = Self(Type::F32);
    /// Half precision.
    pub const F16: Self = Self(Type::F16);
    /// The upper half of an F32.
    pub const BF16: Self = Self(Type::BF16);
    /// For ids, labels and positions.
    pub const I32: Self = Self(Type::I32);
    /// 8.5 bits for each element, in rows of a multiple of 32.
    pub const Q8_0: Self = Self(Type::Q8_0);
    /// 4.5 bits for each element, in rows of a multiple of 32.
    pub const Q4_0: Self = Self(Type::Q4_0);
    /// 6.6 bits for each element, in rows of a multiple of 256.
    pub const Q6_K: Self = Self(Type::Q6_K);
    /// 4.5 bits for each element, in rows of a multiple of 256.
    pub const Q4_K: Self = Self(Type::Q4_K);
}

impl std::str::FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Type::ALL.iter().find(|dtype| dtype.name().to_bytes().eq_ignore_ascii_case(name.as_bytes()));
        found
            .map(|&dtype| Self(dtype))
            .ok_or_else(|| error!("there is no type {name:?}; names are like \"f16\" or \"q8_0\""))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
