//! Each counter, on a kernel whose count is known.

use cuda_simulator::KernelCounters;

use crate::gpu::{Gpu, grid, kernel, measured};

/// The instructions that [`kernel`] adds.
const FRAME: u64 = 5;

fn count(body: &str) -> KernelCounters {
    let mut gpu = Gpu::new(measured(), kernel(body));
    let words = gpu.upload(&[0u32; 1024]);
    gpu.run("k", grid(1, 32), &[words]).unwrap();
    gpu.device.kernel_counters["k"].clone()
}

#[test]
fn instructions_lanes_and_the_longest_thread() {
    // Thread `t` goes round `t + 1` times.
    let counters =
        count("mov.u32 y, t; again: sub.u32 y, y, 1; setp.ge.s32 p, y, 0; @p bra again;");
    assert_eq!(counters.warp_instructions, FRAME + 1 + 3 * 32);
    assert_eq!(counters.longest_thread, FRAME + 1 + 3 * 32);
    assert_eq!(counters.active_lanes, 32 * (FRAME + 1) + 3 * (1..=32).sum::<u64>());
}

#[test]
fn lanes_reconverge_after_code_that_is_out_of_line() {
    let counters = count(
        "mov.u32 y, 0;
        again: setp.eq.u32 p, t, y; @p bra rare;
        back: ld.global.u32 x, [mine]; add.u32 y, y, 1; setp.lt.u32 p, y, 10; @p bra again;
        ret;
        rare: add.u32 z, t, 1; bra back;",
    );
    assert_eq!(counters.warp_instructions, FRAME + 1 + 10 * 8);
    assert_eq!(counters.sectors, 10 * 4);
}

#[test]
fn sectors_and_bytes_used() {
    let traffic = |stride: u32| {
        let counters = count(&format!("mad.wide.u32 w, t, {stride}, base; ld.global.u32 x, [w];"));
        (counters.sectors, counters.bytes_used)
    };
    assert_eq!([0, 4, 8, 64].map(traffic), [(1, 4), (4, 128), (8, 128), (32, 128)]);
}

#[test]
fn bank_conflicts() {
    let conflicts = |(stride, bits)| {
        count(&format!("mad.lo.u32 x, t, {stride}, tile; ld.shared.u{bits} w, [x];")).bank_conflicts
    };
    assert_eq!(
        [(0, 32), (1, 8), (4, 32), (8, 64), (8, 32), (32, 32)].map(conflicts),
        [0, 0, 0, 0, 1, 7]
    );
}

#[test]
fn atomics() {
    let atomics = |body| {
        let counters = count(body);
        (counters.global_atomics, counters.wide_shared_atomics, counters.same_address_conflicts)
    };
    assert_eq!(atomics("red.global.add.u32 [mine], 1;"), (32, 0, 0));
    assert_eq!(atomics("atom.add.u64 w, [base], 1;"), (32, 0, 31));
    assert_eq!(atomics("red.shared.add.u32 [tile], 1;"), (0, 0, 31));
    assert_eq!(atomics("red.shared.min.s64 [tile], 1;"), (0, 32, 31));
    assert_eq!(atomics("red.add.f32 [tile], 0f3F800000;"), (0, 32, 31));
}
