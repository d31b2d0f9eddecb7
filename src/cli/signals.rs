//! Stopping at a safe moment.

use std::sync::{Arc, atomic::AtomicBool};

use lego_interp::{Error, Result};
use signal_hook::consts::{SIGINT, SIGTERM};

/// A flag that Ctrl-C and SIGTERM set. A second Ctrl-C ends the process at once.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_shutdown(SIGINT, 1, flag.clone())
        .and_then(|_| signal_hook::flag::register(SIGINT, flag.clone()))
        .and_then(|_| signal_hook::flag::register(SIGTERM, flag.clone()))
        .map_err(|error| Error::Failed(format!("cannot listen for Ctrl-C: {error}")))?;
    Ok(flag)
}
