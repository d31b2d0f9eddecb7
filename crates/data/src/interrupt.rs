//! Ending long work early, for a host that outlives it. The program itself just exits.

use std::{cell::RefCell, rc::Rc};

use crate::{Error, Result};

type ShouldStop = Rc<dyn Fn() -> bool>;

thread_local! {
    static SHOULD_STOP: RefCell<Option<ShouldStop>> = const { RefCell::new(None) };
}

/// Runs `work` on this thread. The work fails soon after `should_stop` returns true.
pub fn interruptible<T>(should_stop: impl Fn() -> bool + 'static, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<ShouldStop>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SHOULD_STOP.set(self.0.take());
        }
    }
    let _outer = Restore(SHOULD_STOP.replace(Some(Rc::new(should_stop))));
    work()
}

/// Called in every loop that may be long: over layers, batches, tensors and the pieces of a download.
pub fn check() -> Result<()> {
    match SHOULD_STOP.with_borrow(Clone::clone) {
        Some(should_stop) if should_stop() => Err(Error::Failed("interrupted".to_owned())),
        _ => Ok(()),
    }
}
