//! The main figures as an SVG of small bar charts, which reads on a light and on a dark page.

use crate::results::{Results, rounded};
use crate::stores::{LEAFLOG, PER_FIELD, mergeable};

const PANEL: (usize, usize) = (420, 135);
const LABEL_WIDTH: usize = 85;
const BAR_WIDTH: f64 = 255.0;

pub fn svg(results: &Results) -> String {
    let panels = [
        ("Field reads a second (more is better)", "read fields /s", PER_FIELD),
        ("Document reads a second (more is better)", "read documents /s", PER_FIELD),
        ("Durable commits a second (more is better)", "commit one writer /s", PER_FIELD),
        ("The same from 16 writers (more is better)", "commit 16 writers /s", PER_FIELD),
        ("Seconds to import (less is better)", "import s", PER_FIELD),
        ("Milliseconds to open, warm (less is better)", "open ms", PER_FIELD),
        ("Milliseconds to open after 3,000 edits (less is better)", "open merging ms", mergeable::NAMES),
        ("Megabytes to do that (less is better)", "open merging own MB", mergeable::NAMES),
    ];
    let (width, height) = (PANEL.0 * 2, PANEL.1 * panels.len().div_ceil(2));
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' width='{width}' \
         font-family='sans-serif' font-size='13' fill='#768390'>\n"
    );
    for (number, (title, figure, peers)) in panels.into_iter().enumerate() {
        let (x, y) = (number % 2 * PANEL.0, number / 2 * PANEL.1);
        svg += &format!("<g transform='translate({x} {y})'><text y='18' font-weight='bold'>{title}</text>\n");
        let medians = [LEAFLOG]
            .into_iter()
            .chain(peers)
            .filter_map(|store| Some((store, results.get(1, figure, store)?.median)));
        let bars: Vec<_> = medians.collect();
        let longest = bars.iter().map(|bar| bar.1).fold(0.0, f64::max);
        for (row, (store, median)) in bars.into_iter().enumerate() {
            let (top, length) = (30 + row * 23, (median / longest * BAR_WIDTH).ceil() as usize);
            let (line, end, colour) =
                (top + 13, LABEL_WIDTH + length + 6, if store == LEAFLOG { "#2da44e" } else { "#8c959f" });
            svg += &format!(
                "<text y='{line}'>{store}</text><rect x='{LABEL_WIDTH}' y='{top}' width='{length}' height='17' \
                 fill='{colour}'/><text x='{end}' y='{line}'>{}</text>\n",
                rounded(median)
            );
        }
        svg += "</g>\n";
    }
    svg + "</svg>\n"
}
