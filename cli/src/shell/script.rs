//! Runs statements. `CACHE TABLE` and `UNCACHE TABLE` are ours, and the rest are the library's.

use std::time::Instant;

use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::Statement;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer};
use datafusion_cli::exec::exec_from_commands;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};
use datafusion_cuda::GpuCacheExt;

use super::Shell;
use super::interruptible::interruptible;

fn dialect_of(ctx: &SessionContext) -> Box<dyn Dialect> {
    dialect_from_str(ctx.copied_config().options().sql_parser.dialect)
        .unwrap_or(Box::new(GenericDialect))
}

/// Cuts after each semicolon that ends a statement. What cannot be read is left as the last one,
/// for the parser to explain.
pub(super) fn statements<'a>(sql: &'a str, ctx: &SessionContext) -> Vec<&'a str> {
    let mut tokens = Vec::new();
    Tokenizer::new(dialect_of(ctx).as_ref(), sql).tokenize_with_location_into_buf(&mut tokens).ok();
    let mut ends = tokens
        .iter()
        .filter(|token| token.token == Token::SemiColon)
        .map(|token| token.span.start)
        .peekable();
    let mut next = Location::new(1, 1);
    let ends_statement = |letter: char| {
        let here = next;
        next = if letter == '\n' {
            Location::new(here.line + 1, 1)
        } else {
            Location::new(here.line, here.column + 1)
        };
        ends.next_if_eq(&here).is_some()
    };
    sql.split_inclusive(ends_statement)
        .map(str::trim)
        .filter(|statement| !statement.is_empty())
        .collect()
}

/// The tokens other than spaces and comments, unless the text ends within one.
fn words(sql: &str, ctx: &SessionContext) -> Option<Vec<Token>> {
    let mut tokens = Tokenizer::new(dialect_of(ctx).as_ref(), sql).tokenize().ok()?;
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    Some(tokens)
}

pub(super) fn is_blank(sql: &str, ctx: &SessionContext) -> bool {
    words(sql, ctx).is_some_and(|words| words.is_empty())
}

pub(super) fn is_complete(sql: &str, ctx: &SessionContext) -> bool {
    words(sql, ctx).is_some_and(|words| words.last() == Some(&Token::SemiColon))
}

/// `None` unless `sql` is a `CACHE` or an `UNCACHE`, which the parser takes only with no semicolon.
pub(super) fn cache_statement(sql: &str, ctx: &SessionContext) -> Option<Statement> {
    let (dialect, mut tokens) = (dialect_of(ctx), words(sql, ctx)?);
    tokens.retain(|token| *token != Token::SemiColon);
    let is_ours = matches!(tokens.first()?, Token::Word(word) if matches!(word.keyword, Keyword::CACHE | Keyword::UNCACHE));
    is_ours
        .then(|| Parser::new(dialect.as_ref()).with_tokens(tokens).parse_statements().ok()?.pop())?
}

impl Shell {
    /// Goes on after a failure, as `datafusion-cli` does, and gives the number of failures.
    pub(super) async fn run_script(&self, script: &str) -> usize {
        let script = script.trim_start_matches('\u{feff}');
        let script = if script.starts_with("#!") {
            script.split_once('\n').unwrap_or_default().1
        } else {
            script
        };
        let mut failures = 0;
        for statement in statements(script, &self.ctx) {
            if let Err(why) = self.run_statement(statement).await {
                eprintln!("{why}");
                failures += 1;
            }
        }
        failures
    }

    pub(super) async fn run_statement(&self, sql: &str) -> Result<()> {
        let (shell, sql) = (self.clone(), sql.to_owned());
        interruptible(move || async move { shell.execute(&sql).await }).await
    }

    async fn execute(&self, sql: &str) -> Result<()> {
        let (ctx, started) = (&self.ctx, Instant::now());
        let normalizes = ctx.enable_ident_normalization();
        match cache_statement(sql, ctx) {
            Some(Statement::Cache {
                table_flag: None, table_name, options, query: None, ..
            }) if options.is_empty() => {
                ctx.cache_table(object_name_to_table_reference(table_name, normalizes)?).await?;
            }
            Some(Statement::Cache { .. }) => {
                return not_impl_err!(
                    "CACHE TABLE takes only a name: to cache a query, CREATE VIEW and cache that"
                );
            }
            Some(Statement::UNCache { table_name, if_exists }) => {
                let name = object_name_to_table_reference(table_name, normalizes)?;
                if !if_exists || ctx.table_exist(name.clone())? {
                    ctx.uncache_table(name).await?;
                }
            }
            _ => return exec_from_commands(ctx, vec![sql.into()], &self.printing()).await,
        }
        if !self.printing.quiet {
            println!("Elapsed {:.3} seconds.\n", started.elapsed().as_secs_f64());
        }
        Ok(())
    }

    /// The library would cut formats other than tables short without a word.
    fn printing(&self) -> PrintOptions {
        let is_table = matches!(self.printing.format, PrintFormat::Table | PrintFormat::Automatic);
        PrintOptions {
            maxrows: if is_table { self.printing.maxrows } else { MaxRows::Unlimited },
            ..self.printing.clone()
        }
    }
}
