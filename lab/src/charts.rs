// SPDX-License-Identifier: MIT
//! Charts as SVG.

use anyhow::Result;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

/// Okabe and Ito's, which readers with any colour vision can tell apart.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0, 0, 0),
    RGBColor(230, 159, 0),
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
];
const FONT: (&str, u32) = ("sans-serif", 16);

/// A name for the legend, an index into the colours, and the values.
pub type Series<'a> = (&'a str, usize, Vec<f64>);

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

/// With `categories`, the series are bars. Without, they are lines over seconds.
pub fn chart(unit: &str, categories: &[&str], all: &[Series]) -> Result<String> {
    plot(unit, categories.is_empty().then_some("second of guest time"), categories, all)
}

/// Lines over the `steps` of what `across` names.
pub fn curve(unit: &str, across: &str, steps: &[&str], all: &[Series]) -> Result<String> {
    plot(unit, Some(across), steps, all)
}

fn plot(
    unit: &str,
    lines_over: Option<&str>,
    categories: &[&str],
    all: &[Series],
) -> Result<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (540, 340)).into_drawing_area();
        area.fill(&WHITE)?;
        let top = all.iter().flat_map(|it| &it.2).fold(1.0, |a: f64, &b| a.max(b));
        let count = all.iter().map(|it| it.2.len()).max().unwrap_or(1) as f64;
        let across = if categories.is_empty() { 0.0..count } else { -0.5..count - 0.5 };
        // The share of the height that the legend takes.
        let legend = 0.1 + 0.075 * all.len() as f64;
        let mut chart = ChartBuilder::on(&area)
            .margin(12)
            .x_label_area_size(44)
            .y_label_area_size(68)
            .build_cartesian_2d(across, 0.0..top / (1.0 - legend))?;
        let label = |x: &f64| match categories.get(x.round() as usize) {
            None if categories.is_empty() => format!("{x:.0}"),
            // The ticks are sums of fractions, so they are whole numbers only nearly.
            Some(name) if (x - x.round()).abs() < 1e-6 => (*name).to_owned(),
            _ => String::new(),
        };
        (chart.configure_mesh().disable_x_mesh().max_light_lines(0).label_style(FONT))
            .x_label_formatter(&label)
            .y_label_formatter(&|y| format!("{y:.*}", usize::from(top < 8.0)))
            .x_desc(lines_over.unwrap_or_default())
            .y_desc(unit)
            .draw()?;
        for (place, series) in all.iter().enumerate() {
            draw(&mut chart, series, lines_over.is_none().then_some((place, all.len())))?;
        }
        (chart.configure_series_labels().label_font(FONT).background_style(WHITE.mix(0.85)))
            .position(SeriesLabelPosition::UpperRight)
            .draw()?;
    }
    Ok(svg)
}

/// `bar` is which of how many bars in each category, or none for a line.
fn draw(
    chart: &mut Chart,
    (name, colour, values): &Series,
    bar: Option<(usize, usize)>,
) -> Result<()> {
    let colour = COLOURS[*colour];
    let points = values.iter().enumerate().map(|(x, &y)| (x as f64, y));
    let drawn = match bar {
        None => chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?,
        Some((place, of)) => chart.draw_series(points.map(|(x, y)| {
            let edge = |place: usize| x - 0.4 + 0.8 * place as f64 / of as f64;
            Rectangle::new([(edge(place), 0.0), (edge(place + 1), y)], colour.filled())
        }))?,
    };
    drawn
        .label(*name)
        .legend(move |(x, y)| Rectangle::new([(x, y - 4), (x + 16, y + 4)], colour.filled()));
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_category_is_named_once_however_many_there_are() {
        let names = ["first", "second", "third", "fourth", "fifth"];
        for names in (1..=names.len()).map(|count| &names[..count]) {
            let svg = super::chart("Mpps", names, &[("ours", 0, vec![1.0; names.len()])]).unwrap();
            assert!(names.iter().all(|name| svg.matches(name).count() == 1), "{names:?}");
        }
    }
}
