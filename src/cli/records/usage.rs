//! `handoff usage`: what runs used and cost.

use std::time::Duration;

use clap::Args;

use super::{filter::Filter, print_json};
use crate::{
    api::wire::{GetUsageRequest, GetUsageResponse, ListRunsRequest, UsageGroup, UsageGrouping},
    app::Extensions,
    cli::{
        Outcome,
        arguments::Records,
        connection::{Client, explain},
        settings::Values,
        table::{self, Table},
        terminal::{self, note},
    },
};

#[derive(Args)]
pub struct UsageArguments {
    /// What to sum by: model, node, team, day or label:KEY
    #[arg(long, value_name = "WHAT", default_value = "model", value_parser = grouping)]
    by: (UsageGrouping, String),
    #[command(flatten)]
    pub records: Records,
    #[command(flatten)]
    filter: Filter,
}

/// The text is a label's key.
fn grouping(text: &str) -> Result<(UsageGrouping, String), &'static str> {
    let (name, key) = text.split_once([':', '=']).unwrap_or((text, ""));
    let grouping = match (name, key) {
        ("model", "") => UsageGrouping::Model,
        ("node", "") => UsageGrouping::Node,
        ("team", "") => UsageGrouping::Team,
        ("day", "") => UsageGrouping::Day,
        ("label", key) if !key.is_empty() => UsageGrouping::Label,
        _ => return Err("choose model, node, team, day, or a label's key as in label:customer"),
    };
    Ok((grouping, key.to_owned()))
}

pub async fn usage(
    UsageArguments { by, records, filter }: UsageArguments,
    values: Values,
    more: Extensions,
) -> Outcome {
    let ListRunsRequest { session_id, labels, states, team, since, until, .. } = filter.request()?;
    let (grouping, label_key) = by;
    let heading = match grouping {
        UsageGrouping::Label => label_key.to_uppercase(),
        other => other.as_str_name().replace("USAGE_GROUPING_", ""),
    };
    let group_by = grouping.into();
    let request =
        GetUsageRequest { session_id, labels, states, team, since, until, group_by, label_key, ..Default::default() };
    let report = async |client: &mut Client| {
        let sums = all_pages(client, request).await?;
        if records.json {
            return print_json("GetUsageResponse", &[sums]);
        }
        let total = UsageGroup { key: "total".to_owned(), ..sums.total.unwrap_or_default() };
        let mut table =
            Table::new([heading.as_str(), ">RUNS"].into_iter().chain(table::FIGURES).chain([">TIME", ">MEAN"]));
        for group in sums.groups.iter().chain([&total]) {
            let time = group.duration.and_then(|time| Duration::try_from(time).ok());
            let mean = time.and_then(|time| time.checked_div(group.finished.try_into().ok()?));
            let cells = [table::or_none(&group.key), group.runs.to_string()].into_iter();
            table.add(cells.chain(table::figures(group.usage.as_ref())).chain([time, mean].map(table::seconds)));
        }
        terminal::print(&table.draw())?;
        let models = total.usage.iter().flat_map(|usage| &usage.models);
        let unpriced: Vec<_> =
            models.filter(|used| used.cost_micros.is_none()).map(|used| used.model.as_str()).collect();
        if !unpriced.is_empty() {
            note(format!("some calls of {} have no known cost; see HANDOFF_MODEL_PRICES", unpriced.join(", ")));
        }
        Ok(())
    };
    records.with_client(values, more, report).await
}

async fn all_pages(client: &mut Client, mut request: GetUsageRequest) -> Outcome<GetUsageResponse> {
    let mut whole = GetUsageResponse::default();
    loop {
        let page = client.get_usage(request.clone()).await.map_err(explain)?.into_inner();
        whole.total = page.total;
        whole.groups.extend(page.groups);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return Ok(whole);
        }
    }
}
