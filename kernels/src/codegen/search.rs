//! Binary search, the one loop in generated code.

use std::collections::HashMap;

use super::{Emitter, Id, Node, Operation, Value};
use crate::column::Repr;

impl Emitter<'_, '_> {
    pub(super) fn search(&mut self, node: &Node) -> Value {
        let &[low, high, index, reached] = node.args.as_slice() else {
            unreachable!("a search has four arguments")
        };
        let (low, high) = (self.value(low), self.value(high));
        self.hoist(reached, index, &mut HashMap::new());

        // What the loop's body defines is out of scope after it.
        let outside = self.scopes[0].values.clone();
        let mut found = self.number(Repr::UInt(4), 0, None, high.bound);
        let name = format!("{}_at", found.code);
        self.branch(format_args!(
            "{} = binary_search({}, {}, [&](u32 {name}) {{",
            found.code, low.code, high.code
        ));
        self.scopes[0].values.insert(index, Value { code: name, ..found.clone() });
        let holds = self.value(reached).holds();
        self.line(format_args!("return {holds}; }});"));
        self.scopes[0].values = outside;
        found.valid = self.all([&low.valid, &high.valid]);
        found
    }

    /// Hoists the parts of an expression that do not depend on `index` out of the loop. Returns
    /// whether the expression depends on it.
    fn hoist(&mut self, id: Id, index: Id, seen: &mut HashMap<Id, bool>) -> bool {
        if let Some(&varies) = seen.get(&id) {
            return varies;
        }
        let Node { op, args, .. } = self.node(id);
        // A nested search is an earlier result, and its own index does not vary with this one.
        if *op == Operation::Search {
            return false;
        }
        let fixed: Vec<Id> =
            args.iter().copied().filter(|&arg| !self.hoist(arg, index, seen)).collect();
        let varies = id == index || fixed.len() < args.len();
        if varies {
            self.values(&fixed);
        }
        seen.insert(id, varies);
        varies
    }
}
