//! An allocator offers all the free slots to the framework with the lowest share. They are idle
//! until it has placed one job on them, and has declined the rest.
//!
//! A framework with nothing waiting gets no offers, and one that can use none declines at once.

use std::collections::BTreeMap;
use std::mem::take;

use spadger_core::Span;

use super::Tuning;
use super::backlog::Frameworks;
use super::world::{Architecture, ModelTask, ModelWorld};

/// Free slots, by worker. Each worker's count as one offer.
type FreeSlots = BTreeMap<usize, u32>;

pub(super) struct Offers {
    timeout: Span,
    frameworks: Frameworks,
    is_deciding: Vec<bool>,
    /// The free slots that are on offer to no one.
    unoffered: FreeSlots,
}

pub(super) enum OfferEvent {
    /// Offers come back, declined or expired.
    Returned(FreeSlots),
    Decided {
        framework: usize,
    },
}

impl Architecture for Offers {
    type Event = OfferEvent;

    fn new(world: &ModelWorld<'_, OfferEvent>, tuning: Tuning) -> Self {
        let frameworks = Frameworks::new(world);
        Self {
            timeout: tuning.offer_timeout,
            is_deciding: vec![false; frameworks.all.len()],
            frameworks,
            unoffered: world.free().iter().copied().enumerate().collect(),
        }
    }

    fn submit(&mut self, world: &mut ModelWorld<'_, OfferEvent>, mut job: Vec<ModelTask>) {
        let owner = self.frameworks.assign(&mut job);
        self.frameworks.all[owner].queue.extend(job);
        self.allocate(world);
    }

    fn reported(&mut self, world: &mut ModelWorld<'_, OfferEvent>, worker: usize, task: ModelTask) {
        self.frameworks.all[task.owner].using -= u64::from(task.slots);
        *self.unoffered.entry(worker).or_default() += task.slots;
        self.allocate(world);
    }

    fn handle(&mut self, world: &mut ModelWorld<'_, OfferEvent>, event: OfferEvent) {
        match event {
            OfferEvent::Returned(mut slots) => {
                if slots.len() > self.unoffered.len() {
                    std::mem::swap(&mut slots, &mut self.unoffered);
                }
                for (worker, free) in slots {
                    *self.unoffered.entry(worker).or_default() += free;
                }
            }
            OfferEvent::Decided { framework } => self.is_deciding[framework] = false,
        }
        self.allocate(world);
    }
}

impl Offers {
    /// Offers the free slots to one framework after another, until one can use it.
    fn allocate(&mut self, world: &mut ModelWorld<'_, OfferEvent>) {
        let mut declined = Vec::new();
        while !self.unoffered.is_empty()
            && let Some(framework) = self
                .frameworks
                .neediest(|nth, _| !self.is_deciding[nth] && !declined.contains(&nth))
        {
            match self.choose(world, framework) {
                chosen if chosen.is_empty() => {
                    world.meter.count(
                        world.now,
                        |it| &mut it.declined_offers,
                        self.unoffered.len(),
                    );
                    declined.push(framework);
                }
                chosen => self.answer(world, framework, &chosen),
            }
        }
    }

    /// An unoffered worker for each task of the framework's first job, as far as there is room.
    fn choose(&self, world: &ModelWorld<'_, OfferEvent>, framework: usize) -> Vec<usize> {
        let queue = &self.frameworks.all[framework].queue;
        let (head, eligible) = (queue[0], &world.eligible[queue[0].stream]);
        let usable =
            self.unoffered.iter().filter(|(worker, _)| eligible.binary_search(worker).is_ok());
        let places = usable
            .flat_map(|(&worker, free)| std::iter::repeat_n(worker, (free / head.slots) as usize));
        let job = queue.iter().take_while(|task| task.job == head.job);
        job.zip(places).map(|(_, worker)| worker).collect()
    }

    fn answer(&mut self, world: &mut ModelWorld<'_, OfferEvent>, nth: usize, chosen: &[usize]) {
        let (framework, mut offer) = (&mut self.frameworks.all[nth], take(&mut self.unoffered));
        // A decision that outlasts its offer is kept, so the next offer is accepted at once.
        let tasks = framework.queue.iter_mut().take(chosen.len());
        let cost = tasks.fold(Span::ZERO, |sum, task| sum + take(&mut task.cost));
        let at = world.decide(nth, cost);
        let (mut declined, mut expired) = (0, 0);
        if cost > self.timeout {
            expired = offer.len();
        } else {
            declined = offer.len() - chosen.chunk_by(usize::eq).count();
            for (&worker, task) in chosen.iter().zip(framework.queue.drain(..chosen.len())) {
                let left = offer.remove(&worker).expect("it was chosen from these") - task.slots;
                offer.extend((left > 0).then_some((worker, left)));
                framework.using += u64::from(task.slots);
                world.launch(at, worker, task);
            }
        }
        world.meter.count(world.now, |waste| &mut waste.declined_offers, declined);
        world.meter.count(world.now, |waste| &mut waste.expired_offers, expired);
        self.is_deciding[nth] = true;
        world.schedule(at.min(world.now + self.timeout), OfferEvent::Returned(offer));
        world.schedule(at, OfferEvent::Decided { framework: nth });
    }
}
