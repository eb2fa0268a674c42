//! Compares each operation of a level with plain code. Kernels are made of nothing else, so a level that passes on a
//! CPU can be trusted there even if it was never tested on one like it.

use super::dispatch::select_supported;
use super::portable::Portable;
use super::{BYTES, LANES, Selector, Vector};
use crate::simd::Level;

type Outcomes = Vec<(&'static str, [u32; LANES])>;

/// Floats at which instruction sets part ways: ties, zeros, overflows and NaN.
const EDGES: [f32; LANES] =
    [0.0, -0.0, 0.5, -0.5, 1.5, -2.5, 0.75, 127.5, 128.0, -129.0, 4e4, -4e4, 3e9, -3e9, f32::INFINITY, f32::NAN];

/// The name of an operation that the supported `level` gets wrong, if there is one.
pub fn first_wrong_operation(level: Level) -> Option<&'static str> {
    struct Run(Level);
    impl Selector for Run {
        type Output = [Outcomes; 2];
        fn with<V: Vector>(self) -> [Outcomes; 2] {
            [outcomes::<V, false>(self.0), outcomes::<V::Floats, false>(self.0)]
        }
    }
    let (found, expected) = (select_supported(level, Run(level)), outcomes::<Portable<false>, true>(level));
    let mut pairs = found.iter().flat_map(|found| found.iter().zip(&expected));
    pairs.find(|(found, expected)| found != expected).map(|(&(name, _), _)| name)
}

fn rounds_to_nearest() -> bool {
    let whole = std::hint::black_box((1 << 23) as f32);
    whole + 0.25 == whole && whole + 0.75 > whole
}

/// Applies every operation of `level` in a way whose result is exact. `V` is its vector type, or plain code.
fn outcomes<V: Vector, const IS_PLAIN: bool>(level: Level) -> Outcomes {
    let noise: [u8; 5 * BYTES] =
        std::array::from_fn(|index| ((index as u32 + 1).wrapping_mul(0x9e37_79b9) >> 13) as u8);
    // With this bit clear, no F16 is a NaN, whose payload could differ.
    let finite = noise.map(|byte| byte & !4);
    let (noise, finite) = std::hint::black_box((noise.as_ptr(), finite.as_ptr()));
    let table: [u16; 512] = std::array::from_fn(|index| (index as u16).wrapping_mul(0x9e37));
    let mut outcomes = Outcomes::new();
    V::enter(
        #[inline(always)]
        || {
            let mut note = inlined!(|name, vector: V| outcomes.push((name, bytemuck::cast(vector.floats()))));
            // SAFETY: both arrays hold five vectors.
            let (a, b, halves, loaded, columns) = unsafe {
                let loaded =
                    [V::load_bytes(noise), V::load_f16(finite), V::load_bf16(finite), V::splat_from(noise.add(7))];
                (V::load(noise), V::load(noise.add(77)), V::load(finite), loaded, V::load_columns(noise, 19))
            };
            unroll!(index in [0, 1, 2, 3] {
                note("load", loaded[index]);
                note("transposition", columns[index]);
            });
            // SAFETY: the noise holds sixteen rows of 32 bytes at this stride.
            let (eight, firsts) = unsafe { (V::load_eight_columns(noise, 17), V::load_column_of_halves(noise, 17)) };
            unroll!(index in [0, 1, 2, 3, 4, 5, 6, 7] { note("transposition", eight[index / 4][index % 4]) });
            note("transposition", V::from_words(&firsts.map(u32::from)));
            // SAFETY: the noise holds two vectors from here.
            let [evens, odds] = unsafe { V::load_pairs(noise.add(3)) };
            note("load", evens ^ odds.shift_left(1));
            note("move of lanes", a.moved_up(b) ^ a.moved_down(b).shift_left(1));
            note("logic", (a & b) ^ (a | V::splat(0x1234_5678)));
            note("shift", a.shift_left(5) ^ b.shift_right(11) ^ a.signed_high_bytes());
            note("integer arithmetic", a.add_words(b) ^ a.mul_words(b) ^ a.add_bytes(b.shift_left(1)));
            note("comparison", a.byte_field(0, 1, 0).equal_bytes(b.byte_field(3, 1, 0)));
            note("bit field", a.byte_field(4, 4, 0) ^ b.byte_field(0, 2, 4) ^ a.byte_field(6, 2, 4));
            note("table lookup", a.byte_field(2, 4, 0).lookup(b"0123456789abcdef"));
            note("table lookup", a.byte_field(1, 7, 0).lookup_low_nibbles(b"0123456789abcdef"));
            let bytes = &bytemuck::cast_slice(&table)[..512];
            // SAFETY: the vector can, or else plain code stands in for it.
            note("table lookup", unsafe {
                match V::looks_up_bytes() {
                    true => a.lookup_bytes(b, bytes) ^ b.lookup_bytes(a, &bytes[..256]),
                    false => {
                        let [a, b] = [a.floats(), b.floats()].each_ref().map(Portable::<false>::from_floats);
                        V::from_floats(&(a.lookup_bytes(b, bytes) ^ b.lookup_bytes(a, &bytes[..256])).floats())
                    }
                }
            });
            note("table lookup", a.lookup_halves(&table) ^ b.lookup_halves(&table[..256]));
            note("byte shuffle", a.sealed().pick_bytes(0x0180_0302));
            note("F16 conversion", halves.split_f16()[0]);
            note("F16 conversion", halves.split_f16()[1]);
            note("product of halves", a.dot_halves(b) ^ a.add_half_products(b, halves).shift_left(1));

            let (inputs, scale) =
                (V::splat(std::hint::black_box(0xc97f_3581)), a.pick_bytes(0x0080_0080).signed_high_bytes());
            let small = a.byte_field(0, 5, 0);
            note(
                "byte product",
                small.add_products(inputs, small.add_products(inputs, V::zero())).pinned().widen(scale),
            );
            let starts = V::paired([V::zero(), small.add_products(inputs, V::zero())]);
            let words = [[0x817f_03fe, 0x1234_e6f8], [0x9abc_def0, 0x05fb_7f81]];
            for sum in V::unpaired(V::add_paired_products(V::paired([small, b.byte_field(1, 5, 0)]), words, starts)) {
                note("paired byte product", sum.widen(scale));
            }
            unroll!(word in [0, 1, 2, 3] {
                // SAFETY: the array has four words.
                let sum = unsafe { small.add_products_from(words.as_ptr().cast(), word, V::zero()) };
                note("byte product from memory", sum.widen(scale));
            });
            let product = inlined!(|bytes: V| bytes.add_products(inputs, V::zero()).widen(scale));
            // Narrow sums take the sign bit apart; wide ones take whole bytes, and the excess of their bias.
            let (bytes, excess, weight) = match V::NARROW_PARTIALS {
                true => (a.byte_field(0, 7, 0), a.byte_field(7, 1, 0), -128),
                false => (a ^ V::splat_byte(V::SIGNED_BIAS), V::splat_byte(1), -i32::from(V::SIGNED_BIAS)),
            };
            note("signed byte product", product(bytes).add_words(product(excess).mul_words(V::splat(weight as u32))));
            // SAFETY: the indices are below 16.
            note("gather", unsafe {
                V::gather(&bytemuck::cast::<_, [u32; LANES]>(b.floats()), &bytemuck::cast(a.shift_right(28).floats()))
            });

            let (x, y) = (a.shift_right(22).to_floats(), b.shift_right(23).add_words(V::splat(!99)).to_floats());
            note("float arithmetic", x.mul_add_splat(V::splat_float(0.5), y));
            note("float arithmetic", x.mul_add_floats(y, x.add_floats(y)).sub_floats(y.mul_floats(y)));
            note("maximum", x.max_floats(y.add_floats(y)));
            note("maximum", V::splat_float(f32::NAN).max_floats(x) ^ x.max_floats(V::splat_float(f32::NAN)));
            let divisor = x.add_floats(V::splat_float(1.0));
            note("division", y.mul_floats(divisor).div_floats(divisor));
            note("square root", x.mul_floats(x).sqrt_floats());
            note("maximum", V::splat_float(x.largest_float()) ^ V::splat_float(y.largest_float()).shift_right(1));
            note("table lookup", a.lookup_floats(&[1.0, 2.0, 3.0, 5.0, 7.0, 11.0, 13.0, 17.0]));
            let [bytes, indices, ..]: [[i8; LANES]; 4] = bytemuck::cast(a.floats());
            note("load", V::from_signed_bytes(&bytes));
            note("table lookup", V::from_entries(&bytes, &indices.map(|index| index as u8 & 15)));
            let mut transposed = [[0; LANES]; 2];
            // SAFETY: the noise holds eight such rows, and the target four.
            unsafe { V::transpose_8x4(noise, 19, transposed.as_mut_ptr().cast(), 32) };
            note("transposition", V::from_words(&transposed[0]));
            note("transposition", V::from_words(&transposed[1]));
            let edges = V::from_floats(std::hint::black_box(&EDGES));
            for other in [V::zero(), y, V::splat_float(f32::NAN)] {
                note("minimum", edges.min_floats(other));
                note("comparison", edges.less_floats(other));
                note("blend", other.less_floats(edges).blend(a, b));
            }
            // Plain code rounds by adding, so it follows the thread's rounding mode where the instructions do not.
            if rounds_to_nearest() {
                note("rounding", edges.round_floats());
            }
            note("byte conversion", V::from_words(&bytemuck::cast([edges.floats_to_i8(); 4])));
            note("F16 conversion", V::from_words(&bytemuck::cast([y.floats_to_f16(), x.floats_to_f16()])));
            note("F16 conversion", V::splat_float(V::f16_to_f32(V::f32_to_f16(y.floats()[3]))));
            if level.has_bf16_products() {
                let near_one = inlined!(|bits: V| (bits & V::splat(0x807f_807f)) | V::splat(0x3f80_3f80));
                // SAFETY: just checked.
                note("BF16 product", unsafe { near_one(a).add_bf16_products(near_one(b), y) });
            }
            let sums = V::sum_each([x, y, x.mul_floats(y), x.sub_floats(y)]);
            note("sum", V::from_floats(&bytemuck::cast([sums; 4])));
            // These come last, since not every level has them.
            if const { V::HAS_SIDES || IS_PLAIN } {
                let sides = [noise.wrapping_add(5), noise.wrapping_add(90)];
                // SAFETY: the noise holds a vector from both.
                note("load of sides", unsafe {
                    V::load_sides(sides) ^ V::load_nibbles(sides) ^ V::load_fifth_bits(sides)
                });
                for zipped in [a.zip_lanes::<1>(b), a.zip_lanes::<2>(b), a.zip_lanes::<4>(b)].as_flattened() {
                    note("zip of lanes", *zipped);
                }
                note("integer arithmetic", a.add_halves(b));
                note("signed byte product", a.dot_byte_pairs(b | V::splat_byte(1)));
            }
        },
    );
    outcomes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_level_of_this_cpu_agrees_with_plain_code() {
        for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
            assert_eq!(first_wrong_operation(level), None, "{level:?}");
        }
    }
}
