//! Datasets.

use std::ffi::c_void;

use super::context::TrainerPtr;
use crate::capi::args::array_mut;
use crate::capi::boxed::Boxed;
use crate::dtype::RawType;
use crate::error::Result;
use crate::failure::or_abort;
use crate::opt::Dataset;
use crate::tensor::TensorPtr;

/// C: ggml_opt_dataset_t
pub type DatasetPtr = Boxed<Dataset>;

impl DatasetPtr {
    pub(super) fn get(&self) -> Result<&Dataset> {
        self.named("dataset")
    }
}

/// A dataset in host memory for `ndata` datapoints of `ne_datapoint` elements, each with a label of `ne_label`
/// elements, or none if that is 0. Fill it through `ggml_opt_dataset_data` and `ggml_opt_dataset_labels`. Runs of
/// `ndata_shard` datapoints stay together in a shuffle, and a batch is whole runs.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_dataset_init(
    type_data: RawType,
    type_label: RawType,
    ne_datapoint: i64,
    ne_label: i64,
    ndata: i64,
    ndata_shard: i64,
) -> DatasetPtr {
    or_abort(|| {
        let (data, labels) = (type_data.get()?, if ne_label == 0 { type_data } else { type_label }.get()?);
        Dataset::new((data, ne_datapoint), (labels, ne_label), ndata, ndata_shard).map(Boxed::new)
    })
}

/// Frees a dataset and its tensors. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_dataset_free(dataset: DatasetPtr) {
    // SAFETY: the caller gives the object up.
    unsafe { dataset.free() }
}

/// The number of datapoints.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_dataset_ndata(dataset: DatasetPtr) -> i64 {
    or_abort(|| Ok(dataset.get()?.datapoints() as i64))
}

/// The datapoints, [ne_datapoint, ndata]. A shuffle does not move them.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_dataset_data(dataset: DatasetPtr) -> TensorPtr {
    or_abort(|| Ok(dataset.get()?.data.into()))
}

/// The labels, [ne_label, ndata], or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_dataset_labels(dataset: DatasetPtr) -> TensorPtr {
    or_abort(|| Ok(dataset.get()?.labels)).into()
}

/// Shuffles the order in which batches take the first `idata` datapoints, or all if that is negative. Each optimization
/// context draws from the same fixed sequence, so a run can be repeated.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_dataset_shuffle(opt_ctx: TrainerPtr, dataset: DatasetPtr, idata: i64) {
    or_abort(|| dataset.get()?.shuffle(&opt_ctx.get()?.shuffler, idata.try_into().ok()))
}

/// Copies batch `ibatch` into tensors of any backend, whose size sets that of a batch. `labels_batch` is NULL exactly
/// when the dataset has no labels.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_dataset_get_batch(
    dataset: DatasetPtr,
    data_batch: TensorPtr,
    labels_batch: TensorPtr,
    ibatch: i64,
) {
    or_abort(|| dataset.get()?.load_batch(data_batch.get()?, labels_batch.optional()?, ibatch))
}

/// `ggml_opt_dataset_get_batch` into host memory: `nb_data_batch` bytes of data, and the labels that go with them.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_dataset_get_batch_host(
    dataset: DatasetPtr,
    data_batch: *mut c_void,
    nb_data_batch: usize,
    labels_batch: *mut c_void,
    ibatch: i64,
) {
    or_abort(|| {
        let dataset = dataset.get()?;
        let label_bytes = dataset.label_bytes(nb_data_batch, !labels_batch.is_null())?;
        let labels = dataset.labels.map(|labels| (labels, labels_batch, label_bytes));
        for (table, target, bytes) in [(dataset.data, data_batch, nb_data_batch)].into_iter().chain(labels) {
            // SAFETY: the caller's memory holds a batch.
            dataset.gather(table, ibatch, unsafe { array_mut(target.cast(), bytes, "batch") }?)?;
        }
        Ok(())
    })
}
