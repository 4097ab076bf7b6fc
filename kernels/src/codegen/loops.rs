//! The loops of generated code: searches, folds and joins of strings.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{Emitter, Id, Node, Operation, Scope, Value};
use crate::column::Repr;
use crate::expr::Loop;

impl Emitter<'_, '_> {
    pub(super) fn repeat(&mut self, node: &Node, kind: Loop) -> Value {
        let &[low, high, index, body, ref state @ ..] = node.args.as_slice() else {
            unreachable!("a loop has at least four arguments")
        };
        let (low, high) = (self.value(low), self.value(high));
        let initial = state.last().map(|&initial| self.value(initial).or_zero());
        self.hoist(body, &mut HashMap::new(), &mut HashSet::new());

        // A value that is not guarded serves all scopes, and so is needed whatever the guard is.
        let valid = self.all([&low.valid, &high.valid]);
        let wanted = self.all([&valid, &self.guard().filter(|_| node.is_guarded)]);
        let (first, repr) = (&low.code, Repr::of(&node.data_type));
        let end =
            wanted.map_or(high.code.clone(), |wanted| format!("({wanted} ? {} : 0)", high.code));
        let is_search = matches!(kind, Loop::BinarySearch | Loop::LinearSearch);
        let bound = if is_search { high.bound } else { repr.loosest() };
        let result = self.number(repr, initial.as_deref().unwrap_or("{}"), None, bound);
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

        // What the body defines is out of scope after it.
        let outside = self.scopes[0].values.clone();
        self.scopes.push(Scope { guard: self.guard(), values: HashMap::new() });
        let counter =
            Value { code: at.clone(), valid: None, repr: Repr::UInt(4), bound: high.bound };
        self.scopes[0].values.insert(index, counter);
        self.scopes[0].values.extend(state.first().map(|&state| (state, result.clone())));
        let body = self.value(body).or_zero();
        self.line(match kind {
            Loop::BinarySearch => format!("return {body}; }});"),
            Loop::LinearSearch => format!("if ({body}) {{ {name} = {at}; break; }} }}"),
            Loop::Fold => format!("{name} = {body}; }}"),
            Loop::Join => format!("out.put({body}); }} }});"),
        });
        self.scopes.pop();
        self.scopes[0].values = outside;
        Value { valid, ..result }
    }

    /// Computes the parts of a loop's body that are the same in every round.
    fn hoist(&mut self, id: Id, free: &mut HashMap<Id, Vec<Id>>, seen: &mut HashSet<Id>) {
        if self.free_variables(id, free).is_empty() {
            self.value(id);
        } else if seen.insert(id) {
            self.node(id).args.iter().for_each(|&arg| self.hoist(arg, free, seen));
        }
    }

    /// Returns the variables in an expression whose loops have not started.
    fn free_variables(&self, id: Id, found: &mut HashMap<Id, Vec<Id>>) -> Vec<Id> {
        if let Some(variables) = found.get(&id) {
            return variables.clone();
        } else if self.known(id).is_some() {
            return Vec::new();
        }
        let Node { op, args, .. } = self.node(id);
        let inner = args.iter().flat_map(|&arg| self.free_variables(arg, found)).unique();
        let variables: Vec<Id> = match op {
            Operation::Variable => vec![id],
            Operation::Loop(_) => {
                inner.filter(|own| *own != args[2] && Some(own) != args.get(4)).collect()
            }
            _ => inner.collect(),
        };
        found.insert(id, variables.clone());
        variables
    }
}
