//! Shared ranges of pooled memory.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::allocator::Allocation;
use super::backend::Space;

/// A shared range of pooled memory. A stream holds a clone while it has work that uses it.
#[derive(Clone)]
pub(crate) struct Buffer {
    allocation: Arc<Allocation>,
    offset: usize,
    len: usize,
    /// Whether something else, such as a cached table, has reserved its memory.
    is_borrowed: bool,
    /// Whether more is written to it while it is being read.
    is_growing: bool,
    _account: Option<Arc<dyn Any + Send + Sync>>,
}

impl Buffer {
    /// Wraps the first `len` bytes of `allocation`.
    pub(super) fn new(allocation: Allocation, len: usize) -> Self {
        Self {
            allocation: Arc::new(allocation),
            offset: 0,
            len,
            is_borrowed: false,
            is_growing: false,
            _account: None,
        }
    }

    /// Keeps `account` alive for as long as this buffer, or any slice of it, lives.
    pub(super) fn accounted_in(self, account: Box<dyn Any + Send + Sync>) -> Self {
        Self { _account: Some(account.into()), ..self }
    }

    /// Says that more will be written to it after it has been read.
    pub fn growing(self) -> Self {
        Self { is_growing: true, ..self }
    }

    /// Returns a handle that keeps no memory alive. While that can be upgraded, these addresses hold the
    /// same bytes, so a buffer that is growing has none.
    pub fn downgrade(&self) -> Option<Weak<dyn Any + Send + Sync>> {
        (!self.is_growing).then(|| Arc::<Allocation>::downgrade(&self.allocation) as _)
    }

    pub fn address(&self) -> u64 {
        self.allocation.address + self.offset as u64
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub(super) fn addresses(&self) -> Range<u64> {
        self.address()..self.address() + self.len as u64
    }

    pub(super) fn space(&self) -> Space {
        self.allocation.space()
    }

    /// Returns whether it is in host memory, because the device had no room.
    pub fn has_overflowed(&self) -> bool {
        self.space() == Space::Mapped
    }

    /// Returns the size of the whole allocation that this is a part of, or zero if it is borrowed.
    pub fn footprint(&self) -> usize {
        if self.is_borrowed { 0 } else { self.allocation_size() }
    }

    /// Says that its owner reserves its memory, so that those who read it need not. Returns the
    /// bytes to reserve.
    pub fn lend(&mut self) -> usize {
        self.is_borrowed = true;
        self.allocation_size()
    }

    /// Returns where the whole allocation starts, which tells it from any other that is alive.
    pub fn allocation_address(&self) -> u64 {
        self.address() - self.offset as u64
    }

    pub fn allocation_size(&self) -> usize {
        self.allocation.size
    }

    /// Returns a slice without the first `bytes`.
    pub fn skip(&self, bytes: usize) -> Self {
        assert!(bytes <= self.len, "skipped past the end of a buffer");
        Self { offset: self.offset + bytes, len: self.len - bytes, ..self.clone() }
    }

    /// Returns one slice over this one and `next`, if that starts where this one ends.
    pub fn joined(&self, next: &Self) -> Option<Self> {
        let follows = Arc::ptr_eq(&self.allocation, &next.allocation)
            && self.offset + self.len == next.offset;
        follows.then(|| Self { len: self.len + next.len, ..self.clone() })
    }

    /// Returns a slice of the first `bytes`.
    pub fn take(&self, bytes: usize) -> Self {
        assert!(bytes <= self.len, "took more than a buffer holds");
        Self { len: bytes, ..self.clone() }
    }
}
