//! Copies views into parts of a result: what makes a view contiguous, concatenates, pads and assigns to a slice.

use std::ffi::CStr;

use bytemuck::Pod;

use super::operand::{by_size, read_run, typed, typed_mut};
use super::{Axis, DType, Geometry};
use crate::error::Result;
use crate::kernel::{Exec, OwnKernel};

const LONGEST_CLUSTER: usize = 8;
const SINGLE: Axis = Axis { len: 1, step: 1 };

/// One input's way into the result.
pub struct Part {
    input: usize,
    source: Geometry,
    /// Its steps are positive, and fall from each axis to the next.
    target: Geometry,
    /// A short innermost axis of both, which they then lack: runs along it would cost more to find than to copy.
    cluster: [Axis; 2],
    /// Only F32 is added.
    adds: bool,
}

impl Part {
    /// `target` is a slice of the result, with elements.
    pub fn new(input: usize, mut source: Geometry, mut target: Geometry, adds: bool) -> Self {
        for axis in (0..target.axes.len()).filter(|&axis| target.axes[axis].step < 0).collect::<Vec<_>>() {
            for view in [&mut source, &mut target] {
                let Axis { len, step } = view.axes[axis];
                view.offset = view.offset.wrapping_add_signed((len as isize - 1) * step);
                view.axes[axis].step = -step;
            }
        }
        let [mut source, mut target] = Geometry::merged_together([&source, &target]);
        if target.axes.is_empty() {
            [&mut source, &mut target].into_iter().for_each(|view| view.axes.push(SINGLE));
        }
        let is_short =
            !adds && matches!(target.axes[..], [.., next, inner] if inner.len <= LONGEST_CLUSTER.min(next.len));
        let cluster = [&mut source, &mut target].map(|view| view.axes.pop_if(|_| is_short).unwrap_or(SINGLE));
        Self { input, source, target, cluster, adds }
    }

    /// `run` gets the target from a run's first element on, the offset of that in the source, and the run's length.
    fn for_runs<T: Pod + Send>(
        &self,
        exec: &Exec,
        output: &mut [u8],
        run: impl Fn(&mut [T], usize, usize) + Sync,
    ) -> Result<()> {
        let (Self { source, target, .. }, outer) = (self, self.target.axes[0]);
        let (stride, each) = (outer.step as usize, target.elements() / outer.len);
        let (extent, Axis { len, step }) = (target.extent(), self.cluster[1]);
        let output = &mut typed_mut::<T>(output)[extent.start..extent.end + (len - 1) * step as usize];
        exec.workers.for_chunks(output, stride, each * len, |first, output| {
            let numbers = first * each..(first + output.len().div_ceil(stride)) * each;
            let (start, skipped) = (numbers.start, target.offset + first * stride);
            target.for_runs(numbers, |to, part| {
                let from = source.offset.wrapping_add_signed(source.distance_of(start + part.start));
                run(&mut output[to - skipped..], from, part.len());
            });
            Ok(())
        })
    }

    fn copy<T: Pod + Send + Sync>(&self, exec: &Exec, input: &[T], output: &mut [u8]) -> Result<()> {
        let (from_step, to_step) = (self.source.inner().step, self.target.inner().step as usize);
        let [within_source, within_target] = self.cluster;
        self.for_runs(exec, output, |target: &mut [T], from, len| {
            for member in 0..within_source.len as isize {
                let from = from.wrapping_add_signed(member * within_source.step);
                let target = &mut target[(member * within_target.step) as usize..];
                match to_step {
                    1 => read_run(input, from, from_step, &mut target[..len], |x| x),
                    _ => (0..len)
                        .for_each(|at| target[at * to_step] = input[from.wrapping_add_signed(at as isize * from_step)]),
                }
            }
        })
    }

    fn add(&self, exec: &Exec, input: &[f32], output: &mut [u8]) -> Result<()> {
        let (from_step, to_step) = (self.source.inner().step, self.target.inner().step as usize);
        self.for_runs(exec, output, |target: &mut [f32], from, len| match (from_step, to_step) {
            (1, 1) => target.iter_mut().zip(&input[from..from + len]).for_each(|(sum, term)| *sum += term),
            _ => {
                (0..len).for_each(|at| target[at * to_step] += input[from.wrapping_add_signed(at as isize * from_step)])
            }
        })
    }
}

/// The parts are written in order. The inputs have the result's type.
pub struct Paste {
    pub dtype: DType,
    pub parts: Vec<Part>,
}

impl OwnKernel for Paste {
    fn name(&self) -> &'static CStr {
        c"PASTE"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        self.parts.iter().try_for_each(|part| match part.adds {
            true => part.add(exec, typed(inputs[part.input]), output),
            false => by_size!(self.dtype.size(), Word => part.copy::<Word>(exec, typed(inputs[part.input]), output)),
        })
    }
}
