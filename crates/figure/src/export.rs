//! Saving a figure. It is drawn once, as SVG; PNG and PDF are made from that.

use std::path::Path;

use resvg::{tiny_skia, usvg};

use super::{Figure, fonts::Fonts};
use data::{
    Error, Result,
    error::usage,
    names::named_enum,
    store::{OutputKind, Outputs, write_file},
};

/// usvg counts 96 pixels to the inch.
const USVG_DPI: f32 = 96.0;
const PNG_DPI: f32 = 300.0;
const LETTERS_NAMED: usize = 12;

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
    /// Writes the figure in the format that the file's extension names. It replaces only an earlier figure.
    pub fn save(&self, path: &Path) -> Result<()> {
        self.save_with_warning(path).map(drop)
    }

    /// [`Figure::save`], which also returns a warning if a PNG or PDF has letters that no installed font can draw.
    pub fn save_with_warning(&self, path: &Path) -> Result<Option<String>> {
        save_svg(&self.to_svg()?, path)
    }
}

/// [`Figure::save_with_warning`] for a figure that has been drawn already.
pub fn save_svg(svg: &str, path: &Path) -> Result<Option<String>> {
    Outputs::default().check(path, OutputKind::Figure)?;
    let format = Format::of(path)?;
    if format == Format::Svg {
        return write_file(path, svg.as_bytes()).map(|()| None);
    }
    let fonts = Fonts::for_svg(svg);
    let rendered = if format == Format::Png { png(svg, &fonts) } else { pdf(svg, &fonts) };
    write_file(path, &rendered.map_err(|error| Error::file(path, format!("cannot be rendered: {error}")))?)?;
    Ok((!fonts.missing.is_empty()).then(|| {
            format!(
                "{} shows boxes for {}, which no installed font has; install one, such as Noto Sans for that script, or save an SVG",
                path.display(),
                String::from_iter(fonts.missing.iter().take(LETTERS_NAMED))
            )
        }))
}

type Rendered<T> = std::result::Result<T, String>;

fn tree(svg: &str, fonts: &Fonts) -> Rendered<usvg::Tree> {
    let options = usvg::Options { fontdb: fonts.database.clone().into(), ..usvg::Options::default() };
    usvg::Tree::from_str(&fonts.placed_in(svg), &options).map_err(|error| error.to_string())
}

fn png(svg: &str, fonts: &Fonts) -> Rendered<Vec<u8>> {
    let (tree, scale) = (tree(svg, fonts)?, PNG_DPI / USVG_DPI);
    let [width, height] = [tree.size().width(), tree.size().height()].map(|size| (size * scale) as u32);
    let mut image = tiny_skia::Pixmap::new(width, height).ok_or("it is too large")?;
    resvg::render(&tree, tiny_skia::Transform::from_scale(scale, scale), &mut image.as_mut());
    image.encode_png().map_err(|error| error.to_string())
}

/// svg2pdf writes several fonts in random order. So bold is the one font with an outline, and text in several
/// fonts becomes shapes.
#[cfg(feature = "pdf")]
fn pdf(svg: &str, fonts: &Fonts) -> Rendered<Vec<u8>> {
    let tree = tree(&svg.replace(r#"font-weight="bold""#, r#"stroke="black" stroke-width="4""#), fonts)?;
    let options = svg2pdf::ConversionOptions { embed_text: fonts.are_all_built_in(), ..Default::default() };
    svg2pdf::to_pdf(&tree, options, svg2pdf::PageOptions { dpi: USVG_DPI }).map_err(|error| error.to_string())
}

#[cfg(not(feature = "pdf"))]
fn pdf(_: &str, _: &Fonts) -> Rendered<Vec<u8>> {
    Err("this build lacks the cargo feature `pdf`; turn it on, or save an SVG or a PNG".to_owned())
}
