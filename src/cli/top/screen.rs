//! What `top` draws. It fits 80 × 24, and gives whatever more there is to the workers.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Constraint::{self, Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Row, Sparkline, Table};
use spadger_core::{count, counted, printable};
use spadger_report::figures::{rate, time};
use spadger_report::live::percentile;

use crate::cli::jobs::ListedJob;
use crate::cli::rates::Rates;
use crate::cli::survey::{Survey, SurveyedWorker, show_resources};

const ORDERS: [&str; 3] = ["name", "use", "queue"];
const BAR: usize = 12;
/// Updates whose throughput is remembered: more than any terminal has columns.
const HISTORY: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Screen {
    order: usize,
    /// Whether the jobs have the workers' place, and so are what scrolls.
    shows_all_jobs: bool,
    /// The first row that is shown, and how many there is room for.
    first: usize,
    page: usize,
    /// Successes a second at each update, the latest last.
    history: VecDeque<f64>,
}

impl Screen {
    pub(super) fn note_throughput(&mut self, per_second: f64) {
        self.history.push_back(per_second);
        self.history.drain(..self.history.len().saturating_sub(HISTORY));
    }

    pub(super) fn press(&mut self, key: KeyCode) {
        self.first = match key {
            KeyCode::Down | KeyCode::Char('j') => self.first.saturating_add(1),
            KeyCode::Up | KeyCode::Char('k') => self.first.saturating_sub(1),
            KeyCode::PageDown | KeyCode::Char(' ') => self.first.saturating_add(self.page),
            KeyCode::PageUp => self.first.saturating_sub(self.page),
            KeyCode::End | KeyCode::Char('G') => usize::MAX,
            KeyCode::Home | KeyCode::Char('g') => 0,
            KeyCode::Char('s') => {
                self.order = (self.order + 1) % ORDERS.len();
                0
            }
            KeyCode::Tab => {
                self.shows_all_jobs = !self.shows_all_jobs;
                0
            }
            _ => self.first,
        };
    }

    pub(super) fn draw(
        &mut self,
        frame: &mut Frame<'_>,
        survey: &Survey,
        jobs: &[ListedJob],
        rates: &Rates,
    ) {
        let most_rows = usize::from(frame.area().height / 8);
        let tenants = rates.tenants().len().min(most_rows) as u16;
        let busiest = if self.shows_all_jobs { 0 } else { jobs.len().min(most_rows) as u16 };
        let busiest = if busiest == 0 { 0 } else { busiest + 2 };
        let lines = summarise(survey, jobs, rates);
        let rows = [
            Length(lines.len().max(3) as u16),
            Length(4),
            Length(tenants + 2),
            Length(busiest),
            Fill(1),
            Length(1),
        ];
        let [summary, throughput, tenants, busiest, main, keys] =
            Layout::vertical(rows).areas(frame.area());
        frame.render_widget(Paragraph::new(lines), summary);
        draw_throughput(frame, throughput, &self.history);
        draw_tenants(frame, tenants, rates);

        let mut jobs: Vec<_> = jobs.iter().collect();
        jobs.sort_by_key(|job| Reverse(job.running));
        let help = if self.shows_all_jobs {
            let shown = self.scroll(main, jobs.len());
            draw_jobs(frame, main, &jobs[shown]);
            format!("jobs {}   Tab workers", self.describe_page(jobs.len()))
        } else {
            draw_jobs(frame, busiest, &jobs[..busiest.height.saturating_sub(2).into()]);
            self.draw_workers(frame, main, &survey.workers);
            let page = self.describe_page(survey.workers.len());
            format!("workers {page}, by {}   s sort   Tab jobs", ORDERS[self.order])
        };
        frame.render_widget(Line::from(format!("{help}   ↑↓ scroll   q quit")).dim(), keys);
    }

    /// Which of so many `rows` there is room for in `area`, under their titles.
    fn scroll(&mut self, area: Rect, rows: usize) -> Range<usize> {
        self.page = usize::from(area.height.saturating_sub(1));
        self.first = self.first.min(rows.saturating_sub(self.page));
        self.first..(self.first + self.page).min(rows)
    }

    fn describe_page(&self, rows: usize) -> String {
        let (first, last) = ((self.first + 1).min(rows), (self.first + self.page).min(rows));
        format!("{first}-{last} of {}", count(rows as u64))
    }

    fn draw_workers(&mut self, frame: &mut Frame<'_>, area: Rect, workers: &[SurveyedWorker]) {
        let mut sorted: Vec<_> = workers.iter().collect();
        match ORDERS[self.order] {
            "use" => sorted.sort_by_key(|worker| Reverse(1000 * worker.running / worker.slots)),
            "queue" => sorted.sort_by_key(|worker| Reverse(worker.queued)),
            _ => {}
        }
        let row = |worker: &&SurveyedWorker| {
            let used = (BAR * worker.running as usize).div_ceil(worker.slots as usize).min(BAR);
            [
                worker.title(),
                "█".repeat(used) + &"·".repeat(BAR - used),
                count(worker.running.into()),
                count(worker.slots.into()),
                count(worker.queued.into()),
                time(worker.round_trip_us * 1e3),
            ]
        };
        let rows = sorted[self.scroll(area, workers.len())].iter().map(row);
        let titles = ["worker", "", "running", "slots", "queued", "round trip"];
        frame.render_widget(
            table(
                titles,
                [Fill(1), Length(BAR as u16), Length(8), Length(7), Length(9), Length(11)],
                rows,
            ),
            area,
        );
    }
}

fn summarise(survey: &Survey, jobs: &[ListedJob], rates: &Rates) -> Vec<Line<'static>> {
    let sum = |of: fn(&SurveyedWorker) -> u32| {
        count(survey.workers.iter().map(|worker| u64::from(of(worker))).sum())
    };
    let (schedulers, workers) = (
        counted(survey.schedulers.len() as u64, "scheduler"),
        counted(survey.workers.len() as u64, "worker"),
    );
    let cells = match survey.schedulers.chunk_by(|a, b| a.cell == b.cell).count() {
        0 | 1 => String::new(),
        cells => format!("{cells} cells, "),
    };
    let fleet = format!(
        "{cells}{schedulers}, {workers}, {} of {} slots in use, {}",
        sum(|worker| worker.running),
        sum(|worker| worker.slots),
        counted(jobs.len() as u64, "job")
    );
    let wait = |share| percentile(&rates.waits(), share);
    let waiting = count(survey.schedulers.iter().map(|scheduler| scheduler.waiting).sum());
    let missing = survey
        .unreachable
        .iter()
        .map(|missing| format!("cannot reach the {} {}", missing.role, missing.name));
    let troubles = missing.chain(survey.workers.iter().filter_map(|worker| worker.warning()));
    vec![
        Line::from(fleet).bold(),
        Line::from(printable(&show_resources(&survey.workers))),
        Line::from(format!(
            "{waiting} waiting; wait p50 {}, p90 {}, p99 {}",
            wait(0.5),
            wait(0.9),
            wait(0.99)
        )),
        Line::from(printable(&troubles.collect::<Vec<_>>().join("; "))).reversed().bold(),
    ]
    .into_iter()
    .filter(|line| line.width() > 0)
    .collect()
}

fn draw_throughput(frame: &mut Frame<'_>, area: Rect, history: &VecDeque<f64>) {
    let [figures, graph] = Layout::horizontal([Length(17), Fill(1)])
        .areas(Rect { height: area.height.saturating_sub(1), ..area });
    let recent = history.range(history.len().saturating_sub(graph.width.into())..);
    let (now, most) = (
        recent.clone().last().copied().unwrap_or(0.0),
        recent.clone().copied().fold(0.0, f64::max),
    );
    let lines = vec![
        Line::from(format!("{} tasks/s", rate(now))).bold(),
        Line::from(format!("at most {}", rate(most))).dim(),
    ];
    frame.render_widget(Paragraph::new(lines), figures);
    frame
        .render_widget(Sparkline::default().data(recent.map(|&rate| (rate * 100.0) as u64)), graph);
}

fn draw_tenants(frame: &mut Frame<'_>, area: Rect, rates: &Rates) {
    let mut tenants: Vec<_> = rates.tenants().into_iter().collect();
    tenants.sort_by_key(|(_, tenant)| {
        Reverse((tenant.slots as u64, tenant.succeeded as u64, tenant.outstanding))
    });
    let all: f64 = tenants.iter().map(|(_, tenant)| tenant.slots).sum();
    let rows = tenants.iter().take(area.height.saturating_sub(2).into()).map(|(name, tenant)| {
        let share =
            if all > 0.0 { format!("{:.0}%", 100.0 * tenant.slots / all) } else { "-".into() };
        [
            (*name).to_owned(),
            tenant.weight.to_string(),
            share,
            rate(tenant.succeeded),
            rate(tenant.unsuccessful),
            count(tenant.outstanding),
        ]
    });
    let titles = ["tenant", "weight", "slot time", "tasks/s", "failed/s", "in flight"];
    frame.render_widget(
        table(titles, [Fill(1), Length(7), Length(10), Length(8), Length(9), Length(11)], rows),
        area,
    );
}

/// A narrow terminal has only the columns that say which job it is, and what holds it up.
fn draw_jobs(frame: &mut Frame<'_>, area: Rect, jobs: &[&ListedJob]) {
    const WIDE: u16 = 130;
    // For each of `ListedJob::TITLES`: its width, and whether it is shown in any case.
    const COLUMNS: [(Constraint, bool); ListedJob::TITLES.len()] = [
        (Length(10), true),
        (Fill(1), true),
        (Length(8), true),
        (Length(10), false),
        (Length(8), false),
        (Length(7), true),
        (Length(9), true),
        (Length(11), false),
        (Length(7), false),
        (Length(9), false),
        (Fill(3), true),
    ];
    let is_shown = |column: usize| COLUMNS[column].1 || area.width >= WIDE;
    let row = |cells: [String; ListedJob::TITLES.len()]| {
        let figures = ListedJob::TEXT_COLUMNS..cells.len() - 1;
        let cells = cells.iter().enumerate().filter(|&(column, _)| is_shown(column));
        Row::new(cells.map(|(column, cell)| {
            let line = Line::from(printable(cell));
            if figures.contains(&column) { line.right_aligned() } else { line }
        }))
    };
    let widths =
        (0..COLUMNS.len()).filter(|&column| is_shown(column)).map(|column| COLUMNS[column].0);
    let table = Table::new(jobs.iter().map(|job| row(job.cells())), widths);
    frame.render_widget(table.header(row(ListedJob::TITLES.map(Into::into)).reversed()), area);
}

/// The first column is text, and the rest are figures.
fn table<const N: usize>(
    titles: [&str; N],
    widths: [Constraint; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Table<'static> {
    let row = |cells: [String; N]| {
        let align = |(column, cell): (usize, String)| {
            if column == 0 {
                Line::from(printable(&cell))
            } else {
                Line::from(cell).right_aligned()
            }
        };
        Row::new(cells.into_iter().enumerate().map(align))
    };
    Table::new(rows.map(row), widths).header(row(titles.map(Into::into)).reversed())
}
