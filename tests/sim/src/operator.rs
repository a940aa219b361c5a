//! What people do to a pipeline and its servers, while it runs and while it is down.

use std::sync::atomic::Ordering::Relaxed;

use tailrace_core::OnTableError;
use tailrace_core::start::{self, Footing, Gaps};
use tailrace_model::{Result, TableName};
use tailrace_state::{Checkpoint, Intent};

use crate::check::topic_of;
use crate::data::{is_related, may_lack_key};
use crate::ports::Shared;
use crate::requests::Requests;
use crate::setup::{History, Setup};
use crate::sled::Sled;
use crate::world::World;

pub struct Operator {
    world: Shared<World>,
    pub requests: Requests,
}

impl Operator {
    pub fn new(world: &Shared<World>, setup: &Setup) -> Self {
        Self { world: world.clone(), requests: Requests::new(world, setup.sink.is_exact) }
    }

    pub fn meddle(&mut self, setup: &Setup) {
        let shared = self.world.clone();
        let mut guard = shared.borrow_mut();
        let world = &mut *guard;
        let Some(table) = world.workload.free_table(&world.mysql, &mut world.rng) else { return };
        if !world.committed.captured().any(|name| *name == table) || !setup.settings.filter.captures(&table) {
            return;
        }
        if setup.history != History::Whole {
            if setup.history == History::Trimmed && world.strikes("retention trims a topic", 4) {
                world.kafka.trim(&topic_of(&table));
            }
        } else if !is_related(&table) && world.strikes("a row is changed with the binlog off", 2) {
            let kind = world.rng.u8(..3);
            if let Some(change) = world.workload.change(world.mysql.latest(), &table, kind, &mut world.rng) {
                world.mysql.change_unlogged(&change);
                world.consumer.excuse(&table);
            }
        } else if !self.requests.has_repair() && world.rng.u8(..100) == 0 {
            drop(guard);
            self.requests.ask_for_repair(vec![table]);
        } else if !self.requests.has_snapshot() && world.rng.u16(..400) == 0 {
            // A repeated read takes nothing back.
            if may_lack_key(&table)
                || setup.settings.on_table_error == OnTableError::SetAside
                || world.committed.aside.contains_key(&table)
            {
                world.consumer.excuse(&table);
            }
            world.consumer.requested.insert(table.clone());
            drop(guard);
            self.requests.ask_for_snapshot(table);
        }
    }

    pub fn stop_faults(&self, setup: &mut Setup) {
        tracing::debug!("the faults stop");
        setup.settings.filter.exclude_tables.clone_from(&setup.left_out);
        let world = &mut *self.world.borrow_mut();
        world.fault_rate = 0;
        world.write_rate = world.write_rate.min(40);
        world.workload.ddl_rate = 0;
        world.signals.failpoints_left.store(0, Relaxed);
        let time = world.unix_micros();
        world.workload.clean_up(&mut world.mysql, time);
    }

    /// Every table that may rightly differ gets a repair. All others must be equal without one.
    pub fn stop_writers(&mut self, setup: &Setup) {
        tracing::debug!("the writers stop");
        let mut world = self.world.borrow_mut();
        let time = world.unix_micros();
        let World { workload, mysql, write_rate, consumer, committed, sled, .. } = &mut *world;
        *write_rate = 0;
        workload.clean_up(mysql, time);
        mysql.settle();
        let local =
            sled.load().ok().and_then(|records| Checkpoint::from_records(&records).ok()?).unwrap_or_default();
        let may_differ = |table: &&TableName| {
            consumer.excused.contains_key(table)
                || setup.settings.on_table_error == OnTableError::SetAside
                    && (!setup.sink.is_exact || committed.aside.contains_key(table))
                || local.aside.contains_key(table)
                || !setup.sink.is_exact && may_lack_key(table)
        };
        let tables =
            mysql.latest().catalog.captured(&setup.settings.filter).filter(may_differ).cloned().collect();
        drop(world);
        self.requests.ask_for_repair(tables);
    }

    pub fn between_attempts(&self) {
        let world = &mut *self.world.borrow_mut();
        world.mysql.servers.iter_mut().for_each(|server| server.is_down = false);
        world.mysql.servers[0].is_down = world.mysql.has_gtids && world.strikes("the primary is down", 30);
        if world.strikes("a crash is armed", 40) {
            world.signals.failpoints_left.store(world.rng.u64(1..12), Relaxed);
        }
        // Retention takes only files that the checkpoint has passed.
        if let Some(resume) = &world.committed.head.resume
            && world.rng.u8(..4) == 0
        {
            let needed = world
                .mysql
                .first_needed(world.mysql.passed(resume))
                .min(world.workload.oldest_prepare().unwrap_or(usize::MAX));
            for at in 0..world.mysql.servers.len() {
                world.mysql.purge(at, needed.saturating_sub(1));
            }
        }
    }

    /// What can happen while no process runs.
    pub fn while_down(&mut self, setup: &mut Setup) {
        let shared = self.world.clone();
        let world = &mut *shared.borrow_mut();
        world.is_dead = false;
        let loses_synced = setup.sink.is_exact && world.strikes("sled opens at an older state", 30);
        world.sled.crash(loses_synced, &mut world.rng);
        if !setup.sink.is_exact {
            return;
        }
        world.fence();
        if world.committed.head.resume.is_none() {
            return;
        }
        if world.strikes("the state folder is lost", 20) {
            world.sled = Sled::default();
        }
        world.sled.is_damaged |= world.strikes("sled is damaged", 20);
        let Some(table) = world.rng.choice(world.mysql.latest().catalog.tables.keys()).cloned() else {
            return;
        };
        if setup.history == History::Whole
            && world.strikes("the config leaves a table out, or takes it in again", 40)
        {
            let excluded = &mut setup.settings.filter.exclude_tables;
            if *excluded == setup.left_out {
                excluded.push(table.to_string());
            } else {
                excluded.clone_from(&setup.left_out);
            }
        } else if world.strikes("a topic is deleted", 10) {
            world.kafka.delete(&topic_of(&table));
            world.consumer.forget(&table);
        } else if setup.history == History::Whole
            && !may_lack_key(&table)
            && world.strikes("a topic gains a partition, which is adopted", 10)
        {
            world.kafka.grow(&topic_of(&table));
            let mut checkpoint = world.committed.clone();
            checkpoint.head.intent = Some(Intent { uses_new_partitions: true, ..Intent::default() });
            replace(world, checkpoint);
        } else if world.workload.oldest_prepare().is_none() && world.strikes("the whole binlog is purged", 10)
        {
            world.mysql.settle();
            for at in 0..world.mysql.servers.len() {
                world.mysql.rotate(at);
                world.mysql.purge(at, usize::MAX);
            }
        }
    }

    /// What `verify --repair` does after a gap in the binlog.
    pub fn pass_gap(&self, setup: &Setup) -> Result<()> {
        let fault_rate = std::mem::take(&mut self.world.borrow_mut().fault_rate);
        self.between_attempts();
        let mut checkpoint = setup.recover()?.checkpoint.unwrap_or_default();
        let (mut source, footing) = setup.choose_host(&checkpoint, Gaps::Any)?;
        if let Footing::Gap(_) = footing {
            start::pass_gap(&mut source, &mut checkpoint)?;
            replace(&mut self.world.borrow_mut(), checkpoint);
        }
        self.world.borrow_mut().fault_rate = fault_rate;
        Ok(())
    }
}

/// What `CheckpointStore::replace` does.
fn replace(world: &mut World, mut checkpoint: Checkpoint) {
    checkpoint.head.sequence += 1;
    world.kafka.records = checkpoint.to_records();
    world.sled = Sled::holding(world.kafka.records.clone());
    world.committed = checkpoint;
}
