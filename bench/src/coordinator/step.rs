//! Takes the workers through one attempt at one step.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use railkeeper_core::benchmark::{
    Address, Cause, Fault, Flow, Length, Outcome, Role, Site, Size, Step, Traffic, Trouble, pace::Phase,
    patterns::Seat,
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    Run,
    crew::{Crew, Member},
    ends::{self, End, Link, at},
};
use crate::wire::{self, order::Kind as Order, report::Kind as Report};

/// For any answer, on top of the time that the test itself asks for.
const DEADLINE: Duration = Duration::from_secs(180);
const ABORT_DEADLINE: Duration = Duration::from_secs(10);
/// How long to watch the counters before a step: a glance, then longer looks if that saw something. It
/// may have been the tail of a step of our own that was stopped.
const WATCH_MILLIS: [u32; 3] = [40, 400, 400];

/// Measures a step once. Whatever happens, its traffic has stopped when this returns.
pub async fn conduct(
    run: &Run<'_>,
    step: &Step,
    traffic: &Traffic,
    crew: &mut Crew<'_>,
) -> Result<Vec<Flow>, Trouble> {
    flows(step, &perform(run, step, traffic, &[], crew).await?.outcomes)
}

/// Adds up the outcomes of a step that has no seats.
pub fn flows(step: &Step, outcomes: &[Outcome]) -> Result<Vec<Flow>, Trouble> {
    let threads: Vec<_> = outcomes.chunks(2).map(|ends| (ends[0].clone(), ends[1].clone())).collect();
    let mut flows = Vec::with_capacity(step.pairs.len());
    for (pair, threads) in step.pairs.iter().zip(threads.chunks(step.threads as usize)) {
        for (initiator, target) in threads {
            if let Some((sent, seen)) = initiator.messages.zip(target.messages).filter(|(a, b)| a != b) {
                let message = format!("{sent} messages completed, but the far end counted {seen}");
                return Err(at(&pair.from, Fault::new(Cause::Corruption, message)));
            }
        }
        flows.extend(Flow::of(pair.clone(), step.size, threads));
    }
    Ok(flows)
}

/// What a step's threads had to say, in their order.
pub struct Performance {
    pub addresses: Vec<Address>,
    pub outcomes: Vec<Outcome>,
}

/// As [`conduct`], for a step that may have seats.
pub async fn perform(
    run: &Run<'_>,
    step: &Step,
    traffic: &Traffic,
    seats: &[Seat],
    crew: &mut Crew<'_>,
) -> Result<Performance, Trouble> {
    let ends = ends::place(run, step, traffic, seats, crew)?;
    let mut attempt = Attempt { run, step, traffic, crew, rates: vec![0.0; ends.len()], ends };
    let mut watches = WATCH_MILLIS.into_iter().peekable();
    loop {
        let trouble = match attempt.measure(watches.next().unwrap_or_default()).await {
            Ok(performance) => return Ok(performance),
            Err(trouble) => attempt.abort(trouble).await,
        };
        if trouble.fault.cause != Cause::OtherTraffic || watches.peek().is_none() {
            return Err(trouble);
        }
    }
}

struct Attempt<'a, 'crew> {
    run: &'a Run<'a>,
    step: &'a Step,
    traffic: &'a Traffic,
    crew: &'a mut Crew<'crew>,
    ends: Vec<End<'a>>,
    /// The latest messages a second of each end.
    rates: Vec<f64>,
}

impl Attempt<'_, '_> {
    async fn measure(&mut self, watch_millis: u32) -> Result<Performance, Trouble> {
        self.crew.begin(self.run.attempts.fetch_add(1, Relaxed) + 1);
        let addresses = self.prepare(watch_millis).await?;

        let connect = |member| {
            let peers: Vec<&Address> =
                self.links_of(member).map(|link| &addresses[link.peer.0][link.peer.1]).collect();
            (member, Order::Connect(wire::Connect { peers: wire::encode(&peers) }))
        };
        self.ask(self.members(|_| true).into_iter().map(connect).collect()).await?;

        // A lone flow has nobody to wait for.
        let phases = if self.traffic.in_company { &Phase::ALL[1..] } else { &[Phase::Drained] };
        let mut in_flight = None;
        for phase in phases {
            let proceed = Order::Proceed(wire::Proceed { until: wire::encode(phase), in_flight });
            let answers = self.ask_each(|role| role == Role::Initiator, proceed).await?;
            let wanted = answers.into_values().filter_map(|answer| match answer {
                Report::Reached(reached) => Some(reached.in_flight),
                _ => None,
            });
            in_flight = in_flight.or(wanted.max());
        }

        let answers = self.ask_each(|_| true, Order::Finish(wire::Finish { abort: false })).await?;
        let outcomes = self.by_end(
            &answers,
            |_| 1,
            |answer| match answer {
                Report::Finished(finished) => &finished.outcomes,
                _ => &[],
            },
        )?;
        Ok(Performance { addresses: addresses.concat(), outcomes: outcomes.into_iter().flatten().collect() })
    }

    /// Sets up every end, and makes sure that the domains are quiet.
    async fn prepare(&mut self, watch_millis: u32) -> Result<Vec<Vec<Address>>, Trouble> {
        let mut watched = BTreeMap::<Member, BTreeSet<Site>>::new();
        for end in &self.ends {
            watched.entry(end.member).or_default();
            for (site, member) in end.links.iter().flat_map(|link| self.domain_of(link.site)) {
                if self.crew.heeds_other_traffic(member) && self.crew.lost(member).is_none() {
                    watched.entry(member).or_default().insert(site);
                }
            }
        }
        let seeds = RandomState::new();
        let order = |(member, sites): (&Member, &BTreeSet<Site>)| {
            let end = |end: &End| wire::End {
                rails: end.links.iter().map(|link| link.site.rail.clone()).collect(),
                cpu: end.cpu,
                initiator: end.role == Role::Initiator,
                seed: seeds.hash_one(end.group),
                part: end.part.map(wire::encode),
            };
            let prepare = wire::Prepare {
                traffic: wire::encode(self.traffic),
                ends: self.ends_of(*member).map(|index| end(&self.ends[index])).collect(),
                watch: sites.iter().map(|site| site.rail.clone()).collect(),
                watch_millis,
            };
            (*member, Order::Prepare(prepare))
        };
        let answers = self.ask(watched.iter().map(order).collect()).await?;

        for (member, answer) in &answers {
            let Report::Prepared(prepared) = answer else { continue };
            for seen in &prepared.activity {
                let Some(site) = watched[member].iter().find(|site| site.rail == seen.rail) else { continue };
                if self.run.fleet.rail(site).is_some_and(|rail| rail.is_busy(seen.bytes, seen.seconds)) {
                    let rate = Size(seen.bytes).at(seen.seconds.recip());
                    let message =
                        format!("it is carrying {rate} of someone else's traffic, so its domain was skipped");
                    return Err(at(site, Fault::new(Cause::OtherTraffic, message)));
                }
            }
        }
        self.by_end(
            &answers,
            |end| end.links.len(),
            |answer| match answer {
                Report::Prepared(prepared) => &prepared.addresses,
                _ => &[],
            },
        )
    }

    /// Stops the step, and gives the best account of why.
    async fn abort(&mut self, mut trouble: Trouble) -> Trouble {
        for member in self.crew.engaged() {
            self.crew.tell(member, Order::Finish(wire::Finish { abort: true }));
        }
        let wind_down = async {
            while let Some((member, heard)) = self.crew.hear().await {
                let other = match heard {
                    Ok(Report::Finished(_)) => {
                        self.crew.excuse(member);
                        continue;
                    }
                    Ok(Report::Failed(failed)) => self.failure(member, &failed),
                    Ok(_) => continue,
                    Err(_) if self.ends_of(member).next().is_none() => continue,
                    Err(fault) => at(self.site_of(member, 0), fault),
                };
                // An end that gets no answer cannot know why. Its peer, or its peer's death, may tell.
                if trouble.fault.cause == Cause::Unreachable && other.fault.cause != Cause::Unreachable {
                    trouble = other;
                }
            }
        };
        _ = timeout(ABORT_DEADLINE, wind_down).await;
        for member in self.crew.engaged() {
            self.crew.dismiss(member, "did not stop when it was told to");
        }
        trouble
    }

    async fn ask_each(
        &mut self,
        has: fn(Role) -> bool,
        order: Order,
    ) -> Result<BTreeMap<Member, Report>, Trouble> {
        // Workers that only watched their counters have no ends, but their step must be finished too.
        let members = if matches!(order, Order::Finish(_)) { self.crew.engaged() } else { self.members(has) };
        self.ask(members.into_iter().map(|member| (member, order.clone())).collect()).await
    }

    /// Gives orders and waits for their answers, while listening for trouble anywhere in the step.
    async fn ask(&mut self, orders: Vec<(Member, Order)>) -> Result<BTreeMap<Member, Report>, Trouble> {
        let mut held = self.run.held.clone();
        held.mark_unchanged();
        self.yield_to_holders()?;
        let mut waiting: BTreeSet<Member> = orders.iter().map(|(member, _)| *member).collect();
        orders.into_iter().for_each(|(member, order)| self.crew.tell(member, order));

        let deadline = Instant::now() + DEADLINE + self.time_asked_for();
        let mut answers = BTreeMap::new();
        while let Some(&slowest) = waiting.first() {
            let (member, heard) = tokio::select! {
                Some(heard) = self.crew.hear() => heard,
                Ok(()) = held.changed() => {
                    self.yield_to_holders()?;
                    continue;
                }
                () = sleep_until(deadline) => (slowest, Err(self.crew.dismiss(slowest, "did not finish the step in time"))),
            };
            match heard {
                // It only watched a neighbouring rail, and has said what it saw.
                Err(_) if self.ends_of(member).next().is_none() => _ = waiting.remove(&member),
                Err(fault) => return Err(at(self.site_of(member, 0), fault)),
                Ok(Report::Failed(failed)) => return Err(self.failure(member, &failed)),
                Ok(Report::Progress(progress)) => self.note(member, &progress),
                Ok(answer) if waiting.remove(&member) => {
                    if matches!(answer, Report::Finished(_)) {
                        self.crew.excuse(member);
                    }
                    answers.insert(member, answer);
                }
                Ok(_) => {}
            }
        }
        Ok(answers)
    }

    fn yield_to_holders(&self) -> Result<(), Trouble> {
        self.step.pairs.iter().find_map(|pair| self.run.held_end(pair)).map_or(Ok(()), Err)
    }

    fn time_asked_for(&self) -> Duration {
        const A_CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
        let Traffic { size, queue_pairs, length, .. } = *self.traffic;
        // At a crawl: 50 ms a message, and 1 Mb/s.
        let for_each = |count: u32| Duration::from_micros(50_000 + 8 * size.0) * queue_pairs * count;
        // To allocate, fill, register and check a window, at 50 MB/s.
        let window = Duration::from_secs(self.traffic.window.unwrap_or_default().0 / 50_000_000);
        window
            + match length {
                Length::UntilPrecise => for_each(8),
                Length::Time(time) => time.min(A_CENTURY) + for_each(8),
                Length::Messages(count) => for_each(count).min(A_CENTURY),
            }
    }

    fn note(&mut self, member: Member, progress: &wire::Progress) {
        for (end, rate) in
            self.ends_of(member).collect::<Vec<_>>().into_iter().zip(&progress.messages_per_second)
        {
            self.rates[end] = *rate;
        }
        if member == self.ends[0].member && self.ends[0].part.is_none() {
            let pairs = self.rates.chunks(2 * self.step.threads as usize);
            let rates: Vec<f64> = pairs.map(|ends| ends.iter().step_by(2).sum()).collect();
            self.run.report(self.step, &rates);
        }
    }

    fn failure(&self, member: Member, failed: &wire::Failed) -> Trouble {
        at(
            self.site_of(member, failed.link as usize),
            wire::decode(&failed.fault).unwrap_or_else(|fault| fault),
        )
    }

    /// Puts the lists that the workers sent into the order of the step's ends, with `count` for each.
    fn by_end<T: DeserializeOwned>(
        &self,
        answers: &BTreeMap<Member, Report>,
        count: fn(&End) -> usize,
        json: fn(&Report) -> &[u8],
    ) -> Result<Vec<Vec<T>>, Trouble> {
        let mut values = BTreeMap::new();
        for (member, answer) in answers {
            let list: Vec<T> =
                wire::decode(json(answer)).map_err(|fault| at(self.site_of(*member, 0), fault))?;
            let mut list = list.into_iter();
            for end in self.ends_of(*member) {
                values.insert(end, list.by_ref().take(count(&self.ends[end])).collect::<Vec<T>>());
            }
        }
        let missing = |end: &End| at(end.site, wire::malformed("an end is missing from the worker's answer"));
        self.ends
            .iter()
            .enumerate()
            .map(|(index, end)| {
                values.remove(&index).filter(|own| own.len() == count(end)).ok_or_else(|| missing(end))
            })
            .collect()
    }

    /// The rails that share a domain with this one, itself included, and their workers.
    fn domain_of(&self, site: &Site) -> Vec<(Site, Member)> {
        let fleet = self.run.fleet;
        let sites =
            fleet.node(&site.node).into_iter().flat_map(|node| node.rails.iter().map(|rail| node.site(rail)));
        let neighbours = sites.filter(|other| fleet.domain(other) == fleet.domain(site));
        neighbours.filter_map(|other| self.crew.owner(&other).map(|member| (other, member))).collect()
    }

    fn members(&self, has: fn(Role) -> bool) -> Vec<Member> {
        let members = self.ends.iter().filter(|end| has(end.role)).map(|end| end.member);
        members.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn ends_of(&self, member: Member) -> impl Iterator<Item = usize> {
        (0..self.ends.len()).filter(move |end| self.ends[*end].member == member)
    }

    fn links_of(&self, member: Member) -> impl Iterator<Item = &Link<'_>> {
        self.ends_of(member).flat_map(|end| &self.ends[end].links)
    }

    fn site_of(&self, member: Member, nth_link: usize) -> &Site {
        let link = self.links_of(member).nth(nth_link).or(self.links_of(member).next());
        link.map_or(self.ends[0].site, |link| link.site)
    }
}
