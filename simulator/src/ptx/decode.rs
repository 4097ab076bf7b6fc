//! Decodes the instructions that do not change the flow of control. `None` means unsupported.

use super::lanewise::{pair, quaternary, ternary, unary};
use super::lower::Lowering;
use super::opcode::Opcode;
use super::parse::Operand;
use super::{float, integer};
use crate::kernel::{
    Access, Action, Collective, Op, Order, Reduction, SINK, Scope, Shuffle, Space, Tally, Type,
    Update, ZERO,
};

const SCOPES: [&str; 4] = ["cta", "gl", "gpu", "sys"];
const ORDERS: [&str; 6] = ["volatile", "relaxed", "acquire", "release", "acq_rel", "sc"];

impl Lowering<'_> {
    pub fn decode(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Option<()> {
        match (opcode.name, operands) {
            ("ld" | "ldu" | "st" | "atom" | "red", _) => self.access(opcode, operands),
            ("shfl" | "vote" | "match" | "redux", [result, sources @ .., members]) => {
                let collective = collective(opcode)?;
                let sources = [vec![self.source(members)?], self.sources(sources)?].concat();
                self.emit(Op::Collective(collective), &self.results(result)?, &sources)
            }
            ("bar" | "barrier", _) => self.barrier(opcode, operands),
            ("activemask", [result]) => self.emit(Op::ActiveMask, &self.results(result)?, &[]),
            ("membar" | "fence", []) => {
                self.emit(Op::Fence(order(opcode, Some("acq_rel"))?), &[], &[])
            }
            ("nanosleep", [_]) => self.emit(Op::Sleep, &[], &[]),
            ("trap", []) => self.emit(Op::Trap, &[], &[]),
            ("mov", [Operand::List(parts), whole]) => self.unpack(opcode.ty()?, parts, whole),
            ("mov", [whole, Operand::List(parts)]) => self.pack(opcode.ty()?, whole, parts),
            (_, [result, sources @ ..]) => self.compute(opcode, result, sources),
            _ => None,
        }
    }

    fn compute(
        &mut self,
        opcode: &mut Opcode,
        result: &Operand,
        sources: &[Operand],
    ) -> Option<()> {
        let (&[result], mut sources) = (&self.results(result)?[..], self.sources(sources)?) else {
            return None;
        };
        let (carry_in, carry_out) =
            (matches!(opcode.name, "addc" | "subc" | "madc"), opcode.take("cc"));
        if carry_in || carry_out {
            sources.resize(3, ZERO);
            sources.push(if carry_in { self.carry } else { ZERO });
            let results = [result, if carry_out { self.carry } else { SINK }];
            return self.emit(Op::Compute(integer::decode_with_carry(opcode)?), &results, &sources);
        }
        let compute = match opcode.name {
            "mov" => opcode.ty().map(|_| unary(|a| a))?,
            "cvta" => {
                opcode.take("to");
                space(opcode)?;
                unary(|a| a)
            }
            "selp" => ternary(|a, b, pick| b ^ (a ^ b) & (pick & 1).wrapping_neg()),
            _ if opcode.types.iter().any(|ty| ty.float) => float::decode(opcode)?,
            _ => integer::decode(opcode)?,
        };
        self.emit(Op::Compute(compute), &[result], &sources)
    }

    fn pack(&mut self, ty: Type, whole: &Operand, parts: &[Operand]) -> Option<()> {
        let bits = ty.bits.checked_div(parts.len() as u32)?;
        let place =
            move |part: u64, i: u32| (part & u64::MAX >> (64 - bits)).unbounded_shl(i * bits);
        let compute =
            quaternary(move |a, b, c, d| place(a, 0) | place(b, 1) | place(c, 2) | place(d, 3));
        let sources = self.sources(parts)?;
        self.emit(Op::Compute(compute), &self.results(whole)?, &sources)
    }

    fn unpack(&mut self, ty: Type, parts: &[Operand], whole: &Operand) -> Option<()> {
        let bits = ty.bits.checked_div(parts.len() as u32)?;
        let whole = self.source(whole)?;
        for (two, start) in parts.chunks(2).zip([0, 2 * bits]) {
            let compute = pair(move |a, _, _, _| (a >> start, a >> (start + bits)));
            let results = [self.results(&two[0])?, self.results(two.get(1)?)?].concat();
            self.emit(Op::Compute(compute), &results, &[whole])?;
        }
        Some(())
    }

    fn access(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Option<()> {
        let ty = opcode.ty()?;
        let space = space(opcode);
        let order = order(opcode, matches!(opcode.name, "atom" | "red").then_some("relaxed"));
        let uncached = opcode.take("cv");
        opcode.drop_cache_hints();
        let (action, results, address, values) = match (opcode.name, operands) {
            ("ld" | "ldu", [result, address]) => {
                (Action::Load, self.results(result)?, address, &[][..])
            }
            ("st", [address, values]) => (Action::Store, vec![], address, values.members()),
            ("atom", [result, address, values @ ..]) => {
                (atomic(opcode)?, self.results(result)?, address, values)
            }
            ("red", [address, values @ ..]) => (atomic(opcode)?, vec![], address, values),
            _ => return None,
        };
        let (count, polls) = match action {
            Action::Atomic { .. } => (1, true),
            _ => {
                opcode.take_any(&["v2", "v4"]);
                (results.len() + values.len(), (order.is_some() || uncached) && values.is_empty())
            }
        };
        let (base, offset) = match *address {
            Operand::Address(name, offset) => (self.source(&Operand::Name(name))?, offset),
            _ => (self.source(address)?, 0),
        };
        let sources = [vec![base], self.sources(values)?].concat();
        self.emit(
            Op::Access(Access { action, space, ty, count, offset, polls, order }),
            &results,
            &sources,
        )
    }

    fn barrier(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Option<()> {
        opcode.take("cta");
        opcode.take("aligned");
        let tally = match (opcode.take_next()?, opcode.take_next()) {
            ("warp", Some("sync")) => {
                let members = self.sources(operands)?;
                return self.emit(Op::Collective(Collective::Sync), &[], &members);
            }
            ("sync", None) if operands.len() == 1 => {
                return self.emit(Op::Barrier(Tally::Count), &[], &[]);
            }
            ("red", Some("popc")) => Tally::Count,
            ("red", Some("or")) => Tally::Any,
            ("red", Some("and")) => Tally::All,
            _ => return None,
        };
        let [result, _, predicate] = operands else {
            return None;
        };
        let predicate = self.source(predicate)?;
        self.emit(Op::Barrier(tally), &self.results(result)?, &[predicate])
    }
}

fn space(opcode: &mut Opcode) -> Option<Space> {
    Some(
        match opcode.take_any(&["global", "const", "shared", "shared::cta", "local", "param"])? {
            "global" | "const" => Space::Global,
            "local" => Space::Local,
            "param" => Space::Param,
            _ => Space::Shared,
        },
    )
}

/// `default` is the ordering of an instruction that names none.
fn order(opcode: &mut Opcode, default: Option<&str>) -> Option<Order> {
    let name = opcode.take_any(&ORDERS).or(default)?;
    Some(Order {
        acquires: matches!(name, "acquire" | "acq_rel" | "sc"),
        releases: matches!(name, "release" | "acq_rel" | "sc"),
        scope: if opcode.take_any(&SCOPES) == Some("cta") { Scope::Block } else { Scope::Device },
    })
}

fn reduction(name: &str) -> Option<Reduction> {
    Some(match name {
        "add" => Reduction::Add,
        "min" => Reduction::Min,
        "max" => Reduction::Max,
        "and" => Reduction::And,
        "or" => Reduction::Or,
        "xor" => Reduction::Xor,
        _ => return None,
    })
}

fn atomic(opcode: &mut Opcode) -> Option<Action> {
    let (ty, name) = (opcode.ty()?, opcode.take_next()?);
    let update: Update = match name {
        "add" if ty.float => float::atomic_add(ty),
        "exch" => Box::new(|_, new, _| new),
        "cas" => Box::new(
            move |old, expected, new| {
                if ty.key(old) == ty.key(expected) { new } else { old }
            },
        ),
        _ => {
            let reduction = reduction(name)?;
            Box::new(move |old, value, _| reduction.apply(ty, old, value))
        }
    };
    let wide = (ty.float || ty.bits == 64) && !matches!(name, "exch" | "cas");
    Some(Action::Atomic { update, wide, returns: opcode.name == "atom" })
}

fn collective(opcode: &mut Opcode) -> Option<Collective> {
    opcode.take_any(&["sync"])?;
    let ty = opcode.ty()?;
    Some(match (opcode.name, opcode.take_next()?) {
        ("shfl", "idx") => Collective::Shuffle(Shuffle::Index),
        ("shfl", "up") => Collective::Shuffle(Shuffle::Up),
        ("shfl", "down") => Collective::Shuffle(Shuffle::Down),
        ("shfl", "bfly") => Collective::Shuffle(Shuffle::Butterfly),
        ("vote", "ballot") => Collective::Ballot,
        ("vote", "any") => Collective::Any,
        ("vote", "all") => Collective::All,
        ("vote", "uni") => Collective::Uniform,
        ("match", "any") => Collective::MatchAny(ty),
        ("match", "all") => Collective::MatchAll(ty),
        ("redux", name) if !ty.float => Collective::Reduce(reduction(name)?, ty),
        _ => return None,
    })
}
