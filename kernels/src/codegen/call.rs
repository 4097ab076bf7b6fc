//! Calls of device functions.

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::program::Include;
use super::{Emitter, Value};
use crate::column::{INLINE_BYTES, Repr};
use crate::expr::{Failure, Function};

impl Emitter<'_, '_> {
    /// Returns C++ for the arena, which the kernel then has.
    pub(super) fn arena(&mut self) -> &'static str {
        self.generator.builds_strings = true;
        self.generator.include("Arena{", "writer.cuh");
        "Arena{arena, arena_bytes, &status->string_bytes}"
    }

    /// Returns C++ for the deadline, which the kernel then has.
    pub(super) fn deadline(&mut self) -> &'static str {
        self.generator.has_deadline = true;
        self.generator.include("Deadline{", "deadline.cuh");
        "Deadline{status}"
    }

    pub(super) fn call(&mut self, function: &Function, args: &[Value], result: &DataType) -> Value {
        let Function { name, header, definition, .. } = function.clone();
        if header != Function::COMMON {
            self.generator.includes.insert(Include {
                user: format!("{name}("),
                header,
                definition,
            });
        }
        self.has_branches |= function.header != Function::COMMON
            || args.iter().any(|arg| arg.repr == Repr::String && arg.bound > INLINE_BYTES);
        let (name, repr) = (&name, Repr::of(result));
        let mut list = args.iter().map(|arg| &arg.code).join(", ");
        let mut site = self.site(args, function.failure.unwrap_or(Failure::Error));
        let (mut bound, mut wanted) = (repr.loosest(), None);
        if function.is_superlinear {
            list = format!("{}, {list}", self.deadline());
            self.generator.loops += 1;
        }
        if function.builds_string {
            list = format!("{}, {list}", self.arena());
            // A string that nothing will read must not fill the arena.
            wanted = self.all([&self.guard(), &site.valid]);
            site.valid = site.valid.and(wanted.clone());
            // One primitive then serves all its calls.
            wanted = if self.cutting().is_some() { Some(self.condition(wanted)) } else { wanted };
        } else if repr == Repr::String && args[0].repr == Repr::String {
            bound = args[0].bound;
        }
        let code = match (function.failure, wanted) {
            (Some(_), _) => self.attempt(&mut site, repr, name, &list),
            (None, Some(wanted)) => {
                self.define(repr, format_args!("{wanted} ? {name}({list}) : {repr}{{}}"))
            }
            (None, None) => self.define(repr, format_args!("{name}({list})")),
        };
        Value { code, valid: site.valid, repr, bound: function.bound.unwrap_or(bound) }
    }
}
