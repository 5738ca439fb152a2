// SPDX-License-Identifier: GPL-2.0

//! A traffic generator in place of LNet, so that the driver can run where there is no Lustre.
//!
//! `Documentation/generator.md` describes its debugfs files.

mod command;
mod job;
mod run;
mod traffic;

use core::{fmt, net::Ipv4Addr};

use driver::{config, Driver, Ni, StartedNi};
use proto::{options::NetTunables, Cause, Nid};
use sys::{log, new_mutex, prelude::*, Mutex};

use crate::{
    os::{debugfs::File, net::Namespace},
    service::Service,
};
use command::{Command, Orders};
use run::Ledger;
use traffic::Generator;

pub(crate) struct Module {
    service: Service<Generator>,
}

impl sys::Module for Module {
    fn init() -> Result<Self> {
        let mut service = Service::new(c"o2ib_loadgen")?;
        let ledger = Arc::new(Ledger::new()?)?;
        let driver = service.driver.clone();
        service.folder.add(c"result", 0o400, ledger.clone())?;
        let control = Control { started: new_mutex!(None)?, driver, ledger };
        service.folder.add(c"control", 0o200, control)?;
        Ok(Self { service })
    }

    fn exit(self) {
        self.service.shutdown();
    }
}

struct Control {
    started: Mutex<Option<StartedNi<Generator>>>,
    driver: Driver<Generator>,
    ledger: Arc<Ledger>,
}

impl Control {
    fn up(&self, address: Ipv4Addr) -> Result {
        let mut started = self.started.lock();
        if started.is_some() {
            log::always!(Error, "already up; write 'down' first");
            return Err(EEXIST);
        }
        let tunables = config::resolve_tunables::<Generator>(NetTunables::UNSET, None)?;
        let generator = Generator { tunables, ledger: self.ledger.clone() };
        *started = Some(self.driver.start(
            generator,
            Namespace::current()?,
            Nid::o2ib(0, address),
            &"its interface",
        )?);
        Ok(())
    }

    fn down(&self) {
        let mut started = self.started.lock();
        started.take().into_iter().for_each(StartedNi::shutdown);
    }

    fn run(&self, orders: &Orders) -> Result {
        let (ni, peer) = (self.ni()?, Nid::o2ib(0, orders.peer));
        self.ledger.run(orders, config::timeout::<Generator>, |job| {
            traffic::start(&ni, peer, orders.task, job)
        })
    }

    fn ni(&self) -> Result<Ni<Generator>> {
        self.started.lock().as_deref().cloned().ok_or_else(|| {
            log::always!(Error, "not up; write 'up ADDRESS' first");
            ENODEV
        })
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.down();
    }
}

impl File for Control {
    fn show(&self, _out: &mut dyn fmt::Write) -> fmt::Result {
        Ok(())
    }

    fn store(&self, text: &str) -> Result {
        let command = Command::parse(text).map_err(|mistake| {
            log::always!(Error, "{mistake}");
            EINVAL
        })?;
        match command {
            Command::Up(address) => self.up(address)?,
            Command::Down => self.down(),
            Command::Disconnect => _ = self.ni()?.disconnect(Nid::ANY, Cause::Requested),
            Command::Run(orders) => self.run(&orders)?,
        }
        Ok(())
    }
}
