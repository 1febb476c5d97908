//! What the job engine decides. Read the `.txt` files here, starting with `limits`.

use spadger_core::{Span, Time};
use spadger_jobs::{Capacity, Engine, Indexed, Patience, ReorderLimit};
use spadger_transcript::Page;

struct Ended(u64);

impl Indexed for Ended {
    fn index(&self) -> u64 {
        self.0
    }
}

/// A job, and a page of all that is done to it and all that it answers.
struct Script {
    engine: Engine<&'static str, Ended>,
    taken: u64,
    page: Page,
}

impl Script {
    fn new(tasks: usize, bytes: usize, is_in_order: bool) -> Self {
        let engine = Engine::new(Capacity { tasks, bytes }, is_in_order);
        Self { engine, taken: 0, page: Page::default() }
    }

    fn say(&self, what: String) {
        self.page.line(what);
        self.page.line(match self.engine.room() {
            Some(Capacity { tasks, bytes }) => {
                format!("    room for {tasks} tasks and {bytes} bytes")
            }
            None if self.engine.is_over() => "    the job is over".into(),
            None => "    no room".into(),
        });
    }

    fn add(&mut self, tasks: usize, bytes: usize) {
        self.engine.add(Capacity { tasks, bytes });
        self.say(format!("{tasks} tasks are added, with {bytes} bytes"));
    }

    fn end(&mut self, indices: &[u64], bytes: usize) {
        self.engine.end(&mut indices.iter().copied().map(Ended).collect(), bytes);
        self.say(format!("{indices:?} end, and free {bytes} bytes"));
    }

    fn take(&mut self) {
        let mut ready = Vec::new();
        self.engine.give(&mut ready);
        self.taken += ready.len() as u64;
        self.engine.set_taken(self.taken);
        self.say(format!(
            "the user takes {:?}",
            ready.iter().map(Ended::index).collect::<Vec<_>>()
        ));
    }

    fn hold(&mut self, key: u64, name: &'static str, inputs: &[u64]) {
        self.engine.dependencies.hold(key, name, inputs.iter().copied());
        self.page.line(format!("task {key}, {name}, waits for the inputs {inputs:?}"));
    }

    fn succeed(&mut self, input: u64) {
        let ready = self.engine.dependencies.succeed(input);
        self.page.line(format!("input {input} succeeds\n    ready: {ready:?}"));
    }

    fn fail(&mut self, input: u64) {
        let failed = self.engine.dependencies.fail(input);
        self.page.line(format!("input {input} fails\n    failed: {failed:?}"));
    }
}

#[test]
fn a_task_counts_until_its_outcome_is_taken_and_its_input_until_it_ends() {
    let mut job = Script::new(4, 100, false);
    job.add(2, 10);
    job.page.note("The last task may go beyond the bytes.");
    job.add(1, 500);
    job.end(&[2], 500);
    job.add(1, 0);
    job.page.note("Only taking outcomes makes room for more tasks. They come as they ended.");
    job.end(&[0], 5);
    job.take();
    job.page.note("A sealed job is over once its last outcome is taken.");
    job.engine.seal();
    job.end(&[3, 1], 5);
    job.take();
    job.page.check("limits");
}

#[test]
fn outcomes_in_order_wait_for_the_first_and_count_meanwhile() {
    let mut job = Script::new(3, 100, true);
    job.add(3, 0);
    job.end(&[2, 1], 0);
    job.take();
    job.end(&[0], 0);
    job.take();
    job.page.check("in_order");
}

#[test]
fn a_task_waits_for_all_of_its_inputs_and_fails_with_any() {
    let mut job = Script::new(10, 100, false);
    job.hold(0, "sum", &[7, 8, 7]);
    job.hold(1, "plot", &[7]);
    job.hold(2, "report", &[8, 9]);
    job.hold(3, "mail", &[9, 10]);
    job.succeed(7);
    job.page
        .note("An input may be reported again, for a task that began to wait after it had ended.");
    job.hold(4, "late", &[7]);
    job.succeed(7);
    job.page.note("A task that is cancelled no longer waits.");
    job.page.line(format!("cancelled: {:?}", job.engine.dependencies.remove(3..=3)));
    job.fail(9);
    job.page.note("A task that has failed does not come out again.");
    job.succeed(8);
    job.succeed(10);
    assert!(job.engine.dependencies.is_empty());
    job.page.check("dependencies");
}

#[test]
fn patience_runs_out_for_as_long_as_tasks_keep_being_given_up_on() {
    let (mut patience, page) = (Patience::default(), Page::default());
    let at = |millis| Time::ZERO + Span::millis(millis);
    for (millis, has_waited) in [(0, false), (5000, true), (5900, false), (7000, false)] {
        patience.give_up(at(millis), has_waited);
        let waited = if has_waited { "after its wait" } else { "with no wait" };
        page.line(format!("at {millis} ms, a task is given up on {waited}"));
        page.line(format!(
            "    half a second later, new tasks wait: {}",
            !patience.has_run_out(at(millis + 500))
        ));
    }
    page.check("patience");
}

#[test]
fn running_ahead_of_a_slow_task_is_bounded_by_what_can_be_kept() {
    let (mut limit, page) = (ReorderLimit::new(1000), Page::default());
    let say = |what: &str, limit: &ReorderLimit| {
        page.line(format!(
            "{what}\n    {} spare tasks; reached: {}",
            limit.spare_tasks(),
            limit.is_reached()
        ));
    };
    say("nothing is known of the outputs", &limit);
    for bytes in [1, 200, 800] {
        limit.keep(bytes);
        say(&format!("an output of {bytes} bytes is kept"), &limit);
    }
    limit.release(800);
    say("the last is released", &limit);
    page.check("reorder_limit");
}
