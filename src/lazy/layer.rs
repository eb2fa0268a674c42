//! What a layer finds its weights in.

use std::rc::Rc;
use std::sync::Arc;

use super::node::blame;
use super::{Tensor, Weights};
use crate::error::Result;

/// The weight of a layer, and its bias if there is one.
///
/// That is a part of a model's [`Weights`] with the names `weight` and `bias`, a bare [`Tensor`] as the weight, or a pair
/// `(weight, bias)`. `()` is a norm without weights.
pub trait Layer {
    /// The weight and the bias.
    fn tensors(&self) -> Result<[Option<Tensor>; 2]>;
}

impl Layer for Weights {
    fn tensors(&self) -> Result<[Option<Tensor>; 2]> {
        Ok([Some(self.get("weight")?), self.find("bias").cloned()])
    }
}

impl Layer for Tensor {
    fn tensors(&self) -> Result<[Option<Tensor>; 2]> {
        Ok([Some(self.clone()), None])
    }
}

impl Layer for () {
    fn tensors(&self) -> Result<[Option<Tensor>; 2]> {
        Ok([None, None])
    }
}

/// Either may be an `Option`.
impl<'a, W: Into<Option<&'a Tensor>> + Copy, B: Into<Option<&'a Tensor>> + Copy> Layer for (W, B) {
    fn tensors(&self) -> Result<[Option<Tensor>; 2]> {
        Ok([self.0.into().cloned(), self.1.into().cloned()])
    }
}

macro_rules! pointers {
    ($($pointer:ty),+) => {$(
        impl<L: Layer> Layer for $pointer {
            fn tensors(&self) -> Result<[Option<Tensor>; 2]> {
                L::tensors(self)
            }
        }
    )+};
}
pointers!(&L, &mut L, Box<L>, Rc<L>, Arc<L>);

/// For a layer that cannot do without a weight.
pub(super) fn weight_and_bias(operation: &str, layer: &dyn Layer) -> Result<(Tensor, Option<Tensor>)> {
    let [weight, bias] = layer.tensors()?;
    Ok((weight.ok_or_else(|| error!("{operation} needs a weight"))?, bias))
}

/// Refuses a vector of a layer that does not have `len` elements.
pub(super) fn check_vectors(operation: &str, x: &Tensor, len: usize, vectors: &[Option<&Tensor>]) -> Result<()> {
    match vectors.iter().flatten().find(|vector| vector.shape() != [len]) {
        Some(vector) => Err(blame(operation, &[x], error!("{vector:?} must have the shape [{len}]"))),
        None => Ok(()),
    }
}

impl Tensor {
    /// Times `weight` and plus `bias`, which are vectors along `axis`.
    pub(super) fn scaled_and_shifted(&self, operation: &str, axis: isize, vectors: [Option<&Self>; 2]) -> Result<Self> {
        check_vectors(operation, self, self.len(axis)?, &vectors)?;
        let shape = [vec![self.len(axis)?], vec![1; self.axes() - self.axis(axis)? - 1]].concat();
        let [weight, bias] = vectors.map(|vector| vector.map(|vector| vector.with_shape(&shape)));
        let scaled = weight.map_or_else(|| Ok(self.clone()), |weight| self * weight)?;
        bias.map_or_else(|| Ok(scaled.clone()), |bias| &scaled + bias)
    }
}
