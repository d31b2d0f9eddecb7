//! Stopping at a safe moment.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use data::{Error, Result, store::discard_unfinished};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

use super::output::note;

fn cannot_listen(error: std::io::Error) -> Error {
    Error::Failed(format!("cannot listen for Ctrl-C: {error}"))
}

/// Whether the process was started with a signal ignored, as by `nohup` or as a script's background job.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.map_or(signal == SIGHUP, |mask| mask >> (signal - 1) & 1 == 1)
}

/// Lets Ctrl-C, SIGTERM and a closed terminal end the process as usual, once all that is half written is removed.
pub fn clean_up_when_stopped() -> Result<()> {
    let heeded = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = Signals::new(heeded).map_err(cannot_listen)?;
    thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            discard_unfinished();
            drop(signal_hook::low_level::emulate_default_handler(signal));
        }
    });
    Ok(())
}

/// A flag that Ctrl-C and SIGTERM set. A second Ctrl-C ends the process at once.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_shutdown(SIGINT, 1, flag.clone())
        .and_then(|_| signal_hook::flag::register(SIGINT, flag.clone()))
        .and_then(|_| signal_hook::flag::register(SIGTERM, flag.clone()))
        .map_err(cannot_listen)?;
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
            discard_unfinished();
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
