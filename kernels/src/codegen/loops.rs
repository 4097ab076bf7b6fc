//! The loops of generated code: searches, folds and joins of strings.

use super::guards::guard_depths;
use super::{Emitter, LoopBody, Node, Value};
use crate::column::Repr;
use crate::expr::Loop;

impl Emitter<'_, '_> {
    pub(super) fn repeat(&mut self, node: &Node, body: LoopBody) -> Value {
        let LoopBody { kind, index, state, body } = body;
        let operands = self.values(&node.args);
        let (low, high) = (&operands[0], &operands[1]);
        let initial = state.map(|_| operands[2].or_zero());

        // A value that is not guarded serves all its uses, and so is needed whatever the guard is.
        let valid = self.all([&low.valid, &high.valid]);
        let wanted = self.all([&valid, &self.guard().filter(|_| node.is_guarded)]);
        // One primitive then serves a loop with any guard or none.
        let wanted = if self.cutting().is_some() { Some(self.condition(wanted)) } else { wanted };
        let (first, repr) = (&low.code, Repr::of(&node.data_type));
        let end =
            wanted.map_or(high.code.clone(), |wanted| format!("({wanted} ? {} : 0)", high.code));
        let is_search = matches!(kind, Loop::BinarySearch | Loop::LinearSearch);
        let bound = if is_search { high.bound } else { repr.loosest() };
        let code = self.declare(repr.into(), initial.as_deref().unwrap_or("{}"));
        let result = Value { code, valid: None, repr, bound };
        let (name, at) = (&result.code, format!("{}_at", result.code));
        let each = format!("NO_UNROLL for (u32 {at} = {first}; {at} < {end}; {at}++) {{");
        let opening = match kind {
            Loop::BinarySearch => {
                format!("{name} = binary_search({first}, {}, [&](u32 {at}) {{", high.code)
            }
            Loop::LinearSearch => format!("{name} = {}; {each}", high.code),
            Loop::Fold => each,
            Loop::Join => {
                format!("{name} = make_string({}, [&](Writer& out) {{ {each}", self.arena())
            }
        };
        self.branch(opening);
        self.depth += 1;

        // What the body defines is out of scope after it.
        let (outside, depth) = (self.values.clone(), self.guards.len());
        let nodes = &self.generator.description.nodes;
        let depths = guard_depths(nodes, [body], |id| outside.contains_key(&id));
        self.generator.guard_depths.extend(depths.into_iter().map(|(id, own)| (id, depth + own)));
        let counter =
            Value { code: at.clone(), valid: None, repr: Repr::UInt(4), bound: high.bound };
        self.values.insert(index, counter);
        self.values.extend(state.map(|state| (state, result.clone())));
        let earlier_loops = self.generator.loops;
        let body = self.value(body).or_zero();
        if kind != Loop::BinarySearch {
            if self.generator.loops > earlier_loops {
                // The test follows the body, so that a join never puts a piece that an inner loop
                // gave up on. That could be longer than the piece that it has measured.
                let deadline = self.deadline();
                self.line(format_args!("if ({deadline}.has_passed()) break;"));
            }
            self.generator.loops += 1;
        }
        self.line(match kind {
            Loop::BinarySearch => format!("return {body}; }});"),
            Loop::LinearSearch => format!("if ({body}) {{ {name} = {at}; break; }} }}"),
            Loop::Fold => format!("{name} = {body}; }}"),
            Loop::Join => format!("out.put({body}); }} }});"),
        });
        self.values = outside;
        self.depth -= 1;
        self.end_statement();
        Value { valid, ..result }
    }
}
