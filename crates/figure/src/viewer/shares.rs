//! Numbers from 0 to 1, packed small enough to travel inside a page.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Serialize, Serializer};

const MISSING: u16 = u16::MAX;
const ONE: u16 = MISSING - 1;

/// Each number is kept to within 1e-5 in 16 bits. They serialise as the base64 of their little-endian bytes.
#[derive(Clone, Debug, Default)]
pub struct Shares(Vec<u16>);

impl Shares {
    /// The most bytes that `count` numbers take when serialised.
    pub fn bytes(count: usize) -> usize {
        (2 * count).div_ceil(3) * 4 + 3
    }

    pub fn extend(&mut self, shares: impl IntoIterator<Item = impl Into<Option<f64>>>) {
        let pack = |share: f64| (share.clamp(0.0, 1.0) * f64::from(ONE)).round() as u16;
        let finite = shares.into_iter().map(|share| share.into().filter(|share| share.is_finite()));
        self.0.extend(finite.map(|share| share.map_or(MISSING, pack)));
    }
}

impl<T: Into<Option<f64>>> FromIterator<T> for Shares {
    fn from_iter<I: IntoIterator<Item = T>>(shares: I) -> Self {
        let mut packed = Self::default();
        packed.extend(shares);
        packed
    }
}

impl Serialize for Shares {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytemuck::cast_slice::<u16, u8>(&self.0)))
    }
}
