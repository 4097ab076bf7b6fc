//! Lowers one kernel to basic blocks: resolves names, and inlines every call.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::lanewise::unary;
use super::layout::{self, Block};
use super::opcode::Opcode;
use super::parse::{Function, Line, Operand, Statement, Syntax, Variable};
use super::registers;
use crate::error::{Result, fail};
use crate::kernel::*;

#[derive(Clone, Copy)]
enum Symbol<'a> {
    /// A register, or the first of a numbered family.
    Register(Register),
    Address(u64),
    Label(usize),
    BranchTargets(&'a [Operand<'a>]),
}

pub struct Lowering<'a> {
    syntax: &'a Syntax<'a>,
    globals: &'a HashMap<&'a str, u64>,
    kernel: Kernel,
    blocks: Vec<Block>,
    current: usize,
    scopes: Vec<HashMap<&'a str, Symbol<'a>>>,
    /// What each declaration was given, by its place in the text. The inlined copies of a function
    /// share their registers and variables, which is sound because there is no recursion.
    declared: HashMap<*const u8, Symbol<'a>>,
    constants: HashMap<u64, Register>,
    next_register: Register,
    /// The functions being inlined, each with the block that it returns to.
    calls: Vec<(&'a str, usize)>,
    pub carry: Register,
    // These two belong to the instruction being decoded.
    line: u32,
    guard: Option<(Register, bool)>,
}

pub fn lower<'a>(
    syntax: &'a Syntax<'a>,
    entry: &'a Function<'a>,
    globals: &'a HashMap<&'a str, u64>,
    source: &Arc<str>,
) -> Result<Kernel> {
    let mut parameters = Vec::new();
    let mut scope = HashMap::new();
    for parameter in &entry.parameters {
        let offset = append(&mut parameters, parameter);
        scope.insert(parameter.name, Symbol::Address(PARAM_BASE + offset as u64));
    }
    let mut lowering = Lowering {
        syntax,
        globals,
        kernel: Kernel {
            name: entry.name.to_owned(),
            source: source.clone(),
            lines: Default::default(),
            code: Vec::new(),
            constants: vec![[0; 32]],
            registers: 0,
            parameters,
            shared: Vec::new(),
            local_bytes: 0,
            max_threads: entry.max_threads.unwrap_or(1024),
            resources: Default::default(),
        },
        blocks: vec![Block::new()],
        current: 0,
        scopes: vec![scope],
        declared: HashMap::new(),
        constants: HashMap::from([(0, ZERO)]),
        next_register: FIRST_FREE + 1,
        calls: Vec::new(),
        carry: FIRST_FREE,
        line: 1,
        guard: None,
    };
    lowering.scope(&entry.body)?;
    lowering.end_block(Op::Exit, ZERO);
    let Lowering { mut kernel, mut blocks, next_register, .. } = lowering;
    kernel.registers = registers::compact(&mut blocks, next_register as usize);
    kernel.code = layout::flatten(blocks);
    Ok(kernel)
}

/// Places a variable after the others, and returns its offset.
fn append(places: &mut Vec<Range<usize>>, variable: &Variable) -> usize {
    let start = places.last().map_or(0, |last| last.end).next_multiple_of(variable.align);
    places.push(start..start + variable.bytes);
    start
}

impl<'a> Lowering<'a> {
    fn scope(&mut self, statements: &'a [Statement<'a>]) -> Result<()> {
        // A label may be used before it is defined, so declarations go first.
        let mut scope = HashMap::new();
        for statement in statements {
            match statement {
                Statement::Label(name) => _ = scope.insert(*name, Symbol::Label(self.new_block())),
                Statement::BranchTargets(name, labels) => {
                    _ = scope.insert(*name, Symbol::BranchTargets(labels))
                }
                Statement::Variable(variable) => {
                    _ = scope.insert(variable.name, self.variable(variable))
                }
                Statement::Registers(names) => {
                    for &(name, count) in names {
                        scope.insert(name, self.registers(name, count.unwrap_or(1)));
                    }
                }
                Statement::Scope(_) | Statement::Instruction(_) => {}
            }
        }
        self.scopes.push(scope);
        for statement in statements {
            match statement {
                Statement::Scope(inner) => self.scope(inner)?,
                Statement::Label(name) => {
                    let block = self.label(&Operand::Name(name)).expect("declared above");
                    self.fall_into(block);
                }
                Statement::Instruction(line) => self.instruction(line)?,
                _ => {}
            }
        }
        self.scopes.pop();
        Ok(())
    }

    fn registers(&mut self, name: &str, count: u32) -> Symbol<'a> {
        *self.declared.entry(name.as_ptr()).or_insert_with(|| {
            self.next_register += count;
            Symbol::Register(self.next_register - count)
        })
    }

    fn variable(&mut self, variable: &Variable) -> Symbol<'a> {
        let kernel = &mut self.kernel;
        *self.declared.entry(variable.name.as_ptr()).or_insert_with(|| {
            Symbol::Address(match variable.space {
                ".shared" if variable.bytes == 0 => SHARED_BASE,
                ".shared" => {
                    // Aligned as on hardware and no better, so that a wider access can fault.
                    let offset = append(&mut kernel.shared, variable) as u64;
                    SHARED_BASE + kernel.shared.len() as u64 * SHARED_WINDOW + offset
                }
                // The arguments and results of calls live in local memory too.
                _ => {
                    let offset = kernel.local_bytes.next_multiple_of(variable.align);
                    kernel.local_bytes = offset + variable.bytes;
                    LOCAL_BASE + offset as u64
                }
            })
        })
    }

    fn instruction(&mut self, line: &'a Line<'a>) -> Result<()> {
        self.line = line.number;
        let mut opcode = Opcode::new(line.opcode);
        let mut decoded = self.set_guard(line.guard);
        if opcode.name == "call" {
            opcode.take("uni");
            self.call(line)?;
        } else if matches!(opcode.name, "bra" | "brx" | "ret" | "exit") {
            decoded = decoded.and(self.control(&mut opcode, &line.operands));
        } else {
            decoded = decoded.and(self.decode(&mut opcode, &line.operands));
        }
        if decoded.is_none() || !opcode.understood() {
            let (kernel, quote) = (&self.kernel.name, self.kernel.quote(line.number));
            fail!(InvalidPtx, "kernel {kernel}, {quote}: unsupported instruction");
        }
        Ok(())
    }

    fn set_guard(&mut self, guard: Option<(&str, bool)>) -> Option<()> {
        self.guard = match guard {
            Some((name, wanted)) => Some((self.register(name)?, wanted)),
            None => None,
        };
        Some(())
    }

    fn control(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Option<()> {
        opcode.take("uni");
        let after = self.new_block();
        if let ("bra", [label], Some(_)) = (opcode.name, operands, self.guard) {
            self.branch_on_guard(self.label(label)?, after);
        } else {
            self.skip_unless_guard(after);
            let jump = |target| Op::Jump { target, free: false };
            match (opcode.name, operands, self.calls.last()) {
                ("bra", [label], _) => self.end_block(jump(self.label(label)?), ZERO),
                ("ret", [], Some(&(_, caller))) => self.end_block(jump(caller), ZERO),
                ("ret" | "exit", [], _) => self.end_block(Op::Exit, ZERO),
                ("brx", [index, Operand::Name(table)], _) if opcode.take("idx") => {
                    let Symbol::BranchTargets(labels) = self.symbol(table)? else {
                        return None;
                    };
                    let targets =
                        labels.iter().map(|label| self.label(label)).collect::<Option<_>>()?;
                    let index = self.source(index)?;
                    self.end_block(Op::Switch(targets), index);
                }
                _ => return None,
            }
        }
        self.current = after;
        Some(())
    }

    fn call(&mut self, line: &'a Line<'a>) -> Result<()> {
        let (results, name, arguments) = match &line.operands[..] {
            [Operand::List(results), Operand::Name(name), rest @ ..] => (&results[..], *name, rest),
            [Operand::Name(name), rest @ ..] => (&[][..], *name, rest),
            _ => fail!(InvalidPtx, "PTX line {}: unsupported call", line.number),
        };
        let Some(callee) = self.syntax.functions.iter().find(|f| f.name == name) else {
            fail!(
                InvalidPtx,
                "PTX line {}: unsupported call of `{name}`, which the module does not define",
                line.number
            );
        };
        if self.calls.iter().any(|&(caller, _)| caller == name) {
            fail!(InvalidPtx, "PTX line {}: unsupported recursion in `{name}`", line.number);
        }
        // The callee works on the caller's parameter variables in place.
        let actuals = results.iter().chain(arguments.iter().flat_map(Operand::members));
        let mut scope = HashMap::new();
        for (formal, actual) in callee.results.iter().chain(&callee.parameters).zip(actuals) {
            let address = match actual {
                Operand::Name(actual) => self.address(actual),
                _ => None,
            };
            let Some(address) = address else {
                fail!(InvalidPtx, "PTX line {}: unsupported argument of `{name}`", line.number);
            };
            scope.insert(formal.name, Symbol::Address(address));
        }
        let after = self.new_block();
        self.skip_unless_guard(after);
        let callers_scopes = std::mem::replace(&mut self.scopes, vec![scope]);
        self.calls.push((name, after));
        self.scope(&callee.body)?;
        self.calls.pop();
        self.scopes = callers_scopes;
        self.fall_into(after);
        Ok(())
    }

    fn new_block(&mut self) -> usize {
        self.blocks.push(Block::new());
        self.blocks.len() - 1
    }

    fn end_block(&mut self, op: Op, source: Register) {
        self.guard = None;
        self.emit(op, &[], &[source]);
    }

    fn fall_into(&mut self, target: usize) {
        self.end_block(Op::Jump { target, free: true }, ZERO);
        self.current = target;
    }

    fn branch_on_guard(&mut self, taken: usize, otherwise: usize) {
        let (predicate, wanted) = self.guard.expect("the instruction has a guard");
        let targets = if wanted { [otherwise, taken] } else { [taken, otherwise] };
        self.end_block(Op::Branch(targets), predicate);
    }

    fn skip_unless_guard(&mut self, after: usize) {
        if self.guard.is_some() {
            let guarded = self.new_block();
            self.branch_on_guard(guarded, after);
            self.current = guarded;
        }
    }

    pub fn emit(&mut self, op: Op, results: &[Register], sources: &[Register]) -> Option<()> {
        let mut instruction = Instruction::new(op, self.line);
        instruction.guard = self.guard;
        instruction.results.get_mut(..results.len())?.copy_from_slice(results);
        instruction.sources.get_mut(..sources.len())?.copy_from_slice(sources);
        self.blocks[self.current].push(instruction);
        Some(())
    }

    fn symbol(&self, name: &str) -> Option<Symbol<'a>> {
        self.scopes.iter().rev().find_map(|scope| scope.get(name).copied())
    }

    fn label(&self, operand: &Operand) -> Option<usize> {
        let Operand::Name(name) = operand else {
            return None;
        };
        match self.symbol(name)? {
            Symbol::Label(block) => Some(block),
            _ => None,
        }
    }

    fn register(&self, name: &str) -> Option<Register> {
        let family = name.trim_end_matches(|c: char| c.is_ascii_digit());
        match (self.symbol(name), self.symbol(family)) {
            (Some(Symbol::Register(register)), _) => Some(register),
            (None, Some(Symbol::Register(first))) => {
                Some(first + name[family.len()..].parse::<u32>().ok()?)
            }
            _ => None,
        }
    }

    pub fn results(&self, operand: &Operand) -> Option<Vec<Register>> {
        let result = |member: &Operand| match member {
            Operand::Name("_") => Some(SINK),
            Operand::Name(name) => self.register(name),
            _ => None,
        };
        operand.members().iter().map(result).collect()
    }

    pub fn sources(&mut self, operands: &[Operand]) -> Option<Vec<Register>> {
        operands.iter().map(|operand| self.source(operand)).collect()
    }

    pub fn source(&mut self, operand: &Operand) -> Option<Register> {
        let value = match *operand {
            Operand::Number(number) => number,
            Operand::Name(name) => match self.register(name).or_else(|| self.special(name)) {
                Some(register) => return Some(register),
                None => self.address(name)?,
            },
            Operand::Address(name, offset) => self.address(name)?.wrapping_add(offset),
            Operand::Not(name) => {
                let negated = self.next_register;
                self.next_register += 1;
                self.emit(Op::Compute(unary(|a| !a)), &[negated], &[self.register(name)?])?;
                return Some(negated);
            }
            Operand::List(_) => return None,
        };
        let constants = &mut self.kernel.constants;
        Some(*self.constants.entry(value).or_insert_with(|| {
            constants.push([value; 32]);
            CONSTANT + constants.len() as u32 - 1
        }))
    }

    fn address(&mut self, name: &str) -> Option<u64> {
        if let Some(&address) = self.globals.get(name) {
            return Some(address);
        }
        // A shared variable of the module takes room only in the kernels that use it.
        let shared = self.syntax.variables.iter().find(|v| v.name == name);
        match self.symbol(name).or_else(|| Some(self.variable(shared?)))? {
            Symbol::Address(address) => Some(address),
            _ => None,
        }
    }

    fn special(&mut self, name: &str) -> Option<Register> {
        let of_lane: fn(usize) -> u64 = match name {
            "%tid.x" => return Some(THREAD_INDEX),
            "%ctaid.x" => return Some(BLOCK_INDEX),
            "%ntid.x" => return Some(BLOCK_SIZE),
            "%nctaid.x" => return Some(GRID_SIZE),
            "%globaltimer" => return Some(GLOBAL_TIMER),
            "%tid.y" | "%tid.z" | "%ctaid.y" | "%ctaid.z" => return Some(ZERO),
            "%ntid.y" | "%ntid.z" | "%nctaid.y" | "%nctaid.z" => |_| 1,
            "WARP_SZ" => |_| 32,
            "%laneid" => |lane| lane as u64,
            "%lanemask_eq" => |lane| 1 << lane,
            "%lanemask_lt" => |lane| (1 << lane) - 1,
            "%lanemask_le" => |lane| (2 << lane) - 1,
            "%lanemask_ge" => |lane| u64::MAX << lane,
            "%lanemask_gt" => |lane| u64::MAX << (lane + 1),
            _ => return None,
        };
        self.kernel.constants.push(std::array::from_fn(of_lane));
        Some(CONSTANT + self.kernel.constants.len() as u32 - 1)
    }
}
