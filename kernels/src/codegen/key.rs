//! Generates group and join keys, which `key.cuh` hashes and compares, and join probes.

use itertools::Itertools;

use super::{Emitter, Id, TableSlot, Value};
use crate::column::Repr;

/// Returns the words that start a key in which null is a value. They hold one validity byte per
/// column.
pub(crate) fn validity_words(columns: usize) -> usize {
    columns.div_ceil(8)
}

impl Emitter<'_, '_> {
    /// Returns a C++ `Key`. Its bits depend on the types alone, and not on how narrowly the values
    /// are stored.
    pub(super) fn key(&mut self, ids: &[Id], nulls_count: bool) -> String {
        let values = self.values(ids);
        let validity = values.chunks(8).filter(|_| nulls_count).map(|values| {
            let bytes = values.iter().enumerate();
            bytes
                .map(|(byte, value)| format!("(u64){} << {}", value.valid_or_true(), 8 * byte))
                .join(" | ")
        });
        let parts = ids.iter().zip(&values).map(|(&id, value)| {
            format!("key_part(({}){})", Repr::of(&self.node(id).data_type), value.or_zero())
        });
        format!("make_key({})", validity.chain(parts).join(", "))
    }

    pub(super) fn lookup(&mut self, table: &TableSlot, probe: &[Id]) -> Value {
        let values = self.values(probe);
        let (mut find, nulls_match) = match *table {
            TableSlot::Direct { slots, lowest, span } => {
                self.loaded_bytes += 4;
                (format!("find_direct(a{slots}, a{lowest}, a{span}, {})", values[0].code), false)
            }
            TableSlot::Hashed { slots, bits, ref keys, nulls_match } => {
                if self.generator.key_readers.insert(slots) {
                    let signature = format!("auto key{slots}(Cursor<1> at)");
                    Emitter::method(self.generator, &signature, |emitter| {
                        emitter.key(keys, nulls_match)
                    });
                }
                self.has_branches = true;
                let (key, reader) = (
                    self.key(probe, nulls_match),
                    format!("[&](u32 row) {{ return key{slots}({{{{row}}}}); }}"),
                );
                (format!("find_hashed(a{slots}, a{bits}, {key}, {reader})"), nulls_match)
            }
        };
        if let Some(valid) = self.all_valid(&values).filter(|_| !nulls_match) {
            find = format!("{valid} ? {find} : NONE");
        }
        let mut row = self.number(Repr::UInt(4), find, None, u32::MAX.into());
        row.valid = Some(format!("({} != NONE)", row.code));
        row
    }
}
