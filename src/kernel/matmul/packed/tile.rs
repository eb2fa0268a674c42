//! The inner loops: one bundle of the weights against a few tokens. Each lane works on another row of the weights.

use std::mem::offset_of;
use std::ops::Range;

use super::rounding::Terms;
use super::{PackedMatrix, Records};
use crate::simd::vector::{self, BYTES, LANES, Selector, Vector};
use crate::simd::{Level, prefetch};

/// The most tokens in a tile.
pub const TOKENS: usize = 6;
/// The rows in a bundle, where registers are many.
pub const WIDEST: usize = 4 * LANES;

#[derive(Clone, Copy)]
pub struct Tile {
    pub weights: *const u8,
    pub depth: usize,
    /// The first token's floats or record, and the bytes to the next.
    pub rows: *const u8,
    pub stride: usize,
    pub tokens: usize,
    /// A row of a bundle's width for each of [`TOKENS`].
    pub sums: *mut f32,
    /// Whether floats are added to the sums, or replace them.
    pub accumulates: bool,
    /// For each word of the depth, this is requested and moves on by `pace` bytes.
    pub ahead: *const u8,
    pub pace: usize,
    factors: *const f32,
    has_zeros: bool,
    flip: u8,
    block: usize,
    span: usize,
    terms_at: usize,
}

type Kernel = unsafe fn(&mut Tile);
type Decode = fn(&PackedMatrix, usize, Range<usize>, &mut [f32]);

/// Where there are two, they are for 4 and for 8 bits.
#[derive(Clone, Copy)]
pub struct Kernels {
    pub width: usize,
    pub takes_signed_bytes: bool,
    /// Whether weights and inputs of 8 bits are multiplied in 16, since their products would saturate otherwise.
    pub widens_bytes: bool,
    pub has_narrow_sums: bool,
    /// Float inputs, and float weights or a panel.
    pub floats: Kernel,
    /// Float inputs of up to four tokens, and integer weights.
    pub decoding: [Kernel; 2],
    pub rounded: [Kernel; 2],
    /// Fills a panel with the floats for a part of a bundle's depth.
    pub decode: [Decode; 2],
}

impl Kernels {
    pub fn at(level: Level) -> Self {
        struct All;
        impl Selector for All {
            type Output = Kernels;
            fn with<V: Vector>(self) -> Kernels {
                if const { V::MANY_REGISTERS } { Kernels::new::<V, 4>() } else { Kernels::new::<V, 1>() }
            }
        }
        vector::select(level, All)
    }

    fn new<V: Vector, const STRIPS: usize>() -> Self {
        Self {
            width: STRIPS * LANES,
            takes_signed_bytes: V::SIGNED_BIAS == 0,
            widens_bytes: !V::TAKES_ANY_BYTES,
            has_narrow_sums: V::NARROW_PARTIALS,
            floats: floats::<V::Floats, STRIPS>,
            decoding: [decoding::<V::Floats, STRIPS, 4>, decoding::<V::Floats, STRIPS, 8>],
            rounded: [rounded::<V, STRIPS, 4>, rounded::<V, STRIPS, 8>],
            decode: [decode::<V::Floats, 4>, decode::<V::Floats, 8>],
        }
    }
}

unsafe fn floats<V: Vector, const STRIPS: usize>(tile: &mut Tile) {
    // SAFETY: the caller has made a valid tile, here and below.
    unsafe {
        match tile.tokens {
            1 => tile.floats::<V, STRIPS, 1>(),
            2..=4 => tile.floats::<V, STRIPS, 4>(),
            _ => tile.floats::<V, STRIPS, TOKENS>(),
        }
    }
}

unsafe fn decoding<V: Vector, const STRIPS: usize, const BITS: usize>(tile: &mut Tile) {
    // SAFETY: as above.
    unsafe {
        if tile.tokens == 1 { tile.decoding::<V, STRIPS, 1, BITS>() } else { tile.decoding::<V, STRIPS, 4, BITS>() }
    }
}

unsafe fn rounded<V: Vector, const STRIPS: usize, const BITS: usize>(tile: &mut Tile) {
    // SAFETY: as above.
    unsafe {
        match tile.tokens {
            1 => tile.rounded::<V, STRIPS, 1, BITS>(),
            2..=4 => tile.rounded::<V, STRIPS, 4, BITS>(),
            _ => tile.rounded::<V, STRIPS, TOKENS, BITS>(),
        }
    }
}

/// Value `index` of those in each lane's word, as a float. The bytes are unsigned.
#[inline(always)]
fn value<V: Vector, const BITS: usize>(words: V, index: usize) -> V {
    (words.shift_right(8 * (index % 4) + 4 * (index / 4)) & V::splat((1 << BITS) - 1)).to_floats()
}

fn decode<V: Vector, const BITS: usize>(matrix: &PackedMatrix, bundle: usize, part: Range<usize>, panel: &mut [f32]) {
    let (strips, panel) = (matrix.width / LANES, panel.as_chunks_mut::<LANES>().0);
    let words: &[[u32; LANES]] = bytemuck::cast_slice(matrix.values(bundle, part.clone()));
    V::enter(
        #[inline(always)]
        move || {
            let (flip, middle) = (V::splat_byte(matrix.flip), V::splat_float(matrix.middle().into()));
            let (factors, pitch) = (matrix.factors(bundle).as_chunks::<LANES>().0, matrix.factors_of_a_block() / LANES);
            let groups = words.chunks_exact(BITS / 2 * strips).zip(panel.chunks_exact_mut(LANES * strips));
            for (start, (words, panel)) in part.step_by(LANES).zip(groups) {
                let factors = &factors[start / matrix.block * pitch..];
                for strip in 0..strips {
                    let scale = V::from_floats(&factors[strip]);
                    let zero = if matrix.has_zeros {
                        V::from_floats(&factors[strips + strip]).add_floats(middle)
                    } else {
                        middle
                    };
                    for word in 0..BITS / 2 {
                        let words = V::from_words(&words[word * strips + strip]) ^ flip;
                        for index in 0..32 / BITS {
                            let weights = value::<V, BITS>(words, index).sub_floats(zero).mul_floats(scale);
                            panel[(word * (32 / BITS) + index) * strips + strip] = weights.floats();
                        }
                    }
                }
            }
        },
    )
}

impl Tile {
    /// The rest is for the caller to set.
    pub fn of(matrix: &PackedMatrix, bundle: usize, records: Option<&Records>) -> Self {
        let (null, &PackedMatrix { has_zeros, flip, block, .. }) = (std::ptr::null(), matrix);
        Self {
            weights: null,
            depth: 0,
            rows: null,
            stride: 0,
            tokens: 0,
            sums: std::ptr::null_mut(),
            accumulates: false,
            ahead: null,
            pace: 0,
            factors: matrix.factors(bundle).as_ptr(),
            has_zeros,
            flip,
            block,
            span: records.map_or(block, |records| records.span),
            terms_at: records.map_or(0, Records::terms_at),
        }
    }

    /// A short tile computes its last token again.
    #[inline(always)]
    fn rows<const COUNT: usize>(&self) -> [*const u8; COUNT] {
        std::array::from_fn(|token| self.rows.wrapping_add(token.min(self.tokens - 1) * self.stride))
    }

    #[inline(always)]
    fn request(&mut self) {
        prefetch::to_l2(self.ahead);
        self.ahead = self.ahead.wrapping_add(self.pace);
    }

    /// The next vector of each strip.
    #[inline(always)]
    unsafe fn next<V: Vector, const STRIPS: usize>(&mut self) -> [V; STRIPS] {
        let mut words = [V::zero(); STRIPS];
        for strip in 0..STRIPS {
            // SAFETY: the caller stays within the depth.
            words[strip] = unsafe { V::load(self.weights.add(strip * BYTES)) };
        }
        self.weights = self.weights.wrapping_add(STRIPS * BYTES);
        self.request();
        words
    }

    /// Writes `change(token, strip, earlier)` to each vector of the sums. They start from zero.
    #[inline(always)]
    unsafe fn update<V: Vector, const STRIPS: usize, const COUNT: usize>(
        &mut self,
        change: impl Fn(usize, usize, V) -> V,
    ) {
        unroll!(token in [0, 1, 2, 3, 4, 5] {
            for strip in 0..if token < COUNT { STRIPS } else { 0 } {
                // SAFETY: the sums have a row for each token.
                unsafe {
                    let place = self.sums.add((token * STRIPS + strip) * LANES).cast::<u8>();
                    change(token, strip, V::load(place)).store(place);
                }
            }
        });
    }

    /// Runs `body` on a copy that stays in registers.
    #[inline(always)]
    unsafe fn run<V: Vector, const STRIPS: usize, const COUNT: usize>(&mut self, body: impl FnOnce(&mut Self)) {
        V::enter(
            #[inline(always)]
            || {
                let mut tile = *self;
                if !tile.accumulates {
                    // SAFETY: the caller's promise.
                    unsafe { tile.update::<V, STRIPS, COUNT>(inlined!(|_, _, _| V::zero())) };
                }
                body(&mut tile);
                self.ahead = tile.ahead;
            },
        )
    }

    unsafe fn floats<V: Vector, const STRIPS: usize, const COUNT: usize>(&mut self) {
        // SAFETY: the tile is valid for its depth and its tokens.
        unsafe {
            self.run::<V, STRIPS, COUNT>(
                #[inline(always)]
                |tile| {
                    let (rows, mut sums) = (tile.rows::<COUNT>(), [[V::zero(); STRIPS]; COUNT]);
                    for at in 0..tile.depth {
                        let weights = tile.next::<V, STRIPS>();
                        for token in 0..COUNT {
                            let input = V::splat_from(rows[token].add(4 * at));
                            for strip in 0..STRIPS {
                                sums[token][strip] = weights[strip].mul_add_splat(input, sums[token][strip]);
                            }
                        }
                    }
                    tile.update::<V, STRIPS, COUNT>(inlined!(
                        |token: usize, strip: usize, earlier| sums[token][strip].add_floats(earlier)
                    ));
                },
            )
        }
    }

    /// Of the current block: vector `strip` of the scales, and after those of the zero points.
    #[inline(always)]
    unsafe fn factor<V: Vector>(&self, strip: usize) -> V {
        // SAFETY: the caller stays within the blocks.
        unsafe { V::load(self.factors.add(strip * LANES).cast()) }
    }

    #[inline(always)]
    fn end_block(&mut self, strips: usize) {
        self.factors = self.factors.wrapping_add((strips * LANES) << u8::from(self.has_zeros));
    }

    unsafe fn decoding<V: Vector, const STRIPS: usize, const COUNT: usize, const BITS: usize>(&mut self) {
        // SAFETY: the tile is valid for its depth and its tokens.
        unsafe {
            self.run::<V, STRIPS, COUNT>(
                #[inline(always)]
                |tile| {
                    let (rows, flip, mut at) = (tile.rows::<COUNT>(), V::splat_byte(tile.flip), 0);
                    while at < tile.depth {
                        let mut zeros = [V::splat_float((1 << (BITS - 1)) as f32); STRIPS];
                        for strip in 0..if tile.has_zeros { STRIPS } else { 0 } {
                            zeros[strip] = zeros[strip].add_floats(tile.factor(STRIPS + strip));
                        }
                        let (end, mut sums) = (tile.depth.min(at + tile.block), [[V::zero(); STRIPS]; COUNT]);
                        while at < end {
                            let words = tile.next::<V, STRIPS>();
                            unroll!(index in [0, 1, 2, 3, 4, 5, 6, 7] {
                                for strip in 0..if index < 32 / BITS { STRIPS } else { 0 } {
                                    let words = if BITS == 8 { words[strip] ^ flip } else { words[strip] };
                                    let weights = value::<V, BITS>(words, index).sub_floats(zeros[strip]);
                                    for token in 0..COUNT {
                                        let input = V::splat_from(rows[token].add(4 * (at + index)));
                                        sums[token][strip] = weights.mul_add_floats(input, sums[token][strip]);
                                    }
                                }
                            });
                            at += 32 / BITS;
                        }
                        let block = *tile;
                        tile.update::<V, STRIPS, COUNT>(inlined!(|token: usize, strip: usize, earlier| {
                            sums[token][strip].mul_add_floats(block.factor(strip), earlier)
                        }));
                        tile.end_block(STRIPS);
                    }
                },
            )
        }
    }

    /// Adds the products of the next word of the weights, which starts `at` in the depth.
    #[inline(always)]
    unsafe fn add_word<V: Vector, const STRIPS: usize, const COUNT: usize, const BITS: usize>(
        &mut self,
        rows: [*const u8; COUNT],
        at: usize,
        sums: &mut [[V; STRIPS]; COUNT],
    ) {
        let in_halves = const { BITS == 8 && !V::TAKES_ANY_BYTES };
        // SAFETY: the caller stays within the depth.
        let words = unsafe { self.next::<V, STRIPS>() };
        unroll!(half in [0, 1] {
            let mut weights = words;
            for strip in 0..STRIPS {
                if BITS == 4 {
                    weights[strip] = words[strip].byte_field(4 * half, 4, 0);
                } else if in_halves {
                    weights[strip] = words[strip].shift_left(8 - 8 * half).signed_high_bytes();
                }
            }
            for token in 0..if half == 0 || BITS == 4 || in_halves { COUNT } else { 0 } {
                // SAFETY: as above.
                let inputs = unsafe { V::splat_from(rows[token].add((at << u8::from(in_halves)) + 4 * half)) };
                for strip in 0..STRIPS {
                    let (weights, sum) = (weights[strip], sums[token][strip]);
                    let sum = if in_halves { sum.add_words(weights.dot_halves(inputs)) } else { weights.add_products(inputs, sum) };
                    sums[token][strip] = sum.pinned();
                }
            }
        });
    }

    unsafe fn rounded<V: Vector, const STRIPS: usize, const COUNT: usize, const BITS: usize>(&mut self) {
        // SAFETY: the tile is valid for its depth and its tokens, and each record has the terms of each span.
        unsafe {
            self.run::<V, STRIPS, COUNT>(
                #[inline(always)]
                |tile| {
                    let is_narrow = const { BITS == 4 && V::NARROW_PARTIALS };
                    let (rows, mut terms, mut at, mut block_end) = (tile.rows::<COUNT>(), tile.terms_at, 0, tile.block);
                    while at < tile.depth {
                        let term = inlined!(|token: usize, field: usize| V::splat_from(rows[token].add(terms + field)));
                        let (end, mut sums) = (tile.depth.min(at + tile.span), [[V::zero(); STRIPS]; COUNT]);
                        for token in 0..if is_narrow { 0 } else { COUNT } {
                            sums[token] = [term(token, offset_of!(Terms, start)); STRIPS];
                        }
                        loop {
                            tile.add_word::<V, STRIPS, COUNT, BITS>(rows, at, &mut sums);
                            at += 32 / BITS;
                            if at >= end {
                                break;
                            }
                        }
                        let block = *tile;
                        let scaled = inlined!(|token: usize, strip: usize| {
                            let mut sum = sums[token][strip];
                            if is_narrow {
                                sum = sum.widen(V::splat(0x0001_0001)).add_words(term(token, offset_of!(Terms, start)));
                            }
                            sum.to_floats().mul_floats(term(token, offset_of!(Terms, scale)))
                        });
                        if block.has_zeros {
                            tile.update::<V, STRIPS, COUNT>(inlined!(|token, strip: usize, earlier| {
                                let inputs = term(token, offset_of!(Terms, negated_sum));
                                let sum = inputs.mul_add_floats(block.factor(STRIPS + strip), scaled(token, strip));
                                sum.mul_add_floats(block.factor(strip), earlier)
                            }));
                        } else {
                            tile.update::<V, STRIPS, COUNT>(inlined!(|token, strip, earlier| {
                                scaled(token, strip).mul_add_floats(block.factor(strip), earlier)
                            }));
                        }
                        terms += size_of::<Terms>();
                        if at == block_end {
                            tile.end_block(STRIPS);
                            block_end += tile.block;
                        }
                    }
                },
            )
        }
    }
}
