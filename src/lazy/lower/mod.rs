//! Turns recipes into ggml's nodes.
//!
//! A view makes no node: it only changes a [`Place`]. Functions of each element gather in an [`Expression`], which becomes
//! one node when something else needs its values. Whatever ggml has a tuned op for becomes that op, and the rest a kernel
//! from `array`.

mod layers;
mod moves;
mod order;
mod packed;
mod place;
mod pointwise;
mod products;

use std::sync::Arc;

pub use self::order::Order;
use self::place::Place;
use self::pointwise::Expression;
use super::node::{Origin, set_long_name};
use super::op::Op;
use super::storage::Storage;
use super::{DType, Device, Tensor};
use crate::array::{Geometry, Scalar};
use crate::backend::TensorMap;
use crate::error::Result;
use crate::extras::stored::ggml_shape;
use crate::graph::GraphRef;
use crate::kernel::{OwnKernel, PinnedKernel};
use crate::ops::{self, Placement};
use crate::tensor::{self, Context, TensorRef};

#[derive(Clone)]
enum Lowered {
    Place(Place),
    Expression(Expression),
    Product(packed::Product),
}

/// A node that is being lowered.
struct Job<'a> {
    dtype: DType,
    shape: &'a [usize],
    sources: Vec<Lowered>,
    /// Whether nothing reads the first source's memory any more, so that the result may take it.
    may_overwrite: bool,
}

/// It owns what the graph's nodes point to.
pub struct Lowering {
    pub ctx: Context,
    /// Those that hold a leaf, apart from the CPU. A plugin may abort on strides that our kernels take.
    pub devices: Vec<Device>,
    /// The leaf of each entry that has no values yet.
    pub inputs: Vec<(Tensor, TensorRef)>,
    /// Each entry that is an output, and the tensor that owns its memory.
    pub outputs: Vec<(Tensor, TensorRef)>,
    /// The graph is expanded from these in turn. Any other node is computed just before its reader.
    roots: Vec<TensorRef>,
    kernels: Vec<PinnedKernel>,
    storages: Vec<Arc<Storage>>,
    rounded: Option<packed::Rounded>,
    /// The latest positions of a rope, as they were given and as I32.
    positions: Option<[Place; 2]>,
    /// What errors and profiles call the nodes that are being made: a prefix, and a name.
    name: Option<(&'static str, Arc<str>)>,
}

impl Lowering {
    /// Entries that nothing reads are computed too.
    pub fn of(order: &Order) -> Result<Self> {
        let mut devices = Vec::new();
        for storage in order.entries.iter().filter_map(|entry| entry.tensor.0.value.get()) {
            if storage.device != Device::cpu() && !devices.contains(&storage.device) {
                devices.push(storage.device);
            }
        }
        let (inputs, outputs, roots, kernels, storages) = Default::default();
        let ctx = Context::growing(true)?;
        let mut lowering = Self {
            ctx,
            devices,
            inputs,
            outputs,
            roots,
            kernels,
            storages,
            rounded: None,
            positions: None,
            name: None,
        };
        lowering.lower_all(order).map(|()| lowering)
    }

    pub fn graph(&self) -> Result<GraphRef> {
        let graph = GraphRef::new(&self.ctx, self.ctx.tensors().count().max(1), false)?;
        self.roots.iter().try_for_each(|&root| graph.expand(root, true)).map(|()| graph)
    }

    fn lower_all(&mut self, Order { entries, .. }: &Order) -> Result<()> {
        let op_of = |place: usize| entries[place].recipe.as_ref().map(|recipe| &recipe.op);
        // For the memory of each entry: the readers that are still to come, and whether an update could take it over.
        let (mut readers, mut is_updated) = (vec![0; entries.len()], vec![false; entries.len()]);
        for (place, entry) in entries.iter().enumerate() {
            readers[entry.owner] += usize::from(entry.is_output);
            if entry.owner == place {
                entry.sources.iter().for_each(|&source| readers[entries[source].owner] += 1);
            }
            if let Some(&base) = entry.sources.first() {
                is_updated[base] |= [place, base].into_iter().all(|each| op_of(each).is_some_and(Op::updates));
            }
        }
        let (mut done, mut bound) = (Vec::<Option<Lowered>>::with_capacity(entries.len()), TensorMap::default());
        for (place, entry @ order::Entry { tensor, sources, .. }) in entries.iter().enumerate() {
            let label = tensor.0.label.clone().map(|label| ("", label));
            self.name = label.or_else(|| tensor.0.nearest.as_ref().map(|nearest| ("after ", nearest.name.clone())));
            let may_overwrite = sources.first().is_some_and(|&base| is_updated[base] && readers[base] == 1);
            let mut lowered = match op_of(place) {
                _ if tensor.elements() == 0 => Lowered::Place(self.empty(tensor.dtype(), tensor.shape())?),
                None => Lowered::Place(self.leaf(tensor)?),
                Some(op) => {
                    let source = |&at: &usize| if entries[at].uses == 1 { done[at].take() } else { done[at].clone() };
                    let sources = sources.iter().map(source).collect::<Option<_>>().expect("sources come first");
                    self.lower(op, Job { dtype: tensor.dtype(), shape: tensor.shape(), sources, may_overwrite })?
                }
            };
            let mut precedes_update = false;
            for owner in sources.iter().map(|&source| entries[source].owner).filter(|_| entry.owner == place) {
                readers[owner] -= 1;
                precedes_update |= is_updated[owner];
            }
            if entry.recipe.is_some() && (entry.uses != 1 || precedes_update) || entry.is_output {
                let stored = Place { tail: None, ..self.stored(lowered)? };
                if entry.is_output {
                    let is_fresh = |base: TensorRef| base.op() != tensor::Op::None && !bound.contains_key(&base);
                    let is_direct = self.devices.is_empty() && stored.is_whole() && stored.dtype == tensor.dtype();
                    let own = if is_direct && is_fresh(stored.base.base()) {
                        stored.clone()
                    } else {
                        self.output(&stored, tensor.dtype())?
                    };
                    bound.insert(own.base.base(), ());
                    self.roots.push(own.base);
                    self.outputs.push((tensor.clone(), own.base.base()));
                }
                self.roots.push(stored.base);
                lowered = Lowered::Place(stored);
            }
            done.push(Some(lowered));
        }
        Ok(())
    }

    fn lower(&mut self, op: &Op, mut job: Job) -> Result<Lowered> {
        let place = match op {
            Op::View(view) => return self.view(view, job),
            Op::Alias(_) => return Ok(job.sources.swap_remove(0)),
            Op::Cast => return self.cast(job),
            Op::Unary(_) | Op::Slope(_) | Op::Binary(_) | Op::Clip(_) | Op::Select => return self.pointwise(op, job),
            Op::Reduce(reduction, axes) => self.reduce(*reduction, axes, job),
            Op::Concat(axis) => self.concat(*axis, job),
            Op::Paste { regions, adds } => self.paste_regions(regions, *adds, job),
            Op::Gather { outer } => self.gather(*outer, job),
            Op::Scatter { outer, update } => self.scatter(*outer, *update, job),
            Op::Rows => self.rows(job),
            Op::Matmul => self.matmul(job),
            Op::PackedProduct(matrix, records) => return self.packed_product(matrix, *records, job),
            Op::Experts => self.experts(job),
            Op::ExpertGradient => self.expert_gradient(job),
            Op::Conv { slides, is_depthwise } => self.conv(slides, *is_depthwise, job),
            Op::FilterGradient { slides, taps } => self.filter_gradient(slides, taps, job),
            Op::Attention(scores, cache) => self.attention(*scores, cache.as_ref(), job),
            Op::AttentionGradient(scores, score_rows) => self.attention_gradient(*scores, *score_rows, job),
            Op::Pool(pool) | Op::PoolGradient(pool) => self.pool(*pool, job),
            Op::Rope(rope) => self.rope(*rope, job),
            _ => self.of_one_source(op, job),
        };
        place.map(Lowered::Place)
    }

    fn leaf(&mut self, tensor: &Tensor) -> Result<Place> {
        let (dtype, shape) = (tensor.dtype(), tensor.shape());
        let Some(storage) = tensor.0.value.get() else {
            debug_assert!(matches!(*tensor.origin(), Origin::Input(_) | Origin::Follows(_)));
            let leaf = self.ctx.new_tensor(dtype.stored(), ggml_shape(shape))?;
            self.inputs.push((tensor.clone(), leaf));
            return Ok(Place::whole(leaf, dtype, shape));
        };
        self.storages.push(storage.clone());
        let only = storage.bytes().filter(|_| tensor.elements() == 1 && dtype != DType::F64 && dtype != DType::U64);
        let scalar = only.map(|bytes| Scalar::read(dtype, bytes));
        Ok(Place { scalar, ..Place::whole(self.ctx.twin_of(storage.tensor)?, dtype, shape) })
    }

    fn empty(&mut self, dtype: DType, shape: &[usize]) -> Result<Place> {
        Ok(Place::whole(self.ctx.new_tensor(dtype.stored(), ggml_shape(shape))?, dtype, shape))
    }

    /// For a node of ggml's that has just been made, and is contiguous.
    fn result(&self, node: TensorRef, shape: &[usize]) -> Place {
        debug_assert!(node.layout().is_contiguous() && node.elements() == shape.iter().product::<usize>());
        self.name.iter().for_each(|(prefix, name)| set_long_name(node, prefix, name));
        Place::whole(node, DType::of(node.dtype()), shape)
    }

    fn attach(&mut self, kernel: impl OwnKernel + 'static, node: TensorRef, dtype: DType, shape: &[usize]) -> Place {
        let kernel = PinnedKernel::new(kernel);
        // SAFETY: the kernel is kept as long as the context that holds the node, and `Engine` gives the node to our CPU.
        unsafe { kernel.attach(node) };
        self.kernels.push(kernel);
        Place { dtype, ..self.result(node, shape) }
    }

    /// A node in which `kernel` reads the memory under `inputs`.
    fn own(
        &mut self,
        kernel: impl OwnKernel + 'static,
        inputs: &[Place],
        dtype: DType,
        shape: &[usize],
    ) -> Result<Place> {
        let bases = inputs.iter().map(|input| input.base);
        let node = ops::node(&self.ctx, tensor::Op::None, dtype.stored(), ggml_shape(shape), bases)?;
        Ok(self.attach(kernel, node, dtype, shape))
    }

    /// [`Self::own`] for a kernel that changes its first input, which is whole and has no other reader left.
    fn in_place(&mut self, kernel: impl OwnKernel + 'static, inputs: &[Place]) -> Result<Place> {
        let (target, bases) = (&inputs[0], inputs.iter().map(|input| input.base));
        let node = ops::node_like(&self.ctx, tensor::Op::None, target.base, Placement::InPlace, bases)?;
        Ok(self.attach(kernel, node, target.dtype, &target.shape()))
    }

    /// F32 zeros, for a sum of nothing.
    fn zeros(&mut self, shape: &[usize]) -> Result<Place> {
        let zero = self.leaf(&Tensor::full(&[], 0.0)?)?;
        self.copy(&Place { geometry: Geometry::default().broadcast(shape), ..zero })
    }
}
