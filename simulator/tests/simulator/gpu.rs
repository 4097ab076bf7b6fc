//! A device of its own for each test, and short ways to use it.

use cuda_simulator::{DEFAULT_STREAM, Device, Handle, Result, Settings, Shape};

/// Types for which any bytes are a value.
pub trait Plain: Copy + Default {}
impl Plain for u32 {}
impl Plain for u64 {}
impl Plain for i64 {}
impl Plain for i128 {}

pub struct Gpu {
    pub device: Device,
    module: Handle,
}

impl Gpu {
    pub fn new(settings: Settings, image: impl AsRef<[u8]>) -> Self {
        let mut device = Device::new(settings);
        let module = device.load_module(image.as_ref()).unwrap();
        Self { device, module }
    }

    pub fn upload<T: Plain>(&mut self, values: &[T]) -> u64 {
        // SAFETY: plain types have no padding.
        let (_, bytes, _) = unsafe { values.align_to() };
        let address = self.device.allocate(bytes.len()).unwrap();
        self.device.upload(address, bytes, DEFAULT_STREAM).unwrap();
        address
    }

    pub fn download<T: Plain>(&mut self, address: u64, count: usize) -> Vec<T> {
        let mut values = vec![T::default(); count];
        let (to, size) = (values.as_mut_ptr().cast(), count * size_of::<T>());
        // SAFETY: `values` has `size` bytes, and any bytes are a `T`.
        unsafe { self.device.download(to, address, size, DEFAULT_STREAM) }.unwrap();
        values
    }

    pub fn launch(&mut self, kernel: &str, shape: Shape, arguments: &[u64]) -> Result<()> {
        let function = self.device.function(self.module, kernel)?;
        let parameters = arguments.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.device.launch(function, shape, parameters, DEFAULT_STREAM)
    }

    pub fn run(&mut self, kernel: &str, shape: Shape, arguments: &[u64]) -> Result<()> {
        self.launch(kernel, shape, arguments)?;
        self.device.synchronize()
    }
}

pub fn grid(blocks: u32, threads: u32) -> Shape {
    Shape { blocks, threads, dynamic_shared_bytes: 0 }
}

pub fn seeded(seed: u64) -> Settings {
    Settings { seed, ..Settings::default() }
}

/// Settings under which every counter is kept.
pub fn measured() -> Settings {
    Settings { report: Some("unused".into()), ..seeded(0) }
}

/// A kernel `k` around a few lines of PTX. They start with the thread's index in `t`, its block's
/// in `b`, the argument in `base`, and `base + 4 * t` in `mine`. `tile` is 256 shared words.
pub fn kernel(body: &str) -> String {
    format!(
        ".version 8.0
        .target sm_90
        .address_size 64
        .visible .entry k(.param .u64 argument) {{
            .reg .pred p, q;
            .reg .b32 t, b, x, y, z;
            .reg .b64 base, mine, w;
            .shared .align 4 .b8 tile[1024];
            ld.param.u64 base, [argument];
            mov.u32 t, %tid.x;
            mov.u32 b, %ctaid.x;
            mad.wide.u32 mine, t, 4, base;
            {body}
            ret;
        }}"
    )
}

/// Runs [`kernel`] on a zeroed word for each thread of a block, and returns those words.
pub fn run(settings: Settings, shape: Shape, body: &str) -> Result<Vec<u32>> {
    let mut gpu = Gpu::new(settings, kernel(body));
    let words = gpu.upload(&vec![0u32; shape.threads as usize]);
    gpu.run("k", shape, &[words])?;
    Ok(gpu.download(words, shape.threads as usize))
}
