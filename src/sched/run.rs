//! Copies each split's inputs and computes it, waiting no more than the memory's reuse requires.

use super::Lane;
use super::assign::weight_buffer;
use super::scheduler::{Callbacks, ObserveNode, Unchanged};
use super::split::{Split, Splits, Transfer};
use crate::backend::{Backend, Buffer, Event, OwnedEvent, Usage, copy_tensor};
use crate::error::Result;
use crate::failure::Status;
use crate::graph::GraphRef;
use crate::tensor::TensorFlag;

pub struct Run<'a> {
    pub lanes: &'a [Lane],
    pub splits: &'a Splits,
    pub callbacks: Callbacks,
    /// The stage of the pipeline.
    pub stage: usize,
    /// Checked after each callback, which could have freed the splits' memory by allocating another graph.
    pub unchanged: Unchanged<'a>,
}

impl Run<'_> {
    /// Returns once all work is queued.
    pub fn all(&self) -> Result<Status> {
        let (mut previous, mut downloads) = (None::<&Lane>, None::<Event>);
        for (index, split) in self.splits.list.iter().enumerate() {
            let (lane, graph) = (&self.lanes[split.lane], split.graph.borrow_mut().handle());
            // The allocator takes the previous split to be over. A copy from it waits for it, unless the two share memory.
            if let Some(previous) = previous.filter(|previous| previous.backend != lane.backend)
                && (self.needed(split).next().is_none() || lane.accepts(previous.buft) || previous.accepts(lane.buft))
            {
                self.await_last_split(previous)?;
            }

            // The copy callback reads the other inputs to see which weights it needs, so the weights come last. The next
            // split's downloads go between: they may land on memory that these copies read, and weights are slow.
            for transfer in self.needed(split).filter(|transfer| !transfer.is_host_weight()) {
                match downloads.filter(|_| transfer.goes_early()) {
                    Some(event) => event.synchronize()?,
                    None => self.bring(lane, graph, transfer)?,
                }
            }
            downloads = self.splits.list.get(index + 1).map_or(Ok(None), |next| self.download_for(lane, next))?;
            let mut weights = self.needed(split).filter(|transfer| transfer.is_host_weight());
            weights.try_for_each(|transfer| self.bring(lane, graph, transfer))?;

            let outcome = match &self.callbacks.observe {
                Some(observe) => compute_observed(lane.backend, graph, &**observe, self.unchanged)?,
                None => Some(lane.backend.compute_async(graph)?).filter(|&status| status != Status::Success),
            };
            self.unchanged.check()?;
            if let Some(status) = outcome {
                return Ok(status);
            }
            self.finished(lane).map_or(Ok(()), |event| lane.backend.record(event))?;
            previous = Some(lane);
        }
        Ok(Status::Success)
    }

    fn needed(&self, split: &Split) -> impl Iterator<Item = &Transfer> {
        self.splits.transfers[split.transfers.clone()].iter().filter(|transfer| transfer.is_needed)
    }

    fn finished(&self, lane: &Lane) -> Option<Event> {
        lane.finished[self.stage].as_deref().copied()
    }

    /// Blocks until the lane has finished its last split of this stage.
    fn await_last_split(&self, lane: &Lane) -> Result<()> {
        match self.finished(lane) {
            Some(event) => event.synchronize()?,
            None => lane.backend.synchronize(),
        }
        Ok(())
    }

    /// Makes one copy for `graph`, once the lane has finished with the copy's memory.
    fn bring(&self, lane: &Lane, graph: GraphRef, transfer: &Transfer) -> Result<()> {
        let Transfer { source, target, .. } = *transfer;
        // The caller may overwrite an input as soon as we return, so that copy cannot be queued.
        if !source.has(TensorFlag::Input) {
            match self.finished(lane) {
                Some(event) => lane.backend.wait_for(event)?,
                None => lane.backend.synchronize(),
            }
            let upload = self.callbacks.upload.as_ref().filter(|_| transfer.is_host_weight());
            let producer = self.lanes[transfer.producer].backend;
            let is_uploaded = upload.is_some_and(|upload| upload(lane.backend, source, target, graph));
            self.unchanged.check()?;
            if is_uploaded || lane.backend.try_queue_copy(producer, source, target)? {
                return Ok(());
            }
            producer.synchronize();
        }
        self.await_last_split(lane)?;
        copy_tensor(source, target)
    }

    /// Queues on `lane`, ahead of its own split, the downloads that `next` needs of earlier results, so that the two splits
    /// can run at once. Returns the event that marks their end.
    fn download_for(&self, lane: &Lane, next: &Split) -> Result<Option<Event>> {
        let mut early = self.needed(next).filter(|transfer| transfer.goes_early()).peekable();
        let event = early.peek().and_then(|_| lane.downloaded.get_or_init(|| OwnedEvent::new(lane.device)).as_deref());
        let Some(&event) = event else { return Ok(None) };
        early.try_for_each(|transfer| lane.backend.queue_download(transfer.source, transfer.target))?;
        lane.backend.record(event).map(|()| Some(event))
    }
}

impl Transfer {
    fn is_host_weight(&self) -> bool {
        weight_buffer(self.source).is_some_and(Buffer::is_host)
    }

    /// Tensors outside the compute buffers must wait: the copy callback may still write to them.
    fn goes_early(&self) -> bool {
        self.can_go_early
            && Buffer::of(self.target).is_some_and(Buffer::is_host)
            && Buffer::of(self.source).is_some_and(|buffer| buffer.usage() == Usage::Compute)
    }
}

/// Computes `graph` in slices that end at each node that the observer asks for. Returns a status if the run must stop.
fn compute_observed(
    backend: Backend,
    graph: GraphRef,
    observe: &ObserveNode,
    unchanged: Unchanged,
) -> Result<Option<Status>> {
    let mut start = 0;
    while start < graph.n_nodes() {
        let wanted = (start..graph.n_nodes()).find(|&index| observe(graph.node(index), true));
        let end = wanted.map_or(graph.n_nodes(), |index| index + 1);
        unchanged.check()?;
        let status = backend.compute(graph.slice(start..end).handle())?;
        if status != Status::Success || wanted.is_some_and(|index| !observe(graph.node(index), false)) {
            return Ok(Some(status));
        }
        start = end;
    }
    Ok(None)
}
