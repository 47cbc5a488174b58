//! The loop of one LLM node: ask the model, run its calls, and decide whether it is done.

use std::sync::Arc;

use super::{
    LlmInput, LlmOutput,
    calls::Calls,
    files, led,
    mistakes::{Mistakes, Verdict},
    prompt::{self, Transcript},
    routes::CHOOSE_ROUTE,
    toolbox::Toolbox,
};
use crate::{
    base::{Failure, FailureCode, Tokens},
    engine::{
        context::RunContext,
        format::{Control, Execution, Fact, Rules},
    },
    model::{CutOff, Message, Observer, Reply, Request},
};

pub struct ModelLoop<'a> {
    context: &'a RunContext,
    input: &'a LlmInput<'a>,
    toolbox: Toolbox<'a>,
    system: String,
    transcript: Transcript,
    finished: LlmOutput,
    /// The answer that the node gave before it was asked for a route.
    answer_before_route: Option<String>,
    /// What the model has had its second chance at.
    asked_again: Vec<RetryReason>,
}

#[derive(Clone, Copy, PartialEq)]
enum RetryReason {
    CutOffCall,
    SilentExit,
    WrongJson,
    LongContext,
}

impl<'a> ModelLoop<'a> {
    pub fn new(context: &'a RunContext, input: &'a LlmInput<'a>) -> Self {
        Self {
            context,
            input,
            toolbox: Toolbox::new(context, input),
            system: prompt::system(input),
            transcript: Transcript::new(context, &input.notes),
            finished: LlmOutput::default(),
            answer_before_route: None,
            asked_again: Vec::new(),
        }
    }

    /// The run's budget bounds the turns.
    pub async fn run(mut self) -> Result<LlmOutput, Failure> {
        let execution = self.input.execution;
        self.transcript.show_files(files::show_folder(self.context, execution, self.toolbox.reader_name()).await?);
        let mut index = 0;
        let mut opening = led::skill_loading(self.context, self.input, &self.toolbox);
        let may_give_up = self.input.delegator.is_some() && self.context.rules != Rules::First;
        let mut mistakes = may_give_up.then(Mistakes::default);
        loop {
            let stored = || self.context.journal.replay().take_reply(&execution.path);
            let replayed = opening.take().or_else(stored);
            let is_new = replayed.is_none();
            let reply = match replayed {
                Some(reply) => reply,
                None => self.ask_model().await?,
            };
            let calls = Calls { context: self.context, execution, toolbox: &self.toolbox, reply: index };
            let outcomes = if reply.calls.is_empty() { Vec::new() } else { Box::pin(calls.run(&reply.calls)).await };
            index += 1;
            let verdict = mistakes.as_mut().map(|mistakes| mistakes.review(&reply, &outcomes, &self.toolbox));
            let images = files::show_images(self.context, execution, &outcomes).await?;
            let mut chose_route = false;
            let mut results = Vec::new();
            for outcome in outcomes {
                match outcome.control {
                    Some(Control::ExitLoop) => self.finished.exit_loop = true,
                    Some(Control::Route(route)) => (self.finished.route, chose_route) = (Some(route), true),
                    Some(Control::Handoff(team)) => self.finished.handoff = Some(team),
                    None => {}
                }
                results.push(outcome.result_json);
            }
            let next = match verdict {
                Some(Verdict::GiveUp) => return Ok(LlmOutput { gave_up_after: Some(index), ..self.finished }),
                Some(Verdict::CallAsText) => {
                    led::reject_reply(self.context, self.input, "the model wrote a tool call as text");
                    Next::tell("That was text, so nothing was run. Make it a real tool call.")
                }
                Some(Verdict::Usual) | None => self.judge(&reply, chose_route, is_new).await?,
            };
            match next {
                Next::Finish => return Ok(self.finished),
                Next::GoOn(remark) => {
                    if !reply.calls.is_empty() {
                        self.transcript.messages.push(Message::Exchange { reply, results });
                        self.transcript.messages.extend(images);
                        files::drop_old_images(&mut self.transcript.messages, self.toolbox.reader_name());
                    } else if !reply.text.trim().is_empty() {
                        self.transcript.messages.push(Message::Assistant(reply.text.into()));
                    }
                    self.transcript.messages.extend(remark.map(|remark| Message::User(remark.into())));
                }
            }
        }
    }

    async fn judge(&mut self, reply: &Reply, chose_route: bool, is_new: bool) -> Result<Next, Failure> {
        match reply.cut_off {
            Some(CutOff::InCall) if self.second_chance(RetryReason::CutOffCall) => {
                return Ok(Next::tell(
                    "Your tool call was cut off by the output limit and was not run. Make it shorter.",
                ));
            }
            Some(_) => {
                return Err(FailureCode::OutputLimit.because("the model's reply was cut off by its output limit"));
            }
            None => {}
        }
        if self.finished.handoff.is_some() {
            return Ok(Next::Finish);
        }
        let has_text = !reply.text.trim().is_empty();
        if self.finished.exit_loop {
            if !has_text && self.input.owes_output && self.second_chance(RetryReason::SilentExit) {
                return Ok(Next::tell("The loop ends with you. Write your answer now."));
            }
        } else if !reply.calls.is_empty() && !(chose_route && (has_text || self.answer_before_route.is_some())) {
            return Ok(Next::GoOn(None));
        }
        if let Some(routes) = self.input.routes
            && !self.finished.exit_loop
            && self.finished.route.is_none()
        {
            self.finished.route = routes.named(&reply.text).map(str::to_owned);
            if self.finished.route.is_none() && !routes.has_default {
                let routes = routes.listed();
                return match self.answer_before_route.replace(reply.text.clone()) {
                    None => Ok(Next::tell(format!("Now call {CHOOSE_ROUTE} with one of {routes}."))),
                    Some(_) => {
                        Err(FailureCode::NoRoute.because(format!("it was asked twice and chose none of {routes}")))
                    }
                };
            }
        }
        let earlier = self.answer_before_route.take().filter(|answer| !answer.trim().is_empty());
        let output = earlier.as_deref().unwrap_or(&reply.text);
        let checked = match self.input.schema {
            _ if output.trim().is_empty() => Ok(""),
            Some(schema) => schema.check(self.context, output).await?,
            None => Ok(output),
        };
        match checked {
            Ok(output) => {
                self.finished.output = output.into();
                Ok(Next::Finish)
            }
            Err(wrong) => self.ask_for_json(&wrong, is_new),
        }
    }

    fn ask_for_json(&mut self, wrong: &str, is_new: bool) -> Result<Next, Failure> {
        let wrong = format!("the answer does not match the output schema: {wrong}");
        if !self.second_chance(RetryReason::WrongJson) {
            return Err(FailureCode::InvalidOutput.because(wrong));
        }
        if is_new {
            self.context.journal.retry(self.input.execution, &wrong, true);
        }
        Ok(Next::tell(format!("That cannot be used, as {wrong}. Reply with only the corrected JSON.")))
    }

    fn second_chance(&mut self, reason: RetryReason) -> bool {
        let first = !self.asked_again.contains(&reason);
        if first {
            self.asked_again.push(reason);
        }
        first
    }

    async fn ask_model(&mut self) -> Result<Reply, Failure> {
        let (context, execution) = (self.context, self.input.execution);
        let interrupted = context.journal.replay().take_interruption(&execution.path);
        if interrupted {
            context.journal.retry(execution, "the server stopped during this reply", false);
        }
        let _work = context.activity.begin().await;
        context.journal.settle().await;
        loop {
            let tools = self.toolbox.specs();
            let request = Request {
                tenant: &context.scope.tenant,
                system: &self.system,
                messages: &self.transcript.messages,
                tools: &tools,
                reply_schema: None,
            };
            let model = &self.input.prepared.model;
            match context.services.models.complete(model, request, &mut Recorder { context, execution }).await {
                Ok(reply) => {
                    context.journal.record(Some(execution), Fact::Reply(Box::new(reply.clone())));
                    return Ok(reply);
                }
                Err(failure) if failure.code != FailureCode::ContextTooLong => return Err(failure),
                Err(failure) => {
                    if !(self.second_chance(RetryReason::LongContext) && self.transcript.shorten()) {
                        return Err(failure);
                    }
                    context.journal.retry(execution, "the prompt was too long for the model, and is shortened", false);
                }
            }
        }
    }
}

enum Next {
    Finish,
    /// Ask the model again, perhaps with a remark.
    GoOn(Option<String>),
}

impl Next {
    fn tell(remark: impl Into<String>) -> Self {
        Self::GoOn(Some(remark.into()))
    }
}

/// Puts a model call in the journal as it happens.
pub struct Recorder<'a> {
    pub context: &'a RunContext,
    pub execution: &'a Arc<Execution>,
}

impl Observer for Recorder<'_> {
    fn attempt(&mut self, model: &str) -> Result<(), Failure> {
        self.context.budget.allow_call(&self.context.journal.used())?;
        self.used(model, Tokens { calls: 1, ..Tokens::default() });
        Ok(())
    }

    fn text(&mut self, delta: &str) {
        self.context.journal.record(Some(self.execution), Fact::Text(delta.to_owned()));
    }

    fn reasoning(&mut self, delta: &str) {
        self.context.journal.record(Some(self.execution), Fact::Reasoning(delta.to_owned()));
    }

    fn used(&mut self, model: &str, tokens: Tokens) {
        self.context.journal.record(Some(self.execution), Fact::Used { model: model.to_owned(), tokens });
    }

    fn retrying(&mut self, reason: &str) {
        self.context.journal.retry(self.execution, reason, false);
    }

    fn images_refused(&mut self, model: &str) {
        files::warn_of_refused_images(self.context, self.execution, model);
    }
}
