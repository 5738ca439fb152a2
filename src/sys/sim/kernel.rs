// SPDX-License-Identifier: GPL-2.0

//! One machine's scheduler, clock, allocator and log.
//!
//! Each task is a coroutine. The seed picks the next one whenever a task takes a lock, might
//! sleep, or ends. Code outside any task may wait too: the tasks then run until it can go on.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    mem::{self, ManuallyDrop},
    ptr,
    rc::Rc,
    thread::panicking,
};

use corosensei::{stack::DefaultStack, Coroutine, CoroutineResult, Yielder};

use super::rules::{self, Context, Held, LockOrder, Wait};
use crate::QueueKind;

pub const CPUS: u32 = 4;
const STACK_BYTES: usize = 512 << 10;

/// What a test may change at any time.
#[derive(Clone, Debug)]
pub struct Settings {
    /// In how many of 100 chances a task is suspended although it could go on.
    pub preemption: u64,
    /// How many of 1,000 allocations fail.
    pub failing_allocations: u64,
    /// Only so many more succeed.
    pub allocations_left: u64,
    /// One fails after so many have succeeded.
    pub fail_after: Option<u64>,
    /// In bytes.
    pub memory: u64,
    pub offline_cpu: Option<u32>,
}

/// What has happened so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    pub allocations: u64,
    pub allocated_bytes: u64,
    /// Runs of work items on [`QueueKind::Timer`].
    pub timer_runs: u64,
}

/// What belongs to the task that runs.
pub(super) struct Current {
    pub(super) context: Context,
    pub(super) cpu: u32,
    pub(super) noio: bool,
    pub(super) held: Vec<Held>,
    /// Null outside any task.
    yielder: *const Yielder<(), Option<Blocked>>,
}

impl Current {
    fn new(context: Context, cpu: u32) -> Self {
        let noio = matches!(context, Context::Work(_));
        Self { context, cpu, noio, held: Vec::new(), yielder: ptr::null() }
    }
}

struct Blocked {
    address: usize,
    on: &'static str,
    until: Option<u64>,
}

struct Task {
    /// Dropping a suspended one would run the driver's destructors, which sleep.
    coroutine: ManuallyDrop<Coroutine<(), Option<Blocked>, ()>>,
    current: Current,
    work: Option<u64>,
    blocked: Option<Blocked>,
}

/// A work item that has been queued.
pub(super) struct Pending {
    pub(super) id: u64,
    pub(super) kind: QueueKind,
    pub(super) cpu: Option<u32>,
    pub(super) run: Box<dyn FnOnce()>,
}

pub(super) struct State {
    pub(super) settings: Settings,
    /// In microseconds.
    pub(super) now: u64,
    pub(super) current: Current,
    pub(super) pending: Vec<Pending>,
    /// Work that is not yet due, by time and id.
    pub(super) delayed: BTreeMap<(u64, u64), Pending>,
    pub(super) order: LockOrder,
    pub(super) log: Vec<(u8, String)>,
    tasks: Vec<Task>,
    seed: u64,
    ids: u64,
    stats: Stats,
}

impl State {
    /// SplitMix64.
    pub(super) fn random(&mut self) -> u64 {
        self.seed = self.seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.seed ^ (self.seed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub(super) fn new_id(&mut self) -> u64 {
        self.ids += 1;
        self.ids
    }

    fn any_cpu(&mut self) -> u32 {
        let cpu = self.random() as u32 % CPUS;
        (cpu + u32::from(self.settings.offline_cpu == Some(cpu))) % CPUS
    }

    /// When each task, and then each pending work item, can run.
    fn turns(&self) -> impl Iterator<Item = Option<u64>> + '_ {
        let tasks =
            self.tasks.iter().map(|task| task.blocked.as_ref().map_or(Some(0), |b| b.until));
        let is_running = |id| self.tasks.iter().any(|task| task.work == Some(id));
        tasks.chain(self.pending.iter().map(move |work| (!is_running(work.id)).then_some(0)))
    }

    fn pick(&mut self) -> Option<Task> {
        let now = self.now;
        while let Some(work) = self.delayed.first_entry().filter(|work| work.key().0 <= now) {
            self.pending.push(work.remove());
        }
        let is_ready = move |(_, turn): &(usize, Option<u64>)| turn.is_some_and(|at| at <= now);
        let ready = self.turns().enumerate().filter(is_ready).count();
        let chosen = (self.random() as usize).checked_rem(ready)?;
        let (index, _) = self.turns().enumerate().filter(is_ready).nth(chosen)?;
        let Some(index) = index.checked_sub(self.tasks.len()) else {
            return Some(self.tasks.swap_remove(index));
        };
        let Pending { id, kind, cpu, run } = self.pending.swap_remove(index);
        self.stats.timer_runs += u64::from(kind == QueueKind::Timer);
        let cpu = cpu.unwrap_or_else(|| self.any_cpu());
        Some(Task::new(Current::new(Context::Work(kind), cpu), Some(id), run))
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // As for a suspended task.
        mem::forget((mem::take(&mut self.pending), mem::take(&mut self.delayed)));
    }
}

impl Task {
    fn new(current: Current, work: Option<u64>, run: impl FnOnce() + 'static) -> Self {
        let stack = STACKS.with_borrow_mut(Vec::pop);
        let stack = stack.unwrap_or_else(|| DefaultStack::new(STACK_BYTES).expect("a stack"));
        let coroutine = Coroutine::with_stack(stack, |yielder, ()| {
            with(|state| state.current.yielder = yielder);
            run();
        });
        Self { coroutine: ManuallyDrop::new(coroutine), current, work, blocked: None }
    }
}

thread_local! {
    static KERNEL: RefCell<Kernel> = RefCell::new(Kernel::new(0));
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn with<R>(act: impl FnOnce(&mut State) -> R) -> R {
    KERNEL.with_borrow(|kernel| act(&mut kernel.0.borrow_mut()))
}

/// A simulated kernel. Each thread starts with one of its own.
#[derive(Clone)]
pub struct Kernel(Rc<RefCell<State>>);

impl Kernel {
    pub fn new(seed: u64) -> Self {
        let settings = Settings {
            preemption: 0,
            failing_allocations: 0,
            allocations_left: u64::MAX,
            fail_after: None,
            memory: 64 << 30,
            offline_cpu: None,
        };
        Self(Rc::new(RefCell::new(State {
            settings,
            now: 0,
            current: Current::new(Context::Process, 0),
            pending: Vec::new(),
            delayed: BTreeMap::new(),
            order: LockOrder::default(),
            log: Vec::new(),
            tasks: Vec::new(),
            seed,
            ids: 0,
            stats: Stats::default(),
        })))
    }

    /// The thread's.
    pub fn current() -> Self {
        KERNEL.with_borrow(Self::clone)
    }

    /// Runs `work` with this as the thread's kernel.
    pub fn enter<R>(&self, work: impl FnOnce() -> R) -> R {
        struct Restore(Kernel);

        impl Drop for Restore {
            fn drop(&mut self) {
                KERNEL.with_borrow_mut(|kernel| mem::swap(kernel, &mut self.0));
            }
        }

        let _restore = Restore(KERNEL.replace(self.clone()));
        work()
    }

    pub fn configure<R>(&self, change: impl FnOnce(&mut Settings) -> R) -> R {
        change(&mut self.0.borrow_mut().settings)
    }

    /// Moves the clock on to `micros`.
    pub fn advance(&self, micros: u64) {
        let mut state = self.0.borrow_mut();
        state.now = state.now.max(micros);
    }

    /// Adds a task, on `cpu` or any.
    pub fn spawn(&self, context: Context, cpu: Option<u32>, run: impl FnOnce() + 'static) {
        let mut state = self.0.borrow_mut();
        let cpu = cpu.unwrap_or_else(|| state.any_cpu());
        state.tasks.push(Task::new(Current::new(context, cpu), None, run));
    }

    /// Runs one task until it is suspended or ends. Returns whether any could run.
    pub fn step(&self) -> bool {
        let Some(mut task) = self.0.borrow_mut().pick() else { return false };
        mem::swap(&mut self.0.borrow_mut().current, &mut task.current);
        let result = self.enter(|| task.coroutine.resume(()));
        let mut state = self.0.borrow_mut();
        mem::swap(&mut state.current, &mut task.current);
        match result {
            CoroutineResult::Yield(blocked) => state.tasks.push(Task { blocked, ..task }),
            CoroutineResult::Return(()) => {
                let stack = ManuallyDrop::into_inner(task.coroutine).into_stack();
                STACKS.with_borrow_mut(|stacks| stacks.push(stack));
            }
        }
        true
    }

    /// When a task can next run, unless only something from outside can make one.
    pub fn next_turn(&self) -> Option<u64> {
        let state = self.0.borrow();
        let delayed = state.delayed.first_key_value().map(|(key, _)| key.0);
        let turn = state.turns().flatten().chain(delayed).min();
        turn.map(|at| at.max(state.now))
    }

    /// Describes each task that has started and not ended.
    pub fn tasks(&self) -> Vec<String> {
        let describe = |task: &Task| match &task.blocked {
            Some(blocked) => format!("{:?} waits for {}", task.current.context, blocked.on),
            None => format!("{:?} runs", task.current.context),
        };
        self.0.borrow().tasks.iter().map(describe).collect()
    }

    /// Whether every task has ended, and no work is due.
    pub fn is_idle(&self) -> bool {
        let state = self.0.borrow();
        let later = state.delayed.first_key_value().is_none_or(|(key, _)| key.0 > state.now);
        state.tasks.is_empty() && state.pending.is_empty() && later
    }

    pub fn stats(&self) -> Stats {
        self.0.borrow().stats
    }

    /// The lines logged since the last call, with their levels.
    pub fn take_log(&self) -> Vec<(u8, String)> {
        mem::take(&mut self.0.borrow_mut().log)
    }
}

/// The time, in microseconds.
pub fn now() -> u64 {
    with(|state| state.now)
}

/// What the caller is.
pub fn context() -> Context {
    with(|state| state.current.context)
}

/// Whether the caller holds any lock.
pub fn holds_lock() -> bool {
    with(|state| !state.current.held.is_empty())
}

/// From now on, nobody may sleep under the caller's innermost lock, or any that is taken under it.
pub fn forbid_sleep_under_lock() {
    with(|state| state.current.held.last_mut().into_iter().for_each(|held| held.polled = true));
}

/// Fails unless the caller may wait for `wait`, and gives other tasks a chance.
pub fn might_sleep(wait: Wait) {
    with(|state| rules::check_sleep(&state.current, wait));
    preempt();
}

/// Returns whether an allocation succeeds.
pub fn allocate(bytes: usize, may_sleep: bool) -> bool {
    if may_sleep {
        might_sleep(Wait::Memory);
    }
    with(|state| {
        let Settings { failing_allocations: rate, allocations_left: left, .. } = state.settings;
        let chosen = state.settings.fail_after == Some(0);
        state.settings.fail_after = state.settings.fail_after.and_then(|it| it.checked_sub(1));
        if chosen || left == 0 || (rate > 0 && state.random() % 1_000 < rate) {
            return false;
        }
        state.settings.allocations_left -= 1;
        state.stats.allocations += 1;
        state.stats.allocated_bytes += bytes as u64;
        true
    })
}

/// Gives other tasks a chance.
pub fn preempt() {
    let yields = with(|state| {
        !state.current.yielder.is_null() && state.random() % 100 < state.settings.preemption
    });
    if yields && !panicking() {
        suspend(None);
    }
}

/// Sleeps for `micros`.
pub fn sleep(wait: Wait, micros: u64) {
    might_sleep(wait);
    let until = now() + micros;
    while now() < until && !panicking() {
        block(&until, "time to pass", Some(until));
    }
}

/// Suspends the caller until `object` is [woken](wake), or `until`. It may return early.
pub fn block<T>(object: &T, on: &'static str, until: Option<u64>) {
    suspend(Some(Blocked { address: ptr::from_ref(object).addr(), on, until }));
}

/// Lets the tasks that are blocked on `object` run.
pub fn wake<T>(object: &T) {
    let address = ptr::from_ref(object).addr();
    with(|state| {
        for task in &mut state.tasks {
            task.blocked.take_if(|blocked| blocked.address == address);
        }
    });
}

/// Lets one of them run.
pub(super) fn wake_one<T>(object: &T) {
    let address = ptr::from_ref(object).addr();
    let wake = |task: &mut Task| task.blocked.take_if(|blocked| blocked.address == address);
    with(|state| state.tasks.iter_mut().find_map(wake));
}

fn suspend(blocked: Option<Blocked>) {
    // SAFETY: A yielder lives on its coroutine's stack for as long as the task does, and
    // `Kernel::step` makes it current only while that task runs.
    if let Some(yielder) = unsafe { with(|state| state.current.yielder).as_ref() } {
        return yielder.suspend(blocked);
    }
    let (kernel, Some(blocked)) = (Kernel::current(), blocked) else { return };
    let Some(turn) = kernel.next_turn().into_iter().chain(blocked.until).min() else {
        panic!("hang: the test waits for {}; {:?}", blocked.on, kernel.tasks());
    };
    kernel.advance(turn);
    kernel.step();
}
