//! Reads the file of MCP servers that desktop assistants and editors share.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use http::{HeaderName, HeaderValue};
use jsonc_parser::{ParseOptions, parse_to_serde_value};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use url::Url;

use crate::base::{Variables, decode_text};

/// Where each program keeps the servers.
const SECTIONS: [&str; 5] = ["/mcpServers", "/servers", "/mcp/servers", "/mcp.servers", "/context_servers"];
/// All that a child gets of our environment, unless its entry asks for more.
const INHERITED: [&str; 12] = [
    "HOME",
    "LANG",
    "LC_ALL",
    "LOGNAME",
    "PATH",
    "SHELL",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
];

pub struct Definition {
    pub(super) transport: Transport,
    pub(super) secrets: Secrets,
    included_tools: Option<Vec<String>>,
    excluded_tools: Vec<String>,
}

pub enum Transport {
    Stdio(Program),
    Http { url: Url, headers: HashMap<HeaderName, HeaderValue> },
}

pub struct Program {
    pub command: String,
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub folder: Option<PathBuf>,
}

/// The values of an entry that may be keys, which error messages from its server or its transport might quote.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    fn add(&mut self, value: &str) {
        const MIN_BYTES: usize = 8;
        // The parts are for values such as `Bearer KEY` and `--token=KEY`.
        let parts = value.split([' ', '=', '&']).chain([value]);
        self.0.extend(parts.filter(|part| part.len() >= MIN_BYTES).map(str::to_owned));
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }
}

impl Definition {
    pub(super) fn offers(&self, tool: &str) -> bool {
        let has = |names: &Vec<String>| names.iter().any(|name| name == tool);
        self.included_tools.as_ref().is_none_or(has) && !has(&self.excluded_tools)
    }
}

/// Each server by name, or why it cannot be used.
type Definitions = BTreeMap<String, Result<Definition, String>>;

pub fn read_config(path: &Path, variables: &Variables) -> Result<Definitions, String> {
    let content = std::fs::read(path).map_err(|error| error.to_string())?;
    let text = decode_text(&content).ok_or("it is not UTF-8 text; save it as UTF-8")?;
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    let folder = path.parent().unwrap_or(&path);
    let is_editors = [".vscode", ".cursor", ".zed", ".gemini", ".roo"].iter().any(|name| folder.ends_with(name));
    parse(&text, folder.parent().filter(|_| is_editors).unwrap_or(folder), variables)
}

fn parse(text: &str, workspace: &Path, variables: &Variables) -> Result<Definitions, String> {
    // A missing comma is more likely a mistake than a style.
    let options =
        ParseOptions { allow_missing_commas: false, allow_extended_string_escapes: false, ..Default::default() };
    let file: Value = parse_to_serde_value(text, &options).map_err(|error| format!("it is not JSON: {error}"))?;
    let sections: Vec<_> = SECTIONS.iter().filter_map(|section| file.pointer(section)?.as_object()).collect();
    if sections.is_empty() {
        return Err(r#"it has no "mcpServers" object, as in {"mcpServers": {"NAME": {"command": "…"}}}"#.to_owned());
    }
    let define = |entry: &Value| {
        let fields = entry.as_object().ok_or("its entry is not an object")?;
        Entry { fields, workspace, variables, secrets: Secrets::default() }.define()
    };
    Ok(sections.into_iter().flatten().map(|(name, entry)| (name.trim().to_owned(), define(entry))).collect())
}

struct Entry<'a> {
    fields: &'a Map<String, Value>,
    workspace: &'a Path,
    variables: &'a Variables,
    secrets: Secrets,
}

impl Entry<'_> {
    fn define(mut self) -> Result<Definition, String> {
        const FLAG: &str = "true or false";
        if self.field(&["disabled"], FLAG)? == Some(true) || self.field(&["enabled"], FLAG)? == Some(false) {
            return Err("it is disabled".to_owned());
        }
        let kind: Option<String> = self.field(&["type", "transport", "transportType"], "text")?;
        if kind.is_some_and(|kind| kind.eq_ignore_ascii_case("sse")) {
            return Err(
                "the old SSE transport is not supported; use its streamable HTTP address, often /mcp".to_owned()
            );
        }
        let transport = match (self.text(&["command"])?, self.text(&["url", "serverUrl", "httpUrl"])?) {
            (Some(command), None) => Transport::Stdio(self.program(command)?),
            (None, Some(url)) => self.http(&url)?,
            _ => return Err(r#"its entry needs either "command" or "url""#.to_owned()),
        };
        Ok(Definition {
            transport,
            included_tools: self.field(&["includeTools"], "a list of names")?,
            excluded_tools: self.field(&["excludeTools", "disabledTools"], "a list of names")?.unwrap_or_default(),
            secrets: self.secrets,
        })
    }

    fn program(&mut self, command: String) -> Result<Program, String> {
        let mut own = BTreeMap::new();
        if let Some(file) = self.text(&["envFile"])? {
            let content = std::fs::read(self.workspace.join(file)).map_err(|error| format!("envFile: {error}"))?;
            let text = decode_text(&content).ok_or("envFile is not UTF-8 text")?;
            // The parser's own message would quote the line.
            let pairs = dotenvy::from_read_iter(text.as_bytes()).collect::<Result<_, _>>();
            own = pairs.map_err(|_| "envFile has a line that is not NAME=value")?;
        }
        own.extend(self.pairs("env")?);
        let arguments: Vec<Value> = self.field(&["args"], "a list")?.unwrap_or_default();
        let arguments: Vec<String> =
            arguments.iter().map(|value| self.scalar("args", value)).collect::<Result<_, _>>()?;
        let is_plain = |value: &str| Path::new(value).exists() || (value.starts_with('-') && !value.contains('='));
        own.values().chain(&arguments).filter(|value| !is_plain(value)).for_each(|value| self.secrets.add(value));

        let inherited = INHERITED.iter().filter_map(|name| Some((name.to_string(), self.variables.text(name)?)));
        let environment = inherited.chain(own).collect();
        let folder = self.text(&["cwd"])?.map(|folder| self.workspace.join(folder));
        Ok(Program { command, arguments, environment, folder })
    }

    fn http(&mut self, url: &str) -> Result<Transport, String> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(r#""url" is not an http or https URL"#)?;
        let parts = url.path().split('/').chain(url.query()).chain(url.password());
        parts.for_each(|part| self.secrets.add(part));
        let mut headers = HashMap::new();
        for (name, value) in self.pairs("headers")? {
            self.secrets.add(&value);
            let header = HeaderName::try_from(name.trim()).ok().zip(HeaderValue::try_from(value.trim()).ok());
            let (name, mut value) = header.ok_or_else(|| format!("the header {name:?} has a forbidden character"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(Transport::Http { url, headers })
    }

    /// The first of `names` that is present. An error never quotes the value.
    fn field<T: DeserializeOwned>(&self, names: &[&str], expected: &str) -> Result<Option<T>, String> {
        let found =
            names.iter().filter_map(|name| self.fields.get_key_value(*name)).find(|(_, value)| !value.is_null());
        found.map(|(name, value)| T::deserialize(value).map_err(|_| format!("{name:?} is not {expected}"))).transpose()
    }

    fn text(&mut self, names: &[&str]) -> Result<Option<String>, String> {
        let text: Option<String> = self.field(names, "text")?;
        text.filter(|text| !text.trim().is_empty()).map(|text| self.expand(text.trim())).transpose()
    }

    fn pairs(&mut self, field: &str) -> Result<Vec<(String, String)>, String> {
        let pairs: Map<String, Value> = self.field(&[field], "an object")?.unwrap_or_default();
        let pairs = pairs.into_iter().filter(|(_, value)| !value.is_null());
        pairs.map(|(name, value)| Ok((name, self.scalar(field, &value)?))).collect()
    }

    fn scalar(&mut self, field: &str, value: &Value) -> Result<String, String> {
        match value {
            Value::String(text) => self.expand(text),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err(format!("{field:?} holds something other than text")),
        }
    }

    /// Replaces `${…}` and a leading `~/`.
    fn expand(&mut self, text: &str) -> Result<String, String> {
        let (mut expanded, mut rest) = match text.strip_prefix("~/") {
            Some(rest) => (self.lookup("userHome")? + "/", rest),
            None => (String::new(), text),
        };
        while let Some((before, after)) = rest.split_once("${")
            && let Some((name, after)) = after.split_once('}')
        {
            expanded = expanded + before + &self.lookup(name)?;
            rest = after;
        }
        Ok(expanded + rest)
    }

    fn lookup(&mut self, name: &str) -> Result<String, String> {
        let (name, default) = name.split_once(":-").map_or((name, None), |(name, default)| (name, Some(default)));
        let name = match name {
            "workspaceFolder" => return Ok(self.workspace.to_string_lossy().into_owned()),
            "pathSeparator" | "/" => return Ok("/".to_owned()),
            "userHome" => "HOME",
            _ if name.starts_with("input:") => {
                return Err(format!("${{{name}}} needs an editor to ask for it; use ${{VARIABLE}}"));
            }
            _ => name.strip_prefix("env:").unwrap_or(name),
        };
        let value = self.variables.text(name);
        value.iter().filter(|_| !INHERITED.contains(&name)).for_each(|value| self.secrets.add(value));
        value
            .or(default.map(str::to_owned))
            .ok_or_else(|| format!("its entry uses the variable {name}, which is not set"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only(text: &str) -> Result<Definition, String> {
        let values = [("HOME", "/home/me"), ("TOKEN", "token-1234"), ("MODEL_AGENT_API_KEY", "ours")];
        let variables = Variables::new(values.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
        parse(text, Path::new("/project"), &variables)?.remove("a").unwrap()
    }

    fn entry(fields: &str) -> Result<Definition, String> {
        only(&format!(r#"{{"mcpServers": {{"a": {{{fields}}}}}}}"#))
    }

    #[test]
    fn reads_each_editor_s_dialect() {
        for text in [
            r#"{"mcpServers": {"a": {"command": "/home/me/x", "args": ["/project", "80"], "env": {"T": "token-1234"}}}}"#,
            r#"{"mcpServers": {"a": {"command": "~/x", "args": ["/project", 80], "env": {"T": "${TOKEN}"}, "url": ""}}}"#,
            r#"// VS Code
            {"inputs": [], "servers": {"a": {"type": "stdio", "command": "${userHome}/x", /* why */
                "args": ["${workspaceFolder}", "${PORT:-80}",], "env": {"T": "${env:TOKEN}", "U": null},},},}"#,
        ] {
            let Transport::Stdio(program) = only(text).unwrap().transport else { panic!("{text}") };
            assert_eq!(
                (program.command.as_str(), program.arguments),
                ("/home/me/x", vec!["/project".into(), "80".into()])
            );
            assert_eq!(
                program.environment,
                [("HOME".into(), "/home/me".into()), ("T".into(), "token-1234".into())].into()
            );
        }
    }

    #[test]
    fn a_mistake_is_named_without_quoting_values() {
        for (fields, cause) in [
            (r#""args": []"#, r#"either "command" or "url""#),
            (r#""command": "x", "args": "token-1234""#, r#""args" is not a list"#),
            (r#""command": "x", "env": {"K": "${NOPE}"}"#, "NOPE, which is not set"),
            (r#""command": "x", "env": {"K": "${input:key}"}"#, "needs an editor"),
            (r#""command": "x", "disabled": true"#, "disabled"),
            (r#""command": "x" "args": ["token-1234"]"#, "line 1"),
            (r#""url": "token-1234""#, "not an http or https URL"),
            (r#""url": "http://a.test/sse", "type": "sse""#, "streamable HTTP"),
            (r#""url": "http://a.test", "headers": {"K": "token-1234\nx"}"#, r#"the header "K""#),
        ] {
            let error = entry(fields).err().unwrap();
            assert!(error.contains(cause) && !error.contains("token-1234"), "{error}");
        }
    }

    #[test]
    fn keys_are_hidden_wherever_they_are_written() {
        let fields = r#""url": "http://a.test/in-the-path?k=in-the-query", "headers": {"A": "Bearer in-a-header"}"#;
        let hidden = entry(fields).unwrap().secrets.hide("in-the-path in-the-query in-a-header");
        assert_eq!(hidden, "[hidden] [hidden] [hidden]");
    }

    #[test]
    fn tools_can_be_left_out() {
        let definition = entry(r#""command": "x", "includeTools": ["a", "b"], "disabledTools": ["b"]"#).unwrap();
        assert_eq!(["a", "b", "c"].map(|tool| definition.offers(tool)), [true, false, false]);
    }
}
