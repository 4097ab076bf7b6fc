//! The library's line editing, which would reject `CACHE TABLE t;` as it is typed.

use std::borrow::Cow;

use datafusion::prelude::SessionContext;
use datafusion_cli::helper::CliHelper;
use rustyline::completion::{Completer, Pair};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper, Result};

use super::script::{cache_statement, statements};

pub(super) struct Editing {
    library: CliHelper,
    ctx: SessionContext,
}

impl Editing {
    pub fn new(ctx: &SessionContext, color: bool) -> Self {
        let library = CliHelper::new(&ctx.copied_config().options().sql_parser.dialect, color);
        Self { library, ctx: ctx.clone() }
    }
}

impl Helper for Editing {}

impl Validator for Editing {
    fn validate(&self, typed: &mut ValidationContext) -> Result<ValidationResult> {
        let is_ours = |sql: &&str| cache_statement(sql, &self.ctx).is_some();
        if typed.input().trim_end().ends_with(';')
            && statements(typed.input(), &self.ctx).iter().any(is_ours)
        {
            return Ok(ValidationResult::Valid(None));
        }
        self.library.validate(typed)
    }
}

impl Completer for Editing {
    type Candidate = Pair;

    fn complete(&self, line: &str, at: usize, context: &Context) -> Result<(usize, Vec<Pair>)> {
        self.library.complete(line, at, context)
    }
}

impl Hinter for Editing {
    type Hint = String;

    fn hint(&self, line: &str, at: usize, context: &Context) -> Option<String> {
        self.library.hint(line, at, context)
    }
}

impl Highlighter for Editing {
    fn highlight<'l>(&self, line: &'l str, at: usize) -> Cow<'l, str> {
        self.library.highlight(line, at)
    }

    fn highlight_char(&self, line: &str, at: usize, kind: CmdKind) -> bool {
        self.library.highlight_char(line, at, kind)
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        self.library.highlight_hint(hint)
    }
}
