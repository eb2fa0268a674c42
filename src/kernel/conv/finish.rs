//! What becomes of a convolution's sums before they are written.

use std::marker::PhantomData;
use std::ops::Range;

use crate::kernel::matmul::Rows;
use crate::kernel::{Activation, RawView, Strided, View, ViewMut, claims};
use crate::simd::prefetch;
use crate::simd::vector::{LANES, Vector};

/// Only a negative zero changes no sum.
static NO_BIAS: f32 = -0.0;

/// Applied in the order of the fields. The views have the output's shape and [fit](Finish::takes).
#[derive(Clone, Copy, Default)]
pub struct Finish<'a> {
    /// The same at every place.
    pub bias: Option<View<'a>>,
    pub addend: Option<View<'a>>,
    pub activation: Option<Activation<'a>>,
}

impl Finish<'_> {
    pub fn takes_as_bias(view: RawView) -> bool {
        (view.layout.strides[0] == 0 || view.shape()[0] == 1) && Self::takes_as_addend(view.narrowed(0, 0..1))
    }

    pub fn takes_as_addend(view: RawView) -> bool {
        view.has_plain_rows()
    }
}

/// The result of a convolution, `[places, filters, images]`, which tasks write run by run.
pub(super) struct Output<'a> {
    pub view: RawView,
    finish: Finish<'a>,
    /// The least and the greatest value, which are infinite without a clamp.
    bounds: [f32; 2],
    borrowed: PhantomData<ViewMut<'a>>,
}

impl<'a> Output<'a> {
    pub fn new(view: ViewMut<'a>, finish: &Finish<'a>) -> Self {
        let fits = |other: View, takes: fn(RawView) -> bool| other.shape() == view.shape() && takes(other.raw());
        assert!(super::writes(view.raw()) && finish.bias.is_none_or(|bias| fits(bias, Finish::takes_as_bias)));
        assert!(finish.addend.is_none_or(|addend| fits(addend, Finish::takes_as_addend)));
        let (bounds, activation) = match finish.activation {
            Some(Activation::Clamp(bounds)) => (bounds, None),
            other => ([f32::NEG_INFINITY, f32::INFINITY], other),
        };
        Self { view: view.raw(), finish: Finish { activation, ..*finish }, bounds, borrowed: PhantomData }
    }

    /// Some consecutive places of one filter in one image.
    ///
    /// # Safety
    /// No other task has them.
    #[inline(always)]
    pub unsafe fn run(&self, [filter, image]: [usize; 2], places: Range<usize>) -> Run<'_> {
        let (Finish { bias, addend, activation }, row, len) = (&self.finish, [filter, image], places.len());
        let [all, filters, images, _] = self.view.shape();
        assert!(places.end <= all && filter < filters && image < images);
        let start = float_at(&self.view, row, places.start);
        claims::note(start.cast(), 4, 4, len);
        Run {
            start,
            len,
            // SAFETY: the view has the output's shape.
            bias: bias.as_ref().map_or(NO_BIAS, |bias| unsafe { float_at(bias, row, 0).read() }),
            addend: addend.as_ref().map(|addend| float_at(addend, row, places.start).cast_const()),
            bounds: self.bounds,
            function: activation,
        }
    }

    /// Lets tiles write whole vectors, from this place of this filter on. Their runs must still be [closed](Run::close).
    pub fn rows(&self, row: [usize; 2], place: usize) -> Rows {
        let at = |view: &View, place: usize| (float_at(view, row, place).cast_const().cast(), view.layout.strides[1]);
        Rows {
            output: (float_at(&self.view, row, place).cast(), self.view.layout.strides[1]),
            bias: self.finish.bias.as_ref().map_or(((&raw const NO_BIAS).cast(), 0), |bias| at(bias, 0)),
            addend: self.finish.addend.as_ref().map(|addend| at(addend, place)),
            bounds: self.bounds,
        }
    }

    /// Fetches what a run will touch.
    #[inline(always)]
    pub fn request(&self, row: [usize; 2], places: Range<usize>) {
        let request = inlined!(|start: *mut f32| {
            (0..places.len()).step_by(LANES).for_each(|offset| prefetch::to_l2(start.wrapping_add(offset).cast()));
        });
        request(float_at(&self.view, row, places.start));
        if let Some(addend) = &self.finish.addend {
            request(float_at(addend, row, places.start));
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
        let mut values = sums.add_floats(V::splat_float(self.bias));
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
        prefetch::to_l2(self.start.wrapping_add(distance).cast());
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
