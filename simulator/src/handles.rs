//! The driver's opaque handles.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Result, fail};

/// A number that is used once in a process, so that a stale or misplaced one is an error.
pub type Handle = usize;

/// Clear of the small numbers that stand for special streams.
static NEXT: AtomicUsize = AtomicUsize::new(0x1000);

pub struct Handles<T> {
    kind: &'static str,
    pub items: BTreeMap<Handle, T>,
}

impl<T> Handles<T> {
    pub fn new(kind: &'static str) -> Self {
        Self { kind, items: BTreeMap::new() }
    }

    pub fn insert(&mut self, item: T) -> Handle {
        let handle = NEXT.fetch_add(1, Ordering::Relaxed);
        self.items.insert(handle, item);
        handle
    }

    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut T> {
        match self.items.get_mut(&handle) {
            Some(item) => Ok(item),
            None => fail!(InvalidHandle, "{handle:#x} is not a {} of this context", self.kind),
        }
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        self.get_mut(handle)?;
        Ok(self.items.remove(&handle).expect("just found"))
    }

    pub fn handles(&self) -> Vec<Handle> {
        self.items.keys().copied().collect()
    }
}
