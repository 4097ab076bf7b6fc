//! Turns each statement of the emitter into the text of a primitive, and the operands to call that with.

use foldhash::HashMap;
use itertools::Itertools;

use super::{Operand, Word, ZERO};
use crate::codegen::program::{Generator, Include};
use crate::column::Repr;

/// The variable for a row's position in the source, which holds only until the first selection.
pub(in crate::codegen) const SOURCE_ROW: &str = "r0";

/// A primitive that is unrolled, and whose literals the host writes out, has at most this many operands.
const MAX_LIGHT_OPERANDS: usize = 8;

/// The C++ type of a variable.
pub(in crate::codegen) struct VariableType {
    pub name: String,
    pub bytes: usize,
    /// The last word of its operand.
    pub form: u64,
}

impl From<Repr> for VariableType {
    fn from(repr: Repr) -> Self {
        Self { name: repr.to_string(), bytes: repr.width(), form: repr.form() }
    }
}

pub(super) struct Statement {
    /// C++ that runs it for the segment `rows`.
    pub text: String,
    pub includes: Vec<Include>,
    pub operands: Vec<Operand>,
    /// The temporaries that it writes.
    pub results: Vec<usize>,
    /// Whether it must run even if nothing reads those.
    pub has_effect: bool,
    pub has_atomics: bool,
    pub is_selected: bool,
}

#[derive(Default)]
pub(in crate::codegen) struct Cutter {
    /// The type and the operand of each variable that is not local to a loop.
    variables: HashMap<String, (String, Operand)>,
    /// The bytes of each temporary, for one row.
    pub(super) widths: Vec<usize>,
    pub(super) statements: Vec<Statement>,
    /// The temporaries of the statement that is being written.
    results: Vec<usize>,
    /// The variable for each index of a row's cursor.
    pub cursor: Vec<String>,
    /// Whether rows have been moved from their positions.
    pub(super) is_selected: bool,
}

impl Cutter {
    pub fn type_of(&self, code: &str) -> Option<&str> {
        self.variables.get(code).map(|(c_type, _)| c_type.as_str())
    }

    pub(super) fn operand(&self, variable: &str) -> Operand {
        self.variables[variable].1
    }

    /// Returns what a load should take for `index`. The source's own rows need no temporary.
    pub fn source_row_for(&self, index: &str) -> Option<&'static str> {
        (!self.is_selected && self.cursor.first().is_some_and(|own| own == index))
            .then_some(SOURCE_ROW)
    }

    /// Adds a variable that has the same two words in every row.
    pub fn add_uniform(&mut self, name: &str, repr: Repr, [low, high]: [Word; 2]) {
        let operand = [ZERO, low, high, Word::Constant(repr.form())];
        self.variables.insert(name.into(), (repr.to_string(), operand));
    }

    pub(super) fn add_temporary(&mut self, name: &str, own: VariableType) -> usize {
        let number = self.widths.len();
        self.widths.push(own.bytes);
        let operand = [Word::Temporary(number), ZERO, ZERO, Word::Constant(own.form)];
        self.variables.insert(name.into(), (own.name, operand));
        number
    }

    /// Adds a variable that the next statement writes.
    pub fn add_result(&mut self, name: &str, own: VariableType) {
        let number = self.add_temporary(name, own);
        self.results.push(number);
    }

    /// Adds a primitive that `primitive.cuh` has as a function. One with no results reports something.
    pub(super) fn add_call(&mut self, function: &str, operands: Vec<Operand>, results: Vec<usize>) {
        self.statements.push(Statement {
            text: format!("{function}(*this, rows);"),
            includes: Vec::new(),
            has_effect: results.is_empty() || function == "select_rows",
            has_atomics: results.is_empty(),
            operands,
            results,
            is_selected: self.is_selected,
        });
    }

    /// Makes a lambda of `code`, with a parameter for each variable and field from outside it. All names are
    /// numbered afresh, so the text is the same wherever the statement stood.
    pub fn add_statement(&mut self, code: &str, generator: &Generator) {
        let (mut names, mut parameters, mut operands) = (Vec::new(), Vec::new(), Vec::new());
        let (mut body, results) = (String::new(), std::mem::take(&mut self.results));
        let is_separator = |letter: char| !letter.is_ascii_alphanumeric();
        let code = code.lines().map(str::trim).join(" ");
        let has_loop = code.contains("[&]") || code.contains("for (");
        for piece in code.split_inclusive(is_separator) {
            let word = piece.trim_end_matches(is_separator);
            let Some((letter @ ("v" | "a" | "r"), Ok(number))) =
                word.split_at_checked(1).map(|(letter, digits)| (letter, digits.parse::<usize>()))
            else {
                body += piece;
                continue;
            };
            let variable = self.variables.get(word);
            let is_result =
                matches!(variable, Some((_, [Word::Temporary(own), ..])) if results.contains(own));
            // Each use of an input is a parameter, so that `a * a` has the primitive of `a * b`.
            let known =
                names.iter().position(|&known| known == word).filter(|_| is_result || has_loop);
            let name = format!("{letter}{}", known.unwrap_or(names.len()));
            body.extend([&name, &piece[word.len()..]]);
            if known.is_some() {
                continue;
            }
            names.push(word);
            let (c_type, operand) = match (letter, variable) {
                ("r", _) => ("SourceRow".into(), [ZERO; 4]),
                ("a", _) => {
                    let c_type = generator.description.fields[number].c_type();
                    (c_type + " const&", [ZERO, Word::Field(number), ZERO, ZERO])
                }
                (_, Some((c_type, operand))) if is_result => (format!("{c_type}&"), *operand),
                (_, Some(input)) => input.clone(),
                (_, None) => continue,
            };
            parameters.push(format!("{c_type} {name}"));
            operands.push(operand);
        }

        let includes = generator.includes.iter().filter(|include| code.contains(&include.user));
        let includes = includes.cloned().collect_vec();
        let is_light = includes.is_empty() && !has_loop && operands.len() <= MAX_LIGHT_OPERANDS;
        let parameters = parameters.join(", ");
        self.statements.push(Statement {
            text: format!("each_row<{is_light}>(*this, rows, [&]({parameters}) {{ {body} }});"),
            includes,
            operands,
            has_effect: results.is_empty() || code.contains("fail(status"),
            has_atomics: results.is_empty() || code.contains("status"),
            results,
            is_selected: self.is_selected,
        });
    }
}
