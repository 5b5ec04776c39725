//! The channels and tasks that run, and how they are brought in line with a plan.
//!
//! A task whose keys have changed is told to end, and its successor starts once it has. Nothing here waits for that,
//! so a task that is slow to end holds up no other.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::claim::Claim;
use super::plan::{PlannedSink, PlannedSource};
use super::rejects::RejectLog;
use super::sink_task::SinkTask;
use super::source_task::SourceTask;
use super::task::{Order, Site, TaskThread};
use super::{AgentPlan, Handle};
use crate::channel::{Channel, Take, flume_backlog};
use crate::event::Mark;
use crate::monitor::{Reporter, Role};
use crate::sink::{self, ClaimTag, Recovery};

/// Shared among the file channels, for events that a sink is about to take.
const CACHE_BYTES: u64 = 20 << 20;

/// Fields are dropped in this order.
pub struct Crew {
    pub sources: Vec<(Post<PlannedSource>, TaskThread<SourceTask>)>,
    /// Sources that a reload has stopped, and whose cursors still wait for the sinks of their memory channels.
    lingering: Vec<(Post<PlannedSource>, SourceTask)>,
    pub sinks: Vec<(Post<PlannedSink>, TaskThread<SinkTask>)>,
    /// Claimed events, by the name of a sink that is not running yet.
    doubts: BTreeMap<String, (ClaimTag, Take)>,
    pub channels: Vec<Arc<Channel>>,
    plan: Arc<AgentPlan>,
    is_draining: bool,
    handle: Handle,
    pub site: Site,
}

/// What a task was started as.
pub struct Post<P> {
    planned: Arc<P>,
    kind: String,
    /// `None` for a sink that only publishes what an earlier config left.
    version: Option<u64>,
    is_retiring: bool,
}

impl Crew {
    /// Starts channels, then sinks, then sources. If any source cannot open, nothing starts.
    pub fn start(
        plan: Arc<AgentPlan>,
        site: Site,
        handle: Handle,
        is_draining: bool,
        before_running: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let (sources, lingering, sinks, doubts, channels) = Default::default();
        let mut crew = Self { sources, lingering, sinks, doubts, channels, plan, is_draining, handle, site };
        crew.update_channels();
        let store = crew.site.ledger.store().clone();
        let mut stranded = store.queues().into_iter().filter(|(_, backlog)| !backlog.is_empty());
        if let Some((name, backlog)) = stranded.find(|(name, _)| crew.channel(name).is_none()) {
            bail!(
                "the store in {} holds {} events for the channel `{name}`, which the config does not declare. \
                 Declare it again, with a sink, until it is empty; or give them up with `millrace channel purge`",
                crew.site.folder.display(),
                backlog.count()
            );
        }
        for (sink, claim) in Claim::load_all(&store)? {
            match crew.channel(&claim.channel) {
                Some(channel) => _ = crew.doubts.insert(sink, (claim.tag, channel.take_numbered(&claim.events())?)),
                None => crew.site.ledger.record([Claim::ended(&sink)])?,
            }
        }
        let mut opened = Vec::new();
        for planned in &crew.plan.sources {
            let mut task = crew.source_task(planned);
            task.open().with_context(|| format!("source {}", planned.name))?;
            opened.push((planned.clone(), task));
        }
        before_running()?;
        crew.recover_former_rejects();
        crew.start_sinks(true)?;
        opened.into_iter().try_for_each(|(planned, task)| crew.start_source(planned, task))?;
        Ok(crew)
    }

    /// Tells each task that `plan` does not have, as it is, to end. Returns their labels.
    pub fn adopt(&mut self, plan: Arc<AgentPlan>) -> Vec<String> {
        let mut changed = Vec::new();
        for (post, thread) in self.sources.iter_mut().filter(|(post, _)| !post.is_retiring) {
            let successor = plan.sources.iter().find(|source| source.name == post.planned.name);
            post.is_retiring = successor.map(|source| plan.source_version(source)) != post.version;
            if post.is_retiring {
                changed.push(format!("source {}", post.planned.name));
                thread.order(Order::Stop);
            }
        }
        for (post, _) in self.sinks.iter_mut().filter(|(post, _)| !post.is_retiring) {
            let successor = plan.sinks.iter().find(|sink| sink.name == post.planned.name);
            // A former sink hands its files to a new one of its name, if that writes files.
            let successor = successor.filter(|sink| post.version.is_some() || sink.plan.recovery == Recovery::Cut);
            post.is_retiring = successor.map(|sink| plan.sink_version(sink)) != post.version;
            changed.extend(post.is_retiring.then(|| format!("sink {}", post.planned.name)));
        }
        self.plan = plan;
        changed
    }

    /// Goes as far towards the plan as it can now. Returns whether to call again soon, with no wake.
    pub fn reconcile(&mut self) -> Result<bool> {
        self.reap_sources();
        let has_reaped = self.reap_sinks();
        self.update_channels();
        self.start_sinks(has_reaped)?;
        for planned in self.plan.sources.clone() {
            if self.may_start(&planned) {
                let task = self.source_task(&planned);
                self.start_source(planned, task)?;
            }
        }
        Ok(!self.lingering.is_empty())
    }

    fn channel(&self, name: &str) -> Option<Arc<Channel>> {
        self.channels.iter().find(|channel| channel.name() == name).cloned()
    }

    fn source_posts(&self) -> impl Iterator<Item = &Post<PlannedSource>> {
        self.sources.iter().map(|(post, _)| post).chain(self.lingering.iter().map(|(post, _)| post))
    }

    fn feeders(&self, channel: &str) -> impl Iterator<Item = &Post<PlannedSource>> {
        self.source_posts().filter(move |post| post.planned.channels.iter().any(|name| name == channel))
    }

    fn update_channels(&mut self) {
        let store = self.site.ledger.store();
        for planned in &self.plan.channels {
            if let Some(channel) = self.channel(&planned.name) {
                // A source that commits its cursors at once must have ended before its channel leaves the disk.
                let leaves_disk = channel.plan().is_durable && !planned.plan.is_durable;
                if !leaves_disk || self.feeders(&planned.name).all(|post| !post.is_retiring) {
                    channel.change_plan(&planned.plan);
                }
                continue;
            }
            let reporter = self.handle.reporter("channel", &planned.name);
            flume_backlog(&planned.plan, store).inspect(|warning| reporter.warn("flume", warning));
            let stored = store.queues().into_iter().find(|(name, _)| **name == planned.name);
            let backlog = stored.map(|(_, backlog)| backlog).unwrap_or_default();
            if !backlog.is_empty() {
                reporter.info(format_args!("holds {} events from before", backlog.count()));
            }
            let cache_bytes = CACHE_BYTES / self.plan.channels.len() as u64;
            self.channels.push(Channel::new(&planned.name, planned.plan.clone(), store.clone(), backlog, cache_bytes));
        }
        let mut channels = std::mem::take(&mut self.channels);
        channels.retain(|channel| self.is_needed(channel));
        self.channels = channels;
        self.handle.show(|view| view.channels = self.channels.iter().map(Arc::downgrade).collect());
    }

    fn is_needed(&self, channel: &Channel) -> bool {
        let name = channel.name();
        let is_in_use = self.plan.has_channel(name)
            || self.feeders(name).next().is_some()
            || self.sinks.iter().any(|(post, _)| post.planned.channel == name);
        if !is_in_use && channel.size() > 0 {
            let message =
                format!("is gone from the config, and holds {} events. Declare it again, with a sink", channel.size());
            self.handle.reporter("channel", name).error("stranded", message);
        }
        is_in_use || channel.size() > 0
    }

    fn source_task(&self, planned: &Arc<PlannedSource>) -> SourceTask {
        let channels = planned.channels.iter().filter_map(|name| self.channel(name)).collect();
        let (holds_cursors, reporter) =
            (self.plan.holds_cursors(planned), self.handle.reporter("source", &planned.name));
        SourceTask::new(planned.clone(), channels, holds_cursors, self.is_draining, self.site.clone(), reporter)
    }

    /// A source of the same type that is on its way out may be this one under another name.
    fn may_start(&self, planned: &PlannedSource) -> bool {
        let kind = self.plan.kind_of(Role::Source, &planned.name);
        let is_in_the_way =
            |post: &Post<PlannedSource>| post.planned.name == planned.name || (post.is_retiring && post.kind == kind);
        !self.source_posts().any(is_in_the_way)
    }

    fn start_source(&mut self, planned: Arc<PlannedSource>, task: SourceTask) -> Result<()> {
        let (waker, reporter) = (task.context().waker.clone(), task.context().reporter.clone());
        let order = if self.is_draining { Order::Drain } else { Order::Run };
        let thread = TaskThread::spawn(task, order, waker, reporter, self.handle.waker().clone(), &self.site.system)?;
        let (kind, version) =
            (self.plan.kind_of(Role::Source, &planned.name).into(), self.plan.source_version(&planned));
        self.sources.push((Post { planned, kind, version: Some(version), is_retiring: false }, thread));
        Ok(())
    }

    fn reap_sources(&mut self) {
        let ended = self.sources.extract_if(.., |(post, thread)| post.is_retiring && thread.has_ended());
        self.lingering.extend(ended.filter_map(|(post, thread)| Some((post, thread.into_task()?))));
        for (_, task) in self.lingering.extract_if(.., |(_, task)| !task.awaits_sinks()) {
            // If this fails the store has failed, which the supervisor sees.
            _ = self.site.ledger.record(task.finish());
        }
    }

    /// Returns whether any sink has ended.
    fn reap_sinks(&mut self) -> bool {
        for (post, thread) in self.sinks.iter().filter(|(post, _)| post.is_retiring) {
            let channel = &post.planned.channel;
            if post.version.is_none() || self.plan.has_channel(channel) {
                thread.order(Order::Quit);
            } else if self.feeders(channel).next().is_none() {
                // Its channel goes too, and so is emptied first.
                thread.order(Order::Drain);
            }
        }
        let is_over = |(post, thread): &mut (Post<_>, TaskThread<_>)| {
            (post.is_retiring || post.version.is_none()) && thread.has_ended()
        };
        let mut has_reaped = false;
        for (post, thread) in self.sinks.extract_if(.., is_over) {
            has_reaped |= post.is_retiring;
            self.doubts.extend(
                thread.into_task().and_then(SinkTask::into_doubt).map(|doubt| (post.planned.name.clone(), doubt)),
            );
        }
        has_reaped
    }

    fn start_sinks(&mut self, seeks_orphans: bool) -> Result<()> {
        let plan = self.plan.clone();
        let has_heir = |name: &str, take: &Take| {
            plan.sinks.iter().any(|sink| {
                sink.name == name && sink.plan.recovery == Recovery::Ask && sink.channel == take.channel_name()
            })
        };
        for (sink, (_, take)) in self.doubts.extract_if(.., |name, (_, take)| !has_heir(name, take)) {
            let events: usize = take.slices().iter().map(|slice| slice.events.len()).sum();
            tracing::warn!("sink {sink} was changed with {events} events in flight. They may now arrive twice");
            self.site.ledger.record([Claim::ended(&sink)])?;
        }
        for planned in &plan.sinks {
            let is_in_the_way = |(post, _): &(Post<PlannedSink>, _)| {
                post.planned.name == planned.name && (post.version.is_some() || post.is_retiring)
            };
            if !self.sinks.iter().any(is_in_the_way) {
                self.start_sink(planned.clone(), Some(plan.sink_version(planned)))?;
            }
        }
        if seeks_orphans {
            let is_owned = |name: &str| {
                let running = self.sinks.iter().map(|(post, _)| &post.planned);
                running.chain(&plan.sinks).any(|sink| sink.name == name && sink.plan.recovery == Recovery::Cut)
            };
            for (name, plan) in sink::orphans(self.site.ledger.store(), is_owned)? {
                self.start_sink(Arc::new(PlannedSink { name, plan, channel: String::new(), group: None }), None)?;
            }
        }
        Ok(())
    }

    fn start_sink(&mut self, planned: Arc<PlannedSink>, version: Option<u64>) -> Result<()> {
        let reporter = self.handle.reporter(if version.is_some() { "sink" } else { "former sink" }, &planned.name);
        let mut task =
            SinkTask::new(planned.clone(), self.channel(&planned.channel), self.site.clone(), reporter.clone());
        task.inherit_doubt(version.and_then(|_| self.doubts.remove(&planned.name)));
        let waker = task.waker().clone();
        let thread =
            TaskThread::spawn(task, Order::Run, waker, reporter, self.handle.waker().clone(), &self.site.system)?;
        self.sinks.push((Post { planned, kind: String::new(), version, is_retiring: false }, thread));
        Ok(())
    }

    /// Cuts back the reject files of components that are gone from the config. None of those may be able to commit.
    pub fn recover_former_rejects(&self) {
        let (Site { folder, system, ledger, .. }, parts) = (&self.site, self.plan.parts());
        let is_former =
            |label: &String| !parts.iter().any(|(role, name, _)| *label == format!("{} {name}", role.name()));
        let recover = |label| RejectLog::recover(folder, system, ledger.store(), &Reporter::new(label)).map(drop);
        let labels = RejectLog::labels(ledger.store());
        if let Err(error) = labels.and_then(|labels| labels.into_iter().filter(is_former).try_for_each(recover)) {
            tracing::warn!("{error:#}. A reject file may end with events that were not set aside after all");
        }
    }

    pub fn release_kafka_readers(&self) -> bool {
        let running = self.sources.iter().filter(|(_, thread)| !thread.has_ended());
        super::kafka_channel::release_readers(&self.channels, &Vec::from_iter(running.map(|(post, _)| &*post.planned)))
    }

    /// Lets go of the tasks. Returns the cursors that may be stored only with what the memory channels still hold.
    pub fn disband(&mut self) -> Vec<Mark> {
        self.sinks.drain(..).for_each(|(_, sink)| _ = sink.into_task());
        let ended = self.sources.drain(..).filter_map(|(_, thread)| thread.into_task());
        self.lingering.drain(..).map(|(_, task)| task).chain(ended).flat_map(SourceTask::finish).collect()
    }
}
