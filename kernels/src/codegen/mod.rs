//! Turns a [`Description`] into a [`Program`], and each of its expressions into C++.
//!
//! The code of a method is straight-line, in single-assignment form: every value is defined once, and is
//! computed for every row that gets that far. A conditional does not branch. It only narrows the
//! *guard*, the condition under which an error counts. Each value carries a bound, from which the
//! generator picks widths and omits overflow checks.
//!
//! The same statements, each as a kernel of its own, are [the general tier](general).
//!
//! `tests/snapshots/` has examples of the output.

mod accumulator;
mod arithmetic;
mod call;
mod cast;
mod description;
mod failure;
mod general;
mod guards;
mod key;
mod leaves;
mod logic;
mod loops;
mod program;
#[cfg(feature = "testing")]
pub(crate) mod recording;
mod sink;

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use itertools::Itertools;

use crate::column::Repr;
pub(crate) use accumulator::AccumulatorKind;
pub(crate) use description::*;
use failure::Site;
pub(crate) use general::{
    Binding, Bound, COMMON_SINKS, CORE_PRIMITIVES, Call, GeneralFields, OTHER_PRIMITIVES,
    OTHER_SINKS, OperandFields, Sequence,
};
use general::{Cutter, VariableType, Word};
pub(crate) use key::validity_words;
use program::Generator;
pub(crate) use program::{Form, Program, SourceFields};
pub(crate) use sink::{AggregateFields, CollectFields};

/// A GPU reaches its bandwidth if each lane has about this many bytes of loads in flight.
const BYTES_IN_FLIGHT: usize = 32;

/// The most rows that a lane takes at once, and the most lines that unrolling them may come to.
const MAX_LANE_ROWS: usize = 8;
const MAX_UNROLLED_LINES: usize = 128;

/// An expression's value in the generated code.
#[derive(Clone)]
struct Value {
    /// A C++ variable, or an expression as cheap. For a null it is arbitrary but safe to use.
    pub code: String,
    /// The C++ condition for not being null. It is absent if the value is never null.
    pub valid: Option<String>,
    pub repr: Repr,
    pub bound: u128,
}

impl Value {
    pub fn valid_or_true(&self) -> &str {
        self.valid.as_deref().unwrap_or("true")
    }

    /// Returns C++ for whether a boolean is true, and so neither false nor null.
    pub fn holds(&self) -> String {
        self.or_zero()
    }

    /// Returns C++ for the value, with null as zero.
    pub fn or_zero(&self) -> String {
        match (&self.valid, self.repr) {
            (None, _) => self.code.clone(),
            (Some(valid), Repr::Bool) => format!("bool({valid} & {})", self.code),
            (Some(valid), repr) => format!("({valid} ? {} : {repr}{{}})", self.code),
        }
    }
}

/// Writes one method of `P`, or all the primitives of the general tier.
struct Emitter<'g, 'd> {
    generator: &'g mut Generator<'d>,
    /// The innermost `Explained` node that is being generated, and its operands.
    explaining: Option<(Id, Vec<Value>)>,
    /// Present in the general tier, where `body` is only the statement that is being written.
    cutter: Option<Cutter>,
    body: String,
    /// How many loops are open.
    depth: usize,
    variables: usize,
    values: HashMap<Id, Value>,
    /// The guards of the conditionals that are open, each of which includes those before it.
    guards: Vec<String>,
    /// Whether a filter has updated `alive` since the last early return.
    has_pending_return: bool,
    /// Whether an expensive expression has run. A filter that pays for one is assumed to be
    /// selective, so the code then branches before any further load.
    has_costly_work: bool,
    /// Whether the code branches, so that the loads of several rows cannot be in flight together.
    has_branches: bool,
    loaded_bytes: usize,
}

impl<'g, 'd> Emitter<'g, 'd> {
    fn new(generator: &'g mut Generator<'d>) -> Self {
        Self {
            generator,
            explaining: None,
            cutter: None,
            body: String::new(),
            depth: 0,
            variables: 0,
            values: HashMap::new(),
            guards: Vec::new(),
            has_pending_return: false,
            has_costly_work: false,
            has_branches: false,
            loaded_bytes: 0,
        }
    }

    /// Adds a method to `P`. `body` emits its statements, and returns the C++ expression that it
    /// returns. The result is how many rows a lane should call it for at once.
    pub fn method(
        generator: &'g mut Generator<'d>,
        signature: &str,
        body: impl FnOnce(&mut Self) -> String,
    ) -> usize {
        let mut emitter = Self::new(generator);
        let result = body(&mut emitter);
        emitter.line(format_args!("return {result};"));
        emitter
            .generator
            .member(format_args!("DEVICE {signature} const {{\n{}    }}", emitter.body));
        if emitter.has_branches || emitter.loaded_bytes == 0 {
            return 1;
        }
        let rows = BYTES_IN_FLIGHT
            .div_ceil(emitter.loaded_bytes)
            .min(MAX_UNROLLED_LINES / emitter.variables);
        1 << rows.clamp(1, MAX_LANE_ROWS).ilog2()
    }

    fn node(&self, id: Id) -> &'d Node {
        &self.generator.description.nodes[id]
    }

    /// Returns whether this node, not counting its arguments, is too expensive to compute for
    /// rejected rows.
    fn is_costly(&self, id: Id) -> bool {
        /// Up to this width, a 32-byte memory sector holds so many values that a warp fetches it
        /// whichever of its rows are alive. Skipping such a load saves nothing.
        const CHEAP_WIDTH: usize = 4;
        let node = self.node(id);
        match &node.op {
            Operation::Load(column) => {
                !matches!(self.node(node.args[0]).op, Operation::Position { index: 0, .. })
                    || column.values.repr.width() > CHEAP_WIDTH
            }
            Operation::Decode { .. }
            | Operation::Lookup(_)
            | Operation::In { .. }
            | Operation::Find { .. }
            | Operation::Loop(_)
            | Operation::Call(_) => true,
            _ => false,
        }
    }

    /// Emits a line that branches or loops.
    pub fn branch(&mut self, code: impl Display) {
        self.has_branches = true;
        self.line(code);
    }

    pub fn line(&mut self, code: impl Display) {
        self.body += &format!("        {code}\n");
    }

    /// Returns the cutter, if the next statement is to be a primitive of its own.
    fn cutting(&mut self) -> Option<&mut Cutter> {
        self.cutter.as_mut().filter(|_| self.depth == 0)
    }

    fn variable(&mut self) -> String {
        self.variables += 1;
        format!("v{}", self.variables - 1)
    }

    /// Starts a variable that the rest of the statement may change.
    fn declare(&mut self, own: VariableType, code: impl Display) -> String {
        let name = self.variable();
        if let Some(cutter) = self.cutting() {
            cutter.add_result(&name, own);
            self.line(format_args!("{name} = {code};"));
        } else {
            self.line(format_args!("{} {name} = {code};", own.name));
        }
        name
    }

    fn end_statement(&mut self) {
        if let (Some(cutter), 0) = (&mut self.cutter, self.depth) {
            cutter.add_statement(&std::mem::take(&mut self.body), self.generator);
        }
    }

    fn define(&mut self, repr: Repr, code: impl Display) -> String {
        let (own, code) = (VariableType::from(repr), code.to_string());
        if self.cutting().is_some_and(|cutter| cutter.type_of(&code) == Some(&own.name)) {
            return code;
        }
        let name = self.declare(own, code);
        self.end_statement();
        name
    }

    /// Returns `code` for use within another statement. In the general tier it is a statement of its own, as
    /// each combination of the two would otherwise be another primitive.
    fn named(&mut self, repr: Repr, code: String) -> String {
        if self.cutting().is_some() { self.define(repr, code) } else { code }
    }

    /// Returns `code`, which is the same in every row. In the general tier it is an operand with these words.
    fn uniform(&mut self, repr: Repr, code: impl Display, words: [Word; 2]) -> String {
        if self.cutter.is_none() {
            return code.to_string();
        }
        let name = self.variable();
        self.cutter.iter_mut().for_each(|cutter| cutter.add_uniform(&name, repr, words));
        name
    }

    fn constant(&mut self, repr: Repr, code: impl Display, bits: u128) -> String {
        self.uniform(repr, code, [bits as u64, (bits >> 64) as u64].map(Word::Constant))
    }

    /// Returns C++ for a condition that holds if it is absent.
    fn condition(&mut self, condition: Option<String>) -> String {
        condition.unwrap_or_else(|| self.constant(Repr::Bool, true, 1))
    }

    /// Drops the row unless `condition` is true. The method must have a variable `alive`.
    ///
    /// The early return is put off until something costly comes. A few cheap predicates cost less
    /// than a branch between them, and their loads can be in flight together.
    pub fn filter(&mut self, condition: &Value) {
        self.line(format_args!("alive &= {};", condition.holds()));
        self.has_pending_return = true;
    }

    /// Emits the pending early return. Call it before anything expensive, or anything with an
    /// effect.
    fn drop_dead_rows(&mut self) {
        if self.cutter.is_none() && std::mem::take(&mut self.has_pending_return) {
            self.branch("if (!alive) return false;");
        }
    }

    /// Returns whether an expression has costly work that rows already rejected by a filter should
    /// be spared.
    pub fn should_drop_before(&self, id: Id) -> bool {
        let (mut pending, mut seen) = (vec![id], HashSet::new());
        while let Some(id) = pending.pop().filter(|_| self.has_pending_return) {
            if !self.values.contains_key(&id) && seen.insert(id) {
                let node = self.node(id);
                if self.is_costly(id)
                    || (self.has_costly_work && matches!(node.op, Operation::Load(_)))
                {
                    return true;
                }
                pending.extend(&node.args);
            }
        }
        false
    }

    pub fn value(&mut self, id: Id) -> Value {
        if let Some(value) = self.values.get(&id) {
            return value.clone();
        } else if self.is_costly(id) {
            self.drop_dead_rows();
            self.has_costly_work = true;
        }
        let depth = self.generator.guard_depths.get(&id).copied().unwrap_or(self.guards.len());
        let inner_guards = self.guards.split_off(depth);
        let mut value = self.compute(id);
        value.valid = value.valid.map(|valid| self.named(Repr::Bool, valid));
        self.guards.extend(inner_guards);
        self.values.insert(id, value.clone());
        value
    }

    pub fn values(&mut self, ids: &[Id]) -> Vec<Value> {
        ids.iter().map(|&id| self.value(id)).collect()
    }

    fn compute(&mut self, id: Id) -> Value {
        use Operation::*;
        let node @ Node { op, args, data_type, .. } = self.node(id);
        match op {
            And | Or => return self.connective(node),
            Case => return self.case(node),
            &Loop(body) => return self.repeat(node, body),
            Explained => return self.explained(id),
            _ => {}
        }
        let values = self.values(args);
        match op {
            And | Or | Case | Loop(_) | Explained => unreachable!("handled above"),
            Variable => unreachable!("its loop has defined it"),
            Null => self.null(data_type),
            Literal { field, bound } => self.literal(data_type, *field, *bound),
            Position { index, nullable } => self.position(*index, *nullable),
            Load(column) => self.load(data_type, column, &values[0]),
            Decode { hints, bound } => self.decode(data_type, *hints, *bound, &values[0]),
            Lookup(table) => self.lookup(table, args),
            Retype => values[0].clone(),
            Cast(failure) => self.cast(node, &values[0], *failure),
            Arithmetic(op) => self.arithmetic(node, *op, &values),
            Negate => self.negate(node, &values[0]),
            Compare(comparison, zeros) => self.compare(*comparison, *zeros, &values[0], &values[1]),
            In { sorted, count } => self.contains(*sorted, *count, &values[0]),
            Find { sorted, count } => self.find(*sorted, *count, &values[0]),
            Not => self.flag(format!("!{}", values[0].code), values[0].valid.clone()),
            IsNull => self.flag(format!("!{}", values[0].valid_or_true()), None),
            Call(function) => self.call(function, &values, data_type),
        }
    }

    fn number(
        &mut self,
        repr: Repr,
        code: impl Display,
        valid: Option<String>,
        bound: u128,
    ) -> Value {
        Value { code: self.define(repr, code), valid, repr, bound }
    }

    fn flag(&mut self, code: impl Display, valid: Option<String>) -> Value {
        self.number(Repr::Bool, code, valid, 1)
    }

    /// Returns the conjunction of the conditions that are present, or `None` if none is.
    fn all<'a>(
        &mut self,
        conditions: impl IntoIterator<Item = &'a Option<String>>,
    ) -> Option<String> {
        let conditions = conditions.into_iter().flatten().unique().cloned();
        conditions.reduce(|all, next| self.define(Repr::Bool, format_args!("{all} & {next}")))
    }

    fn all_valid(&mut self, values: &[Value]) -> Option<String> {
        self.all(values.iter().map(|value| &value.valid))
    }

    fn guard(&self) -> Option<String> {
        self.guards.last().cloned()
    }

    /// Opens a conditional, in which errors count only where `condition` holds too.
    fn push_guard(&mut self, condition: String) {
        let condition = Some(self.named(Repr::Bool, condition));
        let guard = self.all([&self.guard(), &condition]);
        self.guards.extend(guard);
    }
}
