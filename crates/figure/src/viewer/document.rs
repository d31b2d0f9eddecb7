//! A report as a page in the viewer's style. It has no script, and every piece of text is escaped here.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{Page, STYLE, hex};
use crate::{Figure, shaded::Shaded, style::ink_on};
use data::{Result, printable};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="generator" content="lego-interp">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">"#;
const OWN_STYLE: &str = include_str!("document.css");

pub struct Document {
    title: String,
    body: String,
}

fn escaped(text: &str) -> String {
    printable::line(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", escaped(text))
}

impl Document {
    pub fn new(title: &str) -> Self {
        Self { title: title.to_owned(), body: element("h1", title) }
    }

    pub fn heading(&mut self, text: &str) {
        self.body += &format!("\n{}", element("h2", text));
    }

    pub fn paragraph(&mut self, text: &str) {
        self.body += &format!("\n{}", element("p", text));
    }

    pub fn warning(&mut self, text: &str) {
        self.body += &format!("\n<p class=\"warning\">Warning: {}</p>", escaped(text));
    }

    pub fn table(&mut self, header: &[String], rows: &[Vec<String>]) {
        let row = |tag, cells: &[String]| {
            format!("<tr>{}</tr>\n", String::from_iter(cells.iter().map(|cell| element(tag, cell))))
        };
        let rows = String::from_iter(rows.iter().map(|cells| row("td", cells)));
        self.body += &format!("\n<div class=\"table\"><table>{}{rows}</table></div>", row("th", header));
    }

    /// Pointing at a token shows its value.
    pub fn excerpts(&mut self, shaded: &Shaded) {
        for excerpt in &shaded.excerpts {
            let token = |(index, (token, value)): (usize, &(String, Option<f32>))| {
                let color = shaded.color(*value);
                let class = match index {
                    _ if index == excerpt.focus => " class=\"attending\"",
                    _ if Some(index) == excerpt.attended => " class=\"attended\"",
                    _ => "",
                };
                format!(
                    "<span{class} style=\"background:{};color:{}\" title=\"{}\">{}</span>",
                    hex(color),
                    hex(ink_on(color)),
                    value.map_or("left out".to_owned(), |value| format!("{value:.3}")),
                    escaped(token)
                )
            };
            self.body += &format!(
                "\n<div class=\"excerpt\">{}<p class=\"tokens\">{}</p></div>",
                element("small", &excerpt.label),
                String::from_iter(excerpt.tokens.iter().enumerate().map(token))
            );
        }
    }

    pub fn figure(&mut self, figure: &Figure, description: &str) -> Result<()> {
        let svg = BASE64_STANDARD.encode(figure.to_svg()?);
        self.body +=
            &format!("\n<img alt=\"{}\" src=\"data:image/svg+xml;base64,{svg}\">", escaped(description));
        Ok(())
    }

    pub fn into_page(self) -> Page {
        let (title, body) = (element("title", &self.title), self.body);
        Page(format!(
            "{HEAD}\n{title}\n<style>\n{STYLE}\n{OWN_STYLE}</style>\n</head>\n<body>\n{body}\n</body>\n</html>\n"
        ))
    }
}
