//! The tools that one start of a node is offered.

use std::{borrow::Cow, sync::Arc};

use serde_json::json;

use super::{Delegator, LlmInput, Routes};
use crate::{base::ToolSpec, engine::context::RunContext, resources::tool::Tool};

pub const EXIT_LOOP: &str = "exit_loop";

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Run(&'a Arc<dyn Tool>),
    AskCaller,
    ExitLoop,
    ChooseRoute(&'a Routes),
    Delegate(&'a dyn Delegator),
}

pub struct Toolbox<'a>(Vec<(Cow<'a, ToolSpec>, Action<'a>)>);

impl<'a> Toolbox<'a> {
    pub fn new(context: &'a RunContext, input: &LlmInput<'a>) -> Self {
        let own = input.prepared.tools.iter().map(|tool| (Cow::Borrowed(tool.spec()), Action::Run(tool)));
        let mut toolbox = Self(own.collect());
        if let Some((delegator, tools)) = input.delegator {
            toolbox.0.extend(tools.iter().map(|spec| (Cow::Borrowed(&**spec), Action::Delegate(delegator))));
        }
        for spec in &context.client_tools {
            if toolbox.find(&spec.name).is_none() {
                toolbox.0.push((Cow::Borrowed(spec), Action::AskCaller));
            }
        }
        if input.in_loop {
            let about = "End the loop that you are part of, when the work needs no further round. This is your last \
                         reply, so write your answer in it.";
            let spec = ToolSpec::new(EXIT_LOOP, about, json!({"type": "object", "properties": {}}));
            toolbox.0.push((Cow::Owned(spec), Action::ExitLoop));
        }
        if let Some(routes) = input.routes {
            toolbox.0.push((Cow::Owned(routes.tool()), Action::ChooseRoute(routes)));
        }
        toolbox
    }

    pub fn specs(&self) -> Vec<&ToolSpec> {
        self.0.iter().map(|(spec, _)| spec.as_ref()).collect()
    }

    pub fn find(&self, name: &str) -> Option<Action<'a>> {
        self.0.iter().find(|(spec, _)| spec.name == name).map(|(_, action)| *action)
    }

    /// What to tell a model that called a tool that it does not have.
    pub fn unknown(&self, name: &str) -> String {
        let names: Vec<_> = self.0.iter().map(|(spec, _)| spec.name.as_str()).collect();
        let name = crate::base::shorten(name, 80);
        match names.as_slice() {
            [] => format!("there is no tool {name:?}; you have no tools, so answer in text"),
            names => format!("there is no tool {name:?}; the tools are {}", names.join(", ")),
        }
    }
}
