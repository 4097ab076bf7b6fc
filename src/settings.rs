use datafusion::execution::memory_pool::{self, MemoryPool};
use datafusion_cuda_kernels::{CacheBounds, Device, DeviceId, MAX_BATCH_ROWS, MemoryLimit, Tiers};

/// The options that an island was planned with.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings {
    pub device: &'static Device,
    pub memory_limit: MemoryLimit,
    pub batch_rows: usize,
    pub decodes_parquet: bool,
    pub auto_cache_limit: Option<usize>,
    pub pinned_cache_limit: Option<usize>,
    pub tiers: Tiers,
}

impl Settings {
    /// The rows in a segment of a cached table. They are on the device already, so nothing overlaps
    /// with their upload, and a launch takes as many as keep a large GPU busy for a while.
    pub fn segment_rows(&self) -> usize {
        const BATCHES_PER_SEGMENT: usize = 32;
        (self.batch_rows * BATCHES_PER_SEGMENT).min(MAX_BATCH_ROWS)
    }

    /// The bounds on resident columns. Those in host memory keep to a share of DataFusion's pool, if that has a size.
    pub fn cache_bounds(&self, pool: &dyn MemoryPool) -> CacheBounds {
        const POOL_SHARE: usize = 4;
        let pinned = self.pinned_cache_limit.or(pool_size(pool).map(|bytes| bytes / POOL_SHARE));
        CacheBounds::new(self.device, self.memory_limit_beside(pool), self.auto_cache_limit, pinned)
    }

    /// The most that the device may hold. The host device's memory is the host's, so unless it has a
    /// limit of its own it keeps to a share of DataFusion's pool.
    pub fn memory_limit_beside(&self, pool: &dyn MemoryPool) -> MemoryLimit {
        /// Spilled rows may take another half.
        const POOL_SHARE: usize = 2;
        /// A tiny pool has no room for what would overflow a tiny device, so queries would fail that
        /// stock answers by spilling. This much is small beside the process itself.
        const MIN_BYTES: usize = 16 << 20;
        let pool = pool_size(pool).filter(|_| self.device.id() == DeviceId::Host);
        let share = pool.map(|bytes| (bytes / POOL_SHARE).max(MIN_BYTES));
        MemoryLimit { bytes: self.memory_limit.bytes.or(share), ..self.memory_limit }
    }
}

/// The size of DataFusion's memory pool, if it has one.
pub(crate) fn pool_size(pool: &dyn MemoryPool) -> Option<usize> {
    match pool.memory_limit() {
        memory_pool::MemoryLimit::Finite(bytes) => Some(bytes),
        _ => None,
    }
}
