//! Comparisons, three-valued logic and CASE.

use super::{Emitter, Node, Operation, Value};
use crate::column::Repr;
use crate::expr::{Comparison, Zeros};

impl Emitter<'_, '_> {
    pub(super) fn compare(
        &mut self,
        comparison: Comparison,
        zeros: Zeros,
        left: &Value,
        right: &Value,
    ) -> Value {
        let [a, b] = [left, right].map(|value| match (value.repr, zeros) {
            (Repr::Float(_), Zeros::Equal) => format!("ordinal(plain_zero({}))", value.code),
            (Repr::Float(_), Zeros::Distinct) => format!("ordinal({})", value.code),
            _ => value.code.clone(),
        });
        self.has_branches |= left.repr == Repr::String;
        // Strings have only `==` and `<`.
        let test = match comparison {
            Comparison::Equal | Comparison::NotDistinct => format!("{a} == {b}"),
            Comparison::NotEqual => format!("!({a} == {b})"),
            Comparison::Less => format!("{a} < {b}"),
            Comparison::LessOrEqual => format!("!({b} < {a})"),
            Comparison::Greater => format!("{b} < {a}"),
            Comparison::GreaterOrEqual => format!("!({a} < {b})"),
        };
        match self.all([&left.valid, &right.valid]) {
            Some(both) if comparison == Comparison::NotDistinct => {
                let (left, right) = (left.valid_or_true(), right.valid_or_true());
                self.flag(format_args!("{both} ? {test} : {left} == {right}"), None)
            }
            valid => self.flag(test, valid),
        }
    }

    /// Generates `AND` or `OR`. A false side decides an `AND` and a true side an `OR`, even if the
    /// other is null.
    pub(super) fn connective(&mut self, node: &Node) -> Value {
        let not = if matches!(node.op, Operation::And) { "!" } else { "" };
        let decides = |side: &Value| format!("({} & {not}{})", side.valid_or_true(), side.code);
        let left = self.value(node.args[0]);
        self.push_guard(format!("!{}", decides(&left)));
        let right = self.value(node.args[1]);
        self.guards.pop();

        let decided =
            self.define(Repr::Bool, format_args!("{} | {}", decides(&left), decides(&right)));
        let both = self.all([&left.valid, &right.valid]);
        let valid = both.map(|both| self.define(Repr::Bool, format_args!("{decided} | {both}")));
        self.flag(format_args!("{not}{decided}"), valid)
    }

    pub(super) fn case(&mut self, node: &Node) -> Value {
        let (arms, &[default]) = node.args.as_chunks() else {
            unreachable!("a CASE ends with its default")
        };
        let outer = self.guards.len();
        let mut results = Vec::new();
        for &[condition, result] in arms {
            let holds = self.value(condition).holds();
            let holds = self.named(Repr::Bool, holds);
            self.push_guard(holds.clone());
            results.push((holds.clone(), self.value(result)));
            self.guards.pop();
            self.push_guard(format!("!{holds}"));
        }
        let mut chosen = self.value(default);
        self.guards.truncate(outer);

        for (holds, result) in results.into_iter().rev() {
            chosen.bound = chosen.bound.max(result.bound);
            chosen.repr = Repr::in_register(&node.data_type, chosen.bound);
            chosen.code = self
                .define(chosen.repr, format_args!("{holds} ? {} : {}", result.code, chosen.code));
            if chosen.valid.is_some() || result.valid.is_some() {
                let [own, other] = [result.valid, chosen.valid].map(|valid| self.condition(valid));
                chosen.valid =
                    Some(self.define(Repr::Bool, format_args!("{holds} ? {own} : {other}")));
            }
        }
        chosen
    }
}
