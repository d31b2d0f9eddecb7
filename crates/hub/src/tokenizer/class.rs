//! Which of its tokenizer classes `AutoTokenizer` would choose, and that class's defaults.

use serde_json::Value;

/// A class of `transformers`. All but `Generic` keep only the vocabulary of `tokenizer.json`, and rebuild the rest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Class {
    Albert,
    Bert,
    DistilBert,
    Gemma,
    Generic,
    Gpt2,
    GptNeoX,
    Llama,
    Qwen2,
    Roberta,
    XlmRoberta,
}

const END_OF_TEXT: &str = "<|endoftext|>";

impl Class {
    fn named(name: &str) -> Option<Self> {
        Some(match name.trim_end_matches("Fast") {
            "AlbertTokenizer" => Self::Albert,
            "BertTokenizer" | "ConvBertTokenizer" | "ElectraTokenizer" | "MobileBertTokenizer" => Self::Bert,
            "DistilBertTokenizer" => Self::DistilBert,
            "PreTrainedTokenizer" | "TokenizersBackend" => Self::Generic,
            "GemmaTokenizer" => Self::Gemma,
            "GPT2Tokenizer" => Self::Gpt2,
            "GPTNeoXTokenizer" => Self::GptNeoX,
            "LlamaTokenizer" => Self::Llama,
            "Qwen2Tokenizer" => Self::Qwen2,
            "RobertaTokenizer" => Self::Roberta,
            "XLMRobertaTokenizer" => Self::XlmRoberta,
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Albert => "AlbertTokenizer",
            Self::Bert => "BertTokenizer",
            Self::DistilBert => "DistilBertTokenizer",
            Self::Gemma => "GemmaTokenizer",
            Self::Generic => "PreTrainedTokenizerFast",
            Self::Gpt2 => "GPT2Tokenizer",
            Self::GptNeoX => "GPTNeoXTokenizer",
            Self::Llama => "LlamaTokenizer",
            Self::Qwen2 => "Qwen2Tokenizer",
            Self::Roberta => "RobertaTokenizer",
            Self::XlmRoberta => "XLMRobertaTokenizer",
        }
    }

    fn of_family(model_type: &str) -> Option<Self> {
        Some(match model_type {
            "albert" => Self::Albert,
            "bert" | "distilbert" => Self::Bert,
            "gpt2" => Self::Gpt2,
            "gpt_neox" => Self::GptNeoX,
            "gemma2" | "gemma3" | "gemma3_text" => Self::Gemma,
            "llama" | "modernbert" => Self::Generic,
            "qwen3" => Self::Qwen2,
            "roberta" => Self::Roberta,
            "xlm-roberta" => Self::XlmRoberta,
            _ => return None,
        })
    }

    /// From `config.json`, `tokenizer_config.json` and any `tokenizer.json`. The error names what is not supported.
    pub fn choose(config: &Value, options: &Value, file: Option<&Value>) -> Result<Self, String> {
        let declared = options["tokenizer_class"].as_str().or(config["tokenizer_class"].as_str());
        let is_byte_level = |file: &Value| {
            ["normalizer", "pre_tokenizer", "post_processor", "decoder"]
                .iter()
                .any(|stage| file[stage].to_string().contains("\"ByteLevel\""))
        };
        match (declared, config["model_type"].as_str()) {
            // So many of these declare the wrong class that `transformers` ignores it.
            (_, Some("qwen2")) => Ok(Self::Qwen2),
            (_, Some("mistral" | "olmo2")) => Ok(Self::Generic),
            (Some(name), _) => match Self::named(name) {
                Some(Self::Llama) if file.is_some_and(is_byte_level) => Ok(Self::Generic),
                class => class.ok_or_else(|| name.to_owned()),
            },
            (None, Some(family)) => Self::of_family(family).ok_or_else(|| format!("{family} tokenizer")),
            // Only the oldest BERTs name no family.
            (None, None) if file.is_none() || options["do_lower_case"].is_boolean() => Ok(Self::Bert),
            (None, None) => Ok(Self::Generic),
        }
    }

    /// The token that this class uses for a role, such as `mask_token`, if the options name none.
    pub fn usual_token(self, role: &str) -> Option<&'static str> {
        use Class::{Albert, Bert, DistilBert, Gemma, Gpt2, GptNeoX, Llama, Qwen2, Roberta, XlmRoberta};
        Some(match (self, role.strip_suffix("_token")?) {
            (Albert | Bert | DistilBert, "cls") | (Albert, "bos") => "[CLS]",
            (Albert | Bert | DistilBert, "sep") | (Albert, "eos") => "[SEP]",
            (Albert | Bert | DistilBert, "mask") => "[MASK]",
            (Bert | DistilBert, "unk") => "[UNK]",
            (Bert | DistilBert, "pad") => "[PAD]",
            (Albert | Gemma | Llama | Roberta | XlmRoberta, "unk") => "<unk>",
            (Albert | Gemma | Roberta | XlmRoberta, "pad") => "<pad>",
            (Roberta | XlmRoberta, "bos" | "cls") | (Llama, "bos") => "<s>",
            (Roberta | XlmRoberta, "eos" | "sep") | (Llama, "eos") => "</s>",
            (Gemma | Roberta | XlmRoberta, "mask") => "<mask>",
            (Gemma, "bos") => "<bos>",
            (Gemma, "eos") => "<eos>",
            (Gpt2 | GptNeoX, "bos" | "eos" | "unk") | (Qwen2, "eos" | "unk" | "pad") => END_OF_TEXT,
            (GptNeoX, "pad") => "<|padding|>",
            _ => return None,
        })
    }
}
