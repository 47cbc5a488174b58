//! `handoff teams`: the library.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

use super::print_json;
use crate::{
    api::wire::{
        DeleteTeamRequest, GetTeamRequest, ListTeamsRequest, SaveTeamRequest, blueprints, save_team_request::Team,
    },
    app::Extensions,
    blueprint,
    cli::{
        Outcome,
        arguments::{Records, Sources},
        connection::{Client, explain},
        files,
        settings::Values,
        table::{self, Table},
        terminal::{self, counted, note},
    },
};

#[derive(Args)]
pub struct TeamsArguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    pub records: Records,
    #[command(flatten)]
    pub sources: Sources,
}

#[derive(Subcommand)]
enum Action {
    /// List the latest version of each team, as `handoff teams` alone does
    List,
    /// Check the team in a blueprint file, and make it the latest version of its name
    Save { file: PathBuf },
    /// Print a team, such as desk or desk@3, as a blueprint file
    Show { name: String },
    /// Delete all versions of a team, or one such as desk@3
    Delete { name: String },
}

pub async fn teams(
    TeamsArguments { action, records, .. }: TeamsArguments,
    values: Values,
    more: Extensions,
) -> Outcome {
    let json = records.json;
    let act = async |client: &mut Client| match action.unwrap_or(Action::List) {
        Action::List => list(client, json).await,
        Action::Save { file } => save(client, &file, json).await,
        Action::Show { name } => show(client, name, json).await,
        Action::Delete { name } => delete(client, name, json).await,
    };
    records.with_client(values, more, act).await
}

async fn list(client: &mut Client, json: bool) -> Outcome {
    let (mut teams, mut request) = (Vec::new(), ListTeamsRequest::default());
    loop {
        let page = client.list_teams(request.clone()).await.map_err(explain)?.into_inner();
        page.notes.iter().for_each(|file| note(format!("warning: skipped {}: {}", file.subject, file.message)));
        teams.extend(page.teams);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    if json {
        return print_json("LibraryTeam", &teams);
    }
    if teams.is_empty() {
        note("the library is empty; `handoff teams save FILE` adds a team");
        return Ok(());
    }
    let mut table = Table::new(["TEAM", ">VERSION", "SAVED (UTC)", "DESCRIPTION"]);
    for team in teams {
        let version = if team.read_only { "file".to_owned() } else { team.version.to_string() };
        table.add([team.name, version, table::moment(team.save_time), team.description]);
    }
    terminal::print(&table.draw())
}

async fn save(client: &mut Client, path: &Path, json: bool) -> Outcome {
    let mut teams = files::read_teams(path, &blueprint::Limits::widest())?;
    let team = Team::Blueprint(blueprints::to_proto(&teams.blueprints.swap_remove(teams.target).1));
    let saved = client.save_team(SaveTeamRequest { team: Some(team) }).await.map_err(explain)?.into_inner();
    if json {
        return print_json("SaveTeamResponse", &[saved]);
    }
    saved.warnings.iter().for_each(|warning| note(format!("warning: {}: {}", warning.field, warning.message)));
    if !saved.created {
        note("the latest version is already the same");
    }
    terminal::print(&format!("{}@{}", saved.name, saved.version))
}

async fn show(client: &mut Client, name: String, json: bool) -> Outcome {
    let found = client.get_team(GetTeamRequest { name }).await.map_err(explain)?.into_inner();
    if json {
        return print_json("GetTeamResponse", &[found]);
    }
    terminal::print(&found.blueprint_text)
}

async fn delete(client: &mut Client, name: String, json: bool) -> Outcome {
    let deleted = client.delete_team(DeleteTeamRequest { name: name.clone() }).await.map_err(explain)?.into_inner();
    match deleted.version_count {
        _ if json => print_json("DeleteTeamResponse", &[deleted]),
        0 => Err(format!("the library has no team {name:?}")),
        count => terminal::print(&format!("deleted {} of {name}", counted(count, "version"))),
    }
}
