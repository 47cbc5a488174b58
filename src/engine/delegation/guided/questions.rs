//! The three questions of guided design. Measure any change of wording with `benches/run design`.
//!
//! Each is one small decision, shown by examples: asked for several things at once, a small model gets them all wrong.
//! What varies comes last, so that the endpoint can cache the rest.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::offer::{Offer, Resource};
use crate::{
    base::{one_line, shorten},
    engine::{
        agent::{Form, MAX_PRELOADED_SKILLS, material::Tag},
        context::RunContext,
    },
    model::Message,
    resources::source::ResourceKind,
};

const MAX_KEYWORDS: usize = 5;
const MAX_MEMBERS: usize = 6;
/// The team reads the whole message. To design the team, its two ends are enough.
const MESSAGE_END_CHARS: usize = 1000;
const EARLIER_CHARS: usize = 300;
const DESCRIPTION_CHARS: usize = 160;
const MAX_FILES: usize = 5;

/// The first question: what to search for.
#[derive(Deserialize)]
pub struct Topic {
    /// That of the message, or empty.
    pub language: String,
    /// None for small talk.
    pub keywords: Vec<String>,
}

impl Topic {
    pub fn form(request: &str) -> Form {
        let system = "Name the language that a request is written in, and give search keywords for the work that it asks \
                      for, in English and in that language. Do not answer the request. A greeting, thanks or goodbye \
                      alone asks for no work, so its list is empty.";
        let example = |request: &str, language: &str, keywords: &[&str]| {
            (tagged("request", request), json!({"language": language, "keywords": keywords}))
        };
        let examples = [
            example("Hi, my laptop will not start. Help!", "English", &["laptop", "repair", "support"]),
            example("Hello, how are you?", "English", &[]),
            example("我生病了，能休几天假？", "Chinese", &["sick leave", "rules", "病假"]),
            example("晚安", "Chinese", &[]),
            example("Say 'good night' in Polish.", "English", &["translation", "Polish"]),
            example("Great, thanks a lot.", "English", &[]),
        ];
        let schema = object([("language", text(20)), ("keywords", list(text(40), 0, MAX_KEYWORDS))]);
        form(system, examples, request, schema)
    }

    pub fn read(reply: Option<Value>, message: &str) -> Self {
        let Some(topic) = parse::<Self>(reply) else {
            return Self { language: String::new(), keywords: vec![shorten(&one_line(message), 100)] };
        };
        // The name goes into an instruction, so nothing but a name may pass.
        let is_name = topic.language.chars().all(|letter| letter.is_alphabetic() || letter == ' ');
        let name = topic.language.trim();
        // A small model sometimes names the language of the question, and not that of the message.
        let (ascii, others): (Vec<char>, Vec<char>) =
            message.chars().take(MESSAGE_END_CHARS).filter(|letter| letter.is_alphabetic()).partition(char::is_ascii);
        let is_mistaken = name.eq_ignore_ascii_case("english") && others.len() > ascii.len();
        let language = if is_name && !is_mistaken { name.to_owned() } else { String::new() };
        Self { language, keywords: topic.keywords }
    }
}

/// The second question: which of the collected resources to bind.
#[derive(Deserialize)]
pub struct Needs {
    needed: Vec<String>,
}

impl Needs {
    pub fn form(request: &str, offer: &Offer) -> Form {
        let system = "Pick the resources that a request cannot do without. Do not answer the request.\n\
                      Pick one only if its description is about the very subject of the request. Most requests need none.";
        let resources = "local:leave-rules: Rules on holidays and sick leave.\n\
                         local:contracts: How to draft contracts.\n\
                         mcp:sky/forecast: Gives the weather forecast.";
        let example = |request: &str, subject: &str, needed: &[&str]| {
            (tagged("request", request), json!({"subject": subject, "needed": needed}))
        };
        let mut examples = [
            example("Write a story about a dragon.", "a story", &[]),
            example("我生病了，能休几天假？", "sick leave", &["local:leave-rules"]),
            example("Compare three ways to learn French.", "learning French", &[]),
            example("Will it snow in Riga tomorrow?", "weather forecast", &["mcp:sky/forecast"]),
            example("写一篇介绍长城的文章。", "the Great Wall", &[]),
        ];
        examples[0].0 = format!("{}\n{}", tagged("resources", resources), examples[0].0);

        let line = |resource: &Resource| {
            format!("{}: {}", resource.reference, shorten(&one_line(&resource.description), DESCRIPTION_CHARS))
        };
        let mut lines: Vec<_> = offer.resources.iter().map(line).collect();
        lines.sort();
        let references: Vec<_> = offer.resources.iter().map(|resource| &resource.reference).collect();
        let needed = list(json!({"type": "string", "enum": references}), 0, MAX_PRELOADED_SKILLS);
        // Naming the subject first makes the choice better. Nothing reads it.
        let schema = object([("subject", text(80)), ("needed", needed)]);
        form(system, examples, &format!("{}\n{request}", tagged("resources", &lines.join("\n"))), schema)
    }

    /// With no reply, the best-ranked skill and knowledge base, so that the team does not make up what they say.
    pub fn read(reply: Option<Value>, offer: &Offer) -> Vec<Resource> {
        let Some(Self { needed }) = parse(reply) else {
            let best = |kind| offer.resources.iter().find(|resource| resource.kind == kind).cloned();
            return [ResourceKind::Skill, ResourceKind::KnowledgeBase].into_iter().filter_map(best).collect();
        };
        let mut chosen: Vec<Resource> = Vec::new();
        for resource in offer.resources.iter().filter(|resource| needed.contains(&resource.reference)) {
            // A node cannot have two skills of one name, so the better match stays.
            let is_namesake = |earlier: &Resource| {
                earlier.kind == ResourceKind::Skill && (earlier.kind, &earlier.name) == (resource.kind, &resource.name)
            };
            if resource.name.is_empty() || !chosen.iter().any(is_namesake) {
                chosen.push(resource.clone());
            }
        }
        chosen
    }
}

/// The third question: who does what, and then how they work together. A model that names the shape first guesses.
#[derive(Default, Deserialize)]
pub struct Plan {
    pub members: Vec<Member>,
    pub shape: Shape,
}

#[derive(Clone, Deserialize)]
pub struct Member {
    pub instruction: String,
    pub role: String,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    #[default]
    Single,
    Chain,
    Separate,
    Review,
}

impl Plan {
    pub fn form(request: &str) -> Form {
        let system = "List what a request asks for, with one team member for each thing, and say how that work is \
                      organised. Do not answer the request.\n\
                      - \"single\": it asks for one thing.\n\
                      - \"chain\": it asks for one thing, and then for another that is made from it.\n\
                      - \"separate\": it asks for unrelated things, or for the same thing for each of several subjects \
                      or viewpoints.\n\
                      - \"review\": it asks that the work be checked or criticised, and then improved.";
        let example = |request: &str, members: &[(&str, &str)], shape: &str| {
            let members = members.iter().map(|(instruction, role)| json!({"instruction": instruction, "role": role}));
            (tagged("request", request), json!({"members": members.collect::<Value>(), "shape": shape}))
        };
        let examples = [
            example(
                "Tell me in three lines how vaccines work.",
                &[("Tell how vaccines work, in three lines", "explainer")],
                "single",
            ),
            example(
                "List the causes of inflation and make a quiz from them.",
                &[("List the causes of inflation", "economist"), ("Make a quiz from that list", "quizmaster")],
                "chain",
            ),
            example(
                "Describe the climate of Peru, Kenya and Nepal.",
                &[
                    ("Describe the climate of Peru", "peru"),
                    ("Describe the climate of Kenya", "kenya"),
                    ("Describe the climate of Nepal", "nepal"),
                ],
                "separate",
            ),
            example(
                "起草一份租房合同，检查有没有漏洞并改正。",
                &[("Draft a lease", "writer"), ("Check the lease for gaps", "reviewer")],
                "review",
            ),
            example(
                "My heating broke and I am home on Friday. Can you send someone?",
                &[("Answer the tenant about the broken heating", "helper")],
                "single",
            ),
            example(
                "总结这本书，再改成一条微博。",
                &[("Summarise the book", "summariser"), ("Turn that summary into a post", "blogger")],
                "chain",
            ),
            example(
                "What would a doctor and a coach say about fasting?",
                &[("Give a doctor's view of fasting", "doctor"), ("Give a coach's view of fasting", "coach")],
                "separate",
            ),
        ];
        let member = object([("instruction", text(400)), ("role", text(40))]);
        let shape = json!({"type": "string", "enum": ["single", "chain", "separate", "review"]});
        form(system, examples, request, object([("members", list(member, 1, MAX_MEMBERS)), ("shape", shape)]))
    }

    /// Members that have nothing to do, or that repeat another, are left out, so there may be none.
    pub fn read(reply: Option<Value>) -> Self {
        let Self { members: given, shape } = parse(reply).unwrap_or_default();
        let mut members: Vec<Member> = Vec::new();
        for member in given.into_iter().filter(|member| !member.instruction.trim().is_empty()) {
            if !members.iter().any(|other| (&other.role, &other.instruction) == (&member.role, &member.instruction)) {
                members.push(member);
            }
        }
        Self { members, shape }
    }
}

/// The message, after what is needed to make sense of it: the last turn, and the names of the newest files.
pub fn request_text(context: &RunContext) -> String {
    let mut parts = Vec::new();
    let last_turn = context.earlier_turns.last().map_or(&[][..], Vec::as_slice);
    let line = |message: &Message| match message {
        Message::User(text) => Some(format!("User: {}", one_line(&shorten(text, EARLIER_CHARS)))),
        Message::Assistant(text) => Some(format!("Answer: {}", one_line(&shorten(text, EARLIER_CHARS)))),
        _ => None,
    };
    if !last_turn.is_empty() {
        parts.push(tagged("earlier", &last_turn.iter().filter_map(line).collect::<Vec<_>>().join("\n")));
    }
    let files: Vec<_> = context.files.paths_at_start.iter().rev().take(MAX_FILES).cloned().collect();
    if !files.is_empty() {
        parts.push(tagged("files", &files.join("\n")));
    }
    parts.push(tagged("request", &both_ends(&context.message)));
    parts.join("\n")
}

fn both_ends(text: &str) -> String {
    let head_end = text.char_indices().nth(MESSAGE_END_CHARS);
    let tail_start = text.char_indices().nth_back(MESSAGE_END_CHARS);
    match (head_end, tail_start) {
        (Some((end, _)), Some((start, _))) if end < start => format!("{}\n[…]\n{}", &text[..end], &text[start..]),
        _ => text.to_owned(),
    }
}

fn tagged(name: &'static str, text: &str) -> String {
    Tag::new(name).around(text)
}

fn form(system: &'static str, examples: impl IntoIterator<Item = (String, Value)>, ask: &str, schema: Value) -> Form {
    let mut messages = Vec::new();
    for (question, reply) in examples {
        messages.extend([Message::User(question.into()), Message::Assistant(reply.to_string().into())]);
    }
    messages.push(Message::User(ask.into()));
    Form { system, messages, schema }
}

fn parse<T: for<'a> Deserialize<'a>>(reply: Option<Value>) -> Option<T> {
    serde_json::from_value(reply?).ok()
}

/// Providers' strict modes want every property required, and no others allowed.
fn object<const N: usize>(properties: [(&str, Value); N]) -> Value {
    let names: Vec<_> = properties.iter().map(|(name, _)| *name).collect();
    let properties: Map<_, _> = properties.into_iter().map(|(name, schema)| (name.to_owned(), schema)).collect();
    json!({"type": "object", "properties": properties, "required": names, "additionalProperties": false})
}

fn list(items: Value, least: usize, most: usize) -> Value {
    json!({"type": "array", "items": items, "minItems": least, "maxItems": most})
}

fn text(max_chars: usize) -> Value {
    json!({"type": "string", "maxLength": max_chars})
}
