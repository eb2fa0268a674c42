//! Matrix products.

use super::composed::{narrowed, plain};
use super::formula::{Formula, shaped};
use super::operands::sources;
use super::{Backward, Node, OpDef, legal, node, view};
use crate::dtype::Type;
use crate::error::Result;
use crate::failure::Fallback;
use crate::kernel::matmul::{self, IntegerEngine, Operands, Options};
use crate::kernel::{Dense, Exec, View, ViewMut};
use crate::raw::Raw;
use crate::simd::Level;
use crate::tensor::{Context, Layout, MAX_SRC, Op, Shape, TensorRef};

pub const MUL_MAT: OpDef = OpDef::new(c"MUL_MAT", c"X*Y").run(run_product).reads_strips().grad(mul_mat_grad);
pub const MUL_MAT_ID: OpDef =
    OpDef::new(c"MUL_MAT_ID", c"X[i]*Y").run(run_product).reads_strips().constant_in(2).grad(mul_mat_id_grad);
pub const OUT_PROD: OpDef = OpDef::new(c"OUT_PROD", c"X*Y").run(run_out_prod).reads_strips().grad(out_prod_grad);

/// The least precision that a backend may compute in. Smaller numbers are more precise.
///
/// C: enum ggml_prec in ggml.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// The backend chooses.
    Undefined = 0,
    F32 = 10,
    Bf16 = 15,
    F16 = 20,
    Q8 = 30,
    Q4 = 40,
}
c_enum!(Precision, "precision", [Undefined, F32, Bf16, F16, Q8, Q4]);

/// C: enum ggml_prec
pub type RawPrecision = Raw<Precision>;

impl Fallback for Precision {
    fn fallback() -> Self {
        Self::Undefined
    }
}

/// A promise about an operand, which lets a backend take a shortcut.
///
/// C: enum ggml_op_hint in ggml.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    None = 0,
    /// The first operand is the orthonormal Walsh-Hadamard matrix.
    Src0IsHadamard = 1,
}
c_enum!(Hint, "hint", [None, Src0IsHadamard]);

/// C: enum ggml_op_hint
pub type RawHint = Raw<Hint>;

const HINT_WORD: usize = 1;
const INPUT_PRECISION_WORD: usize = 3;

/// The word of `op_params` that holds the precision of the accumulator, or of a source.
fn precision_word(node: TensorRef, source: Option<i32>) -> Result<Option<usize>> {
    if let Some(index) = source {
        ensure!((0..MAX_SRC as i32).contains(&index), OutOfRange: "source {index} is not between 0 and {}", MAX_SRC - 1);
    }
    Ok(match (node.op(), source) {
        (Op::MulMat | Op::MulMatId, None) => Some(0),
        (Op::MulMat | Op::MulMatId, Some(1)) => Some(INPUT_PRECISION_WORD),
        (Op::FlashAttnExt, None) => Some(3),
        _ => None,
    })
}

/// Returns whether the op has such a setting.
pub fn set_precision(node: TensorRef, source: Option<i32>, precision: Precision) -> Result<bool> {
    Ok(precision_word(node, source)?.map(|word| node.set_param(word, precision as i32)).is_some())
}

pub fn precision(node: TensorRef, source: Option<i32>) -> Result<Precision> {
    precision_word(node, source)?.map_or(Ok(Precision::Undefined), |word| RawPrecision::new(node.param(word)).get())
}

pub fn set_hint(node: TensorRef, hint: Hint) -> Result<()> {
    ensure!(node.op() == Op::MulMat, "{node} is not the result of ggml_mul_mat");
    node.set_param(HINT_WORD, hint as i32);
    Ok(())
}

fn untransposed(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    legal::layout(ctx, a, |layout: &Layout| !layout.is_transposed())
}

/// The shape of a product that sums over dimension `inner` of both operands.
fn product_shape(a: TensorRef, b: TensorRef, inner: usize) -> Result<Shape> {
    let (left, right) = (a.shape(), b.shape());
    ensure!(left[inner] == right[inner], "{a} and {b} must have the same length in dimension {inner}");
    ensure!(
        right[2].is_multiple_of(left[2]) && right[3].is_multiple_of(left[3]),
        "dimensions 2 and 3 of {a} must divide those of {b}"
    );
    Ok([left[1 - inner], right[1 - inner], right[2], right[3]])
}

fn routed_shape(experts: TensorRef, b: TensorRef, ids: TensorRef) -> Result<Shape> {
    let ([k, rows, _, e3], [b0, b1, tokens, b3]) = (experts.shape(), b.shape());
    let [used, listed, i2, i3] = legal::indices(ids)?.shape();
    ensure!(k == b0, "{experts} and {b} must have the same length in dimension 0");
    ensure!(e3 == 1 && b3 == 1, "{experts} and {b} must have at most 3 dimensions");
    ensure!([listed, i2, i3] == [tokens, 1, 1], "{ids} must have one row for each index of dimension 2 of {b}");
    ensure!(used.is_multiple_of(b1), "dimension 1 of {b} must divide dimension 0 of {ids}");
    Ok([rows, used, tokens, 1])
}

pub fn mul_mat(ctx: &Context, a: TensorRef, b: TensorRef) -> Result<TensorRef> {
    node(ctx, Op::MulMat, Type::F32, product_shape(a, b, 0)?, [untransposed(ctx, a)?, b])
}

pub fn mul_mat_id(ctx: &Context, experts: TensorRef, b: TensorRef, ids: TensorRef) -> Result<TensorRef> {
    node(ctx, Op::MulMatId, Type::F32, routed_shape(experts, b, ids)?, [untransposed(ctx, experts)?, b, ids])
}

pub fn out_prod(ctx: &Context, a: TensorRef, b: TensorRef) -> Result<TensorRef> {
    node(ctx, Op::OutProd, Type::F32, product_shape(a, b, 1)?, [untransposed(ctx, a)?, b])
}

fn check_result(result: &ViewMut, shape: Shape) -> Result<()> {
    ensure!(result.shape() == shape, "the result must have the shape {shape:?}");
    Ok(())
}

fn is_hadamard(node: TensorRef) -> bool {
    node.op() == Op::MulMat && node.param::<i32>(HINT_WORD) == Hint::Src0IsHadamard as i32
}

/// Whether [`compute`] can apply a gate or an epilogue to a `MUL_MAT` or `MUL_MAT_ID` node.
pub fn takes_an_epilogue(node: TensorRef) -> bool {
    !is_hadamard(node)
        && node.src(0).is_some_and(|weights| !weights.is_empty() && weights.shape()[0] <= matmul::MAX_DEPTH)
}

/// Whether a `MUL_MAT` node is one quantized matrix against inputs that are rounded to 8 bits, and nothing more.
pub fn is_plain_quantized(node: TensorRef) -> bool {
    let Ok([a, b]) = sources(node) else { return false };
    takes_an_epilogue(node)
        && a.shape()[2..] == [1, 1]
        && node.dtype() == Type::F32
        && product_shape(a, b, 0).is_ok_and(|shape| shape == node.shape())
        && precision(node, Some(1)).is_ok_and(|precision| !keeps_inputs_exact(precision))
        && IntegerEngine::new(a.dtype(), Level::active()).is_some()
}

fn keeps_inputs_exact(precision: Precision) -> bool {
    matches!(precision, Precision::F32 | Precision::Bf16 | Precision::F16)
}

/// A model's BF16 weights were trained on BF16 inputs; other tensors keep all the precision of theirs.
pub fn may_round_inputs_to_bf16(node: TensorRef, exec: &Exec) -> bool {
    matches!(node.op(), Op::MulMat | Op::MulMatId)
        && node.src(0).is_some_and(|weights| weights.dtype() == Type::BF16 && exec.is_model_weight(weights))
        && !matches!(precision(node, Some(1)), Ok(Precision::F32 | Precision::F16))
}

/// Computes a `MUL_MAT` or `MUL_MAT_ID` node into `output`. The operands are its sources, or copies of them.
pub fn compute(exec: &Exec, node: TensorRef, operands: Operands, ids: Option<View>, output: ViewMut) -> Result<()> {
    let [a, b] = sources(node)?;
    let shape = match ids {
        Some(_) => routed_shape(a, b, node.operand(2)?.checked()?)?,
        None => product_shape(a, b, 0)?,
    };
    check_result(&output, shape)?;
    if is_hadamard(node) && !exec.is_reference() && shape == b.shape() && shape[0].is_power_of_two() {
        return matmul::hadamard(exec, operands.inputs.into(), output);
    }
    let options = Options {
        exact_inputs: keeps_inputs_exact(precision(node, Some(1))?),
        bf16_inputs: may_round_inputs_to_bf16(node, exec),
        share_inputs: operands.inputs.addresses().start == b.data().addr(),
    };
    let operands = Operands { options, ..operands };
    match ids {
        Some(ids) => matmul::multiply_routed(exec, operands, &exec.read(ids)?, output),
        None => matmul::multiply_weights(exec, operands, output),
    }
}

fn run_product(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let weights = node.weights()?;
    let (stored, inputs) = (exec.input(*weights.stored())?, exec.input(node.src(1)?)?);
    let ids = (node.tensor().op() == Op::MulMatId).then(|| exec.input(node.src(2)?)).transpose()?;
    let operands = Operands::new(weights.stored_in(stored.view()), inputs.view());
    compute(exec, node.tensor(), operands, ids.as_ref().map(Dense::view), dst)
}

fn run_out_prod(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let [a, b] = sources(node.tensor())?;
    check_result(&dst, product_shape(a, b, 1)?)?;
    matmul::multiply_transposed(exec, node.weights()?, node.src(1)?, dst)
}

/// Sums the matrices of `grad` that one matrix of `a` has served.
fn sum_over_batches(ctx: &Context, grad: TensorRef, a: TensorRef) -> Result<TensorRef> {
    let (mut grad, [n0, n1, a2, a3]) = (grad, a.shape());
    let [_, _, g2, g3] = grad.shape();
    for (inner, served, outer) in [(n0 * n1, g2 / a2.max(1), a2 * g3), (n0 * n1 * a2, g3 / a3.max(1), a3)] {
        if served > 1 {
            let grouped = view::reshape(ctx, grad, [inner, served, outer, 1])?;
            grad = node(ctx, Op::RepeatBack, grad.dtype(), [inner, 1, outer, 1], [grouped])?;
        }
    }
    if grad.shape() == a.shape() { Ok(grad) } else { view::reshape(ctx, grad, a.shape()) }
}

fn mul_mat_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let (a, b) = (node.operand(0)?, node.operand(1)?);
    step.source(0, |_| sum_over_batches(ctx, out_prod(ctx, b, grad)?, a))?;
    step.source(1, |_| out_prod(ctx, a, view::transpose(ctx, grad)?))
}

fn out_prod_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let (a, b) = (node.operand(0)?, node.operand(1)?);
    step.source(0, |_| sum_over_batches(ctx, mul_mat(ctx, view::transpose(ctx, grad)?, b)?, a))?;
    // A quantized operand would have the gradient rounded to 8 bits.
    step.source(1, |_| view::transpose(ctx, mul_mat(ctx, Formula(ctx).floats(a)?, grad)?))
}

fn mul_mat_id_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let (f, experts, b, ids) = (Formula(ctx), node.operand(0)?, node.operand(1)?, node.operand(2)?);
    let ([depth, rows, count, _], [_, used, tokens, _]) = (experts.shape(), node.shape());
    step.source(0, |_| {
        // Each expert gets the whole gradient, with zeros in the slots of the others. A spare first one takes id -1.
        let slots = used * tokens;
        let starts = f.affine(shaped(ctx, plain(ctx, ids)?, [slots, 1, 1, 1])?, slots as f32, slots as f32)?;
        let dealt = f.scattered(grad, f.add(starts, f.numbers_along(0, slots)?)?, slots * (count + 1))?;
        let dealt = narrowed(ctx, shaped(ctx, dealt, [rows, slots, count + 1, 1])?, 2, 1..count + 1)?;
        let inputs = f.repeated_to(f.floats(b)?, [depth, used, tokens, 1])?;
        out_prod(ctx, shaped(ctx, inputs, [depth, slots, 1, 1])?, dealt)
    })?;
    step.source(1, |_| {
        let turned = plain(ctx, view::transpose(ctx, f.floats(experts)?)?)?;
        f.summed_to(mul_mat_id(ctx, turned, legal::contiguous(ctx, grad)?, ids)?, b.shape())
    })
}
