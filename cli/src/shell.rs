//! SQL from a prompt, the command line or files, run by the `datafusion-cli` library.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use datafusion::common::exec_datafusion_err;
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::ExplainFormat;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cli::catalog::DynamicObjectStoreCatalog;
use datafusion_cli::exec::{exec_from_commands, exec_from_repl};
use datafusion_cli::functions::ParquetMetadataFunc;
use datafusion_cli::object_storage::StdinCarriesCommands;
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};
use datafusion_cuda::GpuSessionExt;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Run these statements, then exit
    #[arg(short, long, num_args = 1.., value_name = "SQL")]
    command: Vec<String>,

    /// Run the statements in these files, then exit
    #[arg(short, long, num_args = 1..)]
    file: Vec<PathBuf>,

    /// Run these files before the prompt, in place of ~/.datafusionrc
    #[arg(short, long, num_args = 0.., value_name = "FILE", conflicts_with = "file")]
    rc: Option<Vec<PathBuf>>,

    /// The folder that relative paths start from
    #[arg(short = 'p', long, value_name = "FOLDER")]
    data_path: Option<PathBuf>,

    /// Rows per batch on the CPU
    #[arg(short, long, value_name = "ROWS")]
    batch_size: Option<NonZeroUsize>,

    /// How results are printed
    #[arg(long, value_enum, default_value_t = PrintFormat::Automatic)]
    format: PrintFormat,

    /// Print results only
    #[arg(short, long)]
    quiet: bool,

    /// The most rows that a table shows, or inf
    #[arg(long, default_value = "40")]
    maxrows: MaxRows,

    /// Highlight SQL at the prompt
    #[arg(long)]
    color: bool,
}

pub async fn run(arguments: Arguments, config: ConfigOptions) -> Result<()> {
    let read = |path: &PathBuf| fs::read_to_string(path).map_err(|why| cannot_open(path, why));
    let interactive = arguments.file.is_empty() && arguments.command.is_empty();
    let own_rc =
        || dirs::home_dir().map(|home| home.join(".datafusionrc")).filter(|rc| rc.exists());
    let files = match interactive {
        true => arguments.rc.clone().unwrap_or_else(|| own_rc().into_iter().collect()),
        false => arguments.file.clone(),
    };
    let mut scripts = files.iter().map(read).collect::<Result<Vec<_>>>()?;
    scripts.extend(arguments.command.iter().cloned());
    if let Some(folder) = &arguments.data_path {
        env::set_current_dir(folder).map_err(|why| cannot_open(folder, why))?;
    }

    let is_table = matches!(arguments.format, PrintFormat::Table | PrintFormat::Automatic);
    let mut printing = PrintOptions {
        format: arguments.format,
        quiet: arguments.quiet,
        // The library would cut other formats short without a word.
        maxrows: if is_table { arguments.maxrows } else { MaxRows::Unlimited },
        color: arguments.color,
        instrumented_registry: Arc::new(InstrumentedObjectStoreRegistry::new()),
    };
    let ctx = session(&arguments, config, interactive, &printing)?;
    exec_from_commands(&ctx, scripts, &printing).await?;
    if interactive {
        exec_from_repl(&ctx, &mut printing)
            .await
            .map_err(|why| DataFusionError::External(why.into()))?;
    }
    Ok(())
}

fn cannot_open(path: &Path, why: std::io::Error) -> DataFusionError {
    exec_datafusion_err!("cannot open {}: {why}", path.display())
}

/// With the defaults of `datafusion-cli`.
fn session(
    arguments: &Arguments,
    mut config: ConfigOptions,
    interactive: bool,
    printing: &PrintOptions,
) -> Result<SessionContext> {
    if env::var_os("DATAFUSION_EXPLAIN_FORMAT").is_none() {
        config.explain.format = ExplainFormat::Tree;
    }
    if env::var_os("DATAFUSION_FORMAT_NULL").is_none() {
        config.format.null = "NULL".into();
    }
    let mut config = SessionConfig::from(config).with_information_schema(true);
    if let Some(rows) = arguments.batch_size {
        config = config.with_batch_size(rows.get());
    }
    if interactive {
        config = config.with_extension(Arc::new(StdinCarriesCommands));
    }

    let runtime =
        RuntimeEnvBuilder::new().with_object_store_registry(printing.instrumented_registry.clone());
    let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc()?)
        .enable_url_table()
        .with_gpu()?;
    let catalogs =
        DynamicObjectStoreCatalog::new(ctx.state().catalog_list().clone(), ctx.state_weak_ref());
    ctx.register_catalog_list(Arc::new(catalogs));
    ctx.register_udtf("parquet_metadata", Arc::new(ParquetMetadataFunc {}));
    Ok(ctx)
}
