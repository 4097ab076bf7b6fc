//! Evaluates costly expressions once for each entry of a dictionary, and not for each row.
//!
//! An expression that depends on nothing but one dictionary-encoded column is computed over the
//! entries, and each row then looks its result up by its code. So is a join's probe with such a key. If the entries are long and a filter comes first,
//! a pass over the rows marks the entries that are still in use, and the others are left out.

use arrow::datatypes::DataType;
use foldhash::HashMap;

use super::{Pipeline, chooses_rows};
use crate::column::Column;
use crate::device::{Buffer, Stream};
use crate::error::{Error, Result};
use crate::expr::{Comparison, Expr, Function, Op};

/// Up to this many entries are evaluated however few the rows are, so that every batch of a scan
/// has the same kernels.
pub(super) const FEW_ENTRIES: usize = 4096;
/// Strings that are built for entries which no row uses must not take much memory.
const MAX_STRING_BYTES: usize = 4 << 20;
/// With this many bytes of entries for each row, reading them all takes longer than running the filters twice.
const MARKED_BYTES_PER_ROW: usize = 16;

/// What the value of an expression varies with.
#[derive(Clone)]
enum Dependence {
    Nothing,
    /// The entry that this expression loads.
    Entry {
        load: Expr,
        is_costly: bool,
    },
    Row,
}

struct Rewriter<'a> {
    stream: &'a Stream,
    /// The rows that reach the expression being rewritten, with no effects and no columns.
    reaching: Pipeline,
    dependences: HashMap<usize, Dependence>,
    rewritten: HashMap<usize, Expr>,
}

impl Pipeline {
    /// Returns the same pipeline with lookups in place of such expressions.
    pub(crate) fn by_entry(mut self, stream: &Stream) -> Result<Self> {
        // The maps are keyed by address, so the old expressions must outlive them.
        let old = self.clone();
        let (dependences, rewritten) = Default::default();
        let reaching =
            Self { zones: old.zones.clone(), ..Self::new(old.range.clone(), Vec::new()) };
        let mut rewriter = Rewriter { stream, reaching, dependences, rewritten };
        for step in &mut self.steps {
            if let Some(expr) = step.value_mut() {
                *expr = rewriter.rewrite(expr)?;
            }
            rewriter.reaching.steps.extend(chooses_rows(step).then(|| step.clone()));
        }
        for expr in self.columns.iter_mut().chain(&mut self.unchecked) {
            *expr = rewriter.rewrite(expr)?;
        }
        Ok(self)
    }
}

impl Rewriter<'_> {
    fn rewrite(&mut self, expr: &Expr) -> Result<Expr> {
        if !expr.0.reads_entries {
            return Ok(expr.clone());
        } else if let Some(known) = self.rewritten.get(&expr.identity()) {
            return Ok(known.clone());
        }
        // An entry that no row uses, or that a guard protects, must raise no error.
        let lookup = match self.dependence(expr) {
            Dependence::Entry { load, is_costly: true } if !expr.can_fail() => {
                self.looked_up(expr, &load)?
            }
            _ => None,
        };
        let new = match lookup {
            Some(lookup) => lookup,
            None => {
                let args = expr.0.args.iter().map(|arg| self.rewrite(arg));
                expr.with_args(args.collect::<Result<_>>()?)
            }
        };
        self.rewritten.insert(expr.identity(), new.clone());
        Ok(new)
    }

    fn dependence(&mut self, expr: &Expr) -> Dependence {
        use Dependence::*;
        if let Some(known) = self.dependences.get(&expr.identity()) {
            return known.clone();
        }
        let own = match &expr.0.op {
            Op::Load(column) if column.is_entries => Entry { load: expr.clone(), is_costly: false },
            Op::Position { .. } | Op::Load(_) | Op::Variable | Op::Nested => Row,
            op => {
                let args = expr.0.args.iter().map(|arg| self.dependence(arg));
                let mut all = args.fold(Nothing, Dependence::and);
                if let Entry { is_costly, .. } = &mut all {
                    *is_costly |= matches!(op, Op::In(_) | Op::Find(_) | Op::Lookup(_))
                        || matches!(op, Op::Call(call) if call.header != Function::COMMON);
                }
                all
            }
        };
        self.dependences.insert(expr.identity(), own.clone());
        own
    }

    /// Computes `expr` for each entry that `load` may give, and returns the lookup of a row's result.
    fn looked_up(&self, expr: &Expr, load: &Expr) -> Result<Option<Expr>> {
        let (Op::Load(entries), [code]) = (&load.0.op, load.0.args.as_slice()) else {
            unreachable!("an entry is loaded")
        };
        let count = entries.max_distinct();
        if count > self.reaching.max_len().max(FEW_ENTRIES) {
            return Ok(None);
        }
        // A null code stands for one more entry, as its result need not be null.
        let has_null = Pipeline::forms_of(std::slice::from_ref(code))?[0].is_nullable;
        let is_entry = || Expr::position().is(Comparison::Less, Expr::index(count));
        let entry = match self.marks(entries, code)? {
            Some(marks) => Expr::position().only_when(Expr::is_set(&marks, &Expr::position())),
            None => Expr::position().only_if(has_null, is_entry),
        };
        let entry = Expr::load(entries.clone(), &entry);
        let each =
            Pipeline::new(0..count + usize::from(has_null), vec![expr.replacing(load, &entry)]);
        let results = match (Pipeline { max_string_bytes: MAX_STRING_BYTES, ..each })
            .write_out(self.stream)
        {
            Err(Error::StringsTooLarge(_)) => return Ok(None),
            results => results?.columns.remove(0),
        };
        let index = match has_null {
            true => code.clone().converted(DataType::UInt32).or_if_null(Expr::index(count)),
            false => code.clone(),
        };
        Ok(Some(Expr::load(results, &index)))
    }

    /// Returns a flag for each entry that says whether a row has its code, if that is worth a pass.
    fn marks(&self, entries: &Column, code: &Expr) -> Result<Option<Buffer>> {
        let (rows, bytes) = (&self.reaching, entries.heaps.iter().map(Buffer::len).sum::<usize>());
        let is_worthwhile = rows.drops_rows() && bytes >= MARKED_BYTES_PER_ROW * rows.max_len();
        // The codes of a list's elements are read in a loop, which a step cannot be inside.
        let is_in_loop = code.free_variables().next().is_some();
        if !is_worthwhile || is_in_loop || code.can_fail() || rows.may_give_up(self.stream) {
            return Ok(None);
        }
        // The last flag stands for a null code, and stays clear.
        let (marks, mut marking) = (self.stream.zeroed(entries.max_distinct() + 1)?, rows.clone());
        marking.set_flag(&marks, code.clone().converted(DataType::UInt32));
        marking.discard(self.stream)?;
        Ok(Some(marks))
    }
}

impl Dependence {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nothing, one) | (one, Self::Nothing) => one,
            (Self::Entry { load, is_costly }, Self::Entry { load: other, is_costly: also })
                if load.identity() == other.identity() =>
            {
                Self::Entry { load, is_costly: is_costly || also }
            }
            _ => Self::Row,
        }
    }
}
