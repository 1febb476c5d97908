//! What all pages are made of: the reports', and the dashboard's.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::chart::{ChartMark, MarkShape};
use crate::plots::Plot;

/// Small enough for its text to be read on a phone, to whose width it shrinks.
const CHART: (u32, u32) = (440, 290);

/// A whole page, with more for its `head`.
pub fn page(title: &str, head: Markup, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { "Spadger: " (title) }
                style { (PreEscaped(include_str!("page.css"))) }
                (head)
            }
            body { (body) }
        }
    };
    page.into_string()
}

/// A page that may run and load nothing.
pub(crate) fn offline_page(title: &str, body: Markup) -> String {
    let policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
    page(title, html! { meta http-equiv="Content-Security-Policy" content=(policy); }, body)
}

/// A row of large figures, each with its title, and perhaps a note.
pub fn key_figures<'a>(
    figures: impl IntoIterator<Item = (&'a str, String, Option<String>)>,
) -> Markup {
    html! {
        dl.figures {
            @for (title, value, note) in figures {
                div { dt { (title) } dd { (value) @if let Some(note) = note { small { (note) } } } }
            }
        }
    }
}

/// A plot and its legend, with something `below` them.
pub(crate) fn figure(Plot { id, title, caption, chart }: &Plot, below: Markup) -> Markup {
    let border = |mark: &ChartMark| {
        let width = if let MarkShape::Blocks(_) = mark.shape { "0.8rem" } else { "3px" };
        format!("border-top: {width} {}", mark.pen.border())
    };
    html! {
        figure id=(id) {
            figcaption { h2 { (title) } p { (caption) } }
            // plotters escapes whatever text it is given.
            div.chart role="img" aria-label=(title) { (PreEscaped(chart.svg(CHART, false))) }
            ul.legend { @for mark in &chart.marks { li { i style=(border(mark)) {} (mark.label) } } }
            (below)
        }
    }
}
