//! Resolves all that a blueprint names, so that what is reported as created can run.

use std::{collections::HashSet, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    base::{Problem, shorten},
    blueprint::{self, Blueprint, Compiled, Limits, LlmNode},
    engine::{
        agent::{NodePreparer, PreparedNodes},
        context::{RunContext, Services, SessionScope},
        format::{Binding, Snapshot, Team, llm_nodes},
    },
    resources::{
        catalog::{Pin, Unbindable},
        python,
        source::Resource,
    },
    store,
};

const NODES_AT_ONCE: usize = 4;

/// Where refs are looked up.
#[derive(Clone, Copy)]
pub enum Refs<'a> {
    Offline,
    Collected(&'a Snapshot),
    /// The caller wrote the blueprint, and may name anything that the server has.
    Catalog,
}

pub struct Binder<'a> {
    pub services: &'a Services,
    pub limits: &'a Limits,
    pub scope: &'a SessionScope,
    pub refs: Refs<'a>,
    pub author: Author<'a>,
}

/// Who wrote a blueprint.
#[derive(Clone, Copy)]
pub enum Author<'a> {
    /// A program or a person, who can read warnings. These models are the main ones, if any are named.
    Caller(&'a [String]),
    /// A caller's own main agent.
    MainAgent,
    /// The main agent of this run.
    Coordinator(&'a RunContext),
}

impl<'a> Author<'a> {
    fn main_models(self) -> &'a [String] {
        match self {
            Self::Caller(main_models) => main_models,
            Self::MainAgent => &[],
            Self::Coordinator(context) => &context.main_models,
        }
    }
}

/// There is a team exactly when there are no problems.
#[derive(Default)]
pub struct Verdict {
    pub team: Option<Team>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// Preparing a node is part of judging it, and a run that starts at once need not do it again.
    pub prepared: PreparedNodes,
}

impl Binder<'_> {
    /// Judges a well-formed blueprint, with paths under `field`.
    pub async fn bind(&self, blueprint: &Blueprint, field: &str) -> store::Result<Verdict> {
        let Compiled { plan, problems, warnings } = blueprint::compile(blueprint, field, self.limits);
        let mut verdict = Verdict { problems, warnings, ..Verdict::default() };
        if let Some(plan) = &plan {
            let flaws = |model_calls| blueprint::flaws(blueprint, plan, field, model_calls);
            match self.author {
                Author::Caller(_) => verdict.warnings.extend(flaws(self.limits.max_model_calls)),
                Author::MainAgent => verdict.problems.extend(flaws(self.limits.max_model_calls)),
                Author::Coordinator(context) => verdict.problems.extend(flaws(context.model_calls_left())),
            }
        }
        let nodes: Vec<_> = llm_nodes(blueprint).map(|(index, llm)| self.bind_node(blueprint, index, llm)).collect();
        let mut nodes = stream::iter(nodes).buffered(NODES_AT_ONCE);
        let mut bindings = std::collections::BTreeMap::new();
        while let Some((index, binding, found)) = nodes.try_next().await? {
            let node_field = format!("{field}.nodes[{index}]");
            verdict.problems.extend(under(&node_field, found.problems));
            verdict.warnings.extend(under(&node_field, found.warnings));
            verdict.prepared.extend(found.prepared);
            if !binding.pins.is_empty() || !binding.python.is_empty() {
                bindings.insert(index, binding);
            }
        }
        let plan = plan.filter(|_| verdict.problems.is_empty());
        verdict.team = plan.map(|plan| Team { blueprint: blueprint.clone(), plan, bindings, library_version: None });
        Ok(verdict)
    }

    async fn bind_node(
        &self,
        blueprint: &Blueprint,
        index: usize,
        llm: &LlmNode,
    ) -> store::Result<(usize, Binding, Verdict)> {
        let (mut binding, mut found) = (Binding::default(), Verdict::default());
        let (mut seen, most) = (HashSet::new(), self.limits.max_tools);
        if llm.resources.len() > most {
            let message = format!("has too many refs; the most for one node is {most} (HANDOFF_MAX_TOOLS)");
            found.problems.push(Problem::new("resources", message));
            return Ok((index, binding, found));
        }
        for (position, reference) in llm.resources.iter().enumerate() {
            let field = format!("resources[{position}]");
            if !seen.insert(reference) {
                found.warnings.push(Problem::new(field, "repeats an earlier ref, and is bound once"));
                continue;
            }
            match self.pin(reference).await {
                Ok(pin) => {
                    found.warnings.extend(pin.warning().map(|warning| Problem::new(field, warning)));
                    binding.pins.push(pin);
                }
                Err(Unbindable::Store(error)) => return Err(error),
                Err(Unbindable::Because(reason) | Unbindable::NotNow(reason)) => {
                    found.problems.push(Problem::new(field, format!("{:?}: {reason}", shorten(reference, 200))))
                }
            }
        }
        // The compiler reports too many tools, and loading each takes a process.
        let python_tools = if llm.python_tools.len() > most { &[] } else { llm.python_tools.as_slice() };
        for (position, tool) in python_tools.iter().enumerate() {
            let field = format!("python_tools[{position}]");
            if let Some(first) = llm.python_tools[..position].iter().find(|earlier| earlier.name == tool.name) {
                // The compiler reports another tool of the same name.
                found
                    .warnings
                    .extend((first == tool).then(|| Problem::new(field, "repeats an earlier tool, and is bound once")));
                continue;
            }
            match python::load(&self.services.sandbox, &self.scope.tenant, tool).await {
                Ok(spec) => binding.python.push(spec),
                Err(problems) => found.problems.extend(under(&field, problems)),
            }
        }
        let (services, tenant) = (self.services, &self.scope.tenant);
        if let Some(schema) = &llm.output_schema {
            let fault = services
                .schemas
                .accept(tenant, schema)
                .await
                .map_or_else(|reason| Some(reason.to_string()), Result::err);
            if let Some(fault) = fault {
                found.problems.push(Problem::new("output_schema", fault));
                return Ok((index, binding, found));
            }
        }
        found.problems.extend(self.unknown_client_tools(llm));
        let preparer =
            NodePreparer { services, tenant, blueprint, main_models: self.author.main_models(), client_tools: 0 };
        match preparer.prepare(index, llm, &binding).await {
            Ok(prepared) => {
                if let Author::Coordinator(context) = self.author
                    && let Err(reason) = context.budget.allow_models(&prepared.model)
                {
                    found.problems.push(Problem::new("model_name", reason));
                }
                found.prepared.insert(index, prepared);
            }
            Err(Unbindable::Because(problems) | Unbindable::NotNow(problems)) => found.problems.extend(problems),
            Err(Unbindable::Store(error)) => return Err(error),
        }
        Ok((index, binding, found))
    }

    /// Only the coordinator's run is known by now. Other teams are warned of when they run.
    fn unknown_client_tools(&self, llm: &LlmNode) -> Vec<Problem> {
        let Author::Coordinator(context) = self.author else { return Vec::new() };
        let known: Vec<_> = context.client_tools.iter().map(|spec| spec.name.as_str()).collect();
        let advice = match known.as_slice() {
            [] => "you have none, so leave client_tools out".to_owned(),
            known => format!("use only {}", shorten(&known.join(", "), 300)),
        };
        let unknown = llm.client_tools.iter().flatten().find(|name| !known.contains(&name.as_str()));
        let problem = |name: &String| {
            Problem::new("client_tools", format!("{:?} is not one of your other tools; {advice}", shorten(name, 80)))
        };
        Vec::from_iter(unknown.map(problem))
    }

    async fn pin(&self, reference: &str) -> Result<Pin, Unbindable> {
        let resource = match self.refs {
            _ if reference.starts_with(super::library::REF_PREFIX) => {
                let reason = "a node cannot bind a team; drop the ref, or hand over to that team with reuse_agent";
                return Err(Unbindable::Because(reason.to_owned()));
            }
            Refs::Offline => {
                let reason =
                    "nothing can be bound offline; drop the ref, or collect resources and pass that collection_id";
                return Err(Unbindable::Because(reason.to_owned()));
            }
            Refs::Collected(snapshot) => collected(&snapshot.resources, reference)?,
            Refs::Catalog => self.services.catalog.find(reference).await?,
        };
        self.services.catalog.pin(&resource, self.scope.session).await
    }
}

fn collected(resources: &[Arc<Resource>], reference: &str) -> Result<Arc<Resource>, String> {
    if let Some(resource) = resources.iter().find(|resource| resource.reference == reference) {
        return Ok(resource.clone());
    }
    let wanted = shorten(reference, 100);
    let likeness = |resource: &Resource| match resource.name == reference {
        true => 1.0,
        false => strsim::sorensen_dice(&resource.reference, &wanted),
    };
    let nearest = resources.iter().map(|resource| (likeness(resource), resource)).max_by(|a, b| a.0.total_cmp(&b.0));
    Err(match nearest {
        Some((likeness, resource)) if likeness > 0.6 => {
            format!("not in the collection; did you mean {:?}?", resource.reference)
        }
        _ => "not in the collection; copy a ref from its resources".to_owned(),
    })
}

fn under(field: &str, problems: Vec<Problem>) -> impl Iterator<Item = Problem> {
    problems.into_iter().map(move |problem| match problem.field.as_str() {
        "" => Problem::new(field, problem.message),
        inner => Problem::new(format!("{field}.{inner}"), problem.message),
    })
}
