//! A trained sparse autoencoder or transcoder at its site of a model: opening it, saving it, and measuring its fit.

mod basis;
mod coder;
mod first_use;
mod fit;
mod formats;
mod sites;
mod trained_on;

use std::path::Path;

pub use basis::DictionaryBasis;
pub use coder::{Normalization, SparseCoder, Sparsity};
pub use first_use::{FitReport, fit_without_loss};
pub(crate) use fit::counted_tokens;
pub use fit::{Fit, measure_fits, skipped_tokens};
pub(crate) use formats::folder_of_file;
pub use sites::site_width;

use self::{formats::Stored, sites::locate, trained_on::TrainedOn};
use data::{Result, error::require};
use hub::{Checkpoint, Subfolder, blame};
use model::{Model, Norm, Site};

#[derive(Debug)]
pub struct Dictionary {
    /// The folder or hub address, as the user gave it.
    pub name: String,
    /// The site that the encoder reads.
    pub input: Site,
    /// The site that the decoder reconstructs. A transcoder's comes after its input.
    pub output: Site,
    /// It is on the model's device.
    pub coder: SparseCoder,
    trained_on: TrainedOn,
    /// Of the coder as it was stored.
    checksum: f64,
    has_absorbed_norm: bool,
}

impl Dictionary {
    /// A coder that was trained on this checkpoint, on texts of at most `context_size` tokens.
    pub fn new(
        name: &str,
        checkpoint: &Checkpoint,
        sites: [Site; 2],
        coder: SparseCoder,
        context_size: usize,
    ) -> Result<Self> {
        Self::at_sites(name, &checkpoint.model, sites, &coder, TrainedOn::of(checkpoint, context_size)?)
    }

    /// The same for a model without a tokenizer, such as a LEGO run's, which is known only as `model_name`.
    pub fn of_model(
        name: &str,
        (model, model_name): (&Model, &str),
        sites: [Site; 2],
        coder: &SparseCoder,
        context_size: usize,
    ) -> Result<Self> {
        let (model_name, context_size) = (Some(model_name.to_owned()), Some(context_size));
        Self::at_sites(
            name,
            model,
            sites,
            coder,
            TrainedOn { model_name, context_size, ..TrainedOn::default() },
        )
    }

    /// Opens a dictionary of SAELens, sparsify or Gemma Scope from a folder, or from
    /// `hf:OWNER/REPOSITORY/FOLDER[@REVISION]`. One that was trained on another model is refused. A job must also show
    /// what [`Dictionary::check`] finds.
    pub fn open(address: &str, checkpoint: &Checkpoint) -> Result<Self> {
        Self::open_in(address, checkpoint, &checkpoint.model)
    }

    /// [`Dictionary::open`] for a relative of the checkpoint's model, whose norms may have other gains.
    fn open_in(address: &str, checkpoint: &Checkpoint, model: &Model) -> Result<Self> {
        let stored = formats::read(&Subfolder::open(folder_of_file(address).unwrap_or(address))?);
        let open = |stored: Stored| {
            stored.trained_on.refuse_other_model(checkpoint)?;
            Self::of_stored(address, stored, model)
        };
        stored.and_then(open).map_err(blame(address))
    }

    /// This dictionary of `checkpoint` as it reads a related model, if that differs from how it reads its own.
    pub fn for_relative(&self, checkpoint: &Checkpoint, relative: &Model) -> Result<Option<Self>> {
        self.has_absorbed_norm.then(|| Self::open_in(&self.name, checkpoint, relative)).transpose()
    }

    fn of_stored(name: &str, stored: Stored, model: &Model) -> Result<Self> {
        let Stored { mut coder, input, output, processing, mut trained_on } = stored;
        let (read, written) = (locate(model, &input)?, locate(model, &output)?);
        require!(
            written.norm.is_none(),
            "reconstructs `{output}`, the output of a norm, which is not supported; choose a dictionary of another site"
        );
        processing.apply(&mut coder, model, [read.site, written.site])?;
        let norm = model.block(read.site.layer().max(1)).feed_forward_norm.as_ref();
        trained_on.is_site_ambiguous = input.ends_with("hook_normalized")
            && trained_on.identity.is_none()
            && !processing.folds_norms
            && norm.is_some_and(|norm| norm.is_centred);
        let mut dictionary = Self::at_sites(name, model, [read.site, written.site], &coder, trained_on)?;
        read.norm.filter(|_| !processing.folds_norms).map(|norm| dictionary.absorb(norm)).transpose()?;
        Ok(dictionary)
    }

    fn at_sites(
        name: &str,
        model: &Model,
        [input, output]: [Site; 2],
        coder: &SparseCoder,
        trained_on: TrainedOn,
    ) -> Result<Self> {
        require!(
            input <= output,
            "reads {input} and writes {output}, which is computed earlier; swap the two"
        );
        for (site, width) in [input, output].into_iter().zip(coder.widths()) {
            let expected = site_width(model, site)?;
            require!(
                width == expected,
                "has a width of {width}, and this model has {expected} at {}; give the model that it was trained on",
                sites::hook_name(model, site)
            );
        }
        let (name, checksum, coder) = (name.to_owned(), coder.checksum()?, coder.to_device(model.device())?);
        Ok(Self { name, input, output, coder, trained_on, checksum, has_absorbed_norm: false })
    }

    /// Makes a transcoder of a norm's output read the normalized stream, by moving the gain and the bias into its weights.
    fn absorb(&mut self, norm: &Norm) -> Result<()> {
        self.has_absorbed_norm = true;
        let coder = &mut self.coder;
        if std::mem::take(&mut coder.subtracts_decoder_bias) {
            coder.b_enc = coder.b_enc.f_sub(&coder.b_dec.f_matmul(&coder.w_enc)?)?;
        }
        if let Some(bias) = &norm.bias {
            coder.b_enc = coder.b_enc.f_add(&bias.f_matmul(&coder.w_enc)?)?;
            if let Some(w_skip) = &coder.w_skip {
                coder.b_dec = coder.b_dec.f_add(&w_skip.f_matmul(bias)?)?;
            }
        }
        coder.w_enc = coder.w_enc.f_mul(&norm.gain()?.f_unsqueeze(1)?)?;
        let gain = norm.gain()?;
        coder.w_skip = coder.w_skip.as_ref().map(|w_skip| w_skip.f_mul(&gain)).transpose()?;
        Ok(())
    }

    pub fn is_transcoder(&self) -> bool {
        self.input != self.output
    }

    /// The sites under TransformerLens's names, for a report.
    pub fn site_names(&self, model: &Model) -> String {
        let [input, output] = [self.input, self.output].map(|site| sites::hook_name(model, site));
        if self.is_transcoder() { format!("{input} to {output}") } else { input }
    }

    /// Writes SAELens's `sae_weights.safetensors` and `cfg.json` into a folder, in place of any that are there.
    pub fn save(&self, folder: &Path, model: &Model) -> Result<()> {
        formats::write(self, model, folder)
    }
}
