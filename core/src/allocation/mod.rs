//! Deciding what a node offers, and who gets which unit.
//!
//! The kubelet may hand out everything that is advertised, all at once. So the promise lies in the offer:
//! the [`Layout`] has no two units that conflict, and a unit that conflicts with an earlier grant, which the
//! [`Ledger`] remembers, is kept back until its holder has gone.

mod allocator;
mod attributes;
mod bookings;
mod cores;
mod grant;
mod layout;
mod ledger;
mod libraries;
pub mod multus;
mod occupancy;
mod offer;
mod preparing;
mod probe;
mod ranking;
mod report;
mod sighting;
#[cfg(test)]
mod tests;

pub use allocator::{Allocator, Refusal};
pub use attributes::{Attribute, Device, RailFacts, devices};
pub use bookings::{Allocated, BookedUnit, Booking, Bookings, Container};
pub use grant::{Access, Allotment, ContainerGrant, GrantedRail};
pub use layout::{Layout, LeftOut, MACVLANS_PER_PORT, Resource, Unit};
pub use ledger::{Hold, Ledger, UnitKey};
pub use offer::{Availability, Offer, OfferedResource, OfferedUnit};
pub use report::{HolderReport, NodeReport, NotOffered, RailReport, RailState, ResourceReport, Summary};
pub use sighting::{Assignment, Evidence, Listing, PodName, Untraced};
