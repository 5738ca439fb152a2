// SPDX-License-Identifier: GPL-2.0

//! The simulated kernel suspends tasks and fails allocations, and each of its checks can fail.

use std::{cell::RefCell, rc::Rc};

use sim::{
    cluster::{Cluster, Software},
    findings, Config,
};
use sys::{
    backend::{kernel, Context, Kernel, Wait},
    new_mutex, Arc, Completion, MapEntry, Mutex, Owner, QueueKind, Work, WorkQueues,
};

/// What the checks find when `task` runs in `context`.
fn run(context: Context, task: impl FnOnce() + 'static) -> String {
    let kernel = Kernel::new(0);
    kernel.spawn(context, None, task);
    findings(|| while kernel.step() {}).concat()
}

/// Locks of three classes.
fn locks() -> [Mutex<()>; 3] {
    [new_mutex!(()), new_mutex!(()), new_mutex!(())].map(|lock| lock.ok().unwrap())
}

/// Whether any seed lets another task run during `call`.
fn is_suspended_in(call: fn()) -> bool {
    (0..20).any(|seed| {
        let (kernel, order) = (Kernel::new(seed), Rc::new(RefCell::new(String::new())));
        kernel.configure(|kernel| kernel.preemption = 50);
        for _ in 0..2 {
            let order = order.clone();
            kernel.spawn(Context::Process, None, move || {
                order.borrow_mut().push('(');
                call();
                order.borrow_mut().push(')');
            });
        }
        while kernel.step() {}
        order.take() == "(())"
    })
}

#[test]
fn a_task_can_be_suspended_at_a_lock_a_wait_or_an_allocation() {
    assert!(!is_suspended_in(|| _ = sys::random()));
    assert!(is_suspended_in(|| drop(sys::backend::Mutex::new((), "a lock").lock())));
    assert!(is_suspended_in(|| drop(sys::Box::new(0))));
    assert!(is_suspended_in(|| kernel::might_sleep(Wait::Verbs)));
    assert!(is_suspended_in(|| kernel::might_sleep(Wait::Work)));
    assert!(is_suspended_in(|| kernel::might_sleep(Wait::UpperLayer)));
}

#[test]
fn a_mutex_keeps_other_tasks_out_and_loses_no_waiter() {
    for seed in 0..20 {
        let kernel = Kernel::new(seed);
        let count = Rc::new(new_mutex!(0).ok().unwrap());
        kernel.configure(|kernel| kernel.preemption = 50);
        for _ in 0..5 {
            let count = count.clone();
            kernel.spawn(Context::Process, None, move || {
                let mut count = count.lock();
                let before = *count;
                kernel::preempt();
                *count = before + 1;
            });
        }
        while kernel.step() {}
        assert_eq!(*count.lock(), 5);
    }
}

#[test]
fn every_kind_of_allocation_can_fail() {
    let queues = WorkQueues::new().ok().unwrap();
    let succeeding = || {
        [
            Arc::new(0).is_ok(),
            sys::Box::new(0).is_ok(),
            sys::Vec::<u8>::with_capacity(1).is_ok(),
            sys::Vec::<u8>::with_capacity_nowait(1).is_ok(),
            sys::Vec::new().push(0).is_ok(),
            MapEntry::new(0, 0).is_ok(),
            new_mutex!(0).is_ok(),
            Completion::new().is_ok(),
            Owner::new(0).is_ok(),
            Work::<()>::new(&queues.scheduler(), QueueKind::Dev, drop).is_ok(),
        ]
    };
    assert_eq!(succeeding(), [true; 10]);
    Kernel::current().configure(|kernel| kernel.failing_allocations = 1000);
    assert_eq!(succeeding(), [false; 10]);
}

#[test]
fn a_task_that_waits_for_ever_is_found() {
    let found = findings(|| {
        let mut cluster = Cluster::new(0, &[Software::Rust(Config::depth(8)); 2]);
        let wait = || Completion::new().ok().unwrap().wait();
        cluster.platform(1).kernel.spawn(Context::Process, None, wait);
        cluster.arrange_turn(1);
        cluster.finish();
    });
    assert_eq!(found[0], "hang: Process waits for a completion");
}

#[test]
fn locks_that_are_taken_out_of_order_are_found_without_a_deadlock() {
    let nest = |pairs: &'static [(usize, usize)]| {
        run(Context::Process, move || {
            let locks = locks();
            pairs
                .iter()
                .for_each(|&(outer, inner)| drop((locks[outer].lock(), locks[inner].lock())));
        })
    };
    assert_eq!(nest(&[(0, 1), (1, 2), (0, 2)]), "");
    for circle in [&[(0, 0)][..], &[(0, 1), (1, 0)], &[(0, 1), (1, 2), (2, 0)]] {
        assert!(nest(circle).starts_with("panic: lock order"), "{circle:?}");
    }
}

/// The table of contexts in `Documentation/architecture.md`.
#[test]
fn a_context_sleeps_only_on_what_it_may() {
    const WAITS: [Wait; 4] = [Wait::Memory, Wait::Verbs, Wait::Work, Wait::UpperLayer];
    for (context, allowed) in [
        (Context::Interrupt, &[][..]),
        (Context::Work(QueueKind::Io), &[]),
        (Context::Work(QueueKind::Timer), &[]),
        (Context::Work(QueueKind::Cm), &WAITS[..3]),
        (Context::CmEvent, &WAITS[..3]),
        (Context::Work(QueueKind::Close), &WAITS[1..3]),
        (Context::Work(QueueKind::Rx), &WAITS),
        (Context::Work(QueueKind::Done), &WAITS),
        (Context::Work(QueueKind::Dev), &WAITS),
    ] {
        for wait in WAITS {
            let forbidden = format!("panic: forbidden sleep: {context:?} waits for {wait:?}");
            let expected = if allowed.contains(&wait) { "" } else { &forbidden };
            assert_eq!(run(context, move || kernel::might_sleep(wait)), expected);
        }
    }
}

#[test]
fn a_sender_allocates_only_without_io() {
    assert!(run(Context::Sender, || drop(Arc::new(0))).contains("Sender waits for Memory"));
    assert_eq!(run(Context::Sender, || drop(sys::with_noio(|| Arc::new(0)))), "");
}

#[test]
fn an_interrupt_takes_no_mutex() {
    let [lock, ..] = locks();
    assert!(run(Context::Interrupt, move || drop(lock.lock())).contains("an interrupt takes"));
}

#[test]
fn the_upper_layer_is_called_under_no_lock() {
    let under_lock = |wait| {
        run(Context::Process, move || {
            let [lock, ..] = locks();
            let _held = lock.lock();
            kernel::might_sleep(wait);
        })
    };
    assert_eq!(under_lock(Wait::Memory), "");
    assert!(under_lock(Wait::UpperLayer).contains("waits for UpperLayer under the lock"));
}

#[test]
fn nobody_sleeps_under_a_lock_that_polling_takes() {
    let verdicts = [0, 1, 2].map(|index| {
        run(Context::Process, move || {
            let locks = locks();
            let connection = locks[0].lock();
            kernel::forbid_sleep_under_lock();
            drop((locks[1].lock(), connection));
            let _held = locks[index].lock();
            kernel::might_sleep(Wait::Verbs);
        })
    });
    assert_eq!(
        verdicts.map(|it| it.contains("waits for Verbs under the lock")),
        [true, true, false]
    );
}

#[test]
fn nobody_sleeps_under_a_lock_that_a_poller_a_timer_or_a_close_has_waited_for() {
    let sleep_after = |context, take: fn(&Mutex<()>)| {
        let [lock, ..] = locks().map(Rc::new);
        let first = lock.clone();
        assert_eq!(run(context, move || take(&first)), "");
        let sleeper = move || {
            let _held = lock.lock();
            kernel::might_sleep(Wait::Memory);
        };
        run(Context::Process, sleeper).contains("waits for Memory under the lock")
    };
    for kind in [QueueKind::Io, QueueKind::Timer, QueueKind::Close] {
        assert!(sleep_after(Context::Work(kind), |lock| drop(lock.lock())));
        assert!(!sleep_after(Context::Work(kind), |lock| drop(lock.try_lock())));
    }
    assert!(!sleep_after(Context::Work(QueueKind::Cm), |lock| drop(lock.lock())));
}

#[test]
fn a_warning_of_the_drivers_fails_the_run() {
    assert!(run(Context::Process, sys::log::warn_once).contains("WARN_ON_ONCE"));
}
