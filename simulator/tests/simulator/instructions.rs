//! Corners of PTX that C++ does not reach reliably, and those where it differs from x86.

use cuda_simulator::Settings;

use crate::gpu::{grid, run};

/// Each body must leave the given value in `x`.
fn check(cases: &[(&str, u32)]) {
    for &(body, wanted) in cases {
        let got =
            run(Settings::default(), grid(1, 1), &format!("{body} st.u32 [mine], x;")).unwrap()[0];
        assert_eq!(got, wanted, "{body} gave {got:#x}");
    }
}

#[test]
fn bits() {
    check(&[
        ("shl.b32 x, 1, 32;", 0),
        ("shr.s32 x, 0x80000000, 100;", !0),
        ("shr.u16 x, 0x18000, 15;", 1),
        ("shf.r.clamp.b32 x, 1, 2, 40;", 2),
        ("bfe.u32 x, 0xabcd, 4, 8;", 0xbc),
        ("bfe.s32 x, 0xabcd, 4, 8;", 0xffff_ffbc),
        ("bfe.s32 x, 0x80000000, 28, 8;", 0xffff_fff8),
        ("bfe.s32 x, -1, 4, 0;", 0),
        ("bfi.b32 x, 0xfff, 0x10001, 4, 8;", 0x10ff1),
        ("bfind.u32 x, 0;", !0),
        ("bfind.s32 x, -9;", 3),
        ("bfind.shiftamt.u64 x, 9;", 60),
        ("prmt.b32 x, 0x8001, 0x22, 0x9401;", 0xff22_0180),
        ("lop3.b32 x, 0xf0, 0xcc, 0xaa, 0x1e;", 0x1e),
        ("mov.b64 w, {1, 2, 3, 4}; mov.b64 {_, x}, w;", 0x4_0003),
        ("mov.b64 {_, y, z, _}, 0x4000300020001; mov.b32 x, {z, y};", 0x2_0003),
    ]);
}

#[test]
fn integers() {
    check(&[
        ("div.s32 x, 0x80000000, -1;", 0x8000_0000),
        ("div.u32 x, 7, 0;", !0),
        ("dp4a.u32.s32 x, 0x010203ff, 0xff010101, 1000;", 1259),
        ("dp2a.hi.s32.u32 x, 0xffff0100, 0xff020909, 0;", 257),
        ("mad24.lo.s32 x, 0x1ffffff, 3, 10;", 7),
        ("sub.cc.u32 y, 0, 1; subc.u32 x, 5, 2;", 2),
        ("sub.cc.u32 y, 1, 1; addc.u32 x, 0, 0;", 1),
        ("mad.lo.cc.u64 w, -1, 1, 1; madc.hi.u32 x, -1, 2, 5;", 7),
        ("cvt.sat.u8.s32 x, -5;", 0),
        ("cvt.sat.s8.u32 x, -5;", 127),
        ("mov.u32 x, 3; setp.eq.u32 p, t, 1; @p mov.u32 x, 4;", 3),
    ]);
}

#[test]
fn floats() {
    check(&[
        ("div.rn.f32 x, 0f00000000, 0f00000000;", 0x7fff_ffff),
        ("min.f32 x, 0f00000000, 0f80000000;", 0x8000_0000),
        ("max.f32 x, 0f7FC00000, 0fBF800000;", 0xbf80_0000),
        ("add.ftz.f32 x, 0f00000001, 0f00000001;", 0),
        ("add.rp.f32 x, 0f3F800000, 0f00000001;", 0x3f80_0001),
        ("sub.rz.f32 x, 0f3F800000, 0f00000001;", 0x3f7f_ffff),
        ("sub.rm.f32 x, 0f3F800000, 0f3F800000;", 0x8000_0000),
        ("mul.rz.f32 x, 0f7F000000, 0f7F000000;", 0x7f7f_ffff),
        ("cvt.rzi.s32.f32 x, 0f7FC00000;", 0),
        ("cvt.rzi.s32.f64 x, 0d7FF8000000000000;", 0x8000_0000),
        ("cvt.rzi.s32.f32 x, 0f7F800000;", 0x7fff_ffff),
        ("cvt.rzi.u32.f32 x, 0fBF800000;", 0),
        ("cvt.rz.f32.u32 x, -1;", 0x4f7f_ffff),
        // 2^60 + 2^36 + 1 lies just above a tie, which rounding through a double would lose.
        ("cvt.rn.f32.u64 x, 0x1000001000000001;", 0x5d80_0001),
        ("testp.subnormal.f32 p, 0f00000001; selp.u32 x, 1, 0, p;", 1),
    ]);
}

#[test]
fn an_indexed_branch_sends_each_lane_its_own_way() {
    let body = "rem.u32 y, t, 3;
        table: .branchtargets first, second, third;
        brx.idx y, table;
        first: mov.u32 x, 10; bra done;
        second: mov.u32 x, 20; bra done;
        third: mov.u32 x, %lanemask_lt;
        done: st.u32 [mine], x;";
    assert_eq!(run(Settings::default(), grid(1, 6), body).unwrap(), [10, 20, 3, 10, 20, 31]);
}
