//! Finds which end of a failed pair is at fault.
//!
//! A rail is blamed on local evidence, or on failing against two partners that pass with each other. One pass with
//! any partner clears it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Inquiry, evidence,
    trials::{Grade, Role},
};
use crate::benchmark::{Cause, Finding, Grouping, Pair, Purpose, Severity, Site, Step, inspection};

/// A rail is given up on after retests with this many partners.
const MOST_PARTNERS: usize = 4;
/// Ends that have failed a retest, each rail having one as a sender and one as a receiver.
const ENOUGH_TO_DESPAIR: usize = 256;

/// One end of a failed pair.
#[derive(Debug)]
struct Suspect {
    /// The position of its gravest case.
    case: usize,
    /// What would clear it.
    needs: Grade,
}

#[derive(Debug, Default)]
pub struct Suspects {
    ends: BTreeMap<(Site, Role), Suspect>,
    /// The rails that have evidence of their own, with the finding unless it has been made elsewhere.
    broken: BTreeMap<Site, Option<Finding>>,
}

impl Suspects {
    pub fn of(inquiry: &Inquiry) -> Self {
        let mut suspects = Self::default();
        for Finding { node, rails, .. } in
            inspection::findings(inquiry.fleet).into_iter().filter(Finding::is_blame)
        {
            let sites = rails.into_iter().filter_map(|rail| Some(Site::new(node.clone()?, rail)));
            suspects.broken.extend(sites.map(|site| (site, None)));
        }
        for (site, finding) in inquiry.cases.iter().flat_map(evidence::local) {
            suspects.broken.entry(site).or_insert(Some(finding));
        }
        for (position, case) in inquiry.cases.iter().enumerate() {
            // Where the other end is known to be broken, it explains a swing too.
            let is_explained =
                case.sign.pairs.iter().flat_map(Pair::ends).any(|site| suspects.is_broken(site));
            let needs = match case.sign.finding.cause {
                Cause::Unstable if !is_explained => Grade::Steady,
                _ if case.step.grouping == Grouping::Solo => Grade::Alone,
                _ => Grade::InCompany,
            };
            for (role, site) in case.sign.pairs.iter().flat_map(|pair| pair.ends().into_iter().enumerate()) {
                let suspect =
                    suspects.ends.entry((site.clone(), role)).or_insert(Suspect { case: position, needs });
                if (needs, case.step.size) > (suspect.needs, inquiry.cases[suspect.case].step.size) {
                    *suspect = Suspect { case: position, needs };
                }
            }
        }
        suspects
    }

    pub fn is_broken(&self, site: &Site) -> bool {
        self.broken.contains_key(site)
    }

    /// Whether a rail was at either end of a pair that failed by itself.
    pub fn failed_alone(&self, site: &Site) -> bool {
        (0..2).any(|role| self.ends.get(&(site.clone(), role)).is_some_and(|it| it.needs >= Grade::Alone))
    }
}

/// Whether a rail has passed in this role, as well as its cases ask.
pub fn is_cleared(inquiry: &Inquiry, site: &Site, role: Role) -> bool {
    inquiry
        .suspects
        .ends
        .get(&(site.clone(), role))
        .is_none_or(|it| Hearing::of(inquiry, site, role, it).is_cleared())
}

/// One suspect, and its trials so far.
struct Hearing<'a> {
    inquiry: &'a Inquiry<'a>,
    site: &'a Site,
    role: Role,
    suspect: &'a Suspect,
    step: &'a Step,
}

impl<'a> Hearing<'a> {
    fn of(inquiry: &'a Inquiry, site: &'a Site, role: Role, suspect: &'a Suspect) -> Self {
        Self { inquiry, site, role, suspect, step: &inquiry.cases[suspect.case].step }
    }

    /// Those that are neither cleared nor known to be broken.
    fn open(inquiry: &'a Inquiry) -> impl Iterator<Item = Self> {
        let all = inquiry
            .suspects
            .ends
            .iter()
            .map(|((site, role), suspect)| Self::of(inquiry, site, *role, suspect));
        all.filter(|hearing| !inquiry.suspects.is_broken(hearing.site) && !hearing.is_cleared())
    }

    fn trials(&self) -> impl Iterator<Item = (&'a Site, super::trials::Trial)> + use<'a> {
        self.inquiry.trials.of(self.site, self.role, self.step.size)
    }

    fn pair_with(&self, partner: &Site) -> Pair {
        let pair = Pair { from: self.site.clone(), to: partner.clone() };
        if self.role == 0 { pair } else { pair.reversed() }
    }

    fn is_cleared(&self) -> bool {
        self.trials().any(|(_, trial)| trial.grade >= self.suspect.needs)
    }

    /// The partners that it failed against by itself, over a path that is not in doubt. Retested ones come first.
    fn accusers(&self) -> Vec<(&'a Site, bool)> {
        let Inquiry { trials, fleet, suspects, .. } = self.inquiry;
        let failed = self.trials().filter(|(partner, trial)| {
            trial.grade == Grade::Failed
                && trial.is_alone
                && !suspects.is_broken(partner)
                && trials.is_fair(fleet, &self.pair_with(partner))
        });
        let mut accusers: Vec<_> = failed.map(|(partner, trial)| (partner, trial.is_retest)).collect();
        accusers.sort_by_key(|(_, is_retest)| !is_retest);
        let mut seen = BTreeSet::new();
        accusers.retain(|(partner, _)| seen.insert(*partner));
        accusers.truncate(2 * MOST_PARTNERS);
        accusers
    }

    /// Two accusers, of which one accused it while the fabric was quiet, as a pair each way.
    fn juries(&self) -> Vec<[Pair; 2]> {
        let accusers = self.accusers();
        let retested = accusers.iter().enumerate().filter(|(_, (_, is_retest))| *is_retest);
        let couples = retested
            .flat_map(|(place, (one, _))| accusers[place + 1..].iter().map(move |(other, _)| (*one, *other)));
        couples
            .map(|(one, other)| Pair { from: one.clone(), to: other.clone() })
            .map(|pair| [pair.reversed(), pair])
            .collect()
    }

    fn grade(&self, pair: &Pair) -> Option<Grade> {
        self.inquiry.trials.between(pair, self.step.size)
    }

    fn partners(&self) -> impl Iterator<Item = Site> {
        let plane = self.inquiry.fleet.rail(self.site).map(|rail| rail.plane);
        let beside = self
            .inquiry
            .neighbours(&self.site.node)
            .filter_map(move |node| Some(node.site(node.in_plane(plane?)?)));
        beside.filter(|partner| !self.inquiry.suspects.is_broken(partner))
    }

    /// Where the wiring is unknown, two accusers may both be beyond a thin uplink. A third makes that less likely.
    fn has_met_enough(&self) -> bool {
        let met: BTreeSet<&Site> =
            self.trials().filter(|(_, trial)| trial.is_alone).map(|(partner, _)| partner).collect();
        let is_wired = self.inquiry.fleet.rail(self.site).is_some_and(|rail| rail.leaf.is_some());
        is_wired || met.len() >= 3 || self.partners().all(|partner| met.contains(&partner))
    }

    fn conviction(&self) -> Option<Pair> {
        let mut juries = self.juries().into_iter().filter(|_| self.has_met_enough());
        juries
            .find(|jury| jury.iter().all(|pair| self.grade(pair) >= Some(Grade::Alone)))
            .map(|[pair, _]| pair)
    }

    fn retest(&self, partner: &Site) -> Step {
        let purpose = if self.suspect.needs == Grade::Steady { Purpose::LongLook } else { Purpose::Retest };
        self.inquiry.solo(self.step, self.pair_with(partner), purpose)
    }

    /// Lets two accusers meet if they have yet to, and otherwise finds it another partner.
    fn wanted(&self, guilty: &BTreeSet<&Site>) -> Vec<Step> {
        let inquiry = self.inquiry;
        let is_new = |step: &Step| !inquiry.retests.contains_key(step);
        for jury in self.juries() {
            let is_possible = jury.iter().all(|pair| {
                self.grade(pair).is_none_or(|grade| grade >= Grade::Alone) && !guilty.contains(&pair.from)
            });
            let unmet = jury.into_iter().filter(|pair| is_possible && self.grade(pair).is_none());
            let steps: Vec<Step> =
                unmet.map(|pair| inquiry.solo(self.step, pair, Purpose::Retest)).filter(is_new).collect();
            if !steps.is_empty() {
                return steps;
            }
        }
        if self.trials().filter(|(_, trial)| trial.is_retest).count() >= MOST_PARTNERS {
            return Vec::new();
        }
        let best = self.partners().filter(|partner| is_new(&self.retest(partner))).min_by_key(|partner| {
            let pair = self.pair_with(partner);
            let is_doubtful = (guilty.contains(partner), !is_cleared(inquiry, partner, 1 - self.role));
            (inquiry.fleet.crossing(&pair).is_some(), self.grade(&pair) == Some(Grade::Failed), is_doubtful)
        });
        best.map(|partner| self.retest(&partner)).into_iter().collect()
    }
}

/// Whether most of the fleet fails, and hardly any end has been cleared by a retest. A wrong traffic class or
/// expected rate does that, and trying every rail on a quiet fabric would hold them all for hours.
fn is_hopeless(inquiry: &Inquiry, open: &[Hearing]) -> bool {
    let retested = open.iter().filter(|it| it.trials().any(|(_, trial)| trial.is_retest)).count();
    let rails: usize = inquiry.nodes.iter().map(|node| node.available().count()).sum();
    let cleared = inquiry.suspects.ends.len() - open.len();
    open.len() > rails && retested >= ENOUGH_TO_DESPAIR.max(4 * cleared)
}

pub fn wanted(inquiry: &Inquiry) -> Vec<Step> {
    let hearings: Vec<Hearing> = Hearing::open(inquiry).filter(|_| inquiry.has_witnesses()).collect();
    if is_hopeless(inquiry, &hearings) {
        return Vec::new();
    }
    let guilty: BTreeSet<&Site> =
        hearings.iter().filter(|it| it.conviction().is_some()).map(|it| it.site).collect();
    hearings.iter().filter(|it| !guilty.contains(it.site)).flat_map(|it| it.wanted(&guilty)).collect()
}

/// The rails that are at fault.
pub fn findings(inquiry: &Inquiry) -> BTreeMap<Site, Finding> {
    let local =
        inquiry.suspects.broken.iter().filter_map(|(site, finding)| Some((site.clone(), finding.clone()?)));
    let mut blamed: BTreeMap<Site, Finding> = local.collect();
    for hearing in Hearing::open(inquiry) {
        let Some(jury) = hearing.conviction() else { continue };
        let case = &inquiry.cases[hearing.suspect.case];
        let mut seen = evidence::named(case);
        // In company it looked like contention, but it has since failed alone.
        if seen.cause == Cause::HiddenContention {
            seen.cause = Cause::Slow;
        }
        let message = format!(
            "{} is at fault: it failed with {} and with {}, which pass with each other. {}",
            hearing.site, jury.from.node, jury.to.node, seen.message
        );
        let finding = Finding::new(Severity::Failure, seen.cause, message).at([hearing.site]);
        blamed.entry(hearing.site.clone()).or_insert(finding);
    }
    blamed
}

/// A faulty partner explains why a rail failed, but does not show that it is sound.
pub fn unproven(inquiry: &Inquiry, accounted_for: &BTreeSet<&Site>) -> Vec<Finding> {
    let is_unproven = |it: &Hearing| it.suspect.needs >= Grade::Alone && !accounted_for.contains(it.site);
    let finding = |Hearing { site, .. }| {
        let message = format!(
            "{site} has yet to pass with any partner, and one of them is at fault. Test it with another node"
        );
        Finding::new(Severity::Inconclusive, Cause::Skipped, message).at([site])
    };
    Hearing::open(inquiry).filter(is_unproven).map(finding).collect()
}
