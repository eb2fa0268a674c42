//! A tensor's values as text, as NumPy's `print` gives them.

#![forbid(unsafe_code)]

mod numbers;

use crate::backend::{is_on_host, read_tensor};
use crate::error::Result;
use crate::sys::memory::{try_filled, try_reserve, try_with_capacity};
use crate::tensor::{Number, TensorRef};
use numbers::Format;

const LINE_WIDTH: usize = 75;
/// A tensor with more elements than this shows only `EDGE` items at each end of each axis.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;

/// The values, slowest axis outermost. With `full`, none is left out.
pub fn text(tensor: TensorRef, full: bool) -> Result<Vec<u8>> {
    if tensor.is_empty() {
        return Ok(b"[]".into());
    }
    let abridge = !full && tensor.elements() > THRESHOLD;
    let axes = tensor.shape().map(|len| Axis { len, abridged: abridge && len > 2 * EDGE });
    let numbers = shown_numbers(tensor, axes)?;
    let format = Format::fitting(tensor.dtype(), &numbers);
    let mut text = Vec::new();
    nest(&axes[..tensor.layout().n_dims()], 1, &mut numbers.iter().map(|&number| format.write(number)), &mut text)?;
    Ok(text)
}

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    abridged: bool,
}

impl Axis {
    fn shown(self) -> usize {
        if self.abridged { 2 * EDGE } else { self.len }
    }

    fn index(self, position: usize) -> usize {
        if position < EDGE { position } else { position + self.len - self.shown() }
    }
}

fn shown_numbers(tensor: TensorRef, axes: [Axis; 4]) -> Result<Vec<Number>> {
    // Not every device can give a part of a tensor.
    let mut copy = try_filled(0, if is_on_host(tensor) { 0 } else { tensor.nbytes() })?;
    read_tensor(tensor, 0, &mut copy)?;
    let (dtype, strides) = (tensor.dtype(), tensor.strides());
    ensure!(copy.is_empty() || tensor.layout().has_whole_blocks(), Unsupported: "{tensor} cuts across its blocks");

    let count = axes.iter().map(|axis| axis.shown()).product();
    let mut numbers = try_with_capacity(count)?;
    for mut rest in 0..count {
        let index = axes.map(|axis| {
            let position = rest % axis.shown();
            rest /= axis.shown();
            axis.index(position)
        });
        numbers.push(if copy.is_empty() {
            tensor.element(index.map(|i| i as i64))?
        } else {
            let row: usize = (1..4).map(|axis| index[axis] * strides[axis]).sum();
            let block = &copy[row + index[0] / dtype.block_len() * strides[0]..][..dtype.block_bytes()];
            Number::decode(dtype, block, index[0] % dtype.block_len())?
        });
    }
    Ok(numbers)
}

/// Writes the last of `axes` inside its `depth`-th pair of brackets.
fn nest(axes: &[Axis], depth: usize, words: &mut dyn Iterator<Item = String>, text: &mut Vec<u8>) -> Result<()> {
    let Some((axis, inner)) = axes.split_last() else { return Ok(()) };
    let break_line = |text: &mut Vec<u8>, lines: usize| {
        text.truncate(text.trim_ascii_end().len());
        text.extend(std::iter::repeat_n(b'\n', lines).chain(std::iter::repeat_n(b' ', depth)));
    };
    text.push(b'[');
    let mut column = depth;
    for item in 0..axis.shown() + usize::from(axis.abridged) {
        try_reserve(text, LINE_WIDTH)?;
        let gap = axis.abridged && item == EDGE;
        if inner.is_empty() {
            let word = if gap { "...".into() } else { words.next().unwrap_or_default() };
            // The closing brackets need room too.
            if item > 0 && column + 1 + word.len() + depth > LINE_WIDTH {
                break_line(text, 1);
                column = depth;
            } else if item > 0 {
                text.push(b' ');
                column += 1;
            }
            text.extend(word.bytes());
            column += word.len();
            continue;
        }
        if item > 0 {
            break_line(text, inner.len());
        }
        match gap {
            true => text.extend(b"..."),
            false => nest(inner, depth + 1, words, text)?,
        }
    }
    text.push(b']');
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::Type;
    use crate::tensor::{Context, Shape};

    fn printed(dtype: Type, shape: Shape, value: impl Fn(usize) -> f64) -> String {
        let context = Context::growing(false).unwrap();
        let tensor = context.new_tensor(dtype, shape).unwrap();
        for flat in 0..tensor.elements() {
            tensor.set_element(tensor.unravel(flat as i64).unwrap(), Number::Float(value(flat))).unwrap();
        }
        String::from_utf8(text(tensor, false).unwrap()).unwrap()
    }

    #[test]
    fn floats_share_one_format() {
        let row = |dtype, values: [f64; 3]| printed(dtype, [3, 1, 1, 1], |i| values[i]);
        assert_eq!(row(Type::F32, [0.1, -2.0, 30.25]), "[ 0.1  -2.   30.25]");
        assert_eq!(row(Type::F16, [0.1, f64::NAN, f64::NEG_INFINITY]), "[ 0.1  nan -inf]");
        assert_eq!(row(Type::F64, [1.5e-5, 0.0, 1e100]), "[1.5e-005 0.0e+000 1.0e+100]");
    }

    #[test]
    fn large_tensors_are_abridged_on_each_long_axis() {
        let expected = "[[[   0    1    2 ...  997  998  999]]\n\n [[1000 1001 1002 ... 1997 1998 1999]]]";
        assert_eq!(printed(Type::I32, [1000, 1, 2, 1], |i| i as f64), expected);
        assert_eq!(printed(Type::F32, [3, 0, 1, 1], |_| 0.0), "[]");
    }
}
