//! What flows between the nodes of a model.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use super::rewrite::Form;
use super::small::{self, Numbers, Small};
use crate::error::Result;
use crate::lazy::{DType, Tensor};

/// A tensor, a sequence of them, or an optional that is empty. A clone is cheap.
#[derive(Clone)]
pub struct Value {
    /// The type that the model gives it. Floats of any type may be held as F32, until a `Cast` or an output rounds them.
    dtype: DType,
    content: Arc<Content>,
    form: Option<Arc<Form>>,
}

enum Content {
    Tensor(Tensor),
    /// It becomes a tensor only if one is needed.
    Small(Small, OnceLock<Tensor>),
    Sequence(Vec<Value>),
    Nothing,
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::of(tensor.dtype(), Content::Tensor(tensor))
    }
}

impl Value {
    fn of(dtype: DType, content: Content) -> Self {
        Self { dtype, content: content.into(), form: None }
    }

    /// A result that has this type in the model.
    pub fn typed(tensor: Tensor, dtype: DType) -> Result<Self> {
        let held = match (dtype.is_real(), tensor.dtype().is_real()) {
            (true, true) => tensor,
            (true, false) => tensor.astype(DType::F32)?,
            (false, _) => tensor.astype(dtype)?,
        };
        Ok(Self::of(dtype, Content::Tensor(held)))
    }

    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        let is_small = bytes.len() <= small::MOST * dtype.size() && shape.len() <= 2;
        match is_small.then(|| Numbers::decode(dtype, bytes)).flatten() {
            Some(numbers) => Ok(Self::from_numbers(dtype, shape, numbers)),
            None => Ok(Tensor::from_bytes(dtype, shape, bytes)?.into()),
        }
    }

    /// The numbers fill the shape, and fit the type.
    pub fn from_numbers(dtype: DType, shape: &[usize], numbers: Numbers) -> Self {
        Self::of(dtype, Content::Small(Small { shape: shape.to_vec(), numbers }, OnceLock::new()))
    }

    /// An I64 vector.
    pub fn list(numbers: Vec<i64>) -> Self {
        Self::from_numbers(DType::I64, &[numbers.len()], Numbers::Ints(numbers))
    }

    /// An integer or a boolean, without axes.
    pub fn scalar(dtype: DType, number: i64) -> Self {
        Self::from_numbers(dtype, &[], Numbers::Ints(vec![number]))
    }

    pub fn sequence(dtype: DType, items: Vec<Self>) -> Self {
        Self::of(dtype, Content::Sequence(items))
    }

    pub fn nothing() -> Self {
        Self::of(DType::F32, Content::Nothing)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The same floats, which the model takes for another type.
    pub fn retyped(&self, dtype: DType) -> Self {
        Self { dtype, ..self.clone() }
    }

    /// What is no tensor has no axes.
    pub fn shape(&self) -> &[usize] {
        match &*self.content {
            Content::Tensor(tensor) => tensor.shape(),
            Content::Small(small, _) => &small.shape,
            Content::Sequence(_) | Content::Nothing => &[],
        }
    }

    pub fn axes(&self) -> usize {
        self.shape().len()
    }

    pub fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    /// Counts a negative axis from the end.
    pub fn axis(&self, axis: i64) -> Result<usize> {
        position(axis, self.axes()).ok_or_else(|| error!(OutOfRange: "{self:?} has no axis {axis}"))
    }

    pub fn tensor(&self) -> Result<&Tensor> {
        match &*self.content {
            Content::Tensor(tensor) => Ok(tensor),
            Content::Small(small, made) => match made.get() {
                Some(tensor) => Ok(tensor),
                None => small.tensor(self.dtype).map(|tensor| made.get_or_init(|| tensor)),
            },
            Content::Sequence(_) | Content::Nothing => bail!("{self:?} is not a tensor"),
        }
    }

    /// The tensor in the model's very type.
    pub fn rounded(&self) -> Result<Tensor> {
        self.tensor()?.astype(self.dtype)
    }

    pub fn small(&self) -> Option<&Small> {
        if let Content::Small(small, _) = &*self.content { Some(small) } else { None }
    }

    pub fn items(&self) -> Result<&[Self]> {
        if let Content::Sequence(items) = &*self.content { Ok(items) } else { bail!("{self:?} is not a sequence") }
    }

    pub fn is_nothing(&self) -> bool {
        matches!(*self.content, Content::Nothing)
    }

    /// The one element, if it is known without computing.
    pub fn known_number(&self) -> Option<f32> {
        match &self.small()?.numbers {
            Numbers::Floats(numbers) if numbers.len() == 1 => Some(numbers[0]),
            Numbers::Ints(numbers) if numbers.len() == 1 => Some(numbers[0] as f32),
            _ => None,
        }
    }

    /// Computes the elements. That fails for what depends on the inputs of a graph that is being traced.
    pub fn numbers(&self) -> Result<Cow<'_, Numbers>> {
        if let Some(small) = self.small() {
            return Ok(Cow::Borrowed(&small.numbers));
        }
        let tensor = self.tensor()?;
        Ok(Cow::Owned(match Numbers::decode(tensor.dtype(), &tensor.to_bytes()?) {
            Some(numbers) => numbers,
            None if self.dtype.is_real() => Numbers::Floats(tensor.to_vec()?),
            None => Numbers::Ints(tensor.to_vec()?),
        }))
    }

    pub fn ints(&self) -> Result<Vec<i64>> {
        ensure!(!self.dtype.is_real(), "{self:?} must hold integers");
        Ok(self.numbers()?.ints())
    }

    pub fn floats(&self) -> Result<Vec<f32>> {
        Ok(self.numbers()?.floats())
    }

    /// Whether both are the very same result.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.content, &other.content)
    }

    /// A number that no other value has, as long as this one or a [`Self::watch`] of it lives.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.content).addr()
    }

    /// Keeps the identity taken, but not the elements alive.
    pub fn watch(&self) -> Weak<dyn Send + Sync> {
        Arc::<Content>::downgrade(&self.content)
    }

    pub fn form(&self) -> Option<&Form> {
        self.form.as_deref()
    }

    pub fn with(self, form: Form) -> Self {
        Self { form: Some(form.into()), ..self }
    }

    /// Without its form, so that forms do not chain.
    pub fn bare(&self) -> Self {
        Self { dtype: self.dtype, content: self.content.clone(), form: None }
    }

    /// The same elements, of which `shape` has as many.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        match self.small() {
            Some(small) if shape.len() <= 2 && shape.iter().product::<usize>() == self.elements() => {
                Ok(Self::from_numbers(self.dtype, shape, small.numbers.clone()))
            }
            _ if shape == self.shape() => Ok(self.clone()),
            _ => Self::typed(self.tensor()?.reshape(shape.iter().copied())?, self.dtype),
        }
    }
}

/// Counts a negative position from the end, and gives `None` outside.
pub fn position(at: i64, len: usize) -> Option<usize> {
    let counted = if at < 0 { at.checked_add(len as i64)? } else { at };
    usize::try_from(counted).ok().filter(|&counted| counted < len)
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &*self.content {
            Content::Sequence(items) => write!(f, "a sequence of {} tensors", items.len()),
            Content::Nothing => f.write_str("an empty optional"),
            _ => write!(f, "{} {:?}", self.dtype, self.shape()),
        }
    }
}
