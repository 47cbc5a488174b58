//! Turns what an LLM node binds into its instruction, model and tools. Creating a team and running it share this, so
//! that what is created can run.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{OutputSchema, RESERVED_TOOLS, ask_user::ASK_USER, subteams::DELEGATE};
use crate::{
    base::{Problem, Tenant, ToolSpec},
    blueprint::{Blueprint, LlmNode},
    engine::{
        context::{Approvals, Leaf, Services},
        format::Binding,
    },
    model::{Choice, Selection, Tuning},
    resources::{
        catalog::{Mounted, Unbindable},
        python,
        tool::Tool,
    },
};

pub struct PreparedNode {
    pub instruction: String,
    pub model: Selection,
    pub tuning: Tuning,
    pub tools: Vec<Arc<dyn Tool>>,
    pub skills: Vec<(String, String)>,
    /// Each bound ref with the name of a tool that it gives.
    pub tool_refs: Vec<(String, String)>,
    /// The names of the run's client tools that it gets. `None`: all.
    pub client_tools: Option<Vec<String>>,
    /// Its own, besides the run's.
    pub approvals: Approvals,
    pub schema: Option<OutputSchema>,
    pub may_ask_user: bool,
    pub sees_history: bool,
}

impl PreparedNode {
    pub fn bare(instruction: String, model: Selection) -> Self {
        Self {
            instruction,
            model,
            tuning: Tuning::default(),
            tools: Vec::new(),
            skills: Vec::new(),
            tool_refs: Vec::new(),
            client_tools: None,
            approvals: Approvals::default(),
            schema: None,
            may_ask_user: false,
            sees_history: true,
        }
    }

    /// Those of the run's client tools that the node gets.
    pub fn client_tools<'a>(&'a self, of_run: &'a [ToolSpec]) -> impl Iterator<Item = &'a ToolSpec> {
        of_run.iter().filter(|spec| self.client_tools.as_ref().is_none_or(|names| names.contains(&spec.name)))
    }
}

/// By index in `Blueprint::nodes`.
pub type PreparedNodes = HashMap<usize, PreparedNode>;

/// The problems have the node's bare field names.
type Unprepared = Unbindable<Vec<Problem>>;

/// Prepares the nodes of one blueprint.
pub struct NodePreparer<'a> {
    pub services: &'a Services,
    pub tenant: &'a Tenant,
    pub blueprint: &'a Blueprint,
    pub main_models: &'a [String],
    pub client_tools: usize,
}

impl NodePreparer<'_> {
    pub async fn prepare(&self, index: usize, llm: &LlmNode, binding: &Binding) -> Result<PreparedNode, Unprepared> {
        let services = self.services;
        let mut problems = Vec::new();
        let mut mounted = Mounted::default();
        if !binding.pins.is_empty() {
            match services.catalog.mount(&binding.pins).await {
                Ok(resources) => mounted = resources,
                Err(Unbindable::Because(reason)) => problems.push(Problem::new("resources", reason)),
                Err(Unbindable::NotNow(reason)) => {
                    return Err(Unbindable::NotNow(vec![Problem::new("resources", reason)]));
                }
                Err(Unbindable::Store(error)) => return Err(Unbindable::Store(error)),
            }
        }
        for spec in &binding.python {
            let source = llm.python_tools.iter().find(|tool| tool.name == spec.name);
            mounted.tools.extend(source.map(|source| python::mount(&services.sandbox, source, spec.clone())));
        }
        let mut leaf = Leaf {
            tenant: self.tenant.to_string(),
            agent: self.blueprint.name.clone(),
            node: self.blueprint.nodes[index].id.clone(),
            instruction: llm.instruction.clone(),
            model_names: llm.model_name.clone(),
            tools: mounted.tools,
        };
        if let Some(factory) = &services.leaf_factory {
            leaf = factory.build(leaf).await.map_err(|reason| Unbindable::Because(vec![Problem::new("", reason)]))?;
        }
        problems.extend(self.check_tools(llm, &leaf.tools));
        let schema = llm.output_schema.as_deref().map(|text| OutputSchema::load(&services.schemas, text));
        let schema = schema.transpose().unwrap_or_else(|failure| {
            problems.push(Problem::new("output_schema", failure.message));
            None
        });
        let approvals = Approvals::new(llm.require_approval.clone(), Vec::new());
        for (reference, tool) in &mounted.tool_refs {
            approvals.resolve(reference, tool);
        }
        let choice = Choice {
            names: &leaf.model_names,
            provider: llm.model_provider.as_deref(),
            api_base: llm.model_api_base.as_deref(),
        };
        match services.models.select(&choice, self.main_models) {
            Ok(model) if problems.is_empty() => Ok(PreparedNode {
                instruction: leaf.instruction,
                model,
                tuning: Tuning {
                    temperature: llm.temperature,
                    max_tokens: llm.max_tokens,
                    reasoning_effort: llm.reasoning_effort.clone(),
                },
                tools: leaf.tools,
                skills: mounted.skills,
                tool_refs: mounted.tool_refs,
                client_tools: llm.client_tools.clone(),
                approvals,
                schema,
                may_ask_user: llm.ask_user,
                sees_history: llm.history != Some(false),
            }),
            selected => {
                Err(Unbindable::Because(problems.into_iter().chain(selected.err().into_iter().flatten()).collect()))
            }
        }
    }

    /// For a node that was prepared before the run's client tools were counted.
    pub fn recheck(&self, llm: &LlmNode, node: PreparedNode) -> Result<PreparedNode, Unprepared> {
        let problems = self.check_tools(llm, &node.tools);
        if problems.is_empty() { Ok(node) } else { Err(Unbindable::Because(problems)) }
    }

    fn check_tools(&self, llm: &LlmNode, tools: &[Arc<dyn Tool>]) -> Vec<Problem> {
        let given = [llm.ask_user.then_some(ASK_USER), (!llm.delegates.is_empty()).then_some(DELEGATE)];
        let given: Vec<_> = given.into_iter().flatten().collect();
        let mut names: HashSet<&str> = RESERVED_TOOLS.iter().chain(&given).copied().collect();
        let mut problems: Vec<_> = tools
            .iter()
            .map(|tool| tool.spec().name.as_str())
            .filter(|name| !names.insert(name))
            .map(|name| {
                Problem::new("", format!("the tool name {name:?} is already taken on this node; rename or drop one"))
            })
            .collect();
        let client_tools = self.client_tools.min(llm.client_tools.as_ref().map_or(usize::MAX, Vec::len));
        let (count, limit) = (tools.len() + given.len() + client_tools, self.services.max_tools);
        if count > limit {
            problems.push(Problem::new(
                "",
                format!("the node would have {count} tools, and {limit} is the limit (HANDOFF_MAX_TOOLS); split it"),
            ));
        }
        problems
    }
}
