//! Writes a convolution's sums. Their [`Epilogue`] is applied on the way, while they are still in registers.

use std::marker::PhantomData;
use std::ops::Range;

use crate::kernel::epilogue::is_constant_in_rows;
use crate::kernel::matmul::Rows;
use crate::kernel::{Activation, Epilogue, Path, RawView, Strided, Term, View, ViewMut, claims};
use crate::simd::prefetch;
use crate::simd::vector::{LANES, Vector};

/// Only a negative zero changes no sum.
static NO_BIAS: f32 = -0.0;
static NO_SCALE: f32 = 1.0;

/// Whether the engines can apply an epilogue with these terms, which have the output's shape. The scale has to be the same at
/// every place, and so has the first of two addends, which is then a *bias*.
pub fn takes_terms(scale: Option<RawView>, addends: [Option<RawView>; 2]) -> bool {
    scale.is_none_or(is_bias) && bias_and_addend(addends).is_some()
}

fn is_bias<A: Copy>(view: Strided<A>) -> bool {
    is_constant_in_rows(&view) && view.narrowed(0, 0..1).has_plain_rows()
}

fn bias_and_addend<A: Copy>(addends: [Option<Strided<A>>; 2]) -> Option<[Option<Strided<A>>; 2]> {
    let [bias, addend] = match addends {
        [Some(only), None] if !is_bias(only) => [None, Some(only)],
        both => both,
    };
    (bias.is_none_or(is_bias) && addend.is_none_or(|addend| addend.has_plain_rows())).then_some([bias, addend])
}

/// The result of a convolution, `[places, filters, images]`, which tasks write run by run.
pub(super) struct Output<'a> {
    pub view: RawView,
    scale: Option<View<'a>>,
    bias: Option<View<'a>>,
    addend: Option<View<'a>>,
    /// The least and the greatest value, which are infinite without a clamp.
    bounds: [f32; 2],
    function: Option<Activation<'a>>,
    borrowed: PhantomData<ViewMut<'a>>,
}

impl<'a> Output<'a> {
    /// No term of the epilogue is the output itself, since an engine may write a place twice.
    pub fn new(view: ViewMut<'a>, epilogue: &Epilogue<'a>) -> Self {
        let view_of = |term| match term {
            Term::View(term) if term.shape() == view.shape() => term,
            _ => unreachable!("a term has the output's shape, and lies apart from it"),
        };
        let addends = bias_and_addend(epilogue.addends.map(|term| term.map(view_of)));
        let [bias, addend] = addends.expect("the engines take these addends");
        let scale = epilogue.scale.map(view_of);
        assert!(super::writes(view.raw()) && scale.is_none_or(is_bias));
        Path::ScaledConvolution.note_if(scale.is_some());
        let (bounds, function) = match epilogue.activation {
            Some(Activation::Clamp(bounds)) => (bounds, None),
            other => ([f32::NEG_INFINITY, f32::INFINITY], other),
        };
        Self { view: view.raw(), scale, bias, addend, bounds, function, borrowed: PhantomData }
    }

    /// Some consecutive places of one filter in one image.
    ///
    /// # Safety
    /// No other task has them.
    #[inline(always)]
    pub unsafe fn run(&self, [filter, image]: [usize; 2], places: Range<usize>) -> Run<'_> {
        let (Self { scale, bias, addend, function, .. }, row, len) = (self, [filter, image], places.len());
        let [all, filters, images, _] = self.view.shape();
        assert!(places.end <= all && filter < filters && image < images);
        let start = float_at(&self.view, row, places.start);
        claims::note(start.cast(), 4, 4, len);
        Run {
            start,
            len,
            // SAFETY: the view has the output's shape.
            scale: scale.as_ref().map_or(NO_SCALE, |scale| unsafe { float_at(scale, row, 0).read() }),
            // SAFETY: as above.
            bias: bias.as_ref().map_or(NO_BIAS, |bias| unsafe { float_at(bias, row, 0).read() }),
            addend: addend.as_ref().map(|addend| float_at(addend, row, places.start).cast_const()),
            bounds: self.bounds,
            function,
        }
    }

    /// Lets tiles write whole vectors, from this place of this filter on. Their runs must still be [closed](Run::close).
    pub fn rows(&self, row: [usize; 2], place: usize) -> Rows {
        let at = |view: &View, place: usize| (float_at(view, row, place).cast_const().cast(), view.layout.strides[1]);
        Rows {
            output: (float_at(&self.view, row, place).cast(), self.view.layout.strides[1]),
            scale: self.scale.as_ref().map_or(((&raw const NO_SCALE).cast(), 0), |scale| at(scale, 0)),
            bias: self.bias.as_ref().map_or(((&raw const NO_BIAS).cast(), 0), |bias| at(bias, 0)),
            addend: self.addend.as_ref().map(|addend| at(addend, place)),
            bounds: self.bounds,
        }
    }

    /// Fetches what a run will touch.
    #[inline(always)]
    pub fn request(&self, row: [usize; 2], places: Range<usize>) {
        let request = inlined!(|start: *mut f32, fetch: fn(*const u8)| {
            (0..places.len()).step_by(LANES).for_each(|offset| fetch(start.wrapping_add(offset).cast()));
        });
        request(float_at(&self.view, row, places.start), prefetch::to_write);
        if let Some(addend) = &self.addend {
            request(float_at(addend, row, places.start), prefetch::to_l2);
        }
    }
}

#[inline(always)]
fn float_at<A>(view: &Strided<A>, [filter, image]: [usize; 2], place: usize) -> *mut f32 {
    view.data.wrapping_add(4 * place + filter * view.layout.strides[1] + image * view.layout.strides[2]).cast()
}

pub(super) struct Run<'a> {
    start: *mut f32,
    len: usize,
    scale: f32,
    bias: f32,
    addend: Option<*const f32>,
    bounds: [f32; 2],
    function: &'a Option<Activation<'a>>,
}

impl Run<'_> {
    /// Writes a vector from place `at` of the run. Lanes past the end of the run are dropped.
    #[inline(always)]
    pub fn put<V: Vector>(&self, at: usize, sums: V) {
        let left = self.len.checked_sub(at).expect("the place is in the run");
        let mut values = sums.mul_floats(V::splat_float(self.scale)).add_floats(V::splat_float(self.bias));
        // SAFETY: the run and its addend have `left` elements from here, and the run is ours.
        unsafe {
            if let Some(addend) = self.addend {
                let (mut tail, mut terms) = ([0.0; LANES], addend.add(at));
                if left < LANES {
                    copy_few(terms, tail.as_mut_ptr(), left);
                    terms = tail.as_ptr();
                }
                values = values.add_floats(V::load(terms.cast()));
            }
            values = V::splat_float(self.bounds[0]).max_floats(V::splat_float(self.bounds[1]).min_floats(values));
            match left {
                LANES.. => values.store(self.start.add(at).cast()),
                _ => copy_few(values.floats().as_ptr(), self.start.add(at), left),
            }
        }
    }

    /// Fetches the output at this distance from the start of the run.
    #[inline(always)]
    pub fn request(&self, distance: usize) {
        prefetch::to_write(self.start.wrapping_add(distance).cast());
    }

    /// Ends a run of which every place has been put.
    #[inline(always)]
    pub fn close(&self) {
        if let Some(function) = self.function {
            // SAFETY: the run is ours.
            function.apply(unsafe { std::slice::from_raw_parts_mut(self.start, self.len) });
        }
    }
}

/// Copies fewer floats than a vector holds, without a call.
///
/// # Safety
/// Both sides have them, and lie apart.
#[inline(always)]
unsafe fn copy_few(from: *const f32, to: *mut f32, len: usize) {
    unroll!(bit in [8, 4, 2, 1] {
        if len & bit != 0 {
            let done = len & !(2 * bit - 1);
            // SAFETY: the caller's promise.
            unsafe { to.add(done).copy_from_nonoverlapping(from.add(done), bit) };
        }
    });
}
