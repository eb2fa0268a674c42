//! A model's inputs and outputs.

use std::fmt;

use super::{proto, stored};
use crate::array::MAX_AXES;
use crate::error::Result;
use crate::lazy::{DType, Tensor};

/// The length of an axis, as a model states it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Length {
    /// Always this.
    Fixed(usize),
    /// Any. The name is such as `"batch_size"`, or empty.
    Dynamic(String),
}

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the model.
    pub name: String,
    /// The type of its elements. A model need not state that of an output.
    pub dtype: Option<DType>,
    /// Its axes, unless the model leaves even their number open.
    pub shape: Option<Vec<Length>>,
}

impl Port {
    /// The error names what we lack.
    pub(super) fn declared(declaration: &proto::Declaration) -> Result<Self> {
        let name = declaration.name.clone();
        ensure!(!name.contains('\0'), Unsupported: "a name with a zero byte");
        let Some(kind) = &declaration.kind else { return Ok(Self { name, dtype: None, shape: None }) };
        let tensor = kind.tensor.as_ref().ok_or_else(|| error!(Unsupported: "a sequence, a map or an optional"))?;
        let dtype = (tensor.dtype != 0).then(|| stored::dtype_of(tensor.dtype.into())).transpose()?;
        ensure!(dtype != Some(DType::F64), Unsupported: "the type double");
        let axes = tensor.shape.as_ref().map_or(0, |shape| shape.axes.len());
        ensure!(axes <= MAX_AXES, Unsupported: "{axes} axes");
        let length = |axis: &proto::Axis| match axis.len.and_then(|len| len.try_into().ok()) {
            Some(len) => Length::Fixed(len),
            None => Length::Dynamic(axis.name.clone()),
        };
        Ok(Self { name, dtype, shape: tensor.shape.as_ref().map(|shape| shape.axes.iter().map(length).collect()) })
    }

    pub(super) fn check(&self, given: &Tensor) -> Result<()> {
        let fits = |(own, &len): (&Length, &usize)| matches!(own, Length::Dynamic(_)) || *own == Length::Fixed(len);
        let has_shape = |shape: &Vec<Length>| shape.len() == given.axes() && shape.iter().zip(given.shape()).all(fits);
        ensure!(
            self.dtype.is_none_or(|dtype| dtype == given.dtype()) && self.shape.as_ref().is_none_or(has_shape),
            "the model takes {self}, not {} {:?}",
            given.dtype(),
            given.shape()
        );
        Ok(())
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed(len) => len.fmt(f),
            Self::Dynamic(name) => f.write_str(if name.is_empty() { "?" } else { name }),
        }
    }
}

/// Such as `'input_ids' i64 [batch, 128]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "'{}'", self.name)?;
        self.dtype.iter().try_for_each(|dtype| write!(f, " {dtype}"))?;
        let Some(shape) = &self.shape else { return Ok(()) };
        write!(f, " [{}]", shape.iter().map(Length::to_string).collect::<Vec<_>>().join(", "))
    }
}
