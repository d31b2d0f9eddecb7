//! Saving a figure. It is drawn once, as SVG; PNG and PDF are made from that.

use std::path::Path;

use resvg::{tiny_skia, usvg};

use super::Figure;
use crate::{Error, Result, error::usage, names::named_enum, store::write_file};

/// usvg counts 96 pixels to the inch.
const USVG_DPI: f32 = 96.0;
const PNG_DPI: f32 = 300.0;

named_enum! {
    /// A figure's file format.
    pub enum Format as "figure format" {
        /// Vector, with text as text.
        Svg = "svg",
        /// 300 dots to the inch.
        Png = "png",
        /// Vector, with the font embedded.
        Pdf = "pdf",
    }
}

impl Format {
    /// The format that a file's extension names.
    pub fn of(path: &Path) -> Result<Self> {
        let format = path.extension().and_then(|extension| extension.to_str()?.parse().ok());
        format.ok_or_else(|| usage!("{}: a figure's name must end in .svg, .png or .pdf", path.display()))
    }
}

impl Figure {
    /// Writes the figure in the format that the file's extension names.
    pub fn save(&self, path: &Path) -> Result<()> {
        let (format, svg) = (Format::of(path)?, self.to_svg()?);
        let failed =
            |error: &dyn std::fmt::Display| Error::file(path, format!("cannot be rendered: {error}"));
        let tree = |svg: &str| {
            let mut options = usvg::Options::default();
            for font in [dejavu::sans::regular(), dejavu::sans::bold()] {
                options
                    .fontdb_mut()
                    .load_font_source(usvg::fontdb::Source::Binary(std::sync::Arc::new(font)));
            }
            usvg::Tree::from_str(svg, &options).map_err(|error| failed(&error))
        };
        let bytes = match format {
            Format::Svg => svg.as_bytes().to_vec(),
            Format::Pdf => {
                // svg2pdf writes several fonts in random order, so bold is the one font with an outline.
                let tree = tree(&svg.replace(r#"font-weight="bold""#, r#"stroke="black" stroke-width="4""#))?;
                svg2pdf::to_pdf(&tree, Default::default(), svg2pdf::PageOptions { dpi: USVG_DPI })
                    .map_err(|error| failed(&error))?
            }
            Format::Png => {
                let (tree, scale) = (tree(&svg)?, PNG_DPI / USVG_DPI);
                let [width, height] =
                    [tree.size().width(), tree.size().height()].map(|size| (size * scale) as u32);
                let mut image =
                    tiny_skia::Pixmap::new(width, height).ok_or_else(|| failed(&"it is too large"))?;
                resvg::render(&tree, tiny_skia::Transform::from_scale(scale, scale), &mut image.as_mut());
                image.encode_png().map_err(|error| failed(&error))?
            }
        };
        write_file(path, &bytes)
    }
}
