//! The successor's side of a take-over: its connection to the `serve` that currently runs the server.

use std::collections::HashSet;

use anyhow::{Result, bail};

use crate::adapters::serve_socket::{self, ControlConnection, ExportDescription, Message};
use crate::crash;
use crate::host::Host;
use crate::problem::Problem;
use crate::serve::config::Config;
use crate::serve::daemons::ports;
use crate::serve::state::Record;

pub struct Predecessor {
    /// The predecessor resumes serving if this closes before it receives [`Message::Serving`].
    connection: ControlConnection,
    /// `None` if it did not answer. Any export may then work under it.
    working_exports: Option<HashSet<String>>,
}

impl Predecessor {
    /// Finds the running `serve`, or returns `None`. Fails if a take-over would break an export, or needs a port that
    /// is taken.
    pub fn find(
        host: &Host,
        config: &Config,
        record: &Record,
        own_exports: &[ExportDescription],
    ) -> Result<Option<Self>> {
        let recorded = record.socket.clone().filter(|socket| ControlConnection::to(socket).is_some());
        if recorded.is_some() {
            ports::ensure_free_for_take_over(host, config, &record.held_ports)?;
        }
        // A predecessor whose state folder is full could not write its record, so also ask every control socket.
        let is_owner =
            |socket: &String| ControlConnection::to(socket).is_some_and(|it| it.describe().is_ok_and(|it| it.is_owner));
        let Some(socket) = recorded.or_else(|| serve_socket::socket_names(host).ok()?.into_iter().find(is_owner))
        else {
            return Ok(None);
        };
        let working_exports = working_exports(&socket);
        let Some(connection) = ControlConnection::to(&socket) else { return Ok(None) };
        let predecessor = Self { connection, working_exports };
        predecessor.ensure_no_export_breaks(own_exports)?;
        Ok(Some(predecessor))
    }

    pub fn ask_to_hand_over(&mut self) {
        tracing::info!("asking the serve that runs here to hand over");
        crash::point();
        self.connection.send(Message::HandOver);
        crash::point();
    }

    pub fn ensure_no_export_breaks(&self, own_exports: &[ExportDescription]) -> Result<()> {
        let works_there = |export: &&ExportDescription| {
            self.working_exports.as_ref().is_none_or(|paths| paths.contains(&export.path))
        };
        if let Some(export) = own_exports.iter().filter(|export| !export.works()).find(works_there) {
            let reason = export.reason.as_deref().unwrap_or_default();
            bail!(Problem::new(
                format!(
                    "the serve that runs here goes on, since {} works under it and would not under this one",
                    export.path
                ),
                format!("Here, {reason}")
            ));
        }
        Ok(())
    }

    pub fn has_hung_up(&mut self) -> bool {
        loop {
            match self.connection.receive() {
                Ok(Some(_)) => {}
                received => return received.is_err(),
            }
        }
    }

    pub fn report_a_step(&mut self) {
        self.connection.send(Message::StepDone);
    }

    pub fn retire(mut self) {
        self.connection.send(Message::Serving);
        crash::point();
    }
}

fn working_exports(socket: &str) -> Option<HashSet<String>> {
    let description = ControlConnection::to(socket)?.describe().ok()?;
    Some(description.exports.into_iter().filter(ExportDescription::works).map(|export| export.path).collect())
}
