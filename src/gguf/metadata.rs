//! The keys and values of a file, in order and indexed.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;

use super::{Value, ValueType, quoted, until_nul};
use crate::error::Result;
use crate::sys::memory::{refused, try_reserve, try_with_capacity};

const ALIGNMENT_KEY: &[u8] = b"general.alignment\0";
const DEFAULT_ALIGNMENT: usize = 32;
/// The format's own limit.
pub(super) const MAX_KEY: usize = 65_535;

/// A key with its terminator. It owns its bytes, since C may pass the very key that it is replacing.
///
/// cbindgen:ignore
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key(Arc<[u8]>);

impl Key {
    pub fn new(text: &[u8]) -> Result<Self> {
        let text = until_nul(text);
        ensure!((1..=MAX_KEY).contains(&text.len()), "a key has 1 to {MAX_KEY} bytes, not {}", text.len());
        Ok(Self(text.iter().copied().chain([0]).collect()))
    }

    pub fn with_nul(&self) -> &[u8] {
        &self.0
    }

    pub fn text(&self) -> &[u8] {
        &self.0[..self.0.len() - 1]
    }
}

impl std::borrow::Borrow<[u8]> for Key {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "key {}", quoted(self.text()))
    }
}

struct Entry {
    /// Rises along the list and, unlike the position, survives the removal of an earlier entry.
    serial: u64,
    key: Key,
    value: Value,
}

/// cbindgen:ignore
#[derive(Default)]
pub struct Metadata {
    entries: Vec<Entry>,
    serials: HashMap<Key, u64>,
}

impl Metadata {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Key, &Value)> {
        self.entries.iter().map(|entry| (&entry.key, &entry.value))
    }

    /// The position of a key, which is given with its terminator.
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        self.entries.binary_search_by_key(self.serials.get(key)?, |entry| entry.serial).ok()
    }

    pub fn get(&self, id: i64) -> Result<(&Key, &Value)> {
        let entry = usize::try_from(id).ok().and_then(|id| self.entries.get(id));
        let hint = if id == -1 { "; gguf_find_key returns -1 for a missing key" } else { "" };
        let entry =
            entry.ok_or_else(|| error!(OutOfRange: "there is no key {id} among {}{hint}", self.entries.len()))?;
        Ok((&entry.key, &entry.value))
    }

    /// Applies `read` to a value, and names the key if it fails.
    pub fn read<'a, T>(&'a self, id: i64, read: impl FnOnce(&'a Value) -> Result<T>) -> Result<T> {
        let (key, value) = self.get(id)?;
        read(value).map_err(|error| error.context(key))
    }

    /// What the start of the data, and of each tensor in it, is a multiple of.
    pub fn alignment(&self) -> usize {
        let stated = self.find(ALIGNMENT_KEY).and_then(|id| self.entries[id].value.get::<u32>().ok());
        stated.map_or(DEFAULT_ALIGNMENT, |alignment| alignment as usize)
    }

    /// Puts the entry last, in place of any with the same key.
    pub fn set(&mut self, key: Key, value: Value) -> Result<()> {
        if key.with_nul() == ALIGNMENT_KEY {
            ensure!(value.value_type() == ValueType::Uint32, "the alignment must be one u32, not {value}");
            let alignment = value.get::<u32>()?;
            ensure!(alignment.is_power_of_two(), "the alignment must be a power of two, not {alignment}");
        }
        self.make_room(1)?;
        if let Some(id) = self.find(key.with_nul()) {
            self.remove(id);
        }
        self.push(key, value);
        Ok(())
    }

    pub fn remove(&mut self, id: usize) {
        self.serials.remove(&self.entries.remove(id).key);
    }

    /// [`Self::set`] for every entry of `other`, in one pass. A failure changes nothing.
    ///
    /// The alignment keeps its value: it describes the other file's layout, and programs that copy a file's keys pad
    /// the new file's data as they did before the copy.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        let mut copies = try_with_capacity(other.entries.len())?;
        for (key, value) in other.iter() {
            let is_alignment = key.with_nul() == ALIGNMENT_KEY;
            let value = if is_alignment { Value::scalar(self.alignment() as u32)? } else { value.try_clone()? };
            copies.push((key.clone(), value));
        }
        self.make_room(copies.len())?;
        self.entries.retain(|entry| !other.serials.contains_key(&entry.key));
        copies.into_iter().for_each(|(key, value)| self.push(key, value));
        Ok(())
    }

    fn make_room(&mut self, more: usize) -> Result<()> {
        try_reserve(&mut self.entries, more)?;
        self.serials.try_reserve(more).map_err(|_| refused((self.entries.len() + more) * size_of::<(Key, u64)>()))
    }

    fn push(&mut self, key: Key, value: Value) {
        let serial = self.entries.last().map_or(0, |last| last.serial + 1);
        self.serials.insert(key.clone(), serial);
        self.entries.push(Entry { serial, key, value });
    }
}
