//! Datapoints and their labels in host memory, read in batches in a shuffled order.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use crate::backend::{OwnedBuffer, host, read_tensor, write_tensor};
use crate::dtype::Type;
use crate::error::Result;
use crate::layers::random;
use crate::sys::memory::{try_collect, try_filled};
use crate::tensor::{Context, TensorRef, shape_from};

/// SplitMix64 from a fixed seed, so that a training run can be repeated.
#[derive(Default)]
pub struct Shuffler(pub(super) Cell<u64>);

impl Shuffler {
    fn below(&self, bound: usize) -> usize {
        self.0.update(|state| state.wrapping_add(random::INCREMENT));
        ((u128::from(random::scrambled(self.0.get())) * bound as u128) >> 64) as usize
    }
}

pub struct Dataset {
    pub data: TensorRef,
    pub labels: Option<TensorRef>,
    /// Datapoints that stay together in a shuffle.
    shard_len: usize,
    /// The shard at each position. Datapoints after the last whole shard are never read.
    pub(super) order: RefCell<Vec<usize>>,
    _memory: (Option<OwnedBuffer>, Context),
}

impl Dataset {
    /// `data` and `labels` are a type and the elements for each datapoint. Labels may have none.
    pub fn new(data: (Type, i64), labels: (Type, i64), count: i64, shard_len: i64) -> Result<Self> {
        for (name, value) in [("ne_datapoint", data.1), ("ndata", count), ("ndata_shard", shard_len)] {
            ensure!(value > 0, "{name} must be positive, not {value}");
        }
        let ctx = Context::new(2 * Context::TENSOR_OVERHEAD, true)?;
        let table = |(dtype, len)| ctx.new_tensor(dtype, shape_from(&[len, count])?);
        let (data, labels) = (table(data)?, (labels.1 != 0).then(|| table(labels)).transpose()?);
        let buffer = host::buffer_type().alloc_tensors(&try_collect(ctx.tensors())?)?;
        ensure!(buffer.is_some(), OutOfMemory: "failed to allocate the dataset {data}");
        let order = RefCell::new(try_collect(0..(count / shard_len) as usize)?);
        Ok(Self { data, labels, shard_len: shard_len as usize, order, _memory: (buffer, ctx) })
    }

    pub fn datapoints(&self) -> usize {
        self.data.shape()[1]
    }

    /// Shuffles the first `count` datapoints among themselves, or all.
    pub fn shuffle(&self, shuffler: &Shuffler, count: Option<usize>) -> Result<()> {
        let (mut order, total, shard) = (self.order.borrow_mut(), self.datapoints(), self.shard_len);
        if let Some(count) = count {
            ensure!(count <= total, OutOfRange: "cannot shuffle {count} of {total} datapoints");
            ensure!(count.is_multiple_of(shard), "{count} datapoints are not whole shards of {shard}");
        }
        for last in (1..count.unwrap_or(total) / shard).rev() {
            order.swap(last, shuffler.below(last + 1));
        }
        Ok(())
    }

    fn shard_bytes(&self, table: TensorRef) -> usize {
        table.strides()[1].saturating_mul(self.shard_len)
    }

    /// The bytes of labels that go with `data_bytes` of data, which must be whole shards.
    pub fn label_bytes(&self, data_bytes: usize, wants_labels: bool) -> Result<usize> {
        ensure!(wants_labels || self.labels.is_none(), "the dataset has labels, but there is no batch to take them");
        ensure!(!wants_labels || self.labels.is_some(), "a batch of labels is wanted, but the dataset has none");
        let (shard, len) = (self.shard_bytes(self.data), self.shard_len);
        ensure!(
            data_bytes.is_multiple_of(shard),
            "a batch of {data_bytes} bytes is not whole shards of {len} datapoints, which take {shard} bytes each"
        );
        Ok(self.labels.map_or(0, |labels| self.shard_bytes(labels).saturating_mul(data_bytes / shard)))
    }

    /// Fills `target` with batch `index` of `table`, which is the data or the labels.
    pub fn gather(&self, table: TensorRef, index: i64, target: &mut [u8]) -> Result<()> {
        let (order, bytes) = (self.order.borrow(), self.shard_bytes(table));
        let shards = target.len() / bytes;
        let batch =
            usize::try_from(index).ok().and_then(|index| order.get(index.checked_mul(shards)?..)?.get(..shards));
        let outside =
            || error!(OutOfRange: "there is no batch {index} of {shards} shards among {} shards", order.len());
        let mut pieces = batch.ok_or_else(outside)?.iter().zip(target.chunks_exact_mut(bytes));
        pieces.try_for_each(|(shard, piece)| read_tensor(table, shard * bytes, piece))
    }

    /// Copies the datapoints at `positions` into tensors of any backend. If `data` has room for more, they are repeated,
    /// so that the model computes on nothing but real inputs.
    pub fn load_part(&self, data: TensorRef, labels: Option<TensorRef>, positions: Range<usize>) -> Result<()> {
        let (order, shard_len) = (self.order.borrow(), self.shard_len);
        ensure!(
            positions.start.is_multiple_of(shard_len) && positions.end.is_multiple_of(shard_len),
            "the datapoints {positions:?} are not whole shards of {shard_len}"
        );
        let shards = &order[positions.start / shard_len..positions.end / shard_len];
        let label_bytes = self.label_bytes(shards.len() * self.shard_bytes(self.data), labels.is_some())?;
        self.load_with(data, labels, label_bytes, |table, target| {
            let bytes = self.shard_bytes(table);
            let mut pieces = shards.iter().cycle().zip(target.chunks_mut(bytes));
            pieces.try_for_each(|(shard, piece)| read_tensor(table, shard * bytes, piece))
        })
    }

    /// Copies batch `index` into tensors of any backend, with one transfer for each.
    pub fn load_batch(&self, data: TensorRef, labels: Option<TensorRef>, index: i64) -> Result<()> {
        let label_bytes = self.label_bytes(data.nbytes(), labels.is_some())?;
        self.load_with(data, labels, label_bytes, |table, target| self.gather(table, index, target))
    }

    fn load_with(
        &self,
        data: TensorRef,
        labels: Option<TensorRef>,
        label_bytes: usize,
        gather: impl Fn(TensorRef, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        if let Some(labels) = labels {
            ensure!(labels.nbytes() == label_bytes, "the labels for {data} take {label_bytes} bytes, unlike {labels}");
        }
        for (table, batch) in [(self.data, data)].into_iter().chain(self.labels.zip(labels)) {
            let fits = batch.dtype() == table.dtype() && batch.layout().is_contiguous();
            ensure!(fits, "the batch {batch} must be contiguous and of the dataset's type, {}", table.dtype());
            let mut bytes = try_filled(0, batch.nbytes())?;
            gather(table, &mut bytes)?;
            write_tensor(batch, 0, &bytes)?;
        }
        Ok(())
    }
}
