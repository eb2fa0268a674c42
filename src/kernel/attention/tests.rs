use fastrand::Rng;

use super::*;
use crate::dtype::Type;
use crate::kernel::Dense;
use crate::kernel::team::Replay;
use crate::simd::Level;
use crate::tensor::Shape;

fn filled(dtype: Type, shape: Shape, mut value: impl FnMut(usize, Row) -> f32) -> Dense<'static> {
    let mut tensor = Dense::temporary(dtype, shape).unwrap();
    for row in tensor.view().raw().rows(0..tensor.view().layout.rows()) {
        let values: Vec<_> = (0..shape[0]).map(|index| value(index, row)).collect();
        tensor.view_mut().write(row, 0, &values).unwrap();
    }
    tensor
}

#[test]
fn tuned_attention_matches_the_reference_and_keeps_its_bits() {
    let mut random = Rng::with_seed(5);
    for round in 0..168 {
        let dtype = [Type::F16, Type::F32, Type::BF16, Type::Q8_0, Type::Q4_0, Type::Q5_1][random.usize(..6)];
        let [width, value_width] =
            [(); 2].map(|()| [16usize, 32, 40, 80, 128][random.usize(..5)].next_multiple_of(dtype.block_len()));
        let (queries, keys) = ([1, 1, 2, 5, 9, 21, 1][round % 7], random.usize(1..[40, 200, 600][round % 3]));
        let (key_heads, served, batches) = (random.usize(1..3), random.usize(1..5), 1 + round % 4 / 3);
        let (heads, value_heads) = (key_heads * served, if round % 11 == 0 { 1 } else { key_heads });
        let (masked, listed) = (round % 6 > 0, round % 6 == 5);

        // The mask is causal, has a hole, hides everything from one query, and hides one key that holds NaN.
        let (hole, spoiled) = (random.usize(..keys)..random.usize(..keys), random.usize(..2 * keys));
        let mask = filled(Type::F16, [keys, queries + 1, 1, batches], |key, [query, ..]| match () {
            () if key + 9 * queries > keys + 9 * query + 8 || hole.contains(&key) || key == spoiled || query == 7 => {
                f32::NEG_INFINITY
            }
            () if round % 2 == 0 => random.f32(),
            () => 0.0,
        });
        let mut cache = |width, heads| {
            filled(dtype, [width, heads, keys, if listed { 1 } else { batches }], |_, [_, key, _]| {
                if masked && !listed && key == spoiled && !dtype.is_quantized() { f32::NAN } else { random.f32() - 0.5 }
            })
        };
        let (k, v) = (cache(width, key_heads), cache(value_width, value_heads));
        // Queries that BF16 can hold show that nothing else is rounded to it.
        let has_exact_queries = dtype == Type::BF16 && round % 2 == 1;
        let q = filled(Type::F32, [width, queries, heads, batches], |_, _| match 8.0 * random.f32() - 4.0 {
            value if has_exact_queries => half::bf16::from_f32(value).to_f32(),
            value => value,
        });
        let sinks: Vec<_> = (0..heads).map(|_| 4.0 * random.f32()).collect();
        let kv_rows: Vec<_> = (0..keys * batches).map(|_| random.i32(-3..keys as i32)).collect();

        let run = |exec: Exec| {
            let shape = [value_width, heads, queries, batches];
            let mut output = vec![f32::NAN; shape.iter().product()];
            let problem = Attention {
                queries: q.view(),
                keys: k.view().reordered([0, 2, 1, 3]),
                values: v.view().reordered([0, 2, 1, 3]),
                mask: masked.then(|| mask.view()),
                sinks: (round % 4 == 1).then_some(&sinks),
                kv_rows: listed.then_some(&kv_rows),
                scale: 0.5,
                max_bias: if masked && round % 8 == 2 { 8.0 } else { 0.0 },
                softcap: if round % 9 == 4 { 2.0 } else { 0.0 },
            };
            attend(&exec, &problem, ViewMut::over(&mut output, shape)).unwrap();
            output
        };
        let layouts =
            [q.view(), k.view().reordered([0, 2, 1, 3]), v.view().reordered([0, 2, 1, 3])].map(|view| view.layout);
        let expected = run(Exec::serial(true));
        for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
            let bound = match rounding(layouts, level) {
                Some(Rounding::Bf16) if !has_exact_queries => 1e-2,
                Some(Rounding::Halves) => 1e-4,
                _ => 1e-5,
            };
            let found = run(Exec::serial(false).at_level(level));
            for (found, expected) in found.iter().zip(&expected) {
                assert!((found - expected).abs() < bound, "round {round} at {level:?}: {found} for {expected}");
            }
            assert!(run(Exec::exactly(3, false).at_level(level)) == found, "round {round} at {level:?}");
            let replay = Replay::new(64);
            assert!(run(Exec::serial(false).replayed_by(Some(&replay)).at_level(level)) == found, "round {round}");
        }
    }
}

/// Tiled attention of 32 queries over Q8_0 keys and values, from the reference path and from each level.
fn over_blocks(
    query: impl Fn(usize) -> f32,
    cached: impl Fn(usize, usize) -> f32,
    hidden_key: Option<usize>,
    mut compare: impl FnMut(Level, &[f32], &[f32]),
) {
    let (width, queries, keys, mut random) = (64, 32, 70, Rng::with_seed(6));
    let q = filled(Type::F32, [width, queries, 1, 1], |index, _| query(index) * (random.f32() - 0.5));
    let cache = filled(Type::Q8_0, [width, keys, 1, 1], |index, [key, ..]| cached(index, key) * (random.f32() - 0.5));
    let bias = |key| if Some(key) == hidden_key { f32::NEG_INFINITY } else { 0.0 };
    let mask = filled(Type::F16, [keys, queries, 1, 1], |key, _| bias(key));
    let problem = Attention {
        queries: q.view(),
        keys: cache.view(),
        values: cache.view(),
        mask: Some(mask.view()),
        sinks: None,
        kv_rows: None,
        scale: 1.0,
        max_bias: 0.0,
        softcap: 0.0,
    };
    let run = |exec: Exec| {
        let mut output = vec![0.0; width * queries];
        attend(&exec, &problem, ViewMut::over(&mut output, [width, 1, queries, 1])).unwrap();
        output
    };
    let expected = run(Exec::serial(true));
    for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
        compare(level, &run(Exec::serial(false).at_level(level)), &expected);
    }
}

#[test]
fn small_blocks_keep_their_precision_beside_large_ones_and_beside_hidden_keys() {
    let size = |index: usize| if index % 64 < 32 { 1e3 } else { 1e-2 };
    // The second is too large for the scale of a block, which becomes infinite.
    for outlier in [1e6, 1e9] {
        let cached = |index, key| if key == 5 { outlier } else { size(index) };
        over_blocks(
            |index| size(index).recip(),
            cached,
            Some(5),
            |level, found, expected| {
                for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
                    assert!((found - expected).abs() < 2e-5 * size(index), "{level:?}: {found} for {expected}");
                }
            },
        );
    }
}

#[test]
fn a_query_that_is_not_finite_shows_over_a_quantized_cache() {
    for bad in [f32::NAN, f32::INFINITY] {
        over_blocks(
            |index| if index == 40 { bad } else { 1.0 },
            |_, _| 1.0,
            None,
            |level, found, _| {
                assert!(found.iter().all(|value| value.is_nan()), "{bad} at {level:?}");
            },
        );
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn no_rounding_mode_overflows_a_rounded_query_or_weight() {
    use crate::sys::float_mode;
    let usual = float_mode::current();
    // Bits 13 and 14 of MXCSR: downward, upward and toward zero.
    for mode in 1..4 {
        float_mode::adopt(usual | mode << 13);
        over_blocks(
            |_| 3.0,
            |_, _| 1.0,
            None,
            |level, found, expected| {
                let is_close = |(found, expected): (&f32, &f32)| (found - expected).abs() < 1e-3;
                assert!(found.iter().zip(expected).all(is_close), "mode {mode} at {level:?}");
            },
        );
    }
    float_mode::adopt(usual);
}
