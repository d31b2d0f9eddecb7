//! Enums that users spell out, with one spelling for flags, configs, tables and messages.

/// Declares an enum with `ALL`, `name`, `Display`, `FromStr` (any letter case, `-` or `_`) and serde.
#[macro_export]
macro_rules! named_enum {
    (
        $(#[$doc:meta])* $visibility:vis enum $type:ident as $noun:literal {
            $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)+
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String", into = "&'static str")]
        $visibility enum $type {
            $($(#[$variant_doc])* $variant,)+
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The spelling used in flags, configs and tables.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                $crate::names::find($noun, text, Self::ALL, Self::name)
            }
        }

        impl TryFrom<String> for $type {
            type Error = $crate::Error;

            fn try_from(text: String) -> $crate::Result<Self> {
                text.parse()
            }
        }

        impl From<$type> for &'static str {
            fn from(value: $type) -> Self {
                value.name()
            }
        }
    };
}

pub use named_enum;

/// A name as it is compared: trimmed, in lower case, with `_` for `-`.
pub fn normal(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

/// The value that `text` names.
pub fn find<T: Copy>(noun: &str, text: &str, all: &[T], name: fn(T) -> &'static str) -> crate::Result<T> {
    let typed = normal(text);
    all.iter().copied().find(|&value| normal(name(value)) == typed).ok_or_else(|| {
        let known: Vec<_> = all.iter().map(|&value| name(value)).collect();
        crate::error::usage!("unknown {noun} `{text}`; {}", crate::error::suggest(&typed, &known))
    })
}
