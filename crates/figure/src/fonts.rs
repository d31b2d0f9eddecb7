//! The built-in font, and the system's fonts for the letters that it lacks.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
};

use resvg::usvg::fontdb::{Database, FaceInfo, ID, Source, Style, Weight};
use rustybuzz::{Face, UnicodeBuffer};

pub(super) fn is_built_in(letter: char) -> bool {
    static FACE: LazyLock<Face<'static>> =
        LazyLock::new(|| Face::from_slice(dejavu::sans::regular(), 0).expect("the built-in font is valid"));
    letter.is_ascii() || letter.is_control() || FACE.glyph_index(letter).is_some()
}

/// The fonts with which one SVG is rendered.
pub(super) struct Fonts {
    pub database: Database,
    /// The system's font for each letter that needs one.
    borrowed: BTreeMap<char, ID>,
    /// The letters that no font has.
    pub missing: BTreeSet<char>,
}

fn family(face: &FaceInfo) -> &str {
    face.families.first().map_or("", |(name, _)| name)
}

impl Fonts {
    /// The system's fonts are looked at only if the built-in one lacks a letter.
    pub fn for_svg(svg: &str) -> Self {
        let missing = svg.chars().filter(|&letter| !is_built_in(letter)).collect();
        let mut fonts = Self { database: Database::new(), borrowed: BTreeMap::new(), missing };
        for font in [dejavu::sans::regular(), dejavu::sans::bold()] {
            fonts.database.load_font_source(Source::Binary(Arc::new(font)));
        }
        if !fonts.missing.is_empty() {
            fonts.borrow_from_system();
        }
        fonts
    }

    fn borrow_from_system(&mut self) {
        let mut system = Database::new();
        system.load_system_fonts();
        // The name goes into an attribute of the SVG.
        let mut faces =
            Vec::from_iter(system.faces().filter(|face| !family(face).contains(['"', '\'', '<', '&'])));
        faces.sort_by_key(|face| {
            (
                face.style != Style::Normal,
                face.weight != Weight::NORMAL,
                !family(face).contains("Sans"),
                family(face),
            )
        });
        for face in faces {
            let found = system.with_face_data(face.id, |data, index| {
                let glyphs = rustybuzz::ttf_parser::Face::parse(data, index).ok()?;
                Some(Vec::from_iter(
                    self.missing.extract_if(.., |&letter| glyphs.glyph_index(letter).is_some()),
                ))
            });
            if let Some(letters) = found.flatten().filter(|letters| !letters.is_empty()) {
                let id = self.database.push_face_info(face.clone());
                self.borrowed.extend(letters.into_iter().map(|letter| (letter, id)));
            }
        }
    }

    #[cfg(feature = "pdf")]
    pub fn are_all_built_in(&self) -> bool {
        self.borrowed.is_empty()
    }

    /// The SVG with each run of letters in a borrowed font placed by itself. The renderer's own fallback loses
    /// letters from a line of mixed scripts.
    pub fn placed_in(&self, svg: &str) -> String {
        // plotters puts a text on the line after its tag.
        let tags = [""].into_iter().chain(svg.lines());
        let line = |(tag, line): (&str, &str)| {
            let is_mixed =
                tag.starts_with("<text ") && line.chars().any(|letter| self.borrowed.contains_key(&letter));
            is_mixed.then(|| self.runs(tag, line.trim())).flatten().unwrap_or_else(|| line.to_owned()) + "\n"
        };
        tags.zip(svg.lines()).map(line).collect()
    }

    fn runs(&self, tag: &str, text: &str) -> Option<String> {
        let attribute = |name: &str| tag.split_once(&format!(" {name}=\""))?.1.split('"').next();
        let [x, size] = ["x", "font-size"].map(|name| attribute(name)?.parse::<f64>().ok());
        let own = self.database.faces().nth(usize::from(attribute("font-weight") == Some("bold")))?.id;
        let (letters, font) =
            (Vec::from_iter(text.chars()), |letter: &char| *self.borrowed.get(letter).unwrap_or(&own));
        let mut runs = Vec::new();
        for run in letters.chunk_by(|a, b| font(a) == font(b)) {
            let (id, run) = (font(&run[0]), String::from_iter(run));
            runs.push((id, size? * self.ems(id, &run)?, run));
        }
        let before =
            ["start", "middle", "end"].iter().position(|anchor| attribute("text-anchor") == Some(anchor))?;
        let (mut x, mut placed) =
            (x? - runs.iter().map(|run| run.1).sum::<f64>() * before as f64 / 2.0, String::new());
        for (id, width, run) in runs {
            let family = family(self.database.face(id)?);
            placed +=
                &format!(r#"<tspan x="{x:.1}" text-anchor="start" font-family="'{family}'">{run}</tspan>"#);
            x += width;
        }
        Some(placed)
    }

    /// The width of some of an SVG's text in one font.
    fn ems(&self, font: ID, text: &str) -> Option<f64> {
        let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&apos;", "'"), ("&amp;", "&")];
        let mut buffer = UnicodeBuffer::new();
        buffer.push_str(
            &entities.iter().fold(text.to_owned(), |text, (entity, letter)| text.replace(entity, letter)),
        );
        self.database.with_face_data(font, |data, index| {
            let face = Face::from_slice(data, index)?;
            let advance: i32 = rustybuzz::shape(&face, &[], buffer)
                .glyph_positions()
                .iter()
                .map(|glyph| glyph.x_advance)
                .sum();
            Some(f64::from(advance) / f64::from(face.units_per_em()))
        })?
    }
}
