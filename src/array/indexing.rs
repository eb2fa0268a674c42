//! Reads and writes at listed positions.
//!
//! The indexed tensor's axes are *outer* ones, then one for each list of positions, then *inner* ones. The lists have one
//! shape and lie inside their axes. What is read or written has the outer axes, those of the lists, and the inner ones.

use std::ffi::CStr;

use bytemuck::Pod;

use super::formula::PIECE;
use super::operand::{by_size, read_as, read_run, typed, typed_mut};
use super::{DType, Geometry, Operand};
use crate::error::Result;
use crate::kernel::{Exec, OwnKernel};
use crate::sys::memory::try_filled;

pub struct Selection {
    /// It has the tensor's offset.
    outer: Geometry,
    /// Each list, and the step of its axis.
    lists: Vec<(Operand, isize)>,
    inner: Geometry,
}

impl Selection {
    pub fn new(indexed: &Geometry, outer: usize, lists: &[Operand]) -> Self {
        let inner = outer + lists.len()..indexed.axes.len();
        Self {
            outer: indexed.picked(0..outer).merged(),
            lists: lists.iter().zip(&indexed.axes[outer..]).map(|(list, axis)| (list.merged(), axis.step)).collect(),
            inner: Geometry { offset: 0, ..indexed.picked(inner).merged() },
        }
    }

    /// What each position of the lists adds to an offset.
    fn distances(&self, inputs: &[&[u8]]) -> Result<Vec<isize>> {
        let (mut distances, mut room) = (try_filled(0, self.lists[0].0.geometry.elements())?, [0; PIECE]);
        for ((list, step), bytes) in self.lists.iter().zip(inputs) {
            for (piece, distances) in distances.chunks_mut(PIECE).enumerate() {
                let positions = list.integers(bytes, piece * PIECE, &mut room[..distances.len()]);
                distances.iter_mut().zip(positions).for_each(|(distance, &at)| *distance += at as isize * step);
            }
        }
        Ok(distances)
    }

    /// The offset of each block of inner elements, from number `first` on.
    fn starts<'a>(&'a self, distances: &'a [isize], first: usize) -> impl Iterator<Item = usize> + 'a {
        let (block, skipped) = (first / distances.len(), first % distances.len());
        (block..self.outer.elements()).flat_map(move |outer| {
            let start = self.outer.offset.wrapping_add_signed(self.outer.distance_of(outer));
            let listed = &distances[if outer == block { skipped } else { 0 }..];
            listed.iter().map(move |&distance| start.wrapping_add_signed(distance))
        })
    }
}

/// Its inputs are the tensor, and then the lists.
pub struct Gather {
    pub dtype: DType,
    pub selection: Selection,
}

impl Gather {
    fn read<T: Pod + Send + Sync>(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [T]) -> Result<()> {
        let (source, distances) = (typed::<T>(inputs[0]), self.selection.distances(&inputs[1..])?);
        let (inner, len) = (&self.selection.inner, self.selection.inner.elements());
        exec.workers.for_chunks(output, len, len + 4, |first, output| {
            let starts = self.selection.starts(&distances, first);
            match len {
                1 => output.iter_mut().zip(starts).for_each(|(target, start)| *target = source[start]),
                _ => output.chunks_mut(len).zip(starts).for_each(|(target, start)| {
                    inner.for_runs(0..len, |from, part| {
                        read_run(source, start.wrapping_add(from), inner.inner().step, &mut target[part], |x| x);
                    });
                }),
            }
            Ok(())
        })
    }
}

impl OwnKernel for Gather {
    fn name(&self) -> &'static CStr {
        c"GATHER"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        by_size!(self.dtype.size(), Word => self.read::<Word>(exec, inputs, typed_mut(output)))
    }
}

/// What becomes of an element that is written to.
///
/// C: enum ggml_rs_update in ggml-rs.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    /// Of several values for one position, the last stays.
    Replace,
    /// Every value for the position is added.
    Add,
    /// It is multiplied by every value.
    Multiply,
    /// The largest of it and the values stays.
    Maximum,
    /// The smallest stays.
    Minimum,
}
c_enum!(Update, "kind of update", [Replace, Add, Multiply, Maximum, Minimum]);

/// C: enum ggml_rs_update
pub type RawUpdate = crate::raw::Raw<Update>;

/// It works in place, on one thread, since positions may repeat. Its inputs are the tensor, the values, and the lists.
/// The values have the tensor's type, which is F32 or I64 unless they replace.
pub struct Scatter {
    pub values: Operand,
    pub update: Update,
    pub selection: Selection,
}

impl Scatter {
    fn write<T: Pod>(&self, inputs: &[&[u8]], output: &mut [u8], update: impl Fn(T, T) -> T) -> Result<()> {
        let (output, distances) = (typed_mut::<T>(output), self.selection.distances(&inputs[2..])?);
        let (len, count) = (self.selection.inner.elements(), self.values.geometry.elements());
        let (mut starts, mut room) = (self.selection.starts(&distances, 0), [T::zeroed(); PIECE]);
        let (mut at, mut left) = (0, 0);
        for first in (0..count).step_by(PIECE) {
            let values = &mut room[..PIECE.min(count - first)];
            read_as(&self.values.geometry, inputs[1], first, values, |value: T| value);
            let mut values = &*values;
            while !values.is_empty() {
                if left == 0 {
                    (at, left) = (starts.next().expect("each value has a position"), len);
                }
                let (run, rest) = values.split_at(left.min(values.len()));
                output[at..at + run.len()].iter_mut().zip(run).for_each(|(old, &new)| *old = update(*old, new));
                (values, at, left) = (rest, at + run.len(), left - run.len());
            }
        }
        Ok(())
    }
}

impl OwnKernel for Scatter {
    fn name(&self) -> &'static CStr {
        c"SCATTER"
    }

    fn run(&self, _: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        match (self.update, self.values.dtype) {
            (Update::Replace, dtype) => by_size!(dtype.size(), Word => self.write(inputs, output, |_, new: Word| new)),
            (Update::Add, DType::F32) => self.write(inputs, output, |old: f32, new| old + new),
            (update, DType::F32) => self.write(inputs, output, |old: f32, new| match update {
                Update::Multiply => old * new,
                Update::Maximum if new > old || new.is_nan() => new,
                Update::Minimum if new < old || new.is_nan() => new,
                _ => old,
            }),
            (update, _) => self.write(inputs, output, |old: i64, new| match update {
                Update::Add => old.wrapping_add(new),
                Update::Multiply => old.wrapping_mul(new),
                Update::Maximum => old.max(new),
                _ => old.min(new),
            }),
        }
    }
}
