//! Tensors of `f64`, in which references are written.

use std::ops::{Index, IndexMut};

use ggml::tensor::{Shape, TensorRef};

/// Contiguous, and indexed as `array[[i0, i1, i2, i3]]`.
#[derive(Clone, Debug)]
pub struct Array {
    pub shape: Shape,
    pub data: Vec<f64>,
}

/// Every index of `shape`, with dimension 0 the fastest.
pub fn all_indices([n0, n1, n2, n3]: Shape) -> impl Iterator<Item = Shape> {
    (0..n1 * n2 * n3).flat_map(move |row| {
        let (i1, i2, i3) = (row % n1, row / n1 % n2, row / n1 / n2);
        (0..n0).map(move |i0| [i0, i1, i2, i3])
    })
}

/// An index or shape with one dimension replaced.
pub fn with(mut index: Shape, dim: usize, value: usize) -> Shape {
    index[dim] = value;
    index
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Array {
    pub fn new(shape: Shape, data: Vec<f64>) -> Self {
        assert_eq!(data.len(), shape.iter().product::<usize>(), "the reference does not fill {shape:?}");
        Self { shape, data }
    }

    pub fn zeros(shape: Shape) -> Self {
        Self::new(shape, vec![0.0; shape.iter().product()])
    }

    pub fn from_fn(shape: Shape, value: impl FnMut(Shape) -> f64) -> Self {
        Self::new(shape, all_indices(shape).map(value).collect())
    }

    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        Self::new(self.shape, self.data.iter().map(|&x| function(x)).collect())
    }

    /// Replaces each row, which comes with the index of its first element, by one of any fixed length.
    pub fn map_rows(&self, mut function: impl FnMut(Shape, &[f64]) -> Vec<f64>) -> Self {
        let rows = with(self.shape, 0, 1);
        let data: Vec<_> = all_indices(rows).flat_map(|index| function(index, self.row(index))).collect();
        Self::new(with(rows, 0, data.len() / rows.iter().product::<usize>()), data)
    }

    /// The row that holds `index`.
    pub fn row(&self, index: Shape) -> &[f64] {
        &self.data[self.position(with(index, 0, 0))..][..self.shape[0]]
    }

    /// The element that lands on `index` when the array is repeated.
    pub fn repeated(&self, index: Shape) -> f64 {
        self[std::array::from_fn(|dim| index[dim] % self.shape[dim])]
    }

    #[inline]
    fn position(&self, index: Shape) -> usize {
        let ([i0, i1, i2, i3], [n0, n1, n2, n3]) = (index, self.shape);
        assert!(i0 < n0 && i1 < n1 && i2 < n2 && i3 < n3, "{index:?} is outside {:?}", self.shape);
        i0 + n0 * (i1 + n1 * (i2 + n2 * i3))
    }
}

impl Index<Shape> for Array {
    type Output = f64;

    #[inline]
    fn index(&self, index: Shape) -> &f64 {
        &self.data[self.position(index)]
    }
}

impl IndexMut<Shape> for Array {
    #[inline]
    fn index_mut(&mut self, index: Shape) -> &mut f64 {
        let position = self.position(index);
        &mut self.data[position]
    }
}

/// What the operands hold before the graph runs, indexed as `values[operand]`.
#[derive(Clone, Default)]
pub struct Values(pub(super) Vec<(TensorRef, Array)>);

impl Index<TensorRef> for Values {
    type Output = Array;

    #[inline]
    fn index(&self, operand: TensorRef) -> &Array {
        &self.0.iter().find(|entry| entry.0 == operand).expect("the tensor is not an operand from the draw").1
    }
}
