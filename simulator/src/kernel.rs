//! A decoded kernel: what `ptx` makes and `run` executes.

use std::ops::Range;
use std::sync::Arc;

use crate::cubin::Resources;
use crate::lines::Lines;

/// One register of a warp. Bits above the register's type mean nothing; a predicate is bit 0.
pub type Row = [u64; 32];

/// A set of a warp's lanes, a bit for each.
pub type Mask = u32;

#[inline(always)]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % 32);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The order in which lanes apply an atomic. None is promised, so this avoids the ascending one
/// that code expects.
#[inline(always)]
pub fn atomic_lanes(mask: Mask) -> impl Iterator<Item = usize> {
    lanes(mask.reverse_bits()).map(|lane| 31 - lane)
}

/// An index into a warp's registers or, from [`CONSTANT`] up, into [`Kernel::constants`].
pub type Register = u32;

/// Takes the results that nobody wants.
pub const SINK: Register = 0;
pub const THREAD_INDEX: Register = 1;
pub const BLOCK_INDEX: Register = 2;
pub const BLOCK_SIZE: Register = 3;
pub const GRID_SIZE: Register = 4;
pub const GLOBAL_TIMER: Register = 5;
pub const FIRST_FREE: Register = 6;
pub const CONSTANT: Register = 1 << 31;
/// Every kernel's first constant.
pub const ZERO: Register = CONSTANT;

// The state spaces do not overlap, so an address is also its own generic address.
pub const PARAM_BASE: u64 = 0x1000_0000;
pub const LOCAL_BASE: u64 = 0x2000_0000;
pub const SHARED_BASE: u64 = 0x4000_0000;
/// The distance between shared variables, so that an overrun cannot land in the next.
pub const SHARED_WINDOW: u64 = 1 << 20;

pub struct Kernel {
    pub name: String,
    /// The module's PTX, for messages.
    pub source: Arc<str>,
    pub lines: Arc<Lines>,
    pub code: Vec<Instruction>,
    pub constants: Vec<Row>,
    pub registers: usize,
    pub parameters: Vec<Range<usize>>,
    /// Where each static variable lies in a block's shared memory. Variable `i` has window
    /// `i + 1`, and dynamic shared memory has window 0.
    pub shared: Vec<Range<usize>>,
    pub local_bytes: usize,
    pub max_threads: u32,
    pub resources: Resources,
}

impl Kernel {
    pub fn parameter_bytes(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.end)
    }

    pub fn static_shared_bytes(&self) -> usize {
        self.shared.last().map_or(0, |last| last.end)
    }

    pub fn dynamic_shared_start(&self) -> usize {
        self.static_shared_bytes().next_multiple_of(16)
    }

    /// A line of the PTX and its source, for messages.
    pub fn quote(&self, line: u32) -> String {
        let text = self.source.lines().nth(line as usize - 1).unwrap_or_default();
        let words: Vec<_> = text.split_whitespace().collect();
        let source = self.lines.source_of(line).map(|source| format!(" ({source})"));
        format!("PTX line {line} `{}`{}", words.join(" "), source.unwrap_or_default())
    }
}

pub struct Instruction {
    pub op: Op,
    /// A predicate, and the value that it must have.
    pub guard: Option<(Register, bool)>,
    /// Padded with [`SINK`].
    pub results: [Register; 4],
    /// Padded with [`ZERO`].
    pub sources: [Register; 5],
    pub line: u32,
}

impl Instruction {
    pub fn new(op: Op, line: u32) -> Self {
        Self { op, guard: None, results: [SINK; 4], sources: [ZERO; 5], line }
    }
}

/// Computes one or two results from four sources, for at least the lanes in the mask.
pub type Compute = Box<dyn Fn(&mut [Row; 2], [&Row; 4], Mask) + Send + Sync>;

/// Computes what an atomic leaves in memory, from the old value and its two operands.
pub type Update = Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

pub enum Op {
    Compute(Compute),
    /// Sources: the address, then the values.
    Access(Access),
    /// Sources: the member mask, the value, then a shuffle's lane and clamp.
    Collective(Collective),
    /// Source: a predicate to tally.
    Barrier(Tally),
    ActiveMask,
    /// Memory is sequentially consistent here, so only the race check heeds this.
    Fence(Order),
    Sleep,
    Trap,
    // The rest end a basic block. Targets are blocks at first, and instructions after layout.
    /// `free` marks a jump that the PTX does not have, which is not counted.
    Jump {
        target: usize,
        free: bool,
    },
    /// Goes to the first target when the source is false, and to the second when it is true.
    Branch([usize; 2]),
    Switch(Vec<usize>),
    Exit,
}

impl Op {
    pub fn targets(&mut self) -> &mut [usize] {
        match self {
            Op::Jump { target, .. } => std::slice::from_mut(target),
            Op::Branch(targets) => targets,
            Op::Switch(targets) => targets,
            _ => &mut [],
        }
    }
}

pub struct Access {
    pub action: Action,
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub ty: Type,
    /// The vector's length.
    pub count: usize,
    pub offset: u64,
    /// Whether it may be watching for another thread's write.
    pub polls: bool,
    /// `None` for a plain access, which is neither atomic nor volatile.
    pub order: Option<Order>,
}

/// How a fence, or an access that is not plain, orders the accesses around it.
#[derive(Clone, Copy)]
pub struct Order {
    pub acquires: bool,
    pub releases: bool,
    pub scope: Scope,
}

/// The threads that an ordering reaches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Block,
    Device,
}

pub enum Action {
    Load,
    Store,
    Atomic {
        update: Update,
        /// Whether hardware would loop on compare-and-swap to do it in shared memory.
        wide: bool,
        /// False for `red`, which does not count as a read.
        returns: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
    Local,
    Param,
}

/// An instruction at which some of a warp's lanes meet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Collective {
    Sync,
    Shuffle(Shuffle),
    Ballot,
    Any,
    All,
    Uniform,
    MatchAny(Type),
    MatchAll(Type),
    Reduce(Reduction, Type),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shuffle {
    Index,
    Up,
    Down,
    Butterfly,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reduction {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
}

impl Reduction {
    pub fn apply(self, ty: Type, a: u64, b: u64) -> u64 {
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Min => std::cmp::min_by_key(a, b, |&x| ty.key(x)),
            Self::Max => std::cmp::max_by_key(a, b, |&x| ty.key(x)),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
        }
    }
}

/// What a block's barrier makes of its threads' predicates.
#[derive(Clone, Copy)]
pub enum Tally {
    Count,
    Any,
    All,
}

/// A PTX type, with the masks that let one loop serve every integer width.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type {
    pub bits: u32,
    pub float: bool,
    pub mask: u64,
    /// The sign bit of a signed integer, otherwise zero.
    pub sign: u64,
}

impl Type {
    pub fn parse(name: &str) -> Option<Self> {
        let (class, bits) = match name.split_at_checked(1)? {
            ("p", "red") => ("b", 1),
            (class @ ("b" | "u" | "s"), bits @ ("8" | "16"))
            | (class @ ("b" | "u" | "s" | "f"), bits @ ("32" | "64")) => {
                (class, bits.parse().ok()?)
            }
            _ => return None,
        };
        Some(Self { float: class == "f", ..Self::integer(bits, class == "s") })
    }

    pub fn integer(bits: u32, signed: bool) -> Self {
        Self {
            bits,
            float: false,
            mask: u64::MAX >> (64 - bits),
            sign: u64::from(signed) << (bits - 1),
        }
    }

    pub fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    pub fn signed(self) -> bool {
        self.sign != 0
    }

    /// Maps the type's values to unsigned numbers in the same order.
    #[inline(always)]
    pub fn key(self, bits: u64) -> u64 {
        (bits & self.mask) ^ self.sign
    }

    /// Extends to 64 bits, with the sign if the type has one.
    #[inline(always)]
    pub fn extend(self, bits: u64) -> u64 {
        self.key(bits).wrapping_sub(self.sign)
    }

    #[inline(always)]
    pub fn value(self, bits: u64) -> i128 {
        (self.key(bits) as i128).wrapping_sub(self.sign as i128)
    }

    pub fn saturate(self, value: i128) -> u64 {
        value.clamp(-(self.sign as i128), (self.mask - self.sign) as i128) as u64
    }
}
