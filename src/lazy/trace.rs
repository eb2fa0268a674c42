//! The building of a graph that runs many times. It lasts from the graph's first stand-in until the graph is made.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::Tensor;
use super::node::Origin;

/// Its stand-ins keep it alive.
pub(super) struct Trace {
    /// What must be computed even if no output needs it, since it writes to a cache. `None` once the trace has ended.
    effects: Mutex<Option<Vec<Tensor>>>,
    /// The one that this thread goes back to.
    outer: Weak<Trace>,
}

thread_local! {
    static LATEST: RefCell<Weak<Trace>> = const { RefCell::new(Weak::new()) };
}

impl Trace {
    pub(super) fn begin() -> Arc<Self> {
        let outer = Self::current().as_ref().map_or_else(Weak::new, Arc::downgrade);
        let trace = Arc::new(Self { effects: Mutex::new(Some(Vec::new())), outer });
        LATEST.set(Arc::downgrade(&trace));
        trace
    }

    /// The one that this thread is in.
    pub(super) fn current() -> Option<Arc<Self>> {
        let mut trace = LATEST.try_with(|latest| latest.borrow().upgrade()).ok()??;
        while trace.effects().is_none() {
            trace = trace.outer.upgrade()?;
        }
        Some(trace)
    }

    /// Runs `body` as if this thread were in no trace. A signal handler may save a model while a graph is being built.
    pub(super) fn outside<R>(body: impl FnOnce() -> R) -> R {
        let latest = LATEST.take();
        let result = body();
        LATEST.set(latest);
        result
    }

    pub(super) fn add_effect(&self, effect: Tensor) {
        self.effects().iter_mut().for_each(|effects| effects.push(effect.clone()));
    }

    /// Returns the effects.
    pub(super) fn end(&self) -> Vec<Tensor> {
        self.effects().take().unwrap_or_default()
    }

    fn effects(&self) -> MutexGuard<'_, Option<Vec<Tensor>>> {
        self.effects.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tensor {
    /// A tensor of this type and shape without values, for an input of this thread's trace. The first one begins that.
    pub(crate) fn stand_in(&self) -> Self {
        Self(self.node_like(Origin::Input(Trace::current().unwrap_or_else(Trace::begin))).into())
    }
}
