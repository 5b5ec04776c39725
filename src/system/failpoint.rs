//! Named steps of the commit protocols, at which a test can crash the process.

/// In a debug build, `MILLRACE_FAILPOINT=name:n` kills the process at its `n`th arrival at `name`, and
/// `name:n:stop` freezes it there.
/// A release build has no such code.
#[inline]
pub fn failpoint(name: &'static str) {
    #[cfg(test)]
    crate::simulation::arrive(name);
    #[cfg(debug_assertions)]
    armed::arrive(name);
    #[cfg(not(debug_assertions))]
    let _ = name;
}

/// Whether a test waits at `name`. Never, in a release build.
#[inline]
pub fn is_armed(name: &'static str) -> bool {
    #[cfg(debug_assertions)]
    return armed::TARGET.as_ref().is_some_and(|(target, ..)| target == name);
    #[cfg(not(debug_assertions))]
    return name.is_empty();
}

#[cfg(debug_assertions)]
mod armed {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    use signal_hook::consts::{SIGKILL, SIGSTOP};

    pub static TARGET: LazyLock<Option<(String, u64, i32)>> = LazyLock::new(|| {
        let setting = std::env::var("MILLRACE_FAILPOINT").ok()?;
        let (name, arrival) = setting.split_once(':')?;
        let (arrival, signal) = arrival.strip_suffix(":stop").map_or((arrival, SIGKILL), |at| (at, SIGSTOP));
        Some((name.to_owned(), arrival.parse().ok()?, signal))
    });
    static ARRIVALS: AtomicU64 = AtomicU64::new(0);

    pub fn arrive(name: &str) {
        if let Some((target, arrival, signal)) = &*TARGET
            && target == name
            && ARRIVALS.fetch_add(1, Ordering::Relaxed) + 1 == *arrival
        {
            _ = signal_hook::low_level::raise(*signal);
        }
    }
}
