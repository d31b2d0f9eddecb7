//! The tokens with which a model ends a text.

use serde_json::Value;

use crate::Checkpoint;
use data::{Error, Result};

const FILE: &str = "generation_config.json";

impl Checkpoint {
    /// The `eos_token_id` of `generation_config.json`, or else of `config.json`: those at which `transformers` stops.
    pub fn end_tokens(&self) -> Result<Vec<u32>> {
        let files =
            self.origin.as_ref().map(|origin| origin.whole.generation_config.contents()).transpose()?;
        let parse = |bytes: &Vec<u8>| {
            serde_json::from_str::<Value>(String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}'))
                .map_err(|error| {
                    Error::file(&self.source, format!("has a damaged {FILE} ({error}); save it again"))
                })
        };
        let own = files.as_ref().and_then(|files| files.get(FILE)).map(parse).transpose()?;
        let named = own.as_ref().map(|own| &own["eos_token_id"]).filter(|ids| !ids.is_null());
        let named = named.unwrap_or(&self.settings["eos_token_id"]);
        let ids = named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice);
        Ok(ids.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()).collect())
    }
}
