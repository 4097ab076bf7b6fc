use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use itertools::Itertools;

use crate::cache;
use crate::optimizer_rules;
use crate::options::GpuOptions;
use crate::planner::GpuPlanner;
use crate::sealed::Sealed;

/// Gives a DataFusion session the GPU.
pub trait GpuSessionExt: Sealed + Sized {
    /// Adds the optimizer rules and the [`gpu.*` options](GpuOptions). A second call changes nothing.
    ///
    /// No device is opened until a query needs one. On a builder, call this after `with_config`,
    /// `with_query_planner` and `with_physical_optimizer_rules`, which would undo it. A context keeps
    /// its tables, functions and settings, but forgets its prepared statements.
    ///
    /// ```
    /// # use datafusion::execution::SessionStateBuilder;
    /// # use datafusion::prelude::{SessionConfig, SessionContext};
    /// # use datafusion_cuda::GpuSessionExt;
    /// let builder = SessionStateBuilder::new().with_default_features().with_config(SessionConfig::new());
    /// let ctx = SessionContext::from(builder.with_gpu()?.build());
    /// # datafusion::error::Result::<()>::Ok(())
    /// ```
    fn with_gpu(self) -> Result<Self>;
}

impl GpuSessionExt for SessionStateBuilder {
    fn with_gpu(mut self) -> Result<Self> {
        let extensions = &mut self.config().get_or_insert_default().options_mut().extensions;
        if extensions.get::<GpuOptions>().is_none() {
            extensions.insert(GpuOptions::default());
        }
        self.table_functions().get_or_insert_default().extend(cache::table_functions());
        Ok(GpuPlanner::install(optimizer_rules::install(self)))
    }
}

impl GpuSessionExt for SessionContext {
    fn with_gpu(self) -> Result<Self> {
        // In place, so that clones of the context and catalogs that point to its state follow.
        let state = self.state_ref();
        let mut state = state.write();
        let builder = SessionStateBuilder::new_from_existing(state.clone())
            .with_scalar_functions(in_order(state.scalar_functions(), |f| (f.name(), f.aliases())))
            .with_aggregate_functions(in_order(state.aggregate_functions(), |f| {
                (f.name(), f.aliases())
            }))
            .with_window_functions(in_order(state.window_functions(), |f| (f.name(), f.aliases())));
        let catalog = state.config_options().catalog.clone();
        *state = builder.with_session_id(self.session_id()).with_gpu()?.build();
        // The builder turns off the making of a default catalog, which a copy of the config would inherit.
        state.config_mut().options_mut().catalog = catalog;
        drop(state);
        Ok(self)
    }
}

/// A builder registers functions again, aliases and all, in any order. So one that has lost a name
/// to another, as a built-in does to a user's, must be put before that one.
fn in_order<F>(
    by_name: &HashMap<String, Arc<F>>,
    names_of: fn(&F) -> (&str, &[String]),
) -> Vec<Arc<F>> {
    let lost_names = |function: &Arc<F>| {
        let (name, aliases) = names_of(function);
        let owners =
            aliases.iter().map(String::as_str).chain([name]).filter_map(|name| by_name.get(name));
        owners.filter(|owner| !Arc::ptr_eq(owner, function)).count()
    };
    by_name
        .values()
        .cloned()
        .sorted_by_cached_key(|function| Reverse(lost_names(function)))
        .collect()
}
