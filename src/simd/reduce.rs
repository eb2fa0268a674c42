//! Sums and maxima in a fixed order, so that they vectorize and give the same bits at every SIMD level.
//!
//! These are for use inside `vectorized!`.

/// Independent partial results: enough to hide the latency of an addition.
const PARTIALS: usize = 32;
/// Terms that are summed in `f32` before moving to `f64`, which keeps the error independent of the length.
const RUN: usize = 32 * PARTIALS;

/// The sum of `term(a[i], b[i])`.
#[inline(always)]
pub fn sum_pairs(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f64 {
    assert_eq!(a.len(), b.len());
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<PARTIALS>(), b.as_chunks::<PARTIALS>());
    let mut total = 0.0;
    for (a, b) in a.chunks(RUN / PARTIALS).zip(b.chunks(RUN / PARTIALS)) {
        let mut partials = [0.0; PARTIALS];
        for (a, b) in a.iter().zip(b) {
            for i in 0..PARTIALS {
                partials[i] += term(a[i], b[i]);
            }
        }
        total += f64::from(fold(partials, |x, y| x + y));
    }
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        total += f64::from(term(a, b));
    }
    total
}

/// The sum of `term(x[i])`.
#[inline(always)]
pub fn sum(x: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    sum_pairs(x, x, |x, _| term(x))
}

#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f64 {
    sum_pairs(a, b, |a, b| a * b)
}

/// The sum of `term(a[i], b[i])`, all in `f64`: slower than [`sum_pairs`], but terms may cancel or be of any size.
#[inline(always)]
pub fn wide_sum_pairs(a: &[f32], b: &[f32], term: impl Fn(f64, f64) -> f64) -> f64 {
    const WIDE_PARTIALS: usize = PARTIALS / 2;
    assert_eq!(a.len(), b.len());
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<WIDE_PARTIALS>(), b.as_chunks::<WIDE_PARTIALS>());
    let mut total = 0.0;
    if !a.is_empty() {
        let mut partials = [0.0; WIDE_PARTIALS];
        for (a, b) in a.iter().zip(b) {
            for i in 0..WIDE_PARTIALS {
                partials[i] += term(a[i].into(), b[i].into());
            }
        }
        let partials = std::hint::black_box(partials);
        let column = |i: usize| (partials[i] + partials[i + 4]) + (partials[i + 8] + partials[i + 12]);
        total = (column(0) + column(2)) + (column(1) + column(3));
    }
    a_rest.iter().zip(b_rest).fold(total, |total, (&a, &b)| total + term(a.into(), b.into()))
}

/// The sum of `term(x[i])`, all in `f64`.
#[inline(always)]
pub fn wide_sum(x: &[f32], term: impl Fn(f64) -> f64) -> f64 {
    wide_sum_pairs(x, x, |x, _| term(x))
}

/// The largest `term(x[i])`, skipping NaN; minus infinity when there is none.
#[inline(always)]
pub fn max(x: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let larger = |best: f32, x: f32| if x > best { x } else { best };
    let (x, rest) = x.as_chunks::<PARTIALS>();
    let mut partials = [f32::NEG_INFINITY; PARTIALS];
    for x in x {
        for i in 0..PARTIALS {
            partials[i] = larger(partials[i], term(x[i]));
        }
    }
    rest.iter().fold(fold(partials, larger), |best, &x| larger(best, term(x)))
}

#[inline(always)]
fn fold(partials: [f32; PARTIALS], combine: impl Fn(f32, f32) -> f32) -> f32 {
    // Without `black_box`, the compiler would see the scalar steps below and vectorize the caller's loop as narrowly.
    let partials = std::hint::black_box(partials);
    let mut eight = [0.0; 8];
    for i in 0..8 {
        eight[i] = combine(combine(partials[i], partials[i + 8]), combine(partials[i + 16], partials[i + 24]));
    }
    let pair = |i: usize| combine(eight[i], eight[i + 4]);
    combine(combine(pair(0), pair(2)), combine(pair(1), pair(3)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_sums_stay_accurate_and_maxima_skip_nan() {
        let mut values = vec![0.1f32; 1_000_003];
        let exact = f64::from(0.1f32) * values.len() as f64;
        assert!((vectorized!(sum(&values, |x| x)) / exact - 1.0).abs() < 1e-6);
        (values[5], values[77], values[1_000_002]) = (f32::NAN, 3.0, -4.0);
        assert_eq!(vectorized!((max(&values, |x| x), max(&values, f32::abs))), (3.0, 4.0));
    }
}
