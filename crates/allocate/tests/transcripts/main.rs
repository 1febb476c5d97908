//! The allocator's decisions. Read the `.txt` files here, starting with `enough`.

use spadger_allocate::{Demand, FleetWorker, Grants, JobId, JobState, ListedJob, Planner, Step};
use spadger_core::{NodeId, Span, Time};
use spadger_transcript::Page;
use spadger_wire::{Class, Needs, Profile, Prospect};

const TURN: Span = Span::millis(500);

/// A planner, and the Slurm and the fleet that the test plays.
struct Rig {
    planner: Planner,
    max_workers: usize,
    now: Time,
    page: Page,
    jobs: Vec<ListedJob>,
    workers: Vec<FleetWorker>,
    demands: Vec<Demand>,
    /// Whether `sbatch` fails, and whether Slurm takes the job even so.
    refusal: Option<bool>,
    is_promising: bool,
}

/// Two nodes of four CPUs and one of two, for an hour.
fn grants() -> Grants {
    Grants::new([("n1", 4), ("n2", 4), ("n3", 2)].map(|(node, slots)| {
        (
            node.into(),
            Prospect { profile: Profile::plain("", slots), lifetime: Some(Span::secs(3600)) },
        )
    }))
}

fn wide(slots: u32) -> Class {
    let mut class = Class::default();
    class.placement.needs = Needs { slots, ..Needs::default() }.shared();
    class
}

fn lasting(seconds: u64) -> Class {
    let mut class = Class::default();
    class.attempt.timeout = Some(Span::secs(seconds));
    class
}

impl Rig {
    fn new(max_workers: usize) -> Self {
        Self {
            planner: Planner::new(grants(), max_workers),
            max_workers,
            now: Time::ZERO,
            page: Page::default(),
            jobs: Vec::new(),
            workers: Vec::new(),
            demands: Vec::new(),
            refusal: None,
            is_promising: true,
        }
    }

    fn say(&self, line: impl std::fmt::Display) {
        self.page.line(format!("{:6.1} s  {line}", (self.now - Time::ZERO).as_secs_f64()));
    }

    /// These are now all the tasks that wait.
    fn demand(&mut self, what: &str, demands: &[(u64, Class)]) {
        self.say(format!("waiting: {what}"));
        self.demands =
            demands.iter().cloned().map(|(tasks, class)| Demand { class, tasks }).collect();
        self.wait(1);
    }

    fn set(&mut self, id: JobId, state: JobState, node: &str) {
        self.say(format!("job {id} is {state:?} {node}").trim_end());
        self.jobs[id as usize - 1] = ListedJob { id, state, node: node.into() };
    }

    fn join(&mut self, id: JobId, node: &str, slots: u32, seconds_left: u64) {
        self.set(id, JobState::Running, node);
        let (profile, time_left) =
            (Profile::plain(format!("{node}-{id}"), slots), Span::secs(seconds_left));
        let worker = FleetWorker {
            id: NodeId(id),
            profile: profile.into(),
            time_left: Some(time_left),
            is_idle: true,
        };
        self.workers.push(worker);
    }

    fn end(&mut self, id: JobId, state: &str, node: &str) {
        self.workers.retain(|worker| worker.id != NodeId(id));
        self.set(id, JobState::Ended(state.into()), node);
    }

    fn wait(&mut self, seconds: u64) {
        for _ in 0..2 * seconds {
            if self.planner.wants_listing(self.now) {
                let steps = self.planner.take_listing(self.now, &self.jobs);
                self.carry_out(steps);
            }
            let steps = self.planner.take_workers(self.now, &self.workers, true);
            self.carry_out(steps);
            while let steps = self.planner.plan(self.now, &self.demands, &self.workers)
                && !steps.is_empty()
            {
                self.carry_out(steps);
            }
            let is_promising = !self.planner.promise(self.now).prospects.is_empty();
            if std::mem::replace(&mut self.is_promising, is_promising) != is_promising {
                self.say(if is_promising { "    promises workers" } else { "    promises none" });
            }
            let live = self.jobs.iter().filter(|job| !matches!(job.state, JobState::Ended(_)));
            assert!(live.count() <= self.max_workers, "it is over its limit");
            self.now = self.now + TURN;
        }
    }

    fn carry_out(&mut self, steps: Vec<Step>) {
        for step in steps {
            self.say(format!("    {step:?}"));
            match step {
                Step::Submit(_) => {
                    let id = self.jobs.len() as JobId + 1;
                    if self.refusal != Some(false) {
                        let state = JobState::Pending("Priority".into());
                        self.jobs.push(ListedJob { id, state, node: String::new() });
                    }
                    self.planner.submitted(self.now, self.refusal.is_none().then_some(id));
                }
                Step::Withdraw(id) | Step::Cancel(id) => {
                    self.jobs[id as usize - 1].state = JobState::Ended("CANCELLED".into());
                }
                _ => {}
            }
        }
    }
}

#[test]
fn it_asks_for_no_more_than_the_tasks_need_or_its_limit_allows() {
    let mut rig = Rig::new(4);
    rig.demand("5 tasks", &[(5, wide(1))]);
    rig.page.note("Jobs that wait in Slurm's queue, or are starting, are not asked for again.");
    rig.set(1, JobState::Running, "n1");
    rig.wait(100);
    rig.demand("1,000 tasks", &[(1000, wide(1))]);
    rig.join(1, "n1", 4, 3600);
    rig.wait(60);
    rig.page
        .note("A short lull costs no place in the queue. After a longer one, the newest go first.");
    rig.demand("none", &[]);
    rig.demand("1,000 tasks", &[(1000, wide(1))]);
    rig.demand("3 tasks", &[(3, wide(1))]);
    rig.wait(5);
    rig.demand("none", &[]);
    rig.end(1, "COMPLETED", "n1");
    rig.wait(5);
    rig.page.check("enough");
}

#[test]
fn it_never_asks_for_a_worker_that_could_not_run_what_waits() {
    let mut rig = Rig::new(2);
    let mut of_handler = Class::default();
    let runner = spadger_wire::Runner::Handler("score".into());
    of_handler.placement.needs = Needs { runner, ..Needs::default() }.shared();
    let hopeless = [(9, wide(5)), (9, lasting(7200)), (9, of_handler)];
    rig.demand("tasks of five slots, of two hours, and of a handler", &hopeless);
    rig.wait(60);
    rig.page.note("Those hold up no other. The small node is kept out.");
    rig.demand("those, and a task of three slots", &[&hopeless[..], &[(1, wide(3))]].concat());
    rig.page.note("Slurm gives less than it seemed to offer. That is not asked for again.");
    rig.join(1, "n1", 2, 600);
    rig.wait(60);
    rig.page.check("useless");
}

#[test]
fn at_its_limit_a_worker_that_is_short_of_time_makes_way() {
    let mut rig = Rig::new(1);
    rig.demand("a task", &[(1, wide(1))]);
    rig.join(1, "n1", 4, 3600);
    rig.demand("none", &[]);
    rig.workers[0].time_left = Some(Span::secs(300));
    rig.demand("a task of half an hour", &[(1, lasting(1800))]);
    rig.end(1, "COMPLETED", "n1");
    rig.wait(5);
    rig.page.check("making_way");
}

#[test]
fn only_as_many_workers_make_way_as_are_wanted() {
    let mut rig = Rig::new(3);
    rig.demand("100 tasks", &[(100, wide(1))]);
    (1..=3).for_each(|id| rig.join(id, "n1", 4, 3600));
    rig.demand("none", &[]);
    rig.workers.iter_mut().for_each(|worker| worker.time_left = Some(Span::secs(300)));
    rig.demand("a task of half an hour", &[(1, lasting(1800))]);
    rig.end(1, "COMPLETED", "n1");
    rig.wait(5);
    rig.page.check("one_makes_way");
}

#[test]
fn it_backs_off_from_failures_and_never_gives_up() {
    let mut rig = Rig::new(3);
    rig.demand("100 tasks", &[(100, wide(1))]);
    rig.page
        .note("Jobs that fail together count once. Then one is tried at a time, on another node.");
    (1..=3).for_each(|id| rig.end(id, "FAILED", "n1"));
    rig.wait(10);
    rig.set(4, JobState::Pending("QOSMaxWallDurationPerJobLimit".into()), "");
    rig.wait(15);
    rig.page.note("This one runs, and its worker never joins.");
    rig.set(5, JobState::Running, "n2");
    rig.wait(220);
    rig.page.note("Once a worker has lasted, it asks for all that it needs.");
    rig.join(6, "n3", 2, 3600);
    rig.wait(15);
    rig.page.check("failures");
}

#[test]
fn a_failure_of_sbatch_is_tried_again_unless_slurm_has_taken_the_job() {
    let mut rig = Rig::new(3);
    rig.refusal = Some(false);
    rig.demand("a task", &[(1, wide(1))]);
    rig.wait(20);
    rig.page.note("Now sbatch times out, but the job is in the queue.");
    rig.refusal = Some(true);
    rig.wait(200);
    rig.page.check("refusals");
}

#[test]
fn after_a_restart_it_finds_its_jobs() {
    let mut rig = Rig::new(3);
    rig.demand("100 tasks", &[(100, wide(1))]);
    rig.join(1, "n1", 4, 1000);
    rig.page
        .note("The allocator starts again. The worker's age says nothing of the next one's time.");
    rig.planner = Planner::new(grants(), 3);
    rig.wait(30);
    rig.demand("a task of half an hour", &[(1, lasting(1800))]);
    rig.wait(5);
    rig.page.check("restart");
}
