//! A table with a copy on the device.

use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraints, DFSchemaRef, plan_datafusion_err, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::{InsertOp, MergeIntoClause};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableSource, TableType};
use datafusion::physical_expr::projection::ProjectionMapping;
use datafusion_cuda_kernels::{DeviceId, ResidentColumn, Victims, bytes, check_type};
use itertools::Itertools;
use parking_lot::Mutex;

use super::original::Original;
use super::replica::{Columns, Replica};
use super::sources::check_repeatable;
use super::writes::{self, Planning};
use crate::error::from_device;
use crate::estimate::of_cached;
use crate::exec::{CachedTableExec, Loading, blocking};
use crate::options::GpuOptions;
use crate::plan::CachedScan;
use crate::settings::Settings;
use crate::stock::Plan;

/// Of all sessions, since they may share tables.
static ALL: Mutex<Vec<Weak<CachedTable>>> = Mutex::new(Vec::new());

pub(crate) struct CachedTable {
    pub name: Option<String>,
    pub session_id: String,
    pub source: Arc<dyn TableProvider>,
    pub device: DeviceId,
    schema: SchemaRef,
    state: Mutex<State>,
    /// Held while it is loaded again, so that queries side by side do that once.
    loading: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// Counts the writes, so that a copy that was made across one is not kept.
    generation: u64,
    is_uncached: bool,
    /// The last copy, and whether its data has changed since.
    replica: Option<Arc<Replica>>,
    is_stale: bool,
}

impl CachedTable {
    pub async fn load(
        name: Option<String>,
        source: Arc<dyn TableProvider>,
        session: &dyn Session,
    ) -> Result<Arc<Self>> {
        if !writes::are_heard_of(session).await? {
            return plan_err!(
                "caching on the device needs with_gpu(), called after any with_query_planner()"
            );
        }
        // A view of a `DataFrame` declares the types that its columns have before they are coerced.
        let schema = match source.get_logical_plan() {
            Some(view) => session.optimize(&view)?.schema().inner().clone(),
            None => source.schema(),
        };
        for field in schema.fields() {
            check_type(field.data_type()).map_err(|why| {
                plan_datafusion_err!("cannot cache the column {}: {why}", field.name())
            })?;
        }
        check_repeatable(&source)?;
        let options = GpuOptions::of(session.config_options());
        let device = options.open_device().map_err(from_device)?;
        let (session_id, state, loading) =
            (session.session_id().into(), Mutex::default(), Default::default());
        let table = Arc::new(Self {
            name,
            session_id,
            source,
            device: device.id(),
            schema,
            state,
            loading,
        });
        ALL.lock().push(Arc::downgrade(&table));
        let (replica, columns) =
            table.copy(options.settings(device), session, Victims::Any, &[]).await?;
        table.check_fit(&replica, &columns).map(|()| table)
    }

    /// Fails if no column found room, and warns if only some did.
    fn check_fit(&self, replica: &Replica, columns: &Columns) -> Result<()> {
        let fields = self.schema.fields().iter().zip(columns);
        let absent = fields
            .filter(|(_, column)| column.is_none())
            .map(|(field, _)| field.name())
            .collect_vec();
        let size = bytes(replica.bytes_of(0..columns.len()));
        let advice = "raise gpu.memory_limit, or cache a view of fewer rows or columns";
        if absent.is_empty() {
            return Ok(());
        } else if absent.len() == columns.len() {
            return Err(DataFusionError::ResourcesExhausted(format!(
                "the table takes at least {size} on the device, which has room for none of its columns: {advice}"
            )));
        }
        log::warn!(
            "the table takes at least {size} on the device, so {} will be cached only when read, if there is room: {advice}",
            absent.iter().join(", ")
        );
        Ok(())
    }

    pub fn all() -> Vec<Arc<Self>> {
        let mut all = ALL.lock();
        all.retain(|table| table.strong_count() > 0);
        all.iter().filter_map(Weak::upgrade).collect()
    }

    /// The original of the table that `source` stands for, if that is cached and passes `test`.
    pub fn original_if(
        source: &Arc<dyn TableSource>,
        test: impl Fn(&Self) -> bool,
    ) -> Option<Arc<dyn TableProvider>> {
        let provider = source_as_provider(source).ok()?;
        provider.downcast_ref().filter(|table| test(table)).map(|table| table.source.clone())
    }

    pub fn is_uncached(&self) -> bool {
        self.state.lock().is_uncached
    }

    /// The last copy, unless the table has been uncached.
    pub(super) fn replica(&self) -> Option<Arc<Replica>> {
        let state = self.state.lock();
        state.replica.clone().filter(|_| !state.is_uncached)
    }

    pub fn invalidate(&self) {
        let mut state = self.state.lock();
        state.generation += 1;
        state.is_stale = true;
        // The next copy takes over the columns of the files that have not changed.
        let is_needless = |replica: &&Arc<Replica>| state.is_uncached || !replica.is_of_files;
        state.replica.iter().filter(is_needless).for_each(|replica| replica.clear());
    }

    /// Gives the original. Views that were made meanwhile go on reading it through this.
    pub fn uncache(&self) -> Arc<dyn TableProvider> {
        self.state.lock().is_uncached = true;
        self.invalidate();
        self.source.clone()
    }

    /// Makes a new copy in place of any other.
    async fn copy(
        &self,
        settings: Settings,
        session: &dyn Session,
        victims: Victims,
        wanted: &[usize],
    ) -> Result<(Arc<Replica>, Columns)> {
        self.invalidate();
        let (generation, loading) = (self.state.lock().generation, Loading { settings, victims });
        let (replica, columns) =
            Replica::load(&self.source, self.schema(), session, loading, wanted).await?;
        let (replica, mut state) = (Arc::new(replica), self.state.lock());
        (state.replica, state.is_stale) = (Some(replica.clone()), state.generation != generation);
        if state.is_stale {
            replica.clear();
        }
        Ok((replica, columns))
    }

    /// Returns the `wanted` columns of a current copy, and loads any that are missing if there is room.
    ///
    /// That evicts only columns which no query has read since these were last wanted. So columns
    /// that do not fit together do not chase each other off the device.
    async fn columns(
        &self,
        settings: Settings,
        session: &dyn Session,
        wanted: &[usize],
    ) -> Result<Option<(Arc<Replica>, Vec<ResidentColumn>)>> {
        let _loading = self.loading.lock().await;
        let Some(mut replica) = self.replica() else { return Ok(None) };
        if !self.state.lock().is_stale && !replica.version.is_current(session).await {
            self.invalidate();
        }
        let (is_stale, mut columns) = (self.state.lock().is_stale, vec![None; replica.width()]);
        let mut missing = Vec::new();
        for &index in wanted.iter().unique() {
            let wanted_before = replica.touch(index);
            columns[index] = replica.column(index).filter(|_| !is_stale);
            missing.extend(columns[index].is_none().then_some((index, wanted_before)));
        }
        if is_stale || !missing.is_empty() {
            let victims =
                Victims::UnreadSince(missing.iter().map(|(_, time)| *time).min().flatten());
            let missing = missing.into_iter().map(|(index, _)| index).collect_vec();
            let limit = settings.memory_limit_beside(session.runtime_env().memory_pool.as_ref());
            let room = blocking(move || settings.device.room_for_cache(limit, victims)).await;
            // A stale copy of files still holds their columns, so most of that room is its own.
            let needed = if is_stale && replica.is_of_files {
                0
            } else {
                replica.bytes_of(missing.iter().copied())
            };
            if !room.is_ok_and(|room| needed <= room) {
                return Ok(None);
            } else if replica.is_stable && !is_stale {
                let loading = Loading { settings, victims };
                replica.reload(&self.source, session, loading, &missing, &mut columns).await?;
            } else {
                columns.clear();
                (replica, columns) = self.copy(settings, session, victims, wanted).await?;
            }
            missing.iter().for_each(|&index| _ = replica.touch(index));
            // Columns that were read at different times belong together only if nothing changed between.
            if replica.is_stable && !replica.version.is_current(session).await {
                self.invalidate();
                return Ok(None);
            }
        }
        let columns: Option<Vec<_>> = wanted.iter().map(|&index| columns[index].clone()).collect();
        Ok(columns.map(|columns| (replica, columns)))
    }
}

impl fmt::Debug for CachedTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("CachedTable").field(&self.source).finish()
    }
}

impl CachedTable {
    fn read<'a>(
        &'a self,
        session: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> Planning<'a> {
        Box::pin(async move {
            let options = session
                .config_options()
                .extensions
                .get::<GpuOptions>()
                .filter(|options| options.rewrites());
            let settings =
                options.and_then(|options| Some(options.settings(options.open_device().ok()?)));
            let Some(settings) = settings.filter(|settings| settings.device.id() == self.device)
            else {
                return self.source.scan(session, projection, filters, limit).await;
            };
            let schema = self.schema();
            let chosen =
                projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
            // The original answers then, and fails too if it is what is at fault.
            let cached = self.columns(settings, session, &chosen).await.inspect_err(|why| {
                log::warn!("a table is no longer cached, because {}", why.message());
                self.uncache();
            });
            let Ok(Some((replica, columns))) = cached else {
                return self.source.scan(session, projection, filters, limit).await;
            };

            let names = chosen.iter().map(|&index| schema.field(index).name()).join(", ");
            let details = vec![
                ("table", self.name.clone().unwrap_or_default()),
                ("projection", format!("[{names}]")),
            ];
            let projected = Arc::new(schema.project(&chosen)?);
            let estimate = of_cached(replica.rows, &projected, &columns);
            let scan = CachedScan { columns, rows: replica.rows, details };
            let eq_properties = replica
                .eq_properties
                .project(&ProjectionMapping::from_indices(&chosen, &schema)?, projected);
            let may_fall_back = options.is_some_and(|options| !options.strict);
            let state = session.as_any().downcast_ref::<SessionState>().filter(|_| may_fall_back);
            let original = state.map(|state| Original {
                table: self.source.clone(),
                projection: projection.cloned(),
                ordering: eq_properties.output_ordering(),
                session: state.clone(),
            });
            Ok(Arc::new(CachedTableExec::new(
                scan,
                eq_properties,
                estimate,
                settings,
                original.map(Original::into_reader),
            )))
        })
    }
}

macro_rules! forward_writes {
    ($($method:ident($($name:ident: $type:ty),*);)*) => {$(
        fn $method<'a: 'f, 'b: 'f, 'f>(&'a self, session: &'b dyn Session, $($name: $type),*) -> Planning<'f> {
            self.source.$method(session, $($name),*)
        }
    )*};
}

// Written out, for the reason given at `Planning`.
impl TableProvider for CachedTable {
    fn scan<'a: 'f, 'b: 'f, 'c: 'f, 'd: 'f, 'f>(
        &'a self,
        session: &'b dyn Session,
        projection: Option<&'c Vec<usize>>,
        filters: &'d [Expr],
        limit: Option<usize>,
    ) -> Planning<'f> {
        self.read(session, projection, filters, limit)
    }

    /// The original prunes by what it can, and the copy by the filter above it.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::*;
        let of_source = self.source.supports_filters_pushdown(filters)?.into_iter();
        Ok(of_source.map(|support| if support == Exact { Inexact } else { support }).collect())
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.source.constraints()
    }

    fn table_type(&self) -> TableType {
        self.source.table_type()
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.source.get_table_definition()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.source.get_column_default(column)
    }

    forward_writes! {
        insert_into(input: Plan, op: InsertOp);
        delete_from(filters: Vec<Expr>);
        update(assignments: Vec<(String, Expr)>, filters: Vec<Expr>);
        truncate();
        merge_into(rows: Plan, schema: DFSchemaRef, on: Expr, clauses: Vec<MergeIntoClause>);
    }
}
