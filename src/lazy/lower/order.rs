//! The nodes that some results need, and how each is used.

use std::collections::HashMap;
use std::collections::hash_map;
use std::sync::Arc;

use crate::lazy::Tensor;
use crate::lazy::node::Recipe;
use crate::lazy::op::Op;

pub struct Entry {
    pub tensor: Tensor,
    /// `None` if there is nothing to compute.
    pub recipe: Option<Arc<Recipe>>,
    /// The entries of the sources that computing it reads.
    pub sources: Vec<usize>,
    /// How often it is such a source.
    pub uses: usize,
    /// The entry whose memory it is a view of, or itself.
    pub owner: usize,
    /// Whether it is given memory of its own, which outlasts the computation.
    pub is_output: bool,
}

/// Sources come before their readers.
pub struct Order {
    pub entries: Vec<Entry>,
    places: HashMap<usize, usize>,
}

fn read_sources<'a>(tensor: &Tensor, recipe: &'a Recipe) -> &'a [Tensor] {
    match recipe.op {
        _ if tensor.elements() == 0 => &[],
        Op::Alias(_) => &recipe.sources[..1],
        _ => &recipe.sources,
    }
}

impl Order {
    /// None of `results` is a parameter.
    pub fn of(results: &[Tensor]) -> Self {
        let (mut places, mut found, mut pending) = (HashMap::new(), Vec::new(), results.to_vec());
        while let Some(tensor) = pending.pop() {
            let hash_map::Entry::Vacant(place) = places.entry(tensor.id()) else { continue };
            place.insert(0);
            // The recipe comes first, since another thread drops it only after it has set the value.
            let recipe = tensor.recipe().filter(|_| tensor.0.value.get().is_none() || tensor.0.stays_a_view);
            pending.extend(recipe.iter().flat_map(|recipe| read_sources(&tensor, recipe)).cloned());
            found.push((tensor, recipe));
        }
        found.sort_unstable_by_key(|(tensor, _)| tensor.0.serial);
        let mut entries: Vec<Entry> = Vec::with_capacity(found.len());
        for (tensor, recipe) in found {
            let read = recipe.iter().flat_map(|recipe| read_sources(&tensor, recipe));
            let sources: Vec<usize> = read.map(|source| places[&source.id()]).collect();
            sources.iter().for_each(|&source| entries[source].uses += 1);
            let viewed = sources.first().filter(|_| recipe.as_ref().is_some_and(|recipe| recipe.op.shares_memory()));
            let owner = viewed.map_or(entries.len(), |&source| entries[source].owner);
            places.insert(tensor.id(), entries.len());
            entries.push(Entry { tensor, recipe, sources, uses: 0, owner, is_output: false });
        }
        Self { entries, places }
    }

    pub fn place_of(&self, tensor: &Tensor) -> usize {
        self.places[&tensor.id()]
    }

    /// The first entry from `place` back that is not a view.
    pub fn behind_views(&self, mut place: usize) -> usize {
        while let Entry { recipe: Some(recipe), sources, .. } = &self.entries[place]
            && let (Op::View(_), [source]) = (&recipe.op, &sources[..])
        {
            place = *source;
        }
        place
    }

    /// Makes outputs of `results`, and of whatever else the program can still reach. So nothing is ever computed twice,
    /// and what the program has let go of takes no memory.
    pub fn keep_reachable(&mut self, results: &[Tensor]) {
        let mut references = vec![1; self.entries.len()];
        let held = self.entries.iter().filter_map(|entry| entry.recipe.as_ref()).flat_map(|recipe| &recipe.sources);
        held.filter_map(|source| self.places.get(&source.id())).for_each(|&place| references[place] += 1);
        for result in results {
            let place = self.place_of(result);
            self.entries[place].is_output = true;
        }
        for place in 0..self.entries.len() {
            let Entry { tensor, is_output, .. } = &self.entries[place];
            let is_needed =
                if *is_output { tensor.0.stays_a_view } else { Arc::strong_count(&tensor.0) > references[place] };
            if is_needed {
                let kept = self.behind_views(place);
                self.entries[kept].is_output |= self.entries[kept].recipe.is_some();
            }
        }
    }
}
