//! The inner loop of float products and of attention.

use super::ending::{Ending, Keep, Rows};
use super::engine::{Pace, Prefetch, Tile, Twin};
use crate::simd::vector::{self, BYTES, LANES, Selector, Vector};
use crate::simd::{Level, opaque, prefetch};

/// Columns that share each load of the vectors, where registers are few.
const TILE_COLUMNS: usize = 6;
/// Two panels do not stay in L1, so each is requested this many vectors ahead.
const PANEL_LEAD: usize = 8;

/// `sums[c] += Σ vectors[k] · scalars[k, c]`.
#[derive(Clone, Copy)]
pub struct Outer {
    pub vectors: *const u8,
    pub depth: usize,
    pub scalars: *const u8,
    /// Bytes between the scalars of consecutive columns; those of a column are adjacent. `ACROSS`, it is the reverse.
    pub stride: usize,
    pub columns: usize,
    /// A vector for each column.
    pub sums: *mut f32,
    pub accumulate: bool,
}

pub type RunOuter<E> = unsafe fn(Outer, Option<Twin>, &mut Prefetch, &E);
pub type RunSpread = unsafe fn(Outer, usize, &Rows);

/// [`Outer`] for the tiles of a product, at one SIMD level.
#[derive(Clone, Copy)]
pub struct OuterKernel {
    tile_columns: usize,
    pub takes_twins: bool,
    run: RunOuter<Keep>,
}

impl OuterKernel {
    pub fn new<V: Vector, const BF16: bool>() -> Self {
        Self {
            tile_columns: if V::MANY_REGISTERS { 12 } else { TILE_COLUMNS },
            takes_twins: V::MANY_REGISTERS,
            run: Outer::run_ending::<V, false, BF16, Keep>,
        }
    }

    /// The kernel for floats.
    pub fn at(level: Level) -> Self {
        struct Floats;
        impl Selector for Floats {
            type Output = OuterKernel;
            fn with<V: Vector>(self) -> OuterKernel {
                OuterKernel::new::<V, false>()
            }
        }
        vector::select_for_floats(level, Floats)
    }

    /// [`Self::run`] for floats, with another ending.
    pub fn ending_in<E: Ending>(level: Level) -> RunOuter<E> {
        struct For<E>(std::marker::PhantomData<E>);
        impl<E: Ending> Selector for For<E> {
            type Output = RunOuter<E>;
            fn with<V: Vector>(self) -> RunOuter<E> {
                Outer::run_ending::<V, false, false, E>
            }
        }
        vector::select_for_floats(level, For(std::marker::PhantomData))
    }

    /// The kernel for a strip whose vectors are *spread*: a pitch apart, and not adjacent. A level with twins reads such
    /// strips in pairs instead.
    pub fn spread_at(level: Level) -> Option<RunSpread> {
        struct Spread;
        impl Selector for Spread {
            type Output = Option<RunSpread>;
            fn with<V: Vector>(self) -> Option<RunSpread> {
                if const { V::MANY_REGISTERS } { None } else { Some(Outer::run_spread::<V>) }
            }
        }
        vector::select_for_floats(level, Spread)
    }

    /// About how often one strip advances the prefetch. Requests that came in bursts would stall the arithmetic.
    pub fn prefetches(&self, depth: usize, columns: usize) -> usize {
        depth / LANES * columns.div_ceil(self.tile_columns)
    }

    /// # Safety
    /// The pointers are valid for the depth and the columns, and so are those of the twin.
    #[inline]
    pub unsafe fn run(&self, outer: Outer, twin: Option<Twin>, prefetch: &mut Prefetch) {
        // SAFETY: the caller's promise.
        unsafe { (self.run)(outer, twin, prefetch, &Keep) }
    }

    /// # Safety
    /// The tile's panels have `depth` vectors, its records as many words, and its sums cover the columns.
    pub unsafe fn multiply(&self, tile: &mut Tile, depth: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.run)(Outer { depth, ..Outer::of(tile) }, tile.twin, &mut tile.prefetch, &Keep) }
    }
}

impl Outer {
    pub fn of(tile: &Tile) -> Self {
        let Tile { weights: vectors, depth, inputs: scalars, column_stride: stride, columns, sums, accumulate, .. } =
            *tile;
        Self { vectors, depth, scalars, stride, columns, sums, accumulate }
    }

    /// # Safety
    /// The pointers are valid for the depth and the columns, and so are those of the twin, which needs many registers.
    pub unsafe fn run<V: Vector, const ACROSS: bool>(self, twin: Option<Twin>, prefetch: &mut Prefetch) {
        // SAFETY: the caller's promise.
        unsafe { self.run_ending::<V, ACROSS, false, Keep>(twin, prefetch, &Keep) }
    }

    /// With `BF16`, each word of the vectors and the scalars holds two such numbers instead of a float.
    ///
    /// # Safety
    /// As for [`Self::run`], and the ending is valid for the columns.
    pub unsafe fn run_ending<V: Vector, const ACROSS: bool, const BF16: bool, E: Ending>(
        self,
        twin: Option<Twin>,
        prefetch: &mut Prefetch,
        ending: &E,
    ) {
        // SAFETY: the promise to `run`.
        unsafe {
            match twin {
                None => self.tiles::<V, ACROSS, BF16, 1, false>(Twin::NONE, prefetch, ending),
                Some(twin) if const { V::MANY_REGISTERS } => {
                    self.tiles::<V, ACROSS, BF16, 2, false>(twin, prefetch, ending)
                }
                Some(_) => unreachable!("twins need many registers"),
            }
        }
    }

    /// For one strip whose vectors lie `pitch` bytes apart. The strips that follow it are requested meanwhile.
    ///
    /// # Safety
    /// As for [`Self::run_ending`].
    unsafe fn run_spread<V: Vector>(self, pitch: usize, ending: &Rows) {
        let (spacing, prefetch) = (Twin { pitch, ..Twin::NONE }, &mut Prefetch::new(self.vectors, 0));
        // SAFETY: the caller's promise.
        unsafe { self.tiles::<V, false, false, 1, true>(spacing, prefetch, ending) }
    }

    /// A scalar that meets two strips halves the loads, which bound one strip where a vector is a single register.
    unsafe fn tiles<V: Vector, const ACROSS: bool, const BF16: bool, const STRIPS: usize, const SPREAD: bool>(
        self,
        twin: Twin,
        prefetch: &mut Prefetch,
        ending: &impl Ending,
    ) {
        V::enter(
            #[inline(always)]
            || {
                let mut first = 0;
                macro_rules! tile {
                    ($columns:expr) => {
                        // SAFETY: the promise to `run`.
                        unsafe {
                            self.tile::<V, ACROSS, BF16, { $columns }, STRIPS, SPREAD>(first, twin, prefetch, ending)
                        }
                    };
                }
                while first < self.columns {
                    // Two tiles of four keep more sums in flight than one of six and one of two, and so do four and three.
                    first += match self.columns - first {
                        8..12 | 16 if V::MANY_REGISTERS => tile!(8),
                        12.. if V::MANY_REGISTERS => tile!(12),
                        5 => tile!(5),
                        1 => tile!(1),
                        3 if const { STRIPS == 1 } => tile!(3),
                        2 | 3 => tile!(2),
                        6 | 10.. if STRIPS == 1 => tile!(TILE_COLUMNS),
                        _ => tile!(4),
                    };
                }
            },
        )
    }

    #[inline(always)]
    unsafe fn tile<
        V: Vector,
        const ACROSS: bool,
        const BF16: bool,
        const COLUMNS: usize,
        const STRIPS: usize,
        const SPREAD: bool,
    >(
        self,
        first: usize,
        twin: Twin,
        prefetch: &mut Prefetch,
        ending: &impl Ending,
    ) -> usize {
        let (column_stride, depth_stride) = if ACROSS { (4, self.stride) } else { (self.stride, 4) };
        let mut next_tile = self.scalars.wrapping_add((first + COLUMNS) * column_stride);
        // SAFETY: the promise to `run`.
        unsafe {
            let mut totals = [[V::zero(); COLUMNS]; STRIPS];
            // Three pointers and three distances reach twelve columns.
            let (mut vectors, mut scalars) = (self.vectors, [self.scalars; 3]);
            for (group, scalars) in scalars.iter_mut().enumerate() {
                *scalars = scalars.wrapping_add((first + 4 * group) * column_stride);
            }
            let mut step = inlined!(|index: usize, together: usize| {
                let mut loaded = [V::zero(); STRIPS];
                for strip in 0..STRIPS {
                    loaded[strip] = V::load(vectors.add(strip * twin.panel));
                    if SPREAD {
                        // The end of the strip after the next.
                        prefetch::to_l2(vectors.wrapping_add(3 * BYTES - 1));
                    }
                    if STRIPS > 1 {
                        prefetch::to_l1(vectors.wrapping_add(strip * twin.panel + PANEL_LEAD * twin.pitch));
                    }
                }
                for column in 0..COLUMNS {
                    let scalar = V::splat_from(
                        scalars[column / 4].add(column % 4 * column_stride + if ACROSS { 0 } else { 4 * index }),
                    );
                    for strip in 0..STRIPS {
                        let total = &mut totals[strip][column];
                        *total = if const { BF16 } {
                            loaded[strip].add_bf16_products(scalar, *total)
                        } else {
                            loaded[strip].mul_add_splat(scalar, *total)
                        };
                    }
                }
                vectors = vectors.wrapping_add(if STRIPS > 1 || SPREAD { twin.pitch } else { BYTES });
                for scalars in &mut scalars[..COLUMNS.div_ceil(4)] {
                    if ACROSS {
                        *scalars = scalars.wrapping_add(depth_stride);
                    } else if index + 1 == together {
                        *scalars = opaque(scalars.wrapping_add(together * depth_stride));
                    }
                }
            });
            // Unrolling the steps of two strips makes the compiler spill their sums.
            let unrolled = if STRIPS == 1 { 4 } else { 1 };
            // Hidden, so that the compiler does not unroll further.
            let rounds = std::hint::black_box(LANES / unrolled);
            // A cache line of each column's scalars at a time.
            for _ in 0..self.depth / LANES {
                if !ACROSS {
                    if !SPREAD {
                        (0..COLUMNS).for_each(|column| prefetch::to_l1(next_tile.wrapping_add(column * column_stride)));
                    }
                    next_tile = next_tile.wrapping_add(BYTES);
                    (0..STRIPS).for_each(|_| prefetch.advance());
                }
                for _ in 0..rounds {
                    unroll!(index in [0, 1, 2, 3] {
                        if index < unrolled {
                            step(index, unrolled);
                        }
                    });
                }
            }
            for _ in 0..self.depth % LANES {
                step(0, 1);
            }
            let kept = inlined!(|strip: usize, column: usize| {
                self.sums.add(strip * twin.sums + LANES * (first + column)).cast::<u8>()
            });
            // Hidden, so that the compiler does not work out every address before the loops.
            let ending = std::hint::black_box(ending).moved(0, first);
            unroll!(column in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11] {
                for strip in 0..if column < COLUMNS { STRIPS } else { 0 } {
                    let (mut total, kept) = (totals[strip][column], kept(strip, column));
                    if self.accumulate {
                        total = total.add_floats(V::load(kept));
                    }
                    ending.put(strip, column, total, kept);
                }
            });
        }
        COLUMNS
    }
}
