//! Whole CUDA kernels, run from the CUBIN that NVRTC built.

use std::collections::HashMap;

use crate::gpu::{Gpu, grid, measured, seeded};
use crate::nvrtc::cubins;
use cuda_simulator::{Code, Device, Settings, Shape};

fn aggregate(gpu: &mut Gpu) {
    const ROWS: usize = 20_000;
    const SLOTS: usize = 256;
    let mut rng = fastrand::Rng::with_seed(1);
    let [keys, prices, discounts] = [-50..50, 0..1 << 50, 0..200]
        .map(|range| (0..ROWS).map(|_| rng.i64(range.clone())).collect::<Vec<_>>());
    let mut wanted = HashMap::new();
    for row in (0..ROWS).filter(|&row| prices[row] >= 1 << 48) {
        *wanted.entry(keys[row]).or_default() +=
            i128::from(prices[row] * (100 - discounts[row])) * 1_000_000_007;
    }

    let mut arguments = [&keys, &prices, &discounts].map(|column| gpu.upload(column)).to_vec();
    let (owners, sums) = (gpu.upload(&[u32::MAX; SLOTS]), gpu.upload(&[0i128; SLOTS]));
    arguments.extend([owners, sums, (ROWS | (SLOTS - 1) << 32) as u64, 1 << 48]);
    gpu.run("aggregate", grid(9, 256), &arguments).unwrap();
    let slots = gpu.download::<u32>(owners, SLOTS).into_iter().zip(gpu.download(sums, SLOTS));
    let got: HashMap<i64, i128> =
        slots.filter_map(|(owner, sum)| Some((*keys.get(owner as usize)?, sum))).collect();
    assert_eq!(got, wanted);
}

fn compact(gpu: &mut Gpu, values: &[u32]) {
    let wanted: Vec<_> = values.iter().copied().filter(|value| value % 3 == 0).collect();
    let blocks = values.len().div_ceil(256);
    let (input, output) = (gpu.upload(values), gpu.upload(&vec![0u32; wanted.len()]));
    let tiles = gpu.upload(&vec![0u64; blocks + 1]);
    gpu.run("compact", grid(blocks as u32, 256), &[input, output, tiles, values.len() as u64])
        .unwrap();
    assert_eq!(gpu.download::<u32>(output, wanted.len()), wanted);
}

fn rank(gpu: &mut Gpu, keys: &[u32]) {
    let (input, output) = (gpu.upload(keys), gpu.upload(keys));
    gpu.run("rank", grid(keys.len() as u32 / 256, 256), &[input, output]).unwrap();
    for (keys, ranks) in keys.chunks(256).zip(gpu.download::<u32>(output, keys.len()).chunks(256)) {
        let mut rows: Vec<_> = (0..256).collect();
        rows.sort_by_key(|&row| keys[row] as u8);
        assert!(rows.iter().map(|&row| ranks[row]).eq(0..256));
    }
}

#[test]
#[ignore = "needs NVRTC: run scripts/test"]
fn pipeline_kernels_are_right_under_every_schedule() {
    let mut rng = fastrand::Rng::with_seed(2);
    let values: Vec<_> = (0..5000).map(|_| rng.u32(..)).collect();
    for cubin in cubins(include_str!("cuda/pipeline.cu")) {
        for seed in 0..6 {
            let (resident_blocks, check_races) = (1 + seed as usize, seed % 2 == 1);
            let settings = Settings { resident_blocks, check_races, ..seeded(seed) };
            let mut gpu = Gpu::new(settings, &cubin);
            aggregate(&mut gpu);
            compact(&mut gpu, &values);
            rank(&mut gpu, &values[..1024]);
        }
    }
}

fn spaces(gpu: &mut Gpu) {
    let out = gpu.upload(&[0i64; 4 * 64]);
    let table: Vec<_> = [out].into_iter().chain(1000..1500).collect();
    gpu.run("spaces", Shape { dynamic_shared_bytes: 8 * 64, ..grid(1, 64) }, &table).unwrap();
    for (got, t) in gpu.download::<i64>(out, 4 * 64).chunks(4).zip(0i64..) {
        let i = t as usize;
        let place = [t * (t % 8), 2 * (63 - t), 3 * (63 - t), 1000 + 7 * t][i % 4];
        let high = 4 * t + i64::from((-4 * t) as i8);
        assert_eq!(
            got,
            [2 * place, high, [2, 3, 5, -7][i % 4], [b"gpu", b"sql"][i % 2][i % 3].into()]
        );
    }
}

fn atomics(gpu: &mut Gpu) {
    let cells = gpu.upload(&[0u64; 16]);
    gpu.run("atomics", grid(1, 40), &[cells]).unwrap();
    let squares = (0..40).fold(0, |all, t| all ^ (t * t));
    let wanted = [
        780 << 30,
        -39i64 as u64,
        30,
        (1 << 40) - 1,
        squares,
        390f64.to_bits(),
        195f32.to_bits().into(),
        120,
    ];
    assert_eq!(gpu.download::<u64>(cells, 16), wanted.repeat(2));
}

fn collectives(gpu: &mut Gpu) {
    let out = gpu.upload(&[0i64; 320]);
    gpu.run("collectives", grid(1, 32), &[out]).unwrap();
    for (got, t) in gpu.download::<i64>(out, 320).chunks(10).zip(0i64..) {
        let peers = (0..32).filter(|other| other % 3 == t % 3);
        let wanted = [
            peers.clone().map(|other| 1 << other).sum(),
            peers.max().unwrap() - 20,
            (t / 8 * 8 + 3) << 33,
            if t % 16 < 11 { t + 5 } else { t },
            if t % 16 >= 5 { t - 5 } else { t },
            t ^ 9,
            [2, 3, 0][t as usize % 3],
            5,
            t % 2 * 0xaa,
            1,
        ];
        assert_eq!(got, wanted);
    }
}

#[test]
#[ignore = "needs NVRTC: run scripts/test"]
fn language_features_work() {
    for cubin in cubins(include_str!("cuda/language.cu")) {
        for seed in 0..4 {
            let mut gpu = Gpu::new(seeded(seed), &cubin);
            spaces(&mut gpu);
            atomics(&mut gpu);
            collectives(&mut gpu);
        }
    }
}

/// NVIDIA documents neither section, so this pins them.
#[test]
#[ignore = "needs NVRTC: run scripts/test"]
fn a_cubin_holds_its_ptx_and_resources() {
    let source = r#"extern "C" __global__ void k(int* out) {
        volatile int stack[100];
        stack[out[0]] = 42;
        out[1] = stack[out[1]];
    }"#;
    for cubin in cubins(source) {
        let mut gpu = Gpu::new(measured(), &cubin);
        let out = gpu.upload(&[9u32, 9]);
        gpu.run("k", grid(1, 1), &[out]).unwrap();
        assert_eq!(gpu.download::<u32>(out, 2), [9, 42]);
        let counters = &gpu.device.kernel_counters["k"];
        assert_eq!(counters.local_bytes, 400);
        assert!((4..32).contains(&counters.registers), "{counters:?}");

        let mut other = Device::new(Settings { capability: 100, ..Settings::default() });
        assert_eq!(other.load_module(&cubin).unwrap_err().code, Code::NoBinaryForGpu);
        assert_eq!(other.load_module(&cubin[..100]).unwrap_err().code, Code::InvalidImage);
    }
}
