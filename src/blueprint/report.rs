//! Gathers problems, and words the parts that many messages share.

use std::fmt::{self, Display};

use crate::base::{Problem, nearest, shorten};

/// Problems go into prompts and status details, so past this many they are only counted.
const MOST_PROBLEMS: usize = 100;
const LONGEST_QUOTE: usize = 70;

#[derive(Default)]
pub struct Report {
    problems: Vec<Problem>,
    omitted: usize,
}

impl Report {
    /// The arguments are formatted only if the problem is kept.
    pub fn add(&mut self, field: impl Display, message: impl Display) {
        if self.problems.len() < MOST_PROBLEMS {
            self.problems.push(Problem::new(field.to_string(), message.to_string()));
        } else {
            self.omitted += 1;
        }
    }

    /// Whether there is a problem with `field` or with something that contains it.
    pub fn covers(&self, field: &str) -> bool {
        let mut rests = self.problems.iter().filter_map(|problem| field.strip_prefix(&problem.field));
        self.omitted > 0 || rests.any(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    pub fn is_empty(&self) -> bool {
        self.problems.is_empty()
    }

    pub fn finish(mut self) -> Vec<Problem> {
        if self.omitted > 0 {
            self.problems.push(Problem::new("", format!("{} more problems are not shown", self.omitted)));
        }
        self.problems
    }
}

/// The path of `name` inside `parent`, which is empty at the top of a document.
pub fn join(parent: &str, name: impl Display) -> String {
    if parent.is_empty() { name.to_string() } else { format!("{parent}.{name}") }
}

/// The caller's text, short and escaped.
pub fn quote(text: &str) -> impl Display {
    fmt::from_fn(move |out| write!(out, "{:?}", shorten(text, LONGEST_QUOTE)))
}

/// What to write in place of `given`: the choice that it is a slip for, or else the first few choices.
pub fn advise<'a>(given: &str, choices: impl Iterator<Item = &'a str> + Clone) -> impl Display {
    const LISTED: usize = 12;
    fmt::from_fn(move |out| {
        if let Some(choice) = nearest(given, choices.clone()) {
            return write!(out, "did you mean {}?", quote(choice));
        }
        let mut listed: Vec<_> = choices.clone().take(LISTED + 1).map(|name| shorten(name, LONGEST_QUOTE)).collect();
        if let Some(last) = listed.get_mut(LISTED) {
            "…".clone_into(last);
        }
        match listed.as_slice() {
            [] => write!(out, "there is none to choose from"),
            [only] => write!(out, "the only choice is {only}"),
            _ => write!(out, "use one of {}", listed.join(", ")),
        }
    })
}
