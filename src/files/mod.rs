//! Makes the files that a query reads and writes behave as users expect, wherever the work is placed.
//!
//! | File | Sees to it that |
//! |---|---|
//! | `versions`, `split_scan` | All reads of a file in one scan are of one version |
//! | `identity` | A resident column stands only for the very read that made it |
//! | `staging` | A write that fails leaves nothing |
//! | `null_counts` | A missing count of nulls is not taken for zero |
//! | `fillers` | A required field of a null struct is null |
//! | `parquet` | A Parquet scan has all that concerns it |

mod fillers;
mod identity;
mod null_counts;
mod parquet;
mod split_scan;
mod staging;
mod store;
mod versions;

use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::path::Path;

pub(crate) use fillers::{past_fillers, without_fillers};
pub(crate) use identity::{is_plain, keys_of, versions_of};
pub(crate) use parquet::{checked_parquet_scan, has_own_reader};
pub(crate) use split_scan::checked_split_scan;
pub(crate) use staging::all_or_nothing;
pub(crate) use versions::Versions;

/// Drops the listings that DataFusion has cached of the folders above and below `place`.
pub(crate) fn forget_listings(runtime: &RuntimeEnv, place: &Path) {
    let Some(listings) = runtime.cache_manager.get_list_files_cache() else { return };
    for key in listings.list_entries().into_keys() {
        if place.prefix_matches(&key.path) || key.path.prefix_matches(place) {
            listings.remove(&key);
        }
    }
}
