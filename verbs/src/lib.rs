//! The traffic engine.
