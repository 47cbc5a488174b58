//! The four tools through which a node uses its skills.

mod read;
mod script;

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Skill, normalize};
use crate::{
    base::{ToolSpec, shorten},
    resources::tool::{Tool, ToolContext, ToolError, parameters_of, parse_arguments},
    sandbox::Sandbox,
};

/// What some skills call their own folder.
const BASE_DIR: &str = "{baseDir}";

/// A skill as a node binds it.
pub struct BoundSkill {
    pub reference: String,
    /// The catalog's name, which need not be the one in `SKILL.md`.
    pub name: String,
    pub skill: Arc<Skill>,
}

pub fn tools(skills: Vec<BoundSkill>, sandbox: &Sandbox) -> impl Iterator<Item = Arc<dyn Tool>> {
    let shelf = Arc::new(Shelf { skills, sandbox: sandbox.clone() });
    SPECS.iter().map(move |(action, spec)| Arc::new(SkillTool { action: *action, spec, shelf: shelf.clone() }) as _)
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    List,
    Load,
    Read,
    Run,
}

static SPECS: LazyLock<[(Action, ToolSpec); 4]> = LazyLock::new(|| {
    let load = ToolSpec::new(
        "load_skill",
        "Returns a skill's instructions and lists its files. Load a skill that fits the task first, then follow it.",
        parameters_of::<read::Load>(),
    );
    let read = ToolSpec::new("load_skill_resource", "Reads a file of a skill.", parameters_of::<read::Read>());
    let run = ToolSpec::new(
        "run_skill_script",
        "Runs a script of a skill in a folder that has the session's files. Files that it writes there are kept.",
        parameters_of::<script::Run>(),
    );
    let nothing = json!({"type": "object", "properties": {}});
    let list = ToolSpec::new("list_skills", "Lists the names and descriptions of your skills.", nothing);
    [(Action::List, list), (Action::Load, load), (Action::Read, read), (Action::Run, run)]
});

struct SkillTool {
    action: Action,
    spec: &'static ToolSpec,
    shelf: Arc<Shelf>,
}

#[async_trait]
impl Tool for SkillTool {
    fn spec(&self) -> &ToolSpec {
        self.spec
    }

    fn repeatable(&self) -> bool {
        self.action != Action::Run
    }

    fn uses_sandbox(&self) -> bool {
        matches!(self.action, Action::Run)
    }

    async fn call(&self, arguments: Value, context: &ToolContext) -> Result<Value, ToolError> {
        match self.action {
            Action::List => Ok(read::list(&self.shelf)),
            Action::Load => read::instructions(&self.shelf, parse_arguments(arguments)?),
            Action::Read => read::file(&self.shelf, parse_arguments(arguments)?, context).await,
            Action::Run => script::run(&self.shelf, parse_arguments(arguments)?, context).await,
        }
    }
}

/// A node's skills.
struct Shelf {
    skills: Vec<BoundSkill>,
    sandbox: Sandbox,
}

impl Shelf {
    /// Models also use the ref, or the name that the skill's own text gives it.
    fn skill(&self, name: &str) -> Result<&BoundSkill, ToolError> {
        let name = name.trim();
        let is_alias = |bound: &&BoundSkill| {
            [&bound.name, &bound.reference, &bound.skill.manifest.name].iter().any(|own| own.eq_ignore_ascii_case(name))
        };
        let found = self.skills.iter().find(|bound| bound.name == name).or_else(|| self.skills.iter().find(is_alias));
        found.ok_or_else(|| {
            let names: Vec<&str> = self.skills.iter().map(|bound| bound.name.as_str()).collect();
            ToolError::new(format!("there is no skill named {:?}; yours are {names:?}", shorten(name, 100)))
                .with_code("SKILL_NOT_FOUND")
        })
    }
}

impl BoundSkill {
    /// The skill's own spelling of a path that a model gave. Skills written on Windows and macOS ignore case.
    fn resolve(&self, given: &str) -> Result<&str, ToolError> {
        let given = given.trim();
        let relative = given.strip_prefix(BASE_DIR).map_or(given, |rest| rest.trim_start_matches(['/', '\\']));
        let shown = shorten(given, 200);
        let path = normalize(relative).ok_or_else(|| {
            ToolError::new(format!("{shown:?} is outside the skill; give a path relative to the skill's folder"))
                .with_code("INVALID_RESOURCE_PATH")
        })?;
        let paths = || self.skill.paths();
        let script = format!("scripts/{path}");
        let found = paths().find(|own| *own == path);
        found.or_else(|| paths().find(|own| own.eq_ignore_ascii_case(&path) || *own == script)).ok_or_else(|| {
            let mut nearest: Vec<&str> = paths().collect();
            let path = shorten(&path, 200);
            nearest.sort_by_cached_key(|own| (!own.starts_with(&path), strsim::levenshtein(&shorten(own, 200), &path)));
            nearest.truncate(20);
            ToolError::new(format!("the skill has no file {shown:?}; the nearest are {nearest:?}"))
                .with_code("RESOURCE_NOT_FOUND")
        })
    }
}
