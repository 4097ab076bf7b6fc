//! Library kernels, whose source depends on no query. They take widths and nulls as arguments.

use super::abi::FOR_EACH_TILE;
use super::{Argument, Fields, Outline, Source, Stream};
use crate::error::Result;

/// The argument of a library kernel, which [`library_kernel!`] defines.
pub(crate) trait LibraryKernel: Fields + Sized {
    /// Returns the source of each variant.
    fn sources() -> &'static [Source];

    /// Launches one block per tile, or as many as fit on the device at once.
    fn launch(&self, stream: &Stream, tiles: usize) -> Result<()> {
        self.launch_variant(stream, 0, tiles)
    }

    fn launch_variant(&self, stream: &Stream, variant: usize, tiles: usize) -> Result<()> {
        stream.launch(&Self::sources()[variant], tiles, Argument::of(self))
    }

    /// Launches a kernel that is a `for_each` over `count` items.
    fn for_each(&self, stream: &Stream, count: usize) -> Result<()> {
        self.launch(stream, count.div_ceil(FOR_EACH_TILE))
    }
}

/// Writes a source for each variant, which is a line of C++ that `P` starts with.
pub(crate) fn library_sources<F: Fields>(
    header: &'static str,
    entry: &'static str,
    variants: &[&str],
    is_wide: bool,
) -> Vec<Source> {
    let source = |variant: &&str| {
        Source::new(Outline {
            definitions: Default::default(),
            headers: [header.into()].into(),
            entry,
            members: format!("    {variant}\n{}", F::declaration()),
            words: F::WORDS,
            variants: 1,
            is_wide,
            takes_parts: false,
        })
    };
    if variants.is_empty() { &[""] } else { variants }.iter().map(source).collect()
}

/// Defines the argument of the function template `entry` in `header`, as [`fields!`](super::fields)
/// does, and makes it a [`LibraryKernel`]. See [`Outline`] for `is_wide`.
macro_rules! library_kernel {
    (
        $(#[$doc:meta])* $vis:vis struct $name:ident for $entry:ident in $header:literal
        $(with $variants:path)? $(, is_wide = $is_wide:literal)? { $($fields:tt)+ }
    ) => {
        $crate::device::fields! { $(#[$doc])* $vis struct $name { $($fields)+ } }

        impl $crate::device::LibraryKernel for $name<'_> {
            fn sources() -> &'static [$crate::device::Source] {
                static SOURCES: std::sync::OnceLock<Vec<$crate::device::Source>> =
                    std::sync::OnceLock::new();
                SOURCES.get_or_init(|| {
                    let variants: &[&[&str]] = &[$(&$variants)?];
                    let (entry, is_wide) = (stringify!($entry), false $(| $is_wide)?);
                    $crate::device::library_sources::<Self>($header, entry, &variants.concat(), is_wide)
                })
            }
        }
    };
}
pub(crate) use library_kernel;
