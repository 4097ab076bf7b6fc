//! Kernels that lack a synchronisation go wrong under some seed, and correct ones under none.

use cuda_simulator::{Code, Settings, Shape};

use crate::gpu::{grid, run, seeded};

const SEEDS: u64 = 40;

fn wrong_seeds(shape: Shape, body: &str, wanted: impl Fn(u32) -> u32) -> usize {
    let wanted: Vec<_> = (0..shape.threads).map(wanted).collect();
    (1..=SEEDS).filter(|&seed| run(seeded(seed), shape, body).unwrap() != wanted).count()
}

/// Each thread writes its index to shared memory, and reads that of thread `t ^ partner`.
fn exchange(partner: u32, sync: &str) -> String {
    format!(
        "mad.lo.u32 x, t, 4, tile; st.volatile.shared.u32 [x], t;
        {sync}
        xor.b32 y, t, {partner}; mad.lo.u32 y, y, 4, tile; ld.volatile.shared.u32 z, [y];
        st.global.u32 [mine], z;"
    )
}

#[test]
fn lanes_are_not_in_lockstep() {
    assert_eq!(wrong_seeds(grid(1, 32), &exchange(1, "bar.warp.sync -1;"), |t| t ^ 1), 0);
    assert!(wrong_seeds(grid(1, 32), &exchange(1, ""), |t| t ^ 1) >= 4);
}

#[test]
fn a_lane_may_overwrite_what_another_has_yet_to_read() {
    let body = |sync| exchange(1, "bar.warp.sync -1;") + sync + "st.shared.u32 [x], 99;";
    assert_eq!(wrong_seeds(grid(1, 32), &body("bar.warp.sync -1;"), |t| t ^ 1), 0);
    assert!(wrong_seeds(grid(1, 32), &body(""), |t| t ^ 1) > 0);
}

#[test]
fn warps_need_a_barrier() {
    assert_eq!(wrong_seeds(grid(1, 64), &exchange(32, "bar.sync 0;"), |t| t ^ 32), 0);
    assert!(wrong_seeds(grid(1, 64), &exchange(32, "bar.warp.sync -1;"), |t| t ^ 32) >= 20);
}

#[test]
fn blocks_interleave() {
    assert_eq!(wrong_seeds(grid(8, 1), "red.add.u32 [base], 1;", |_| 8), 0);
    let racy = "ld.u32 x, [base]; add.u32 x, x, 1; st.u32 [base], x;";
    assert!(wrong_seeds(grid(8, 1), racy, |_| 8) >= 4);
}

#[test]
fn a_seed_decides_the_schedule() {
    let tickets = |seed| {
        run(seeded(seed), grid(1, 256), ".shared .b32 n; atom.add.u32 x, [n], 1; st.u32 [mine], x;")
            .unwrap()
    };
    assert_eq!(tickets(5), tickets(5));
    assert_ne!(tickets(5), tickets(6));
}

#[test]
fn lanes_of_one_warp_can_share_a_lock() {
    // The holder leaves the loop, so it is further on than the lanes that spin.
    let body = "spin: atom.cas.b32 x, [base+4], 0, 1; setp.ne.u32 p, x, 0; @p bra spin;
        ld.volatile.u32 y, [base]; add.u32 y, y, 1; st.volatile.u32 [base], y;
        membar.gl; atom.exch.b32 x, [base+4], 0;";
    assert_eq!(wrong_seeds(grid(2, 40), body, |t| if t == 0 { 80 } else { 0 }), 0);
}

#[test]
fn waiting_for_a_block_that_is_not_resident_hangs() {
    let in_order = "wait: ld.acquire.gpu.u32 x, [base]; setp.ne.u32 p, x, b; @p bra wait;
        red.add.u32 [base], 1;";
    let with = |resident_blocks| {
        let settings = Settings { resident_blocks, step_limit: 10_000, ..Settings::default() };
        run(settings, grid(8, 1), in_order).map_err(|error| error.code)
    };
    assert_eq!(with(8), Ok(vec![8]));
    assert_eq!(with(1), Err(Code::LaunchTimeout));
}

#[test]
fn lanes_may_meet_from_different_places() {
    let body = "setp.lt.u32 p, t, 16; @p bra low;
        shfl.sync.bfly.b32 x, t, 16, 31, -1; st.u32 [mine], x; ret;
        low: add.u32 y, t, 100; shfl.sync.bfly.b32 z, y, 16, 31, -1; st.u32 [mine], z;";
    assert_eq!(wrong_seeds(grid(1, 32), body, |t| if t < 16 { t + 16 } else { t + 84 }), 0);
}
