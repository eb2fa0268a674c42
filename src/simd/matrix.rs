//! Passes over a small row-major matrix that stays in L1, such as a recurrent state.

use std::array::from_fn;
use std::ops::Range;

use super::vector::{self, LANES, Selector, Vector};

/// Rows that are handled together, to share loads and to hide the latency of their sums.
const GROUP: usize = 4;
/// Columns whose sums stay in registers during a pass down the rows: in a narrow pass, and in a wide one.
const CHUNK: usize = 8;
const WIDEST_PASS: usize = 4 * CHUNK;

/// What multiplies a row: one number, or one for each column.
pub trait Factor: Copy {
    /// The first `len` columns. Knowing the length lets the compiler drop the bounds checks.
    fn cut(self, len: usize) -> Self;
    fn vector<V: Vector>(self, index: usize) -> V;
    fn at(self, column: usize) -> f32;
}

impl Factor for f32 {
    #[inline(always)]
    fn cut(self, _: usize) -> Self {
        self
    }

    #[inline(always)]
    fn vector<V: Vector>(self, _: usize) -> V {
        V::splat_float(self)
    }

    #[inline(always)]
    fn at(self, _: usize) -> f32 {
        self
    }
}

impl Factor for &[f32] {
    #[inline(always)]
    fn cut(self, len: usize) -> Self {
        &self[..len]
    }

    #[inline(always)]
    fn vector<V: Vector>(self, index: usize) -> V {
        V::from_floats(&self.as_chunks().0[index])
    }

    #[inline(always)]
    fn at(self, column: usize) -> f32 {
        self[column]
    }
}

/// Work that gives a number for each row.
trait RowPass {
    /// The numbers of `R` rows from `first` on, and then any others.
    fn rows<V: Vector, const R: usize>(&mut self, first: usize) -> [f32; GROUP];
}

/// Fills a slice from a pass. A row's number does not depend on which rows share its group.
struct Fill<'a, P>(&'a mut [f32], P);

impl<P: RowPass> Selector for Fill<'_, P> {
    type Output = ();

    fn with<V: Vector>(self) {
        V::enter(
            #[inline(always)]
            move || {
                let Self(out, mut pass) = self;
                let (groups, rest) = out.as_chunks_mut::<GROUP>();
                for (group, out) in groups.iter_mut().enumerate() {
                    *out = pass.rows::<V, GROUP>(group * GROUP);
                }
                for (row, out) in (groups.len() * GROUP..).zip(rest) {
                    *out = pass.rows::<V, 1>(row)[0];
                }
            },
        )
    }
}

/// `out[row] = matrix[row] · vector`
pub fn project(matrix: &[f32], vector: &[f32], out: &mut [f32]) {
    vector::run(Fill(out, Projection { matrix, vector }))
}

struct Projection<'a> {
    matrix: &'a [f32],
    vector: &'a [f32],
}

impl RowPass for Projection<'_> {
    #[inline(always)]
    fn rows<V: Vector, const R: usize>(&mut self, first: usize) -> [f32; GROUP] {
        let (matrix, vector, len) = (self.matrix, self.vector, self.vector.len());
        let rows: [_; R] = from_fn(|row| &matrix[(first + row) * len..][..len]);
        let mut sums = [V::zero(); GROUP];
        for index in 0..len / LANES {
            for row in 0..R {
                sums[row] = rows[row].vector::<V>(index).mul_add_floats(vector.vector(index), sums[row]);
            }
        }
        let mut totals = V::sum_each(sums);
        for column in len / LANES * LANES..len {
            for row in 0..R {
                totals[row] = rows[row][column].mul_add(vector[column], totals[row]);
            }
        }
        totals
    }
}

/// The outer product that adds `down[row] * across[column]` to each element.
#[derive(Clone, Copy)]
pub struct Outer<'a> {
    pub down: &'a [f32],
    pub across: &'a [f32],
}

/// A matrix that a pass updates. Its first update reads it from elsewhere: a copy would take as long as the pass.
pub struct State<'a> {
    /// The values, until they have been moved.
    pub elsewhere: Option<&'a [f32]>,
    pub home: &'a mut [f32],
}

impl<'a> State<'a> {
    pub fn values(&self) -> &[f32] {
        self.elsewhere.unwrap_or(self.home)
    }

    /// Moves the values home, for work in place.
    pub fn settled(self) -> &'a mut [f32] {
        if let Some(values) = self.elsewhere {
            self.home.copy_from_slice(values);
        }
        self.home
    }
}

/// Multiplies each row by `decay(row)`, adds the outer products, and then does [`project`] in the same pass.
pub fn update_and_project<F: Factor, const N: usize>(
    State { elsewhere, home: matrix }: State,
    decay: impl Fn(usize) -> F,
    terms: [Outer; N],
    vector: &[f32],
    out: &mut [f32],
) {
    match elsewhere {
        Some(source) => vector::run(Fill(out, Update::<_, N, true> { source, matrix, decay, terms, vector })),
        None => vector::run(Fill(out, Update::<_, N, false> { source: &[], matrix, decay, terms, vector })),
    }
}

struct Update<'a, D, const N: usize, const MOVES: bool> {
    /// The old values if `MOVES`. Otherwise they are in `matrix`.
    source: &'a [f32],
    matrix: &'a mut [f32],
    decay: D,
    terms: [Outer<'a>; N],
    vector: &'a [f32],
}

impl<F: Factor, D: Fn(usize) -> F, const N: usize, const MOVES: bool> RowPass for Update<'_, D, N, MOVES> {
    #[inline(always)]
    fn rows<V: Vector, const R: usize>(&mut self, first: usize) -> [f32; GROUP] {
        let (terms, vector, len) = (self.terms, self.vector, self.vector.len());
        let mut rest = &mut self.matrix[first * len..];
        let rows: [_; R] = from_fn(|_| {
            let row;
            (row, rest) = std::mem::take(&mut rest).split_at_mut(len);
            row
        });
        let source = self.source;
        let sources: [_; R] = from_fn(|row| if MOVES { &source[(first + row) * len..][..len] } else { source });
        let decays: [_; R] = from_fn(|row| (self.decay)(first + row).cut(len));
        let across: [_; N] = from_fn(|term| &terms[term].across[..len]);
        let down: [[f32; R]; N] = from_fn(|term| *terms[term].down[first..].first_chunk().expect("one for each row"));

        let mut sums = [V::zero(); GROUP];
        let mut advance = inlined!(|own: Range<usize>| {
            for index in 0..len / LANES {
                let (mut shared, projected) = ([V::zero(); N], vector.vector(index));
                for term in 0..N {
                    shared[term] = across[term].vector(index);
                }
                for row in own.clone() {
                    let cell = &mut rows[row].as_chunks_mut().0[index];
                    let old = if MOVES { sources[row].vector(index) } else { V::from_floats(cell) };
                    let mut value = old.mul_floats(decays[row].vector(index));
                    for term in 0..N {
                        value = V::splat_float(down[term][row]).mul_add_floats(shared[term], value);
                    }
                    (*cell, sums[row]) = (value.floats(), value.mul_add_floats(projected, sums[row]));
                }
            }
        });
        // Few registers hold the sums and the terms of only two rows.
        let together = if V::MANY_REGISTERS { R } else { R.min(2) };
        advance(0..together);
        advance(together..R);
        let mut totals = V::sum_each(sums);
        for column in len / LANES * LANES..len {
            for row in 0..R {
                let old = if MOVES { sources[row][column] } else { rows[row][column] };
                let mut value = old * decays[row].at(column);
                for term in 0..N {
                    value = down[term][row].mul_add(across[term][column], value);
                }
                (rows[row][column], totals[row]) = (value, value.mul_add(vector[column], totals[row]));
            }
        }
        totals
    }
}

#[inline(always)]
fn mul_add<const W: usize>(a: [f32; W], b: [f32; W], mut sum: [f32; W]) -> [f32; W] {
    for i in 0..W {
        sum[i] = a[i].mul_add(b[i], sum[i]);
    }
    sum
}

#[inline(always)]
fn mul<const W: usize>(mut a: [f32; W], b: [f32; W]) -> [f32; W] {
    for i in 0..W {
        a[i] *= b[i];
    }
    a
}

/// Calls `$pass::<WIDTH>(first column, ..)` on ranges of columns that cover all `$len` columns.
macro_rules! in_passes {
    ($len:expr, $pass:ident($($argument:expr),+)) => {{
        let (len, mut start) = ($len, 0);
        while start < len {
            start += match len - start {
                WIDEST_PASS.. => $pass::<WIDEST_PASS>(start, $($argument),+),
                CHUNK.. => $pass::<CHUNK>(start, $($argument),+),
                _ => $pass::<1>(start, $($argument),+),
            };
        }
    }};
}

#[inline(always)]
fn columns_at<const W: usize>(values: &[f32], start: usize) -> [f32; W] {
    *values[start..].first_chunk().expect("the columns lie in the row")
}

/// Adds `Σ weights[row] · matrix[row]` to `out`, which is as long as a row. For use inside `vectorized!`.
#[inline(always)]
pub fn add_rows(matrix: &[f32], weights: &[f32], out: &mut [f32]) {
    in_passes!(out.len(), add_rows_pass(matrix, weights, out))
}

#[inline(always)]
fn add_rows_pass<const W: usize>(start: usize, matrix: &[f32], weights: &[f32], out: &mut [f32]) -> usize {
    let mut sums = columns_at::<W>(out, start);
    for (row, &weight) in weights.iter().enumerate() {
        sums = mul_add(columns_at(matrix, row * out.len() + start), [weight; W], sums);
    }
    out[start..][..W].copy_from_slice(&sums);
    W
}

/// [`add_rows`], and in the same pass multiplies each row by `decay[row]` and adds the outer product. For use inside
/// `vectorized!`.
#[inline(always)]
pub fn add_rows_and_update(matrix: &mut [f32], weights: &[f32], out: &mut [f32], decay: &[f32], term: Outer) {
    in_passes!(out.len(), update_pass(matrix, weights, out, decay, term))
}

#[inline(always)]
fn update_pass<const W: usize>(
    start: usize,
    matrix: &mut [f32],
    weights: &[f32],
    out: &mut [f32],
    decay: &[f32],
    term: Outer,
) -> usize {
    let (mut sums, across) = (columns_at::<W>(out, start), columns_at::<W>(term.across, start));
    for (((row, &weight), &decay), &down) in matrix.chunks_exact_mut(out.len()).zip(weights).zip(decay).zip(term.down) {
        let old = columns_at::<W>(row, start);
        sums = mul_add(old, [weight; W], sums);
        row[start..][..W].copy_from_slice(&mul_add([down; W], across, mul(old, [decay; W])));
    }
    out[start..][..W].copy_from_slice(&sums);
    W
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Small integers keep every sum exact.
    #[test]
    fn passes_agree_with_their_formulas_at_every_size() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (rows, len) in [(1, 1), (4, 8), (7, 19), (9, 75), (3, 0)] {
            let mut draw = |len: usize| (0..len).map(|_| rng.i32(-4..5) as f32).collect::<Vec<_>>();
            let (start, down, decay, across, vector) = (draw(rows * len), draw(rows), draw(rows), draw(len), draw(len));
            let term = Outer { down: &down, across: &across };
            let updated: Vec<_> =
                (0..rows * len).map(|i| start[i] * decay[i / len] + down[i / len] * across[i % len]).collect();
            let dots: Vec<f32> = (0..rows).map(|r| (0..len).map(|c| updated[r * len + c] * vector[c]).sum()).collect();
            let mixed: Vec<f32> = (0..len).map(|c| (0..rows).map(|r| start[r * len + c] * down[r]).sum()).collect();

            for (elsewhere, mut matrix) in [(None, start.clone()), (Some(&start[..]), vec![f32::NAN; start.len()])] {
                let (mut out, mut again) = (vec![0.0; rows], vec![0.0; rows]);
                update_and_project(State { elsewhere, home: &mut matrix }, |row| decay[row], [term], &vector, &mut out);
                project(&matrix, &vector, &mut again);
                assert_eq!((&matrix, &out, &again), (&updated, &dots, &dots));
            }

            let (mut matrix, mut out, mut again) = (start.clone(), vec![0.0; len], vec![0.0; len]);
            vectorized!(add_rows(&matrix, &down, &mut again));
            vectorized!(add_rows_and_update(&mut matrix, &down, &mut out, &decay, term));
            assert_eq!((&matrix, &out, &again), (&updated, &mixed, &mixed));
        }
    }
}
