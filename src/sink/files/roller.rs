//! The commit protocol of rolling files.
//!
//! Where an open file cannot be synced, the roller *holds* its takes: nothing commits until those files have ended.

mod shared;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::buckets::Buckets;
use super::durable_folders::DurableFolders;
use super::record::{FileRecord, LastCounter};
use super::writing::for_each;
use super::{Layout, Target};
use crate::event::{Mark, Record, Slice};
use crate::monitor::Count;
use crate::sink::{Parcel, Sink, SinkContext, Staged};
use crate::system::{FileSystem, failpoint, is_absent};
pub use shared::PartitionFiles;

/// Recovery on HDFS waits seconds for each lease, so more of it overlaps than of anything else.
const RECOVERY_OVERLAP_FACTOR: usize = 4;

pub struct Roller {
    context: SinkContext,
    /// `None` for a sink that the config no longer has.
    writer: Option<(Buckets, Arc<Layout>)>,
    /// By URL. Recovered files may lie where the config no longer points.
    file_systems: BTreeMap<String, Arc<dyn FileSystem>>,
    /// What recovery changed, for the first receipt.
    recovered: Vec<Mark>,
    /// Each with whether an earlier run may have published it already.
    due: Vec<(FileRecord, bool)>,
    durable_folders: DurableFolders,
    is_holding: bool,
}

impl Roller {
    /// Cuts the sink's open files back to their records. They are published after the first commit.
    pub fn recover(layout: Option<Arc<Layout>>, context: &SinkContext) -> Result<Self> {
        let (file_systems, recovered, due, durable_folders) = Default::default();
        let mut roller = Self {
            context: context.clone(),
            writer: None,
            file_systems,
            recovered,
            due,
            durable_folders,
            is_holding: false,
        };
        if let Some(layout) = layout {
            let waits = || format!("cannot write to {}{}", layout.target.url(), layout.fixed_folder());
            let files = layout.target.connect(context).with_context(waits)?;
            roller.file_systems.insert(layout.target.url().to_owned(), files);
            roller.recovered.extend(layout.target.stored(&context.name));
            let last = LastCounter::load(&context.store, &LastCounter::key(&context.name))?;
            roller.writer = Some((Buckets::new(layout.clone(), context, last.map_or(0, |last| last.0)), layout));
        }
        let mut records = FileRecord::load_all(&context.store, &context.name)?;
        for url in records.iter().map(|record| record.url.clone()).collect::<BTreeSet<_>>() {
            roller.reach(url, &mut records)?;
        }
        roller.cut_back(records)?;
        Ok(roller)
    }

    /// Connects to `url`. If that fails and its files hold no committed event, they are left for a later start.
    fn reach(&mut self, url: String, records: &mut Vec<FileRecord>) -> Result<()> {
        if self.file_systems.contains_key(&url) {
            return Ok(());
        }
        match Target::of_url(&url, &self.context)?.connect(&self.context) {
            Ok(files) => _ = self.file_systems.insert(url, files),
            Err(error) if records.iter().all(|record| record.url != url || record.is_blank()) => {
                self.context.reporter.warn("leftover", format_args!("{error:#}. In-use files may be left there"));
                records.retain(|record| record.url != url);
            }
            Err(error) => return Err(error.context("files that an earlier config began are not yet published")),
        }
        Ok(())
    }

    fn cut_back(&mut self, records: Vec<FileRecord>) -> Result<()> {
        let mut jobs: Vec<_> = records.into_iter().map(|record| (record.is_due, record, None)).collect();
        let (file_systems, reporter) = (&self.file_systems, &self.context.reporter);
        let is_refusal = |error: &io::Error| error.kind() == ErrorKind::PermissionDenied;
        for_each(jobs.iter_mut().collect(), self.threads(RECOVERY_OVERLAP_FACTOR), |(_, record, has_events)| {
            match record.recover(&*file_systems[&record.url], reporter) {
                // It must not keep the sink from a folder that it may write.
                Err(error) if record.is_blank() && error.downcast_ref().is_some_and(is_refusal) => {
                    reporter.warn("leftover", format_args!("{error:#}. It is tried again at the next start"));
                }
                recovered => *has_events = Some(recovered?),
            }
            Ok(())
        })?;
        let mut emptied = BTreeSet::new();
        for (was_due, record, has_events) in jobs {
            if has_events == Some(true) {
                self.recovered.push(record.stored(&self.context.name));
                self.due.push((record, was_due));
            } else if has_events == Some(false) {
                self.recovered.push(record.removed(&self.context.name));
                emptied.insert((record.url.clone(), record.folder().to_owned()));
            }
        }
        self.sync_folders(emptied)
    }

    fn threads(&self, factor: usize) -> usize {
        let overlap = self.file_systems.values().map(|files| files.overlap()).max();
        overlap.filter(|_| self.context.system.has_threads).map_or(1, |overlap| factor * overlap)
    }

    fn sync_folders(&self, folders: BTreeSet<(String, PathBuf)>) -> Result<()> {
        let file_systems = &self.file_systems;
        for_each(folders.into_iter().collect(), self.threads(1), |(url, folder)| {
            match file_systems[&url].sync_folder(&folder) {
                Err(error) if is_absent(&error) => Ok(()),
                synced => synced.with_context(|| format!("cannot sync the folder {folder:?} of {url}")),
            }
        })
    }

    /// Writes the files that have staged events or have ended, and returns their records.
    fn write(&mut self, events: &[Slice]) -> Result<Vec<Mark>> {
        let (threads, context) = (self.threads(1), &self.context);
        let Some((buckets, layout)) = &mut self.writer else { return Ok(Vec::new()) };
        let shared: Option<Arc<[Slice]>> = (threads > 1 && !layout.format.is_verbatim()).then(|| events.into());
        let (mut changed, mut new_names) = (Vec::new(), BTreeSet::new());
        for (file, has_ended) in buckets.changed_files() {
            file.record.is_due = has_ended;
            if !file.is_created() {
                new_names.insert((file.record.url.clone(), file.record.folder().to_owned()));
            }
            shared.iter().for_each(|events| file.encode_on(&context.workers, events));
            changed.push(file);
        }
        let files = &*self.file_systems[layout.target.url()];
        for_each(changed.iter_mut().collect(), threads, |file| file.write(files, events))?;
        let receipt = changed.iter().map(|file| file.record.stored(&context.name)).collect();
        self.is_holding |= changed.iter().any(|file| file.is_unsynced);
        self.due.extend(buckets.take_ended().map(|record| (record, false)));
        // A record that says "due" of a name that a power cut took away would pass for a published file.
        self.durable_folders
            .ensure(files, new_names.iter().map(|(_, folder)| folder.as_path()), context.system.clock.now_ms())
            .with_context(|| format!("cannot sync the way to {}{}", layout.target.url(), layout.fixed_folder()))?;
        self.sync_folders(new_names)?;
        Ok(receipt)
    }
}

impl Sink for Roller {
    fn stage(&mut self, events: &[Slice]) -> Result<Staged> {
        let (buckets, _) = self.writer.as_mut().context("the sink is no longer in the config")?;
        let mut staged = buckets.stage(events)?;
        let new_files = buckets.changed_files().filter(|(file, _)| !file.is_created());
        staged.intent = new_files.map(|(file, _)| file.record.stored(&self.context.name)).collect();
        if !staged.intent.is_empty() {
            staged.intent.push(LastCounter(buckets.last_counter).mark(LastCounter::key(&self.context.name)));
        }
        Ok(staged)
    }

    fn persist(&mut self, parcel: &Parcel) -> Result<Vec<Mark>> {
        let mut receipt = std::mem::take(&mut self.recovered);
        receipt.extend(self.write(parcel.events)?);
        if self.is_holding
            && let Some((buckets, _)) = &mut self.writer
        {
            if !std::mem::replace(&mut buckets.stops_at_roll, true) {
                self.context.reporter.info("open files cannot be synced here, so events commit when their files roll");
            }
            // A file that has ended is published only after a commit, and for that these must end too.
            if !self.due.is_empty() {
                buckets.end_unsynced();
                receipt.extend(self.write(&[])?);
                self.is_holding = false;
            }
        }
        Ok(receipt)
    }

    fn for_partition(&self, number: u64, count: u64) -> Option<PartitionFiles> {
        PartitionFiles::new(self, number, count)
    }

    fn is_holding(&self) -> bool {
        self.is_holding
    }

    fn publish(&mut self) -> Result<Vec<Mark>> {
        let mut due = std::mem::take(&mut self.due);
        // The files of one bucket are published in their order.
        let mut buckets = BTreeMap::<_, Vec<_>>::new();
        for file in &mut due {
            buckets.entry((file.0.folder.clone(), file.0.stem.clone())).or_default().push(file);
        }
        let (file_systems, reporter) = (&self.file_systems, &self.context.reporter);
        for_each(buckets.into_values().collect(), self.threads(1), |files| {
            for (record, may_be_published) in files {
                if !record.publish(&*file_systems[&record.url])? && !*may_be_published {
                    reporter.count(Count::DamagedFiles, 1);
                    let url = record.in_use_url();
                    reporter.error("loss", format_args!("{url} is gone: another program took it before it was whole"));
                }
                failpoint("files.after_rename");
            }
            Ok(())
        })?;
        self.sync_folders(due.iter().map(|(record, _)| (record.url.clone(), record.folder().to_owned())).collect())?;
        Ok(due.iter().map(|(record, _)| record.removed(&self.context.name)).collect())
    }

    fn roll(&mut self, everything: bool) -> Duration {
        self.writer.as_mut().map_or(Duration::MAX, |(buckets, _)| buckets.roll(everything))
    }
}
