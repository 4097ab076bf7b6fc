//! Packs a row's keys into one word, its *code*, and unpacks them again.
//!
//! Each key is a *digit* of the code: its distance from the lowest value that it may have, or its
//! number in a dictionary. Equal codes mean equal keys, so a table needs no other copy of them.

use arrow::datatypes::{DataType, UInt64Type};
use itertools::Itertools;

use super::build_keys::BuildKeys;
use crate::codegen::Form;
use crate::column::{Column, Repr};
use crate::expr::{Comparison, Expr, Function, Op};

fn word(value: u64) -> Expr {
    Expr::number::<UInt64Type>(value)
}

/// The values that a key may have, as the integers that `to_digit` in `key.cuh` makes of them.
#[derive(Clone)]
pub(super) struct Domain {
    /// If this is present, the integers are row numbers in it.
    dictionary: Option<Column>,
    lowest: i128,
    count: u128,
    has_null: bool,
    /// Whether later batches from the same source are sure to have the same domain.
    is_settled: bool,
}

impl Domain {
    /// Returns the domain of any values in this form, if they fit in a word.
    pub fn of_form(data_type: &DataType, form: Form) -> Option<Self> {
        let full = Repr::of(data_type);
        let (lowest, count) = match full {
            Repr::Float(width) => (0, 1 << (8 * width)),
            Repr::String if form.bound < 8 => (0, 1 << (8 * form.bound + 8)),
            Repr::Bool | Repr::UInt(_) => (0, form.bound.min(full.highest()) + 1),
            Repr::Int(width) if width <= 8 || form.bound <= i64::MAX as u128 => {
                let below = form.bound.min(full.loosest());
                (-(below as i128), below + form.bound.min(full.highest()) + 1)
            }
            _ => return None,
        };
        Some(Self {
            dictionary: None,
            lowest,
            count,
            has_null: form.is_nullable,
            is_settled: full == Repr::Bool,
        })
    }

    /// Like [`Self::of_form`], but narrower if the key reads a cached column.
    pub fn of(key: &Expr, form: Form) -> Option<Self> {
        let settled = |dictionary, lowest, count| {
            Some(Self { dictionary, lowest, count, has_null: form.is_nullable, is_settled: true })
        };
        let general = Self::of_form(key.data_type(), form);
        match &key.untyped().0.op {
            Op::Load(column) if column.is_dictionary => {
                settled(Some(column.clone()), 0, column.max_distinct() as u128)
            }
            Op::Load(Column { range: Some([least, greatest]), .. }) if general.is_some() => {
                settled(None, *least, greatest.abs_diff(*least) + 1)
            }
            _ => general,
        }
    }

    /// Returns the number of digits that it needs.
    fn size(&self) -> u128 {
        self.count + u128::from(self.has_null)
    }

    fn bits(&self) -> u32 {
        self.size().next_power_of_two().ilog2()
    }

    fn covers(&self, other: &Self) -> bool {
        let address = |domain: &Self| {
            domain.dictionary.as_ref().map(|strings| strings.values.buffer.address())
        };
        address(self) == address(other)
            && (self.has_null || !other.has_null)
            && self.lowest <= other.lowest
            && other.lowest + other.count as i128 <= self.lowest + self.count as i128
    }

    /// Returns it with room for a null, and for values on either side, in `bits` bits.
    fn widened(self, bits: u32) -> Self {
        let has_null = self.has_null || self.count < 1 << bits;
        let count = (1 << bits) - u128::from(has_null);
        let below = if self.lowest < 0 { (count - self.count) / 2 } else { 0 };
        Self { lowest: self.lowest - below as i128, count, has_null, ..self }
    }

    /// Returns the value whose digit would be zero. That digit stands for null, if there is one.
    fn origin(&self) -> Expr {
        word((self.lowest - i128::from(self.has_null)) as u64)
    }
}

/// How all the keys are packed.
#[derive(Clone)]
pub(super) struct KeyCoding {
    /// The first has its digit in the lowest bits. Those of `sides` come after those of the other keys.
    domains: Vec<Domain>,
    /// The keys that share one digit, which is the number of a row that has them.
    sides: Vec<BuildKeys>,
}

/// The form of a side's digit.
const ROW_NUMBER: Form = Form { repr: Repr::UInt(4), bound: u32::MAX as u128, is_nullable: false };

impl KeyCoding {
    /// Returns `None` if the digits do not fit in a word.
    pub fn new(domains: impl IntoIterator<Item = Option<Domain>>) -> Option<Self> {
        let coding =
            Self { domains: domains.into_iter().collect::<Option<_>>()?, sides: Vec::new() };
        (coding.bits() <= u64::BITS).then_some(coding)
    }

    /// Returns the narrowest coding of these keys, if they fit in a word.
    pub fn of(keys: &[Expr], forms: &[Form], sides: Vec<BuildKeys>) -> Option<Self> {
        let empty = Self { domains: Vec::new(), sides };
        let domains =
            empty.packed(keys, forms)?.into_iter().map(|(key, form)| Domain::of(&key, form));
        Some(Self { sides: empty.sides, ..Self::new(domains)? })
    }

    fn has_digit(&self, key: usize) -> bool {
        !self.sides.iter().any(|side| side.has(key))
    }

    /// Returns the value of each digit.
    fn packed(&self, keys: &[Expr], forms: &[Form]) -> Option<Vec<(Expr, Form)>> {
        let own = (0..keys.len()).filter(|&key| self.has_digit(key));
        let leaders = self.sides.iter().map(|side| Some((side.leader(keys)?, ROW_NUMBER)));
        own.map(|key| Some((keys[key].clone(), forms[key]))).chain(leaders).collect()
    }

    fn bits(&self) -> u32 {
        self.domains.iter().map(Domain::bits).sum()
    }

    /// Returns a number above every code.
    pub fn span(&self) -> u128 {
        self.domains.last().map_or(1, |last| last.size() << (self.bits() - last.bits()))
    }

    /// Returns whether later batches from the same source are sure to fit.
    pub fn is_settled(&self) -> bool {
        self.domains.iter().all(|domain| domain.is_settled)
    }

    /// Shares the word's spare bits among the keys that may yet need them.
    pub fn widened(self) -> Self {
        let unsettled = self.domains.iter().filter(|domain| !domain.is_settled).count();
        let spare = (u64::BITS - self.bits()) / unsettled.max(1) as u32;
        let widened = |domain: Domain| match (domain.is_settled, domain.bits()) {
            (true, _) => domain,
            (false, bits) => domain.widened(bits + spare),
        };
        Self { domains: self.domains.into_iter().map(widened).collect(), ..self }
    }

    /// Returns the code of `keys` as a `UInt64`, or `None` if they may not fit.
    pub fn encode(&self, keys: &[Expr], forms: &[Form]) -> Option<Expr> {
        let packed = self.packed(keys, forms)?;
        let digits = self.digits().zip(&packed).map(|((domain, shift), &(ref key, form))| {
            let own = Domain::of(key, form).filter(|own| domain.covers(own));
            let value = match own
                .or(Domain::of_form(key.data_type(), form).filter(|own| domain.covers(own)))?
                .dictionary
            {
                Some(_) => key.untyped().0.args[0].clone(),
                None => key.clone(),
            };
            let digit = Expr::call(
                "to_digit",
                vec![value, domain.origin(), Expr::index(shift as usize)],
                DataType::UInt64,
            );
            Some(if form.is_nullable { digit.or_if_null(word(0)) } else { digit })
        });
        digits.collect::<Option<Vec<_>>>()?.into_iter().reduce(Expr::plus)
    }

    /// Returns the keys in `code`. They are of these types, and within these forms.
    pub fn decode<'a>(
        &self,
        code: &Expr,
        keys: impl Iterator<Item = (&'a DataType, Form)>,
    ) -> Vec<Expr> {
        let key = |((domain, shift), (data_type, form)): ((&Domain, u32), (&DataType, Form))| {
            let mask = word(((1u128 << domain.bits()) - 1) as u64);
            let digit = Expr::call(
                "digit_in",
                vec![code.clone(), Expr::index(shift as usize), mask],
                DataType::UInt64,
            );
            // The form may cover nulls that went into another table, and this one's zero is then a value.
            let present = |value: Expr| {
                value.only_if(form.is_nullable && domain.has_null, || {
                    digit.clone().is(Comparison::NotEqual, word(0))
                })
            };
            let value = digit.clone().plus(domain.origin());
            if let Some(strings) = &domain.dictionary {
                return Expr::load(strings.clone(), &present(value.converted(DataType::UInt32)))
                    .retyped(data_type);
            }
            let function = Function::common(format!("from_key_part<{}>", Repr::of(data_type)));
            function.bounded(form.bound).of(vec![present(value)], data_type.clone())
        };
        let (keys, row_number) = (keys.collect_vec(), DataType::UInt32);
        let own = (0..keys.len()).filter(|&key| self.has_digit(key)).collect_vec();
        let leaders = self.sides.iter().map(|_| (&row_number, ROW_NUMBER));
        let packed = own.iter().map(|&place| keys[place]).chain(leaders);
        let mut values = self.digits().zip(packed).map(key).collect_vec();
        let leaders = values.split_off(own.len());
        let restored =
            self.sides.iter().zip(&leaders).flat_map(|(side, leader)| side.restored(leader));
        let restored = restored.map(|(place, value)| (place, value.retyped(keys[place].0)));
        let all = own.into_iter().zip(values).chain(restored);
        all.sorted_by_key(|(place, _)| *place).map(|(_, value)| value).collect()
    }

    /// Returns each domain with the position of its digit. A digit of no bits is always zero.
    fn digits(&self) -> impl Iterator<Item = (&Domain, u32)> {
        self.domains.iter().scan(0, |next, domain| {
            *next += domain.bits();
            Some((domain, (*next - domain.bits()) % u64::BITS))
        })
    }
}
