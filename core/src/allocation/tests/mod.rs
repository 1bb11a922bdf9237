//! The allocator, driven as a kubelet would drive it.

mod claims;
mod grants;
mod holders;
mod invariant;
mod node;
mod offers;
mod preference;
