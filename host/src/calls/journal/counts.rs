//! Counts of calls: all of them, and those of each namespace.

use std::collections::BTreeMap;

use crate::calls::{CallFilter, MethodCount, Outcome, Point};

const MAX_NAMESPACES: usize = 1024;

/// What a call is counted under.
#[derive(Clone, Copy)]
pub(super) struct Method<'a> {
    pub driver: &'a str,
    pub point: Point,
    pub name: &'a str,
}

/// A row for each driver and method.
#[derive(Default, Clone)]
pub(super) struct Table(Vec<MethodCount>);

impl Table {
    pub fn arrived(&mut self, method: Method) {
        let row = self.row(method);
        row.calls += 1;
        row.in_flight += 1;
    }

    /// Moves a call that has [arrived](Self::arrived) to its outcome, if it has one yet.
    pub fn ended(&mut self, method: Method, outcome: Outcome) {
        let row = self.row(method);
        match outcome {
            Outcome::InFlight | Outcome::Held => return,
            Outcome::Ok => row.ok += 1,
            Outcome::Error => row.errors += 1,
            Outcome::Abandoned => row.abandoned += 1,
        }
        row.in_flight -= 1;
    }

    /// The rows of the filter's driver, point and method, in order.
    pub fn rows(mut self, filter: &CallFilter) -> Vec<MethodCount> {
        self.0
            .retain(|row| filter.matches_method(&row.driver, row.point, &row.method));
        self.0
            .sort_by(|a, b| (&a.driver, a.point).cmp(&(&b.driver, b.point)));
        self.0
    }

    fn keep_only_in_flight(&mut self) {
        self.0.retain(|row| row.in_flight > 0);
        for row in &mut self.0 {
            (row.calls, row.ok, row.errors, row.abandoned) = (row.in_flight, 0, 0, 0);
        }
    }

    fn row(&mut self, method: Method) -> &mut MethodCount {
        let is_its_row =
            |row: &MethodCount| row.method == method.name && row.driver == method.driver;
        let position = self.0.iter().position(is_its_row).unwrap_or_else(|| {
            self.0.reserve_exact(1);
            self.0.push(MethodCount {
                driver: method.driver.to_owned(),
                point: method.point,
                method: method.name.to_owned(),
                calls: 0,
                ok: 0,
                errors: 0,
                abandoned: 0,
                in_flight: 0,
            });
            self.0.len() - 1
        });
        &mut self.0[position]
    }
}

#[derive(Default)]
pub(super) struct Counts {
    all: Table,
    by_namespace: BTreeMap<String, Table>,
    /// Whether a namespace came when there was no room for it.
    lacks_namespaces: bool,
}

impl Counts {
    /// Counts a call once for each of its namespaces, and gives those that it was counted for.
    pub fn arrived(&mut self, method: Method, mut namespaces: Vec<String>) -> Vec<String> {
        self.all.arrived(method);
        namespaces.sort_unstable();
        namespaces.dedup();
        namespaces.retain(|namespace| {
            let has_room = self.by_namespace.len() < MAX_NAMESPACES
                || self.by_namespace.contains_key(namespace);
            match has_room {
                true => self
                    .by_namespace
                    .entry(namespace.clone())
                    .or_default()
                    .arrived(method),
                false => self.lacks_namespaces = true,
            }
            has_room
        });
        namespaces
    }

    /// `namespaces` are those that [`Self::arrived`] gave, each with how the call went for it.
    pub fn ended<'a>(
        &mut self,
        method: Method,
        outcome: Outcome,
        namespaces: impl Iterator<Item = (&'a str, Outcome)>,
    ) {
        self.all.ended(method, outcome);
        for (namespace, outcome) in namespaces {
            if let Some(table) = self.by_namespace.get_mut(namespace) {
                table.ended(method, outcome);
            }
        }
    }

    /// The table that answers the filter, if one is kept for it.
    pub fn kept_for(&self, filter: &CallFilter) -> Option<Table> {
        if filter.needs_each_call() {
            return None;
        }
        match &filter.namespace {
            None => Some(self.all.clone()),
            Some(namespace) => {
                let table = self.by_namespace.get(namespace).cloned();
                table.or((!self.lacks_namespaces).then(Table::default))
            }
        }
    }

    pub fn reset(&mut self) {
        self.all.keep_only_in_flight();
        self.by_namespace.retain(|_, table| {
            table.keep_only_in_flight();
            !table.0.is_empty()
        });
        self.lacks_namespaces = false;
    }
}
