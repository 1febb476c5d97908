//! The fleet's tenants, with their shares and quotas.

use std::collections::BTreeMap;

use maud::html;
use spadger_core::{count, counted};
use spadger_report::Table;
use spadger_report::figures::{percent, rate};
use spadger_report::live::percentile;
use spadger_wire::Measure;

use super::{View, bar, empty};
use crate::cli::observer::Observation;
use crate::cli::web::fleet::Seen;

pub(in crate::cli::web) fn tenants(seen: &Seen) -> View {
    let (tenants, held) = (seen.rates.tenants(), slots_held(&seen.view));
    let in_use: u64 = seen.survey.workers.iter().map(|worker| u64::from(worker.running)).sum();
    let in_use = in_use.max(held.values().sum());

    let mut table = Table::new(1).ending_in_text();
    table.row([
        "tenant",
        "weight",
        "slots",
        "share",
        "tasks/s",
        "failed/s",
        "in flight",
        "p50",
        "p99",
        "quota",
    ]);
    for (&name, tenant) in &tenants {
        let slots = held.get(name).copied().unwrap_or(0);
        let share = slots as f64 / in_use.max(1) as f64;
        table.row([
            name.into(),
            tenant.weight.to_string(),
            count(slots),
            percent(share),
            rate(tenant.succeeded),
            rate(tenant.unsuccessful),
            count(tenant.outstanding),
            percentile(&tenant.latencies, 0.5),
            percentile(&tenant.latencies, 0.99),
            tenant.quota.as_ref().map_or("none".into(), ToString::to_string),
        ]);
        table.adorn(3, |text| html! { (text) " " (bar(&[share])) });
        if let Some(&cap) = tenant.quota.as_ref().and_then(|quota| quota.0.get(&Measure::Slots)) {
            table.adorn(9, |text| html! { (bar(&[slots as f64 / cap as f64])) (text) });
        }
    }
    let content = html! {
        h1 { (counted(tenants.len() as u64, "tenant")) }
        @if tenants.is_empty() {
            (empty(html! { "No tenant has sent a task yet." }))
        } @else {
            p.dim { "A share is of the slots that are in use now. When the fleet is full, shares follow the weights." }
            (table.html())
        }
    };
    View::new("tenants", content)
}

/// The slots that each tenant's tasks have now.
fn slots_held(view: &Observation) -> BTreeMap<&str, u64> {
    let clients = view.censuses().flat_map(|(_, census)| &census.listed);
    let named = clients.filter(|client| !client.tenant_name.is_empty());
    let tenants: BTreeMap<_, _> =
        named.map(|client| (Some(client.id), client.tenant_name.as_str())).collect();
    let mut held = BTreeMap::new();
    for occupant in view.occupants() {
        if let Some(&tenant) = tenants.get(&occupant.client) {
            *held.entry(tenant).or_default() += u64::from(occupant.occupancy.slots);
        }
    }
    held
}
