use bytemuck::cast_slice;
use fastrand::Rng;

use super::float::DOT_COLUMNS;
use super::*;
use crate::dtype::Type;
use crate::kernel::Activation;
use crate::kernel::team::Replay;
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

fn product(exec: &Exec, weights: Weights<View>, inputs: &[f32], options: Options) -> Vec<f32> {
    let [depth, rows, matrices, _] = weights.shape();
    let columns = inputs.len() / depth / matrices;
    let mut output = vec![f32::NAN; rows * columns * matrices];
    let inputs = View::over(inputs, [depth, columns, matrices, 1]);
    let target = ViewMut::over(&mut output, [rows, columns, matrices, 1]);
    multiply_weights(exec, Operands { options, ..Operands::new(weights, inputs) }, target).unwrap();
    output
}

#[test]
fn every_kernel_matches_the_reference_and_keeps_its_bits() {
    let mut random = Rng::with_seed(3);
    let types = Type::ALL.iter().filter(|dtype| !dtype.is_integer() && dtype.decoder().is_some());
    for (&dtype, round) in types.flat_map(|dtype| (0..19).map(move |round| (dtype, round))) {
        let depth = random.usize(1..=1100).next_multiple_of(dtype.block_len());
        let rows = if round % 2 == 0 { STRIP * random.usize(1..4) } else { random.usize(1..70) };
        let (columns, matrices) =
            (*[1, 1, 2, 3, 4, 7, 1, 5, 9, 70, 20, 6, 8].get(round).unwrap_or(&17), 1 + round % 3 / 2);
        // With one column, only a large matrix is worth a second thread.
        let must_fork = round == 1 || round == 6;
        let rows = if must_fork { rows + (100_000 / depth).next_multiple_of(STRIP) } else { rows };
        // The largest sums meet the direct kernels in the first rounds, and a panel in the last.
        let fill = [0xff, 0x00, 0x77, 0x80, 0x7f, 0xff].get(round % 13).copied();
        let bytes = random_blocks(&mut random, dtype, depth * rows * matrices, fill);
        let sign = if round % 4 < 2 { 1.0 } else { -1.0 };
        let inputs: Vec<f32> =
            (0..depth * columns * matrices).map(|_| fill.map_or(random.f32() - 0.5, |_| sign)).collect();

        let layout = Layout::packed(dtype, [depth, rows, matrices, 1]);
        let plain = Weights::plain(View::over_bytes(&bytes, layout));
        let options = Options { exact_inputs: round == 8, ..Options::default() };
        let expected = product(&Exec::serial(true), plain, &inputs, options);
        let mut magnitudes = vec![0.0; layout.elements()];
        dtype.decoder().unwrap()(&bytes, &mut magnitudes);
        // Its kernels count from the middle code, so they round at that size even if all of a block's weights are tiny.
        if dtype == Type::Q5_1 {
            for (weights, block) in magnitudes.chunks_mut(dtype.block_len()).zip(bytes.chunks(dtype.block_bytes())) {
                let middle = 16.0 * half::f16::from_le_bytes([block[0], block[1]]).to_f32().abs();
                weights.iter_mut().for_each(|weight| *weight = weight.abs() + middle);
            }
        }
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
            // One and two columns have kernels of their own, which must also bear the largest sums.
            let is_integer = IntegerEngine::new(dtype, level).is_some() && !options.exact_inputs;
            for few in (1..columns.min(3)).filter(|_| is_integer) {
                let first = Weights::plain(plain.stored.narrowed(2, 0..1));
                let alone = product(&Exec::serial(false).at_level(level), first, &inputs[..few * depth], options);
                assert!(alone == found[..few * rows], "{layout} by {few} of {columns} at {level:?}");
            }
            let (mut weights, mut interleaved) = (plain, bytes.clone());
            if let Some(engine) = IntegerEngine::new(dtype, level).filter(|_| rows.is_multiple_of(STRIP)) {
                engine.interleave_rows(layout.strides[1], &bytes, &mut interleaved);
                weights = Weights { stored: View::over_bytes(&interleaved, layout), interleaved: true };
                assert!(product(&Exec::serial(true), weights, &inputs, options) == expected, "{layout} restored");
            }
            let team = Exec::exactly(3, false).at_level(level);
            let threaded = product(&team, weights, &inputs, options);
            assert!(team.workers.has_helpers() || !must_fork, "{layout} by one column stayed on one thread");
            assert!(
                cast_slice::<f32, u32>(&threaded) == cast_slice::<f32, u32>(&found),
                "{layout} by {columns} at {level:?}"
            );
        }
    }
}

#[test]
fn each_count_of_columns_gives_the_bits_of_a_panel() {
    let (mut random, depth, rows, most) = (Rng::with_seed(15), 512, 2 * STRIP, 23);
    let inputs = noise(&mut random, most * depth);
    for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
        for (&dtype, engine) in Type::ALL.iter().filter_map(|dtype| Some(dtype).zip(IntegerEngine::new(*dtype, level)))
        {
            let (exec, layout) = (Exec::serial(false).at_level(level), Layout::packed(dtype, [depth, rows, 1, 1]));
            let bytes = random_blocks(&mut random, dtype, depth * rows, None);
            let mut interleaved = bytes.clone();
            engine.interleave_rows(layout.strides[1], &bytes, &mut interleaved);
            let plain = Weights::plain(View::over_bytes(&bytes, layout));
            let expected = product(&exec, plain, &inputs, Options::default());
            for weights in [plain, Weights { stored: View::over_bytes(&interleaved, layout), interleaved: true }] {
                for columns in (1..=9).chain([13, 16]) {
                    let found = product(&exec, weights, &inputs[..columns * depth], Options::default());
                    assert!(found == expected[..columns * rows], "{layout} by {columns} at {level:?}");
                }
            }
        }
    }
}

#[test]
fn rows_with_gaps_give_the_bits_of_adjacent_ones_however_they_form_streams() {
    let (mut random, depth, rows) = (Rng::with_seed(14), 512, 35 * STRIP + 3);
    for (dtype, stride) in [(Type::Q8_0, 545), (Type::Q8_0, 1024), (Type::Q6_K, 2048), (Type::Q5_0, 4096 + 64)] {
        let (bytes, mut spread) = (random_blocks(&mut random, dtype, depth * rows, None), vec![0xff; rows * stride]);
        let adjacent = Layout::packed(dtype, [depth, rows, 1, 1]);
        for (row, place) in bytes.chunks(adjacent.strides[1]).zip(spread.chunks_mut(stride)) {
            place[..row.len()].copy_from_slice(row);
        }
        let apart = Layout { strides: [dtype.block_bytes(), stride, rows * stride, rows * stride], ..adjacent };
        let [adjacent, apart] =
            [(&bytes, adjacent), (&spread, apart)].map(|(bytes, layout)| View::over_bytes(bytes, layout));
        let inputs = noise(&mut random, 9 * depth);
        for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
            let exec = Exec::serial(false).at_level(level);
            let expected = product(&exec, Weights::plain(adjacent), &inputs, Options::default());
            for columns in 1..=4 {
                let found = product(&exec, Weights::plain(apart), &inputs[..columns * depth], Options::default());
                assert!(found == expected[..columns * rows], "{} by {columns} at {level:?}", apart.layout);
            }
        }
    }
}

#[test]
fn strips_give_the_same_bits_in_pairs_as_alone() {
    let mut random = Rng::with_seed(6);
    for (dtype, columns) in [Type::F16, Type::BF16].into_iter().flat_map(|t| (49..73).map(move |columns| (t, columns)))
    {
        let (depth, rows) = (random.usize(1..600), random.usize(STRIP + 1..6 * STRIP));
        let bytes = random_blocks(&mut random, dtype, depth * rows, None);
        let stored = View::over_bytes(&bytes, Layout::packed(dtype, [depth, rows, 1, 1]));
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
fn columns_as_lanes_give_the_bits_of_a_panel() {
    let mut random = Rng::with_seed(8);
    for columns in [12, 15, 16, 28, 32] {
        let (depth, rows) = (random.usize(1..700), random.usize(64..200));
        let mut draw = |len: usize| (0..len).map(|_| random.f32() - 0.5).collect::<Vec<_>>();
        let (values, inputs) = (draw(depth * rows), draw(depth * 40));
        let weights = Weights::plain(View::over(&values, [depth, rows, 1, 1]));
        for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
            let exec = Exec::exactly(3, false).at_level(level);
            let [few, all] =
                [columns, 40].map(|count| product(&exec, weights, &inputs[..depth * count], Options::default()));
            assert!(few == all[..few.len()], "{depth} by {rows} by {columns} at {level:?}");
        }
    }
}

#[test]
fn a_large_matrix_gives_the_bits_of_its_parts() {
    let (mut random, depth, rows) = (Rng::with_seed(7), 1003, 540);
    for dtype in [Type::F32, Type::F16, Type::BF16] {
        let bytes = random_blocks(&mut random, dtype, depth * rows, None);
        let stored = View::over_bytes(&bytes, Layout::packed(dtype, [depth, rows, 1, 1]));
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
        let bytes = random_blocks(&mut random, Type::BF16, depth * rows, None);
        let layout = Layout::packed(Type::BF16, [depth, rows, 1, 1]);
        let weights = Weights::plain(View::over_bytes(&bytes, layout));
        let inputs: Vec<f32> = (0..depth * columns).map(|_| random.f32() - 0.5).collect();
        let rounded: Vec<f32> = inputs.iter().map(|&input| half::bf16::from_f32(input).into()).collect();
        let options = Options { bf16_inputs: true, ..Options::default() };
        for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
            let seen = if level.has_bf16_products() && columns > DOT_COLUMNS { &rounded } else { &inputs };
            let expected = product(&Exec::serial(true), weights, seen, options);
            let found = product(&Exec::serial(false).at_level(level), weights, &inputs, options);
            let is_close = |(found, expected): (&f32, &f32)| (found - expected).abs() < 1e-5;
            assert!(found.iter().zip(&expected).all(is_close), "{layout} by {columns} at {level:?}");
            let replay = Replay::new(64);
            for exec in [Exec::exactly(3, false), Exec::serial(false).replayed_by(Some(&replay))] {
                assert!(product(&exec.at_level(level), weights, &inputs, options) == found);
            }
        }
    }
}

#[test]
fn inputs_that_are_not_finite_show_in_the_output() {
    let bytes = random_blocks(&mut Rng::with_seed(4), Type::Q4_K, 256 * 3, None);
    let weights = Weights::plain(View::over_bytes(&bytes, Layout::packed(Type::Q4_K, [256, 3, 1, 1])));
    for (bad, reference) in [(f32::NAN, false), (f32::INFINITY, false), (f32::NAN, true)] {
        let mut inputs = [0.5; 256];
        inputs[77] = bad;
        assert!(
            product(&Exec::serial(reference), weights, &inputs, Options::default()).iter().all(|sum| !sum.is_finite())
        );
    }
}

#[test]
fn an_infinite_input_gives_the_same_infinities_for_one_column_as_for_many() {
    let bytes = random_blocks(&mut Rng::with_seed(4), Type::Q8_0, 32 * STRIP, None);
    let weights = Weights::plain(View::over_bytes(&bytes, Layout::packed(Type::Q8_0, [32, STRIP, 1, 1])));
    let mut inputs = [0.5; 32 * 9];
    inputs[7] = f32::INFINITY;
    let [one, many] =
        [1, 9].map(|columns| product(&Exec::serial(false), weights, &inputs[..32 * columns], Options::default()));
    assert!(
        one.iter().any(|sum| sum.is_infinite())
            && cast_slice::<f32, u32>(&one) == cast_slice::<f32, u32>(&many[..STRIP])
    );
}

fn noise(random: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| random.f32() - 0.5).collect()
}

fn assert_close(found: &[f32], expected: &[f32], bound: f32, what: impl std::fmt::Display) {
    let worst = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs()).max_by(f32::total_cmp);
    assert!(found.len() == expected.len() && worst.unwrap() <= bound, "{what}: off by {worst:?}");
}

#[test]
fn bands_give_the_bits_of_smaller_products_even_over_their_own_inputs() {
    let mut random = Rng::with_seed(8);
    for (dtype, depth, columns) in [(Type::F32, 3, 40_003), (Type::Q8_0, 32, 16_390), (Type::F16, 20_000, 220)] {
        let (rows, exec) = (3, Exec::exactly(3, false));
        let bytes = random_blocks(&mut random, dtype, depth * rows, None);
        let weights = Weights::plain(View::over_bytes(&bytes, Layout::packed(dtype, [depth, rows, 1, 1])));
        let mut inputs = noise(&mut random, depth * columns);
        let parts = inputs.chunks(depth * columns.div_ceil(5));
        let expected: Vec<f32> = parts.flat_map(|part| product(&exec, weights, part, Options::default())).collect();
        let (source, whole) = ViewMut::over(&mut inputs, [depth, columns, 1, 1]).in_place();
        let output = whole.window(Layout::packed(Type::F32, [rows, columns, 1, 1]), 4 * (depth - rows) * columns);
        multiply(&exec, weights.stored, source, output.unwrap()).unwrap();
        assert!(inputs.ends_with(&expected), "{dtype}");
    }
}

#[test]
fn a_float_product_may_lie_on_its_inputs() {
    let (mut random, side, columns) = (Rng::with_seed(13), 96, 20);
    let (bytes, mut inputs) =
        (random_blocks(&mut random, Type::F16, side * side, None), noise(&mut random, side * columns));
    let weights = Weights::plain(View::over_bytes(&bytes, Layout::packed(Type::F16, [side, side, 1, 1])));
    let exec = Exec::serial(false);
    let expected = product(&exec, weights, &inputs, Options::default());
    let (source, output) = ViewMut::over(&mut inputs, [side, columns, 1, 1]).in_place();
    multiply(&exec, weights.stored, source, output).unwrap();
    assert!(inputs == expected);
}

#[test]
fn routed_bands_match_the_definition() {
    let (mut random, [depth, rows, experts], [used, tokens]) = (Rng::with_seed(9), [5, 2, 3], [2, 20_000]);
    let (weights, inputs) = (noise(&mut random, depth * rows * experts), noise(&mut random, depth * tokens));
    let ids: Vec<i32> = (0..used * tokens).map(|_| random.i32(-1..6).min(2)).collect();
    let dot = |index: usize| {
        let Ok(expert) = usize::try_from(ids[index / rows]) else { return 0.0 };
        let (row, input) = (&weights[(expert * rows + index % rows) * depth..], &inputs[index / rows / used * depth..]);
        (0..depth).map(|k| row[k] * input[k]).sum()
    };
    let (expected, mut found): (Vec<f32>, _) =
        ((0..rows * ids.len()).map(dot).collect(), vec![f32::NAN; rows * ids.len()]);
    let weights = Weights::plain(View::over(&weights, [depth, rows, experts, 1]));
    let inputs = View::over(&inputs, [depth, 1, tokens, 1]);
    let (exec, output) = (Exec::exactly(2, false), ViewMut::over(&mut found, [rows, used, tokens, 1]));
    multiply_routed(&exec, Operands::new(weights, inputs), &ids, output).unwrap();
    assert_close(&found, &expected, 1e-6, "routed");
}

#[test]
fn a_routed_token_gives_the_bits_that_it_has_in_a_batch() {
    let (mut random, [depth, rows, experts], ids) =
        (Rng::with_seed(16), [512, 33 * STRIP, 4], [3, 0, 2, 1, 2, 2, 0, 1]);
    let used = ids.len() / 2;
    for (dtype, inputs_of_token) in [(Type::Q4_K, 1), (Type::Q8_0, used), (Type::Q5_0, 2), (Type::F16, used)] {
        let bytes = [(); 2].map(|()| random_blocks(&mut random, dtype, depth * rows * experts, None));
        let layout = Layout::packed(dtype, [depth, rows, experts, 1]);
        let [weights, gated] = bytes.each_ref().map(|bytes| Weights::plain(View::over_bytes(bytes, layout)));
        let [inputs, scales, bias, earlier] =
            [2 * depth * inputs_of_token, 2 * used, rows, 2 * used * rows].map(|len| noise(&mut random, len));
        let combine = |gate: &[f32], up: &[f32], output: &mut [f32]| pointwise!(output, |gate, up| gate - 2.0 * up);
        let first_token = |exec: &Exec, tokens: usize| {
            let (shape, mut output) = ([rows, used, tokens, 1], earlier[..rows * used * tokens].to_vec());
            let term = |values, own| View::over(values, own).repeated_to(shape).map(Term::View);
            let epilogue = Epilogue {
                scale: term(&scales[..used * tokens], [1, used, tokens, 1]),
                addends: [term(&bias, [rows, 1, 1, 1]), Some(Term::Output)],
                activation: Some(Activation::Clamp([-1e9, 1e9])),
            };
            let inputs = View::over(&inputs[..depth * inputs_of_token * tokens], [depth, inputs_of_token, tokens, 1]);
            let gate = Some(Gate { weights: gated, combine: &combine });
            let operands = Operands { gate, epilogue, ..Operands::new(weights, inputs) };
            multiply_routed(exec, operands, &ids[..used * tokens], ViewMut::over(&mut output, shape)).unwrap();
            output[..rows * used].to_vec()
        };
        for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
            let expected = first_token(&Exec::serial(false).at_level(level), 2);
            for exec in [Exec::serial(false), Exec::exactly(3, false)] {
                assert!(first_token(&exec.at_level(level), 1) == expected, "{dtype} at {level:?}");
            }
        }
    }
}

#[test]
fn a_token_that_names_one_expert_many_times_gives_the_bits_of_as_many_tokens() {
    let (mut random, depth, ids) = (Rng::with_seed(17), 256, [0; DOT_COLUMNS + 1]);
    let (weights, input) = (noise(&mut random, depth * STRIP), noise(&mut random, depth));
    let weights = Weights::plain(View::over(&weights, [depth, STRIP, 1, 1]));
    let (exec, mut found) = (Exec::serial(false), vec![0.0; STRIP * ids.len()]);
    let operands = Operands::new(weights, View::over(&input, [depth, 1, 1, 1]));
    multiply_routed(&exec, operands, &ids, ViewMut::over(&mut found, [STRIP, ids.len(), 1, 1])).unwrap();
    assert!(found == product(&exec, weights, &input.repeat(ids.len()), Options::default()));
}

#[test]
fn rows_above_the_greatest_depth_are_summed_in_parts() {
    let (mut random, depth, rows) = (Rng::with_seed(10), 2 * MAX_DEPTH + 96, 3);
    for (dtype, columns) in [(Type::F32, 1), (Type::F16, 6), (Type::Q8_0, 2)] {
        let mut bytes = vec![0; dtype.row_bytes(depth * rows)];
        dtype.encoder().unwrap()(&noise(&mut random, depth * rows), &mut bytes);
        let weights = Weights::plain(View::over_bytes(&bytes, Layout::packed(dtype, [depth, rows, 1, 1])));
        let inputs = noise(&mut random, depth * columns);
        let [expected, found, threaded] = [Exec::serial(true), Exec::serial(false), Exec::exactly(3, false)]
            .map(|exec| product(&exec, weights, &inputs, Options::default()));
        assert_close(&found, &expected, 2e-3, dtype);
        assert!(threaded == found, "{dtype}");
    }
}

#[test]
fn transposed_operands_match_the_definition_across_their_squares() {
    let mut random = Rng::with_seed(11);
    for (types, [rows, columns, depth]) in [
        ([Type::Q8_0, Type::F32], [1056, 3, 1040]),
        ([Type::Q8_0, Type::F32], [1056, 9, 1040]),
        ([Type::Q4_K, Type::F16], [256, 1, 131]),
        ([Type::F32, Type::Q4_0], [2, 1056, 1030]),
        ([Type::F16; 2], [5, 70, 300]),
    ] {
        let [(a, a_values), (b, b_values)] = [(types[0], rows), (types[1], columns)].map(|(dtype, len)| {
            let (mut bytes, mut values) = (vec![0; dtype.row_bytes(len * depth)], noise(&mut random, len * depth));
            dtype.encoder().unwrap()(&values, &mut bytes);
            dtype.decoder().unwrap()(&bytes, &mut values);
            (bytes, values)
        });
        let sum = |index: usize| {
            (0..depth).map(|k| a_values[k * rows + index % rows] * b_values[k * columns + index / rows]).sum()
        };
        let expected: Vec<f32> = (0..rows * columns).map(sum).collect();
        let a = View::over_bytes(&a, Layout::packed(types[0], [rows, depth, 1, 1]));
        let b = View::over_bytes(&b, Layout::packed(types[1], [columns, depth, 1, 1]));
        for exec in [Exec::serial(true), Exec::exactly(3, false)] {
            let mut found = vec![f32::NAN; rows * columns];
            let output = ViewMut::over(&mut found, [rows, columns, 1, 1]);
            multiply_transposed(&exec, Weights::plain(a.into()), b.into(), output).unwrap();
            assert_close(&found, &expected, 1e-4, a.layout);
        }
    }
}

#[test]
fn any_bytes_of_strips_are_read_and_written_as_if_they_lay_in_rows() {
    let mut random = Rng::with_seed(12);
    for (dtype, engine) in
        Type::ALL.iter().filter_map(|&dtype| Some((dtype, IntegerEngine::new(dtype, Level::active())?)))
    {
        let row_bytes = 3 * dtype.block_bytes();
        let [mut plain, mut stored, mut expected] = [(); 3].map(|()| vec![0; 2 * STRIP * row_bytes]);
        let strips = Strips { start: stored.as_mut_ptr(), dtype, row_bytes };
        for _ in 0..20 {
            let [written, read] = [(); 2].map(|()| {
                let start = random.usize(..plain.len());
                start..random.usize(start..=plain.len())
            });
            random.fill(&mut plain[written.clone()]);
            let mut found = vec![0; read.len()];
            // SAFETY: both ranges lie inside `stored`.
            unsafe { (strips.write(written.start, &plain[written]), strips.read(read.start, &mut found)) };
            engine.interleave_rows(row_bytes, &plain, &mut expected);
            assert!(stored == expected && found == plain[read], "{dtype}");
        }
    }
}
