use bytemuck::cast_slice;
use fastrand::Rng;

use super::*;
use crate::dtype::Type;
use crate::tensor::Layout;

/// Blocks of random bytes reach every code. `fill` makes most bytes the same, for the largest sums.
fn random_blocks(random: &mut Rng, dtype: Type, elements: usize, fill: Option<u8>) -> Vec<u8> {
    let mut bytes = vec![0; dtype.row_bytes(elements)];
    if !dtype.is_quantized() {
        let values: Vec<f32> = (0..elements).map(|_| random.f32() - 0.5).collect();
        dtype.encoder().unwrap()(&values, &mut bytes);
        return bytes;
    }
    let mut values = vec![0.0; dtype.block_len()];
    for block in bytes.chunks_mut(dtype.block_bytes()) {
        for noise in 2.. {
            block.fill_with(|| {
                fill.filter(|_| random.usize(..dtype.block_bytes()) >= noise / 2).unwrap_or_else(|| random.u8(..))
            });
            dtype.decoder().unwrap()(block, &mut values);
            if values.iter().all(|value| value.abs() < 1e8) {
                break;
            }
        }
    }
    bytes
}

fn product(exec: &Exec, weights: Weights, inputs: &[f32], options: Options) -> Vec<f32> {
    let [depth, rows, matrices, _] = weights.shape();
    let columns = inputs.len() / depth / matrices;
    let mut output = vec![f32::NAN; rows * columns * matrices];
    View::over(inputs, [depth, columns, matrices, 1], |inputs| {
        View::over_mut(&mut output, [rows, columns, matrices, 1], |output| {
            multiply_weights(exec, weights, inputs, output, options)
        })
    })
    .unwrap();
    output
}

#[test]
fn every_kernel_matches_the_reference_and_keeps_its_bits() {
    let mut random = Rng::with_seed(3);
    let types = Type::ALL.iter().filter(|dtype| !dtype.is_integer() && dtype.decoder().is_some());
    for (&dtype, round) in types.flat_map(|dtype| (0..10).map(move |round| (dtype, round))) {
        let depth = random.usize(1..=1100).next_multiple_of(dtype.block_len());
        let rows = if round % 2 == 0 { STRIP * random.usize(1..4) } else { random.usize(1..70) };
        let (columns, matrices) = ([1, 1, 2, 3, 4, 7, 1, 5, 9, 70][round], 1 + round % 3 / 2);
        let fill = [0xff, 0x00, 0x77, 0x80, 0x7f, 0xff].get(round).copied();
        let mut bytes = random_blocks(&mut random, dtype, depth * rows * matrices, fill);
        let sign = if round % 4 < 2 { 1.0 } else { -1.0 };
        let inputs: Vec<f32> =
            (0..depth * columns * matrices).map(|_| fill.map_or(random.f32() - 0.5, |_| sign)).collect();

        let layout = Layout::packed(dtype, [depth, rows, matrices, 1]);
        let plain = Weights::plain(View { data: bytes.as_mut_ptr(), layout });
        let options = Options { exact_inputs: round == 8, ..Options::default() };
        let expected = product(&Exec::serial(true), plain, &inputs, options);
        let mut magnitudes = vec![0.0; layout.elements()];
        dtype.decoder().unwrap()(&bytes, &mut magnitudes);
        let bounds: Vec<f32> =
            magnitudes.chunks(depth).map(|row| 2e-5 * row.iter().map(|w| w.abs()).sum::<f32>()).collect();

        for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
            let found = product(&Exec::serial(false).at_level(level), plain, &inputs, options);
            for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
                let bound = bounds[index / (rows * columns) * rows + index % rows] + 1e-30;
                assert!(
                    (found - expected).abs() <= bound,
                    "{layout} by {columns} at {level:?}: {found} for {expected}"
                );
            }
            let (mut weights, mut interleaved) = (plain, bytes.clone());
            if let Some(engine) = IntegerEngine::new(dtype, level).filter(|_| rows.is_multiple_of(STRIP)) {
                engine.interleave_rows(layout.strides[1], &bytes, &mut interleaved);
                weights = Weights { stored: View { data: interleaved.as_mut_ptr(), layout }, interleaved: true };
                assert!(product(&Exec::serial(true), weights, &inputs, options) == expected, "{layout} restored");
            }
            let threaded = product(&Exec::exactly(3, false).at_level(level), weights, &inputs, options);
            assert!(
                cast_slice::<f32, u32>(&threaded) == cast_slice::<f32, u32>(&found),
                "{layout} by {columns} at {level:?}"
            );
        }
    }
}

#[test]
fn strips_give_the_same_bits_in_pairs_as_alone() {
    let mut random = Rng::with_seed(6);
    for (dtype, columns) in [Type::F16, Type::BF16].into_iter().flat_map(|t| (49..73).map(move |columns| (t, columns)))
    {
        let (depth, rows) = (random.usize(1..600), random.usize(STRIP + 1..6 * STRIP));
        let mut bytes = random_blocks(&mut random, dtype, depth * rows, None);
        let stored = View { data: bytes.as_mut_ptr(), layout: Layout::packed(dtype, [depth, rows, 1, 1]) };
        let inputs: Vec<f32> = (0..depth * columns).map(|_| random.f32() - 0.5).collect();
        let options = Options { bf16_inputs: true, ..Options::default() };
        for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
            let exec = Exec::serial(false).at_level(level);
            let whole = product(&exec, Weights::plain(stored), &inputs, options);
            for strip in (0..rows).step_by(STRIP).map(|first| first..rows.min(first + STRIP)) {
                let alone = product(&exec, Weights::plain(stored.narrowed(1, strip.clone())), &inputs, options);
                let within = whole.chunks(rows).flat_map(|column| &column[strip.clone()]);
                assert!(within.eq(&alone), "{} by {columns} at {level:?}", stored.layout);
            }
        }
    }
}

#[test]
fn a_large_matrix_gives_the_bits_of_its_parts() {
    let (mut random, depth, rows) = (Rng::with_seed(7), 1003, 540);
    for dtype in [Type::F32, Type::F16, Type::BF16] {
        let mut bytes = random_blocks(&mut random, dtype, depth * rows, None);
        let stored = View { data: bytes.as_mut_ptr(), layout: Layout::packed(dtype, [depth, rows, 1, 1]) };
        let inputs: Vec<f32> = (0..depth).map(|_| random.f32() - 0.5).collect();
        for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
            let exec = Exec::serial(false).at_level(level);
            let of = |rows| product(&exec, Weights::plain(stored.narrowed(1, rows)), &inputs, Options::default());
            assert!(of(0..rows) == [0..181, 181..370, 370..rows].map(of).concat(), "{dtype} at {level:?}");
        }
    }
}

#[test]
fn bf16_inputs_are_rounded_only_where_that_is_allowed_and_faster() {
    let mut random = Rng::with_seed(5);
    for (depth, rows, columns) in [(1, 1, 5), (263, 16, 9), (512, 37, 70), (776, 32, 16), (300, 20, 4)] {
        let mut bytes = random_blocks(&mut random, Type::BF16, depth * rows, None);
        let layout = Layout::packed(Type::BF16, [depth, rows, 1, 1]);
        let weights = Weights::plain(View { data: bytes.as_mut_ptr(), layout });
        let inputs: Vec<f32> = (0..depth * columns).map(|_| random.f32() - 0.5).collect();
        let rounded: Vec<f32> = inputs.iter().map(|&input| half::bf16::from_f32(input).into()).collect();
        let options = Options { bf16_inputs: true, ..Options::default() };
        for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
            let seen = if level.has_bf16_products() && columns > DOT_COLUMNS { &rounded } else { &inputs };
            let expected = product(&Exec::serial(true), weights, seen, options);
            let found = product(&Exec::serial(false).at_level(level), weights, &inputs, options);
            let is_close = |(found, expected): (&f32, &f32)| (found - expected).abs() < 1e-5;
            assert!(found.iter().zip(&expected).all(is_close), "{layout} by {columns} at {level:?}");
            assert!(product(&Exec::exactly(3, false).at_level(level), weights, &inputs, options) == found);
        }
    }
}

#[test]
fn inputs_that_are_not_finite_show_in_the_output() {
    let mut bytes = random_blocks(&mut Rng::with_seed(4), Type::Q4_K, 256 * 3, None);
    let weights = Weights::plain(View { data: bytes.as_mut_ptr(), layout: Layout::packed(Type::Q4_K, [256, 3, 1, 1]) });
    for (bad, reference) in [(f32::NAN, false), (f32::INFINITY, false), (f32::NAN, true)] {
        let mut inputs = [0.5; 256];
        inputs[77] = bad;
        assert!(
            product(&Exec::serial(reference), weights, &inputs, Options::default()).iter().all(|sum| !sum.is_finite())
        );
    }
}
