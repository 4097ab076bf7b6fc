//! PTX's syntax, as far as NVRTC uses it.

use crate::error::{Result, fail};
use crate::kernel::Type;

#[derive(Default)]
pub struct Syntax<'a> {
    pub target: u32,
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
}

pub struct Variable<'a> {
    pub space: &'a str,
    pub name: &'a str,
    pub align: usize,
    pub element_bytes: usize,
    /// Zero for an array of no stated size, which is dynamic shared memory.
    pub bytes: usize,
    pub initial: Vec<Operand<'a>>,
}

pub struct Function<'a> {
    pub name: &'a str,
    pub entry: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    pub max_threads: Option<u32>,
    pub body: Vec<Statement<'a>>,
}

pub enum Statement<'a> {
    Scope(Vec<Statement<'a>>),
    /// Names, each with a count if it stands for a numbered family, as in `%r<9>`.
    Registers(Vec<(&'a str, Option<u32>)>),
    Variable(Variable<'a>),
    Label(&'a str),
    BranchTargets(&'a str, Vec<Operand<'a>>),
    Instruction(Line<'a>),
}

pub struct Line<'a> {
    pub number: u32,
    pub guard: Option<(&'a str, bool)>,
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}

pub enum Operand<'a> {
    Name(&'a str),
    Not(&'a str),
    Number(u64),
    /// `[name+offset]`, or the same without brackets.
    Address(&'a str, u64),
    /// `{a, b}`, `(a, b)` or `a|b`.
    List(Vec<Operand<'a>>),
}

impl Operand<'_> {
    /// The members of a list, or else the operand itself.
    pub fn members(&self) -> &[Self] {
        match self {
            Self::List(members) => members,
            _ => std::slice::from_ref(self),
        }
    }
}

pub fn parse(source: &str) -> Result<Syntax<'_>> {
    let mut parser = Parser { tokens: tokenize(source), at: 0 };
    let mut syntax = Syntax::default();
    loop {
        match parser.next() {
            // Only debugging data follows the first section.
            "" | ".section" => return Ok(syntax),
            ".visible" | ".weak" | ".extern" => {}
            ".target" => {
                let digits = parser.next().trim_matches(|c: char| !c.is_ascii_digit());
                syntax.target = digits.parse().or_else(|_| parser.unexpected())?;
            }
            space @ (".global" | ".const" | ".shared") => {
                syntax.variables.push(parser.variable(space)?);
                parser.expect(";")?;
            }
            kind @ (".entry" | ".func") => {
                syntax.functions.extend(parser.function(kind == ".entry")?)
            }
            _ => return parser.unexpected(),
        }
    }
}

/// Words and punctuation marks, each with its line number.
fn tokenize(source: &str) -> Vec<(&str, u32)> {
    const IGNORED: [&str; 5] = [".version", ".address_size", ".loc", ".file", ".pragma"];
    let mut tokens = Vec::new();
    for (line, number) in source.lines().zip(1..) {
        let mut rest = line.trim_start();
        while let Some(first) = rest.chars().next().filter(|_| !rest.starts_with("//")) {
            let mut end = 0;
            loop {
                match rest.as_bytes()[end..] {
                    [b':', b':', ..] => end += 2,
                    [c, ..] if c.is_ascii_alphanumeric() || b"_$%.".contains(&c) => end += 1,
                    _ => break,
                }
            }
            let (token, after) = rest.split_at(end.max(first.len_utf8()));
            if IGNORED.contains(&token) {
                break;
            }
            tokens.push((token, number));
            rest = after.trim_start();
        }
    }
    tokens
}

struct Parser<'a> {
    tokens: Vec<(&'a str, u32)>,
    at: usize,
}

impl<'a> Parser<'a> {
    /// The next token, which is empty at the end of the text.
    fn peek(&self) -> &'a str {
        self.tokens.get(self.at).map_or("", |token| token.0)
    }

    fn next(&mut self) -> &'a str {
        let token = self.peek();
        self.at += 1;
        token
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.next() == token { Ok(()) } else { self.unexpected() }
    }

    /// Complains of the token just taken.
    fn unexpected<T>(&self) -> Result<T> {
        match self.tokens.get(self.at - 1) {
            Some((token, line)) => {
                fail!(InvalidPtx, "PTX line {line}: unsupported syntax at `{token}`")
            }
            None => fail!(InvalidPtx, "the PTX ends too early"),
        }
    }

    /// Items separated by commas, up to and including `close`.
    fn list<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// An integer, or the bits of a float written in hexadecimal.
    fn number(&mut self) -> Result<u64> {
        let negative = self.eat("-");
        let text = self.next().trim_end_matches('U');
        let parsed = match text.split_at_checked(2) {
            Some(("0x" | "0X" | "0f" | "0F" | "0d" | "0D", digits)) => {
                u64::from_str_radix(digits, 16)
            }
            _ => text.parse(),
        };
        let number = parsed.or_else(|_| self.unexpected())?;
        Ok(if negative { number.wrapping_neg() } else { number })
    }

    fn variable(&mut self, space: &'a str) -> Result<Variable<'a>> {
        let (mut align, mut ty) = (None, None);
        while self.peek().starts_with('.') {
            match self.next() {
                ".align" if ty.is_none() => align = Some(self.number()? as usize),
                // These describe what a pointer parameter points at.
                ".align" => _ = self.number()?,
                ".ptr" | ".global" => {}
                name => ty = Type::parse(&name[1..]),
            }
        }
        let Some(element_bytes) = ty.map(Type::bytes) else {
            return self.unexpected();
        };
        let name = self.next();
        let mut bytes = element_bytes;
        while self.eat("[") {
            bytes *= self.list("]", Self::number)?.pop().unwrap_or(0) as usize;
        }
        let initial = match self.eat("=") {
            true if self.eat("{") => self.list("}", Self::operand)?,
            true => vec![self.operand()?],
            false => Vec::new(),
        };
        let align = align.unwrap_or(element_bytes);
        Ok(Variable { space, name, align, element_bytes, bytes, initial })
    }

    fn parameters(&mut self) -> Result<Vec<Variable<'a>>> {
        if !self.eat("(") {
            return Ok(Vec::new());
        }
        self.list(")", |parser| {
            parser.expect(".param")?;
            parser.variable(".param")
        })
    }

    /// `None` for a declaration without a body.
    fn function(&mut self, entry: bool) -> Result<Option<Function<'a>>> {
        let (results, name, parameters) = (self.parameters()?, self.next(), self.parameters()?);
        let mut max_threads = None;
        loop {
            match self.next() {
                ";" => return Ok(None),
                "{" => break,
                ".maxntid" => max_threads = Some(self.number()? as u32),
                "," | ".minnctapersm" | ".maxnreg" => _ = self.number()?,
                ".noreturn" => {}
                _ => return self.unexpected(),
            }
        }
        let body = self.scope()?;
        Ok(Some(Function { name, entry, results, parameters, max_threads, body }))
    }

    fn scope(&mut self) -> Result<Vec<Statement<'a>>> {
        let mut statements = Vec::new();
        loop {
            statements.push(match self.next() {
                "}" => return Ok(statements),
                ";" => continue,
                "{" => Statement::Scope(self.scope()?),
                space @ (".local" | ".shared" | ".param") => {
                    Statement::Variable(self.variable(space)?)
                }
                word if word.starts_with(".reg") => {
                    // The type, which inline PTX may join to `.reg`, is repeated by each use.
                    self.at += usize::from(word == ".reg");
                    Statement::Registers(self.list(";", Self::register)?)
                }
                label if self.eat(":") => match self.eat(".branchtargets") {
                    true => Statement::BranchTargets(label, self.list(";", Self::operand)?),
                    false => Statement::Label(label),
                },
                "@" => {
                    let (wanted, predicate) = (!self.eat("!"), self.next());
                    let opcode = self.next();
                    self.instruction(Some((predicate, wanted)), opcode)?
                }
                opcode => self.instruction(None, opcode)?,
            });
        }
    }

    fn register(&mut self) -> Result<(&'a str, Option<u32>)> {
        let name = self.next();
        let count = if self.eat("<") { self.list(">", Self::number)?.pop() } else { None };
        Ok((name, count.map(|count| count as u32)))
    }

    fn instruction(
        &mut self,
        guard: Option<(&'a str, bool)>,
        opcode: &'a str,
    ) -> Result<Statement<'a>> {
        if !opcode.starts_with(|c: char| c.is_ascii_lowercase()) {
            return self.unexpected();
        }
        let number = self.tokens[self.at - 1].1;
        let operands = self.list(";", Self::operand)?;
        Ok(Statement::Instruction(Line { number, guard, opcode, operands }))
    }

    fn operand(&mut self) -> Result<Operand<'a>> {
        if self.peek().starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
            return Ok(Operand::Number(self.number()?));
        }
        let name = match self.next() {
            "{" => return Ok(Operand::List(self.list("}", Self::operand)?)),
            "(" => return Ok(Operand::List(self.list(")", Self::operand)?)),
            "!" => return Ok(Operand::Not(self.next())),
            "[" => {
                let address = self.operand()?;
                return self.expect("]").map(|()| address);
            }
            "generic" if self.eat("(") => {
                let name = self.next();
                self.expect(")")?;
                name
            }
            name => name,
        };
        Ok(if self.eat("+") {
            Operand::Address(name, self.number()?)
        } else if self.eat("|") {
            Operand::List(vec![Operand::Name(name), self.operand()?])
        } else {
            Operand::Name(name)
        })
    }
}
