use super::*;
use crate::simd::Level;

/// Every way to multiply is exact on these operands: the inputs are integers that span the range of each rounding.
fn check(level: Level, [tokens, outputs, inputs]: [usize; 3], bits: usize, block: usize, has_zeros: bool) {
    let (rng, blocks) = (&mut fastrand::Rng::with_seed(1), inputs.div_ceil(block));
    let (row_bytes, most) = ((inputs * bits).div_ceil(8), (1u32 << bits) - 1);
    // The first row and the first token have the values that could saturate a sum.
    let values: Vec<_> = (0..outputs * row_bytes)
        .map(|at| if at < row_bytes { 255 * u8::from(bits == 4) } else { rng.u8(..) })
        .collect();
    let scales: Vec<_> = (0..outputs * blocks).map(|_| [1.0, -1.0][rng.usize(..2)]).collect();
    let zeros: Vec<_> = scales.iter().map(|_| if has_zeros { rng.u32(..=most) } else { most / 2 + 1 } as f32).collect();
    let weight = |output: usize, input: usize| {
        let value = u32::from(values[output * row_bytes + input * bits / 8]) >> (input * bits % 8) & most;
        (value as f32 - zeros[output * blocks + input / block]) * scales[output * blocks + input / block]
    };
    let (least, greatest) = if blocks == 1 { (-100, 155) } else { (-127, 127) };
    let input = |at: usize| match at % inputs % block {
        0 => greatest,
        1 => least,
        _ if at < inputs => least,
        _ => rng.i16(least..=greatest),
    };
    let rows: Vec<_> = (0..tokens * inputs).map(input).map(f32::from).collect();
    let bias: Vec<_> = (0..outputs).map(|output| output as f32).collect();
    let plain = |at: usize| (0..inputs).map(|k| rows[at / outputs * inputs + k] * weight(at % outputs, k)).sum::<f32>();
    let expected: Vec<_> = (0..tokens * outputs).map(|at| plain(at) + bias[at % outputs]).collect();

    let integers = Integers { values: &values, bits, block, scales: &scales, zeros: has_zeros.then_some(&zeros) };
    let floats: Vec<_> = (0..outputs * inputs).map(|at| weight(at / inputs, at % inputs)).collect();
    let floats = PackedMatrix::of_floats(level, [outputs, inputs], &floats, [inputs, 1]).unwrap();
    let (matrix, exec) =
        (PackedMatrix::of_integers(level, [outputs, inputs], integers).unwrap(), Exec::exactly(3, false));
    let compare = |matrix: &PackedMatrix, inputs: Inputs| {
        let mut actual = vec![f32::NAN; expected.len()];
        matrix.multiply(&exec, inputs, &[Step::Add(&bias)], &mut actual).unwrap();
        assert!(actual == expected, "{level:?}: {tokens} tokens, {matrix:?}, blocks of {block}");
    };
    compare(&floats, Inputs::Exact(&rows));
    compare(&matrix, Inputs::Exact(&rows));
    for form in [Rounding::Dynamic, Rounding::Fixed { scale: 1.0, zero: -28 }]
        .map(|each| Records::new(&matrix, each))
        .iter()
        .flatten()
    {
        let mut records = vec![0; tokens * form.bytes()];
        form.fill(&exec, &rows, &mut records).unwrap();
        compare(&matrix, Inputs::Rounded(form, &records));
    }
}

#[test]
fn every_level_gives_the_plain_sums() {
    for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
        for (shape, block) in
            [([1, 5, 7], 7), ([3, 70, 100], 16), ([13, 33, 112], 48), ([8, 17, 130], 130), ([5, 3, 516], 64)]
        {
            for (bits, has_zeros) in [(4, false), (4, true), (8, false), (8, true)] {
                check(level, shape, bits, block, has_zeros);
            }
        }
    }
}
