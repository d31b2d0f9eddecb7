//! Training any model family on experiences of text, and measuring those runs.
