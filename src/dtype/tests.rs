//! Properties of every format. `conformance/formats.py` compares the bytes with upstream's.

use super::blocks::BlockQ4_0;
use super::*;
use crate::simd::Level;

const LEN: usize = 1024;

fn quantized_types() -> impl Iterator<Item = Type> {
    Type::ALL.iter().copied().filter(|dtype| dtype.is_quantized())
}

fn is_searched(dtype: Type) -> bool {
    Codec::of(dtype).search.is_some()
}

/// Roughly normal, with unit variance.
fn bell(seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..LEN).map(|_| (0..12).map(|_| random.f32()).sum::<f32>() - 6.0).collect()
}

fn quantized(dtype: Type, values: &[f32], importance: Option<&[f32]>) -> Vec<u8> {
    let mut bytes = vec![0xa5; dtype.row_bytes(values.len())];
    dtype.quantize(values, values.len(), importance, &mut bytes).unwrap();
    bytes
}

fn decoded(dtype: Type, bytes: &[u8]) -> Vec<f32> {
    let mut values = vec![f32::NAN; bytes.len() / dtype.block_bytes() * dtype.block_len()];
    dtype.decoder().unwrap()(bytes, &mut values);
    values
}

fn relative_error(dtype: Type, values: &[f32], bytes: &[u8], weights: &[f32]) -> f32 {
    let back = decoded(dtype, bytes);
    let sum = |term: &dyn Fn(usize) -> f32| (0..values.len()).map(|i| weights[i] * term(i).powi(2)).sum::<f32>();
    (sum(&|i| values[i] - back[i]) / sum(&|i| values[i])).sqrt()
}

#[test]
fn the_error_is_what_the_bits_allow() {
    let (values, even) = (bell(1), [1.0; LEN]);
    for dtype in quantized_types() {
        let bits = (8 * dtype.block_bytes()) as f32 / dtype.block_len() as f32;
        // No code does better on normal values than 2^-bits. The ternary types are not meant for such values.
        let slack = match dtype {
            Type::TQ1_0 | Type::TQ2_0 | Type::Q2_0 | Type::Q8_1 | Type::Q8_K => 4.6,
            _ if is_searched(dtype) && dtype.block_len() == 256 => 1.9,
            _ => 2.6,
        };
        for importance in [None, Some(&even[..])].into_iter().skip(dtype.needs_importance().into()) {
            let error = relative_error(dtype, &values, &quantized(dtype, &values, importance), &even);
            assert!(error < slack * (-bits).exp2(), "{dtype}: {error} at {bits} bits");
        }
    }
}

#[test]
fn every_level_gives_the_same_bytes_and_values() {
    let mut values = bell(1);
    values[256..512].iter_mut().for_each(|x| *x = (4.0 * *x).round() / 4.0);
    values[512..544].fill(-0.0);
    (values[800], values[900], values[1000]) = (f32::NAN, f32::INFINITY, 1e-42);
    let importance: Vec<f32> = bell(2).iter().map(|x| x.exp()).collect();
    let mut random = fastrand::Rng::with_seed(3);
    for &dtype in Type::ALL {
        let noise: Vec<u8> = (0..dtype.row_bytes(LEN)).map(|_| random.u8(..)).collect();
        let mut first = None;
        Level::with_each_active(|level| {
            let mut rows = vec![noise.clone(), quantized(dtype, &values, Some(&importance))];
            for encode in dtype.encoder().into_iter().chain(dtype.reference_encoder()) {
                rows.push(noise.clone());
                encode(&values, rows.last_mut().unwrap());
            }
            // Which of two NaN operands comes through is up to the compiler, so the bytes of those blocks may differ.
            let bits = |x: f32| if x.is_nan() { u32::MAX } else { x.to_bits() };
            let back: Vec<u32> = rows.iter().flat_map(|row| decoded(dtype, row)).map(bits).collect();
            rows.iter_mut().for_each(|row| row.truncate(dtype.row_bytes(768)));
            let outcome = (rows, back);
            assert!(*first.get_or_insert_with(|| outcome.clone()) == outcome, "{dtype} at {level:?}");
        });
    }
}

#[test]
fn ternary_weights_come_back_almost_exactly() {
    let values: Vec<f32> = bell(1).iter().map(|x| 0.03 * x.round().clamp(-1.0, 1.0)).collect();
    let importance: Vec<f32> = bell(2).iter().map(|x| x.exp()).collect();
    for dtype in [Type::Q2_K, Type::Q3_K, Type::Q4_K, Type::Q5_K, Type::Q6_K, Type::Q4_1, Type::Q5_1] {
        let error = relative_error(dtype, &values, &quantized(dtype, &values, Some(&importance)), &importance);
        assert!(error < 0.005, "{dtype}: {error}");
    }
}

#[test]
fn importance_moves_the_error_to_where_it_matters_less() {
    let (values, even) = (bell(2), [1.0; LEN]);
    let importance: Vec<f32> = bell(3).iter().map(|x| (2.0 * x).exp()).collect();
    for dtype in quantized_types().filter(|&dtype| is_searched(dtype)) {
        let error =
            |given: &[f32]| relative_error(dtype, &values, &quantized(dtype, &values, Some(given)), &importance);
        assert!(error(&importance) < 0.9 * error(&even), "{dtype}");
    }
}

#[test]
fn searches_give_finite_blocks_for_any_values_in_range_and_any_importance() {
    let base = &bell(4)[..256];
    let mut rows: Vec<Vec<f32>> =
        [0.0, 1e-42, 1e-20, 1e-8, 1e4].iter().map(|size| base.iter().map(|x| x * size).collect()).collect();
    rows.push(vec![-3.0; 256]);
    rows.push((0..256).map(|i| if i == 77 { 5e4 } else { 1e-30 }).collect());
    let lone: Vec<f32> = (0..256).map(|i| if i % 32 == 5 { 1e38 } else { 0.0 }).collect();
    let broken: Vec<f32> = (0..256).map(|i| [f32::NAN, -1.0, f32::INFINITY, 1e-44][i % 4]).collect();
    for dtype in quantized_types().filter(|&dtype| is_searched(dtype)) {
        for (number, row) in rows.iter().enumerate() {
            for importance in [&[0.0; 256][..], &lone, &broken] {
                let bytes = quantized(dtype, row, Some(importance));
                assert!(dtype.validate(&bytes).is_ok(), "{dtype}, row {number}");
                assert!(number > 2 || decoded(dtype, &bytes).iter().all(|&x| x == 0.0), "{dtype}, row {number}");
            }
        }
    }
}

#[test]
fn a_search_marks_the_block_that_is_not_finite() {
    for dtype in quantized_types().filter(|&dtype| is_searched(dtype)) {
        for bad in [f32::NAN, f32::NEG_INFINITY] {
            let mut values = bell(5);
            values[300] = bad;
            let bytes = quantized(dtype, &values[..512], Some(&[1.0; 512]));
            let message = dtype.validate(&bytes).unwrap_err().to_string();
            assert!(message.contains(&format!("block {} of", dtype.blocks(300))), "{message}");
        }
    }
}

#[test]
fn values_out_of_range_are_never_clipped_unnoticed() {
    let (base, even) = (&bell(4)[..256], [1.0; 256]);
    for dtype in quantized_types().chain([Type::F16, Type::F8_E4M3]) {
        for (mean, size) in [0.0, -4.0].into_iter().flat_map(|mean| (0..36).map(move |power| (mean, 3f32.powi(power))))
        {
            let error = |size: f32| {
                let values: Vec<f32> = base.iter().map(|x| (x + mean) * size).collect();
                let bytes = dtype.clipped(&values).is_none().then(|| quantized(dtype, &values, Some(&even)))?;
                dtype.validate(&bytes).is_ok().then(|| relative_error(dtype, &values, &bytes, &even))
            };
            let usual = error(1.0).expect("ordinary values are in range");
            assert!(error(size).is_none_or(|error| error < 2.0 * usual), "{dtype} at {size}");
        }
    }
}

#[test]
fn rows_may_be_short_and_lie_at_any_address() {
    let (values, even) = (bell(6), [1.0; LEN]);
    for &dtype in Type::ALL {
        let values = &values[..3 * dtype.block_len()];
        let bytes = quantized(dtype, values, Some(&even[..values.len()]));
        let mut shifted = vec![0x5a; bytes.len() + 1];
        dtype.quantize(values, values.len(), Some(&even[..values.len()]), &mut shifted[1..]).unwrap();
        assert_eq!(shifted[1..], bytes, "{dtype}");
        assert_eq!(decoded(dtype, &shifted[1..]), decoded(dtype, &bytes), "{dtype}");
        dtype.quantize(&[], 0, Some(&[]), &mut []).unwrap();
    }
}

#[test]
fn a_row_is_quantized_alike_whatever_its_neighbours() {
    let values: Vec<f32> = bell(7).iter().enumerate().map(|(i, x)| x * (1 + i / 32 % 5) as f32).collect();
    let importance: Vec<f32> = bell(8).iter().map(|x| x.exp()).collect();
    for dtype in quantized_types().filter(|&dtype| is_searched(dtype)) {
        for row_len in [32, 64, 96, 128, 160, 256, 288].into_iter().filter(|len| len % dtype.block_len() == 0) {
            let (values, importance) = (&values[..LEN / row_len * row_len], Some(&importance[..row_len]));
            let alone: Vec<u8> = values.chunks(row_len).flat_map(|row| quantized(dtype, row, importance)).collect();
            let mut together = vec![0; alone.len()];
            dtype.quantize(values, row_len, importance, &mut together).unwrap();
            assert_eq!(together, alone, "{dtype} in rows of {row_len}");
        }
    }
}

#[test]
fn the_first_peak_sets_the_sign_and_ties_round_as_each_encoder_promises() {
    let mut values = [0.0; 32];
    (values[3], values[20], values[21]) = (127.0, -127.0, 2.5);
    let block: BlockQ4_0 = *bytemuck::from_bytes(&quantized(Type::Q4_0, &values, None));
    assert_eq!((block.d.to_f32(), block.qs[3], block.qs[4]), (-15.875, 0x80, 0xf8));
    let mut bytes = [0; 34];
    Type::Q8_0.encoder().unwrap()(&values, &mut bytes);
    assert_eq!((bytes[2 + 21], quantized(Type::Q8_0, &values, None)[2 + 21]), (2, 3));
}

#[test]
fn validation_names_the_place() {
    for dtype in [Type::F32, Type::F16, Type::BF16, Type::F64, Type::F8_E4M3] {
        let mut values = bell(7);
        assert!(dtype.validate(&quantized(dtype, &values, None)).is_ok());
        values[700] = f32::NAN;
        let message = dtype.validate(&quantized(dtype, &values, None)).unwrap_err().to_string();
        assert_eq!(message, format!("{dtype} element 700 of 1024 holds an infinity or NaN"));
    }
    assert!(Type::Q4_0.validate(&[0; 19]).is_err());
    assert!(Type::IQ1_S.quantize(&[0.0; 256], 256, None, &mut [0; 50]).is_err());
    assert!([-32, 33, i64::MAX - 31].iter().all(|&len| Type::Q8_0.checked_row_bytes(len).is_err()));
}

#[test]
fn a_dot_product_is_that_of_the_decoded_rows() {
    for (dtype, other) in Type::ALL.iter().filter_map(|&dtype| Some((dtype, dtype.dot_partner()?))) {
        let (a, b) = (quantized(dtype, &bell(8)[..768], Some(&[1.0; 768])), quantized(other, &bell(9)[..768], None));
        let exact: f64 = decoded(dtype, &a).iter().zip(decoded(other, &b)).map(|(&x, y)| f64::from(x * y)).sum();
        assert!((f64::from(dtype.dot(&a, other, &b)) - exact).abs() < 1e-4, "{dtype}");
    }
}
