//! Finds the resident columns of pieces, and loads the others.

use std::sync::Arc;

use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion_cuda_kernels::{ColumnLoader, Extent, Favour, ResidentColumn, Victims};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::{Keeper, Listed, Reader, Wanted};
use crate::exec::scan::load::{Kept, Loaded, finish};
use crate::files::versions_of;
use crate::resident::{FileCopy, Selection};

pub(super) struct Piece<Source> {
    pub file: Arc<Listed>,
    pub copy: Arc<FileCopy>,
    /// Absent for a whole file that was not even opened, as all of it is resident.
    pub wanted: Option<Wanted<Source>>,
    pub columns: Vec<Option<ResidentColumn>>,
}

/// What became of the columns that some pieces lacked.
pub(super) struct Outcome {
    /// Whether they all found room.
    pub are_kept: bool,
    /// For each column, what favours it, or the bytes at which it was given up.
    favours: Vec<Result<Vec<Favour>, usize>>,
}

/// Returns a column of all `pieces`, if each has it.
pub(super) fn joined<Source>(pieces: &[Piece<Source>], column: usize) -> Option<ResidentColumn> {
    pieces.iter().try_fold(ResidentColumn::default(), |mut all, piece| {
        all.extend(piece.columns[column].as_ref()?);
        Some(all)
    })
}

impl<R: Reader> Keeper<R> {
    /// Returns a whole file as one piece, if all its columns are resident.
    pub(super) fn whole_piece(
        &self,
        file: &Arc<Listed>,
        copy: &Arc<FileCopy>,
    ) -> Option<Piece<R::Source>> {
        let parts = copy.parts.get().filter(|_| file.file.range.is_none())?;
        let columns = self.columns.iter().map(|column| copy.find(column, parts, &None).map(Some));
        Some(Piece {
            file: file.clone(),
            copy: copy.clone(),
            wanted: None,
            columns: columns.collect::<Option<_>>()?,
        })
    }

    pub(super) fn piece(
        &self,
        file: &Arc<Listed>,
        copy: &Arc<FileCopy>,
        wanted: Wanted<R::Source>,
    ) -> Piece<R::Source> {
        let find = |selection: &Selection| {
            self.columns
                .iter()
                .map(|column| copy.find(column, &[wanted.part], selection))
                .collect_vec()
        };
        // Pruning is only a hint, and one pipeline over the rows in between is quicker than many around them.
        let scattered = wanted
            .selection
            .as_ref()
            .filter(|ranges| ranges.len() > 1 && !self.reader.numbers_rows());
        let hull =
            scattered.map(|ranges| std::iter::once(ranges[0].start..ranges[ranges.len() - 1].end));
        let columns = hull
            .map(|hull| find(&Some(hull.collect())))
            .filter(|all| all.iter().all(Option::is_some));
        let columns = columns.unwrap_or_else(|| find(&wanted.selection));
        Piece { file: file.clone(), copy: copy.clone(), wanted: Some(wanted), columns }
    }

    /// Returns about how much memory the columns that a piece lacks would take.
    pub(super) fn missing_bytes(&self, piece: &Piece<R::Source>) -> usize {
        let missing = piece.columns.iter().positions(Option::is_none);
        missing
            .map(|column| {
                piece.wanted.as_ref().map_or(0, |wanted| self.reader.bytes(wanted, column).max(1))
            })
            .sum()
    }

    /// Loads what `pieces` lack. Columns that lack the same pieces are read together. `is_wanted` is as for [`finish`].
    pub(super) async fn load(
        &self,
        pieces: &mut [Piece<R::Source>],
        victims: Victims,
        is_wanted: Option<&[bool]>,
    ) -> Result<Outcome> {
        let lacking = |column: usize| {
            pieces.iter().positions(|piece| piece.columns[column].is_none()).collect_vec()
        };
        let loads = (0..self.columns.len()).into_group_map_by(|&column| lacking(column));
        let mut outcome = Outcome {
            are_kept: true,
            favours: self.columns.iter().map(|_| Ok(Vec::new())).collect(),
        };
        for (lacking, columns) in
            loads.into_iter().filter(|(lacking, _)| !lacking.is_empty()).sorted()
        {
            let is_wanted =
                is_wanted.map(|all| columns.iter().map(|&column| all[column]).collect_vec());
            let (counts, loaded) =
                self.read_into_loaders(pieces, &lacking, &columns, victims, is_wanted).await?;
            for (column, loaded) in columns.into_iter().zip(loaded) {
                outcome.favours[column] = loaded.map(|Kept { entry, column: values, favour }| {
                    let (mut first, is_kept) = (0, entry.get().is_some());
                    for (&index, &count) in lacking.iter().zip(&counts) {
                        let Piece { copy, wanted, columns, .. } = &mut pieces[index];
                        let extent = Extent { entry: entry.clone(), rows: first..first + count };
                        if let Some(Wanted { part, selection, .. }) =
                            wanted.as_ref().filter(|_| is_kept)
                        {
                            copy.insert(
                                &self.columns[column],
                                *part,
                                selection.clone(),
                                extent.clone(),
                            );
                        }
                        columns[column]
                            .insert(ResidentColumn::default())
                            .push(extent, values.clone());
                        first += count;
                    }
                    outcome.are_kept &= is_kept;
                    Vec::from_iter(favour)
                });
            }
        }
        self.note_codes(pieces);
        Ok(outcome)
    }

    fn note_codes(&self, pieces: &[Piece<R::Source>]) {
        for (index, codes) in self.codes.lock().iter_mut().enumerate() {
            pieces
                .iter()
                .filter_map(|piece| piece.columns[index].as_ref())
                .for_each(|column| codes.adopt(column));
        }
    }

    /// Returns the rows of each of the pieces that are `lacking` some `columns`, and those columns.
    async fn read_into_loaders(
        &self,
        pieces: &[Piece<R::Source>],
        lacking: &[usize],
        columns: &[usize],
        victims: Victims,
        is_wanted: Option<Vec<bool>>,
    ) -> Result<(Vec<usize>, Vec<Result<Kept, usize>>)> {
        self.note_codes(pieces);
        // A failure on this stream is none of the island's.
        let execution = self.execution.on_new_stream()?;
        let loader = |&column: &usize| {
            ColumnLoader::new(&self.columns[column].1, &execution.device_pool)
                .with_codes(&self.codes.lock()[column])
        };
        let loaders: Arc<[_]> = columns.iter().map(loader).collect();
        let wanted = lacking.iter().flat_map(|&index| &pieces[index].wanted).collect_vec();
        let sources = wanted.iter().map(|wanted| wanted.source.clone()).collect();
        let counted = Arc::new(Mutex::new(vec![0; wanted.len()]));
        let counting = counted.clone();
        let batches = self.reader.load(&execution, sources, columns, loaders.clone())?.map_ok(
            move |(source, rows)| {
                counting.lock()[source] += rows;
                rows
            },
        );
        let (rows, loaded) =
            finish(&execution, loaders, batches.boxed(), victims, is_wanted.as_deref()).await?;
        let counted = counted.lock().clone();
        let counts = wanted
            .iter()
            .zip(counted)
            .map(|(wanted, counted)| wanted.rows.unwrap_or(counted))
            .collect_vec();

        let files = lacking
            .iter()
            .map(|&index| &pieces[index])
            .unique_by(|piece| Arc::as_ptr(&piece.copy).addr());
        let (paths, versions): (Vec<_>, Vec<_>) = files
            .map(|piece| (piece.file.file.path().clone(), Some(piece.copy.version.clone())))
            .unzip();
        if counts.iter().sum::<usize>() != rows || versions_of(&self.store, paths).await != versions
        {
            return exec_err!("its files changed while they were read");
        }
        Ok((counts, loaded))
    }

    /// Makes all the scan's columns resident and favoured, as far as they fit. Returns `None` if the version of a file is
    /// uncertain.
    pub async fn fill(self, victims: Victims, is_wanted: &[bool]) -> Result<Option<Loaded>> {
        let mut listed = self.listed();
        listed.sort_by(|a, b| a.file.path().cmp(b.file.path()));
        let copies = self.copies_of(listed.iter().collect()).await;
        let Some(copies) = copies.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        let opening = listed
            .iter()
            .zip(&copies)
            .map(|(file, copy)| self.reader.open(file.clone(), copy.clone()));
        let opening = stream::iter(opening.collect_vec()).buffered(self.execution.parallelism);
        let opened: Vec<_> = opening.try_collect().await?;
        let files = listed.into_iter().map(Arc::new).zip(copies).zip(opened);
        let pieces = files.flat_map(|((file, copy), all)| {
            all.into_iter().map(|wanted| self.piece(&file, &copy, wanted)).collect_vec()
        });
        let mut pieces = pieces.collect_vec();

        let Outcome { favours, .. } = self.load(&mut pieces, victims, Some(is_wanted)).await?;
        let columns = favours.into_iter().enumerate().map(|(index, loaded)| {
            let column = loaded
                .as_ref()
                .map(|_| joined(&pieces, index).expect("it was loaded"))
                .map_err(|&bytes| bytes)?;
            let favours = column.entries().map(|entry| entry.favour()).collect();
            Ok((column, favours))
        });
        let columns: Vec<Result<(ResidentColumn, _), _>> = columns.collect();
        let known = pieces.iter().map(|piece| piece.wanted.as_ref()?.rows).sum::<Option<usize>>();
        let rows =
            known.or(columns.iter().flatten().next().map(|(column, _)| column.rows())).unwrap_or(0);
        Ok(Some(Loaded { rows, columns }))
    }
}
