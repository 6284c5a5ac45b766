//! Which tests run side by side, and in what order.

use std::num::NonZero;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use libtest_mimic::{Arguments, Completion, Trial};

use super::needs::{self, Need};

/// How a test uses the machine. Tests start in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    /// Has a core for many seconds, so it must not be the last to start.
    Long,
    /// Has a core for a few seconds.
    Brief,
    /// Waits for most of its time, and has a second or more to spare when it wakes. It gets no core.
    Sleeps,
    /// Saturates the machine, or needs it quiet. It runs after the others, by itself.
    Alone,
}

pub struct Test {
    pub name: String,
    pub needs: &'static [Need],
    pub pace: Pace,
    pub body: Box<dyn FnOnce() + Send>,
}

/// Declares a module's tests, each with what it needs and, unless that is `Brief`, its [`Pace`].
#[macro_export]
macro_rules! tests {
    ($($test:ident: [$($need:ident),*] $($pace:ident)?,)*) => {
        pub fn tests() -> Vec<$crate::support::schedule::Test> {
            use $crate::support::schedule::{Pace, Test};
            vec![$(Test {
                name: format!("{}::{}", module_path!().trim_start_matches("cli::"), stringify!($test)),
                needs: &[$($crate::support::needs::$need),*],
                pace: [$(Pace::$pace,)? Pace::Brief][0],
                body: Box::new($test),
            }),*]
        }
    };
}

/// Lets tests through in the order of their places, a few at a time.
struct Queue {
    ended: Mutex<usize>,
    changed: Condvar,
}

impl Queue {
    const fn new() -> Self {
        Self { ended: Mutex::new(0), changed: Condvar::new() }
    }

    fn wait_until_ended(&self, count: usize) {
        drop(self.changed.wait_while(self.ended.lock().unwrap(), |ended| *ended < count));
    }

    fn enter(&self, place: usize, width: usize) -> Turn<'_> {
        self.wait_until_ended((place + 1).saturating_sub(width));
        Turn(self)
    }
}

/// Ends when it is dropped, so also when its test panics.
struct Turn<'a>(&'a Queue);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.0.ended.lock().unwrap() += 1;
        self.0.changed.notify_all();
    }
}

static WORKING: Queue = Queue::new();
static SLEEPING: Queue = Queue::new();
static TIMES: Mutex<Vec<(Duration, String)>> = Mutex::new(Vec::new());

/// Runs the tests that the command line selects: for each core, one that works and two that sleep.
/// `--test-threads` stands for the number of cores, and 1 means one test at a time.
pub fn run(mut tests: Vec<Test>) -> ! {
    let mut arguments = Arguments::from_args();
    let cores = arguments.test_threads.or(std::thread::available_parallelism().ok().map(NonZero::get));
    let cores = cores.unwrap_or(1).max(1);
    tests.retain(|test| !arguments.is_filtered_out(&Trial::test(&test.name, || Ok(()))));
    tests.sort_by_key(|test| test.pace);
    // Each test waits for its turn on a thread of its own.
    arguments.test_threads = Some(if cores == 1 { 1 } else { tests.len().max(1) });

    let (mut working, mut sleeping) = (0, 0);
    let trials = tests.into_iter().map(|Test { name, needs, pace, body }| {
        let before = (working, sleeping);
        *(if pace == Pace::Sleeps { &mut sleeping } else { &mut working }) += 1;
        Trial::ignorable_test(name.clone(), move || {
            let _turn = match pace {
                Pace::Long | Pace::Brief => WORKING.enter(before.0, cores),
                Pace::Sleeps => SLEEPING.enter(before.1, 2 * cores),
                Pace::Alone => {
                    SLEEPING.wait_until_ended(before.1);
                    WORKING.enter(before.0, 1)
                }
            };
            match needs::lack(needs) {
                Some(lack) if std::env::var_os("CI").is_some() => return Err(lack.into()),
                Some(lack) => return Ok(Completion::ignored_with(lack)),
                None => {}
            }
            let start = Instant::now();
            body();
            TIMES.lock().unwrap().push((start.elapsed(), name));
            Ok(Completion::Completed)
        })
    });
    let conclusion = libtest_mimic::run(&arguments, trials.collect());

    let mut times = std::mem::take(&mut *TIMES.lock().unwrap());
    times.sort();
    for (time, name) in times.iter().rev().take_while(|(time, _)| time.as_secs() >= 15) {
        println!("slow: {:3} s  {name}", time.as_secs());
    }
    conclusion.exit()
}
