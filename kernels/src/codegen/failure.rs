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
        self.drop_dead_rows();
        self.has_branches = true;
        if site.failure == Failure::Null {
            let valid = site.valid.as_deref().unwrap_or("true");
            site.valid = Some(self.define(Repr::Bool, format_args!("{valid} && {condition}")));
            return;
        }
        let counts = self.all([&self.guard(), &site.valid]).unwrap_or("true".into());
        self.fail_if(format_args!("{counts} && !({condition})"));
    }

    /// Reports the failure of the expression that is being explained, where `condition` holds.
    pub(super) fn fail_if(&mut self, condition: impl Display) {
        let (failing, operands) = self.explaining.clone().unzip();
        let operands = operands.iter().flatten().map(|operand| match operand.repr {
            Repr::String => format!(", operand({})", operand.code),
            Repr::Float(width) => format!(", bit_cast<{}>({})", Repr::UInt(width), operand.code),
            _ => format!(", {}", operand.code),
        });
        let (number, operands) = (self.generator.failures.len(), operands.collect::<String>());
        self.branch(format_args!("if ({condition}) fail(status, {number}{operands});"));
        self.generator.failures.push(failing);
    }

    /// Calls a device function that can fail, and returns the variable that holds its result.
    pub(super) fn attempt(
        &mut self,
        site: &mut Site,
        repr: Repr,
        function: &str,
        args: &str,
    ) -> String {
        let result = self.define(repr, "{}");
        self.require(site, format_args!("{function}({args}, {result})"));
        result
    }
}
