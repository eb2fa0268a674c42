//! Matrix products.

use std::sync::Arc;

use super::{Entry, MANY};
use crate::error::Result;
use crate::lazy::Tensor;
use crate::onnx::call::{Call, Operator, plain, single};
use crate::onnx::rewrite;
use crate::onnx::setup::{Setup, required};
use crate::onnx::value::Value;
use crate::onnx::weights::{Product, prepared};

pub const OPERATORS: &[Entry] = &[
    ("MatMul", 2..=2, matmul),
    ("Gemm", 2..=3, |node| plain(gemm(node)?)),
    ("Einsum", 1..=MANY, einsum),
    ("GroupedMatMul", 3..=4, grouped),
];
pub const MICROSOFT: &[Entry] = &[("FusedGemm", 2..=3, fused_gemm), ("FusedMatMul", 2..=2, fused_matmul)];

/// The right side of a product, which is one of a node's inputs.
pub struct Factor {
    index: usize,
    is_transposed: bool,
    prepared: Option<Arc<Product>>,
}

impl Factor {
    pub fn new(node: &mut Setup, index: usize, is_transposed: bool) -> Result<Self> {
        let is_weight = |weight: &Value| weight.axes() == 2 && weight.dtype().is_real();
        let Some(weight) = node.constant(index).filter(|weight| is_weight(weight) && node.affords(weight)) else {
            return Ok(Self { index, is_transposed, prepared: None });
        };
        let purpose = if is_transposed { "product by rows" } else { "product by columns" };
        let options = *node.options();
        let prepared = node.shared(&weight, purpose, || prepared(&weight, is_transposed, &options))?;
        node.release(index);
        Ok(Self { index, is_transposed, prepared: Some(prepared) })
    }

    pub fn after(&self, x: &Value, call: &Call) -> Result<Tensor> {
        match &self.prepared {
            Some(product) => product(x),
            None if self.is_transposed => x.tensor()?.matmul(&call.tensor(self.index)?.transpose(-1, -2)?),
            None => x.tensor()?.matmul(call.tensor(self.index)?),
        }
    }
}

fn matmul(node: &mut Setup) -> Result<Operator> {
    let factor = Factor::new(node, 1, false)?;
    single(move |call| {
        let x = call.value(0)?;
        let result = Value::typed(factor.after(x, call)?, x.dtype())?;
        rewrite::apply(call.pass, result, |result| rewrite::attention::product(x, call.maybe(1)?, result))
    })
}

fn scaled(x: Tensor, factor: f32) -> Result<Tensor> {
    if factor == 1.0 { Ok(x) } else { x * factor }
}

/// `alpha * A @ B`, either of which may be transposed.
fn scaled_product(node: &mut Setup) -> Result<impl Fn(&Call) -> Result<Tensor> + use<>> {
    let (alpha, turns_a, turns_b) =
        (node.float("alpha", 1.0)?, node.flag("transA", false)?, node.flag("transB", false)?);
    let factor = Factor::new(node, 1, turns_b)?;
    Ok(move |call: &Call| {
        let a = if turns_a && call.value(0)?.axes() > 1 {
            call.tensor(0)?.transpose(-1, -2)?.into()
        } else {
            call.value(0)?.clone()
        };
        scaled(factor.after(&a, call)?, alpha)
    })
}

fn gemm(node: &mut Setup) -> Result<impl Fn(&Call) -> Result<Tensor> + use<>> {
    let (product, beta) = (scaled_product(node)?, node.float("beta", 1.0)?);
    Ok(move |call: &Call| {
        let product = product(call)?;
        ensure!(call.maybe(1).is_none_or(|b| b.axes() == 2), "its second input must be a matrix");
        let Some(term) = call.maybe_tensor(2)?.filter(|_| beta != 0.0) else { return Ok(product) };
        term.broadcast_to(product.shape())?;
        product + scaled(term.clone(), beta)
    })
}

fn fused_gemm(node: &mut Setup) -> Result<Operator> {
    let (gemm, numbers) = (gemm(node)?, [node.maybe_float("activation_alpha")?, node.maybe_float("activation_beta")?]);
    let activation = super::activations::fused(node, numbers.into_iter().flatten().collect())?;
    plain(move |call| activation(gemm(call)?))
}

fn fused_matmul(node: &mut Setup) -> Result<Operator> {
    node.only("transBatchA", &[0])?;
    node.only("transBatchB", &[0])?;
    plain(scaled_product(node)?)
}

fn einsum(node: &mut Setup) -> Result<Operator> {
    let equation = required("equation", node.text("equation")?)?;
    plain(move |call| Tensor::einsum(&equation, &call.tensors(0)?))
}

fn grouped(node: &mut Setup) -> Result<Operator> {
    let is_transposed = node.flag("transB", false)?;
    plain(move |call| {
        let (weights, ids) = (call.tensor(1)?, call.tensor(2)?);
        let weights = if is_transposed { weights.clone() } else { weights.transpose(1, 2)?.contiguous()? };
        let product = call.tensor(0)?.experts(&weights, ids)?;
        call.maybe_tensor(3)?.map_or(Ok(product.clone()), |bias| &product + bias.take(ids, 0))
    })
}
