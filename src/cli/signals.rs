//! Stopping at a safe moment.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use crate::{Error, Result};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::output::note;

/// A flag that Ctrl-C and SIGTERM set. A second Ctrl-C ends the process at once.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_shutdown(SIGINT, 1, flag.clone())
        .and_then(|_| signal_hook::flag::register(SIGINT, flag.clone()))
        .and_then(|_| signal_hook::flag::register(SIGTERM, flag.clone()))
        .map_err(|error| Error::Failed(format!("cannot listen for Ctrl-C: {error}")))?;
    Ok(flag)
}

/// Ends the process on Ctrl-C or SIGTERM, whatever it is doing, as soon as no work asks for a delay.
/// Files are replaced atomically, so only work that has something to save needs one.
pub struct PromptStop {
    pub requested: Arc<AtomicBool>,
    delays: Arc<AtomicUsize>,
}

impl PromptStop {
    pub fn with_message(message: &'static str) -> Result<Self> {
        let stop = Self { requested: stop_flag()?, delays: Arc::default() };
        let (requested, delays) = (stop.requested.clone(), stop.delays.clone());
        thread::spawn(move || {
            while !requested.load(SeqCst) || delays.load(SeqCst) > 0 {
                thread::sleep(Duration::from_millis(20));
            }
            note(format!("{}error: {message}", if console::user_attended_stderr() { "\n" } else { "" }));
            // An ordinary exit would run libtorch's destructors under the threads that still use it.
            signal_hook::low_level::exit(1)
        });
        Ok(stop)
    }

    /// Keeps the process alive until [`PromptStop::allow`]; the work in between must watch `requested` itself.
    pub fn delay(&self) {
        self.delays.fetch_add(1, SeqCst);
    }

    pub fn allow(&self) {
        self.delays.fetch_sub(1, SeqCst);
    }

    /// Never returns if a stop was requested.
    pub fn end_if_requested(&self) {
        while self.requested.load(SeqCst) {
            thread::park();
        }
    }
}
