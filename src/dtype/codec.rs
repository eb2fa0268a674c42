//! Turns each type's block code into functions on rows of bytes.

use std::array::from_fn;

use bytemuck::{cast_slice, cast_slice_mut};

use super::blocks::*;
use super::search::{CHUNK_LEN, Chunk, Fit, Recipe};
use super::{FromFloat, ToFloat, Type, fp8, plain};
use crate::simd::vector::{self, LANES, Selector, Vector};

/// Encodes rows by a search, with an importance for each column or without.
pub type SearchRows = fn(source: &[f32], row_len: usize, importance: Option<&[f32]>, target: &mut [u8]);

pub struct Codec {
    pub decode: ToFloat,
    pub encode: FromFloat,
    pub encode_reference: FromFloat,
    pub search: Option<SearchRows>,
    /// The first block that holds an infinity or NaN.
    pub find_non_finite: fn(&[u8]) -> Option<usize>,
}

impl Codec {
    pub const fn plain(decode: ToFloat, encode: FromFloat, find_non_finite: fn(&[u8]) -> Option<usize>) -> Self {
        Self { decode, encode, encode_reference: encode, search: None, find_non_finite }
    }

    const fn rounded<B: Rounded>() -> Self {
        Self::plain(decode::<B>, encode::<B, false>, find_non_finite::<B>)
    }

    const fn rounded_two_ways<B: Rounded>() -> Self {
        Self { encode_reference: encode::<B, true>, ..Self::rounded::<B>() }
    }

    const fn rounded_or_searched<B: Rounded + Searched>() -> Self {
        Self { search: Some(search::<B>), ..Self::rounded::<B>() }
    }

    const fn searched<B: Searched>() -> Self {
        Self {
            search: Some(search::<B>),
            ..Self::plain(decode::<B>, |x, y| search::<B>(x, x.len(), None, y), find_non_finite::<B>)
        }
    }

    #[inline]
    pub fn of(dtype: Type) -> &'static Self {
        static CODECS: [Codec; Type::COUNT] = {
            let mut codecs = [plain::F32; Type::COUNT];
            let mut i = 0;
            while i < Type::ALL.len() {
                codecs[Type::ALL[i] as usize] = Codec::new(Type::ALL[i]);
                i += 1;
            }
            codecs
        };
        &CODECS[dtype as usize]
    }

    const fn new(dtype: Type) -> Self {
        match dtype {
            Type::F32 => plain::F32,
            Type::F16 => plain::F16,
            Type::BF16 => plain::BF16,
            Type::F64 => plain::F64,
            Type::I8 => plain::I8,
            Type::I16 => plain::I16,
            Type::I32 => plain::I32,
            Type::I64 => plain::I64,
            Type::F8_E4M3 => Self::plain(fp8::decode, fp8::encode, |x| x.iter().position(|&code| fp8::is_nan(code))),
            Type::Q4_0 => Self::rounded_or_searched::<BlockQ4_0>(),
            Type::Q4_1 => Self::rounded_or_searched::<BlockQ4_1>(),
            Type::Q5_0 => Self::rounded_or_searched::<BlockQ5_0>(),
            Type::Q5_1 => Self::rounded_or_searched::<BlockQ5_1>(),
            Type::IQ4_NL => Self::rounded_or_searched::<BlockIq4Nl>(),
            Type::Q8_0 => Self::rounded_two_ways::<BlockQ8_0>(),
            Type::Q8_1 => Self::rounded_two_ways::<BlockQ8_1>(),
            Type::Q8_K => Self::rounded::<BlockQ8K>(),
            Type::Q1_0 => Self::rounded::<BlockQ1_0>(),
            Type::Q2_0 => Self::rounded::<BlockQ2_0>(),
            Type::TQ1_0 => Self::rounded::<BlockTq1_0>(),
            Type::TQ2_0 => Self::rounded::<BlockTq2_0>(),
            Type::MXFP4 => Self::rounded::<BlockMxfp4>(),
            Type::NVFP4 => Self::rounded::<BlockNvfp4>(),
            Type::Q2_K => Self::searched::<BlockQ2K>(),
            Type::Q3_K => Self::searched::<BlockQ3K>(),
            Type::Q4_K => Self::searched::<BlockQ4K>(),
            Type::Q5_K => Self::searched::<BlockQ5K>(),
            Type::Q6_K => Self::searched::<BlockQ6K>(),
            Type::IQ1_S => Self::searched::<BlockIq1S>(),
            Type::IQ1_M => Self::searched::<BlockIq1M>(),
            Type::IQ2_XXS => Self::searched::<BlockIq2Xxs>(),
            Type::IQ2_XS => Self::searched::<BlockIq2Xs>(),
            Type::IQ2_S => Self::searched::<BlockIq2S>(),
            Type::IQ3_XXS => Self::searched::<BlockIq3Xxs>(),
            Type::IQ3_S => Self::searched::<BlockIq3S>(),
            Type::IQ4_XS => Self::searched::<BlockIq4Xs>(),
        }
    }
}

#[inline(always)]
fn check_lengths<B: BlockFormat>(bytes: usize, values: usize) {
    const { assert!(size_of::<B>() == B::TYPE.block_bytes()) };
    assert_eq!(bytes * B::TYPE.block_len(), values * size_of::<B>());
}

fn decode<B: BlockFormat>(source: &[u8], target: &mut [f32]) {
    struct Decode<'a, B>(&'a [B], &'a mut [[f32; LANES]]);
    impl<B: BlockFormat> Selector for Decode<'_, B> {
        type Output = ();

        fn with<V: Vector>(self) {
            V::enter(
                #[inline(always)]
                move || {
                    for (block, out) in
                        self.0.iter().zip(self.1.chunks_exact_mut(const { B::TYPE.block_len() / LANES }))
                    {
                        block.decode::<V>(out);
                    }
                },
            )
        }
    }
    check_lengths::<B>(source.len(), target.len());
    vector::run(Decode::<B>(cast_slice(source), target.as_chunks_mut().0));
}

fn encode<B: Rounded, const REFERENCE: bool>(source: &[f32], target: &mut [u8]) {
    struct Encode<'a, B, const REFERENCE: bool>(&'a [[f32; LANES]], &'a mut [B]);
    impl<B: Rounded, const REFERENCE: bool> Selector for Encode<'_, B, REFERENCE> {
        type Output = ();

        fn with<V: Vector>(self) {
            V::enter(
                #[inline(always)]
                move || {
                    for (block, x) in self.1.iter_mut().zip(self.0.chunks_exact(const { B::TYPE.block_len() / LANES }))
                    {
                        *block = if REFERENCE { B::encode_reference::<V>(x) } else { B::encode::<V>(x) };
                    }
                },
            )
        }
    }
    check_lengths::<B>(target.len(), source.len());
    vector::run(Encode::<B, REFERENCE>(source.as_chunks().0, cast_slice_mut(target)));
}

fn search<B: Searched>(source: &[f32], row_len: usize, importance: Option<&[f32]>, target: &mut [u8]) {
    check_lengths::<B>(target.len(), source.len());
    let (mut blocks, recipe) = (cast_slice_mut::<u8, B>(target).iter_mut(), &B::RECIPE);
    search_chunks(recipe, source, row_len, importance, &mut |fit, len| {
        blocks.by_ref().take(B::TYPE.blocks(len)).enumerate().for_each(|(index, block)| *block = B::pack(fit, index))
    });
}

/// Cuts rows into chunks, and hands `store` the fit and the length of each in turn.
fn search_chunks(
    recipe: &Recipe,
    source: &[f32],
    row_len: usize,
    importance: Option<&[f32]>,
    store: &mut dyn FnMut(&Fit, usize),
) {
    if source.is_empty() {
        return;
    }
    // Short rows share a chunk, which would otherwise be mostly padding.
    let span = row_len * (CHUNK_LEN / row_len).max(1);
    let repeated = importance.filter(|_| span > row_len).map(|row| from_fn::<_, CHUNK_LEN, _>(|i| row[i % row_len]));
    let importance = repeated.as_ref().map(|rows| &rows[..]).or(importance);
    let mut chunks = source.chunks(span).flat_map(|rows| rows.chunks(CHUNK_LEN).enumerate()).map(|(index, values)| {
        Chunk { values, importance: importance.map(|all| &all[index * CHUNK_LEN..][..values.len()]) }
    });
    while let Some(first) = chunks.next() {
        let second = if recipe.chunks_at_once() == 2 { chunks.next() } else { None };
        let pair = [first, second.unwrap_or_default()];
        recipe.fit(pair, row_len).iter().zip(pair).for_each(|(fit, chunk)| store(fit, chunk.values.len()));
    }
}

fn find_non_finite<B: BlockFormat>(bytes: &[u8]) -> Option<usize> {
    cast_slice::<u8, B>(bytes).iter().position(|block| !block.is_finite())
}
