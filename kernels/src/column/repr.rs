//! How values are held on the device.
//!
//! Columns and expressions carry a *bound*: the greatest magnitude of an integer or decimal, or
//! the greatest length of a string. Small bounds give narrow columns and unchecked arithmetic.

use std::fmt;

use arrow::datatypes::DataType;

use super::nested::has_leaves;
use super::{head_type, is_nested, value_type};
use crate::device::abi;
use crate::error::Unsupported;

/// The physical representation of a value. It displays as a C++ type of `column.cuh`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Repr {
    Bool,
    /// Booleans in a bitmap, as in Arrow. Only uploaded columns and runtime filters have this form.
    Bits,
    /// A signed integer of this many bytes.
    Int(usize),
    UInt(usize),
    Float(usize),
    String,
    /// A short string, packed with its length into this many bytes.
    Short(usize),
}

/// The longest string that a `String` holds without a heap.
pub(crate) const INLINE_BYTES: u128 = abi::INLINE_BYTES as u128;

/// Fails for a type that the device cannot hold.
pub fn check_type(data_type: &DataType) -> Result<(), Unsupported> {
    // Run-end encoded dictionaries are refused, because each downloaded batch would have another
    // dictionary.
    let is_runs_of_keys = matches!(data_type, DataType::RunEndEncoded(_, values)
        if matches!(values.data_type(), DataType::Dictionary(..)));
    let has_form = !is_nested(data_type) || has_leaves(value_type(data_type));
    match Repr::try_of(data_type).filter(|_| has_form && !is_runs_of_keys) {
        Some(_) => Ok(()),
        None => Err(Unsupported::Type(format!("the type {data_type}"))),
    }
}

/// Fails for a type that the device cannot compare, even if it can pass its values through.
pub fn check_key(data_type: &DataType) -> Result<(), Unsupported> {
    let data_type = value_type(data_type);
    match data_type.is_nested() || *data_type == DataType::Float16 {
        true => Err(Unsupported::Type(format!("comparing values of {data_type}"))),
        false => check_type(data_type),
    }
}

impl Repr {
    pub(super) fn try_of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let data_type = head_type(data_type);
        let width = data_type.primitive_width();
        Some(match data_type {
            Null | Boolean => Self::Bool,
            Int8 | Int16 | Int32 | Int64 | Decimal32(..) | Decimal64(..) | Decimal128(..) => {
                Self::Int(width?)
            }
            Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..) | Duration(_) => {
                Self::Int(width?)
            }
            Interval(_) => Self::Int(16),
            UInt8 | UInt16 | UInt32 | UInt64 => Self::UInt(width?),
            Float32 | Float64 => Self::Float(width?),
            Utf8 | LargeUtf8 | Utf8View => Self::String,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::String,
            Float16 | Decimal256(..) => Self::String,
            _ => return None,
        })
    }

    /// Returns the full-width form, which holds any value of the type. For a nested type, it is that of
    /// the first leaf.
    pub fn of(data_type: &DataType) -> Self {
        Self::try_of(data_type).expect("types are checked when expressions are built")
    }

    /// Returns the form in which kernels compute. It is the full width, except that a 128-bit value
    /// takes 64 bits if its bound allows.
    pub fn in_register(data_type: &DataType, bound: u128) -> Self {
        match Self::of(data_type) {
            Self::Int(16) if bound <= i64::MAX as u128 => Self::Int(8),
            repr => repr,
        }
    }

    /// Returns the narrowest form that stores every value within `bound`.
    pub fn narrowest(data_type: &DataType, bound: u128) -> Self {
        let full = Self::of(data_type);
        let narrower: &[Self] = match full {
            Self::Int(_) | Self::UInt(_) => &[1, 2, 4, 8].map(Self::Int),
            Self::String => &[2, 4, 8].map(Self::Short),
            _ => &[],
        };
        let fits = |repr: &&Self| repr.width() < full.width() && bound <= repr.highest();
        *narrower.iter().find(fits).unwrap_or(&full)
    }

    /// Rounds a bound up to one of a few classes, so that batches which differ a little have the
    /// same description. No class needs a wider form than the bound itself does.
    pub fn class_of(data_type: &DataType, bound: u128) -> u128 {
        let (full, all_ones) =
            (Self::of(data_type), u128::MAX.unbounded_shr(bound.leading_zeros()));
        match full {
            Self::String if bound > INLINE_BYTES => full.loosest(),
            Self::String => all_ones.min(INLINE_BYTES),
            _ => all_ones.min(full.loosest()),
        }
    }

    /// Returns the bytes per value. `Bits` counts as one byte.
    pub fn width(self) -> usize {
        match self {
            Self::Bool | Self::Bits => 1,
            Self::Int(width) | Self::UInt(width) | Self::Float(width) | Self::Short(width) => width,
            Self::String => abi::STRING_BYTES,
        }
    }

    /// Returns the highest bound for which every value fits this form.
    pub fn highest(self) -> u128 {
        match self {
            Self::Bool | Self::Bits => 1,
            Self::Int(width) => u128::MAX >> (129 - 8 * width),
            Self::UInt(width) => u128::MAX >> (128 - 8 * width),
            Self::Float(_) => 0,
            Self::String => u32::MAX.into(),
            Self::Short(width) => width as u128 - 1,
        }
    }

    /// Returns the bound of a value about which nothing is known.
    pub fn loosest(self) -> u128 {
        self.highest() + u128::from(matches!(self, Self::Int(_)))
    }
}

impl fmt::Display for Repr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = self.width() * 8;
        match self {
            Self::Bool => f.write_str("bool"),
            Self::Bits => f.write_str("Bits"),
            Self::Int(_) => write!(f, "i{bits}"),
            Self::UInt(_) => write!(f, "u{bits}"),
            Self::Float(_) => write!(f, "f{bits}"),
            Self::String => f.write_str("String"),
            Self::Short(_) => write!(f, "Short<u{bits}>"),
        }
    }
}
