//! Passes over a small row-major matrix that stays in L1, such as a recurrent state. For use inside `vectorized!`.

use std::array::from_fn;

/// Partial sums of each dot product. The number is the same at every SIMD level, so the bits are too.
const CHUNK: usize = 8;
/// Rows that are handled together, to share loads and to hide the latency of their sums.
const GROUP: usize = 4;
/// Columns whose sums stay in registers during a pass down the rows.
const WIDEST_PASS: usize = 4 * CHUNK;

/// Neighbouring columns, as a plain array that the compiler keeps in a register.
type Chunk = [f32; CHUNK];

/// What multiplies a row: one number, or one for each column.
pub trait Factor: Copy {
    /// The first `len` columns. Knowing the length lets the compiler drop the bounds checks.
    fn cut(self, len: usize) -> Self;
    fn chunk(self, chunk: usize) -> Chunk;
    fn at(self, column: usize) -> f32;
}

impl Factor for f32 {
    #[inline(always)]
    fn cut(self, _: usize) -> Self {
        self
    }

    #[inline(always)]
    fn chunk(self, _: usize) -> Chunk {
        [self; CHUNK]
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
    fn chunk(self, chunk: usize) -> Chunk {
        self.as_chunks().0[chunk]
    }

    #[inline(always)]
    fn at(self, column: usize) -> f32 {
        self[column]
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

#[inline(always)]
fn totals<const R: usize>(sums: [Chunk; R]) -> [f32; R] {
    /// Were the rows adjacent in memory, the compiler would put two into each AVX-512 register, which is slower.
    #[derive(Clone, Copy)]
    #[repr(align(64))]
    struct Padded(Chunk);
    // Without `black_box`, the compiler would see the scalar steps below and vectorize the caller's loop as narrowly.
    let (sums, mut totals) = (std::hint::black_box(from_fn::<_, R, _>(|row| Padded(sums[row]))), [0.0; R]);
    for (total, Padded(s)) in totals.iter_mut().zip(sums) {
        *total = ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
    }
    totals
}

/// `out[row] = matrix[row] · vector`
#[inline(always)]
pub fn project(matrix: &[f32], vector: &[f32], out: &mut [f32]) {
    let (groups, rest) = out.as_chunks_mut::<GROUP>();
    for (group, out) in groups.iter_mut().enumerate() {
        *out = project_rows(matrix, group * GROUP, vector);
    }
    for (row, out) in (groups.len() * GROUP..).zip(rest) {
        [*out] = project_rows(matrix, row, vector);
    }
}

#[inline(always)]
fn project_rows<const R: usize>(matrix: &[f32], first: usize, vector: &[f32]) -> [f32; R] {
    let len = vector.len();
    let rows: [_; R] = from_fn(|row| &matrix[(first + row) * len..][..len]);
    let mut sums = [[0.0; CHUNK]; R];
    for chunk in 0..len / CHUNK {
        for row in 0..R {
            sums[row] = mul_add(rows[row].chunk(chunk), vector.chunk(chunk), sums[row]);
        }
    }
    let mut totals = totals(sums);
    for column in len / CHUNK * CHUNK..len {
        for row in 0..R {
            totals[row] = rows[row][column].mul_add(vector[column], totals[row]);
        }
    }
    totals
}

/// The outer product that adds `down[row] * across[column]` to each element.
#[derive(Clone, Copy)]
pub struct Outer<'a> {
    pub down: &'a [f32],
    pub across: &'a [f32],
}

/// Multiplies each row by `decay(row)`, adds the outer products, and then does [`project`] in the same pass.
#[inline(always)]
pub fn update_and_project<F: Factor, const N: usize>(
    matrix: &mut [f32],
    decay: impl Fn(usize) -> F + Copy,
    terms: [Outer; N],
    vector: &[f32],
    out: &mut [f32],
) {
    let (groups, rest) = out.as_chunks_mut::<GROUP>();
    for (group, out) in groups.iter_mut().enumerate() {
        *out = update_rows(matrix, group * GROUP, decay, terms, vector);
    }
    for (row, out) in (groups.len() * GROUP..).zip(rest) {
        [*out] = update_rows(matrix, row, decay, terms, vector);
    }
}

#[inline(always)]
fn update_rows<F: Factor, const N: usize, const R: usize>(
    matrix: &mut [f32],
    first: usize,
    decay: impl Fn(usize) -> F,
    terms: [Outer; N],
    vector: &[f32],
) -> [f32; R] {
    let len = vector.len();
    let mut rest = &mut matrix[first * len..];
    let rows: [_; R] = from_fn(|_| {
        let row;
        (row, rest) = std::mem::take(&mut rest).split_at_mut(len);
        row
    });
    let decays: [_; R] = from_fn(|row| decay(first + row).cut(len));
    let across: [_; N] = from_fn(|term| &terms[term].across[..len]);
    let down: [[f32; R]; N] = from_fn(|term| from_fn(|row| terms[term].down[first + row]));

    let mut sums = [[0.0; CHUNK]; R];
    for chunk in 0..len / CHUNK {
        let (across, vector): ([_; N], _) = (from_fn(|term| across[term].chunk(chunk)), vector.chunk(chunk));
        for row in 0..R {
            let cell = &mut rows[row].as_chunks_mut().0[chunk];
            let mut value = mul(*cell, decays[row].chunk(chunk));
            for term in 0..N {
                value = mul_add([down[term][row]; CHUNK], across[term], value);
            }
            (*cell, sums[row]) = (value, mul_add(value, vector, sums[row]));
        }
    }
    let mut totals = totals(sums);
    for column in len / CHUNK * CHUNK..len {
        for row in 0..R {
            let mut value = rows[row][column] * decays[row].at(column);
            for term in 0..N {
                value = down[term][row].mul_add(across[term][column], value);
            }
            (rows[row][column], totals[row]) = (value, value.mul_add(vector[column], totals[row]));
        }
    }
    totals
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

/// Adds `Σ weights[row] · matrix[row]` to `out`, which is as long as a row.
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

/// [`add_rows`], and in the same pass multiplies each row by `decay[row]` and adds the outer product.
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

            let (mut matrix, mut out, mut again) = (start.clone(), vec![0.0; rows], vec![0.0; rows]);
            vectorized!(update_and_project(&mut matrix, |row| decay[row], [term], &vector, &mut out));
            vectorized!(project(&matrix, &vector, &mut again));
            assert_eq!((&matrix, &out, &again), (&updated, &dots, &dots));

            let (mut matrix, mut out, mut again) = (start.clone(), vec![0.0; len], vec![0.0; len]);
            vectorized!(add_rows(&matrix, &down, &mut again));
            vectorized!(add_rows_and_update(&mut matrix, &down, &mut out, &decay, term));
            assert_eq!((&matrix, &out, &again), (&updated, &mixed, &mixed));
        }
    }
}
