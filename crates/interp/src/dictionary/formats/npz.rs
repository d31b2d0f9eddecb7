//! NumPy's archives. tch's own reader panics on a damaged one, and refuses a matrix that was saved transposed.

use std::{collections::BTreeMap, fs::File, io::Read, path::Path};

use tch::{Device, Kind, Tensor};

use data::{Error, Result, interrupt};

/// Every array of an archive, in f32.
pub(super) fn read(path: &Path) -> Result<BTreeMap<String, Tensor>> {
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::file(path, format!("is no readable NumPy archive ({cause}); copy it again"))
    };
    let mut archive =
        zip::ZipArchive::new(File::open(path).map_err(Error::io(path))?).map_err(|error| damaged(&error))?;
    let count = archive.len();
    let read = |index| {
        interrupt::check()?;
        let (mut entry, mut bytes) = (archive.by_index(index).map_err(|error| damaged(&error))?, Vec::new());
        let name = entry.name().trim_end_matches(".npy").to_owned();
        let subject = format!("needs, for `{name}`,");
        model::memory::require_room(
            Device::Cpu,
            2 * u128::from(entry.size()),
            &subject,
            "choose a narrower dictionary",
        )?;
        entry.read_to_end(&mut bytes).map_err(|error| damaged(&error))?;
        let array = array(&bytes)
            .ok_or_else(|| damaged(&format!("`{name}` is no array of floating-point numbers")))?;
        Ok((name, array.f_to_kind(Kind::Float)?))
    };
    (0..count).map(read).collect()
}

/// A `.npy` file, whose header is like `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }`.
fn array(bytes: &[u8]) -> Option<Tensor> {
    let (length, rest) = bytes.strip_prefix(b"\x93NUMPY\x01\x00")?.split_first_chunk()?;
    let (header, values) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
    let header = str::from_utf8(header).ok()?;
    let kinds = [("'<f2'", Kind::Half), ("'<f4'", Kind::Float), ("'<f8'", Kind::Double)];
    let (_, kind) = kinds.into_iter().find(|(name, _)| header.contains(name))?;
    let sizes = header.split(['(', ')']).nth(1)?.split(',').map(str::trim).filter(|size| !size.is_empty());
    let mut shape = sizes.map(|size| size.parse().ok()).collect::<Option<Vec<i64>>>()?;
    let is_transposed = header.contains("'fortran_order': True");
    if is_transposed {
        shape.reverse();
    }
    let count = (values.len() / kind.elt_size_in_bytes()) as i64;
    let array = Tensor::f_from_data_size(values, &[count], kind).ok()?.f_view(&shape[..]).ok()?;
    if is_transposed { array.f_tr().ok() } else { Some(array) }
}
