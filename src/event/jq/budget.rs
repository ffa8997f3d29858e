//! What one expression may spend on one record. It is counted, not timed or measured, so that every
//! delivery of a record gets the same outcome.
//!
//! A run that overspends is unwound, since `try` would catch an error and go on.

use std::cell::Cell;
use std::panic::resume_unwind;

use jaq_json::{Map, Num, Rc, Val};

use crate::event::schema::MAX_DEPTH;

pub const TOO_DEEP: &str = "a value nests deeper than 128 levels";
pub const TOO_LARGE: &str = "its values grow far past duraton.maxRecordBytes (--max-record-bytes)";
pub const TOO_LONG: &str = "it takes too many steps; look for a loop that does not end, or raise \
    duraton.maxRecordBytes (--max-record-bytes), which sets the limit";
const TOO_RECURSIVE: &str = "its recursion goes too deep; use reduce, until or walk";

/// A value on the way may be deeper than a result: the record wraps it, and so does `to_entries`.
const WORKING_DEPTH: usize = MAX_DEPTH + 16;

/// The limits grow with the largest record allowed, which counts as at least this.
const LEAST_RECORD: usize = 16 << 10;
/// They grow faster up to this, so that a record of a usual size leaves room for heavy work.
const USUAL_RECORD: usize = 1 << 20;
/// Of all the calls that are open, each by the levels of its function's body.
const MOST_LEVELS: usize = 20_000;

/// To look at one item, or at a few bytes of text, takes a tick.
const TICKS_PER_STEP: usize = 32;
const TEXT_PER_TICK: usize = 4;
const MEMORY_PER_TICK: usize = 64;

/// Work past this is heavy: it is what a mebibyte of memory costs.
const LIGHT_TICKS: usize = (1 << 20) / MEMORY_PER_TICK;

/// Why a run was unwound.
pub struct Overspent(pub &'static str);

/// For the levels of a path, which can go on through null without end. Dropping it recurses.
pub fn check_depth(levels: usize) {
    if levels > WORKING_DEPTH {
        stop(TOO_DEEP);
    }
}

pub fn stop(why: &'static str) -> ! {
    resume_unwind(Box::new(Overspent(why)))
}

pub struct Budget<'a> {
    ticks: Cell<usize>,
    all_ticks: usize,
    /// `before_heavy_work` is called once fewer ticks than this are left.
    heavy_below: Cell<usize>,
    before_heavy_work: &'a dyn Fn(),
    bytes: Cell<usize>,
    /// The part of the bytes spent that went into arrays and objects.
    held: Cell<usize>,
    levels: Cell<usize>,
    /// The most bytes in one string, and the most items in one value, on the way to a result.
    pub room: usize,
    all_bytes: usize,
}

/// A value's size if nothing in it were shared.
#[derive(Default)]
pub struct Size {
    pub items: usize,
    pub text: usize,
    /// Of its arrays and objects.
    pub memory: usize,
}

impl<'a> Budget<'a> {
    pub fn new(max_record_bytes: usize, before_heavy_work: &'a dyn Fn()) -> Self {
        let (ticks, all_bytes) = (most_ticks(max_record_bytes), most_bytes(max_record_bytes));
        Self {
            ticks: ticks.into(),
            all_ticks: ticks,
            heavy_below: (ticks - LIGHT_TICKS).into(),
            before_heavy_work,
            bytes: all_bytes.into(),
            held: 0.into(),
            levels: MOST_LEVELS.into(),
            room: max_record_bytes.clamp(LEAST_RECORD, usize::MAX / 8) * 4,
            all_bytes,
        }
    }

    pub fn ticks_spent(&self) -> usize {
        self.all_ticks - self.ticks.get()
    }

    /// A step is about what jaq does for one item of a loop.
    pub fn steps(&self, count: usize) {
        self.ticks(count.saturating_mul(TICKS_PER_STEP));
    }

    pub fn step(&self) {
        self.ticks(TICKS_PER_STEP);
    }

    pub fn ticks(&self, count: usize) {
        spend(&self.ticks, count, TOO_LONG);
        if self.ticks.get() < self.heavy_below.get() {
            self.heavy_below.set(0);
            (self.before_heavy_work)();
        }
    }

    pub fn scan(&self, text_bytes: usize) {
        self.ticks(text_bytes / TEXT_PER_TICK);
    }

    /// Call it before making a value of this size.
    pub fn bytes(&self, count: usize) {
        spend(&self.bytes, count, TOO_LARGE);
        self.ticks(count / MEMORY_PER_TICK);
    }

    /// For a string of `length` bytes, of which `new` are written now. Text is never given back,
    /// since a short part of a string can keep all of it in memory.
    pub fn text(&self, length: usize, new: usize) {
        self.fit(length);
        self.bytes(new);
    }

    fn fit(&self, size: usize) {
        if size > self.room {
            stop(TOO_LARGE);
        }
    }

    /// For the memory of an array or an object.
    pub fn hold(&self, count: usize) {
        self.bytes(count);
        self.held.set(self.held.get() + count);
    }

    pub fn hold_items(&self, items: &[Val]) {
        self.hold(items.iter().map(item_bytes).sum::<usize>());
    }

    pub fn hold_entries(&self, map: &Map) {
        self.hold(map.values().map(entry_bytes).sum::<usize>());
    }

    pub fn held(&self) -> usize {
        self.held.get()
    }

    /// Gives back what is known to have been freed.
    pub fn release(&self, count: usize) {
        self.held.set(self.held.get() - count);
        self.bytes.set(self.bytes.get() + count);
    }

    /// Runs a recursive call.
    pub fn deeper<T>(&self, levels: usize, work: impl FnOnce() -> T) -> T {
        self.step();
        spend(&self.levels, levels, TOO_RECURSIVE);
        let result = with_stack(work);
        self.levels.set(self.levels.get() + levels);
        result
    }

    /// Pays for a walk through `value`, as to compare or to print it. That and dropping it recurse,
    /// so whatever goes into an array or an object is weighed first.
    pub fn weigh(&self, value: &Val) -> Size {
        self.weigh_up_to(value, self.ticks.get()).unwrap_or_else(|| stop(TOO_LONG))
    }

    /// Gives up after `most` items.
    pub fn weigh_up_to(&self, value: &Val, most: usize) -> Option<Size> {
        let mut size = Size::default();
        let whole = size.add(value, WORKING_DEPTH, most.min(self.room + 1));
        self.fit(size.items);
        self.ticks(size.items);
        whole.map(|()| size)
    }

    /// For a function that reads all of `value`, and may make a few times as much of it.
    pub fn read(&self, value: &Val) {
        let size = self.weigh(value);
        self.fit(size.text);
        // `explode` makes an item of each byte.
        if size.memory > self.all_bytes || size.text > self.bytes.get() / size_of::<Val>() {
            stop(TOO_LARGE);
        }
        self.scan(size.text);
    }

    /// For the parts of `value` that nothing else shares, and which may thus be new.
    pub fn made(&self, value: &Val) {
        match value {
            Val::TStr(text) | Val::BStr(text) => self.text(text.len(), text.len()),
            Val::Arr(items) if Rc::strong_count(items) == 1 => {
                self.hold_items(items);
                items.iter().for_each(|item| self.made(item));
            }
            Val::Obj(map) if Rc::strong_count(map) == 1 => {
                self.hold_entries(map);
                map.values().for_each(|item| self.made(item));
            }
            _ => {}
        }
    }

    /// Copies the items if they are shared.
    pub fn own_items<'v>(&self, items: &'v mut Rc<Vec<Val>>) -> &'v mut Vec<Val> {
        if Rc::strong_count(items) > 1 {
            self.hold_items(items);
        }
        Rc::make_mut(items)
    }

    pub fn own_entries<'v>(&self, map: &'v mut Rc<Map>) -> &'v mut Map {
        if Rc::strong_count(map) > 1 {
            self.hold_entries(map);
        }
        Rc::make_mut(map)
    }
}

fn limit(max_record_bytes: usize, per_byte: usize, per_usual_byte: usize) -> usize {
    let record = max_record_bytes.max(LEAST_RECORD);
    let usual = record.min(USUAL_RECORD);
    (record - usual).saturating_mul(per_byte).saturating_add(usual * per_usual_byte)
}

pub fn most_ticks(max_record_bytes: usize) -> usize {
    limit(max_record_bytes, 2, 20).saturating_mul(TICKS_PER_STEP)
}

/// The memory that one expression may fill, besides the record's own tree.
pub fn most_bytes(max_record_bytes: usize) -> usize {
    limit(max_record_bytes, 16, 256)
}

fn spend(left: &Cell<usize>, count: usize, why: &'static str) {
    left.set(left.get().checked_sub(count).unwrap_or_else(|| stop(why)));
}

/// Runs `work` with the stack for the deepest expression that is allowed, short of recursion.
pub fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    const NEEDED: usize = if cfg!(debug_assertions) { 6 << 20 } else { 1 << 20 };
    stacker::maybe_grow(NEEDED, 4 * NEEDED, work)
}

/// What it takes to keep `item` in an array that has room to grow, less its text or its members.
pub fn item_bytes(item: &Val) -> usize {
    2 * size_of::<Val>()
        + match item {
            Val::Null | Val::Bool(_) | Val::Num(Num::Int(_) | Num::Float(_)) => 0,
            Val::Num(Num::BigInt(integer)) => 80 + integer.bits() as usize / 8,
            Val::Num(Num::Dec(digits)) => 80 + digits.len(),
            Val::TStr(_) | Val::BStr(_) | Val::Arr(_) => 96,
            Val::Obj(_) => 192,
        }
}

/// The same in an object, with its key.
pub fn entry_bytes(item: &Val) -> usize {
    128 + item_bytes(item)
}

impl Size {
    fn add(&mut self, value: &Val, levels: usize, most: usize) -> Option<()> {
        self.items += 1;
        if self.items > most {
            return None;
        }
        let inner = || levels.checked_sub(1).unwrap_or_else(|| stop(TOO_DEEP));
        match value {
            Val::TStr(text) | Val::BStr(text) => self.text += text.len(),
            Val::Num(Num::Dec(digits)) => self.text += digits.len(),
            Val::Arr(items) => {
                for item in items.iter() {
                    self.memory += item_bytes(item);
                    self.add(item, inner(), most)?;
                }
            }
            Val::Obj(map) => {
                for (key, item) in map.iter() {
                    self.memory += entry_bytes(item);
                    self.add(key, inner(), most)?;
                    self.add(item, inner(), most)?;
                }
            }
            _ => {}
        }
        Some(())
    }
}
