//! The benchmark worker, its coordinator, and the stored results.
