//! Decides, piece by piece, whether a query's scan takes resident rows, loads them, or reads its files as usual.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_cuda_kernels::{Home, Victims};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use itertools::Itertools;

use super::pieces::{Piece, joined};
use super::{Keeper, Listed, Reader};
use crate::exec::PipelineStream;
use crate::exec::output::{Output, generate};
use crate::exec::scan::cached;
use crate::plan::Demand;
use crate::resident::{FileCopy, History};

/// A scan evicts only columns that have gone unread for this many times as long as its own have. Otherwise queries
/// that take turns, and whose columns do not fit together, would each load what the next one evicts.
const COLDER: u32 = 2;

/// A scan that would not fit even by itself evicts only what has gone unread for this long.
const ABANDONED: Duration = Duration::from_secs(600);

/// The rows of one run must have 32-bit numbers.
const MAX_RUN_ROWS: usize = 1 << 31;

/// What a file has turned out to be.
enum Visit<Source> {
    Direct(Vec<Source>),
    Pieces(Vec<Piece<Source>>),
}

/// The rows that have been decided on, and not yet given.
struct Runs<'a, R: Reader> {
    keeper: &'a Keeper<R>,
    output: Output,
    direct: Vec<R::Source>,
    kept: Vec<Piece<R::Source>>,
    /// The rows of `kept`, and the bytes that it lacks.
    kept_rows: usize,
    missing_bytes: usize,
    /// The most pieces in the next run that has any to load.
    most_pieces: usize,
    victims: Victims,
    /// The room when it was first needed, and what is left of that.
    room: Option<(usize, usize)>,
    /// The room that has proved too little for these files before.
    refused_room: Option<usize>,
    is_full: &'a AtomicBool,
    /// Whether the rows must be given in the order in which they were decided on.
    is_ordered: bool,
    /// The rows that the scan is still expected to give.
    expected: usize,
}

impl<R: Reader> Keeper<R> {
    /// Notes the scan, and gives its rows. Returns `None` if it is the first of all its files, and so is to read them as usual.
    pub fn serve(self) -> Option<PipelineStream> {
        let (mut listed, url) = (self.listed(), &self.config().object_store_url);
        self.reader.order(&mut listed);
        let note = |listed: &Listed| {
            self.files.note_scan(url, &listed.file, Some(&self.store_id), &self.columns)
        };
        let histories = listed.iter().map(note).collect_vec();
        // A limit stops within a row group, of which a load would decode all.
        let may_load = self.execution.node.required.demand != Demand::Limited;
        let is_known =
            move |history: &History| history.has_copy || (history.was_scanned && may_load);
        histories.iter().any(is_known).then_some(())?;
        Some(generate(move |output| async move {
            let known = listed.iter().zip(&histories).filter(|(_, history)| is_known(history));
            let mut copies =
                self.copies_of(known.map(|(file, _)| file).collect()).await.into_iter();
            let copies = histories
                .iter()
                .map(|history| is_known(history).then(|| copies.next()).flatten().flatten());
            let files = listed.into_iter().zip(copies.collect_vec()).collect();
            self.give(files, &histories, !may_load, output).await
        }))
    }

    async fn give(
        &self,
        files: Vec<(Listed, Option<Arc<FileCopy>>)>,
        histories: &[History],
        is_full: bool,
        output: Output,
    ) -> Result<()> {
        let (execution, is_full) = (&self.execution, &AtomicBool::new(is_full));
        let mut runs = Runs {
            keeper: self,
            output,
            direct: Vec::new(),
            kept: Vec::new(),
            kept_rows: 0,
            missing_bytes: 0,
            // The first rows may rule out the rest.
            most_pieces: if execution.may_stop_early() { 1 } else { usize::MAX },
            victims: self.victims(histories),
            room: None,
            refused_room: histories.iter().filter_map(|history| history.refused_room).max(),
            is_full,
            is_ordered: execution.may_stop_early()
                || self.scan.output_partitioning().partition_count() == 1,
            expected: execution.node.estimate.rows as usize,
        };
        let visits = files.into_iter().map(|(file, copy)| self.visit(file, copy, is_full));
        let visits: Box<dyn Iterator<Item = BoxFuture<Result<_>>> + Send> = Box::new(visits);
        let mut visits = stream::iter(visits).buffered(execution.parallelism);
        while let Some(visit) = visits.try_next().await? {
            match visit {
                Visit::Direct(sources) => runs.add_direct(sources).await?,
                Visit::Pieces(pieces) => {
                    for piece in pieces {
                        runs.add(piece).await?;
                    }
                }
            }
        }
        runs.give_kept().await?;
        runs.give_direct().await
    }

    fn victims(&self, histories: &[History]) -> Victims {
        let (bounds, estimate) = (self.execution.cache_bounds(), &self.execution.node.estimate);
        // Values take about half as much as they do in Arrow's form.
        let fits = estimate.rows * estimate.row_bytes() / 2.0
            <= (bounds.bytes(Home::Device) + bounds.bytes(Home::Host)) as f64;
        let scanned = histories.iter().filter(|history| history.was_scanned);
        let last_wanted =
            scanned.flat_map(|history| history.wanted_at.iter().copied()).min().flatten();
        let unread = last_wanted.map(|time| COLDER * time.elapsed()).filter(|_| fits);
        Victims::SpareUnreadSince(Instant::now().checked_sub(unread.unwrap_or(ABANDONED)))
    }

    fn visit(
        &self,
        file: Listed,
        copy: Option<Arc<FileCopy>>,
        is_full: &AtomicBool,
    ) -> BoxFuture<'_, Result<Visit<R::Source>>> {
        let is_useful = |copy: &Arc<FileCopy>| {
            !is_full.load(Relaxed) || self.columns.iter().all(|column| copy.has_column(column))
        };
        let Some(copy) = copy.filter(is_useful) else {
            return future::ok(Visit::Direct(self.reader.whole(file))).boxed();
        };
        // Zone maps prune what is on the device. What is on the host had better be pruned before it is copied.
        let file = Arc::new(file);
        let is_on_device = |piece: &Piece<_>| {
            piece.columns.iter().flatten().all(|column| column.bytes_in(Home::Host) == 0)
        };
        match self
            .whole_piece(&file, &copy)
            .filter(|piece| is_on_device(piece) && !self.reader.numbers_rows())
        {
            Some(piece) => future::ok(Visit::Pieces(vec![piece])).boxed(),
            None => Box::pin(async move {
                let all = self.reader.open(Listed::clone(&file), copy.clone()).await?;
                Ok(Visit::Pieces(
                    all.into_iter().map(|wanted| self.piece(&file, &copy, wanted)).collect(),
                ))
            }),
        }
    }
}

impl<R: Reader> Runs<'_, R> {
    async fn add_direct(&mut self, sources: Vec<R::Source>) -> Result<()> {
        if self.is_ordered {
            self.give_kept().await?;
        }
        self.direct.extend(sources);
        Ok(())
    }

    async fn add(&mut self, piece: Piece<R::Source>) -> Result<()> {
        let (reader, execution) = (&self.keeper.reader, &self.keeper.execution);
        let missing_bytes = self.keeper.missing_bytes(&piece);
        let rows = piece.columns[0]
            .as_ref()
            .map(|column| column.rows())
            .or(piece.wanted.as_ref().and_then(|wanted| wanted.rows));
        let is_long = self.kept_rows + rows.unwrap_or(0) > MAX_RUN_ROWS;
        if is_long
            || (self.missing_bytes > 0
                && self.missing_bytes + missing_bytes > execution.batch_bytes())
        {
            self.give_kept().await?;
        }
        if piece.wanted.as_ref().is_some_and(|wanted| reader.is_ruled_out(&wanted.source)) {
            return Ok(());
        } else if missing_bytes > 0 && !self.take_room(&piece, missing_bytes) {
            return self
                .add_direct(piece.wanted.into_iter().map(|wanted| wanted.source).collect())
                .await;
        } else if self.is_ordered {
            self.give_direct().await?;
        }
        (self.kept_rows, self.missing_bytes) =
            (self.kept_rows + rows.unwrap_or(0), self.missing_bytes + missing_bytes);
        let is_opened = piece.wanted.is_some();
        self.kept.push(piece);
        if is_opened && self.kept.len() >= self.most_pieces {
            self.most_pieces = self.most_pieces.saturating_mul(2);
            self.give_kept().await?;
        }
        Ok(())
    }

    /// Returns whether there should be room for `bytes` more.
    fn take_room(&mut self, piece: &Piece<R::Source>, bytes: usize) -> bool {
        if self.is_full.load(Relaxed) {
            return false;
        }
        let (execution, victims) = (&self.keeper.execution, self.victims);
        let (first, left) = self.room.get_or_insert_with(|| {
            let room = execution.device_pool.room_for_spare(&execution.cache_bounds(), victims);
            (room, room)
        });
        match left
            .checked_sub(bytes)
            .filter(|_| self.refused_room.is_none_or(|refused| *first > refused))
        {
            Some(rest) => *left = rest,
            // The estimate has done its job, so a later scan may try whatever room it finds.
            None => self.refuse(piece, self.refused_room.unwrap_or(0)),
        }
        !self.is_full.load(Relaxed)
    }

    fn refuse(&self, piece: &Piece<R::Source>, room: usize) {
        self.is_full.store(true, Relaxed);
        // Noting it again would keep it from ever expiring.
        if self.refused_room != Some(room) {
            self.keeper.files.note_refusal(
                &self.keeper.config().object_store_url,
                &piece.file.file,
                room,
            );
        }
    }

    async fn give_kept(&mut self) -> Result<()> {
        let (keeper, mut pieces) = (self.keeper, std::mem::take(&mut self.kept));
        self.kept_rows = 0;
        if std::mem::take(&mut self.missing_bytes) > 0 {
            // Whatever made a load fail, the usual read either does without it or reports it.
            let loaded = keeper.load(&mut pieces, self.victims, None).await;
            let loaded = loaded.inspect_err(|why| log::debug!("columns were not kept: {why}"));
            if !loaded.is_ok_and(|outcome| outcome.are_kept) {
                self.refuse(&pieces[0], self.room.map_or(0, |(first, _)| first));
            }
        }
        let is_resident = |piece: &Piece<_>| piece.columns.iter().all(Option::is_some);
        while let Some(first) = pieces.first().map(is_resident) {
            let count = pieces.iter().take_while(|piece| is_resident(piece) == first).count();
            let run = pieces.drain(..count).collect_vec();
            let columns: Option<Vec<_>> =
                (0..keeper.columns.len()).map(|column| joined(&run, column)).collect();
            let wanted = run.into_iter().filter_map(|piece| piece.wanted).collect_vec();
            let rows = match columns {
                Some(columns) => {
                    columns
                        .iter()
                        .flat_map(|column| column.entries())
                        .for_each(|entry| entry.touch());
                    let count = columns[0].rows();
                    keeper
                        .reader
                        .finish(wanted, cached::read(columns, count, keeper.execution.clone()))
                }
                None => {
                    keeper.reader.read(wanted.into_iter().map(|wanted| wanted.source).collect())
                }
            };
            self.give(rows).await?;
        }
        Ok(())
    }

    async fn give_direct(&mut self) -> Result<()> {
        match std::mem::take(&mut self.direct) {
            sources if sources.is_empty() => Ok(()),
            sources => self.give(self.keeper.reader.read(sources)).await,
        }
    }

    async fn give(&mut self, mut all: PipelineStream) -> Result<()> {
        while let Some(rows) = all.try_next().await? {
            self.expected = self.expected.saturating_sub(rows.max_len());
            self.output.one(rows.followed_by(self.expected)).await;
        }
        Ok(())
    }
}
