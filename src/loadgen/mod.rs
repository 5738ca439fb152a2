// SPDX-License-Identifier: GPL-2.0

//! A traffic generator in place of LNet, so that the driver can run where there is no Lustre.
//!
//! `Documentation/generator.md` describes its debugfs files.

mod command;
mod job;
mod run;
mod traffic;

use core::{fmt, net::Ipv4Addr};

use proto::{options::NetTunables, Cause, Nid};
use sys::{log, new_mutex, prelude::*, Mutex};

use crate::{
    driver::{self, Driver, Interface, Service, Started},
    os::{debugfs::File, net::Namespace},
};
use command::Command;
use run::Ledger;
use traffic::Generator;

pub(crate) struct Module {
    _service: Service<Generator>,
}

impl sys::Module for Module {
    fn init() -> Result<Self> {
        let mut service = Service::new(c"o2ib_loadgen")?;
        let ledger = Arc::new(Ledger::new()?)?;
        let driver = service.driver.clone();
        service.folder.add(c"result", 0o400, ledger.clone())?;
        let control = Control { started: new_mutex!(None)?, driver, ledger };
        service.folder.add(c"control", 0o200, control)?;
        Ok(Self { _service: service })
    }
}

struct Control {
    started: Mutex<Option<Started<Generator>>>,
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
        let tunables = driver::resolve_tunables(NetTunables::UNSET, None)?;
        let generator = Generator { tunables, ledger: self.ledger.clone() };
        *started = Some(self.driver.start(
            generator,
            Namespace::current()?,
            Nid::o2ib(0, address),
            &"its interface",
        )?);
        Ok(())
    }

    fn interface(&self) -> Result<Interface<Generator>> {
        self.started.lock().as_deref().cloned().ok_or_else(|| {
            log::always!(Error, "not up; write 'up ADDRESS' first");
            ENODEV
        })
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
            Command::Down => *self.started.lock() = None,
            Command::Disconnect => _ = self.interface()?.disconnect(Nid::ANY, Cause::Requested),
            Command::Run(orders) => self.ledger.run(&self.interface()?, &orders)?,
        }
        Ok(())
    }
}
