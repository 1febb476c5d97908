//! Charts as SVG, drawn by plotters. This knows axes and colours, and nothing of runs.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::prelude::*;
use spadger_core::printable;

/// Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
const PALETTE: [RGBColor; 7] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0x77, 0x77, 0x77),
];
const INK: RGBColor = RGBColor(0x22, 0x22, 0x22);
const GRID: RGBColor = RGBColor(0xe4, 0xe4, 0xe4);
const BANDS: [RGBColor; 2] = [RGBColor(0xfa, 0xf3, 0xb0), RGBColor(0xdd, 0xdd, 0xe8)];
/// Charts are drawn this many times larger than they are shown, since plotters has whole pixels.
pub(crate) const ZOOM: u32 = 4;
/// The most ticks on an axis.
const TICKS: usize = 7;

/// How many lines can be told apart: each colour, solid and dotted.
pub(crate) const MOST_LINES: usize = 2 * PALETTE.len();

#[derive(Debug)]
pub(crate) struct Chart {
    pub(crate) x: Axis,
    pub(crate) y: Axis,
    pub(crate) marks: Vec<ChartMark>,
}

/// Something that is drawn, and named in the legend.
#[derive(Debug)]
pub(crate) struct ChartMark {
    pub(crate) label: String,
    pub(crate) pen: Pen,
    pub(crate) shape: MarkShape,
}

#[derive(Debug)]
pub(crate) enum MarkShape {
    Line(Vec<Point>),
    /// A line with a dot at each point.
    Dots(Vec<Point>),
    /// Rectangles, by opposite corners.
    Blocks(Vec<[Point; 2]>),
}

pub(crate) type Point = (f64, f64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pen {
    /// The nth of the palette.
    Nth(usize),
    /// Dashed, for what a line is compared with: in that line's colour, or in black.
    Reference(Option<usize>),
    /// One of two pale colours, for bands behind the lines.
    Band(usize),
    /// One colour at so many hundredths of its strength, for a heat map.
    Heat(u8),
}

#[derive(Clone, Debug)]
pub(crate) struct Axis {
    title: String,
    range: Range<f64>,
    logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    pub(crate) fn with_ticks(title: &str, range: Range<f64>, ticks: Vec<(f64, String)>) -> Self {
        Self { title: title.into(), range, logarithmic: false, ticks }
    }

    /// From zero to a round number above all of `values`.
    pub(crate) fn linear(
        title: &str,
        values: impl Iterator<Item = f64>,
        show: impl Fn(f64) -> String,
    ) -> Self {
        let most = Some(values.fold(0.0, f64::max)).filter(|&most| most > 0.0).unwrap_or(1.0);
        let decade = 10f64.powf((most / 5.0).log10().floor());
        let step = [1.0, 2.0, 2.5, 5.0]
            .map(|step| step * decade)
            .into_iter()
            .find(|step| most / step <= 5.0)
            .unwrap_or(10.0 * decade);
        let ticks: Vec<_> =
            (0..=(most / step - 1e-9).ceil() as u32).map(|tick| f64::from(tick) * step).collect();
        Self::with_ticks(
            title,
            0.0..ticks[ticks.len() - 1],
            ticks.into_iter().map(|tick| (tick, terse(&show(tick)))).collect(),
        )
    }

    /// Logarithmic if `values` span more than a decade, and otherwise linear.
    pub(crate) fn fitting(
        title: &str,
        values: impl Iterator<Item = f64> + Clone,
        show: impl Fn(f64) -> String,
    ) -> Self {
        let (least, most) = values
            .clone()
            .filter(|&value| value > 0.0)
            .fold((f64::INFINITY, 0.0), |(least, most), value| (value.min(least), value.max(most)));
        if most <= 10.0 * least {
            return Self::linear(title, values, show);
        }
        let round = |steps: &'static [f64]| {
            (least.log10().floor() as i32..=most.log10().ceil() as i32)
                .flat_map(move |power| steps.iter().map(move |step| step * 10f64.powi(power)))
        };
        let fine = round(&[1.0, 2.0, 5.0]);
        let range = fine.clone().rfind(|&tick| tick <= least).unwrap_or(least)
            ..fine.clone().find(|&tick| tick >= most).unwrap_or(most);
        let within = |tick: &f64| (range.start..=range.end).contains(tick);
        let ticks: Vec<_> = if fine.clone().filter(within).count() <= TICKS {
            fine.filter(within).collect()
        } else {
            round(&[1.0]).filter(within).collect()
        };
        Self::logarithmic(title, range, ticks, show)
    }

    /// Logarithmic, over `range`.
    pub(crate) fn logarithmic(
        title: &str,
        range: Range<f64>,
        ticks: Vec<f64>,
        show: impl Fn(f64) -> String,
    ) -> Self {
        let ticks = ticks.iter().step_by(ticks.len().div_ceil(TICKS).max(1));
        let ticks = ticks.map(|&tick| (tick, terse(&show(tick)))).collect();
        Self { title: format!("{title} (log scale)"), range, logarithmic: true, ticks }
    }

    pub(crate) fn end(&self) -> f64 {
        self.range.end
    }
}

/// A figure without the zeros that end its fraction.
fn terse(figure: &str) -> String {
    let (number, unit) = figure
        .split_at(figure.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(figure.len()));
    format!(
        "{}{unit}",
        if number.contains('.') {
            number.trim_end_matches('0').trim_end_matches('.')
        } else {
            number
        }
    )
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first, last): (i32, i32)) -> i32 {
        let [start, end, value] =
            [self.range.start, self.range.end, value.max(self.range.start).min(self.range.end)]
                .map(|value| if self.logarithmic { value.ln() } else { value });
        first + (f64::from(last - first) * (value - start) / (end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks
            .iter()
            .map(|&(tick, _)| tick)
            .filter(|_| !hint.weight().allow_light_points())
            .collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks
            .iter()
            .find(|(tick, _)| tick == value)
            .map(|(_, label)| label.clone())
            .unwrap_or_default()
    }
}

impl Pen {
    fn colour(self) -> RGBAColor {
        match self {
            Self::Nth(nth) | Self::Reference(Some(nth)) => PALETTE[nth % PALETTE.len()].into(),
            Self::Reference(None) => INK.into(),
            Self::Band(nth) => BANDS[nth].into(),
            Self::Heat(strength) => PALETTE[1].mix(f64::from(strength) / 100.0),
        }
    }

    /// The lengths of its dashes and gaps, unless it is solid.
    fn dashes(self) -> Option<(u32, u32)> {
        match self {
            Self::Reference(_) => Some((7 * ZOOM, 4 * ZOOM)),
            Self::Nth(nth) if nth >= PALETTE.len() => Some((2 * ZOOM, 3 * ZOOM)),
            _ => None,
        }
    }

    /// The CSS border that looks like it, for a legend.
    pub(crate) fn border(self) -> String {
        if self == Self::Reference(None) {
            return "dashed currentColor".into();
        }
        let RGBAColor(red, green, blue, alpha) = self.colour();
        let style = match (self, self.dashes()) {
            (_, None) => "solid",
            (Self::Reference(_), _) => "dashed",
            _ => "dotted",
        };
        format!("{style} rgb({red} {green} {blue} / {alpha})")
    }
}

impl Chart {
    /// The chart at this size, with a legend of its own if it is to `stand_alone`.
    pub(crate) fn svg(&self, (width, height): (u32, u32), stand_alone: bool) -> String {
        let (mut svg, size) = (String::new(), (width * ZOOM, height * ZOOM));
        self.draw(SVGBackend::with_string(&mut svg, size), stand_alone)
            .expect("a string takes any drawing");
        let drawn = format!(r#"width="{}" height="{}""#, size.0, size.1);
        svg.replacen(&drawn, &format!(r#"width="{width}" height="{height}""#), 1)
    }

    fn draw(
        &self,
        backend: SVGBackend<'_>,
        stand_alone: bool,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let (area, font) = (backend.into_drawing_area(), ("sans-serif", 16 * ZOOM, &INK));
        area.fill(&WHITE)?;
        let widest =
            self.y.ticks.iter().map(|(_, label)| label.chars().count() as u32).max().unwrap_or(0);
        let mut chart = ChartBuilder::on(&area)
            .margin(8 * ZOOM)
            .margin_right(26 * ZOOM)
            .x_label_area_size(40 * ZOOM)
            .y_label_area_size((30 + 7 * widest) * ZOOM)
            .build_cartesian_2d(self.x.clone(), self.y.clone())?;
        (chart.configure_mesh().x_desc(&self.x.title).y_desc(&self.y.title))
            .label_style(font)
            .axis_desc_style(font)
            .set_all_tick_mark_size(3 * ZOOM)
            .axis_style(INK.stroke_width(ZOOM))
            .bold_line_style(GRID.stroke_width(ZOOM))
            .draw()?;

        for ChartMark { label, pen, shape } in &self.marks {
            let colour = pen.colour();
            let stroke = colour.stroke_width(2 * ZOOM);
            if let MarkShape::Dots(points) = shape {
                chart.draw_series(
                    points.iter().map(|&point| Circle::new(point, 3 * ZOOM, colour.filled())),
                )?;
            }
            let drawn = match (shape, pen.dashes()) {
                (MarkShape::Blocks(blocks), _) => chart.draw_series(
                    blocks.iter().map(|&corners| Rectangle::new(corners, colour.filled())),
                )?,
                (MarkShape::Line(points) | MarkShape::Dots(points), None) => {
                    chart.draw_series(LineSeries::new(points.clone(), stroke))?
                }
                (MarkShape::Line(points) | MarkShape::Dots(points), Some((dash, gap))) => {
                    chart.draw_series(DashedLineSeries::new(points.clone(), dash, gap, stroke))?
                }
            };
            let (length, (dash, gap)) = (20 * ZOOM, pen.dashes().unwrap_or((20 * ZOOM, 0)));
            let sample = move |(x, y)| {
                plotters::element::DashedPathElement::new(
                    [(x, y), (x + length as i32, y)],
                    dash,
                    gap,
                    stroke,
                )
            };
            drawn.label(printable(label)).legend(sample);
        }
        if stand_alone {
            (chart.configure_series_labels().position(SeriesLabelPosition::LowerRight))
                .label_font(font)
                .margin(8 * ZOOM)
                .legend_area_size(26 * ZOOM)
                .background_style(WHITE.mix(0.85))
                .draw()?;
        }
        Ok(area.present()?)
    }
}
