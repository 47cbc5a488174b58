//! The tools that one start of a node is offered.

use std::{borrow::Cow, sync::Arc};

use serde_json::json;

use super::{Delegator, LlmInput, Routes, files};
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

pub struct Toolbox<'a> {
    offered: Vec<(Cow<'a, ToolSpec>, Action<'a>)>,
    /// `read_file`, under whatever name was free.
    reader: Option<Arc<dyn Tool>>,
}

impl<'a> Toolbox<'a> {
    pub fn new(context: &'a RunContext, input: &LlmInput<'a>) -> Self {
        let own = input.prepared.tools.iter().map(|tool| (Cow::Borrowed(tool.spec()), Action::Run(tool)));
        let mut toolbox = Self { offered: own.collect(), reader: None };
        if let Some((delegator, tools)) = input.delegator {
            toolbox.offered.extend(tools.iter().map(|spec| (Cow::Borrowed(&**spec), Action::Delegate(delegator))));
        }
        for spec in &context.client_tools {
            if toolbox.find(&spec.name).is_none() {
                toolbox.offered.push((Cow::Borrowed(spec), Action::AskCaller));
            }
        }
        if input.in_loop {
            let about = "End the loop that you are part of, when the work needs no further round. This is your last \
                         reply, so write your answer in it.";
            let spec = ToolSpec::new(EXIT_LOOP, about, json!({"type": "object", "properties": {}}));
            toolbox.offered.push((Cow::Owned(spec), Action::ExitLoop));
        }
        if let Some(routes) = input.routes {
            toolbox.offered.push((Cow::Owned(routes.tool()), Action::ChooseRoute(routes)));
        }
        if files::may_meet_a_file(context, input) {
            toolbox.offer_reader(context);
        }
        toolbox
    }

    /// Adds `read_file`, if the node has room for it.
    pub fn offer_reader(&mut self, context: &RunContext) {
        if self.reader.is_none() {
            self.reader = files::reader(context, &self.specs());
        }
    }

    pub fn reader_name(&self) -> Option<&str> {
        self.reader.as_ref().map(|reader| reader.spec().name.as_str())
    }

    pub fn specs(&self) -> Vec<&ToolSpec> {
        let reader = self.reader.iter().map(|reader| reader.spec());
        self.offered.iter().map(|(spec, _)| spec.as_ref()).chain(reader).collect()
    }

    pub fn find(&self, name: &str) -> Option<Action<'_>> {
        if self.reader_name() == Some(name) {
            return self.reader.as_ref().map(Action::Run);
        }
        self.offered.iter().find(|(spec, _)| spec.name == name).map(|(_, action)| *action)
    }

    /// What to tell a model that called a tool that it does not have.
    pub fn unknown(&self, name: &str) -> String {
        let names: Vec<_> = self.specs().into_iter().map(|spec| spec.name.as_str()).collect();
        let name = crate::base::shorten(name, 80);
        match names.as_slice() {
            [] => format!("there is no tool {name:?}; you have no tools, so answer in text"),
            names => format!("there is no tool {name:?}; the tools are {}", names.join(", ")),
        }
    }
}
