//! Operations that can fail, and how a kernel reports the first failure.

use std::fmt::Display;

use super::{Emitter, Id, Value};
use crate::column::Repr;
use crate::expr::Failure;

/// An operation that may fail, perhaps at several steps.
pub(super) struct Site {
    failure: Failure,
    /// The condition under which the result is not null, after the steps so far.
    pub valid: Option<String>,
}

impl Emitter<'_, '_> {
    pub(super) fn explained(&mut self, id: Id) -> Value {
        let (&inner, operands) =
            self.node(id).args.split_last().expect("it has something to explain");
        let operands = self.values(operands);
        let outer = self.explaining.replace((id, operands));
        let value = self.value(inner);
        self.explaining = outer;
        value
    }

    pub(super) fn site(&mut self, operands: &[Value], failure: Failure) -> Site {
        Site { failure, valid: self.all_valid(operands) }
    }

    /// Fails, or turns the site's value to null, unless `condition` holds. The condition is not
    /// evaluated for a null.
    pub(super) fn require(&mut self, site: &mut Site, condition: impl Display) {
        let counts = self.where_it_counts(site);
        self.require_where(site, counts, condition);
    }

    /// Returns the condition under which the site's next step is taken.
    fn where_it_counts(&mut self, site: &Site) -> String {
        self.drop_dead_rows();
        self.has_branches = true;
        let guard = self.guard().filter(|_| site.failure == Failure::Error);
        let counts = self.all([&guard, &site.valid]);
        self.condition(counts)
    }

    fn require_where(&mut self, site: &mut Site, counts: String, condition: impl Display) {
        match site.failure {
            Failure::Error => self.fail_if(format!("{counts} && !({condition})")),
            Failure::Null => {
                site.valid = Some(self.define(Repr::Bool, format_args!("{counts} && {condition}")));
            }
        }
    }

    /// Reports the failure of the expression that is being explained, where `condition` holds.
    pub(super) fn fail_if(&mut self, condition: String) {
        let (failing, operands) = self.explaining.clone().unzip();
        let (number, operands) = (self.generator.failures.len(), operands.unwrap_or_default());
        self.generator.failures.push(failing);
        if self.cutting().is_some() {
            return self.cut_failure(condition, number, &operands);
        }
        let operands = operands.iter().map(|operand| match operand.repr {
            Repr::String => format!(", operand({})", operand.code),
            Repr::Float(width) => format!(", bit_cast<{}>({})", Repr::UInt(width), operand.code),
            _ => format!(", {}", operand.code),
        });
        let operands: String = operands.collect();
        let number = self.constant(Repr::UInt(4), number, number as u128);
        self.branch(format_args!("if ({condition}) fail(status, {number}{operands});"));
    }

    /// Calls a device function that can fail, and returns the variable that holds its result.
    pub(super) fn attempt(
        &mut self,
        site: &mut Site,
        repr: Repr,
        function: &str,
        args: &str,
    ) -> String {
        let counts = self.where_it_counts(site);
        let result = self.declare(repr.into(), "{}");
        self.require_where(site, counts, format_args!("{function}({args}, {result})"));
        result
    }
}
