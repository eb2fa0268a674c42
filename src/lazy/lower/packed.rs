//! Products with packed weights, which wait for their node until they have taken in what follows them.

use std::sync::Arc;

use super::place::Place;
use super::{Job, Lowered, Lowering};
use crate::array::DType;
use crate::array::packed::{PackedProduct, RoundInputs};
use crate::error::Result;
use crate::kernel::matmul::packed::{PackedMatrix, Records};
use crate::layers::Binary;
use crate::lazy::op::Op;

/// A product that has no node yet.
#[derive(Clone)]
pub struct Product {
    kernel: PackedProduct,
    inputs: Vec<Place>,
    pub shape: Vec<usize>,
}

impl Product {
    pub fn reshaped(&self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self.clone() }
    }
}

/// The latest inputs that were rounded, which the next product may have too.
pub struct Rounded {
    floats: Place,
    form: Records,
    records: Place,
}

impl Lowering {
    pub(super) fn packed_product(
        &mut self,
        matrix: &Arc<PackedMatrix>,
        records: Option<Records>,
        mut job: Job,
    ) -> Result<Lowered> {
        let floats = self.floats(job.sources.swap_remove(0))?;
        let mut rows = self.whole(Lowered::Place(floats))?;
        if let Some(form) = records {
            let known = self.rounded.take().filter(|known| known.floats.base == rows.base && known.form == form);
            let shape = [rows.geometry.elements() / matrix.inputs, form.bytes()];
            let records = match known {
                Some(known) => known.records,
                None => self.own(RoundInputs(form), std::slice::from_ref(&rows), DType::U8, &shape)?,
            };
            self.rounded = Some(Rounded { floats: std::mem::replace(&mut rows, records.clone()), form, records });
        }
        let kernel = PackedProduct { matrix: matrix.clone(), records, bias: None, residual: None, activation: None };
        Ok(Lowered::Product(Product { kernel, inputs: vec![rows], shape: job.shape.to_vec() }))
    }

    pub(super) fn stored_product(&mut self, Product { kernel, inputs, shape }: Product) -> Result<Place> {
        self.own(kernel, &inputs, DType::F32, &shape)
    }

    /// A product among the sources with `op` as its next step, if it can take that. It gives a formula's bits.
    pub(super) fn extended_product(
        &mut self,
        op: &Op,
        Job { dtype, shape, sources, .. }: &Job,
    ) -> Result<Option<Product>> {
        let open = sources.iter().enumerate().rev().find_map(|(at, source)| match source {
            Lowered::Product(product) if product.shape == *shape && product.kernel.activation.is_none() => {
                Some((at, product))
            }
            _ => None,
        });
        let Some((at, product)) = open.filter(|_| *dtype == DType::F32) else { return Ok(None) };
        let mut product = product.clone();
        match *op {
            Op::Unary(function) => product.kernel.activation = Some(function),
            Op::Binary(Binary::Add) if product.kernel.residual.is_none() && sources[1 - at].dtype() == DType::F32 => {
                let (term, outputs) = (&sources[1 - at], product.kernel.matrix.outputs);
                let own = term.shape();
                let count = own.iter().product::<usize>();
                let role = if count == outputs
                    && own.last() == Some(&count)
                    && shape.last() == own.last()
                    && product.kernel.bias.is_none()
                {
                    &mut product.kernel.bias
                } else if count == shape.iter().product::<usize>() {
                    &mut product.kernel.residual
                } else {
                    return Ok(None);
                };
                *role = Some(product.inputs.len());
                product.inputs.push(self.whole(term.clone())?);
            }
            _ => return Ok(None),
        }
        Ok(Some(product))
    }
}
