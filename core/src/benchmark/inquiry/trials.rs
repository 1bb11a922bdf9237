//! The record of how each rail fared with each partner.

use std::collections::{BTreeSet, HashMap};

use crate::benchmark::{
    Cause, Fleet, Grouping, Measurement, Pair, Placement, Purpose, Severity, Site, Size, attempts::LONG_LOOK,
    judge::Sign,
};

/// How well a pair did. Each pass proves more than the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Failed,
    /// The test itself was in trouble.
    Unknown,
    /// A shared uplink can hide a rail that is a little slow.
    InCompany,
    Alone,
    /// Alone, and for long enough to show a swing.
    Steady,
}

impl Grade {
    /// That of the pairs which a sign is against, if there are any.
    pub fn of(sign: &Sign) -> Option<Self> {
        let failed = sign.finding.severity != Severity::Inconclusive;
        (!sign.pairs.is_empty()).then_some(if failed { Self::Failed } else { Self::Unknown })
    }
}

/// The position of an end in [`Pair::ends`].
pub type Role = usize;

#[derive(Debug, Clone, Copy)]
pub struct Trial {
    partner: u32,
    pub grade: Grade,
    pub is_alone: bool,
    pub is_retest: bool,
}

#[derive(Debug, Default)]
pub struct Trials {
    numbers: HashMap<Site, usize>,
    /// By number.
    rails: Vec<Site>,
    /// By the rail's number.
    trials: HashMap<(usize, Role, Size), Vec<Trial>>,
    senders: BTreeSet<usize>,
    /// The switches between which some pair has reached its full rate.
    open_paths: BTreeSet<[String; 2]>,
}

impl Trials {
    pub fn note(&mut self, fleet: &Fleet, Measurement { step, flows, .. }: &Measurement, signs: &[Sign]) {
        let is_alone = step.grouping == Grouping::Solo;
        for pair in step.pairs.iter().filter(|_| step.placement == Placement::Local) {
            let flow = flows.iter().find(|flow| flow.pair == *pair);
            let against = signs.iter().find(|sign| sign.pairs.contains(pair));
            let grade = match (against.and_then(Grade::of), flow) {
                (Some(grade), _) => grade,
                (None, None) => Grade::Unknown,
                (None, Some(_)) if !is_alone => Grade::InCompany,
                (None, Some(flow))
                    if step.purpose == Purpose::LongLook
                        || flow.series.seconds() >= LONG_LOOK.as_secs_f64() =>
                {
                    Grade::Steady
                }
                (None, Some(_)) => Grade::Alone,
            };
            let ends = pair.ends().map(|site| self.number(site));
            // A pair that cannot talk at all would do no better alone.
            let is_cut = against
                .is_some_and(|sign| matches!(sign.finding.cause, Cause::Unreachable | Cause::Corruption));
            for role in 0..2 {
                let (is_alone, is_retest) = (is_alone || is_cut, !step.purpose.is_planned());
                self.trials.entry((ends[role], role, step.size)).or_default().push(Trial {
                    partner: ends[1 - role] as u32,
                    grade,
                    is_alone,
                    is_retest,
                });
            }
            self.senders.extend(flow.map(|_| ends[0]));
            if grade >= Grade::Alone {
                self.open_paths.extend(fleet.crossing(pair).map(|leaves| leaves.map(str::to_owned)));
            }
        }
    }

    fn number(&mut self, site: &Site) -> usize {
        self.numbers.get(site).copied().unwrap_or_else(|| {
            self.numbers.insert(site.clone(), self.rails.len());
            self.rails.push(site.clone());
            self.rails.len() - 1
        })
    }

    /// A rail's trials in one role and at one size, each with its partner.
    pub fn of(&self, site: &Site, role: Role, size: Size) -> impl Iterator<Item = (&Site, Trial)> + use<'_> {
        let trials = self.numbers.get(site).and_then(|number| self.trials.get(&(*number, role, size)));
        trials.into_iter().flatten().map(|trial| (&self.rails[trial.partner as usize], *trial))
    }

    /// The best that a pair has done alone.
    pub fn between(&self, pair: &Pair, size: Size) -> Option<Grade> {
        let trials =
            self.of(&pair.from, 0, size).filter(|(partner, trial)| **partner == pair.to && trial.is_alone);
        trials.map(|(_, trial)| trial.grade).max()
    }

    pub fn has_sent(&self, site: &Site) -> bool {
        self.numbers.get(site).is_some_and(|number| self.senders.contains(number))
    }

    /// Whether nothing says that the fabric between two rails is to blame for their rate.
    pub fn is_fair(&self, fleet: &Fleet, pair: &Pair) -> bool {
        fleet.crossing(pair).is_none_or(|leaves| self.open_paths.contains(&leaves.map(str::to_owned)))
    }
}
