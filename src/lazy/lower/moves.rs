//! Views, and the operations that only move elements.

use super::place::Place;
use super::{Job, Lowered, Lowering};
use crate::array::indexing::{Gather, Scatter, Selection, Update};
use crate::array::paste::{Part, Paste};
use crate::array::{DType, Geometry, Span};
use crate::error::Result;
use crate::lazy::op::View;
use crate::ops::{index, repeat};
use crate::tensor::MAX_SRC;

impl Lowering {
    pub(super) fn view(&mut self, view: &View, Job { shape, mut sources, .. }: Job) -> Result<Lowered> {
        let source = sources.swap_remove(0);
        if let (View::Reshape, Lowered::Expression(expression)) = (view, &source)
            && let Some(reshaped) = expression.reshaped(shape)
        {
            return Ok(Lowered::Expression(reshaped));
        }
        if let (View::Reshape, Lowered::Product(product)) = (view, &source) {
            return Ok(Lowered::Product(product.reshaped(shape)));
        }
        let place = self.stored(source)?;
        Ok(Lowered::Place(match view {
            // A copy would decode the blocks, whose type the result keeps.
            View::Reshape
                if place.geometry.reshaped(shape).is_none()
                    && place.dtype.is_quantized()
                    && self.as_view(&place)?.is_some() =>
            {
                self.output(&place, place.dtype)?.with(Geometry::contiguous(shape))
            }
            View::Reshape => self.reshaped(&place, shape)?,
            View::Permute(order) => place.with(place.geometry.picked(order.iter().copied())),
            View::Slice(spans) => place.with(place.geometry.sliced(spans, shape)),
            View::Broadcast => place.with(place.geometry.broadcast(shape)),
            View::Decode => place,
        }))
    }

    /// Writes each part to its target, in `result` or else in a new node. A node takes only so many sources, so later ones
    /// go on in its memory.
    fn paste(&mut self, mut result: Option<Place>, parts: Vec<(Place, Geometry, bool)>, job: &Job) -> Result<Place> {
        let parts: Vec<_> = parts.into_iter().filter(|(_, target, _)| target.elements() > 0).collect();
        for parts in parts.chunks(MAX_SRC - 1) {
            let inputs: Vec<_> = result.iter().chain(parts.iter().map(|(part, ..)| part)).cloned().collect();
            let numbered = (inputs.len() - parts.len()..).zip(parts);
            let parts = numbered
                .map(|(input, (part, target, adds))| Part::new(input, part.geometry.clone(), target.clone(), *adds));
            let kernel = Paste { dtype: job.dtype, parts: parts.collect() };
            result = Some(match result {
                Some(_) => self.in_place(kernel, &inputs)?,
                None => self.own(kernel, &inputs, job.dtype, job.shape)?,
            });
        }
        Ok(result.expect("the result has elements"))
    }

    fn all_readable(&mut self, job: &mut Job) -> Result<Vec<Place>> {
        std::mem::take(&mut job.sources).into_iter().map(|source| self.readable(source)).collect()
    }

    pub(super) fn concat(&mut self, axis: usize, mut job: Job) -> Result<Place> {
        let (places, whole) = (self.all_readable(&mut job)?, Geometry::contiguous(job.shape));
        if let [a, b] = &places[..]
            && !self.devices.is_empty()
            && job.dtype == DType::F32
        {
            let outer: usize = job.shape[..axis].iter().product();
            let [a, b] = [a, b].map(|part| self.contiguous_as(part, &[outer, part.geometry.elements() / outer]));
            return Ok(self.result(repeat::concat(&self.ctx, a?, b?, 0)?, job.shape));
        }
        let (mut spans, mut parts) = (vec![Span::WHOLE; job.shape.len()], Vec::new());
        for place in places {
            let target = whole.sliced(&spans, &place.shape());
            spans[axis].start += target.axes[axis].len;
            parts.push((place, target, false));
        }
        self.paste(None, parts, &job)
    }

    pub(super) fn paste_regions(&mut self, regions: &[Vec<Span>], adds: bool, mut job: Job) -> Result<Place> {
        let (mut places, whole) = (self.all_readable(&mut job)?.into_iter(), Geometry::contiguous(job.shape));
        let base = places.next().expect("the base comes first");
        let mut parts = if job.may_overwrite { Vec::new() } else { vec![(base.clone(), whole.clone(), false)] };
        for (place, spans) in places.zip(regions) {
            let target = whole.sliced(spans, &place.shape());
            parts.push((place, target, adds));
        }
        self.paste(job.may_overwrite.then_some(base), parts, &job)
    }

    pub(super) fn gather(&mut self, outer: usize, mut job: Job) -> Result<Place> {
        let places = self.all_readable(&mut job)?;
        let lists: Vec<_> = places[1..].iter().map(Place::operand).collect();
        let kernel = Gather { dtype: job.dtype, selection: Selection::new(&places[0].geometry, outer, &lists) };
        self.own(kernel, &places, job.dtype, job.shape)
    }

    pub(super) fn scatter(&mut self, outer: usize, update: Update, mut job: Job) -> Result<Place> {
        let mut places = self.all_readable(&mut job)?;
        if !job.may_overwrite {
            let copy = (places[0].clone(), Geometry::contiguous(job.shape), false);
            places[0] = self.paste(None, vec![copy], &job)?;
        }
        if places[1].geometry.elements() == 0 {
            return Ok(places.swap_remove(0));
        }
        let lists: Vec<_> = places[2..].iter().map(Place::operand).collect();
        let selection = Selection::new(&places[0].geometry, outer, &lists);
        self.in_place(Scatter { values: places[1].operand().merged(), update, selection }, &places)
    }

    pub(super) fn rows(&mut self, mut job: Job) -> Result<Place> {
        let (ids, table) = (job.sources.swap_remove(1), job.sources.swap_remove(0));
        let (ids, table) = (self.stored(ids)?, self.stored(table)?);
        let (ids, table) = (self.contiguous_as(&ids, &[ids.geometry.elements()])?, self.tensor(&table)?);
        Ok(self.result(index::get_rows(&self.ctx, table, ids)?, job.shape))
    }
}
