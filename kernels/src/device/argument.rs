//! A kernel's argument, and the structs that declare its fields once for both Rust and C++.
//!
//! Every algorithm in `cuda/` is a template over one struct `P`, whose fields are the argument. Each
//! field starts on an 8-byte word, so binding a launch only appends words.

use std::sync::Arc;

use super::{Buffer, Stream};
use crate::error::Result;

/// The words of a launch's `P`, and the memory that they reach.
#[derive(Clone, Default)]
pub(crate) struct Argument {
    pub(super) words: Vec<u64>,
    /// The indices of the words that are addresses.
    pub(super) pointers: Vec<usize>,
    pub(super) buffers: Vec<Buffer>,
    /// The buffers that the kernel uses atomics on, which must be in device memory while it runs.
    pub(super) atomics: Vec<Buffer>,
    /// Another argument, all of whose memory the kernel may reach too.
    pub(super) beside: Option<Arc<Argument>>,
}

impl Argument {
    pub fn of(fields: &impl Field) -> Self {
        let mut argument = Self::default();
        fields.bind(&mut argument);
        argument
    }

    /// Returns an empty argument for a kernel that takes some words of `other`.
    pub fn beside(other: &Arc<Self>) -> Self {
        Self { beside: Some(other.clone()), ..Self::default() }
    }

    /// Appends a word of the argument that this one is [beside](Self::beside).
    pub fn copy_word(&mut self, from: &Self, word: usize) {
        self.pointers.extend(from.pointers.binary_search(&word).map(|_| self.words.len()));
        self.words.push(from.words[word]);
    }

    /// Says that the kernel may use atomics wherever that of `from` does.
    pub fn copy_atomics(&mut self, from: &Self) {
        self.atomics.extend(from.atomics.iter().cloned());
    }

    /// Keeps alive the buffers that the kernel reaches through addresses in its data, such as
    /// string heaps.
    pub fn holds<'b>(&mut self, buffers: impl IntoIterator<Item = &'b Buffer>) {
        self.buffers.extend(buffers.into_iter().cloned());
    }

    /// Returns every buffer that the kernel may read.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// Appends the fields of `other`.
    pub fn append(&mut self, other: Self) {
        self.pointers.extend(other.pointers.iter().map(|word| self.words.len() + word));
        self.words.extend(other.words);
        self.buffers.extend(other.buffers);
        self.atomics.extend(other.atomics);
    }

    /// Moves the words to device memory, and returns an argument that only points to them.
    pub fn uploaded(mut self, stream: &Stream) -> Result<Self> {
        assert!(self.atomics.is_empty(), "a table's addresses cannot follow a bounce buffer");
        let table = stream.upload(bytemuck::cast_slice(&std::mem::take(&mut self.words)))?;
        self.pointers.clear();
        (&table).bind(&mut self);
        Ok(self)
    }
}

/// A value that a field of `P` can have.
pub(crate) trait Field {
    /// The words that the field takes.
    const WORDS: usize = 1;

    fn bind(&self, argument: &mut Argument);

    /// Returns the C++ that declares such a field.
    fn declare(c_type: &str, name: &str) -> String {
        format!("    alignas(8) {c_type} {name};\n")
    }
}

/// Any value of up to 8 bytes, in the low end of the word.
impl Field for u64 {
    fn bind(&self, argument: &mut Argument) {
        argument.words.push(*self);
    }
}

/// A count or a row number, which is a `u32` on the device.
impl Field for usize {
    fn bind(&self, argument: &mut Argument) {
        let count = u32::try_from(*self).expect("row counts are checked where they grow");
        u64::from(count).bind(argument);
    }
}

impl Field for bool {
    fn bind(&self, argument: &mut Argument) {
        u64::from(*self).bind(argument);
    }
}

/// A pointer for plain loads and stores.
impl Field for &Buffer {
    fn bind(&self, argument: &mut Argument) {
        argument.pointers.push(argument.words.len());
        argument.holds([*self]);
        self.address().bind(argument);
    }
}

/// A field that is all zeros, such as a null pointer, if it is absent.
impl<T: Field> Field for Option<T> {
    const WORDS: usize = T::WORDS;

    fn bind(&self, argument: &mut Argument) {
        match self {
            Some(field) => field.bind(argument),
            None => argument.words.resize(argument.words.len() + T::WORDS, 0),
        }
    }
}

/// A pointer that allows atomic, volatile, acquire and release accesses too.
pub(crate) struct Atomic<'a>(pub &'a Buffer);

impl Field for Atomic<'_> {
    fn bind(&self, argument: &mut Argument) {
        argument.atomics.push(self.0.clone());
        self.0.bind(argument);
    }
}

/// A pointer to strings, with the heaps that they point into.
pub(crate) struct WithHeaps<'a>(pub &'a Buffer, pub &'a [Buffer]);

impl Field for WithHeaps<'_> {
    fn bind(&self, argument: &mut Argument) {
        argument.holds(self.1);
        self.0.bind(argument);
    }
}

/// A struct of [`Field`]s, which [`fields!`] defines.
pub(crate) trait Fields: Field {
    /// Returns the C++ declarations of its fields, in the order that they are bound.
    fn declaration() -> String;
}

/// Any number of structs, as `List` in `basics.cuh`. A short list is part of the argument, and a
/// long one is a table in device memory.
pub(crate) struct List<T> {
    count: usize,
    table: Option<Argument>,
    inline: Vec<T>,
}

impl<T: Fields> List<T> {
    pub fn new(stream: &Stream, items: impl IntoIterator<Item = T>) -> Result<Self> {
        let items = Vec::from_iter(items);
        if items.len() <= super::abi::INLINE_ITEMS {
            return Ok(Self { count: items.len(), table: None, inline: items });
        }
        let mut table = Argument::default();
        items.iter().for_each(|item| item.bind(&mut table));
        Ok(Self { count: items.len(), table: Some(table.uploaded(stream)?), inline: Vec::new() })
    }
}

impl<T: Fields> Field for &List<T> {
    const WORDS: usize = List::<T>::WORDS;

    fn bind(&self, argument: &mut Argument) {
        List::bind(self, argument);
    }

    fn declare(c_type: &str, name: &str) -> String {
        List::<T>::declare(c_type, name)
    }
}

impl<T: Fields> Field for List<T> {
    const WORDS: usize = 2 + super::abi::INLINE_ITEMS * T::WORDS;

    fn bind(&self, argument: &mut Argument) {
        let end = argument.words.len() + Self::WORDS;
        self.count.bind(argument);
        match &self.table {
            Some(table) => argument.append(table.clone()),
            None => None::<&Buffer>.bind(argument),
        }
        self.inline.iter().for_each(|item| item.bind(argument));
        argument.words.resize(end, 0);
    }

    /// `c_type` names the type of the items.
    fn declare(c_type: &str, name: &str) -> String {
        format!("    struct {c_type} {{\n{}    }};\n    List<{c_type}> {name};\n", T::declaration())
    }
}

/// Defines a struct of [`Fields`]. Each field gives its Rust type and then its C++ type.
macro_rules! fields {
    (
        $(#[$doc:meta])* $vis:vis struct $name:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = $c_type:literal,)+
        }
    ) => {
        $(#[$doc])*
        $vis struct $name<'a> {
            $($(#[$field_doc])* pub $field: $type,)+
        }

        impl<'a> $crate::device::Field for $name<'a> {
            const WORDS: usize = 0 $(+ <$type as $crate::device::Field>::WORDS)+;

            fn bind(&self, argument: &mut $crate::device::Argument) {
                $($crate::device::Field::bind(&self.$field, argument);)+
            }
        }

        impl<'a> $crate::device::Fields for $name<'a> {
            fn declaration() -> String {
                [$(<$type as $crate::device::Field>::declare($c_type, stringify!($field))),+].concat()
            }
        }
    };
}
pub(crate) use fields;
