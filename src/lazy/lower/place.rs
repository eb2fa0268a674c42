//! Where a tensor's elements lie, and the forms in which kernels and ggml's ops can take them.

use super::{Lowered, Lowering};
use crate::array::paste::{Part, Paste};
use crate::array::{Axis, DType, Geometry, Operand, Scalar};
use crate::dtype::Type;
use crate::error::Result;
use crate::extras::stored::ggml_shape;
use crate::ops::{copy, view};
use crate::tensor::{Layout, TensorRef};

/// The next node that the planner could still fuse into the kernel that made a result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tail {
    Scale,
    FirstAddend,
    SecondAddend,
    Activation,
}

#[derive(Clone)]
pub struct Place {
    /// A contiguous tensor.
    pub base: TensorRef,
    /// Of the base. It may be quantized where the lazy tensor is a decoding view.
    pub dtype: DType,
    pub geometry: Geometry,
    /// The value, if the base is one constant.
    pub scalar: Option<Scalar>,
    pub tail: Option<Tail>,
}

impl Place {
    pub fn whole(base: TensorRef, dtype: DType, shape: &[usize]) -> Self {
        Self { base, dtype, geometry: Geometry::contiguous(shape), scalar: None, tail: None }
    }

    pub fn with(&self, geometry: Geometry) -> Self {
        Self { geometry, tail: None, ..*self }
    }

    pub fn shape(&self) -> Vec<usize> {
        self.geometry.shape()
    }

    /// Whether it is all of its base, in order.
    pub fn is_whole(&self) -> bool {
        self.geometry.elements() == self.base.elements() && self.geometry.is_contiguous()
    }

    pub fn operand(&self) -> Operand {
        Operand { dtype: self.dtype, geometry: self.geometry.clone() }
    }

    /// With a length of 1 where it is broadcast.
    pub fn unbroadcast(&self) -> Self {
        let own = |axis: &Axis| Axis { len: if axis.step == 0 { axis.len.min(1) } else { axis.len }, step: axis.step };
        self.with(Geometry { axes: self.geometry.axes.iter().map(own).collect(), ..self.geometry })
    }

    /// `None` if ggml cannot express it.
    fn layout(&self) -> Option<Layout> {
        let (dtype, axes) = (self.base.dtype(), &self.geometry.axes);
        let (block, shape) = (dtype.block_len(), ggml_shape(&self.shape()));
        (axes.len() <= 4 && self.geometry.offset.is_multiple_of(block) && shape[0].is_multiple_of(block))
            .then_some(())?;
        let mut strides = [dtype.block_bytes(); 4];
        for dim in 0..4 {
            let step = axes.len().checked_sub(dim + 1).map(|axis| axes[axis].step).filter(|_| shape[dim] > 1);
            strides[dim] = match (dim, step) {
                (0, None | Some(1)) => continue,
                (0, _) if block > 1 => return None,
                (_, Some(step)) => {
                    dtype.row_bytes(usize::try_from(step).ok().filter(|step| step.is_multiple_of(block))?)
                }
                (1, None) => strides[0] * shape[0] / block,
                (_, None) => strides[dim - 1] * shape[dim - 1],
            };
        }
        Some(Layout { dtype, shape, strides })
    }
}

impl Lowering {
    /// `None` if ggml cannot express the place, or a plugin might not read it.
    pub(super) fn as_view(&self, place: &Place) -> Result<Option<TensorRef>> {
        let suits =
            |layout: &Layout| self.devices.is_empty() || layout.has_contiguous_rows() && !layout.may_overlap_itself();
        let Some(layout) = place.layout().filter(suits) else { return Ok(None) };
        Ok(Some(match place.is_whole() {
            true if layout.shape == place.base.shape() => place.base,
            true => view::reshape(&self.ctx, place.base, layout.shape)?,
            false => view::strided(&self.ctx, place.base, layout, layout.dtype.row_bytes(place.geometry.offset))?,
        }))
    }

    /// A place of up to four axes as a view, or else as a copy.
    pub(super) fn tensor(&mut self, place: &Place) -> Result<TensorRef> {
        match self.as_view(place)? {
            Some(view) => Ok(view),
            None => {
                let copy = self.copy(place)?;
                Ok(self.as_view(&copy)?.expect("a copy is contiguous"))
            }
        }
    }

    /// A contiguous ggml tensor of another shape.
    pub(super) fn contiguous_as(&mut self, place: &Place, shape: &[usize]) -> Result<TensorRef> {
        let place = if place.geometry.is_contiguous() { place.clone() } else { self.copy(place)? };
        self.tensor(&place.with(Geometry { offset: place.geometry.offset, ..Geometry::contiguous(shape) }))
    }

    pub(super) fn reshaped(&mut self, place: &Place, shape: &[usize]) -> Result<Place> {
        match place.geometry.reshaped(shape) {
            Some(geometry) => Ok(Place { geometry, ..*place }),
            None => Ok(self.copy(place)?.with(Geometry::contiguous(shape))),
        }
    }

    /// F32 in place of quantized blocks. Only the rows between its first element and its last are decoded.
    pub(super) fn decoded(&mut self, place: &Place) -> Result<Place> {
        if !place.dtype.is_quantized() {
            return Ok(place.clone());
        }
        if place.geometry.elements() == 0 {
            return self.empty(DType::F32, &place.shape());
        }
        let (len, extent) = (place.base.shape()[0], place.geometry.extent());
        let (offset, shape) = (extent.start / len * len, [extent.end.div_ceil(len) - extent.start / len, len]);
        let rows = self.as_view(&place.with(Geometry { offset, ..Geometry::contiguous(&shape) }))?;
        let floats = self.result(copy::cast(&self.ctx, rows.expect("they are whole rows"), Type::F32)?, &shape);
        Ok(floats.with(Geometry { offset: place.geometry.offset - offset, ..place.geometry.clone() }))
    }

    /// A place that our own kernels can read.
    pub(super) fn readable(&mut self, source: Lowered) -> Result<Place> {
        let place = self.stored(source)?;
        self.decoded(&place)
    }

    /// [`Self::readable`] that is all of its base, in order.
    pub(super) fn whole(&mut self, source: Lowered) -> Result<Place> {
        let place = self.readable(source)?;
        if place.is_whole() { Ok(place) } else { self.copy(&place) }
    }

    /// A new, contiguous node with the elements. Quantized ones are decoded.
    pub(super) fn copy(&mut self, place: &Place) -> Result<Place> {
        let (place, shape) = (self.decoded(place)?, place.shape());
        let merged = place.with(place.geometry.merged());
        // ggml's op transposes in tiles, and a plugin has it.
        let suits_ggml = merged.geometry.axes.iter().all(|axis| axis.step > 0)
            && (!self.devices.is_empty() && place.dtype == DType::F32
                || merged.geometry.inner().step > 1 && self.devices.is_empty());
        match merged.layout().filter(|_| suits_ggml) {
            Some(layout) => {
                let view = view::strided(&self.ctx, place.base, layout, layout.dtype.row_bytes(place.geometry.offset))?;
                Ok(Place { dtype: place.dtype, ..self.result(copy::cont(&self.ctx, view)?, &shape) })
            }
            None => self.pasted_copy(place),
        }
    }

    fn pasted_copy(&mut self, place: Place) -> Result<Place> {
        let (dtype, shape) = (place.dtype, place.shape());
        if place.geometry.elements() == 0 {
            return self.empty(dtype, &shape);
        }
        let parts = vec![Part::new(0, place.geometry.clone(), Geometry::contiguous(&shape), false)];
        self.own(Paste { dtype, parts }, &[place], dtype, &shape)
    }

    /// A new, contiguous node of `dtype` that the CPU computes.
    pub(super) fn output(&mut self, place: &Place, dtype: DType) -> Result<Place> {
        if !dtype.is_quantized() {
            return if self.devices.is_empty() {
                self.copy(place)
            } else {
                self.decoded(place).and_then(|place| self.pasted_copy(place))
            };
        }
        // Whole blocks are moved as bytes.
        let (stored, shape) = (dtype.stored(), place.shape());
        let in_bytes = |elements: isize| elements / stored.block_len() as isize * stored.block_bytes() as isize;
        let mut axes: Vec<_> =
            place.geometry.axes.iter().map(|&Axis { len, step }| Axis { len, step: in_bytes(step) }).collect();
        axes.last_mut().into_iter().for_each(|inner| *inner = Axis { len: stored.row_bytes(inner.len), step: 1 });
        let source = Geometry { offset: stored.row_bytes(place.geometry.offset), axes };
        let parts = vec![Part::new(0, source.clone(), Geometry::contiguous(&source.shape()), false)];
        self.own(Paste { dtype: DType::U8, parts }, std::slice::from_ref(place), dtype, &shape)
    }
}
