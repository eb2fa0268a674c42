//! Products with packed weights, which wait for their node until they have taken in what follows them.

use std::sync::Arc;

use super::place::Place;
use super::{Job, Lowered, Lowering};
use crate::array::packed::{PackedProduct, RoundInputs, Sequel};
use crate::array::{DType, Scalar};
use crate::error::Result;
use crate::kernel::matmul::packed::{PackedMatrix, Records};
use crate::layers::Binary;
use crate::lazy::op::Op;
use crate::tensor::MAX_SRC;

const MOST_SEQUELS: usize = 12;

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
        let kernel = PackedProduct { matrix: matrix.clone(), records, sequels: Vec::new() };
        Ok(Lowered::Product(Product { kernel, inputs: vec![rows], shape: job.shape.to_vec() }))
    }

    pub(super) fn stored_product(&mut self, Product { kernel, inputs, shape }: Product) -> Result<Place> {
        self.own(kernel, &inputs, DType::F32, &shape)
    }

    /// A product among the sources with `op` as its next step, if it can take that.
    pub(super) fn extended_product(&mut self, op: &Op, job: &Job) -> Result<Option<Product>> {
        let has_room =
            |product: &Product| product.kernel.sequels.len() < MOST_SEQUELS && product.inputs.len() < MAX_SRC;
        let open = job.sources.iter().enumerate().rev().find_map(|(at, source)| match source {
            Lowered::Product(product) if product.shape == job.shape && has_room(product) => Some((at, product)),
            _ => None,
        });
        let is_float = job.dtype == DType::F32 && job.sources.iter().all(|source| source.dtype() == DType::F32);
        let Some((at, product)) = open.filter(|_| is_float) else { return Ok(None) };
        let (mut product, other) = (product.clone(), &job.sources[job.sources.len() - 1 - at]);
        let constant = match other {
            Lowered::Place(Place { scalar: Some(Scalar::Float(value)), .. }) => Some(*value),
            _ => None,
        };
        let sequel = match (op, constant) {
            (&Op::Unary(function), _) => Sequel::Unary(function),
            (&Op::Clip(bounds), _) => Sequel::Clip(bounds),
            (&Op::Binary(function @ (Binary::Add | Binary::Mul)), Some(value)) => Sequel::Constant(function, value),
            (Op::Binary(Binary::Div), Some(value)) if at == 0 => Sequel::Constant(Binary::Div, value),
            (Op::Binary(function @ (Binary::Add | Binary::Mul)), None) => {
                let (own, outputs) = (other.shape(), product.kernel.matrix.outputs);
                let count = own.iter().product::<usize>();
                let is_row = count == outputs && own.last() == Some(&outputs) && job.shape.last() == Some(&outputs);
                if !is_row && count != job.shape.iter().product::<usize>() {
                    return Ok(None);
                }
                product.inputs.push(self.whole(other.clone())?);
                (if *function == Binary::Add { Sequel::Add } else { Sequel::Multiply })(product.inputs.len() - 1)
            }
            _ => return Ok(None),
        };
        product.kernel.sequels.push(sequel);
        Ok(Some(product))
    }
}
