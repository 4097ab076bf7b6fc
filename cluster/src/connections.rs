//! Reuses connections to other executors, or a large shuffle would run out of ports. Ballista gives
//! its own pool only to its own engine.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use ballista_core::client::BallistaClient;
use ballista_core::client_pool::{BallistaClientPool, PooledClient};
use ballista_core::error::Result;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::utils::GrpcClientConfig;
use parking_lot::Mutex;

struct Idle {
    peer: (String, u16, GrpcClientConfig),
    client: BallistaClient,
    since: Instant,
}

pub struct Connections {
    idle: Arc<Mutex<Vec<Idle>>>,
    longest_idle: Duration,
}

impl Connections {
    pub fn new(longest_idle: Duration) -> Self {
        Self { idle: Arc::default(), longest_idle }
    }
}

#[async_trait]
impl BallistaClientPool for Connections {
    async fn acquire(
        &self,
        host: &str,
        port: u16,
        config: &GrpcClientConfig,
        endpoint: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> Result<PooledClient> {
        self.evict_idle().await;
        let peer = (host.to_owned(), port, config.clone());
        let found = self.idle.lock().extract_if(.., |idle| idle.peer == peer).next();
        let client = match found {
            Some(idle) => idle.client,
            None => {
                BallistaClient::try_new(
                    host,
                    port,
                    config.max_message_size,
                    config.use_tls,
                    endpoint,
                    config.io_retries_times,
                    config.io_retry_wait_time_ms,
                    config.initial_connection_window_size,
                    config.initial_stream_window_size,
                )
                .await?
            }
        };
        let idle = self.idle.clone();
        let give_back =
            move |client| idle.lock().push(Idle { peer, client, since: Instant::now() });
        Ok(PooledClient::new(client, Box::new(give_back)))
    }

    async fn evict_idle(&self) {
        self.idle.lock().retain(|idle| idle.since.elapsed() < self.longest_idle);
    }
}

impl fmt::Debug for Connections {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} idle connections", self.idle.lock().len())
    }
}
