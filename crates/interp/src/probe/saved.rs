//! A direction in a file of its own, which makes it a unit like a head or a neuron.

use std::{
    path::Path,
    sync::{Mutex, PoisonError},
};

use safetensors::Dtype;
use serde::{Deserialize, Serialize};
use tch::{Kind, Tensor};

use crate::dictionary::site_width;
use data::{
    Error, Result,
    error::require,
    options::option,
    store::{DIRECTION_KIND, OpenFile, TensorReader, TensorWriter},
};
use hub::{Checkpoint, Kinship, ModelIdentity};
use model::{Basis, NamedSite, Site, convert::to_vec};

const TENSORS: [&str; 2] = ["direction", "centre"];

/// How a direction was found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirectionOrigin {
    pub method: String,
    /// The label that the direction points away from, and the label that it points to.
    pub labels: [String; 2],
    pub covers_first_token: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct Header {
    model: ModelIdentity,
    site: String,
    #[serde(flatten)]
    origin: DirectionOrigin,
}

/// A basis of one unit. Its activation is 0 at a centre, and rises by 1 when the direction is added to the site.
#[derive(Debug)]
pub struct SavedDirection {
    name: String,
    site: Site,
    header: Header,
    /// The direction and the centre, `[2, width]`. Threads share a basis, and may not share a tensor.
    vectors: Mutex<Tensor>,
    warnings: Vec<String>,
}

impl SavedDirection {
    /// Writes a direction and its centre, each `[width]`.
    pub fn write(
        path: &Path,
        checkpoint: &Checkpoint,
        site: Site,
        vectors: [&Tensor; 2],
        origin: DirectionOrigin,
    ) -> Result<()> {
        let site = NamedSite::ours(site).name;
        require!(
            vectors[0].f_norm()?.f_double_value(&[])? > 0.0,
            "the labels do not differ at {site}, so there is no direction to save; choose another {} or {}",
            option("layer"),
            option("span")
        );
        let header = Header { model: ModelIdentity::of(checkpoint)?, site, origin };
        let declared = TENSORS.map(|name| (name.to_owned(), Dtype::F32, vec![vectors[0].numel()]));
        let mut file = TensorWriter::create(path, DIRECTION_KIND, &header, declared.into())?;
        TENSORS.iter().zip(vectors).try_for_each(|(name, vector)| file.append(name, &to_vec(vector)?))?;
        file.commit()
    }

    /// Refuses a direction that was found on an unrelated model, and warns if the model is only a relative.
    pub fn open(source: &str, checkpoint: &Checkpoint) -> Result<Self> {
        let (mut file, model) = (TensorReader::open(OpenFile::file(Path::new(source))?)?, &checkpoint.model);
        let refusal = |problem: &str| {
            Error::file(source, format!("{problem}; run `probe` on this model, and save its direction"))
        };
        let header: Header = file.info(DIRECTION_KIND).map_err(|_| refusal("is no saved direction"))?;
        let (kinship, found_on, given) =
            (header.model.kinship(checkpoint)?, &header.model.name, &checkpoint.source);
        if kinship == Kinship::Other {
            return Err(refusal(&format!(
                "is a direction of {found_on}, and the weights of {given} are unrelated"
            )));
        }
        let site = match model.sites_named(&header.site).as_deref() {
            Ok([named]) => named.site,
            _ => return Err(refusal(&format!("is a direction at {}, which {given} lacks", header.site))),
        };
        let width = site_width(model, site)?;
        let mut values = vec![0.0; 2 * width];
        for (name, values) in TENSORS.iter().zip(values.chunks_mut(width)) {
            file.expect::<f32>(name, &[width])
                .map_err(|_| refusal(&format!("has no f32 tensor `{name}` of the site's width, {width}")))?;
            file.read_finite(name, 0, values)?;
        }
        if !values[..width].iter().map(|value| value * value).sum::<f32>().is_normal() {
            return Err(refusal("holds a direction whose length is 0 or out of range"));
        }
        let warning = (kinship == Kinship::FineTuned).then(|| {
            format!(
                "{source} was found on {found_on}. {given} is a related model with other weights, so the direction \
                 may mean something else there."
            )
        });
        let vectors = Tensor::f_from_slice(&values)?.f_view([2, -1])?.f_to_device(model.device())?;
        let (name, warnings) = (source.to_owned(), warning.into_iter().collect());
        Ok(Self { name, site, header, vectors: Mutex::new(vectors), warnings })
    }

    pub fn origin(&self) -> &DirectionOrigin {
        &self.header.origin
    }

    fn vector(&self, index: i64) -> Result<Tensor> {
        Ok(self.vectors.lock().unwrap_or_else(PoisonError::into_inner).f_get(index)?)
    }
}

impl Basis for SavedDirection {
    fn name(&self) -> &str {
        &self.name
    }

    fn reads(&self) -> Site {
        self.site
    }

    fn encode(&self, read: &Tensor) -> Result<Tensor> {
        Ok(read.f_sub(&self.bias()?)?.f_matmul(&self.encoder()?.f_tr()?)?)
    }

    fn encoder(&self) -> Result<Tensor> {
        let direction = self.decoder()?;
        Ok(direction.f_div(&direction.f_square()?.f_sum(Kind::Float)?)?)
    }

    fn decoder(&self) -> Result<Tensor> {
        Ok(self.vector(0)?.f_unsqueeze(0)?)
    }

    fn bias(&self) -> Result<Tensor> {
        self.vector(1)
    }

    fn covers_first_token(&self) -> bool {
        self.header.origin.covers_first_token
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }
}
