//! Generates group and join keys, which `key.cuh` hashes and compares, and join probes.

use itertools::Itertools;

use super::{Emitter, Generator, Id, Node, Operation, TableSlot, Value};
use crate::column::Repr;

/// Returns the words that start a key in which null is a value. They hold one validity byte per
/// column.
pub(crate) fn validity_words(columns: usize) -> usize {
    columns.div_ceil(8)
}

impl Generator<'_> {
    /// Writes the method `look_ahead` for a stage whose first value is `id`, if that comes from a probe of a hash
    /// table whose key can be computed twice at little cost. Returns whether it did.
    pub(super) fn look_ahead(&mut self, stage: usize, mut id: Id) -> bool {
        use Operation::*;
        fn is_plain(nodes: &[Node], id: Id, depth: usize) -> bool {
            let Node { op, args, is_guarded, .. } = &nodes[id];
            matches!(
                op,
                Load(_) | Position { .. } | Literal { .. } | Retype | Cast(_) | Arithmetic(_)
            ) && !is_guarded
                && args.iter().all(|&arg| depth > 0 && is_plain(nodes, arg, depth - 1))
        }
        const MAX_KEY_DEPTH: usize = 4;
        let nodes = &self.description.nodes;
        while matches!(nodes[id].op, IsNull | Not | Retype) {
            id = nodes[id].args[0];
        }
        let Node { op: Lookup(TableSlot::Hashed { slots, bits, nulls_match, .. }), args, .. } =
            &nodes[id]
        else {
            return false;
        };
        if !args.iter().all(|&key| is_plain(nodes, key, MAX_KEY_DEPTH)) {
            return false;
        }
        Emitter::method(self, &format!("void look_ahead(Stage<{stage}>, At at)"), |emitter| {
            emitter.line(format_args!("if (a{bits} <= LARGE_TABLE_BITS) return;"));
            format!(
                "prefetch(a{slots} + home_slot(tag_of({}), a{bits}))",
                emitter.key(args, *nulls_match)
            )
        });
        true
    }
}

impl Emitter<'_, '_> {
    /// Returns a C++ `Key`.
    pub(super) fn key(&mut self, ids: &[Id], nulls_count: bool) -> String {
        format!("make_key({})", self.key_parts(ids, nulls_count).join(", "))
    }

    /// Returns C++ for the parts of a key. Their bits depend on the types alone, and not on how narrowly the
    /// values are stored.
    pub(super) fn key_parts(&mut self, ids: &[Id], nulls_count: bool) -> Vec<String> {
        let (values, mut parts) = (self.values(ids), Vec::new());
        for values in values.chunks(8).filter(|_| nulls_count) {
            let never_null = values.iter().positions(|value| value.valid.is_none());
            let bits: u128 = never_null.map(|byte| 1 << (8 * byte)).sum();
            let mut word = self.constant(Repr::UInt(8), format_args!("{bits}ull"), bits);
            for (byte, value) in values.iter().enumerate() {
                let Some(valid) = &value.valid else { continue };
                let shift = self.constant(Repr::UInt(4), 8 * byte, 8 * byte as u128);
                word = self.named(Repr::UInt(8), format!("{word} | (u64){valid} << {shift}"));
            }
            parts.push(word);
        }
        for (&id, value) in ids.iter().zip(&values) {
            let (full, own) =
                (Repr::of(&self.node(id).data_type), self.named(value.repr, value.or_zero()));
            parts.push(match full {
                Repr::String => own,
                Repr::Int(16) if value.repr == full => own,
                Repr::Int(16) => self.named(full, format!("({full}){own}")),
                _ => self.named(Repr::UInt(8), format!("key_part(({full}){own})")),
            });
        }
        parts
    }

    pub(super) fn lookup(&mut self, table: &TableSlot, probe: &[Id]) -> Value {
        let values = self.values(probe);
        let (mut find, nulls_match) = match *table {
            TableSlot::Direct { slots, lowest, span } => {
                self.loaded_bytes += 4;
                (format!("find_direct(a{slots}, a{lowest}, a{span}, {})", values[0].code), false)
            }
            TableSlot::Hashed { slots, bits, ref keys, nulls_match } if self.cutter.is_some() => {
                (self.cut_probe([slots, bits], keys, probe, nulls_match), nulls_match)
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
