//! The three transforms of Winograd's F(4, 3) along one dimension. Four outputs of three taps take six products.
//!
//! They evaluate polynomials at 0, ±[`A`], ±[`B`] and infinity. These points err several times less than the usual ±1
//! and ±2. The kernel's transform is run most often, so its divisors are left to that of the sums.

use crate::simd::vector::Vector;

const A: f64 = 0.625;
const B: f64 = 1.5;
const AA: f64 = A * A;
const BB: f64 = B * B;

/// `factor * x + term`
#[inline(always)]
fn scaled_plus<V: Vector>(factor: f64, x: V, term: V) -> V {
    x.mul_add_floats(V::splat_float(factor as f32), term)
}

#[inline(always)]
pub fn of_weights<V: Vector>([g0, g1, g2]: [V; 3]) -> [V; 6] {
    let (a, b) = (scaled_plus(AA, g2, g0), scaled_plus(BB, g2, g0));
    [g0, scaled_plus(A, g1, a), scaled_plus(-A, g1, a), scaled_plus(B, g1, b), scaled_plus(-B, g1, b), g2]
}

#[inline(always)]
pub fn of_inputs<V: Vector>([d0, d1, d2, d3, d4, d5]: [V; 6]) -> [V; 6] {
    let (even_a, odd_a) = (scaled_plus(-BB, d2, d4), scaled_plus(-BB, d1, d3));
    let (even_b, odd_b) = (scaled_plus(-AA, d2, d4), scaled_plus(-AA, d1, d3));
    [
        scaled_plus(AA * BB, d0, scaled_plus(-AA - BB, d2, d4)),
        scaled_plus(A, odd_a, even_a),
        scaled_plus(-A, odd_a, even_a),
        scaled_plus(B, odd_b, even_b),
        scaled_plus(-B, odd_b, even_b),
        scaled_plus(AA * BB, d1, scaled_plus(-AA - BB, d3, d5)),
    ]
}

#[inline(always)]
pub fn of_sums<V: Vector>([m0, m1, m2, m3, m4, m5]: [V; 6]) -> [V; 4] {
    const OF_A: f64 = 1.0 / (2.0 * AA * (AA - BB));
    const OF_B: f64 = 1.0 / (2.0 * BB * (BB - AA));
    let scaled = inlined!(|factor: f64, x: V| x.mul_floats(V::splat_float(factor as f32)));
    let (even_a, odd_a, even_b, odd_b) = (m1.add_floats(m2), m1.sub_floats(m2), m3.add_floats(m4), m3.sub_floats(m4));
    [
        scaled_plus(OF_A, even_a, scaled_plus(OF_B, even_b, scaled(1.0 / (AA * BB), m0))),
        scaled_plus(OF_A * A, odd_a, scaled(OF_B * B, odd_b)),
        scaled_plus(OF_A * AA, even_a, scaled(OF_B * BB, even_b)),
        scaled_plus(OF_A * AA * A, odd_a, scaled_plus(OF_B * BB * B, odd_b, m5)),
    ]
}

/// Applies `transform` to the columns of a square of `N` by `N`, and then to the rows.
#[inline(always)]
pub fn both_ways<V: Vector, const N: usize, const M: usize>(
    transform: impl Fn([V; N]) -> [V; M],
    read: impl Fn(usize, usize) -> V,
    mut write: impl FnMut(usize, usize, V),
) {
    let mut halfway = [[std::mem::MaybeUninit::<V>::uninit(); N]; M];
    for x in 0..N {
        let mut column = [V::zero(); N];
        for y in 0..N {
            column[y] = read(x, y);
        }
        let column = transform(column);
        for y in 0..M {
            halfway[y][x].write(column[y]);
        }
    }
    for y in 0..M {
        // SAFETY: every column has been written.
        let row = transform(unsafe { halfway[y].as_ptr().cast::<[V; N]>().read() });
        for x in 0..M {
            write(x, y, row[x]);
        }
    }
}
