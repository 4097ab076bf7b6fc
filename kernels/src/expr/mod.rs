//! Typed row expressions. They evaluate as DataFusion's do, nulls and errors included.

mod build;
mod functions;
mod search;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray, new_null_array};
use arrow::datatypes::{DataType, UInt32Type};

use crate::Result;
use crate::column::Column;
use crate::join::KeyTable;
pub use functions::DatePart;

/// A value computed for each row. Clones share one node, which is then computed once.
#[derive(Clone)]
pub struct Expr(pub(crate) Arc<Node>);

type Explanation = dyn Fn(&[ArrayRef]) -> Box<dyn std::error::Error + Send + Sync> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Op,
    pub args: Vec<Expr>,
    pub data_type: DataType,
    /// Whether this or anything below it may raise an error.
    pub can_fail: bool,
    pub depth: usize,
    pub explanation: Option<Arc<Explanation>>,
}

#[derive(Clone)]
pub(crate) enum Op {
    /// A column of whatever the expression is applied to. [`Expr::bind`] replaces it.
    Input(usize),
    /// Gives an array of one value when the kernel is launched.
    Literal(Arc<dyn Fn() -> Result<ArrayRef> + Send + Sync>),
    /// An index of the row's `Cursor`.
    Position {
        index: usize,
        nullable: bool,
    },
    /// The column's value at the index in the argument.
    Load(Column),
    /// The build row that has the arguments as its key, or null.
    Lookup(Arc<KeyTable>),
    /// The argument under another type of the same form.
    Retype,
    Cast(Failure),
    Arithmetic(Arithmetic),
    Negate,
    Compare(Comparison, Zeros),
    /// Whether the argument is among these values, which are sorted and not null.
    In(ArrayRef),
    And,
    Or,
    Not,
    IsNull,
    /// A binary search. Its arguments are the two ends, the index being tried, and the test.
    Search,
    /// The index that a search is trying.
    Searched,
    /// Pairs of condition and result, then the default.
    Case,
    /// A device function, which gives null if any argument is null. One that can fail returns
    /// false when it does, and takes its result as a last argument.
    Call {
        function: String,
        failure: Option<Failure>,
        bound: Option<u128>,
    },
}

/// What becomes of a value that has no result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Failure {
    Error,
    Null,
}

/// Integers wrap, except in division. Decimals fail past 128 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// Floats compare by IEEE 754's total order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// Never null: nulls equal each other and nothing else.
    NotDistinct,
}

/// How `-0.0` compares with `0.0`. DataFusion's answer depends on the operator.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Zeros {
    Equal,
    Distinct,
}

impl Expr {
    pub(crate) fn new(op: Op, args: Vec<Expr>, data_type: DataType) -> Self {
        let fails_itself = match &op {
            Op::Cast(failure) | Op::Call { failure: Some(failure), .. } => {
                *failure == Failure::Error
            }
            Op::Arithmetic(Arithmetic::Divide | Arithmetic::Remainder) => !data_type.is_floating(),
            Op::Arithmetic(_) | Op::Negate => data_type.is_decimal(),
            _ => false,
        };
        Self(Arc::new(Node {
            can_fail: fails_itself || args.iter().any(|arg| arg.0.can_fail),
            depth: 1 + args.iter().map(|arg| arg.0.depth).max().unwrap_or(0),
            op,
            args,
            data_type,
            explanation: None,
        }))
    }

    /// The type of its values.
    pub fn data_type(&self) -> &DataType {
        &self.0.data_type
    }

    /// Whether it may raise an error for some row.
    pub fn can_fail(&self) -> bool {
        self.0.can_fail
    }

    /// Makes the error for when this node fails, from its arguments in the failing row. There are
    /// three at most, each an array of one value, and strings arrive empty.
    pub fn explained_by(
        self,
        explain: impl Fn(&[ArrayRef]) -> Box<dyn std::error::Error + Send + Sync>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let explanation: Option<Arc<Explanation>> = Some(Arc::new(explain));
        Self(Arc::new(Node { explanation, ..Node::clone(&self.0) }))
    }

    /// Equal for clones only.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    /// `exprs` with each input replaced by its column.
    pub(crate) fn bind_all(exprs: &[Expr], columns: &[Expr]) -> Vec<Expr> {
        fn bind(expr: &Expr, columns: &[Expr], done: &mut HashMap<usize, Expr>) -> Expr {
            let node = &expr.0;
            if let Op::Input(index) = node.op {
                return columns[index].clone();
            }
            if let Some(bound) = done.get(&expr.identity()) {
                return bound.clone();
            }
            let args = node.args.iter().map(|arg| bind(arg, columns, done)).collect();
            let mut bound = Expr::new(node.op.clone(), args, node.data_type.clone());
            Arc::make_mut(&mut bound.0).explanation = node.explanation.clone();
            done.insert(expr.identity(), bound.clone());
            bound
        }
        let mut done = HashMap::new();
        exprs.iter().map(|expr| bind(expr, columns, &mut done)).collect()
    }

    /// This expression with each input replaced by its column.
    pub fn bind(&self, columns: &[Expr]) -> Expr {
        Self::bind_all(std::slice::from_ref(self), columns).remove(0)
    }

    pub(crate) fn constant(value: ArrayRef) -> Self {
        let data_type = value.data_type().clone();
        Self::new(Op::Literal(Arc::new(move || Ok(value.clone()))), vec![], data_type)
    }

    pub(crate) fn number<T: ArrowPrimitiveType>(value: T::Native) -> Self {
        Self::constant(Arc::new(PrimitiveArray::<T>::from_value(value, 1)))
    }

    pub(crate) fn index(value: usize) -> Self {
        Self::number::<UInt32Type>(value as u32)
    }

    /// True or false in every row.
    pub fn flag(value: bool) -> Self {
        Self::constant(Arc::new(BooleanArray::from(vec![value])))
    }

    pub(crate) fn null(data_type: &DataType) -> Self {
        Self::constant(new_null_array(data_type, 1))
    }

    /// The row's place in its source.
    pub(crate) fn position() -> Self {
        Self::new(Op::Position { index: 0, nullable: false }, vec![], DataType::UInt32)
    }

    pub(crate) fn load(column: Column, index: &Expr) -> Self {
        let data_type = column.data_type.clone();
        Self::new(Op::Load(column), vec![index.clone()], data_type)
    }

    pub(crate) fn stored(column: Column) -> Self {
        Self::load(column, &Self::position())
    }

    /// The column, if this is [`Self::stored`].
    pub(crate) fn as_stored(&self) -> Option<&Column> {
        match &self.0.op {
            Op::Load(column) if matches!(self.0.args[0].0.op, Op::Position { index: 0, .. }) => {
                Some(column)
            }
            _ => None,
        }
    }

    pub(crate) fn retyped(self, data_type: &DataType) -> Self {
        Self::new(Op::Retype, vec![self], data_type.clone())
    }

    /// A function that cannot fail.
    pub(crate) fn call(function: impl Into<String>, args: Vec<Expr>, data_type: DataType) -> Self {
        Self::new(
            Op::Call { function: function.into(), failure: None, bound: None },
            args,
            data_type,
        )
    }

    pub(crate) fn try_call(
        function: impl Into<String>,
        args: Vec<Expr>,
        data_type: DataType,
        failure: Failure,
    ) -> Self {
        let op = Op::Call { function: function.into(), failure: Some(failure), bound: None };
        Self::new(op, args, data_type)
    }

    /// For operands of one type, which the result has too.
    pub(crate) fn combine(self, op: Arithmetic, other: Expr) -> Self {
        let data_type = self.data_type().clone();
        Self::new(Op::Arithmetic(op), vec![self, other], data_type)
    }

    /// For operands of one type.
    pub(crate) fn is(self, comparison: Comparison, other: Expr) -> Self {
        Self::new(Op::Compare(comparison, Zeros::Distinct), vec![self, other], DataType::Boolean)
    }

    /// `self` where `condition` holds, else `otherwise`, which has the same type.
    pub(crate) fn when(self, condition: Expr, otherwise: Expr) -> Self {
        let data_type = self.data_type().clone();
        Self::new(Op::Case, vec![condition, self, otherwise], data_type)
    }

    /// `self` where `condition` is true, else null. It raises no error in the other rows.
    pub fn only_when(self, condition: Expr) -> Self {
        let null = Self::null(self.data_type());
        self.when(condition, null)
    }

    pub(crate) fn or_if_null(self, otherwise: Expr) -> Self {
        otherwise.when(self.clone().is_null(), self)
    }
}
