//! The product with a Walsh-Hadamard matrix, by butterflies.

use crate::error::Result;
use crate::kernel::{Exec, Path, Source, ViewMut};

/// The length of the rows is a power of two.
pub fn hadamard(exec: &Exec, inputs: Source, output: ViewMut) -> Result<()> {
    Path::Hadamard.note();
    let len = output.shape()[0];
    let scale = (len as f32).sqrt().recip();
    exec.map_rows(output, [inputs], len.ilog2() as usize + 1, |_, [x], y| {
        vectorized! {
            y.iter_mut().zip(x).for_each(|(y, x)| *y = x * scale);
            // Narrow butterflies are unrolled, as their loops would be too short to vectorize.
            let (eights, _) = y.as_chunks_mut::<8>();
            let narrow = if eights.is_empty() { 0 } else { 3 };
            for eight in eights {
                for half in [1, 2, 4] {
                    *eight = std::array::from_fn(|i| eight[i ^ half] + if i & half == 0 { eight[i] } else { -eight[i] });
                }
            }
            for level in narrow..len.ilog2() {
                for pair in y.chunks_exact_mut(2 << level) {
                    let (low, high) = pair.split_at_mut(1 << level);
                    low.iter_mut().zip(high).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
                }
            }
        }
        Ok(())
    })
}
