//! The engine's runtime in the simulation: each thread is a coroutine, one runs at a time, and the
//! clock jumps to whatever is due next. A thread gives way at every wait, and by chance at every lock.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use duraton_kafka::runtime::{self, Channel, Runtime};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::history::Member;
use crate::world::{World, world};

const STACK_BYTES: usize = 512 << 10;

/// Many times what the longest sound run takes.
const MOST_TASKS: u64 = 3_000_000;

pub type ThreadId = (Member, u64);

enum Task {
    /// With a member, it waits while that is frozen, and is dropped once that is gone.
    Event(Option<Member>, Box<dyn FnOnce(&mut World)>),
    Resume(ThreadId),
}

/// A task's time since the start, and its number.
type Turn = (Duration, u64);

/// Why a thread gives way. It is resumed with whether its time has come.
enum Pause {
    Until(Instant),
    Blocked(Option<Instant>),
    StillBlocked,
}

struct Thread {
    /// `None` while it runs.
    body: Option<Box<Coroutine<bool, Pause, ()>>>,
    is_blocked: bool,
    turn: Option<Turn>,
    waits: u64,
}

struct Scheduler {
    start: Instant,
    elapsed: Duration,
    rng: SmallRng,
    numbers: u64,
    tasks: BTreeMap<Turn, Task>,
    threads: BTreeMap<ThreadId, Thread>,
    /// `None` in an event, and while a dead process's threads are unwound.
    running: Option<ThreadId>,
}

thread_local! {
    static SCHEDULER: RefCell<Option<Scheduler>> = const { RefCell::new(None) };
    static YIELDER: Cell<*const Yielder<bool, Pause>> = const { Cell::new(std::ptr::null()) };
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

fn scheduler<T>(act: impl FnOnce(&mut Scheduler) -> T) -> T {
    SCHEDULER.with_borrow_mut(|scheduler| act(scheduler.as_mut().expect("a run is under way")))
}

impl Scheduler {
    fn add(&mut self, at: Instant, task: Task) -> Turn {
        self.numbers += 1;
        let turn = ((at - self.start).max(self.elapsed), self.numbers);
        self.tasks.insert(turn, task);
        turn
    }

    /// A little after `at`, so that threads run in any order. Now and then one waits long for a core.
    fn schedule(&mut self, id: ThreadId, at: Option<Instant>) {
        let most = if self.rng.random_ratio(1, 200) { 20_000_000 } else { 500_000 };
        let late = Duration::from_nanos(self.rng.random_range(1..most));
        let now = self.start + self.elapsed;
        let turn = at.map(|at| self.add(at.max(now) + late, Task::Resume(id)));
        if let Some(old) = std::mem::replace(&mut self.thread(id).turn, turn) {
            self.tasks.remove(&old);
        }
    }

    fn thread(&mut self, id: ThreadId) -> &mut Thread {
        self.threads.get_mut(&id).expect("the thread lives")
    }
}

pub fn begin(seed: u64) {
    let (start, rng) = (Instant::now(), SmallRng::seed_from_u64(seed));
    let (elapsed, numbers, tasks, threads, running) = Default::default();
    SCHEDULER.set(Some(Scheduler { start, elapsed, rng, numbers, tasks, threads, running }));
    runtime::install(&Simulated);
}

/// Runs until nothing is left to do.
pub fn run() {
    while let Some(((at, number), task)) = scheduler(|it| it.tasks.pop_first()) {
        assert!(number < MOST_TASKS, "a thread spins");
        scheduler(|it| it.elapsed = at);
        let member = match task {
            Task::Event(None, event) => {
                world(event);
                continue;
            }
            Task::Event(Some(member), _) | Task::Resume((member, _)) => member,
        };
        match world(|world| world.process(member).runs_from()) {
            Some(thaws_at) if thaws_at > runtime::now() => scheduler(|it| match task {
                Task::Resume(id) => it.schedule(id, Some(thaws_at)),
                event => _ = it.add(thaws_at, event),
            }),
            Some(_) => {
                match task {
                    Task::Event(_, event) => world(event),
                    Task::Resume(id) => resume(id, true),
                }
                threads_of(member, |it| it.is_blocked).into_iter().for_each(|id| resume(id, false));
                world(|world| world.after_a_step(member));
            }
            None => {}
        }
        if world(|world| world.process(member).runs_from().is_none()) {
            unwind(threads_of(member, |_| true));
        }
    }
}

/// Lets go of whatever a run, or its panic, has left.
pub fn end() {
    scheduler(|it| it.running = None);
    unwind(scheduler(|it| it.threads.keys().copied().collect()));
    drop(scheduler(|it| std::mem::take(&mut it.tasks)));
}

fn threads_of(member: Member, wanted: fn(&Thread) -> bool) -> Vec<ThreadId> {
    scheduler(|it| {
        let threads = it.threads.range((member, 0)..=(member, u64::MAX));
        threads.filter(|(_, thread)| wanted(thread)).map(|(id, _)| *id).collect()
    })
}

fn unwind(threads: Vec<ThreadId>) {
    for id in threads {
        scheduler(|it| it.schedule(id, None));
        if let Some(mut body) = scheduler(|it| it.threads.remove(&id)?.body) {
            body.force_unwind();
            STACKS.with_borrow_mut(|stacks| stacks.push(body.into_stack()));
        }
    }
}

fn resume(id: ThreadId, is_due: bool) {
    let mut body = scheduler(|it| {
        it.running = Some(id);
        it.thread(id).body.take().expect("one thread runs at a time")
    });
    let result = body.resume(is_due);
    scheduler(|it| {
        it.running = None;
        it.thread(id).body = Some(body);
        let (at, is_blocked) = match result {
            CoroutineResult::Yield(Pause::Until(at)) => (Some(at), false),
            CoroutineResult::Yield(Pause::Blocked(until)) => (until, true),
            _ => return,
        };
        it.thread(id).is_blocked = is_blocked;
        it.schedule(id, at);
    });
    if let CoroutineResult::Return(()) = result {
        unwind(vec![id]);
    }
}

fn pause(why: Pause) -> bool {
    let yielder = YIELDER.get();
    // SAFETY: it is the running coroutine's own, which sets it when it starts and when it goes on.
    let is_due = unsafe { &*yielder }.suspend(why);
    YIELDER.set(yielder);
    is_due
}

/// The scheduler has a blocked thread look again after each step of its process.
fn block(until: Option<Instant>, poll: &mut dyn FnMut() -> bool) {
    let mut is_due = pause(Pause::Blocked(until));
    while !poll() {
        if is_due {
            return;
        }
        is_due = pause(Pause::StillBlocked);
    }
    pause(Pause::Until(runtime::now()));
}

pub fn elapsed() -> Duration {
    scheduler(|it| it.elapsed)
}

pub fn at(time: Instant, of: Option<Member>, event: impl FnOnce(&mut World) + 'static) {
    scheduler(|it| it.add(time, Task::Event(of, Box::new(event))));
}

pub fn spawn(member: Member, work: impl FnOnce() + 'static) {
    let stack = STACKS.with_borrow_mut(Vec::pop);
    let stack = stack.unwrap_or_else(|| DefaultStack::new(STACK_BYTES).expect("room for a stack"));
    let body = Coroutine::with_stack(stack, |yielder, _| {
        YIELDER.set(yielder);
        work();
    });
    scheduler(|it| {
        it.numbers += 1;
        let (id, body) = ((member, it.numbers), Some(Box::new(body)));
        it.threads.insert(id, Thread { body, is_blocked: false, turn: None, waits: 0 });
        it.schedule(id, Some(it.start));
    });
}

pub fn running() -> Option<ThreadId> {
    scheduler(|it| it.running)
}

/// How often the thread has waited for a channel or for time, if it lives.
pub fn waits(id: ThreadId) -> Option<u64> {
    scheduler(|it| it.threads.get(&id).map(|thread| thread.waits))
}

struct Simulated;

impl Runtime for Simulated {
    fn now(&self) -> Instant {
        scheduler(|it| it.start + it.elapsed)
    }

    fn random(&self) -> u64 {
        scheduler(|it| it.rng.random())
    }

    fn spawn(&self, _: &str, work: Box<dyn FnOnce() + Send>) -> Result<(), String> {
        running().into_iter().zip([work]).for_each(|((member, _), work)| spawn(member, work));
        Ok(())
    }

    fn wait(
        &self,
        channels: &[&dyn Channel],
        until: Option<Instant>,
        poll: &mut dyn FnMut() -> bool,
    ) {
        let Some(id) = running().filter(|_| !poll()) else { return };
        scheduler(|it| it.thread(id).waits += 1);
        match until {
            Some(until) if channels.is_empty() => _ = pause(Pause::Until(until)),
            _ => block(until, poll),
        }
    }

    fn before_lock(&self, is_free: &dyn Fn() -> bool) {
        if running().is_none() {
            return;
        }
        if scheduler(|it| it.rng.random_ratio(1, 10)) {
            pause(Pause::Until(self.now()));
        }
        while !is_free() {
            block(None, &mut || is_free());
        }
    }

    fn exit(&self, _: u8) {
        let (member, _) = running().expect("a thread ends its process");
        world(|world| world.ended_by_watchdog(member));
    }
}
