//! Parquet files as different writers make them.

use std::fs::{self, File};
use std::path::Path;

use datafusion::error::Result;
use datafusion::parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use datafusion::parquet::basic::{Compression, Encoding, Type};
use datafusion::parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion,
};
use fastrand::Rng;

use super::table::{Table, pick};

/// Beyond this, tiny pages and row groups would take long to write.
const MAX_FRAGMENTED_ROWS: usize = 20_000;

/// Pages and row groups of this many rows.
pub fn sized(page_rows: usize, group_rows: usize) -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_data_page_row_count_limit(page_rows)
        .set_write_batch_size(page_rows)
        .set_max_row_group_row_count(Some(group_rows))
}

/// Options under which the device decodes every page. The seed also goes through the codecs in turn.
pub fn random_options(rng: &mut Rng, seed: u64) -> WriterPropertiesBuilder {
    let codecs = [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::ZSTD(Default::default()),
        Compression::GZIP(Default::default()),
        Compression::LZ4,
        Compression::LZ4_RAW,
        Compression::BROTLI(Default::default()),
    ];
    sized(pick(rng, &[7, 100, 600, 100_000]), pick(rng, &[150, 1100, 100_000]))
        .set_compression(codecs[seed as usize % codecs.len()])
        .set_writer_version(pick(rng, &[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]))
        .set_encoding(Encoding::PLAIN)
        .set_column_encoding("flag".into(), pick(rng, &[Encoding::PLAIN, Encoding::RLE]))
        .set_dictionary_enabled(rng.u8(..4) > 0)
        // A small limit makes a chunk change to PLAIN midway.
        .set_dictionary_page_size_limit(pick(rng, &[200, 1 << 20]))
        .set_statistics_enabled(pick(rng, &[EnabledStatistics::None, EnabledStatistics::Page]))
        .set_write_page_header_statistics(rng.bool())
        .set_coerce_types(rng.bool())
}

/// Writes a file for each partition, each with options of its own. So one column may have codes in
/// one file, plain values in another, and pages that only the CPU decodes in a third.
pub(super) fn write_parquet(table: &Table, rng: &mut Rng, folder: &Path) -> Result<()> {
    fs::create_dir(folder)?;
    let leaves = ArrowSchemaConverter::new().convert(&table.rows.schema())?;
    for (index, batches) in table.batches().iter().enumerate() {
        let codec = rng.u64(..);
        // Coercion would give the files different schemas.
        let mut options = random_options(rng, codec).set_coerce_types(false);
        if table.rows.num_rows() > MAX_FRAGMENTED_ROWS {
            options = options
                .set_compression(Compression::SNAPPY)
                .set_write_batch_size(1024)
                .set_data_page_row_count_limit(pick(rng, &[3000, 20_000]))
                .set_max_row_group_row_count(Some(pick(rng, &[7000, 100_000])));
        }
        let delta_share = pick(rng, &[0.0, 0.0, 0.5, 1.0]);
        for leaf in leaves.columns() {
            let encoding = match leaf.physical_type() {
                Type::INT32 | Type::INT64 => Encoding::DELTA_BINARY_PACKED,
                Type::FLOAT | Type::DOUBLE => Encoding::BYTE_STREAM_SPLIT,
                Type::BYTE_ARRAY => Encoding::DELTA_BYTE_ARRAY,
                _ => continue,
            };
            if rng.f64() < delta_share {
                options = options
                    .set_column_dictionary_enabled(leaf.path().clone(), false)
                    .set_column_encoding(leaf.path().clone(), encoding);
            }
        }
        let file = File::create(folder.join(format!("{index}.parquet")))?;
        let mut writer = ArrowWriter::try_new(file, table.rows.schema(), Some(options.build()))?;
        batches.iter().try_for_each(|batch| writer.write(batch))?;
        writer.close()?;
    }
    Ok(())
}
