//! A heatmap in the terminal.

use console::Style;
use figure::attention_color;
use ndarray::Array2;

const SHADES: [char; 5] = [' ', '░', '▒', '▓', '█'];

/// Values from 0 to 1 on coloured cells; where colour is off, beside shaded blocks.
pub fn heatmap(values: &Array2<f64>, labels: &[String]) -> String {
    let cell = |&value: &f64| {
        if !console::colors_enabled() {
            let shade = SHADES[((value * 4.0).round() as usize).min(4)];
            return format!(" {value:.2}{shade}{shade}");
        }
        let [[red, green, blue], ink] = attention_color(value);
        Style::new()
            .on_true_color(red, green, blue)
            .true_color(ink[0], ink[1], ink[2])
            .apply_to(format!(" {value:.2}  "))
            .to_string()
    };
    let header = labels.iter().fold(" ".repeat(6), |header, label| format!("{header} {label:^4}  "));
    let rows = values
        .outer_iter()
        .zip(labels)
        .map(|(row, label)| format!("{label:>5} {}", row.iter().map(cell).collect::<String>()));
    [header].into_iter().chain(rows).map(|line| line.trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}
