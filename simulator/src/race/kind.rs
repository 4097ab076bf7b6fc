//! Which two accesses need ordering.

use crate::kernel::{Access, Action, Scope};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Kind {
    pub writes: bool,
    /// Unless the access is plain, the size of its elements and the threads that it is atomic for.
    strong: Option<(u8, Scope)>,
}

impl Kind {
    pub const READ: Self = Self { writes: false, strong: None };
    pub const WRITE: Self = Self { writes: true, strong: None };

    pub fn of(access: &Access) -> Self {
        let writes = !matches!(access.action, Action::Load);
        let strong = access.order.map(|order| {
            // `ld.relaxed.cta` is how a kernel says that an old value will do. It acquires nothing
            // from other blocks, so trusting what it reads still shows as a race.
            let scope = if writes || order.acquires { order.scope } else { Scope::Device };
            (access.ty.bytes() as u8, scope)
        });
        Self { writes, strong }
    }

    pub fn is_plain(self) -> bool {
        self.strong.is_none()
    }

    pub fn name(self) -> &'static str {
        if self.writes { "write" } else { "read" }
    }

    /// Whether one writes, and they are not what PTX calls morally strong.
    #[inline(always)]
    pub fn conflicts_with(self, other: Self, same_block: bool) -> bool {
        (self.writes || other.writes)
            && self.strong.zip(other.strong).is_none_or(|((size, scope), theirs)| {
                size != theirs.0 || !same_block && [scope, theirs.1].contains(&Scope::Block)
            })
    }
}
