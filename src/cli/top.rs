//! `spadger top`: the fleet's state, live.

mod screen;

use std::io::{self, IsTerminal};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use spadger_core::Span;
use spadger_wire::Listing;
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;

use self::screen::Screen;
use super::failure::{Failure, Fallible, SUCCESS};
use super::observer::{FleetArgs, FleetObserver};
use super::rates::Rates;
use super::signals::Signals;
use super::survey::Survey;
use super::{jobs, values};

/// How long answers are given to arrive before they are shown. Later ones show the next time.
const ANSWERS_WITHIN: Span = Span::millis(100);

#[derive(Debug, clap::Args)]
pub(super) struct TopArgs {
    /// The time between updates. Each asks every worker and client once for each scheduler
    #[arg(long, value_name = "T", default_value = "1s", value_parser = values::period)]
    interval: Span,
    #[command(flatten)]
    fleet: FleetArgs,
}

pub(super) async fn run(args: TopArgs) -> Fallible {
    if !io::stdout().is_terminal() {
        return Err(Failure::usage(
            "top needs a terminal: for a pipe or a file, use `spadger status`",
        ));
    }
    let key = args.fleet.network.any_key()?;
    let observer = FleetObserver::start(&args.fleet, &key, "top", Some(Listing::All)).await?;
    let survey = Survey::new(&observer.look().await?);
    if let Some(missing) = survey.unreachable.first().filter(|_| survey.schedulers.is_empty()) {
        return Err(Failure::other(format!(
            "cannot reach the scheduler {}: {}",
            missing.name, missing.cause
        )));
    }
    let mut signals = Signals::catch()?;
    // This also restores the terminal after a panic.
    let mut terminal = ratatui::try_init()?;
    let outcome = signals.unless(watch(&observer, &mut terminal, args.interval)).await;
    ratatui::try_restore()?;
    observer.stop().await;
    outcome.transpose().map(|_| SUCCESS)
}

async fn watch(
    observer: &FleetObserver,
    terminal: &mut DefaultTerminal,
    interval: Span,
) -> Fallible<()> {
    let (sender, mut events) = mpsc::channel(16);
    std::thread::spawn(move || {
        while event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {}
    });
    let mut ticks = tokio::time::interval(interval.into());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut rates, mut screen) = (Rates::default(), Screen::default());
    let look = async |rates: &mut Rates, screen: &mut Screen| -> Fallible<_> {
        let view = observer.look().await?;
        rates.update(&view.sightings);
        screen.note_throughput(rates.total(|tenant| tenant.succeeded));
        Ok((Survey::new(&view), jobs::list(&view)))
    };
    let (mut survey, mut jobs) = look(&mut rates, &mut screen).await?;

    loop {
        terminal.draw(|frame| screen.draw(frame, &survey, &jobs, &rates))?;
        tokio::select! {
            _ = ticks.tick() => {
                observer.refresh().await;
                tokio::time::sleep(ANSWERS_WITHIN.min(interval / 2).into()).await;
                (survey, jobs) = look(&mut rates, &mut screen).await?;
            }
            event = events.recv() => match event {
                None | Some(Event::Key(
                    KeyEvent { code: KeyCode::Char('q') | KeyCode::Esc, .. }
                    | KeyEvent { code: KeyCode::Char('c'), modifiers: KeyModifiers::CONTROL, .. },
                )) => return Ok(()),
                Some(Event::Key(key)) => screen.press(key.code),
                Some(_) => {}
            },
        }
    }
}
